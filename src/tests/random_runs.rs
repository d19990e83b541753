//! Random graphs on the device. To search for longer:
//!
//! ```text
//! GRAPHRUN_FUZZ=100 GRAPHRUN_SEED=2 cargo test --lib random_runs
//! ```

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::random_graph::for_graphs_with;
use crate::error::Result;
use crate::ir::NodeId;
use crate::reference::steps::{self, Interest, Observation, Observer, RunTensors};
use crate::{Device, Graph, Session, Target, Tensors};

/// Sees no step, so that errors build up from a graph's sources to its outputs.
pub struct EndToEnd;

impl Observer for EndToEnd {
    fn interest(&self, _: NodeId) -> Interest {
        Interest::Judged
    }

    fn is_rewritten(&self, _: NodeId) -> bool {
        true
    }

    fn is_winograd(&self, _: NodeId) -> bool {
        true
    }

    fn observe(&mut self, _: NodeId) -> Result<Observation> {
        Ok(Observation::Rewritten)
    }
}

/// Checks each step on each target, and that all their outputs lie within the same bounds of the true ones.
fn agree(device: &Device, graph: &Graph, targets: &[Target]) -> TestCaseResult {
    let (nothing, ir) = (Tensors::new(), graph.inline(&Default::default(), Vec::new())?.pruned());
    for target in targets {
        let mut session = Session::with_target(device, graph, target)?;
        let mut verdicts = session.check(&nothing)?;
        let outputs = graph.output_names().map(|name| Ok((name, session.output(name)?))).collect::<Result<_>>()?;
        let run = RunTensors { inputs: &nothing, old_state: &nothing, outputs: &outputs, new_state: &nothing };
        verdicts.extend(steps::judge(&ir, &run, &mut EndToEnd, &mut Default::default())?);
        // Only from the second run on does an old value differ from zero.
        if !session.state_paths()?.is_empty() {
            verdicts.extend(session.check(&nothing)?);
        }
        for verdict in verdicts {
            prop_assert!(verdict.matches(), "{verdict}\n{}", session.plan(&nothing)?);
        }
    }
    Ok(())
}

pub fn open() -> Device {
    Device::open().unwrap()
}

#[test]
fn fused_and_unfused_plans_agree_with_the_reference_and_each_other() {
    let targets = |device: &Device| [device.target(), device.target().without_fusion()];
    for_graphs_with(open, 50, 6, |device, graph| agree(device, graph, &targets(device)));
}

#[test]
fn portable_plans_agree_with_the_reference() {
    for_graphs_with(open, 10, 10, |device, graph| agree(device, graph, &[Target::portable()]));
}

#[test]
fn doubtful_indices_and_weights_at_the_edge_of_underflow_are_no_faults() {
    let text = r#"(version: 1,
        inputs: {
            "x": (dtype: F16, shape: [70, 8, 6], default: Normal(seed: 336, std: 0.1)),
            "image": (dtype: BF16, shape: [2, 16, 9, 7], default: Uniform(seed: 22, low: -3, high: 4)),
            "w": (dtype: BF16, shape: [16, 24, 4, 7], default: Uniform(seed: 944, low: -3, high: 4)),
        },
        nodes: {
            "near_one": Exp(x: "x"), "whole": Ceil(x: "near_one"), "least": TopK(x: "whole", axis: 1, k: 7, smallest: true),
            "picked": GatherElements(x: "whole", indices: "least.indices", axis: 1),
            "scores": ConvTranspose2d(x: "image", w: "w", stride: [2, 3], pad: [3, 1, 0, 4]), "weights": Softmax(x: "scores", axis: 1),
        },
        outputs: ["picked", "weights"])"#;
    let device = open();
    agree(&device, &Graph::parse(text).unwrap(), &[device.target(), device.target().without_fusion()]).unwrap();
}

#[test]
fn a_packed_constant_an_infinite_scale_and_a_doubtful_activation_are_no_faults() {
    let text = r#"(version: 1,
        inputs: { "wild": (dtype: F32, shape: [32], default: Range(start: 1e30, step: 1e29)) },
        consts: {
            "image": (dtype: F16, shape: [8, 8, 8, 7], data: Normal(seed: 709)), "w": (dtype: F32, shape: [2, 8, 3, 2], data: Normal(seed: 989)),
            "blocks": (dtype: Q4_0, shape: [7, 2, 256], data: Normal(seed: 665, std: 5)),
        },
        nodes: {
            "scaled": Scale(x: "image", by: -2, plus: 1), "conv": Conv2d(x: "scaled", w: "w"),
            "overflowed": Cpy(x: "wild", dtype: Q5_0), "decoded": Cpy(x: "overflowed", dtype: F32),
            "again": Cpy(x: "blocks", dtype: Q5_K), "half": Cpy(x: "again", dtype: F16), "whole": Ceil(x: "half"), "gelu": Gelu(x: "whole"),
        },
        outputs: ["conv", "decoded", "gelu"])"#;
    let device = open();
    agree(&device, &Graph::parse(text).unwrap(), &[device.target(), device.target().without_fusion()]).unwrap();
}
