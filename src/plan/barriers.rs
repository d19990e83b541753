//! Puts a barrier before each step that would otherwise race with one since the last barrier.
//!
//! It goes by the bytes that steps touch, so views of one tensor and reused memory need no special case.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::Step;
use super::storage::{Buffer, Placement, owner};
use crate::kernel::Region;

/// An allocation: an arena, or the buffer of an input, state or constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allocation {
    Arena(usize),
    Dedicated(usize),
}

/// The bytes that `region` really is.
pub(super) fn locate(buffers: &[Buffer], region: &Region) -> (Allocation, Range<u64>) {
    match buffers[region.buffer.0].placement {
        Placement::Arena { arena, offset } => {
            (Allocation::Arena(arena), offset + region.bytes.start..offset + region.bytes.end)
        }
        _ => (Allocation::Dedicated(owner(buffers, region.buffer).0), region.bytes.clone()),
    }
}

/// A set of bytes.
#[derive(Default)]
struct Bytes(BTreeMap<Allocation, RangeSet<u64>>);

impl Bytes {
    fn overlaps(&self, (allocation, bytes): &(Allocation, Range<u64>)) -> bool {
        !bytes.is_empty() && self.0.get(allocation).is_some_and(|set| set.overlaps(bytes))
    }

    fn insert(&mut self, (allocation, bytes): (Allocation, Range<u64>)) {
        if !bytes.is_empty() {
            self.0.entry(allocation).or_default().insert(bytes);
        }
    }
}

pub fn place(steps: &mut [Step], buffers: &[Buffer]) {
    let (mut read, mut written) = (Bytes::default(), Bytes::default());
    for step in steps {
        let (dispatch, locate) = (&step.dispatch, |region: &Region| locate(buffers, region));
        let [reads, writes] =
            [&dispatch.reads, &dispatch.writes].map(|regions| Vec::from_iter(regions.iter().map(locate)));
        step.follows_barrier = reads.iter().any(|bytes| written.overlaps(bytes))
            || writes.iter().any(|bytes| read.overlaps(bytes))
            || dispatch.exclusive_writes().any(|region| written.overlaps(&locate(region)));
        if step.follows_barrier {
            (read, written) = Default::default();
        }
        reads.into_iter().for_each(|bytes| read.insert(bytes));
        writes.into_iter().for_each(|bytes| written.insert(bytes));
    }
}
