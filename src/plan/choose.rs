//! Chooses a kernel for each group whose op has several. It comes before loads are fused, which only some kernels take.

use std::collections::HashMap;
use std::sync::Arc;

use super::groups::{Chosen, Groups};
use super::tasks;
use crate::ir::Ir;
use crate::kernel::{Lowering, Problem, check_len};
use crate::ops::Fusion;
use crate::target::Caps;

pub fn choose(ir: &Ir, groups: &mut Groups, caps: &Caps) {
    // Like layers pose the same problems.
    let mut known = HashMap::<Problem, Option<Arc<Chosen>>>::new();
    for (root, _) in ir.nodes().filter(|(id, _)| !groups.is_inlined[id.index()]) {
        let anchor = groups.anchor(root);
        let (node, Some(op)) = (&ir[anchor], ir[anchor].op()) else { continue };
        // Lowering skips what is empty, and refuses what is too large to reckon with.
        let is_runnable =
            node.inputs.iter().map(|input| input.1).chain([anchor]).all(|id| check_len(ir[id].layout.len()).is_ok());
        if matches!(op.properties().fusion, Fusion::Elementwise(_)) || !is_runnable || node.layout.len() == 0 {
            continue;
        }
        let task = tasks::task(ir, groups, root, &mut Lowering::new(caps, ir.len()));
        let Some(problem) = op.problem(&task, caps) else { continue };
        let choose = |problem: &Problem| {
            let tuned = problem.tuned(caps);
            let choice = tuned.or_else(|| problem.candidates(caps).first().copied())?;
            Some(Arc::new(Chosen { problem: problem.clone(), choice, is_tuned: tuned.is_some() }))
        };
        groups.choices[anchor.index()] = known.entry(problem).or_insert_with_key(choose).clone();
    }
}
