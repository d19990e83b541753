//! What a session promises about shapes, state, memory and threads.

use graphrun::{DType, Device, DeviceOptions, ErrorKind, Graph, Session, Tensor, Tensors};

use crate::common::{device, fresh_device};
use crate::models::llama;
use crate::support::{fails, floats, graph, graph_with, session};

fn small_weights() -> Tensors {
    let weight = |(seed, (name, shape)): (usize, (String, Vec<usize>))| {
        let source = graph(&[&format!("w: F32 {shape:?} = Normal(seed: {seed}, std: 0.2)")], "", &["w"]);
        (name, source.reference(&Tensors::new()).unwrap().outputs()["w"].clone())
    };
    llama(2, [4096, 32, 16, 64]).into_iter().enumerate().map(weight).collect()
}

/// graphs/smollm2.ron, cut down by its params.
fn decoder() -> Graph {
    let mut graph = Graph::load("graphs/smollm2.ron").unwrap();
    for (param, value) in [("layers", 2), ("heads", 2), ("kv_heads", 1), ("head_dim", 16), ("context", 64)] {
        graph.set(param, value).unwrap();
    }
    graph.set_weight_tensors("model", small_weights()).unwrap().clone()
}

fn tokens(positions: std::ops::Range<i32>) -> Tensors {
    let (ids, pos): (Vec<i32>, Vec<i32>) = positions.map(|position| (position * 37 % 4096, position)).unzip();
    let ids = Tensor::from_i32(&[1, ids.len()], &ids).unwrap();
    Tensors::new().with("ids", ids).with("pos", Tensor::from_i32(&[pos.len()], &pos).unwrap())
}

#[test]
fn a_decoder_keeps_its_promises_from_prompt_to_tokens() {
    let (device, graph) = (fresh_device(DeviceOptions::new()), decoder());
    let mut session = Session::new(&device, &graph).unwrap();
    let first = session.run(&tokens(0..21)).unwrap();

    // These lengths have the tiles of the first.
    let seen = device.statistics();
    for length in (17..32).chain([22]) {
        session.run(&tokens(0..length)).unwrap();
    }
    assert_eq!(device.statistics().pipelines, seen.pipelines, "a new prompt length builds no pipeline");
    assert!(device.statistics().allocated_bytes - seen.allocated_bytes < 4096 * 32 * 4, "plans share weights");

    session.run(&tokens(22..23)).unwrap();
    let before = device.statistics();
    let steps: Vec<Tensors> = (23..40).map(|position| session.run(&tokens(position..position + 1)).unwrap()).collect();
    let after = device.statistics();
    assert_eq!((after.allocations, after.recordings), (before.allocations, before.recordings));
    assert_eq!(after.submissions - before.submissions, 17, "a step is one submission");

    // Token by token through the cache, it gives what the whole text gives at once.
    let comparison = graph.reference(&tokens(0..40)).unwrap().compare(&steps[16]).remove(0);
    assert!(comparison.passes(), "{comparison}");
    session.reset_state().unwrap();
    assert_eq!(session.run(&tokens(0..21)).unwrap(), first);
}

