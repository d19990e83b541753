//! The plans of the shipped graphs. Read a changed snapshot before accepting it with `INSTA_UPDATE=always`.

use std::collections::{BTreeMap, HashMap};

use graphrun::{DType, Graph, Target};

use crate::models::{load, shipped};
use crate::support::{graph, graph_with, h200, listed, tiers};

/// A graph with no snapshot fails too, since insta accepts nothing unless it is told to.
#[test]
fn every_shipped_graph_has_its_planned_form() {
    let graphs = shipped();
    assert!(graphs.len() >= 6);
    for (name, mut graph) in graphs {
        // Further layers would only repeat the second.
        if graph.text().contains("\"layers\":") {
            graph.set("layers", 2).unwrap();
        }
        insta::assert_snapshot!(format!("{name}-portable"), graph.plan(&Target::portable()).unwrap());
        // Matrix units need a 16-bit type.
        if graph.text().contains("dtype: Float") || graph.text().contains("lib/decoder.ron") || name == "minilm" {
            graph.set_float(DType::F16).unwrap();
        }
        insta::assert_snapshot!(format!("{name}-h200"), graph.plan(&h200()).unwrap());
    }
}

/// The chips that scripts/test-amd compiles for, and three small ones. Their plans differ from the others' in the
/// kernels, which are counted.
#[test]
fn every_shipped_graph_has_its_kernels_on_other_makers_chips() {
    let mut graphs = shipped();
    graphs.extend(large());
    for chip in ["navi31", "navi21", "renoir", "adreno-610", "mali-g78", "raspberry-pi-5"] {
        let (target, mut text) = (Target::load(format!("tests/targets/{chip}.ron")).unwrap(), String::new());
        for (name, graph) in &mut graphs {
            let plan = graph.set_float(DType::F16).unwrap().plan(&target).unwrap();
            let mut counts = BTreeMap::<&str, usize>::new();
            plan.steps().iter().for_each(|step| *counts.entry(step.kernel()).or_default() += 1);
            text += &format!("{name}: {} barriers\n", plan.barriers());
            text.extend(counts.iter().map(|(kernel, count)| format!("{count:>6} {kernel}\n")));
        }
        insta::assert_snapshot!(chip, text);
    }
}

/// The shipped networks on a prompt or a batch.
fn large() -> [(String, Graph); 3] {
    [("smollm2", "tokens", 512), ("minilm", "batch", 32), ("resnet18", "batch", 32)].map(|(name, param, value)| {
        (format!("{name} with {param} = {value}"), load(name).set(param, value).unwrap().clone())
    })
}

#[test]
fn the_arena_is_within_a_tenth_of_the_peak_of_live_bytes() {
    let mut graphs = shipped();
    graphs.extend(large());
    let mut wasteful = Vec::new();
    for (name, mut graph) in graphs {
        for (target, float) in tiers().iter().flat_map(|target| [(target, DType::F32), (target, DType::F16)]) {
            let plan = graph.set_float(float).unwrap().plan(target).unwrap();
            let ratio = plan.arena_bytes() as f64 / plan.peak_live_bytes() as f64;
            wasteful.extend((ratio > 1.1).then(|| format!("{name}, {float}, {}: {ratio:.3}", target.name())));
        }
    }
    assert!(wasteful.is_empty(), "{wasteful:#?}");
}

