//! Plans of random graphs, held against models too simple to be wrong.
//!
//! The validation layers cannot see accesses through buffer addresses, so only these tests would find a race.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::{Placement, Plan, Step, copies, layout};
use crate::kernel::Region;
use crate::ops::Op;
use crate::tests::random_graph::for_graphs;
use crate::{DType, ErrorKind, Target};

fn targets() -> [Target; 4] {
    let (mut direct, mut cramped) = (Target::portable(), Target::portable().without_fusion());
    (direct.caps.direct_operands, direct.caps.subgroup_size, direct.caps.compute_units) = (true, Some(32), 132);
    cramped.caps.max_tensor_bytes = 96 << 10;
    [Target::portable(), Target::portable().without_fusion(), direct, cramped]
}

/// Tries `property` on plans for each target, and checks that the search met plans with several arenas.
fn for_plans(property: impl Fn(&Plan) -> TestCaseResult + Sync) {
    let max_arenas = AtomicUsize::new(0);
    for_graphs(100, 20, |graph| {
        for target in targets() {
            match graph.plan(&target) {
                Err(error) if error.kind() == ErrorKind::Unsupported && target.caps.max_tensor_bytes < 1 << 20 => {}
                plan => {
                    let plan = plan?;
                    prop_assert!(plan.arenas.iter().all(|&bytes| bytes <= target.caps.max_tensor_bytes));
                    max_arenas.fetch_max(plan.arenas.len(), Ordering::Relaxed);
                    property(&plan).map_err(|why| TestCaseError::fail(format!("{why}\n{plan}")))?;
                }
            }
        }
        Ok(())
    });
    assert!(max_arenas.into_inner() > 1);
}

/// An allocation, as whether it is an arena and its number, and bytes within it.
type Location = ((bool, usize), Range<u64>);

fn place(plan: &Plan, Region { buffer, bytes }: &Region) -> Location {
    match plan.buffers[buffer.0].placement {
        Placement::Arena { arena, offset } => ((true, arena), offset + bytes.start..offset + bytes.end),
        Placement::Updated(state) => ((false, state.0), bytes.clone()),
        _ => ((false, buffer.0), bytes.clone()),
    }
}

fn overlap(plan: &Plan, some: &[Region], others: &[Region]) -> bool {
    let meet = |(a, x): Location, (b, y): Location| a == b && x.start.max(y.start) < x.end.min(y.end);
    some.iter().any(|one| others.iter().any(|other| meet(place(plan, one), place(plan, other))))
}

fn regions(step: &Step) -> impl Iterator<Item = &Region> {
    step.dispatch.reads.iter().chain(&step.dispatch.writes)
}

fn outputs(plan: &Plan) -> Vec<Region> {
    let region = |port: &super::Port| {
        let start = port.offset_bytes.current() as u64;
        Region { buffer: port.buffer, bytes: start..start + port.dtype.bytes(port.shape.iter().product()) }
    };
    plan.outputs.iter().map(region).collect()
}

#[test]
fn live_buffers_never_overlap() {
    for_plans(|plan| {
        let (mut live_ranges, outputs) = (BTreeMap::new(), outputs(plan));
        let uses = plan.steps.iter().enumerate().flat_map(|(time, step)| regions(step).map(move |used| (time, used)));
        for (time, region) in uses.chain(outputs.iter().map(|output| (plan.steps.len(), output))) {
            let buffer = &plan.buffers[region.buffer.0];
            prop_assert!(region.bytes.end <= buffer.bytes, "{} is overrun", buffer.name);
            if let Placement::Arena { arena, offset } = buffer.placement {
                prop_assert!(offset.is_multiple_of(16) && offset + buffer.bytes <= plan.arenas[arena]);
                live_ranges.entry(region.buffer).or_insert((time, time)).1 = time;
            }
        }
        let whole = |buffer: crate::kernel::BufferId| [Region { buffer, bytes: 0..plan.buffers[buffer.0].bytes }];
        for (&a, range) in &live_ranges {
            for (&b, _) in live_ranges.range(..a).filter(|(_, other)| range.0 <= other.1 && other.0 <= range.1) {
                prop_assert!(!overlap(plan, &whole(a), &whole(b)), "{a:?} and {b:?} share bytes");
            }
        }
        prop_assert!(plan.arena_bytes() >= plan.peak_live_bytes());
        Ok(())
    });
}

#[test]
fn every_hazard_has_a_barrier_and_every_barrier_a_hazard() {
    for_plans(|plan| {
        let mut first = 0;
        for (index, step) in plan.steps.iter().enumerate() {
            let races = |earlier: &Step| {
                let (earlier, later) = (&earlier.dispatch, &step.dispatch);
                overlap(plan, &earlier.writes, &later.reads)
                    || overlap(plan, &earlier.writes, &Vec::from_iter(later.exclusive_writes().cloned()))
                    || overlap(plan, &earlier.reads, &later.writes)
            };
            prop_assert_eq!(step.follows_barrier, plan.steps[first..index].iter().any(races), "step {}", index);
            prop_assert!(!overlap(plan, &step.dispatch.reads, &step.dispatch.writes), "step {index} races with itself");
            if step.follows_barrier {
                first = index;
            }
        }
        Ok(())
    });
}

