//! Places intermediates in the arena, so that values whose live ranges do not overlap share bytes.
//!
//! Live ranges are counted in levels. A barrier stands between levels anyway, so reuse never adds one.

use std::collections::{BTreeMap, BTreeSet};

use range_alloc::RangeAllocator;

use super::Plan;
use super::storage::Placement;

/// Every value starts on a multiple of this, which suits any vector load.
const ALIGNMENT: u64 = 256;
/// Placing by rank is quadratic, so it is only tried up to this many values.
const MAX_RANKED_VALUES: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct LiveRange {
    buffer: usize,
    bytes: u64,
    first: usize,
    last: usize,
}

pub fn place(plan: &mut Plan, levels: &[usize], max_allocation: u64) {
    let ranges = live_ranges(plan, levels);
    // The arenas are planned as one range, in which no value may cross a multiple of this.
    let arena_bytes = max_allocation.next_multiple_of(ALIGNMENT);
    let end = |offsets: &Vec<u64>| ranges.iter().zip(offsets).map(|(range, offset)| offset + range.bytes).max();
    let mut offsets = in_order_of_start(&ranges, arena_bytes);
    if ranges.len() <= MAX_RANKED_VALUES {
        // No one order is best for every graph.
        let ranks: [fn(&LiveRange) -> u64; 2] =
            [|range| range.bytes, |range| range.bytes * (range.last - range.first + 1) as u64];
        for rank in ranks {
            offsets = std::cmp::min_by_key(offsets, in_order_of_rank(&ranges, arena_bytes, rank), end);
        }
    }

    for (range, start) in ranges.iter().zip(offsets) {
        let (arena, offset) = ((start / arena_bytes) as usize, start % arena_bytes);
        plan.arenas.resize(plan.arenas.len().max(arena + 1), 0);
        plan.arenas[arena] = plan.arenas[arena].max(offset + range.bytes).min(max_allocation);
        plan.buffers[range.buffer].placement = Placement::Arena { arena, offset };
    }
    let mut live = 0;
    for (_, is_start, index) in events(&ranges) {
        live = if is_start { live + ranges[index].bytes } else { live - ranges[index].bytes };
        plan.peak_live_bytes = plan.peak_live_bytes.max(live);
    }
}

fn live_ranges(plan: &Plan, levels: &[usize]) -> Vec<LiveRange> {
    let mut ranges = BTreeMap::new();
    let regions = plan.steps.iter().zip(levels).flat_map(|(step, &level)| {
        step.dispatch.reads.iter().chain(&step.dispatch.writes).map(move |region| (region.buffer.0, level))
    });
    let outputs = plan.outputs.iter().map(|output| (output.buffer.0, levels.last().map_or(0, |&last| last)));
    for (buffer, level) in regions.chain(outputs) {
        let bytes = plan.buffers[buffer].bytes.next_multiple_of(ALIGNMENT);
        if matches!(plan.buffers[buffer].placement, Placement::Arena { .. }) && bytes > 0 {
            ranges.entry(buffer).or_insert(LiveRange { buffer, bytes, first: level, last: level }).last = level;
        }
    }
    ranges.into_values().collect()
}

/// Each start and end as (level, is a start, index), with a level's ends before the next one's starts.
fn events(ranges: &[LiveRange]) -> BTreeSet<(usize, bool, usize)> {
    let ends = |(index, range): (usize, &LiveRange)| [(range.first, true, index), (range.last + 1, false, index)];
    ranges.iter().enumerate().flat_map(ends).collect()
}

/// The first offset from `start` on at which `bytes` lie within one arena.
fn within_one_arena(start: u64, bytes: u64, arena_bytes: u64) -> u64 {
    if start % arena_bytes + bytes > arena_bytes { start.next_multiple_of(arena_bytes) } else { start }
}

/// Gives each value, from the highest `rank` down, the lowest place that is free for all its live range.
fn in_order_of_rank(ranges: &[LiveRange], arena_bytes: u64, rank: fn(&LiveRange) -> u64) -> Vec<u64> {
    let mut order: Vec<usize> = (0..ranges.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(rank(&ranges[index])));
    let (mut offsets, mut placed) = (vec![0; ranges.len()], Vec::<(u64, LiveRange)>::new());
    for index in order {
        let (range, mut offset) = (ranges[index], 0);
        for (start, other) in placed.iter().filter(|(_, other)| other.first <= range.last && range.first <= other.last)
        {
            if offset + range.bytes <= *start {
                break;
            }
            offset = within_one_arena(offset.max(start + other.bytes), range.bytes, arena_bytes);
        }
        offsets[index] = offset;
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, range));
    }
    offsets
}

/// Replays the starts and ends through a best-fit allocator for each arena.
fn in_order_of_start(ranges: &[LiveRange], arena_bytes: u64) -> Vec<u64> {
    let (mut offsets, mut arenas) = (vec![0; ranges.len()], Vec::<RangeAllocator<u64>>::new());
    for (_, is_start, index) in events(ranges) {
        let bytes = ranges[index].bytes;
        if !is_start {
            arenas[(offsets[index] / arena_bytes) as usize].free_range(offsets[index]..offsets[index] + bytes);
            continue;
        }
        offsets[index] = loop {
            if let Some(allocated) = arenas.iter_mut().find_map(|arena| arena.allocate_range(bytes).ok()) {
                break allocated.start;
            }
            let start = arenas.len() as u64 * arena_bytes;
            arenas.push(RangeAllocator::new(start..start + arena_bytes));
        };
    }
    offsets
}
