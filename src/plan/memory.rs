//! Places intermediates in the arena, so that values whose lives do not overlap share bytes.
//!
//! Lives are counted in levels. A barrier stands between levels anyway, so reuse never adds one.

use std::collections::{BTreeMap, BTreeSet};

use range_alloc::RangeAllocator;

use super::Plan;
use super::storage::Placement;

/// Every value starts on a multiple of this, which suits any vector load.
const ALIGNMENT: u64 = 256;
/// Placing by rank is quadratic, so it is only tried up to this many values.
const MOST_FOR_BEST_PACKING: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct Life {
    buffer: usize,
    bytes: u64,
    first: usize,
    last: usize,
}

pub fn place(plan: &mut Plan, levels: &[usize], max_allocation: u64) {
    let lives = lives(plan, levels);
    // The arenas are planned as one range, in which no value may cross a multiple of this.
    let arena_bytes = max_allocation.next_multiple_of(ALIGNMENT);
    let end = |offsets: &Vec<u64>| lives.iter().zip(offsets).map(|(life, offset)| offset + life.bytes).max();
    let mut offsets = in_order_of_birth(&lives, arena_bytes);
    if lives.len() <= MOST_FOR_BEST_PACKING {
        // No one order is best for every graph.
        let ranks: [fn(&Life) -> u64; 2] = [|life| life.bytes, |life| life.bytes * (life.last - life.first + 1) as u64];
        for rank in ranks {
            offsets = std::cmp::min_by_key(offsets, in_order_of_rank(&lives, arena_bytes, rank), end);
        }
    }

    for (life, start) in lives.iter().zip(offsets) {
        let (arena, offset) = ((start / arena_bytes) as usize, start % arena_bytes);
        plan.arenas.resize(plan.arenas.len().max(arena + 1), 0);
        plan.arenas[arena] = plan.arenas[arena].max(offset + life.bytes).min(max_allocation);
        plan.buffers[life.buffer].placement = Placement::Arena { arena, offset };
    }
    let mut live = 0;
    for (_, is_birth, index) in events(&lives) {
        live = if is_birth { live + lives[index].bytes } else { live - lives[index].bytes };
        plan.peak_live_bytes = plan.peak_live_bytes.max(live);
    }
}

fn lives(plan: &Plan, levels: &[usize]) -> Vec<Life> {
    let mut lives = BTreeMap::new();
    let regions = plan.steps.iter().zip(levels).flat_map(|(step, &level)| {
        step.dispatch.reads.iter().chain(&step.dispatch.writes).map(move |region| (region.buffer.0, level))
    });
    let outputs = plan.outputs.iter().map(|output| (output.buffer.0, levels.last().map_or(0, |&last| last)));
    for (buffer, level) in regions.chain(outputs) {
        let bytes = plan.buffers[buffer].bytes.next_multiple_of(ALIGNMENT);
        if matches!(plan.buffers[buffer].placement, Placement::Arena { .. }) && bytes > 0 {
            lives.entry(buffer).or_insert(Life { buffer, bytes, first: level, last: level }).last = level;
        }
    }
    lives.into_values().collect()
}

/// Each birth and death as (level, is a birth, index), with a level's deaths before the next one's births.
fn events(lives: &[Life]) -> BTreeSet<(usize, bool, usize)> {
    lives
        .iter()
        .enumerate()
        .flat_map(|(index, life)| [(life.first, true, index), (life.last + 1, false, index)])
        .collect()
}

/// The first offset from `start` on at which `bytes` lie within one arena.
fn within_one_arena(start: u64, bytes: u64, arena_bytes: u64) -> u64 {
    if start % arena_bytes + bytes > arena_bytes { start.next_multiple_of(arena_bytes) } else { start }
}

/// Gives each value, from the highest `rank` down, the lowest place that is free for all its life.
fn in_order_of_rank(lives: &[Life], arena_bytes: u64, rank: fn(&Life) -> u64) -> Vec<u64> {
    let mut order: Vec<usize> = (0..lives.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(rank(&lives[index])));
    let (mut offsets, mut placed) = (vec![0; lives.len()], Vec::<(u64, Life)>::new());
    for index in order {
        let (life, mut offset) = (lives[index], 0);
        for (start, other) in placed.iter().filter(|(_, other)| other.first <= life.last && life.first <= other.last) {
            if offset + life.bytes <= *start {
                break;
            }
            offset = within_one_arena(offset.max(start + other.bytes), life.bytes, arena_bytes);
        }
        offsets[index] = offset;
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, life));
    }
    offsets
}

/// Replays the births and deaths through a best-fit allocator for each arena.
fn in_order_of_birth(lives: &[Life], arena_bytes: u64) -> Vec<u64> {
    let (mut offsets, mut arenas) = (vec![0; lives.len()], Vec::<RangeAllocator<u64>>::new());
    for (_, is_birth, index) in events(lives) {
        let bytes = lives[index].bytes;
        if !is_birth {
            arenas[(offsets[index] / arena_bytes) as usize].free_range(offsets[index]..offsets[index] + bytes);
            continue;
        }
        offsets[index] = loop {
            if let Some(range) = arenas.iter_mut().find_map(|arena| arena.allocate_range(bytes).ok()) {
                break range.start;
            }
            let start = arenas.len() as u64 * arena_bytes;
            arenas.push(RangeAllocator::new(start..start + arena_bytes));
        };
    }
    offsets
}
