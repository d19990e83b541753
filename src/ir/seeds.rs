//! Seeds for the random nodes that have none.

use std::collections::HashSet;

use super::Ir;
use crate::ops::{Op, Work};

impl Ir {
    /// Gives each random node with no seed the lowest that no other node has, so that no two draw the same numbers.
    pub(super) fn assign_seeds(&mut self) {
        let randoms = self.dag.node_weights_mut().filter_map(|node| match &mut node.work {
            Work::Compute(Op::Random(random)) => Some(random),
            _ => None,
        });
        let (seeded, unseeded): (Vec<_>, Vec<_>) = randoms.partition(|random| random.is_seeded);
        let taken: HashSet<u64> = seeded.iter().map(|random| random.seed).collect();
        let free = (0..).filter(|seed| !taken.contains(seed));
        for (random, seed) in unseeded.into_iter().zip(free) {
            random.seed = seed;
        }
    }
}
