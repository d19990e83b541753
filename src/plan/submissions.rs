//! Cuts a run into submissions of bounded work, for drivers that reset a GPU which is busy for too long.

use std::ops::Range;

use super::Step;

/// Some of the workgroups of one step.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub step: usize,
    pub workgroups: Range<u32>,
}

/// About how many operations a GPU does in the time it takes to move a byte.
const OPERATIONS_PER_BYTE: u64 = 16;

/// The pieces of each submission. With no `budget`, in operations, there is one submission of whole steps.
pub fn split(steps: &[Step], budget: Option<u64>) -> Vec<Vec<Piece>> {
    let budget = budget.unwrap_or(u64::MAX);
    let (mut submissions, mut current, mut spent) = (Vec::new(), Vec::new(), 0u64);
    for (index, step) in steps.iter().enumerate() {
        let (count, mut first) = (step.dispatch.workgroup_count(), 0);
        if count == 0 {
            // Its barrier may be all that stands between two others.
            current.push(Piece { step: index, workgroups: 0..0 });
            continue;
        }
        let each = step.flops().saturating_add(OPERATIONS_PER_BYTE * step.bytes()).div_ceil(count.into()).max(1);
        while first < count {
            if spent > 0 && spent.saturating_add(each) > budget && budget < u64::MAX {
                submissions.push(std::mem::take(&mut current));
                spent = 0;
            }
            let taken = (budget.saturating_sub(spent) / each).clamp(1, (count - first).into());
            current.push(Piece { step: index, workgroups: first..first + taken as u32 });
            (first, spent) = (first + taken as u32, spent.saturating_add(taken * each));
        }
    }
    submissions.push(current);
    submissions
}
