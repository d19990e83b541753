//! Matmuls whose last rows or columns go to a second dispatch, and attention whose last queries do.

use crate::target::Caps;
use crate::{DType, Device, Graph, Session, Target, Tensors};

/// Each matmul is a little more than four large tiles.
const MATMULS: &str = r#"Graph(
    version: 1,
    inputs: {
        "tall": (dtype: F16, shape: [259, 512], default: Normal(seed: 1)),
        "even": (dtype: F16, shape: [256, 512], default: Normal(seed: 2)),
        "scores": (dtype: F16, shape: [259, 256], default: Normal(seed: 3)),
        "bias": (dtype: F16, shape: [259], default: Normal(seed: 4)),
        "blocks": (dtype: Q4_0, shape: [512, 288], default: Normal(seed: 5)),
        "image": (dtype: F16, shape: [1, 64, 7, 37], default: Normal(seed: 6)),
        "filters": (dtype: F16, shape: [256, 64, 3, 3], default: Normal(seed: 7)),
    },
    nodes: {
        "residual": Softmax(x: "scores"), "rows": Linear(x: "tall", w: "even"), "sum": Add(a: "rows", b: "residual"),
        "columns": Linear(x: "even", w: "tall", bias: "bias"),
        "decoded": MatMul(a: "even", b: "blocks", dtype: F16),
        "conv": Conv2d(x: "image", w: "filters", pad: 1),
    },
    outputs: ["sum", "columns", "decoded", "conv"],
)"#;

/// Checks each of the matmuls on `target` with the first tail that a tuner would try, and gives those kernels.
fn checked_tails(device: &Device, target: Target) -> Vec<String> {
    let graph = Graph::parse(MATMULS).unwrap();
    let mut caps = Caps { compute_units: 4, is_cpu: false, ..target.without_tuning().caps };
    caps.tuned.lists_alternatives = true;
    for chosen in graph.plan(&Target::new(caps.clone())).unwrap().chosen() {
        let tailed = [&chosen.kernel].into_iter().chain(&chosen.alternatives).find(|kernel| kernel.contains("; from"));
        caps.tuned.kernels.extend(tailed.map(|kernel| (chosen.problem, kernel.clone())));
    }
    let mut session = Session::with_target(device, &graph, &Target::new(caps.clone())).unwrap();
    for verdict in session.check(&Tensors::new()).unwrap() {
        assert!(verdict.passes(), "{verdict}\n{:#?}", caps.tuned);
    }
    let steps = session.plan(&Tensors::new()).unwrap().steps();
    let gemms = steps.iter().filter(|step| ["matmul", "conv"].iter().any(|name| step.kernel().starts_with(name)));
    assert_eq!(gemms.count(), 2 * caps.tuned.kernels.len());
    caps.tuned.kernels.into_values().collect()
}

#[test]
fn tails_of_rows_and_of_columns_match_the_reference() {
    let chosen = checked_tails(&Device::open().unwrap(), Target::portable());
    for words in ["from row", "from column"] {
        assert!(chosen.iter().any(|choice| choice.contains(words)), "{chosen:#?}");
    }
    assert!(chosen.iter().any(|choice| !choice.ends_with("split 1")), "no tail has a split-K: {chosen:#?}");
}

#[test]
fn so_do_those_of_the_devices_own_tiles() {
    let device = Device::open().unwrap();
    assert_eq!(checked_tails(&device, device.target()).len(), 4);
}

#[test]
fn the_planner_gives_a_tail_only_to_a_last_wave_that_is_nearly_empty() {
    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let kernels = |rows: u32, columns: u32| {
        let mut graph = Graph::load("benches/graphs/linear.ron").unwrap();
        graph.set_float(DType::F16).unwrap();
        for (name, size) in [("m", rows), ("n", columns), ("k", 4096)] {
            graph.set(name, size).unwrap();
        }
        let plan = graph.plan(&h200).unwrap();
        plan.steps().iter().filter(|step| step.kernel().starts_with("matmul")).count()
    };
    assert_eq!([kernels(512, 28672), kernels(512, 14336)], [2, 1]);
}

#[test]
fn with_no_matrix_units_a_tail_saves_a_wave_of_a_small_convolution() {
    let plain =
        Target::load("tests/targets/h200.ron").unwrap().without_workgroup_matrices().without_subgroup_matrices();
    let text = r#"Graph(version: 1, params: { "side": 80 },
        inputs: { "x": (dtype: F32, shape: [1, 128, "side", "side"]), "w": (dtype: F32, shape: [512, 128, 1, 1]) },
        nodes: { "y": Conv2d(x: "x", w: "w") }, outputs: ["y"])"#;
    let kernels = |side: u32| {
        let mut graph = Graph::parse(text).unwrap();
        graph.set("side", side).unwrap();
        let plan = graph.plan(&plain).unwrap();
        plan.steps().iter().filter(|step| step.kernel().starts_with("conv")).count()
    };
    assert_eq!([kernels(80), kernels(64)], [2, 1]);
}

/// The queries of the tail have their own rows of the mask, their own places among the keys, and an epilogue.
#[test]
fn the_last_few_queries_are_decoded_beside_the_blocks() {
    let text = r#"Graph(version: 1, params: { "queries": 130 },
        inputs: {
            "q": (dtype: F16, shape: [1, 4, "queries", 16], default: Normal(seed: 1)),
            "k": (dtype: F16, shape: [1, 2, 150, 16], default: Normal(seed: 2)),
            "v": (dtype: F16, shape: [1, 2, 150, 16], default: Normal(seed: 3)),
            "mask": (dtype: F16, shape: [4, "queries", 150], default: Normal(seed: 4)),
        },
        nodes: { "mixed": Attention(q: "q", k: "k", v: "v", mask: "mask", causal: true, at: 7), "y": Add(a: "mixed", b: "q") },
        outputs: ["y"])"#;
    let device = Device::open().unwrap();
    let target = Target::new(Caps { compute_units: 2, ..device.target().without_tuning().caps });
    for (queries, has_tail) in [(129, true), (132, true), (133, false), (128, false)] {
        let mut graph = Graph::parse(text).unwrap();
        graph.set("queries", queries).unwrap();
        let mut session = Session::with_target(&device, &graph, &target).unwrap();
        for verdict in session.check(&Tensors::new()).unwrap() {
            assert!(verdict.passes(), "{queries} queries: {verdict}");
        }
        let steps = session.plan(&Tensors::new()).unwrap().steps();
        assert_eq!(steps.iter().any(|step| step.kernel() == "attention_decoding"), has_tail, "{queries} queries");
    }
}

#[test]
fn attention_has_a_tail_only_if_no_barrier_follows_it() {
    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let steps = |mask: &str| {
        let text = format!(
            r#"Graph(version: 1,
            inputs: {{ "x": (dtype: F16, shape: [1, 400, 257, 64]), "mask": (dtype: Bool, shape: [257, 257]) }},
            nodes: {{ "y": Attention(q: "x", k: "x", v: "x", {mask}) }}, outputs: ["y"])"#
        );
        let plan = Graph::parse(&text).unwrap().plan(&h200).unwrap();
        Vec::from_iter(plan.steps().iter().map(|step| format!("{} {}", step.kernel(), step.follows_barrier)))
    };
    assert_eq!(steps(""), ["attention_decoding false", "attention_coopmat_fragments false"]);
    assert_eq!(steps(r#"mask: "mask""#), ["attention_spans false", "attention_coopmat_fragments true"]);
}
