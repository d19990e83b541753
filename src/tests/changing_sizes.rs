//! One plan at many sizes, against what is made for each. To search for longer:
//!
//! ```text
//! GRAPHRUN_FUZZ=100 GRAPHRUN_SEED=2 cargo test --lib changing_sizes
//! ```

use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::random_graph::{GROWN_AT, MAX_ELEMENTS, for_open_graphs};
use super::random_runs::{EndToEnd, open};
use crate::graph::{Answers, Facts, Fit, Form, History, Pattern, Situation, StageWork, Validity};
use crate::plan::{Placement, Plan};
use crate::reference::steps::{self, RunTensors};
use crate::size::Shape;
use crate::size::tests::UNGUARDED;
use crate::{DType, Device, Graph, Result, Session, Target, Tensor, Tensors};

/// After two that make both dimensions change come the ends of classes, sizes that equal each other or a constant, and 0 and 1.
#[rustfmt::skip]
const POINTS: [[usize; 2]; 17] = [
    GROWN_AT, [9, 12], [16, 16], [5, 5], [8, 8], [5, 16], [16, 5], [13, 6], [11, 7], [1, 1], [0, 9], [6, 0],
    [3, 3], [2, 4], [32, 17], [17, 64], [7, 7],
];

fn inputs(point: [usize; 2]) -> Tensors {
    Tensors::new().with("sizes", Tensor::new(DType::U8, &point, vec![0; point[0] * point[1]]).unwrap())
}

/// Runs one session at all the `points`, and judges each run by the graph as it is made for exactly those sizes.
fn agrees_at(points: &[[usize; 2]], device: &Device, graph: &Graph) -> TestCaseResult {
    let (mut session, nothing) = (Session::new(device, graph)?, Tensors::new());
    for &point in points {
        let inputs = inputs(point);
        let exact =
            graph.plan_for(&device.target(), &inputs).and_then(|_| graph.next_stage(&inputs, &mut Answers::default()));
        let Ok(ir) = exact.map(|ir| ir.pruned()) else {
            prop_assert!(session.run(&inputs).is_err(), "it runs at {point:?}, where it does not plan");
            continue;
        };
        if ir.nodes().any(|(_, node)| node.layout.len() > 2 * MAX_ELEMENTS) {
            continue;
        }
        let outputs = match session.run(&inputs) {
            Ok(outputs) => outputs,
            Err(error) => {
                prop_assert!(graph.reference(&inputs).is_err(), "at {point:?}: {error}");
                session.reset_state()?;
                continue;
            }
        };
        for (name, id) in &ir.outputs {
            prop_assert_eq!(outputs[name].shape(), ir[*id].shape().current(), "{} at {:?}", name, point);
        }
        let run = RunTensors { inputs: &inputs, old_state: &nothing, outputs: &outputs, new_state: &nothing };
        let mut verdicts = steps::judge(&ir, &run, &mut EndToEnd, &mut Default::default())?;
        verdicts.extend(session.check(&inputs)?);
        for verdict in verdicts {
            prop_assert!(verdict.matches(), "at {point:?}, {verdict}\n{}", session.plan(&inputs)?);
        }
        session.reset_state()?;
    }
    Ok(())
}

#[test]
fn a_session_gives_at_each_size_what_the_graph_means_there() {
    for_open_graphs(open, 20, 5, |device, graph| agrees_at(&POINTS, device, graph));
}

#[test]
fn a_guard_that_is_lost_is_noticed() {
    let text = r#"(version: 1,
        inputs: { "sizes": (dtype: U8, shape: ["n", "m"]), "x": (dtype: F32, shape: ["n"], default: Normal(seed: 1)) },
        nodes: { "y": Scale(x: "x", by: "n") }, outputs: ["y"])"#;
    let (device, graph) = (open(), Graph::parse(text).unwrap());
    agrees_at(&POINTS, &device, &graph).unwrap();
    UNGUARDED.set(Some("y"));
    let outcome = agrees_at(&POINTS, &device, &graph);
    let mut session = Session::new(&device, &graph).unwrap();
    let passes = Vec::from_iter(POINTS[..3].iter().map(|&point| session.check(&inputs(point)).unwrap()[0].passes()));
    UNGUARDED.set(None);
    assert!(outcome.unwrap_err().to_string().contains("at [16, 16]"));
    assert_eq!(passes, [true, true, false]);
}

/// All that a device is told of `plan`, a line for each step and each tensor.
fn as_recorded(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for step in plan.load_steps.iter().chain(&plan.steps) {
        let (dispatch, mut params) = (&step.dispatch, Vec::new());
        dispatch
            .pushed
            .iter()
            .chain(&dispatch.spilled)
            .for_each(|param| param.encode(|id| (id.0 as u64) << 40, &mut params));
        let launch = (dispatch.workgroup_count(), step.follows_barrier, &dispatch.reads, &dispatch.writes);
        lines.push(format!("{} {:x} {launch:?} {params:?}", step.node(), crate::hash::identity(&dispatch.program)));
    }
    for buffer in &plan.buffers {
        let sizes = if let Placement::Sizes(_, sizes) = &buffer.placement { sizes.current() } else { Vec::new() };
        lines.push(format!("{} {} {sizes:?}", buffer.name, buffer.bytes));
    }
    let ports = plan.inputs.iter().chain(&plan.outputs);
    lines.extend(ports.map(|port| format!("{} {:?} {}", port.name, port.shape, port.offset_bytes.current())));
    lines
}

fn planned(graph: &Graph, target: &Target, inputs: &[Form], pattern: Pattern) -> Result<(Validity, Plan)> {
    let stage =
        graph.plan_stage(Situation { inputs, answers: &[], facts: &Facts::new(inputs, &[]) }, pattern, target)?;
    let StageWork::Run(plan) = stage.work else { unreachable!("these graphs wait for nothing") };
    Ok((stage.validity, *plan))
}

#[test]
fn a_plan_that_is_moved_to_other_sizes_is_the_one_that_would_be_made_there() {
    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let (targets, moves) = ([Target::portable(), h200.clone().without_workgroup_matrices(), h200], AtomicUsize::new(0));
    let agrees = |graph: &Graph, target: &Target| {
        let (mut history, mut plans) = (History::default(), Vec::<(Validity, Plan)>::new());
        for shape in &POINTS {
            let inputs = &[Form { name: "sizes", dtype: DType::U8, shape }];
            let (facts, mut fit) = (Facts::new(inputs, &[]), Fit::default());
            let Some((validity, plan)) = plans.iter_mut().find(|plan| plan.0.admits(&facts, &mut fit)) else {
                plans.extend(planned(
                    graph,
                    target,
                    inputs,
                    history.pattern(graph, Situation { inputs, answers: &[], facts: &facts }),
                ));
                continue;
            };
            plan.resize(&fit.dimensions);
            let (_, fresh) = planned(graph, target, inputs, validity.pattern.clone())?;
            for (moved, made) in as_recorded(plan).into_iter().zip(as_recorded(&fresh)) {
                prop_assert_eq!(moved, made, "at {:?}\n{}\n{}", shape, plan, fresh);
            }
            moves.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    };
    for_open_graphs(|| (), 200, 6, |(), graph| targets.iter().try_for_each(|target| agrees(graph, target)));
    // Plans that pinned every size would pass too.
    assert!(moves.into_inner() > 200 * 3 * 4);
}
