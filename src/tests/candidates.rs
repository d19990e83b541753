//! Kernels that only a large problem or a tuner would choose, on problems that are small enough to check.

use crate::kernel::Choice;
use crate::target::Caps;
use crate::{Device, Graph, Session, Target, Tensors};

/// No size is a whole number of blocks.
const ATTENTION: &str = r#"Graph(
    version: 1,
    inputs: {
        "q": (dtype: F32, shape: [1, 2, 70, 21], default: Normal(seed: 1)),
        "k": (dtype: F32, shape: [1, 2, 150, 21], default: Normal(seed: 2)),
        "v": (dtype: F32, shape: [1, 2, 150, 50], default: Normal(seed: 3)),
    },
    nodes: { "y": Attention(q: "q", k: "k", v: "v") },
    outputs: ["y"],
)"#;

/// Checks each candidate for the first step of a graph, but for those that split the depth of a tile.
fn check_candidates(text: &str) {
    let (device, graph) = (Device::open().unwrap(), Graph::parse(text).unwrap());
    let (plan, caps) = (graph.plan(&device.target()).unwrap(), device.target().caps);
    let problem = &plan.steps()[0].chosen.as_ref().unwrap().problem;
    let mut candidates = problem.candidates(&caps);
    candidates.retain(|choice| !matches!(choice, Choice::Gemm(tiling) if tiling.splits > 1));
    assert!(candidates.len() > 1);
    for choice in candidates {
        let choices = [(problem.to_string(), choice.to_string())].into();
        let mut session =
            Session::with_target(&device, &graph, &Target::new(Caps { choices, ..caps.clone() })).unwrap();
        let verdicts = session.check(&Tensors::new()).unwrap();
        assert!(verdicts[0].passes(), "{choice}: {}", verdicts[0]);
        assert_eq!(session.plan(&Tensors::new()).unwrap().steps()[0].chosen.as_ref().unwrap().choice, choice);
    }
}

fn linear(x: &str, rows: usize, w: &str, columns: usize, depth: usize) -> String {
    format!(
        r#"Graph(
        version: 1,
        inputs: {{ "x": (dtype: {x}, shape: [{rows}, {depth}], default: Normal(seed: 1)) }},
        consts: {{ "w": (dtype: {w}, shape: [{columns}, {depth}], data: Normal(seed: 2, std: 0.05)) }},
        nodes: {{ "y": Linear(x: "x", w: "w") }},
        outputs: ["y"],
    )"#
    )
}

#[test]
fn every_block_of_f32_attention_matches_the_reference() {
    check_candidates(ATTENTION);
}

#[test]
fn every_tile_of_a_thin_product_matches_the_reference() {
    check_candidates(&linear("F16", 19, "F16", 43, 1096));
    check_candidates(&linear("BF16", 19, "Q5_0", 43, 1120));
}

/// Each side is longer than any tile's, and ends within a strip.
#[test]
fn every_tile_of_a_ragged_product_matches_the_reference() {
    check_candidates(&linear("F16", 299, "F16", 267, 200));
    check_candidates(&linear("F16", 299, "Q8_0", 267, 32));
}

#[test]
fn every_launch_of_a_quantised_matvec_matches_the_reference() {
    check_candidates(&linear("F16", 2, "Q4_K", 43, 4608));
    check_candidates(&linear("BF16", 4, "Q4_0", 43, 256));
}

/// The vectors lie far outside f16's range until the norm's scale, which comes last, brings them back.
#[test]
fn every_launch_of_a_gate_with_a_norm_matches_the_reference() {
    for size in ["1e-12", "1e12"] {
        check_candidates(&format!(
            r#"Graph(
            version: 1,
            inputs: {{ "x": (dtype: BF16, shape: [3, 512], default: Normal(seed: 1, std: {size})) }},
            consts: {{
                "gain": (dtype: BF16, shape: [512], data: Uniform(seed: 2)),
                "w": (dtype: Q5_K, shape: [44, 512], data: Normal(seed: 3, std: 0.05)),
            }},
            nodes: {{
                "norm": RmsNorm(x: "x", w: "gain", eps: 1e-30), "both": Linear(x: "norm", w: "w"),
                "gate": Slice(x: "both", axis: 1, end: 22), "up": Slice(x: "both", axis: 1, start: 22),
                "silu": Silu(x: "gate"), "y": Mul(a: "silu", b: "up"),
            }},
            outputs: ["y"],
        )"#
        ));
    }
}
