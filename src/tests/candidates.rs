//! Kernels that only a large problem or a tuner would choose, on problems that are small enough to check.

use std::collections::BTreeSet;

use crate::kernel::gemm::Tier;
use crate::kernel::gemm::tiles::{BYTE_TILES, SHALLOW_TILES, TILES, Tile};
use crate::target::Caps;
use crate::{DType, Device, Graph, SelfTest, Session, Target, Tensors};

/// The device's own kernels, or a GPU's. On lavapipe those have its KHR matrices or else emulated fragments.
fn caps(device: &Device, as_gpu: bool) -> Caps {
    let caps = device.target().caps;
    let emulates_fragments = as_gpu && caps.is_cpu && caps.subgroup_matrices.is_empty();
    Caps { is_cpu: caps.is_cpu && !as_gpu, emulates_fragments, ..caps }
}

/// Checks each `wanted` kernel for each problem of a graph, and gives their names.
fn check(device: &Device, mut caps: Caps, text: &str, mut wanted: impl FnMut(&str) -> bool) -> BTreeSet<String> {
    let (graph, mut checked) = (Graph::parse(text).unwrap(), BTreeSet::new());
    caps.tuned.lists_alternatives = true;
    let plan = graph.plan(&Target::new(caps.clone())).unwrap();
    let all = indexmap::IndexMap::<_, _>::from_iter(plan.chosen().map(|chosen| (chosen.problem, chosen)));
    for (problem, chosen) in all {
        for kernel in [&chosen.kernel].into_iter().chain(&chosen.alternatives).filter(|kernel| wanted(kernel)) {
            caps.tuned.kernels = [(problem, kernel.clone())].into();
            let mut session = Session::with_target(device, &graph, &Target::new(caps.clone())).unwrap();
            for verdict in session.check(&Tensors::new()).unwrap() {
                assert!(verdict.passes(), "{kernel} for {problem}: {verdict}");
            }
            assert!(session.plan(&Tensors::new()).unwrap().chosen().any(|chosen| chosen.kernel == *kernel));
            checked.insert(kernel.clone());
        }
    }
    checked
}

/// Checks the kernels that are `wanted`, of a GPU's, and that some have each of these `words` in their names.
fn check_on_gpu(text: &str, wanted: fn(&str) -> bool, words: &[&str]) {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let has_fragments = caps.has_fragments(crate::target::MatrixType::F16);
    let checked = check(&device, caps, text, wanted);
    for word in words.iter().filter(|word| has_fragments || !word.contains("fragments")) {
        assert!(checked.iter().any(|kernel| kernel.contains(word)), "none of {checked:#?} has {word}");
    }
}

