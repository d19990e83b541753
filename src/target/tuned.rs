//! A target's table of tuned kernels.

use std::hash::{Hash, Hasher};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::problem::Problem;

/// An entry serves a class of problems: those that differ from its own only in sizes, each by this ratio or by one.
const MAX_RATIO: f64 = 1.25;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TunedKernels {
    /// By name, so that a kernel which a later release lacks is simply never chosen.
    pub kernels: IndexMap<Problem, String>,
    /// For a tuner: whether plans list the kernels that they could have had.
    #[serde(skip)]
    pub lists_alternatives: bool,
}

impl Hash for TunedKernels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kernels.as_slice().hash(state);
    }
}

impl TunedKernels {
    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    /// The kernel of the nearest entry whose class has `problem`.
    pub fn get(&self, problem: &Problem) -> Option<&str> {
        let classes = self.kernels.iter().filter_map(|(entry, kernel)| Some((distance(entry, problem)?, kernel)));
        let nearest = || classes.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, kernel)| kernel);
        self.kernels.get(problem).or_else(nearest).map(String::as_str)
    }
}

/// The product of the ratios of their sizes, if `problem` is in the class of `entry`.
fn distance(entry: &Problem, problem: &Problem) -> Option<f64> {
    let ((form, sizes), (other_form, other_sizes)) = (entry.without_sizes(), problem.without_sizes());
    let ratio = |(a, b): (usize, usize)| {
        let ratio = a.max(b).max(1) as f64 / a.min(b).max(1) as f64;
        // A single row or batch is a case of its own.
        (ratio <= MAX_RATIO || (a.abs_diff(b) == 1 && a.min(b) > 1)).then_some(ratio)
    };
    if form == other_form { sizes.into_iter().zip(other_sizes).map(ratio).product() } else { None }
}
