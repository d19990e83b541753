//! A check is only worth something if it can fail. Each fault here is planted in one kernel, and must be found.

use std::sync::Arc;

use crate::kernel::{Program, Shader};
use crate::{Device, Graph, Session, Target, Tensors};

const GRAPH: &str = r#"Graph(
    version: 1,
    inputs: {
        "image": (dtype: Float, shape: [1, 8, 9, 7], default: Normal(seed: 1)),
        "pos": (dtype: I32, shape: [16], default: Range()),
        "rows": (dtype: I32, shape: [2], default: Values([3, 1])),
    },
    consts: {
        "filters": (dtype: Float, shape: [16, 8, 3, 3], data: Normal(seed: 2, std: 0.1)),
        "w": (dtype: Float, shape: [1056, 63], data: Normal(seed: 3, std: 0.1)),
        "bias": (dtype: Float, shape: [1056], data: Normal(seed: 4, std: 0.1)),
        "blocks": (dtype: Q8_0, shape: [24, 1056], data: Normal(seed: 5)),
    },
    nodes: {
        "conv": Conv2d(x: "image", w: "filters", pad: 1),
        "pool": MaxPool2d(x: "conv", kernel: 3, stride: 1, pad: 1),
        "tokens": Reshape(x: "pool", shape: [16, 63]),
        "norm": LayerNorm(x: "tokens"),
        "linear": Linear(x: "norm", w: "w", bias: "bias"),
        "heads": Reshape(x: "linear", shape: [1, 33, 16, 32]),
        "rope": Rope(x: "heads", pos: "pos"),
        "attention": Attention(q: "rope", k: "rope", v: "heads", causal: true),
        "flat": Reshape(x: "attention", shape: [16, 1056]),
        "chosen": Gather(x: "flat", indices: "rows"),
        "matvec": Linear(x: "chosen", w: "blocks"),
        "mean": Mean(x: "flat", axes: [1]),
        "encoded": Cpy(x: "flat", dtype: Q8_0),
    },
    outputs: ["matvec", "mean", "encoded"],
)"#;

/// The node whose kernel is spoilt, a piece of that kernel's source, and what replaces it.
const FAULTS: &[(&str, &str, &str)] = &[
    // A dropped tail, of K, of the columns and of a row.
    ("linear", "i < a_valid(a_chunk(place, k))", "i < a_valid(a_chunk(place, k)) && k + place.y + i < K - 1"),
    ("linear", "at.z < b_ROWS", "at.z + 4 < b_ROWS"),
    ("mean", "if (column < end) total = COMBINE", "if (column + 8 < end) total = COMBINE"),
    // A missing bias.
    ("linear", "add(float(t0), float(t1))", "t0"),
    // Swapped strides and coordinates.
    ("conv", "pixel = under_tap(pixel, tap);", "pixel = under_tap(pixel, tap % 3 * 3 + tap / 3);"),
    ("chosen", "uvec3(at.x, place, at.z)", "uvec3(at.x, at.y, at.z)"),
    // One too few or too many.
    ("pool", "tap < TAPS", "tap + 1 < TAPS"),
    ("norm", "whole.total / float(LENGTH)", "whole.total / float(LENGTH - 1)"),
    (
        "attention",
        "work.result_head, work.first_query + own_row(row)",
        "work.result_head, 1 + work.first_query + own_row(row)",
    ),
    // A sign, a rounding and a scale.
    ("rope", "is_second ? turn.y : -turn.y", "is_second ? -turn.y : turn.y"),
    ("encoded", "scaled - whole >= 0.5 ? whole + 1.0 : whole", "whole"),
    ("matvec", "finish(at, sums)", "finish(at, float[](sums[0] * 1.03))"),
];

fn spoil(program: &Program, piece: &str, replacement: &str) -> Option<Arc<Program>> {
    let mut source = program.source();
    for file in Program::INCLUDES.iter().filter(|file| file.embedded.contains(piece)) {
        source = source.replace(&format!("#include \"{}\"", file.name), file.embedded);
    }
    source.contains(piece).then(|| {
        let (prelude, shader) = (source.replace(piece, replacement), Shader { name: "spoilt", embedded: "" });
        Arc::new(Program { label: program.label.clone(), prelude, parts: Vec::new(), shader, ..*program })
    })
}

/// A norm, attention with a mask of the lowest f32, and a GELU, which the planner replaces.
const SPELLED: &str = r#"Graph(
    version: 1,
    inputs: {
        "x": (dtype: Float, shape: [1, 2, 4, 16], default: Normal(seed: 1)),
        "mask": (dtype: F32, shape: [4], default: Values([0, 0, 0, -3.4028234663852886e38])),
    },
    nodes: {
        "squares": Pow(a: "x", b: 2), "mean": Mean(x: "squares", axes: -1, keep: true), "root": Sqrt(x: "mean"),
        "norm": Div(a: "x", b: "root"),
        "keys": Transpose(x: "x"), "products": MatMul(a: "norm", b: "keys"), "scaled": Div(a: "products", b: 8),
        "scores": Add(a: "scaled", b: "mask"), "wide": Softmax(x: "scores"), "weights": Cpy(x: "wide", dtype: Float),
        "attention": MatMul(a: "weights", b: "x"),
        "narrow": Div(a: "attention", b: 1.4142135), "erf": Erf(x: "narrow"), "gate": Scale(x: "erf", by: 0.5, plus: 0.5),
        "gelu": Mul(a: "attention", b: "gate"),
    },
    outputs: ["attention", "gelu"],
)"#;