#[test]
fn attention_takes_memory_in_proportion_to_its_context() {
    let mut graph =
        graph(&[r#"q: F16 [1, 8, "n", 64]"#], r#""y": Attention(q: "q", k: "q", v: "q", causal: true)"#, &["y"]);
    for target in tiers() {
        let arena = graph.set("n", 32768).unwrap().plan(&target).unwrap().arena_bytes();
        assert!(arena <= 2 * (8 * 32768 * 64 * 2), "{arena} bytes on {}", target.name());
    }
}

#[test]
fn each_copy_for_a_matmul_gives_its_reason_whether_it_runs_or_is_folded() {
    let nodes = r#""view": Transpose(x: "b"), "y": MatMul(a: "a", b: "view")"#;
    let graph = graph(&["a: BF16 [64, 64]", "b: F32 [64, 64]"], nodes, &["y"]);
    for (target, list) in [(Target::portable(), "steps"), (h200().without_fusion(), "steps"), (h200(), "folded")] {
        let entries = listed(&graph.plan(&target).unwrap(), list);
        let reasons: Vec<&str> = entries.iter().filter_map(|entry| entry["inserted"].as_str()).collect();
        assert_eq!(reasons, ["bf16 matmul input", "non-contiguous matmul input"]);
    }
}

#[test]
fn thousands_of_states_whose_old_values_are_read_late_still_plan() {
    let block = r#"blocks: { "b": (inputs: ["x"], state: { "s": (dtype: F32, shape: [1]) }, outputs: ["y"],
        nodes: { "new": Store(into: "s", x: "x", axis: 0, at: 0), "old": Softmax(x: "s"), "y": Add(a: "new", b: "old") }) },"#;
    let nodes = r#""all": Repeat(block: "b", times: 3000, inputs: { "x": "x" })"#;
    let plan = graph_with(block, &["x: F32 [1]"], nodes, &["all"]).plan(&Target::portable().without_fusion()).unwrap();
    // Whether or not the planner went on searching, each old value is read or copied before its Store.
    let places: HashMap<&str, usize> = plan.steps().iter().map(|step| step.node()).zip(0..).collect();
    for round in 0..3000 {
        let place = |node: &str| places.get(&*format!("all[{round}].{node}"));
        assert!(place("s:copy").or(place("old")).unwrap() < place("new").unwrap(), "round {round}");
    }
}

#[test]
fn a_plan_as_dot() {
    insta::assert_snapshot!(load("lora_merge").plan(&Target::portable()).unwrap().to_dot());
}

