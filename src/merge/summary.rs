//! What a merge changes, and how much of that is left after rounding.

use std::fmt;

use indexmap::IndexMap;

use super::matching::Recipes;
use super::recipe::Recipe;
use super::rounding::{LOW_SHARE, Measurements, Projection};
use super::widening;
use crate::text;

/// What a merge changes. `Display` gives a table of it, without the warnings.
///
/// ```
/// # use graphrun::{Device, Merge, Tensor, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// # let [base, adapter, out] = ["base", "lora", "out"].map(|name| folder.path().join(format!("{name}.safetensors")));
/// # let ones = Tensor::from_f32(&[1, 2], &[1.0; 2])?;
/// # Tensors::new().with("fc.weight", ones.clone()).with("other.weight", ones.clone()).save(&base)?;
/// # Tensors::new().with("fc.diff", ones).save(&adapter)?;
/// let summary = Merge::new(base, out).adapter(adapter, 1.0).plan()?.run(&Device::open()?)?;
/// assert_eq!(summary.changed().collect::<Vec<_>>(), ["fc.weight"]);
/// assert_eq!((summary.copied(), summary.kept_share(), summary.warnings().len()), (1, None, 0));
/// assert!(summary.bytes() > 16 && summary.to_string().starts_with("1 tensor changed, 1 copied"));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MergeSummary {
    /// Each recipe's tensor, and what happens to it.
    pub(super) changes: Vec<(String, String)>,
    pub(super) copied: usize,
    pub(super) skipped: usize,
    pub(super) bytes: u64,
    pub(super) kept_share: Option<f64>,
    pub(super) warnings: Vec<String>,
}

impl MergeSummary {
    /// Adds what a run measured.
    pub(super) fn measured(mut self, recipes: &Recipes, Measurements { tensors, raised_scales }: Measurements) -> Self {
        let mut total = Projection::default();
        let quantised = tensors.iter().zip(recipes.values()).filter(|(_, recipe)| recipe.element.is_quantised());
        quantised.for_each(|(tensor, _)| total.add(tensor.projection));
        let shares =
            tensors.iter().zip(recipes).filter_map(|(tensor, recipe)| Some((tensor.projection.share()?, recipe)));
        let low: Vec<_> = shares.filter(|tensor| tensor.0 < LOW_SHARE).collect();
        let next_types = low.iter().filter_map(|(_, (_, recipe))| widening::wider_types(recipe.element).first());
        let finer = next_types.max_by_key(|dtype| dtype.bytes(1 << 10));
        if let Some(((share, (name, _)), finer)) = low.iter().min_by(|a, b| a.0.total_cmp(&b.0)).zip(finer) {
            self.warnings.push(format!(
                "rounding erased much of the adapter in {}: {name} kept only {:.0}% of its change; \
                 a finer dtype, such as {finer}, keeps more",
                text::counted(low.len(), "tensor"),
                100.0 * share.max(0.0),
            ));
        }
        if raised_scales > 0 {
            let tensors = text::counted(raised_scales, "tensor");
            self.warnings
                .push(format!("the scales of {tensors} were raised, as the merged values did not fit under them"));
        }
        Self { kept_share: total.share(), ..self }
    }

    /// The names of the tensors that are merged, replaced, converted or added.
    ///
    /// In a folder with several copies of the model, those of later copies start with a variant or a file, and a colon.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|(name, _)| name.as_str())
    }

    /// How many tensors are copied byte for byte.
    pub fn copied(&self) -> usize {
        self.copied
    }

    /// How many keys of the adapters were left out by [`Merge::skip`](crate::Merge::skip).
    pub fn skipped(&self) -> usize {
        self.skipped
    }

    /// The bytes to write, padding aside. This is the number that progress counts up to.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// After a run that quantised merged tensors, the share of the adapters' change that they still hold.
    pub fn kept_share(&self) -> Option<f64> {
        self.kept_share
    }

    /// What the user should know before relying on the output.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// What happens to a tensor, which `is_new` if the base does not store it.
pub fn describe(recipe: &Recipe, is_new: bool) -> String {
    let start = match (&recipe.source, recipe.replacements.is_empty()) {
        (None, _) if is_new => Some("added"),
        (None, _) => Some("replaced for other labels"),
        _ if is_new => Some("untied"),
        (_, false) if recipe.has_grown() => Some("replaced with more rows"),
        (_, false) => Some("replaced"),
        _ => (!recipe.is_edited()).then_some("converted"),
    };
    // Of the sections of a fused tensor, the one that changes most stands for all.
    let sections = recipe.sections().into_iter().map(|section| section.updates);
    let updates = sections.max_by_key(Vec::len).unwrap_or_default();
    let kinds = updates.iter().map(|update| update.kind());
    let steps: Vec<_> = start.into_iter().chain(kinds).chain((recipe.gain != 1.0).then_some("rescaled")).collect();
    match recipe.source.as_ref().map(|source| source.element) {
        Some(old) if old != recipe.element => format!("{}, {old} to {}", steps.join(" + "), recipe.element),
        _ => format!("{}, {}", steps.join(" + "), recipe.element),
    }
}

/// `name` with its layer numbers starred, so that all layers share a line.
fn family(name: &str) -> String {
    name.split('.').map(|word| if word.parse::<usize>().is_ok() { "*" } else { word }).collect::<Vec<_>>().join(".")
}

impl fmt::Display for MergeSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (changed, bytes) = (text::counted(self.changes.len(), "tensor"), text::bytes(self.bytes));
        write!(f, "{changed} changed, {} copied, {bytes} in all", self.copied)?;
        if self.skipped > 0 {
            write!(f, "; {} skipped", text::counted(self.skipped, "key"))?;
        }
        let mut families = IndexMap::<_, Vec<&str>>::new();
        self.changes.iter().for_each(|(name, change)| families.entry((family(name), change)).or_default().push(name));
        families.sort_keys();
        let width = self.changes.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(72);
        for ((family, change), names) in &families {
            let name = text::printable(if let [only] = names[..] { only } else { family });
            write!(f, "\n{:>6}  {name:width$}  {change}", names.len())?;
        }
        let Some(share) = self.kept_share else { return Ok(()) };
        write!(f, "\nthe quantised tensors kept {:.0}% of the adapters' change", 100.0 * share.max(0.0))
    }
}