const SPELLED_FAULTS: &[(&str, &str, &str)] = &[
    ("norm", "whole.total / float(LENGTH)", "whole.total / float(LENGTH - 1)"),
    ("attention", "sums[n] += q[", "sums[n] += 1.1 * q["),
    (
        "attention",
        "first + n % UNROLL * SLICES + slice())",
        "slice() == 3 ? 0 : first + n % UNROLL * SLICES + slice())",
    ),
    ("gelu", "gelu(", "silu("),
];

#[test]
fn each_is_blamed_on_its_own_node() {
    blames_each(GRAPH, FAULTS);
}

#[test]
fn one_in_an_op_that_was_spelled_out_is_blamed_on_its_last_node() {
    blames_each(SPELLED, SPELLED_FAULTS);
}

#[test]
fn one_after_a_slice_pushdown_is_blamed_on_its_own_node() {
    let text = r#"(version: 1,
        inputs: { "x": (dtype: Float, shape: [9, 64], default: Normal(seed: 1)), "w": (dtype: Float, shape: [64, 64], default: Normal(seed: 2)) },
        nodes: { "up": Linear(x: "x", w: "w"), "down": Linear(x: "up", w: "w"), "last": Slice(x: "down", axis: 0, start: -1) },
        outputs: ["last"])"#;
    blames_each(text, &[("up", "finish(at, sums)", "finish(at, float[](sums[0] * 1.03))")]);
}

fn blames_each(text: &str, faults: &[(&str, &str, &str)]) {
    let device = Device::open().unwrap();
    for float in [crate::DType::F32, crate::DType::BF16] {
        let graph = Graph::parse(text).unwrap().set_float(float).unwrap().clone();
        let first_fault = |fault: Option<(&str, &str, &str)>| {
            let mut session = Session::with_target(&device, &graph, &Target::portable()).unwrap();
            let mut plan = session.plan(&Tensors::new()).unwrap().clone();
            if let Some((node, piece, replacement)) = fault {
                let mut steps = plan.steps.iter_mut().filter(|step| step.node() == node);
                let spoilt = steps.find_map(|step| Some((spoil(&step.dispatch.program, piece, replacement)?, step)));
                let (program, step) = spoilt.unwrap_or_else(|| panic!("no kernel of {node} has {piece}"));
                step.dispatch.program = program;
            }
            session.replace_plan(plan).unwrap();
            let verdicts = session.check(&Tensors::new()).unwrap();
            verdicts.iter().find_map(|verdict| verdict.node().map(str::to_owned))
        };
        assert_eq!(first_fault(None), None);
        for &fault in faults {
            assert_eq!(first_fault(Some(fault)).as_deref(), Some(fault.0), "{float}: {fault:?}");
        }
    }
}

#[test]
fn memory_that_is_reused_too_soon_is_found() {
    let text = r#"(version: 1, inputs: { "x": (dtype: F32, shape: [64], default: Normal(seed: 1)) },
        nodes: { "a": Exp(x: "x"), "b": Sin(x: "x"), "sum": Add(a: "a", b: "b") }, outputs: ["sum"])"#;
    let (graph, target) = (Graph::parse(text).unwrap(), Target::portable().without_fusion());
    let mut session = Session::with_target(&Device::open().unwrap(), &graph, &target).unwrap();
    let mut plan = session.plan(&Tensors::new()).unwrap().clone();
    plan.buffers[2].placement = plan.buffers[1].placement.clone();
    session.replace_plan(plan).unwrap();
    assert_eq!(session.check(&Tensors::new()).unwrap()[0].node(), Some("sum"));
}

#[test]
fn the_check_of_a_tuners_winners_names_the_problem_at_fault() {
    let text = r#"(version: 1,
        inputs: { "x": (dtype: F32, shape: [2, 16], default: Normal(seed: 1)), "w": (dtype: F32, shape: [24, 16], default: Normal(seed: 2)) },
        nodes: { "wide": Linear(x: "x", w: "w"), "soft": Softmax(x: "wide"), "narrow": MatMul(a: "soft", b: "w"), "y": Softmax(x: "narrow") },
        outputs: ["y"])"#;
    let mut session = Session::new(&Device::open().unwrap(), &Graph::parse(text).unwrap()).unwrap();
    let mut plan = session.plan(&Tensors::new()).unwrap().clone();
    let is_matmul = |problem: &_| matches!(problem, crate::target::problem::Problem::Matmul { .. });
    let problems = Vec::from_iter(plan.chosen().map(|chosen| chosen.problem).filter(is_matmul));
    assert!(problems.len() == 2 && session.wrong_kernels(&Tensors::new(), &problems).unwrap().is_empty());

    let program = &mut plan.steps.iter_mut().find(|step| step.node() == "narrow").unwrap().dispatch.program;
    *program = spoil(program, "finish(at, sums)", "finish(at, float[](sums[0] * 1.03))").unwrap();
    session.replace_plan(plan).unwrap();
    assert_eq!(session.wrong_kernels(&Tensors::new(), &problems).unwrap(), problems[1..]);
}
