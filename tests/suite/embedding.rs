//! Borrowed tensors, submitted runs, shared weights and bound runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use graphrun::{DType, Device, DeviceTensor, ErrorKind, FileAccess, Graph, Session, Tensor, TensorRef, Tensors};
use proptest::prelude::*;

use crate::common::device;
use crate::support::{fails, floats, folder_of, graph, graph_with};

fn negation() -> Graph {
    graph(&[r#"x: F32 ["n"]"#], r#""y": Neg(x: "x")"#, &["y"])
}

fn ramp(count: usize) -> Vec<f32> {
    (0..count).map(|index| index as f32).collect()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unparker(std::thread::Thread);
    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unparker(std::thread::current()))), std::pin::pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => std::thread::park(),
        }
    }
}

proptest! {
    #[test]
    fn strides_of_any_sign_are_followed_or_refused(axes in prop::collection::vec((0..5usize, -9..9isize), 0..4), first in 0..64isize) {
        let (shape, steps): (Vec<usize>, Vec<isize>) = axes.into_iter().unzip();
        let places = shape.iter().zip(&steps).fold(vec![first], |places, (&size, step)| {
            places.iter().flat_map(|place| (0..size as isize).map(move |index| place + index * step)).collect()
        });
        let (bytes, strides) = (Vec::from_iter((0..64i64).flat_map(i64::to_le_bytes)), Vec::from_iter(steps.iter().map(|step| 8 * step)));
        let found = TensorRef::strided(DType::I64, &shape, &strides, &bytes, 8 * first as usize).and_then(|tensor| tensor.to_tensor());
        let expected = places.iter().all(|place| (0..64).contains(place)).then(|| Vec::from_iter(places.iter().map(|&place| place as i32)));
        prop_assert_eq!(found.ok().map(|tensor| tensor.to_i32()), expected);
    }
}

#[test]
fn runs_of_two_sessions_are_under_way_together_and_can_be_awaited() {
    let mut sessions = [(); 2].map(|()| Session::new(&device(), &negation()).unwrap());
    // Within the command buffer, along with it, and in pieces.
    for count in [3, 200_000, 9_000_000] {
        let (x, shape, mut y) = (ramp(count), [count], vec![0.0f32; count]);
        let wide = Vec::from_iter(x.iter().map(|&value| f64::from(value) + 1.0));
        let [first, second] = &mut sessions;
        let runs = [
            first.submit(&[("x", TensorRef::new(&shape, &x).unwrap().into())]),
            second.submit(&[("x", TensorRef::new(&shape, &wide).unwrap().into())]),
        ];
        runs.into_iter().try_for_each(|run| block_on(run?)).unwrap();
        for (session, shift) in sessions.iter_mut().zip([0.0, 1.0]) {
            session.output_into("y", &mut y).unwrap();
            assert!(x.iter().zip(&y).all(|(x, y)| -(x + shift) == *y));
        }
        // The other way of running leaves nothing stale behind.
        assert_eq!(sessions[1].run(&Tensors::new().with("x", floats(&shape, &x))).unwrap()["y"].to_f32()[2], -2.0);
    }
    fails(sessions[0].output_into("y", &mut [0.0f32; 2]), ErrorKind::Invalid, &["\"y\"", "2 values"]);
}

#[test]
fn each_way_of_running_keeps_its_staging_memory_however_they_alternate() {
    let device = Device::open().unwrap();
    let mut session = Session::new(&device, &negation()).unwrap();
    let mut round = |value: f32| {
        let x = floats(&[200_000], &vec![value; 200_000]);
        for downloads in [true, false] {
            session.download_outputs(downloads).execute(&Tensors::new().with("x", x.clone()), &[]).unwrap();
            assert_eq!(session.output("y").unwrap().to_f32()[199_999], -value);
            let doubled = floats(&[200_000], &vec![2.0 * value; 200_000]);
            session.submit(&[("x", (&doubled).into())]).unwrap().wait().unwrap();
            assert_eq!(session.output("y").unwrap().to_f32()[199_999], -2.0 * value);
        }
        device.statistics().allocations
    };
    assert_eq!(round(1.0), round(3.0));
}

