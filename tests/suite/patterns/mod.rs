//! Ops that a graph spells out in smaller ones: each is recognised and keeps its meaning, and a near miss says why.

mod attention;
mod others;

use graphrun::{Graph, Plan, Target};

use crate::support::listed;

fn plan(graph: &Graph) -> Plan {
    graph.plan(&Target::portable()).unwrap()
}

/// Checks that `graph` runs as the steps `ops` with nothing to note, and computes what was written.
#[track_caller]
fn runs_as(graph: &Graph, ops: &[&str]) {
    let plan = plan(graph);
    assert_eq!(Vec::from_iter(plan.steps().iter().map(|step| step.op())), ops, "{plan}");
    assert!(listed(&plan, "notes").is_empty(), "{plan}");
    keeps_its_meaning(graph);
}

/// Checks that `graph` has no step `op`, says `note`, and computes what was written.
#[track_caller]
fn misses(graph: &Graph, op: &str, note: &str) {
    let plan = plan(graph);
    assert!(plan.steps().iter().all(|step| step.op() != op), "{plan}");
    assert_eq!(listed(&plan, "notes"), [note], "{plan}");
    assert!(plan.to_string().contains(&format!("\nnote: {note}\n")), "{plan}");
    keeps_its_meaning(graph);
}

/// Every tier plans it. On a device, each element is judged and passes, and F32 outputs are those of the reference.
#[track_caller]
fn keeps_its_meaning(graph: &Graph) {
    for target in crate::support::tiers() {
        graph.plan(&target).unwrap();
    }
    #[cfg(feature = "runtime")]
    {
        let inputs = graphrun::Tensors::new();
        let mut session = crate::support::session(graph, &crate::common::device().target());
        let (outputs, mut verdicts) = (session.run(&inputs).unwrap(), session.check(&inputs).unwrap());
        // The whole reference rounds every 16-bit node, which a kernel need not.
        if outputs.iter().all(|(_, output)| output.dtype() == graphrun::DType::F32) {
            verdicts.extend(graph.reference(&inputs).unwrap().compare(&outputs));
        }
        for verdict in verdicts {
            assert!(verdict.passes() && !verdict.to_string().contains("ill-conditioned"), "{verdict}\n{}", plan(graph));
        }
    }
}
