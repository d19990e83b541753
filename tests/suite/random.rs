//! Random graphs give exactly the reference's values, fused or not, run after run.

#[path = "../../src/plan/tests/random_graph.rs"]
mod random_graph;

use graphrun::{Graph, Target, Tensors};
use proptest::prelude::*;

use crate::common::device;
use crate::support::session;

fn match_the_reference(target: &Target) {
    random_graph::for_graphs(10, 10, |text| {
        let (graph, inputs) = (Graph::parse(text)?, Tensors::new());
        let (mut session, mut state) = (session(&graph, target), Tensors::new());
        // Only from the second run on does an old value differ from zero.
        for run in 0..3 {
            let (reference, outputs) = (graph.reference_from(&inputs, &state)?, session.run(&inputs)?);
            for (name, expected) in reference.outputs().iter() {
                let found = &outputs[name];
                prop_assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
                prop_assert!(found.to_f32() == expected.to_f32(), "{name} differs in run {run}");
            }
            state = reference.state().clone();
            for (path, expected) in state.iter() {
                prop_assert!(session.read_state(path)?.to_f32() == expected.to_f32(), "{path} differs in run {run}");
            }
        }
        Ok(())
    });
}

#[test]
fn fused() {
    match_the_reference(&device().target());
}

#[test]
fn without_fusion() {
    match_the_reference(&device().target().without_fusion());
}

#[test]
fn portable() {
    match_the_reference(&Target::portable());
}
