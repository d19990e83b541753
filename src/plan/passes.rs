//! The passes, in their order.

use std::collections::HashSet;

use super::fuse::Fuser;
use super::groups::Groups;
use super::{Folded, Plan, barriers, choose, copies, layout, lower, memory, outputs, prepare, rules, schedule, stores};
use crate::error::{Remedy, Result, unsupported};
use crate::ir::{Ir, verify};
use crate::target::Target;
use crate::text;

/// `ir` without the nodes and the rows that nothing needs. A check follows this graph, whose nodes are computed whole.
pub fn needed(ir: &Ir, target: &Target) -> Ir {
    if target.fuses { rules::picked_rows::hoist(ir.pruned()) } else { ir.pruned() }
}

pub fn plan(ir: &Ir, target: &Target) -> Result<Plan> {
    let mut written = needed(ir, target);
    written.written = written.dag.node_indices().map(Some).collect();
    let encoded = verified("encode", rules::encode::insert(&written), &written);

    let (mut folded, mut notes) = (Vec::new(), ir.notes.clone());
    let recognised = if target.fuses { rules::spelled::recognise(&encoded, &mut folded, &mut notes) } else { None };
    let plan = match recognised {
        None => later_passes(encoded, &written, target, folded)?,
        // Only lowering knows whether the target can run an op, so a refusal leads back to the small ones.
        Some(ir) => later_passes(verified("spelled", ir, &written), &written, target, folded).or_else(|refusal| {
            notes.push(format!("ops that are spelled out stay so, since otherwise {}", refusal.message()));
            later_passes(encoded, &written, target, Vec::new()).map_err(|_| refusal)
        })?,
    };
    let tuned = plan.steps.iter().filter_map(|step| step.chosen.as_deref()).filter(|chosen| chosen.is_tuned);
    let tuned = HashSet::<_>::from_iter(tuned.map(|chosen| &chosen.problem)).len();
    if tuned > 0 {
        notes.push(format!("the target's table of tuned kernels chooses for {}", text::counted(tuned, "problem")));
    }
    Ok(Plan { notes, ..plan })
}

fn verified(pass: &str, ir: Ir, written: &Ir) -> Ir {
    debug_assert_eq!(verify::breach(&ir, written), None, "after the pass {pass}");
    ir
}

fn later_passes(mut ir: Ir, written: &Ir, target: &Target, mut folded: Vec<Folded>) -> Result<Plan> {
    let (caps, verified) = (&target.caps, |pass: &str, ir: Ir| verified(pass, ir, written));
    if target.fuses {
        ir = verified("batch_norm", rules::batch_norm::fold(ir));
        ir = verified("siblings", rules::siblings::join(ir, caps, &mut folded));
    }
    if target.fuses && caps.direct_operands {
        ir = verified("projections", rules::projections::join(ir, &mut folded));
    }
    ir = verified("layout", layout::choose(&ir));
    ir = verified("prepare", prepare::prepare(&ir, caps));
    outputs::make_row_major(&mut ir);
    ir = verified("outputs", ir);
    ir = verified("copies", copies::insert(&ir, target, &mut folded));
    ir = verified("stores", stores::protect_old_values(ir).pruned());

    let (mut groups, mut fuser) = (Groups::singletons(&ir), target.fuses.then(|| Fuser::new(&ir)));
    fuser.iter_mut().for_each(|fuser| fuser.fuse_epilogues(&mut groups));
    choose::choose(&ir, &mut groups, caps);
    fuser.iter().for_each(|fuser| fuser.fuse_loads(&mut groups));
    folded.extend(groups.folded(&ir));

    let mut plan = Plan { folded, awaited: ir.awaited.clone(), ..lower::lower(&ir, &groups, caps)? };
    let levels = schedule::order(&mut plan.steps, &plan.buffers);
    memory::place(&mut plan, &levels, caps.max_tensor_bytes);
    barriers::place(&mut plan.steps, &plan.buffers);
    debug_assert_eq!(super::verify::breach(&plan), None, "in the plan\n{plan}");

    if let Some(available) = caps.memory_bytes.filter(|&available| plan.device_bytes() > available) {
        let (needed, available) = (text::bytes(plan.device_bytes()), text::bytes(available));
        let error = unsupported!("the graph needs {needed} of device memory, and {} has {available}", plan.target);
        return Err(error
            .help("use smaller inputs, a narrower Float, or quantised weights")
            .remedied_by(Remedy::NarrowerFloat));
    }
    Ok(plan)
}
