//! Sorts steps into levels, within which none depends on another, so that a level needs one barrier.

use super::Step;
use super::storage::{Buffer, owner};

/// Moving a step earlier keeps its result alive for longer. Once this much has been written, a
/// barrier costs nothing beside the work, and later steps are no longer moved ahead of it.
const MAX_HOISTED_BYTES: u64 = 32 << 20;
/// A step that writes no more than this may still run beside that work.
const MAX_SMALL_BYTES: u64 = 1 << 20;

/// Sorts `steps`, which must be in a valid order already, and returns the level of each.
pub fn order(steps: &mut Vec<Step>, buffers: &[Buffer]) -> Vec<usize> {
    // For each buffer, the first level that may read it, and the first that may write it.
    let (mut readable, mut writable) = (vec![0; buffers.len()], vec![0; buffers.len()]);
    let (mut floor, mut top, mut written) = (0_usize, 0, 0);
    let mut levelled: Vec<(usize, Step)> = Vec::with_capacity(steps.len());
    for step in steps.drain(..) {
        let reads = || step.dispatch.reads.iter().map(|region| owner(buffers, region.buffer).0);
        let writes = || step.dispatch.writes.iter().map(|region| owner(buffers, region.buffer).0);
        let exclusive_writes = || step.dispatch.exclusive_writes().map(|region| owner(buffers, region.buffer).0);
        // That of the step which writes the rest of this one's output.
        let shared_level = step.dispatch.shared_output.map(|output| writable[owner(buffers, output).0] - 1);
        if written > MAX_HOISTED_BYTES && shared_level.is_none() {
            (floor, written) = (top + 1, 0);
        }
        let bytes: u64 = exclusive_writes().map(|write| buffers[write].bytes).sum();
        let earliest = if bytes <= MAX_SMALL_BYTES { floor.saturating_sub(1) } else { floor };
        let waits = reads().map(|read| readable[read]).chain(exclusive_writes().map(|write| writable[write]));
        let level = waits.chain(shared_level).fold(earliest, usize::max);
        reads().for_each(|read| writable[read] = writable[read].max(level + 1));
        writes().for_each(|write| (readable[write], writable[write]) = (level + 1, level + 1));
        written += bytes;
        top = top.max(level);
        levelled.push((level, step));
    }
    levelled.sort_by_key(|&(level, _)| level);
    let levels;
    (levels, *steps) = levelled.into_iter().unzip();
    levels
}
