//! Kernel choice as data: a problem has candidates, each with an estimate, and a target's table may name another than
//! the best.

use std::fmt::Display;
use std::sync::Arc;

use crate::target::Caps;
use crate::target::problem::Problem;

/// A kernel that can solve a problem. It displays as its name in tables of tuned kernels.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<K> {
    pub kernel: K,
    /// Its time, over that of the kernel which was fastest for such problems on the devices that were timed.
    pub estimate: f64,
}

/// A choice that was made.
#[derive(Debug)]
pub struct Chosen {
    pub problem: Problem,
    pub kernel: String,
    /// Whether the target's table named it.
    pub is_tuned: bool,
    /// The other kernels, with the likeliest first, if the target asks for them.
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub alternatives: Vec<String>,
}

impl<K> Candidate<K> {
    /// The same kernel among those of another family, and `penalty` times as slow.
    pub fn among<L>(self, family: impl FnOnce(K) -> L, penalty: f64) -> Candidate<L> {
        Candidate { kernel: family(self.kernel), estimate: self.estimate * penalty }
    }
}

/// The penalty for a count, as of lanes or columns, that is not the `best`. It grows with each doubling between them.
pub fn detuning(count: usize, best: usize) -> f64 {
    const FOR_EACH_DOUBLING: f64 = 0.1;
    1.0 + FOR_EACH_DOUBLING * (count as f64 / best as f64).log2().abs()
}

/// Two kernels, of which the first is the faster if `first_is_best`.
pub fn either(first: &'static str, second: &'static str, first_is_best: bool) -> Vec<Candidate<&'static str>> {
    const SLOWER: f64 = 1.5;
    let candidate = |kernel, is_best| Candidate { kernel, estimate: if is_best { 1.0 } else { SLOWER } };
    vec![candidate(first, first_is_best), candidate(second, !first_is_best)]
}

/// The kernel that the target's table names, or else the one with the least estimate.
///
/// `for_tuners` gives more candidates, which take long to rank and are chosen only by name.
pub fn choose<K: Copy + Display>(
    caps: &Caps,
    problem: Problem,
    mut candidates: Vec<Candidate<K>>,
    for_tuners: impl FnOnce() -> Vec<Candidate<K>>,
) -> Option<(K, Arc<Chosen>)> {
    let by_estimate = |a: &Candidate<K>, b: &Candidate<K>| a.estimate.total_cmp(&b.estimate);
    let (best, wanted) = (candidates.iter().copied().min_by(by_estimate)?.kernel, caps.tuned.get(&problem));
    if wanted.is_some() || caps.tuned.lists_alternatives {
        candidates.extend(for_tuners());
        candidates.sort_by(by_estimate);
    }
    let kernels = || candidates.iter().map(|candidate| candidate.kernel);
    let tuned = wanted.and_then(|name| kernels().find(|kernel| kernel.to_string() == name));
    let kernel = tuned.unwrap_or(best);
    let mut chosen =
        Chosen { problem, kernel: kernel.to_string(), is_tuned: tuned.is_some(), alternatives: Vec::new() };
    if caps.tuned.lists_alternatives {
        let names = indexmap::IndexSet::<_>::from_iter(kernels().map(|kernel| kernel.to_string()));
        chosen.alternatives = names.into_iter().filter(|name| *name != chosen.kernel).collect();
    }
    Some((kernel, Arc::new(chosen)))
}
