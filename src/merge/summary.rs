//! What a merge changes, and how much of that survives quantising.

use std::fmt;

use indexmap::IndexMap;

use super::base::Base;
use super::matching::Recipes;
use super::recipe::Recipe;
use crate::text;

/// A tensor that keeps less than this share of its change earns a warning.
const LOW_SHARE: f64 = 0.8;

/// Dot products of the intended change: with the stored one, and with itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survival {
    pub kept: f64,
    pub intended: f64,
}

impl Survival {
    pub fn add(&mut self, other: Self) {
        self.kept += other.kept;
        self.intended += other.intended;
    }

    fn share(self) -> Option<f64> {
        (self.intended > 0.0).then(|| self.kept / self.intended)
    }
}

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
    changes: Vec<(String, String)>,
    copied: usize,
    bytes: u64,
    kept_share: Option<f64>,
    warnings: Vec<String>,
}

impl MergeSummary {
    pub(super) fn new(base: &Base, recipes: &Recipes, bytes: u64, warnings: Vec<String>) -> Self {
        let changes =
            recipes.iter().map(|(name, recipe)| (name.clone(), describe(recipe, !base.entries.contains_key(name))));
        let copied = base.entries.keys().filter(|&name| !recipes.contains_key(name)).count();
        Self { changes: changes.collect(), copied, bytes, kept_share: None, warnings }
    }

    /// Adds what a run measured for each recipe.
    pub(super) fn measured(mut self, survival: &[Survival]) -> Self {
        let mut total = Survival::default();
        survival.iter().for_each(|&tensor| total.add(tensor));
        let shares = survival.iter().zip(&self.changes).filter_map(|(tensor, (name, _))| Some((tensor.share()?, name)));
        let low: Vec<_> = shares.filter(|tensor| tensor.0 < LOW_SHARE).collect();
        if let Some((share, name)) = low.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            self.warnings.push(format!(
                "requantising erased much of the adapter in {}: {name} kept only {:.0}% of its change; \
                 a finer --dtype, such as Q8_0 or F16, keeps more",
                text::counted(low.len(), "tensor"),
                100.0 * share.max(0.0),
            ));
        }
        Self { kept_share: total.share(), ..self }
    }

    /// The names of the tensors that are merged, replaced, converted or added.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|(name, _)| name.as_str())
    }

    /// How many tensors are copied byte for byte.
    pub fn copied(&self) -> usize {
        self.copied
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

fn describe(recipe: &Recipe, is_new: bool) -> String {
    let start = match (&recipe.source, &recipe.replacement) {
        (None, _) => Some("added"),
        _ if is_new => Some("untied from the embedding"),
        (_, Some(_)) if recipe.has_grown() => Some("replaced with more rows"),
        (_, Some(_)) => Some("replaced"),
        _ => recipe.updates.is_empty().then_some("converted"),
    };
    let steps: Vec<_> = start.into_iter().chain(recipe.updates.iter().map(|update| update.kind())).collect();
    match &recipe.source {
        Some((_, old)) if *old != recipe.dtype => format!("{}, {old} to {}", steps.join(" + "), recipe.dtype),
        _ => format!("{}, {}", steps.join(" + "), recipe.dtype),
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
        let mut families = IndexMap::<_, Vec<&str>>::new();
        self.changes.iter().for_each(|(name, change)| families.entry((family(name), change)).or_default().push(name));
        families.sort_keys();
        let width = self.changes.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(72);
        for ((family, change), names) in &families {
            let name = text::printable(if let [only] = names[..] { only } else { family });
            write!(f, "\n{:>6}  {name:width$}  {change}", names.len())?;
        }
        match self.kept_share {
            Some(share) => {
                write!(f, "\nthe quantised tensors kept {:.0}% of the adapters' change", 100.0 * share.max(0.0))
            }
            None => Ok(()),
        }
    }
}
