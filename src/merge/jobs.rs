//! Cutting a merge into pieces of bounded size, which can be done in any order.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::base::Base;
use super::matching::Recipes;
use super::output::layout::{FilePosition, Slot};
use super::recipe::{Recipe, Section};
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
    pub place: FilePosition,
}

/// Rows of a tensor that one run of a graph makes.
#[derive(Debug)]
pub struct Piece {
    /// The index of its recipe.
    pub tensor: usize,
    pub rows: Range<usize>,
    pub feeds: Arc<Feeds>,
    /// Whether to measure how much of its change is stored.
    pub is_measured: bool,
    pub place: FilePosition,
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
    /// Where the output has the scales of a recipe, by its index.
    pub scales: HashMap<usize, FilePosition>,
}

impl Jobs {
    /// Adds the jobs that fill every slot. `first` is the index that the first of `recipes` has in the whole merge.
    pub fn fill(&mut self, base: &Base, recipes: &Recipes, first: usize, slots: &[Slot]) -> Result<()> {
        let scaled =
            recipes.values().zip(first..).filter_map(|(recipe, tensor)| Some((recipe.scales()?.name.as_str(), tensor)));
        let scaled: HashMap<_, _> = scaled.collect();
        for slot in slots {
            match (recipes.get_full(slot.name).filter(|found| !found.2.is_copy()), base.source(slot.name)) {
                (Some((index, name, recipe)), _) => {
                    self.merge(first + index, recipe, slot.place)
                        .map_err(|error| error.context(format_args!("cannot merge {name:?}")))?;
                }
                (None, Some((_, Entry { file, range, .. }))) => {
                    self.copy(file.path(), range.start as u64..range.end as u64, slot.place);
                    self.scales.extend(scaled.get(slot.name).map(|&tensor| (tensor, slot.place)));
                }
                (None, None) => return Err(invalid!("the base has no tensor named {:?}", slot.name)),
            }
        }
        // File systems take one write to a file at a time, and this order alternates between the shards.
        self.batches.values_mut().for_each(|batch| batch.pieces.sort_by_key(|piece| piece.place.offset));
        Ok(())
    }

    pub fn copy(&mut self, path: &Path, bytes: Range<u64>, place: FilePosition) {
        let path = Arc::<Path>::from(path);
        self.transfers.extend(bytes.clone().step_by(COPY_BYTES as usize).map(|start| Transfer {
            path: path.clone(),
            bytes: start..bytes.end.min(start + COPY_BYTES),
            place: place.plus(start - bytes.start),
        }));
    }

    fn merge(&mut self, tensor: usize, recipe: &Recipe, place: FilePosition) -> Result<()> {
        let columns = recipe.matrix()[1];
        // Raising a scale changes every row under it.
        let can_copy = recipe.keeps_its_type() && recipe.gain == 1.0 && recipe.scales().is_none();
        for section in recipe.sections().iter().filter(|_| columns > 0) {
            if !section.rows.start.is_multiple_of(recipe.rows_in_whole_blocks()) {
                return Err(invalid!("an adapter's rows start or end inside one of its blocks"));
            }
            match &recipe.source {
                Some(source) if can_copy && !section.is_edited() => {
                    let bytes = recipe.source_bytes(source, &section.rows);
                    let place = place.plus(recipe.element.bytes(section.rows.start * columns));
                    self.copy(source.entry.file.path(), bytes.start as u64..bytes.end as u64, place);
                }
                _ => self.merge_section(tensor, recipe, section, place)?,
            }
        }
        Ok(())
    }

    fn merge_section(&mut self, tensor: usize, recipe: &Recipe, section: &Section, place: FilePosition) -> Result<()> {
        let (count, columns) = (section.rows.len(), recipe.matrix()[1]);
        // Pieces of one size share a graph, so a number that divides the rows is worth a few more pieces.
        let min = if section.is_row_wise() { (count * columns).div_ceil(PIECE_ELEMENTS) } else { 1 };
        let pieces = (min..2 * min).find(|&pieces| count.is_multiple_of(pieces)).unwrap_or(min);
        let step = count.div_ceil(pieces).next_multiple_of(recipe.rows_in_whole_blocks());
        let (is_measured, mut wired) = (recipe.is_measured(section), HashMap::new());
        for start in section.rows.clone().step_by(step) {
            let rows = start..section.rows.end.min(start + step);
            let sizes = (rows.len(), rows.end.min(recipe.source_rows()).saturating_sub(start));
            let (batch, feeds) = match wired.get(&sizes) {
                Some(known) => Clone::clone(known),
                None => {
                    let (graph, feeds) = wiring::wire(recipe, section, sizes.0, sizes.1)?;
                    let entry = self.batches.entry(graph.text().to_owned());
                    let batch = entry.index();
                    entry.or_insert(Batch { graph, pieces: Vec::new() });
                    wired.entry(sizes).or_insert((batch, Arc::new(feeds))).clone()
                }
            };
            let place = place.plus(recipe.element.bytes(start * columns));
            self.batches[batch].pieces.push(Piece { tensor, rows, feeds, is_measured, place });
        }
        Ok(())
    }
}
