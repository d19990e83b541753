//! The passes, in their order.

use std::borrow::Cow;
use std::collections::HashSet;

use super::fuse::Fuser;
use super::groups::Groups;
use super::rules::Rewriter;
use super::unflatten::unflatten;
use super::{
    Plan, barriers, concats, constants, copies, layout, lower, memory, outputs, prepare, repack, rules, schedule,
    stores,
};
use crate::error::{Remedy, Result, unsupported};
use crate::ir::{Ir, verify};
use crate::kernel::Lowering;
use crate::size::{without_guards, working_on};
use crate::target::Target;
use crate::text;

/// `ir` without the nodes and the rows that nothing needs, and with the roundings that it leaves to the planner. A check
/// follows this graph, whose nodes are computed whole.
pub fn needed(ir: Ir, target: &Target) -> Ir {
    let rules = [rules::SLICE_PUSHDOWN, rules::ACTIVATIONS].into_iter().filter(|_| target.fuses);
    let ir = if target.fuses { unflatten(ir.pruned()) } else { ir.pruned() };
    rules.fold(ir, |ir, rule| Rewriter::default().apply(&ir, &target.caps, &[rule]).unwrap_or(ir))
}

pub fn plan(ir: Ir, target: &Target) -> Result<Plan> {
    let mut written = needed(ir, target);
    written.written = written.dag.node_indices().map(Some).collect();
    let mut rewriter = Rewriter::default();
    let fixed = constants::fix_shapes(&written).map(|ir| verified("shapes of constants", ir, &written));
    let fixed = fixed.as_ref().unwrap_or(&written);
    let encoded = rewriter.apply(fixed, &target.caps, &[rules::ENCODE]).map(|ir| verified("encode", ir, &written));
    let encoded = encoded.as_ref().unwrap_or(fixed);

    let recognised = if target.fuses { rewriter.apply(encoded, &target.caps, rules::DECOMPOSED_OPS) } else { None };
    let mut notes = [&written.notes[..], &rewriter.near_misses].concat();
    let plan = match recognised.map(|ir| verified("decomposed ops", ir, &written)) {
        None => later_passes(encoded, &written, target, rewriter)?,
        // Only lowering knows whether the target can run an op, so a refusal leads back to the small ones.
        Some(ir) => later_passes(&ir, &written, target, rewriter).or_else(|refusal| {
            notes.push(format!("decomposed ops stay so, since otherwise {}", refusal.message()));
            later_passes(encoded, &written, target, Rewriter::default()).map_err(|_| refusal)
        })?,
    };
    let tuned = plan.chosen().filter(|chosen| chosen.is_tuned);
    let tuned = HashSet::<_>::from_iter(tuned.map(|chosen| &chosen.problem)).len();
    if tuned > 0 {
        notes.push(format!("the target's table of tuned kernels chooses for {}", text::counted(tuned, "problem")));
    }
    Ok(Plan { notes, ..plan })
}

fn verified(pass: &str, ir: Ir, written: &Ir) -> Ir {
    debug_assert_eq!(without_guards(|| verify::violation(&ir, written)), None, "after the pass {pass}");
    ir
}

fn later_passes(ir: &Ir, written: &Ir, target: &Target, mut rewriter: Rewriter) -> Result<Plan> {
    let (caps, verified) = (&target.caps, |pass: &str, ir: Ir| verified(pass, ir, written));
    let around_matvecs = rules::AROUND_MATVECS.into_iter().filter(|_| caps.direct_operands);
    let mut ir = Cow::Borrowed(ir);
    for rule in [rules::BATCH_NORM, rules::ROW_MOVES, rules::HORIZONTAL_FUSION]
        .into_iter()
        .chain(around_matvecs)
        .filter(|_| target.fuses)
    {
        if let Some(rewritten) = rewriter.apply(&ir, caps, std::slice::from_ref(&rule)) {
            ir = Cow::Owned(verified(rule.name, rewritten));
        }
    }
    working_on("the layout of", "the graph");
    let (mut ir, mut fused) = (verified("layout", layout::choose(&ir)), rewriter.fused);
    if let Some(joined) = target.fuses.then(|| concats::join_in_place(&ir)).flatten() {
        ir = verified("concats", joined);
    }
    ir = verified("prepare", prepare::prepare(&ir, caps));
    outputs::make_row_major(&mut ir);
    ir = verified("outputs", ir);
    ir = verified("copies", copies::insert(&ir, target, &mut fused));
    ir = verified("stores", stores::protect_old_values(ir).pruned());

    if let Some(merged) = constants::merge_equal(&ir) {
        ir = verified("equal constants", merged);
    }
    if let Some(repacked) = (target.fuses && caps.direct_operands).then(|| repack::repack(&ir, caps)).flatten() {
        ir = verified("repack", repacked);
    }
    let (mut groups, mut fuser) = (Groups::singletons(&ir), target.fuses.then(|| Fuser::new(&ir)));
    let mut cx = Lowering::new(caps);
    fuser.iter_mut().for_each(|fuser| fuser.fuse_epilogues(&mut groups, &mut cx));
    fuser.iter().for_each(|fuser| fuser.fuse_loads(&mut groups, &mut cx));
    fused.extend(groups.fused(&ir));

    let mut plan =
        Plan { fused, host_read: ir.host_read.clone(), caches: ir.caches.clone(), ..lower::lower(&ir, &groups, cx)? };
    let levels = schedule::order(&mut plan.steps, &plan.buffers);
    memory::place(&mut plan, &levels, caps.max_tensor_bytes);
    barriers::place(&mut plan.steps, &plan.buffers);
    debug_assert_eq!(super::verify::violation(&plan), None, "in the plan\n{plan}");

    if let Some(available) = caps.memory_bytes.filter(|&available| plan.device_bytes() > available) {
        let (needed, available) = (text::bytes(plan.device_bytes()), text::bytes(available));
        let error = unsupported!("the graph needs {needed} of device memory, and {} has {available}", plan.target);
        let error = error.help("use smaller inputs, a narrower Float, or quantised weights");
        return Err(error.remedied_by(Remedy::NarrowerFloat));
    }
    Ok(plan)
}
