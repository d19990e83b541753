//! From a request to a plan, through each copy of the model that the base holds.

use std::path::Path;

use super::adapter::Adapter;
use super::adapter::selection::Selection;
use super::base::Base;
use super::base::pipeline::{self, Copies};
use super::companions::{self, Merged};
use super::jobs::Jobs;
use super::matching::{self, Recipes};
use super::output::config;
use super::output::layout::{self, OutputFile};
use super::output::staging::Destination;
use super::schedule::Schedule;
use super::widening::{self, Misses};
use super::{Merge, MergeSummary, dtypes, summary, tied};
use crate::error::{Result, invalid};
use crate::text;

/// A request, with the files that it names opened.
pub struct Inputs {
    pub request: Merge,
    pub destination: Destination,
    copies: Copies,
    adapters: Vec<Adapter>,
    skipped: usize,
    warnings: Vec<String>,
}

/// A schedule as far as it has been made.
#[derive(Default)]
struct Draft {
    files: Vec<OutputFile>,
    recipes: Recipes,
    jobs: Jobs,
    merged: Merged,
    changes: Vec<(String, String)>,
    copied: usize,
    /// The bytes between the tensors of `files`, which are never written.
    padding: u64,
    warnings: Vec<String>,
}

/// What becomes of the tensors of one copy of the model.
struct Edits {
    recipes: Recipes,
    is_untied: bool,
}

impl Inputs {
    pub fn open(request: &Merge) -> Result<Self> {
        if request.adapters.is_empty() {
            return Err(invalid!("a merge needs at least one adapter"));
        }
        let is_an_adapter = |path: &Path| request.adapters.iter().any(|adapter| adapter.0 == path);
        if let Some(path) = request.alphas.keys().find(|path| !is_an_adapter(path)) {
            let error = invalid!("an alpha is stated for {}, which is not one of the adapters", path.display());
            return Err(error.help("spell the path as it is spelled for the adapter"));
        }
        let copies = pipeline::open(&request.base)?;
        let mut selection = Selection::new(&request.renames, &request.skips)?;
        let mut adapters = Vec::new();
        for (path, strength) in &request.adapters {
            adapters.push(Adapter::open(path, *strength, request.alphas.get(path).copied(), &mut selection)?);
        }
        let destination = Destination::new(&request.output, &copies.variants[0].1, &adapters)?;

        let ignoring = adapters.iter().filter(|adapter| adapter.ignores_stated_alpha);
        let warning =
            |path: &Path| format!("{} has a scale of its own, so the stated alpha is not used", path.display());
        let warnings = ignoring.map(|adapter| warning(&adapter.path)).chain(selection.warnings()).collect();
        Ok(Self { request: request.clone(), destination, copies, adapters, skipped: selection.skipped, warnings })
    }

    /// `misses` are the tensors whose types an earlier run found too narrow.
    pub fn schedule(&self, misses: &Misses) -> Result<Schedule> {
        let Self { request, copies, adapters, .. } = self;
        let mut draft = Draft { warnings: self.warnings.clone(), ..Draft::default() };
        let mut add = |base: &Base, label: &str, mut edits: Edits| {
            widening::settle_types(base, &mut edits.recipes, request.may_widen(), draft.recipes.len(), misses)?;
            draft.add(base, label, edits)
        };
        for (index, (variant, base)) in copies.variants.iter().enumerate() {
            let label = if index == 0 { String::new() } else { format!("{variant}:") };
            add(base, &label, edits(request, base, adapters)?)?;
        }
        for path in &copies.single_files {
            // One that the adapters do not fit may be another model, or this one under unknown names. It is left out.
            if let Some((base, edits)) = fitting(request, path, adapters) {
                add(&base, &format!("{}:", base.shards[0].name.display()), edits)?;
            }
        }
        if !draft.recipes.values().any(|recipe| recipe.is_edited()) {
            draft.warnings.push("the adapters change no tensor".to_owned());
        }
        if request.base.is_dir() {
            let left_out = companions::carry_over(&request.base, &draft.merged, &mut draft.files, &mut draft.jobs)?;
            if !left_out.is_empty() {
                let names = left_out.join(", ");
                draft.warnings.push(format!("not carried over, as they would not match the merged model: {names}"));
            }
        }
        draft.warnings.extend(widening_warning(&draft.recipes));
        draft.warnings.extend(self.destination.leftovers());

        let Draft { files, recipes, jobs, changes, copied, padding, warnings, .. } = draft;
        let bytes = files.iter().map(|file| file.bytes).sum::<u64>() - padding;
        let summary = MergeSummary { changes, copied, skipped: self.skipped, bytes, kept_share: None, warnings };
        Ok(Schedule { files, recipes, jobs, summary })
    }
}

fn widening_warning(recipes: &Recipes) -> Option<String> {
    let mut widened = recipes.iter().filter(|(_, recipe)| recipe.is_widened);
    let (name, recipe) = widened.next()?;
    let (tensors, element) = (text::counted(1 + widened.count(), "tensor"), recipe.element);
    Some(format!(
        "to keep the adapters' change, {tensors} got a wider type, such as {element} for {name:?}; \
         a program that narrows weights as it loads them will lose that change again"
    ))
}

fn edits(request: &Merge, base: &Base, adapters: &[Adapter]) -> Result<Edits> {
    let mut recipes = matching::recipes(base, adapters, request.trusts_layout)?;
    let is_untied = tied::untie_if_needed(base, &mut recipes)?;
    dtypes::choose(base, &mut recipes, request.dtype, request.converts_all)?;
    recipes.retain(|name, _| !base.is_borrowed(name));
    Ok(Edits { recipes, is_untied })
}

fn fitting(request: &Merge, path: &Path, adapters: &[Adapter]) -> Option<(Base, Edits)> {
    let base = Base::open_file(path).ok()?;
    let edits = edits(request, &base, adapters).ok()?;
    // Any file would fit an adapter that only adds a head.
    edits.recipes.keys().all(|name| base.entries.contains_key(name)).then_some((base, edits))
}

impl Draft {
    /// Adds the files of one copy of the model, whose tensors are told from those of others by `label`.
    fn add(&mut self, base: &Base, label: &str, Edits { recipes, is_untied }: Edits) -> Result<()> {
        let first_file = self.files.len();
        let slots = layout::add_shards(base, &recipes, &mut self.files)?;
        let data_bytes: u64 = self.files[first_file..].iter().map(|file| file.bytes - file.start.len() as u64).sum();
        self.padding += data_bytes - slots.iter().map(|slot| slot.bytes).sum::<u64>();
        self.jobs.fill(base, &recipes, self.recipes.len(), &slots)?;

        self.files.extend(config::updated_indexes(base, &slots)?);
        // Variants share one config.
        if label.is_empty() {
            self.files.extend(config::updated_config(base, &slots, &recipes, is_untied, &mut self.warnings));
        }
        self.merged.indexes.extend(base.shards.iter().filter_map(|shard| shard.index.clone()));
        for slot in &slots {
            if recipes.contains_key(slot.name) {
                self.merged.components.extend(slot.shard.name.parent().map(Path::to_owned));
            } else {
                self.copied += 1;
            }
        }
        for (name, recipe) in recipes {
            let change = summary::describe(&recipe, !base.entries.contains_key(&name));
            let name = format!("{label}{name}");
            if self.recipes.insert(name.clone(), recipe).is_some() {
                return Err(invalid!("the base holds two tensors named {name:?}"));
            }
            self.changes.push((name, change));
        }
        Ok(())
    }
}
