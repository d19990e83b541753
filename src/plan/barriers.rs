//! Puts a barrier before each step that would otherwise race with one since the last barrier.
//!
//! It goes by the bytes that steps touch, so views of one tensor and reused memory need no special case.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Step;
use super::storage::{Buffer, Home, owner};
use crate::kernel::Region;

/// An allocation: an arena, or the buffer of an input, state or constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allocation {
    Arena(usize),
    Own(usize),
}

/// The bytes that `region` really is.
pub(super) fn locate(buffers: &[Buffer], region: &Region) -> (Allocation, Range<u64>) {
    match buffers[region.buffer.0].home {
        Home::Arena { arena, offset } => {
            (Allocation::Arena(arena), offset + region.bytes.start..offset + region.bytes.end)
        }
        _ => (Allocation::Own(owner(buffers, region.buffer).0), region.bytes.clone()),
    }
}

/// A set of bytes, as disjoint ranges: from where each starts to where it ends.
#[derive(Default)]
struct Bytes(BTreeMap<(Allocation, u64), u64>);

impl Bytes {
    /// The last of its ranges that overlaps `bytes`.
    fn overlap(&self, (allocation, bytes): &(Allocation, Range<u64>)) -> Option<Range<u64>> {
        let (&(_, start), &end) = self.0.range((*allocation, 0)..(*allocation, bytes.end)).next_back()?;
        (end > bytes.start).then_some(start..end)
    }

    fn insert(&mut self, mut added: (Allocation, Range<u64>)) {
        while let Some(other) = self.overlap(&added) {
            self.0.remove(&(added.0, other.start));
            added.1 = added.1.start.min(other.start)..added.1.end.max(other.end);
        }
        self.0.insert((added.0, added.1.start), added.1.end);
    }
}

pub fn place(steps: &mut [Step], buffers: &[Buffer]) {
    let (mut read, mut written) = (Bytes::default(), Bytes::default());
    for step in steps {
        let [reads, writes] = [&step.dispatch.reads, &step.dispatch.writes].map(|regions| {
            regions
                .iter()
                .filter(|region| !region.bytes.is_empty())
                .map(|region| locate(buffers, region))
                .collect::<Vec<_>>()
        });
        step.follows_barrier = reads.iter().chain(&writes).any(|bytes| written.overlap(bytes).is_some())
            || writes.iter().any(|bytes| read.overlap(bytes).is_some());
        if step.follows_barrier {
            (read, written) = Default::default();
        }
        reads.into_iter().for_each(|bytes| read.insert(bytes));
        writes.into_iter().for_each(|bytes| written.insert(bytes));
    }
}