fn graph(inputs: &[(&str, &str, &str)], nodes: &str) -> String {
    let input = |(seed, (name, dtype, shape)): (usize, &(&str, &str, &str))| {
        format!(r#""{name}": (dtype: {dtype}, shape: [{shape}], default: Normal(seed: {seed}, std: 0.5)),"#)
    };
    let inputs = String::from_iter(inputs.iter().enumerate().map(input));
    format!(r#"Graph(version: 1, inputs: {{ {inputs} }}, nodes: {{ {nodes} }}, outputs: ["y"])"#)
}

fn linear(x: &str, m: usize, w: &str, n: usize, k: usize) -> String {
    graph(&[("x", x, &format!("{m}, {k}")), ("w", w, &format!("{n}, {k}"))], r#""y": Linear(x: "x", w: "w")"#)
}

fn is_matvec(kernel: &str) -> bool {
    kernel.starts_with("matvec")
}

/// Sides end within a fragment, and some are longer than any tile's. Each tile meets the first matmul that it can take.
#[test]
fn every_tile_that_the_device_can_take_matches_the_reference() {
    let matmuls = [
        linear("F16", 299, "F16", 267, 136),
        // With one step, the largest tiles fit lavapipe's shared memory.
        linear("F16", 299, "F16", 267, 24),
        linear("F16", 140, "F16", 43, 56),
        linear("F16", 140, "F16", 43, 104),
        linear("BF16", 39, "Q5_0", 43, 1120),
        linear("Q8_0", 139, "Q4_1", 131, 160),
    ];
    let (device, mut met) = (Device::open().unwrap(), BTreeSet::new());
    for (as_gpu, text) in [true, false].into_iter().flat_map(|as_gpu| matmuls.iter().map(move |text| (as_gpu, text))) {
        let mut is_new = |tile: &str| !tile.contains(';') && met.insert(tile.to_owned());
        check(&device, caps(&device, as_gpu), text, |kernel| kernel.strip_suffix(", split 1").is_some_and(&mut is_new));
    }
    let (caps, kind) = (caps(&device, true), crate::target::MatrixType::F16);
    let must_fit = |tier: Tier| match tier {
        Tier::Fragments | Tier::SlicedK { .. } => caps.has_fragments(kind),
        Tier::Registers { .. } => caps.register_budget.is_none(),
        Tier::Direct { .. } => device.is_cpu(),
        Tier::Dots { .. } => caps.has_integer_dots() && caps.register_budget.is_none(),
        // Which of these fit depends on the device's shapes.
        Tier::Subgroup { .. } | Tier::Workgroup { .. } => false,
    };
    for tile in TILES.iter().chain(&SHALLOW_TILES).filter(|tile| must_fit(tile.tier)) {
        assert!(met.contains(&tile.to_string()), "{tile} is not among {met:#?}");
    }
    assert_eq!(met.iter().any(|tile| tile.ends_with("in subgroups")), caps.subgroup_matrix(kind).is_some());
}

#[test]
fn fragments_take_blocks_and_operands_that_are_not_k_major() {
    let is_small = |kernel: &str| {
        ["tile 128x32x64", "tile 32x128x64"].iter().any(|tile| kernel.starts_with(tile)) && kernel.ends_with("split 2")
    };
    let transposed = [("x", "BF16", "136, 152"), ("w", "BF16", "136, 40")];
    let transposed = graph(&transposed, r#""t": Transpose(x: "x"), "y": MatMul(a: "t", b: "w")"#);
    for text in [linear("F16", 150, "Q8_0", 43, 160), transposed] {
        check_on_gpu(&text, is_small, &["fragments"]);
    }
}

#[test]
fn every_launch_of_a_quantised_matvec_matches_the_reference() {
    check_on_gpu(&linear("F16", 2, "Q4_K", 43, 4608), is_matvec, &["4 columns", "fragments"]);
    check_on_gpu(&linear("BF16", 4, "Q4_0", 43, 256), is_matvec, &["1 columns", "fragments"]);
}

/// The vectors lie far outside f16's range until the norm's scale, which comes last, brings them back.
#[test]
fn every_launch_of_a_gate_with_a_norm_matches_the_reference() {
    let nodes = r#""norm": RmsNorm(x: "x", w: "gain", eps: 1e-30), "both": Linear(x: "norm", w: "w"),
        "gate": Slice(x: "both", axis: 1, end: 22), "up": Slice(x: "both", axis: 1, start: 22),
        "silu": Silu(x: "gate"), "y": Mul(a: "silu", b: "up")"#;
    let text = graph(&[("x", "BF16", "3, 512"), ("gain", "BF16", "512"), ("w", "Q5_K", "44, 512")], nodes);
    for size in ["1e-12", "1e12"] {
        check_on_gpu(&text.replacen("0.5", size, 1), is_matvec, &["2 columns", "fragments"]);
    }
}

#[test]
fn every_launch_of_heads_with_a_norm_and_a_rope_matches_the_reference() {
    let inputs = [("x", "F16", "1, 1, 512"), ("w", "Q4_K", "120, 512"), ("gain", "F32", "40"), ("pos", "I32", "1")];
    let split = r#""flat": Linear(x: "x", w: "w"), "split": Reshape(x: "flat", shape: [1, 1, 3, 40]),"#;
    for rest in [
        r#""heads": Permute(x: "split", axes: [0, 2, 1, 3]), "norm": RmsNorm(x: "heads", w: "gain"), "y": Rope(x: "norm", pos: "pos")"#,
        r#""norm": RmsNorm(x: "split"), "heads": Permute(x: "norm", axes: [0, 2, 1, 3]), "y": Rope(x: "heads", pos: "pos", interleaved: true)"#,
    ] {
        let text = graph(&inputs, &[split, rest].concat()).replace("Normal(seed: 3, std: 0.5)", "Values([900])");
        let plan = Graph::parse(&text).unwrap().plan(&Target::load("tests/targets/h200.ron").unwrap()).unwrap();
        assert_eq!(plan.steps().len(), 1, "{plan}");
        check_on_gpu(&text, is_matvec, &["2 columns", "fragments"]);
    }
}

/// No size is a whole number of blocks.
#[test]
fn every_block_of_attention_matches_the_reference() {
    let attention = |dtype, [q, k, v]: [&str; 3], fields| {
        graph(
            &[("q", dtype, q), ("k", dtype, k), ("v", dtype, v)],
            &format!(r#""y": Attention(q: "q", k: "k", v: "v", {fields})"#),
        )
    };
    let in_fragments = |kernel: &str| kernel.contains("fragments");
    check_on_gpu(&attention("F32", ["1, 2, 70, 21", "1, 2, 150, 21", "1, 2, 150, 50"], ""), |_| true, &["registers"]);
    check_on_gpu(
        &attention("F16", ["1, 2, 70, 32", "1, 1, 150, 32", "1, 1, 150, 48"], "causal: true"),
        in_fragments,
        &["fragments"],
    );
    check_on_gpu(
        &attention("BF16", ["1, 1, 9, 80", "1, 1, 1030, 80", "1, 1, 1030, 16"], ""),
        in_fragments,
        &["fragments, split"],
    );
}

/// The keys end within a slice, and those past the queries hold NaN. The second cache is long enough to be split.
#[test]
fn decoding_in_fragments_matches_the_reference() {
    for (dtype, [q, k, v], keys, seen) in [
        ("F16", ["1, 3, 2, 128", "1, 1, 200, 128", "1, 1, 200, 64"], 200, 151),
        ("BF16", ["1, 3, 1, 64", "1, 1, 900, 64", "1, 1, 900, 128"], 900, 830),
    ] {
        let at = seen - if dtype == "F16" { 2 } else { 1 };
        let nodes = format!(
            r#""is_seen": Lt(a: "places", b: {seen}), "values": Where(cond: "is_seen", a: "v", b: NaN),
            "y": Attention(q: "q", k: "k", v: "values", sinks: "sinks", causal: true, at: {at})"#
        );
        let consts = format!(r#"consts: {{ "places": (dtype: I32, shape: [{keys}, 1], data: Range()) }}, nodes:"#);
        let text = graph(&[("q", dtype, q), ("k", dtype, k), ("v", dtype, v), ("sinks", "F32", "3")], &nodes);
        check_on_gpu(&text.replace("nodes:", &consts), |kernel| kernel.contains("heads in fragments"), &["fragments"]);
    }
}

#[test]
fn every_launch_along_rows_and_windows_matches_the_reference() {
    let rows = [("x", "F32", "2, 9000")];
    for op in [r#"Sum(x: "x", axes: 1)"#, r#"ArgMax(x: "x")"#, r#"Softmax(x: "x")"#, r#"CumSum(x: "x")"#] {
        check_on_gpu(&graph(&rows, &format!(r#""y": {op}"#)), |_| true, &["64 lanes", "256 lanes"]);
    }
    check_on_gpu(&graph(&rows, r#""y": TopK(x: "x", k: 5)"#), |_| true, &["by groups", "every element"]);
    let image = [("x", "F32", "1, 8, 11, 13"), ("w", "F32", "8, 1, 3, 3"), ("grouped", "F32", "8, 4, 3, 3")];
    for (op, words) in [
        (r#"Conv2d(x: "x", w: "w", groups: 8, pad: 1)"#, ["GEMM", "segments of 4"]),
        (r#"Conv2d(x: "x", w: "grouped", groups: 2)"#, ["GEMM", "segments of 4"]),
        (r#"AvgPool2d(x: "x", kernel: 3, stride: 1)"#, ["by pixel", "segments of 8"]),
        (r#"Resize(x: "x", scale: 2)"#, ["by pixel", "by rows"]),
        (r#"Resize(x: "x", size: 5, antialias: true)"#, ["in passes", "at once"]),
    ] {
        check_on_gpu(&graph(&image, &format!(r#""y": {op}"#)), |_| true, &words);
    }
}

/// Sides are odd, channels fill no step or block, and the weights are such that one tap dwarfs its neighbours.
#[test]
fn winograd_matches_the_reference_and_keeps_infinities() {
    let is_winograd = |kernel: &str| kernel.starts_with("Winograd");
    let has_tiles = Device::open().unwrap().target().caps.register_budget.is_none();
    let kinds = &["strips of", "tiles of"][..1 + usize::from(has_tiles)];
    for (x, w, pad) in [("F32", "F32", "1"), ("F16", "F32", "0"), ("F32", "BF16", "[3, 0, 1, 2]")] {
        let inputs = [("x", x, "2, 20, 17, 35"), ("raw", w, "70, 20, 3, 3"), ("bias", "F32", "70")];
        let nodes = format!(
            r#""w": Pow(a: "raw", b: 9), "c": Conv2d(x: "x", w: "w", bias: "bias", pad: {pad}), "y": Relu(x: "c")"#
        );
        check_on_gpu(&graph(&inputs, &nodes), is_winograd, kinds);
    }
    // Each -inf of the image comes out of the sum as itself, and then becomes 0.
    let nodes = r#""low": Lt(a: "x", b: -1.3), "holed": Where(cond: "low", a: -inf, b: "x"), "size": Abs(x: "w"),
        "c": Conv2d(x: "holed", w: "size", pad: 1), "y": Relu(x: "c")"#;
    check_on_gpu(&graph(&[("x", "F32", "1, 8, 12, 12"), ("w", "F32", "8, 8, 3, 3")], nodes), is_winograd, kinds);
}

#[test]
fn a_convolution_can_forbid_winograd() {
    let uses_winograd = |allows: bool| {
        let nodes = format!(r#""y": Conv2d(x: "x", w: "w", pad: 1, winograd: {allows})"#);
        let graph = Graph::parse(&graph(&[("x", "F32", "1, 64, 256, 256"), ("w", "F32", "64, 64, 3, 3")], &nodes));
        let plan = graph.unwrap().plan(&Target::load("tests/targets/h200.ron").unwrap()).unwrap();
        plan.chosen().any(|chosen| chosen.kernel.starts_with("Winograd"))
    };
    assert!(uses_winograd(true) && !uses_winograd(false));
}

/// Rows end within a segment. Chunks of channels leave some lanes idle, take two turns, or are fewer than a segment's pixels.
#[test]
fn a_convolution_with_few_outputs_matches_the_reference() {
    let device = Device::open().unwrap();
    let with_subgroups = caps(&device, true);
    let without = Caps { subgroup_size: None, subgroup_matrices: Vec::new(), ..with_subgroups.clone() };
    for (op, [x_type, w_type], [x, w, bias], fields) in [
        ("Conv2d", ["F16", "F16"], ["2, 37, 9, 11", "3, 37, 3, 3", "3"], "pad: [3, 0, 1, 2]"),
        ("Conv2d", ["F32", "BF16"], ["1, 16, 7, 21", "4, 16, 2, 3", "4"], "stride: [3, 2], dilation: 2"),
        ("Conv1d", ["BF16", "F32"], ["3, 296, 14", "1, 296, 7", "1"], "pad: 3"),
        ("Conv3d", ["F32", "F32"], ["2, 8, 4, 5, 6", "2, 8, 3, 2, 2", "2"], "pad: 1"),
    ] {
        let inputs = [("x", x_type, x), ("w", w_type, w), ("bias", "F32", bias)];
        let nodes = format!(r#""c": {op}(x: "x", w: "w", bias: "bias", {fields}), "y": Tanh(x: "c")"#);
        for caps in [&with_subgroups, &without] {
            let checked =
                check(&device, caps.clone(), &graph(&inputs, &nodes), |kernel| kernel.starts_with("segments"));
            assert!(checked.contains("segments of 4") && checked.contains("segments of 1"), "{checked:?}");
        }
    }
}

/// Tiles end within the image and within the outputs. Only a device with KHR matrices is offered the kernel.
#[test]
fn a_convolution_with_a_halo_matches_the_reference() {
    let device = Device::open().unwrap();
    let has_matrices = !device.target().caps.subgroup_matrices.is_empty();
    for (outputs, pad) in [(72, "1"), (3, "[3, 0, 1, 2]")] {
        let (w, bias) = (format!("{outputs}, 32, 3, 3"), outputs.to_string());
        let inputs = [("x", "F16", "2, 32, 19, 21"), ("w", "F16", &w), ("bias", "F16", &bias)];
        let nodes = format!(r#""c": Conv2d(x: "x", w: "w", bias: "bias", pad: {pad}), "y": Relu(x: "c")"#);
        let checked = check(&device, caps(&device, true), &graph(&inputs, &nodes), |kernel| kernel == "halo");
        assert_eq!(checked.len(), usize::from(has_matrices));
    }
}

#[test]
fn a_convolution_with_a_halo_in_fragments_matches_the_reference() {
    for channels in [96, 128] {
        let (x, w) = (format!("1, {channels}, 8, 19"), format!("67, {channels}, 3, 3"));
        let inputs = [("x", "F16", &x[..]), ("w", "F16", &w), ("bias", "F16", "67")];
        let nodes = r#""c": Conv2d(x: "x", w: "w", bias: "bias", pad: [3, 0, 1, 2]), "y": Relu(x: "c")"#;
        check_on_gpu(&graph(&inputs, nodes), |kernel| kernel == "halo in fragments", &["fragments"]);
    }
}

#[test]
fn a_group_norm_by_pixel_matches_the_reference() {
    for (dtype, channels, groups) in [("F16", 40, 4), ("F32", 6, 2), ("F32", 264, 33)] {
        let (x, w) = (format!("2, {channels}, 23, 19"), format!("8, {channels}, 1, 1"));
        let nodes = format!(
            r#""far": Add(a: "x", b: 50), "norm": GroupNorm(x: "far", groups: {groups}), "silu": Silu(x: "norm"),
               "y": Conv2d(x: "silu", w: "w")"#
        );
        check_on_gpu(
            &graph(&[("x", dtype, &x), ("w", dtype, &w)], &nodes),
            |kernel| kernel == "by pixel",
            &["by pixel"],
        );
    }
}

#[test]
fn integer_dot_products_take_every_block_type() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let is_small = |kernel: &str| kernel.starts_with("tile 32x") && kernel.ends_with("split 2");
    for w in ["Q4_0", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"] {
        let checked = check(&device, caps.clone(), &linear("Q8_0", 37, w, 43, 512), is_small);
        assert!(!checked.is_empty());
        assert!(checked.iter().all(|kernel| kernel.contains("by dot products") == caps.has_integer_dots()));
    }
}

/// Checks one block of each tier, on a device so small that the mask is worth scanning.
fn check_with_spans(text: &str) {
    let device = Device::open().unwrap();
    let caps = Caps { compute_units: 1, ..caps(&device, true) };
    let plan = Graph::parse(text).unwrap().plan(&Target::new(caps.clone())).unwrap();
    assert!(plan.steps().iter().any(|step| step.kernel() == "attention_spans"), "{plan}");
    let mut tiers = BTreeSet::new();
    let is_new_tier = |kernel: &str| kernel.split_once(" in ").is_some_and(|(_, tier)| tiers.insert(tier.to_owned()));
    assert!(!check(&device, caps, text, is_new_tier).is_empty());
}

/// The queries from 130 on see no key at all, and the last of a band is in a block of its own.
#[test]
fn attention_skips_the_blocks_that_a_mask_hides() {
    for (hidden, fields) in [("-inf", ""), ("-inf", "causal: true, at: 600"), ("-3e38", "")] {
        let inputs = [("q", "F16", "1, 4, 140, 16"), ("k", "F16", "1, 1, 1030, 16"), ("bias", "F32", "140, 1030")];
        let nodes = format!(
            r#""apart": Sub(a: "keys", b: "centres"), "far": Abs(x: "apart"), "near": Lt(a: "far", b: 34),
            "mask": Where(cond: "near", a: "bias", b: {hidden}), "y": Attention(q: "q", k: "k", v: "k", mask: "mask", {fields})"#
        );
        let consts = r#"consts: { "keys": (dtype: I32, shape: [1030], data: Range()),
            "centres": (dtype: I32, shape: [140, 1], data: Range(start: 543, step: 4)) }, nodes:"#;
        let text = graph(&inputs, &nodes).replace("nodes:", consts);
        check_with_spans(&text);
    }
}

#[test]
fn a_repacked_matrix_of_every_type_takes_one_vector_by_integer_dot_products() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let cases = SelfTest::all().into_iter().filter(|case| case.op().ends_with("Linear"));
    let is_token = |case: &SelfTest| case.to_string().starts_with("F16 [1, ") && case.to_string().ends_with("Weight");
    let cases = Vec::from_iter(cases.filter(is_token));
    assert!(cases.len() > DType::QUANTISED.len());
    for case in cases {
        let (graph, inputs) = case.build().unwrap();
        let mut session = Session::with_target(&device, &graph, &Target::new(caps.clone())).unwrap();
        assert!(session.check(&inputs).unwrap().iter().all(|verdict| verdict.passes()), "{case}");
        let plan = session.plan(&inputs).unwrap();
        assert!(plan.load_steps().iter().all(|step| step.kernel() == "repack") && !plan.load_steps().is_empty());
        assert_eq!(plan.steps()[0].kernel() == "matvec_dots", caps.has_integer_dots(), "{case}");
    }
}

/// K fills no team, the vector has outliers beyond f16's range, and the results fill no round.
#[test]
fn every_launch_by_dot_products_has_the_prologues_and_epilogues() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let gate = r#""wild": Pow(a: "x", b: 31), "norm": RmsNorm(x: "wild", w: "gain"), "both": Linear(x: "norm", w: "w"),
        "gate": Slice(x: "both", axis: -1, end: 63), "up": Slice(x: "both", axis: -1, start: 63),
        "silu": Silu(x: "gate"), "y": Mul(a: "silu", b: "up")"#;
    let heads = r#""flat": Linear(x: "x", w: "w"), "split": Reshape(x: "flat", shape: [1, 1, 3, 42]), "norm": RmsNorm(x: "split"),
        "heads": Permute(x: "norm", axes: [0, 2, 1, 3]), "y": Rope(x: "heads", pos: "pos")"#;
    let experts = r#""stack": Reshape(x: "w", shape: [2, 63, -1]), "row": Reshape(x: "x", shape: [1, -1]),
        "silu": Silu(x: "row"), "y": IndexedLinear(x: "silu", w: "stack", indices: "chosen")"#;
    let consts = r#"consts: { "w": (dtype: Q5_1, shape: [126, 608], data: Normal(seed: 9)),
        "pos": (dtype: I32, shape: [1], data: Fill(900)), "chosen": (dtype: I32, shape: [3], data: Values([1, 0, 1])) }, nodes:"#;
    for nodes in [gate, heads, experts] {
        let text = graph(&[("x", "BF16", "1, 1, 608"), ("gain", "F32", "608")], nodes).replace("nodes:", consts);
        let checked = check(&device, caps.clone(), &text, |kernel| kernel.ends_with("teams, by dot products"));
        assert_eq!(checked.len() > 1, caps.has_integer_dots(), "{checked:?}");
    }
}

/// Emulated fragments would leave bytes no tiles but those of sliced-K.
fn caps_for_bytes(device: &Device) -> Caps {
    Caps { emulates_fragments: false, ..caps(device, true) }
}

/// Checks the smallest tiles for a graph of any bytes.
fn check_bytes(inputs: &[(&str, &str, &str)], nodes: &str) {
    let device = Device::open().unwrap();
    let text = graph(inputs, nodes).replace("Normal", "Uniform").replace("std: 0.5", "low: -128, high: 128");
    assert!(!check(&device, caps_for_bytes(&device), &text, is_small_and_unsplit).is_empty());
}

fn is_small_and_unsplit(kernel: &str) -> bool {
    kernel.starts_with("tile 32x32") && kernel.ends_with("split 1")
}

/// A matmul of bytes whose values lie within `range`.
fn of_bytes(m: usize, n: usize, k: usize, range: &str) -> String {
    let (a, b) = (format!("{m}, {k}"), format!("{k}, {n}"));
    let text = graph(&[("a", "I8", &a), ("b", "I8", &b)], r#""y": MatMul(a: "a", b: "b")"#);
    text.replace("Normal", "Uniform").replace("std: 0.5", range)
}

#[test]
fn matrices_of_bytes_sum_exactly() {
    let device = Device::open().unwrap();
    let caps = caps_for_bytes(&device);
    let text = of_bytes(37, 43, 4100, "low: -128, high: 128");
    let is_for_bytes = |kernel: &str| BYTE_TILES.iter().any(|tile| kernel == format!("{tile}, split 1"));
    let is_small =
        |kernel: &str| kernel.starts_with("tile 32x32") && (kernel.ends_with("split 1") || kernel.ends_with("split 2"));
    let checked = check(&device, caps.clone(), &text, |kernel| is_small(kernel) || is_for_bytes(kernel));
    assert!(!checked.is_empty());
    assert_eq!(checked.iter().any(|kernel| kernel.contains("in subgroups")), caps.byte_matrices.is_some());
}

/// In the second, each of four subgroups has as many of the largest products as f32 can sum. In the third they have more.
#[test]
fn slices_of_bytes_sum_exactly() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let has_slices = caps.has_fragments(crate::target::MatrixType::F16);
    let is_sliced = |tile: &&Tile| matches!(tile.tier, Tier::SlicedK { .. });
    let sliced = Vec::from_iter(BYTE_TILES.iter().filter(is_sliced).map(|tile| format!("{tile}, split 1")));
    let (any, largest) = ("low: -128, high: 128", "low: -128, high: -126");
    for (k, range, tiles) in [(200, any, 3), (4096, largest, 3), (4400, largest, 2)] {
        let checked = check(&device, caps.clone(), &of_bytes(11, 18, k, range), |kernel| {
            sliced.iter().any(|tile| tile == kernel)
        });
        assert_eq!(checked.len(), if has_slices { tiles } else { 0 }, "{checked:?}");
    }
}

/// A chunk of the patches then has two pixels, and the last one reaches past K.
#[test]
fn channels_that_end_in_half_a_chunk_are_not_padded_further() {
    let conv = r#""y": Conv2d(x: "x", w: "w", pad: 1, stride: 2)"#;
    let picture = graph(&[("x", "F16", "2, 3, 9, 7"), ("w", "F16", "20, 3, 3, 3")], conv);
    check_on_gpu(&picture, is_small_and_unsplit, &["32x32"]);
    let bytes = [("x", "I8", "2, 80, 5, 3"), ("w", "I8", "20, 40, 1, 1")];
    let pointwise = r#""y": Conv2d(x: "x", w: "w", groups: 2, dtype: I32)"#;
    check_bytes(&bytes, pointwise);

    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let plan = |text: &str| Graph::parse(text).unwrap().plan(&h200).unwrap().to_string();
    assert!(plan(&picture).contains("x:packed: F16 [2, 9, 7, 1, 4]"));
    assert!(!plan(&graph(&bytes, pointwise)).contains("Pad x"));
}

/// As a model in 8 bits ends a block. The residual is fetched ahead where K is short, and tiles end within the rows.
#[test]
fn a_matmul_of_bytes_takes_a_residual_of_bytes() {
    let nodes = r#""sums": Linear(x: "x", w: "w"), "y": Add(a: "sums", b: "residual", dtype: I8)"#;
    check_bytes(&[("x", "I8", "71, 48"), ("w", "I8", "40, 48"), ("residual", "I8", "71, 40")], nodes);
}

/// The padding is not 0, and the sums are beyond what f32 holds exactly.
#[test]
fn every_kernel_for_a_convolution_of_bytes_sums_exactly() {
    let device = Device::open().unwrap();
    let caps = caps_for_bytes(&device);
    let inputs = [("x", "I8", "1, 160, 9, 19"), ("w", "I8", "35, 160, 3, 3"), ("zero", "I8", "")];
    let text = graph(&inputs, r#""y": Conv2d(x: "x", w: "w", pad_value: "zero", pad: 1, dtype: I32)"#);
    let text = text.replace("Normal", "Uniform").replace("std: 0.5", "low: 110, high: 128");
    let is_wanted =
        |kernel: &str| kernel == "halo" || (kernel.starts_with("tile 32x32") && kernel.ends_with("split 2"));
    let checked = check(&device, caps.clone(), &text, is_wanted);
    assert!(!checked.is_empty());
    assert_eq!(checked.contains("halo"), caps.byte_matrices.is_some());
}

/// Each token sums its own experts, one of them twice, and both matmuls before that have the norm in their loads.
#[test]
fn a_mixture_of_experts_takes_two_levels_of_matvecs() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let nodes = r#""norm": RmsNorm(x: "x", w: "gain"), "row": Reshape(x: "norm", shape: [2, 1, 96]),
        "gate": IndexedLinear(x: "row", w: "gates", indices: "chosen"), "up": IndexedLinear(x: "row", w: "ups", indices: "chosen"),
        "silu": Silu(x: "gate"), "gated": Mul(a: "silu", b: "up"), "each": IndexedLinear(x: "gated", w: "downs", indices: "chosen"),
        "weighted": Mul(a: "shares", b: "each", dtype: F16), "y": Sum(x: "weighted", axes: 1)"#;
    let consts = r#"consts: { "gates": (dtype: Q4_0, shape: [4, 160, 96], data: Normal(seed: 7, std: 0.1)),
        "ups": (dtype: Q8_0, shape: [4, 160, 96], data: Normal(seed: 8, std: 0.1)),
        "downs": (dtype: Q5_1, shape: [4, 45, 160], data: Normal(seed: 9)),
        "chosen": (dtype: I32, shape: [2, 3], data: Values([1, 3, 0, 2, 2, 1])) }, nodes:"#;
    let inputs = [("x", "F16", "2, 96"), ("gain", "F32", "96"), ("shares", "F32", "2, 3, 1")];
    let text = graph(&inputs, nodes).replace("nodes:", consts);
    let plan = Graph::parse(&text).unwrap().plan(&Target::new(caps.clone())).unwrap();
    assert_eq!(plan.steps().len() == 3, caps.has_integer_dots(), "{plan}");
    assert!(!check(&device, caps, &text, is_matvec).is_empty());
}

/// The first mask is clear within a band, and the second has a hole in that. Scores rise along the keys, by steps and by leaps.
#[test]
fn attention_reads_a_mask_only_where_it_changes_a_score() {
    for (hole, slope) in [(-1, 0.01), (200, 0.3)] {
        let nodes = format!(
            r#""apart": Sub(a: "keys", b: "centres"), "far": Abs(x: "apart"), "near": Lt(a: "far", b: 150),
            "band": Where(cond: "near", a: 0.0, b: -inf), "is_hole": Eq(a: "keys", b: {hole}),
            "mask": Where(cond: "is_hole", a: 9.0, b: "band"), "column": Reshape(x: "keys", shape: [-1, 1]),
            "ramp": Scale(x: "column", by: {slope}, dtype: F16), "rising": Add(a: "k", b: "ramp"),
            "y": Attention(q: "q", k: "rising", v: "k", mask: "mask")"#
        );
        let consts = r#"consts: { "keys": (dtype: I32, shape: [420], data: Range()),
            "centres": (dtype: I32, shape: [40, 1], data: Range(start: 180)) }, nodes:"#;
        let text =
            graph(&[("q", "F16", "1, 4, 40, 16"), ("k", "F16", "1, 1, 420, 16")], &nodes).replace("nodes:", consts);
        check_with_spans(&text);
    }
}

#[test]
fn a_few_short_rows_are_sorted_by_counting() {
    let device = Device::open().unwrap();
    let caps = Caps { compute_units: 4, ..caps(&device, true) };
    for op in [r#"TopK(x: "ties", k: 8)"#, r#"Sort(x: "ties")"#] {
        let nodes = format!(r#""ties": Round(x: "x"), "sorted": {op}, "y": Cpy(x: "sorted.indices")"#);
        let graph = Graph::parse(&graph(&[("x", "F32", "3, 100")], &nodes)).unwrap();
        let mut session = Session::with_target(&device, &graph, &Target::new(caps.clone())).unwrap();
        assert!(session.check(&Tensors::new()).unwrap().iter().all(|verdict| verdict.passes()));
        assert!(session.plan(&Tensors::new()).unwrap().steps().iter().any(|step| step.kernel() == "sort_ranks"));
    }
}

/// Each layer writes so much that later steps are not moved ahead of it, but for those that write little.
#[test]
fn weights_are_transformed_beside_the_layer_before() {
    let mut graph = Graph::load("benches/graphs/upscaler.ron").unwrap();
    let plan = graph.set("layers", 4).unwrap().plan(&Target::load("tests/targets/h200.ron").unwrap()).unwrap();
    let transforms = Vec::from_iter(plan.steps().iter().filter(|step| step.kernel() == "winograd_weights"));
    assert!(transforms.len() >= 4 && transforms.iter().all(|step| !step.follows_barrier), "{plan}");
}