#[test]
fn each_read_sees_the_write_it_should() {
    for_plans(|plan| {
        // Which buffer each byte of the arenas holds, and which other buffers have been written.
        let mut holders: Vec<_> = plan.arenas.iter().map(|&bytes| vec![None; bytes as usize]).collect();
        let (mut written, mut overwritten, outputs) = (HashSet::new(), HashSet::new(), outputs(plan));
        let accesses = plan.load_steps.iter().chain(&plan.steps).map(|step| &step.dispatch);
        let accesses = accesses.map(|dispatch| (&dispatch.reads[..], &dispatch.writes[..]));
        for (reads, writes) in accesses.chain([(&outputs[..], &[][..])]) {
            for read in reads.iter().filter(|read| !read.bytes.is_empty()) {
                let ((_, arena), bytes) = place(plan, read);
                let is_right = match plan.buffers[read.buffer.0].placement {
                    Placement::Arena { .. } => {
                        bytes.into_iter().all(|at| holders[arena][at as usize] == Some(read.buffer))
                    }
                    Placement::State => !overwritten.contains(&read.buffer),
                    Placement::Input { .. } | Placement::Sizes(..) | Placement::Constant { data: Some(_), .. } => {
                        !written.contains(&read.buffer)
                    }
                    // A Store of nothing has no step.
                    Placement::Updated(_) => {
                        let mut writes = plan.steps.iter().flat_map(|step| &step.dispatch.writes);
                        written.contains(&read.buffer) || writes.all(|write| write.buffer != read.buffer)
                    }
                    Placement::Constant { .. } | Placement::LoadScratch => written.contains(&read.buffer),
                    Placement::Nowhere | Placement::Status(_) | Placement::Counters => false,
                };
                prop_assert!(is_right, "{} is read at the wrong time", plan.buffers[read.buffer.0].name);
            }
            for write in writes {
                let ((_, arena), bytes) = place(plan, write);
                match plan.buffers[write.buffer.0].placement {
                    Placement::Arena { .. } => bytes.for_each(|at| holders[arena][at as usize] = Some(write.buffer)),
                    Placement::Updated(state) => _ = overwritten.insert(state),
                    _ => {}
                }
                written.insert(write.buffer);
            }
        }
        Ok(())
    });
}

#[test]
fn without_fusion_no_matmul_reads_a_bf16_or_strided_operand() {
    for_graphs(100, 20, |graph| {
        for target in &targets()[..3] {
            let target = target.clone().without_fusion();
            let ir = layout::choose(&graph.inline(&Default::default(), Vec::new())?.pruned());
            let (ir, plan) = (copies::insert(&ir, &target, &mut Vec::new()), graph.plan(&target)?);
            let steps: HashMap<_, _> = plan.load_steps.iter().chain(&plan.steps).map(|s| (s.node(), s)).collect();
            for (_, node) in ir.nodes().filter(|(_, node)| matches!(node.op(), Some(Op::Matmul(_)))) {
                for operand in node.inputs[..2].iter().map(|input| &ir[input.1]) {
                    prop_assert!(operand.dtype != DType::BF16 && operand.layout.is_contiguous(), "{}", node.name);
                    let has_step = operand.inserted.is_some() && operand.layout.len() > 0;
                    prop_assert!(!has_step || steps[&*operand.name].inserted().is_some());
                }
            }
            prop_assert!(plan.fused.is_empty());
        }
        Ok(())
    });
}

#[test]
fn planning_twice_gives_the_same_plan() {
    for_graphs(50, 30, |graph| {
        let plan = || graph.plan(&targets()[2]).map(|plan| plan.to_string());
        prop_assert_eq!(plan()?, plan()?);
        Ok(())
    });
}

#[cfg(feature = "runtime")]
#[test]
fn submissions_cover_each_workgroup_once_and_in_order() {
    for_plans(|plan| {
        let steps = plan.steps.iter().enumerate();
        let all: Vec<_> =
            steps.flat_map(|(index, step)| (0..step.dispatch.workgroup_count()).map(move |at| (index, at))).collect();
        for budget in [None, Some(0), Some(1), Some(5_000), Some(200_000), Some(u64::MAX)] {
            let submissions = super::submissions::split(&plan.steps, budget);
            let pieces = submissions.iter().flatten();
            let covered: Vec<_> =
                pieces.flat_map(|piece| piece.workgroups.clone().map(|at| (piece.step, at))).collect();
            prop_assert_eq!(&covered, &all);
            prop_assert!(budget.is_some() || submissions.len() == 1);
            for submission in &submissions {
                let share = |piece: &super::submissions::Piece| {
                    let dispatch = &plan.steps[piece.step].dispatch;
                    (dispatch.flops * piece.workgroups.len() / dispatch.workgroups).current() as u64
                };
                let workgroups: usize = submission.iter().map(|piece| piece.workgroups.len()).sum();
                let work: u64 = submission.iter().map(share).sum();
                prop_assert!(workgroups == 1 || work <= budget.unwrap_or(u64::MAX));
            }
        }
        Ok(())
    });
}
