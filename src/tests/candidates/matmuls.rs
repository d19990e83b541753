//! Tiles of the GEMM, and matvecs.

use super::*;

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
fn one_fetch_of_any_repacked_type_serves_the_fragments_of_two_k_blocks() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let has_few_rows =
        |case: &SelfTest| case.to_string().starts_with("F16 [13, ") && case.to_string().ends_with("Weight");
    let cases = Vec::from_iter(SelfTest::all().into_iter().filter(|case| case.op() == "Linear" && has_few_rows(case)));
    assert_eq!(cases.len(), DType::QUANTISED.len());
    for case in cases {
        let is_small = |kernel: &str| kernel == "tile 32x128x64 in fragments, split 1";
        let checked = check_with_inputs(&device, caps.clone(), case.build().unwrap(), is_small);
        assert_eq!(!checked.is_empty(), caps.has_fragments(crate::target::MatrixType::F16), "{case}");
    }
}

/// K ends within a step. These tiles stage the weights with a load for every subgroup, for only some, and for each K block.
#[test]
fn fragments_stage_a_repacked_matrix() {
    let consts = r#"consts: { "w": (dtype: Q5_0, shape: [107, 160], data: Normal(seed: 9)) }, nodes:"#;
    let text = graph(&[("x", "F16", "150, 160")], r#""y": Linear(x: "x", w: "w")"#).replace("nodes:", consts);
    const TILES: [&str; 3] = [
        "tile 128x64x64 in fragments, split 1",
        "tile 256x96x64 in fragments, split 1",
        "tile 128x32x64 in fragments, split 1",
    ];
    check_on_gpu(&text, |kernel| TILES.contains(&kernel), &TILES);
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
