//! Random graphs on the device. To search for longer:
//!
//! ```text
//! GRAPHRUN_FUZZ=100 GRAPHRUN_SEED=2 cargo test --lib random_runs
//! ```

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::random_graph::for_graphs;
use crate::error::Result;
use crate::ir::NodeId;
use crate::reference::steps::{self, Observation, Observer, Run};
use crate::{Device, Graph, Session, Target, Tensors};

/// Sees no step, so that errors build up from a graph's sources to its outputs.
struct EndToEnd;

impl Observer for EndToEnd {
    fn is_rewritten(&self, _: NodeId) -> bool {
        true
    }

    fn observe(&mut self, _: NodeId) -> Result<Observation> {
        Ok(Observation::Rewritten)
    }
}

/// Checks each step on each target, and that all their outputs lie within the same bounds of the true ones.
fn agree(device: &Device, graph: &Graph, targets: &[Target]) -> TestCaseResult {
    let (nothing, ir) = (Tensors::new(), graph.inline(&Default::default(), &[])?.pruned());
    for target in targets {
        let mut session = Session::with_target(device, graph, target)?;
        let mut verdicts = session.check(&nothing)?;
        let outputs = graph.output_names().map(|name| Ok((name, session.output(name)?))).collect::<Result<_>>()?;
        let run = Run { inputs: &nothing, old_state: &nothing, outputs: &outputs, new_state: &nothing };
        verdicts.extend(steps::judge(&ir, &run, &mut EndToEnd)?);
        // Only from the second run on does an old value differ from zero.
        if !session.state_paths()?.is_empty() {
            verdicts.extend(session.check(&nothing)?);
        }
        for verdict in verdicts {
            prop_assert!(verdict.passes(), "{verdict}\n{}", session.plan(&nothing)?);
        }
    }
    Ok(())
}

#[test]
fn fused_and_unfused_plans_agree_with_the_reference_and_each_other() {
    let device = Device::open().unwrap();
    for_graphs(50, 6, |graph| agree(&device, graph, &[device.target(), device.target().without_fusion()]));
}

#[test]
fn portable_plans_agree_with_the_reference() {
    let device = Device::open().unwrap();
    for_graphs(10, 10, |graph| agree(&device, graph, &[Target::portable()]));
}