#[test]
fn weights_load_from_a_sharded_folder() {
    let folder = tempfile::tempdir().unwrap();
    let mut map = serde_json::Map::new();
    for (index, (name, value)) in [("a", 2.0), ("b", 3.0)].into_iter().enumerate() {
        let file = format!("model-0000{}-of-00002.safetensors", index + 1);
        Tensors::new().with(name, floats(&[1], &[value])).save(folder.path().join(&file)).unwrap();
        map.insert(name.to_owned(), file.into());
    }
    let index = serde_json::json!({ "weight_map": map }).to_string();
    std::fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
    let mut graph = graph_with(r#"weights: { "model": "" },"#, &[], r#""y": Mul(a: "model:a", b: "model:b")"#, &["y"]);
    graph.set_weights("model", folder.path()).unwrap();
    assert_eq!(session(&graph, &device().target()).run(&Tensors::new()).unwrap()["y"].to_f32(), [6.0]);
}

fn negation() -> Graph {
    graph(&[r#"x: F32 ["n"]"#], r#""y": Neg(x: "x")"#, &["y"])
}

fn filled(len: usize, value: f32) -> Tensors {
    Tensors::new().with("x", floats(&[len], &vec![value; len]))
}

#[test]
fn the_cache_of_plans_is_bounded_and_drops_the_least_recently_used() {
    let device = fresh_device(DeviceOptions::new());
    let mut session = Session::new(&device, &negation()).unwrap();
    session.limit_plans(2);
    let mut plans = |len| {
        let before = session.plans_made().to_vec();
        assert_eq!(session.run(&filled(len, 1.0)).unwrap()["y"].to_f32(), vec![-1.0; len]);
        session.plans_made() != before
    };
    assert_eq!([1, 16, 1, 24, 1, 16, 9].map(&mut plans), [true, true, false, true, false, true, false]);
    assert_eq!([4000, 2000, 100, 40].map(&mut plans), [true; 4]);
    assert!(device.statistics().allocated_bytes < 4000, "the memory of the plans that have gone is free");
}

#[test]
fn a_session_records_once_for_each_recent_size_and_ahead_of_sizes_that_grow_steadily() {
    let device = fresh_device(DeviceOptions::new());
    let mut session = Session::new(&device, &negation()).unwrap();
    let mut recordings = |len| {
        let before = device.statistics().recordings;
        assert_eq!(session.run(&filled(len, len as f32)).unwrap()["y"].to_f32(), vec![-(len as f32); len]);
        device.statistics().recordings - before
    };
    recordings(100);
    assert_eq!([20, 30, 20, 30].map(&mut recordings), [1, 1, 0, 0]);
    // 64 ends the class, and 50 takes a recording that was made for it.
    assert_eq!([44, 46, 48, 50, 61, 62, 63, 64].map(&mut recordings), [1, 1, 2, 1, 1, 1, 2, 0]);
}

fn accumulator() -> Graph {
    let sections = r#"blocks: { "sum": (
        inputs: ["x"], state: { "total": (dtype: F16, shape: [2]) },
        nodes: { "next": Add(a: "total", b: "x"), "y": Store(into: "total", x: "next", axis: 0, at: 0) }, outputs: ["y"],
    ) },"#;
    graph_with(
        sections,
        &[r#"x: F32 ["n"]"#],
        r#""all": Repeat(block: "sum", times: 2, inputs: { "x": "x" })"#,
        &["all"],
    )
}

#[test]
fn state_is_shared_between_shapes_and_can_be_read_written_and_reset() {
    let mut session = session(&accumulator(), &device().target());
    assert_eq!(session.state_paths().unwrap(), ["all[0].total", "all[1].total"]);
    session.write_state("all[1].total", &floats(&[2], &[100.0, 200.0])).unwrap();
    assert_eq!(session.run(&filled(2, 1.0)).unwrap()["all"].to_f32(), [101.0, 201.0]);
    assert_eq!(session.run(&filled(1, 2.0)).unwrap()["all"].to_f32(), [104.0, 204.0]);
    assert_eq!(session.read_state("all[0].total").unwrap(), floats(&[2], &[3.0, 3.0]).convert(DType::F16).unwrap());

    fails(session.read_state("all[2].total"), ErrorKind::Invalid, &["all[2].total", "did you mean"]);
    fails(session.write_state("all[0].total", &floats(&[3], &[0.0; 3])), ErrorKind::Invalid, &["[2]", "[3]"]);
    session.reset_state().unwrap();
    assert_eq!(session.run(&filled(2, 1.0)).unwrap()["all"].to_f32(), [1.0, 1.0]);
}

#[test]
fn a_benchmark_moves_the_state_on_by_one_run_however_often_it_replays() {
    let mut session = session(&accumulator(), &device().target());
    assert!(session.bench(&filled(2, 1.0), std::time::Duration::ZERO).unwrap().runs > 1);
    assert_eq!(session.read_state("all[0].total").unwrap().to_f32(), [1.0, 1.0]);
}

#[test]
fn an_index_out_of_range_fails_that_run_by_its_nodes_name() {
    let nodes = r#""picked": Gather(x: "x", indices: "index"), "kept": Store(into: "s", x: "picked", axis: 0, at: "at"),
                   "mixed": Attention(q: "q", k: "q", v: "q", causal: true, at: "from")"#;
    let inputs = [
        "x: F32 [3] = Range(start: 5)",
        "q: F32 [1, 1, 1, 1] = Fill(1)",
        "index: I32 [1] = Zeros",
        "at: I32 [1] = Zeros",
        "from: I32 [1] = Zeros",
    ];
    let graph = graph_with(r#"state: { "s": (dtype: F32, shape: [3]) },"#, &inputs, nodes, &["kept", "mixed"]);
    let mut session = session(&graph, &device().target());
    for (input, node) in [("index", "\"picked\""), ("at", "\"kept\""), ("from", "\"mixed\"")] {
        let given = |value| Tensors::new().with(input, Tensor::from_i32(&[1], &[value]).unwrap());
        for value in [-1, 3, i32::MAX, i32::MIN] {
            assert!(fails(session.run(&given(value)), ErrorKind::Failed, &[]).message().contains(node));
            assert!(fails(graph.reference(&given(value)), ErrorKind::Failed, &[]).message().contains(node));
            fails(session.output("kept"), ErrorKind::Invalid, &["until a run has succeeded"]);
        }
        session.reset_state().unwrap();
        assert_eq!(session.run(&given(0)).unwrap()["kept"].to_f32(), [5.0, 0.0, 0.0]);
    }
}

#[test]
fn many_replays_and_many_sessions_leave_memory_flat() {
    let device = fresh_device(DeviceOptions::new());
    let (mut session, inputs) = (Session::new(&device, &negation()).unwrap(), filled(8, 1.0));
    let first = session.run(&inputs).unwrap();
    let before = device.statistics();
    (0..10_000).for_each(|_| assert_eq!(session.run(&inputs).unwrap(), first));
    assert_eq!(device.statistics().allocations, before.allocations);
    for _ in 0..200 {
        assert_eq!(Session::new(&device, &negation()).unwrap().run(&inputs).unwrap(), first);
    }
    assert_eq!((device.statistics().allocated_bytes, device.statistics().pipelines), (before.allocated_bytes, 1));
    drop(session);
    assert_eq!(device.statistics().allocated_bytes, 0);
}

#[test]
fn sessions_on_several_threads_share_a_device() {
    let device = device();
    let workers = [1.0, 2.0, 3.0, 4.0].map(|value| {
        let mut session = Session::new(&device, &negation()).unwrap();
        // The second length is too large to travel with the command buffer, so it is staged.
        std::thread::spawn(move || {
            for len in [8, 200_000].repeat(10) {
                assert!(session.run(&filled(len, value)).unwrap()["y"].to_f32() == vec![-value; len]);
            }
        })
    });
    workers.into_iter().for_each(|worker| worker.join().unwrap());
}

#[test]
fn an_output_feeds_another_session_on_the_same_device_only() {
    let new = |device: &Device| Session::new(device, &negation()).unwrap();
    let (mut first, mut second) = (new(&device()), new(&device()));
    first.execute(&filled(8, 3.0), &[]).unwrap();
    let y = first.device_output("y").unwrap();
    first.execute(&filled(8, 4.0), &[]).unwrap();
    drop(first);
    second.execute(&Tensors::new(), &[("x", &y)]).unwrap();
    assert_eq!(second.output("y").unwrap().to_f32(), [3.0; 8]);

    fails(second.execute(&filled(8, 1.0), &[("x", &y)]), ErrorKind::Invalid, &["given twice"]);
    let mut elsewhere = new(&fresh_device(DeviceOptions::new()));
    fails(elsewhere.execute(&Tensors::new(), &[("x", &y)]), ErrorKind::Invalid, &["another device"]);
}

#[test]
fn an_input_that_is_left_out_goes_back_to_its_default() {
    let mut session = session(&graph(&["x: F32 [8] = Fill(5)"], r#""y": Neg(x: "x")"#, &["y"]), &device().target());
    for (inputs, expected) in
        [(filled(8, 1.0), -1.0), (Tensors::new(), -5.0), (filled(8, 2.0), -2.0), (Tensors::new(), -5.0)]
    {
        assert_eq!(session.run(&inputs).unwrap()["y"].to_f32(), [expected; 8]);
    }
}

#[test]
fn pipelines_that_no_plan_uses_are_freed_once_there_are_many() {
    const OPS: [&str; 7] = ["Neg", "Abs", "Floor", "Ceil", "Relu", "Sign", "Round"];
    let device = graphrun::Device::open().unwrap();
    let planned = |nodes: &str, outputs: &[&str]| {
        let mut session = Session::new(&device, &graph(&["x: F32 [4] = Zeros"], nodes, outputs)).unwrap();
        session.plan(&Tensors::new()).unwrap();
        session
    };
    let builds = |op: &str| {
        let before = device.statistics().pipelines;
        planned(&format!(r#""y": {op}(x: "x")"#), &["y"]);
        device.statistics().pipelines - before
    };
    let _in_use = planned(r#""y": Exp(x: "x")"#, &["y"]);
    assert_eq!([builds("Sin"), builds("Sin")], [1, 0]);

    let names = Vec::from_iter((0..260).map(|index| format!("y{index}")));
    let chain = |(index, name): (usize, &String)| {
        let [a, b, c] = [index % 7, index / 7 % 7, index / 49].map(|op| OPS[op]);
        format!(r#""{name}a": {a}(x: "x"), "{name}b": {b}(x: "{name}a"), "{name}": {c}(x: "{name}b"),"#)
    };
    planned(&String::from_iter(names.iter().enumerate().map(chain)), &Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!([builds("Exp"), builds("Sin")], [0, 1]);
}
