//! The passes, in their order.

use super::fuse::Fuser;
use super::groups::Groups;
use super::{Plan, barriers, choose, copies, layout, lower, memory, outputs, prepare, rules, schedule, stores};
use crate::error::{Remedy, Result, unsupported};
use crate::ir::{Ir, verify};
use crate::target::Target;
use crate::text;

pub fn plan(ir: &Ir, target: &Target) -> Result<Plan> {
    let (caps, mut folded, mut written) = (&target.caps, Vec::new(), ir.pruned());
    written.written = written.dag.node_indices().map(Some).collect();
    let verified = |pass: &str, ir: Ir| {
        debug_assert_eq!(verify::breach(&ir, &written), None, "after the pass {pass}");
        ir
    };

    let mut ir = verified("encode", rules::encode::insert(&written));
    if target.fuses {
        ir = verified("batch_norm", rules::batch_norm::fold(ir, &mut folded));
        ir = verified("siblings", rules::siblings::join(ir, caps, &mut folded));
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
