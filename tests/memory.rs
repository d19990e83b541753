//! The memory that a process holds, as Linux counts it. The tests have a binary to themselves, and take turns.
#![cfg(all(target_os = "linux", feature = "cli"))]

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use graphrun::{DType, Device, Graph, Session, Target, Tensor, Tensors};

const MIB: u64 = 1 << 20;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A field of a process's status, which has none once the process has ended.
fn status_bytes(process: &str, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(1024 * value.trim().trim_end_matches(" kB").parse::<u64>().unwrap())
}

fn resident_bytes() -> u64 {
    status_bytes("self", "VmRSS:").unwrap()
}

#[track_caller]
fn assert_growth(before: u64, after: u64, most: u64) {
    assert!(after <= before + most, "grew by {} KiB, where {} are allowed", (after - before) >> 10, most >> 10);
}

/// A graph that reads the first element of the weight `w` in the file at `path`.
fn first_of(path: &Path) -> Graph {
    let text = r#"(version: 1, weights: { "model": "" }, inputs: { "at": (dtype: I32, shape: [], default: Zeros) },
                   nodes: { "y": Gather(x: "model:w", indices: "at") }, outputs: ["y"])"#;
    Graph::parse(text).unwrap().set_weights("model", path).unwrap().clone()
}

#[test]
fn replays_and_sessions_leave_it_flat() {
    let _turn = take_turn();
    let text =
        r#"(version: 1, inputs: { "x": (dtype: F32, shape: [4096]) }, nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#;
    let (device, graph) = (Device::open().unwrap(), Graph::parse(text).unwrap());
    let inputs = Tensors::new().with("x", Tensor::from_f32(&[4096], &[1.0; 4096]).unwrap());
    let mut session = Session::new(&device, &graph).unwrap();
    let first = session.run(&inputs).unwrap();
    let mut work = |replays: usize, sessions: usize| {
        (0..replays).for_each(|_| assert_eq!(session.run(&inputs).unwrap(), first));
        (0..sessions).for_each(|_| assert_eq!(Session::new(&device, &graph).unwrap().run(&inputs).unwrap(), first));
        resident_bytes()
    };
    // The allocator and the driver fill their pools a MiB at a time, now and then. A leak grows in every round.
    let sizes = [work(500, 20), work(10_000, 100), work(10_000, 100), work(10_000, 100)];
    let least = sizes.windows(2).min_by_key(|pair| pair[1].saturating_sub(pair[0])).unwrap();
    assert_growth(least[0], least[1], 2 * MIB);
}

#[test]
fn loading_weights_reports_progress_and_makes_no_second_copy() {
    const BYTES: u64 = 128 * MIB;
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let save = |name: &str, bytes: usize| {
        let weight = Tensor::new(DType::F32, &[bytes / 4], vec![0x40; bytes]).unwrap();
        Tensors::new().with("w", weight).save(folder.path().join(name)).unwrap();
        first_of(&folder.path().join(name))
    };
    let (small, large) = (save("small.safetensors", 4096), save("large.safetensors", BYTES as usize));
    let device = Device::open().unwrap();
    let expected = Session::new(&device, &small).unwrap().run(&Tensors::new()).unwrap();

    let (before, (sender, receiver)) = (resident_bytes(), mpsc::channel());
    let mut session = Session::new(&device, &large).unwrap();
    session.on_progress(move |done, total| sender.send((done, total, resident_bytes())).unwrap());
    assert_eq!(session.run(&Tensors::new()).unwrap(), expected);
    let reports: Vec<_> = receiver.try_iter().collect();
    assert!(reports.len() > 1 && reports.is_sorted_by(|a, b| a.0 < b.0), "{reports:?}");
    assert!(reports.iter().all(|report| report.1 == BYTES) && reports[reports.len() - 1].0 == BYTES, "{reports:?}");

    // A CPU driver's device memory is the process's own.
    let peak = reports.iter().map(|report| report.2).fold(resident_bytes(), u64::max);
    assert_growth(before, peak, BYTES / 2 + if device.is_cpu() { BYTES } else { 0 });
}

#[test]
fn plans_share_a_weight_that_had_to_be_decoded() {
    const LEN: u64 = 10 << 20;
    let (_turn, file) = (take_turn(), tempfile::NamedTempFile::new().unwrap());
    let header = format!(r#"{{"w":{{"dtype":"F64","shape":[{LEN}],"data_offsets":[0,{}]}}}}"#, 8 * LEN);
    std::fs::write(&file, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.as_file().set_len(8 + header.len() as u64 + 8 * LEN).unwrap();
    let graph = first_of(file.path());
    let plan = || graph.plan(&Target::portable()).unwrap();
    let (_first, before) = (plan(), resident_bytes());
    let _others = [plan(), plan(), plan()];
    assert_growth(before, resident_bytes(), 2 * LEN);
}

#[test]
fn a_plan_holds_no_tables_for_rope() {
    let _turn = take_turn();
    let text = r#"(version: 1, inputs: { "x": (dtype: F32, shape: [1, 65536]), "pos": (dtype: I32, shape: [1]) },
        blocks: { "turn": (inputs: ["x", "pos"], nodes: { "y": Rope(x: "x", pos: "pos", theta: "i + 2") }, outputs: ["y"]) },
        nodes: { "y": Repeat(block: "turn", times: 1000, inputs: { "x": "x", "pos": "pos" }) }, outputs: ["y"])"#;
    let before = resident_bytes();
    let plan = Graph::parse(text).unwrap().plan(&Target::portable()).unwrap();
    assert!(plan.device_bytes() > 250 * MIB);
    assert_growth(before, resident_bytes(), 32 * MIB);
}

#[test]
fn printing_a_summary_takes_no_more_than_saving() {
    const BYTES: u64 = 48 * MIB;
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let text = format!(r#"(version: 1, state: {{ "x": (dtype: U8, shape: [{BYTES}]) }}, outputs: ["x"])"#);
    std::fs::write(folder.path().join("bytes.ron"), text).unwrap();
    let peak = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_graphrun"));
        let mut child = command.current_dir(&folder).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let sample = || {
            std::thread::sleep(Duration::from_millis(1));
            status_bytes(&child.id().to_string(), "VmHWM:")
        };
        let peak = std::iter::from_fn(sample).max().unwrap();
        assert!(child.wait().unwrap().success());
        peak
    };
    assert_growth(peak(&["bytes.ron", "-o", "x.npy"]), peak(&["bytes.ron"]), 4 * BYTES);
}