#[test]
fn a_copy_that_aligns_a_matmuls_operand_gives_a_promised_reason() {
    let graph = graph(&["a: F16 [1024, 1023]", "b: F16 [1023, 1024]"], r#""y": MatMul(a: "a", b: "b")"#, &["y"]);
    let plan = graph.plan(&h200()).unwrap();
    let reasons: Vec<&str> = plan.steps().iter().filter_map(|step| step.inserted()).collect();
    assert!(matches!(reasons[..], [reason] if reason.contains("non-contiguous")), "{plan}");
}

#[test]
fn a_picture_draws_a_repeated_block_once() {
    let picture = |layers| {
        let mut graph = load("smollm2");
        graph.set("layers", layers).unwrap().set_float(DType::F16).unwrap().plan(&h200()).unwrap().to_dot()
    };
    let (few, many) = (picture(3), picture(30));
    assert_eq!(few.lines().count(), many.lines().count());
    assert!(many.contains(r"Attention decoder[*].attention.mixed × 30\nF16 [1, 9, 1, 64]"), "{many}");
}

#[test]
fn picking_a_hundred_peaks_takes_at_most_twelve_steps() {
    for target in tiers() {
        assert!(load("peaks").plan(&target).unwrap().steps().len() <= 12);
    }
}

#[test]
fn a_longer_sequence_takes_no_more_steps() {
    let steps = |length: usize| {
        let inputs = [&format!("x: F32 [{length}, 2, 64]"), "w: F32 [1024, 64]", "r: F32 [1024, 256]"];
        graph(&inputs, r#""y": Lstm(x: "x", w: "w", w_hidden: "r")"#, &["y"]).plan(&h200()).unwrap().steps().len()
    };
    assert_eq!(steps(10), steps(100_000));
}

#[test]
fn a_wide_antialiasing_filter_shrinks_one_side_at_a_time() {
    let steps = |size: usize| {
        let node = format!(r#""y": Resize(x: "x", size: {size}, mode: Cubic, antialias: true)"#);
        graph(&["x: F32 [1, 3, 1080, 1920]"], &node, &["y"]).plan(&h200()).unwrap().steps().len()
    };
    assert_eq!([steps(224), steps(1000)], [2, 1]);
}

#[test]
fn a_plan_for_ranges_shows_its_guards_and_the_other_plans() {
    let nodes = r#""keys": Concat(xs: ["past", "x"], axis: 0), "scores": Linear(x: "x", w: "keys"),
                   "masked": Add(a: "scores", b: "mask"), "y": Softmax(x: "masked")"#;
    let inputs = [r#"x: F32 ["tokens", 64]"#, r#"past: F32 ["seen", 64]"#, r#"mask: F32 ["total"]"#];
    let mut graph = graph(&inputs, nodes, &["y"]);
    graph.set("tokens", "1..4").unwrap().set("seen", "17..60").unwrap().set("total", "18..64").unwrap();
    insta::assert_snapshot!("ranges", graph.plan(&Target::portable()).unwrap());
}

#[test]
fn the_shipped_graphs_pin_no_dimension() {
    for (name, dimension, range) in
        [("minilm", "tokens", "5..16"), ("llama", "tokens", "5..16"), ("resnet18", "batch", "2..4")]
    {
        for target in tiers() {
            let plan = load(name).set(dimension, range).unwrap().plan(&target).unwrap();
            assert_eq!((plan.ranges(), plan.guards()), (vec![format!("{dimension} {range}")], Vec::new()), "{name}");
        }
    }
}

#[test]
fn the_ops_that_models_apply_along_a_changing_axis_pin_no_size() {
    let inputs = [
        r#"image: F16 ["b", 8, "n", "m"]"#,
        r#"rows: F16 ["b", "n", 64]"#,
        r#"heads: F16 ["b", 2, "n", 32]"#,
        r#"keys: F16 ["b", 2, "m", 32]"#,
        r#"mask: Bool ["b", 1, "n", "m"]"#,
        r#"pos: I32 ["b", "n"]"#,
    ];
    let consts = [
        ("w", "[16, 64]"),
        ("taps", "[8, 8, 3, 3]"),
        ("each", "[8, 1, 3, 3]"),
        ("in", "[32, 64]"),
        ("back", "[32, 8]"),
    ];
    let consts = consts.map(|(name, shape)| format!("{name:?}: (dtype: F16, shape: {shape}, data: Zeros),")).concat();
    for op in [
        r#"Linear(x: "rows", w: "w")"#,
        r#"MatMul(a: "heads", b: "turned")"#,
        r#"Attention(q: "heads", k: "keys", v: "keys", mask: "mask")"#,
        r#"Attention(q: "heads", k: "heads", v: "heads", causal: true)"#,
        r#"Rope(x: "heads", pos: "pos")"#,
        r#"Softmax(x: "image")"#,
        r#"LayerNorm(x: "image")"#,
        r#"GroupNorm(x: "image", groups: 2)"#,
        r#"Mean(x: "image", axes: [2, 3])"#,
        r#"ArgMax(x: "rows", axis: 1)"#,
        r#"CumSum(x: "rows", axis: 1)"#,
        r#"TopK(x: "image", k: 3)"#,
        r#"Mul(a: "image", b: "n")"#,
        r#"Slice(x: "rows", axis: 1, start: "n - 3")"#,
        r#"Reshape(x: "turned", shape: ["b", -1])"#,
        r#"Gather(x: "rows", indices: "pos", axis: 1)"#,
        r#"Concat(xs: ["heads", "keys"], axis: 2)"#,
        r#"Pad(x: "image", before: [0, 0, 1, 2], after: [0, 0, 2, 1], mode: Reflect)"#,
        r#"Conv2d(x: "image", w: "taps", stride: 2, pad: 1)"#,
        r#"Conv2d(x: "image", w: "each", groups: 8, pad: 1)"#,
        r#"ConvTranspose2d(x: "image", w: "taps", stride: 2)"#,
        r#"MaxPool2d(x: "image", kernel: 3, stride: 2, pad: 1)"#,
        r#"AvgPool2d(x: "image", kernel: 2)"#,
        r#"Resize(x: "image", scale: 2, mode: Nearest)"#,
        r#"Resize(x: "image", size: ["m", 40], mode: Bilinear)"#,
        r#"Lstm(x: "rows", w: "in", w_hidden: "back")"#,
    ] {
        let nodes = format!(r#""turned": Transpose(x: "keys"), "y": {op}"#);
        let mut graph = graph_with(&format!("consts: {{ {consts} }},"), &inputs, &nodes, &["y"]);
        graph.set("b", "2..4").unwrap().set("n", "17..64").unwrap().set("m", "65..256").unwrap();
        for target in [Target::portable(), h200()] {
            let plan = graph.plan(&target).unwrap();
            assert!(plan.ranges().len() == 3 && !plan.to_string().contains("another plan"), "{op}: {plan}");
        }
    }
}
