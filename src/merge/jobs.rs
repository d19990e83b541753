//! Cutting a merge into pieces of bounded size, which can be done in any order.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::base::Base;
use super::factor::matrix_shape;
use super::layout::{Place, Slot};
use super::matching::Recipes;
use super::recipe::Recipe;
use super::wiring::{self, Feeds};
use crate::error::{Result, invalid};
use crate::graph::Graph;
use crate::io::Entry;

/// Enough to hide the cost of a submission, while many pieces at once still take little memory.
const PIECE_ELEMENTS: usize = 4 << 20;
const COPY_BYTES: u64 = 16 << 20;

/// Bytes that go to the output unchanged.
#[derive(Debug)]
pub struct Transfer {
    pub path: Arc<Path>,
    pub bytes: Range<u64>,
    pub place: Place,
}

/// Rows of a tensor that one run of a graph makes.
#[derive(Debug)]
pub struct Piece {
    /// The index of its recipe.
    pub tensor: usize,
    pub rows: Range<usize>,
    pub feeds: Arc<Feeds>,
    pub place: Place,
}

/// The pieces that share a graph.
#[derive(Debug)]
pub struct Batch {
    pub graph: Graph,
    pub pieces: Vec<Piece>,
}

#[derive(Debug, Default)]
pub struct Jobs {
    pub transfers: Vec<Transfer>,
    /// By the text of the graph.
    pub batches: IndexMap<String, Batch>,
}

impl Jobs {
    /// The jobs that fill every slot.
    pub fn new(base: &Base, recipes: &Recipes, slots: &[Slot]) -> Result<Self> {
        let mut jobs = Self::default();
        for slot in slots {
            match (recipes.get_full(slot.name).filter(|found| !found.2.is_copy()), base.source(slot.name)) {
                (Some((tensor, _, recipe)), _) => jobs.merge(tensor, recipe, slot.place)?,
                (None, Some(Entry { file, range, .. })) => {
                    jobs.copy(file.path(), range.start as u64..range.end as u64, slot.place)
                }
                (None, None) => return Err(invalid!("the base has no tensor named {:?}", slot.name)),
            }
        }
        // File systems take one write to a file at a time, and this order alternates between the shards.
        jobs.batches.values_mut().for_each(|batch| batch.pieces.sort_by_key(|piece| piece.place.offset));
        Ok(jobs)
    }

    pub fn copy(&mut self, path: &Path, bytes: Range<u64>, place: Place) {
        let path = Arc::<Path>::from(path);
        self.transfers.extend(bytes.clone().step_by(COPY_BYTES as usize).map(|start| Transfer {
            path: path.clone(),
            bytes: start..bytes.end.min(start + COPY_BYTES),
            place: place.plus(start - bytes.start),
        }));
    }

    fn merge(&mut self, tensor: usize, recipe: &Recipe, place: Place) -> Result<()> {
        let [rows, columns] = matrix_shape(&recipe.shape);
        if rows == 0 || columns == 0 {
            return Ok(());
        }
        // Pieces of one size share a graph, so a count that divides the rows is worth a few more pieces.
        let least = if recipe.is_row_wise() { (rows * columns).div_ceil(PIECE_ELEMENTS) } else { 1 };
        let step = rows.div_ceil((least..2 * least).find(|&count| rows.is_multiple_of(count)).unwrap_or(least));
        let mut wired = HashMap::new();
        for start in (0..rows).step_by(step) {
            let rows = start..rows.min(start + step);
            let sizes = (rows.len(), rows.end.min(recipe.source_rows()).saturating_sub(start));
            let (batch, feeds) = match wired.get(&sizes) {
                Some(known) => Clone::clone(known),
                None => {
                    let (graph, feeds) = wiring::wire(recipe, sizes.0, sizes.1)?;
                    let entry = self.batches.entry(graph.text().to_owned());
                    let batch = entry.index();
                    entry.or_insert(Batch { graph, pieces: Vec::new() });
                    wired.entry(sizes).or_insert((batch, Arc::new(feeds))).clone()
                }
            };
            let place = place.plus(recipe.dtype.bytes(start * columns));
            self.batches[batch].pieces.push(Piece { tensor, rows, feeds, place });
        }
        Ok(())
    }
}