#[test]
fn a_run_tells_its_outputs_shapes_before_it_is_waited_for() {
    let nodes = r#""y": Concat(xs: ["x", "x"], axis: 0), "total": Sum(x: "x")"#;
    let mut session = Session::new(&device(), &graph(&[r#"x: F32 ["n"]"#], nodes, &["y", "total"])).unwrap();
    for length in [3, 5, 4] {
        let x = floats(&[length], &vec![1.0; length]);
        let mut run = session.submit(&[("x", (&x).into())]).unwrap();
        assert_eq!(Vec::from_iter(run.output_shapes()), [&[2 * length][..], &[]]);
        run.wait().unwrap();
    }
}

#[test]
fn a_run_reports_its_own_error_and_none_of_one_that_was_dropped() {
    let graph = graph(&["x: F32 [2] = Range()", "at: I32 []"], r#""y": Gather(x: "x", indices: "at")"#, &["y"]);
    let mut session = Session::new(&device(), &graph).unwrap();
    let at = |index: &'static [i64; 1]| [("at", TensorRef::new(&[], index).unwrap().into())];
    fails(session.submit(&at(&[5])).unwrap().wait(), ErrorKind::Failed, &["\"y\""]);
    drop(session.submit(&at(&[5])).unwrap());
    fails(session.output("y"), ErrorKind::Invalid, &["no outputs"]);
    fails(session.submit(&at(&[1 << 40])), ErrorKind::Invalid, &["\"at\"", "does not fit I32"]);
    session.submit(&at(&[1])).unwrap().wait().unwrap();
    assert_eq!(session.output("y").unwrap().to_f32(), [1.0]);
}

#[test]
fn resident_and_large_inputs_cost_no_submission_of_their_own() {
    let device = Device::open().unwrap();
    let mut session =
        Session::new(&device, &graph(&["a: F32 [400000]", "b: F32 [400000]"], r#""y": Add(a: "a", b: "b")"#, &["y"]))
            .unwrap();
    let [one, two] = [1.0, 2.0].map(|value| floats(&[400_000], &vec![value; 400_000]));
    let resident = [&one, &two].map(|tensor| DeviceTensor::upload(&device, tensor).unwrap());
    for (index, sum) in [(0, 2.0), (1, 3.0), (1, 3.0)] {
        let before = device.statistics().submissions;
        session.submit(&[("a", (&one).into()), ("b", (&resident[index]).into())]).unwrap().wait().unwrap();
        assert_eq!(session.output("y").unwrap().to_f32()[399_999], sum);
        assert_eq!(device.statistics().submissions, before + 1);
    }
}

/// A graph that adds the weights `base` and `lora`, at load or at each run, in a folder of files that are not new.
fn adapted(at_load: bool) -> tempfile::TempDir {
    let nodes = if at_load { [r#""lora:w""#, r#""x""#] } else { [r#""x""#, r#""lora:w""#] };
    let text = format!(
        r#"(version: 1, weights: {{ "base": "base.safetensors", "lora": "1.safetensors" }}, outputs: ["y"],
            inputs: {{ "x": (dtype: F32, shape: [], default: Zeros) }},
            nodes: {{ "h": Add(a: "base:w", b: {}), "y": Add(a: "h", b: {}) }})"#,
        nodes[0], nodes[1]
    );
    let folder = folder_of(&[("graph.ron", text)]);
    for (name, count, value) in [("base", 4096, 10.0), ("1", 1, 1.0), ("2", 1, 2.0)] {
        let path = folder.path().join(format!("{name}.safetensors"));
        Tensors::new().with("w", floats(&[count], &vec![value; count])).save(&path).unwrap();
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }
    folder
}

/// The first element of a run's result, and the bytes that it had to upload.
fn run_counting(session: &mut Session) -> (f32, u64) {
    let uploaded = Arc::new(AtomicU64::new(0));
    let counted = uploaded.clone();
    session.on_progress(move |_, total| counted.store(total, Ordering::Relaxed));
    (session.run(&Tensors::new()).unwrap()["y"].to_f32()[0], uploaded.load(Ordering::Relaxed))
}

#[test]
fn sessions_share_weights_and_a_swap_reloads_only_its_own_file() {
    for at_load in [false, true] {
        let folder = adapted(at_load);
        let open = || Session::new(&device(), &Graph::load(folder.path().join("graph.ron")).unwrap()).unwrap();
        let (mut first, mut second) = (open(), open());
        assert_eq!(run_counting(first.keep_weights(at_load)), (11.0, 4 * 4097));
        assert_eq!(run_counting(&mut second), (11.0, 0));
        drop(second);
        assert_eq!(run_counting(first.set_weights("lora", folder.path().join("2.safetensors")).unwrap()), (12.0, 4));
    }
}

#[test]
fn a_file_that_is_overwritten_is_not_taken_for_the_old_one_and_does_not_reach_a_copy() {
    let folder = adapted(false);
    let (path, load) =
        (|name: &str| folder.path().join(name), |path| Graph::load_with(path, FileAccess::Copied).unwrap());
    let (old, newer) = (load(path("graph.ron")), std::fs::read(path("2.safetensors")).unwrap());
    let mut first = Session::new(&device(), &old).unwrap();
    assert_eq!(run_counting(&mut first).0, 11.0);
    std::fs::write(path("1.safetensors"), newer).unwrap();
    assert_eq!(run_counting(&mut Session::new(&device(), &load(path("graph.ron"))).unwrap()), (12.0, 4));
    std::fs::write(path("base.safetensors"), []).unwrap();
    assert_eq!(old.reference(&Tensors::new()).unwrap().outputs()["y"].to_f32()[4095], 11.0);
}

#[test]
fn a_bound_run_shares_state_and_copies_only_the_outputs_that_no_step_makes() {
    let nodes = r#""sum": Add(a: "total", b: "x"), "kept": Store(into: "total", x: "sum", axis: 0, at: 0),
                   "half": Slice(x: "sum", axis: 0, start: 1)"#;
    let graph = graph_with(
        r#"state: { "total": (dtype: F32, shape: [2]) },"#,
        &["x: F32 [2]"],
        nodes,
        &["sum", "kept", "half", "x"],
    );
    let (device, upload) =
        (device(), |values: &[f32]| DeviceTensor::upload(&device(), &floats(&[values.len()], values)).unwrap());
    let (mut session, x) = (Session::new(&device, &graph).unwrap(), upload(&[1.0, 2.0]));
    let outputs =
        [("half", upload(&[0.0])), ("sum", upload(&[0.0; 2])), ("kept", upload(&[0.0; 2])), ("x", upload(&[0.0; 2]))];
    let mut bound = session.bind(&[("x", &x)], &outputs.each_ref().map(|(name, tensor)| (*name, tensor))).unwrap();
    (0..2).try_for_each(|_| bound.submit()).and_then(|()| bound.finish()).unwrap();
    let found = outputs.each_ref().map(|(_, tensor)| tensor.download().unwrap().to_f32());
    assert_eq!(found, [vec![4.0], vec![2.0, 4.0], vec![2.0, 4.0], vec![1.0, 2.0]]);
    assert_eq!(session.read_state("total").unwrap().to_f32(), [2.0, 4.0]);

    let narrow = DeviceTensor::upload(&device, &Tensor::new(DType::F16, &[2], vec![0; 4]).unwrap()).unwrap();
    fails(session.bind(&[("x", &narrow)], &[]), ErrorKind::Invalid, &["F32 [2]", "F16 [2]"]);
    fails(session.bind(&[("x", &x)], &[("half", &outputs[1].1)]), ErrorKind::Invalid, &["F32 [1]"]);
    fails(session.bind(&[("x", &x)], &[("sum", &x)]), ErrorKind::Invalid, &["overlaps"]);
    fails(session.bind(&[], &[]), ErrorKind::Invalid, &["not given"]);
}

#[test]
fn a_dropped_run_can_be_taken_up_once_and_its_outputs_copied_together() {
    let graph = graph(&["x: F32 [2]"], r#""y": Neg(x: "x"), "z": Abs(x: "y")"#, &["y", "z"]);
    let (mut session, x) = (Session::new(&device(), &graph).unwrap(), floats(&[2], &[1.0, 2.0]));
    assert!(session.download_outputs(false).submitted_run().is_none());
    drop(session.submit(&[("x", (&x).into())]).unwrap());
    session.submitted_run().unwrap().wait().unwrap();
    assert!(session.submitted_run().is_none());

    let copies = session.device_outputs(&["z", "y"]).unwrap();
    assert_eq!(Vec::from_iter(copies.iter().map(|copy| copy.download().unwrap().to_f32())), [[1.0, 2.0], [-1.0, -2.0]]);
    let mut unaligned = [0; 5];
    session.output_into_bytes("y", DType::F16, &mut unaligned[1..]).unwrap();
    assert_eq!(unaligned, [0, 0, 0xbc, 0, 0xc0]);

    drop(session.submit(&[("x", (&x).into())]).unwrap());
    session.wait_idle().unwrap();
    assert!(session.submitted_run().is_none());
}
