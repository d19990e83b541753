//! Shapes that depend on data.

use graphrun::{DType, Target, Tensor, Tensors};

use super::writer::*;
use crate::support::{floats, results};

/// Twelve elements, of which the last `count` are 1, 2 and so on.
fn with_positives(count: usize) -> Tensors {
    Tensors::new().with("x", floats(&[12], &Vec::from_iter((1..=12).map(|index| (index + count) as f32 - 12.0))))
}

fn doubles(count: usize) -> Vec<f32> {
    (1..=count).map(|index| 2.0 * index as f32).collect()
}

#[test]
fn a_plan_says_what_it_waits_for_and_a_run_goes_on_from_there() {
    let graph = load(&positives()).unwrap();
    let plan = graph.plan_for(&Target::portable(), &with_positives(3)).unwrap();
    assert!(plan.waits_for().is_some() && plan.to_string().contains(r#"the number of results of Compress "y""#));
    for count in [0, 3, 12] {
        for (label, outputs) in results(&graph, &with_positives(count)) {
            assert_eq!(outputs["y"].to_f32(), doubles(count), "{label}");
        }
    }
}

#[test]
fn inputs_that_decide_branches_and_loops_need_no_stage() {
    let graph = load(&control()).unwrap();
    for (rounds, negates, y) in [(0, 0, [1.0, 2.0]), (3, 1, [-8.0, -16.0])] {
        let inputs = Tensors::new()
            .with("x", floats(&[2], &[1.0, 2.0]))
            .with("rounds", Tensor::from_i32(&[], &[rounds]).unwrap())
            .with("negates", Tensor::new(DType::Bool, &[], vec![negates]).unwrap());
        assert_eq!(graph.plan_for(&Target::portable(), &inputs).unwrap().waits_for(), None);
        results(&graph, &inputs).iter().for_each(|(label, outputs)| assert_eq!(outputs["y"].to_f32(), y, "{label}"));
    }
    assert_eq!(graph.plan(&Target::portable()).unwrap().waits_for(), Some("rounds"));
}

#[test]
#[cfg(feature = "runtime")]
fn a_session_keeps_checks_and_times_its_stages() {
    let mut session = crate::support::session(&load(&positives()).unwrap(), &Target::portable());
    session.limit_plans(2);
    for count in [3, 5, 3, 7, 5, 3, 0] {
        assert_eq!(session.run(&with_positives(count)).unwrap()["y"].to_f32(), doubles(count));
        assert_eq!(session.stages().count(), 2);
    }
    let verdicts = session.check(&with_positives(4)).unwrap();
    assert!(verdicts.len() == 1 && verdicts[0].passes(), "{verdicts:?}");
    let timing = session.bench(&with_positives(4), std::time::Duration::ZERO).unwrap();
    assert_eq!(timing.step_us.len(), session.stages().map(|plan| plan.steps().len()).sum::<usize>());
}
