//! What planning hands to a run.

use std::collections::BTreeSet;

use super::MergeSummary;
use super::jobs::{Batch, Jobs};
use super::matching::Recipes;
use super::output::layout::OutputFile;
use super::rounding::Measurements;
use crate::error::{Result, invalid};
use crate::{Plan, Target};

/// The files of the output, and the work that fills them.
pub struct Schedule {
    pub files: Vec<OutputFile>,
    pub recipes: Recipes,
    pub jobs: Jobs,
    pub summary: MergeSummary,
}

impl Schedule {
    /// The summary of a run, unless a value was clipped, or became infinite.
    pub fn conclude(&self, measurements: Measurements) -> Result<MergeSummary> {
        match self.recipes.iter().zip(&measurements.tensors).find(|(_, measured)| measured.is_out_of_range) {
            Some(((name, recipe), _)) => {
                let error = invalid!("the merged values of {name:?} are too large for {}", recipe.element);
                Err(error.help("choose a dtype with a wider range, such as BF16"))
            }
            None => Ok(self.summary.clone().measured(&self.recipes, measurements)),
        }
    }

    /// The names of the tensors that `batch` makes.
    pub fn tensors(&self, batch: &Batch) -> Vec<&str> {
        let tensors: BTreeSet<_> = batch.pieces.iter().map(|piece| piece.tensor).collect();
        tensors.into_iter().filter_map(|tensor| Some(self.recipes.get_index(tensor)?.0.as_str())).collect()
    }

    /// The plan of each batch.
    pub fn plans(&self, target: &Target) -> Result<Vec<Plan>> {
        let plan = |batch: &Batch| {
            let plan = batch.graph.plan(target);
            plan.map_err(|error| error.context(format_args!("cannot merge {:?}", self.tensors(batch)[0])))
        };
        self.jobs.batches.values().map(plan).collect()
    }
}
