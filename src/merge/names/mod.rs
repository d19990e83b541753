//! Finding the tensors of the base, and the rows of them, that an adapter's name refers to.

mod rules;
mod tables;

use std::collections::HashMap;

pub use rules::{Rule, is_number};
pub use tables::embedded;

use super::factor::matrix_shape;
use super::placement::Band;
use crate::error::{Result, invalid};
use crate::limits;
use rules::{Alias, Fraction, NUMBER, Relation};

/// What `torch.compile` puts in the name of each module that it wraps.
pub const COMPILED: &str = "_orig_mod";

/// A tensor of the base, or some of its rows, that an adapter's tensor stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Target<'a> {
    pub tensor: &'a str,
    pub band: Option<Band>,
    /// The rows and columns of the tensor that was trained, or of its transpose if `is_transposed`.
    pub shape: [usize; 2],
    pub is_transposed: bool,
    /// Whether the tensor's first axis counts experts.
    pub is_stacked: bool,
}

struct Known {
    name: String,
    /// An index into the list of tensors.
    tensor: usize,
    relation: Relation,
}

/// The base's tensors under every name that an adapter may have for them.
pub struct Names<'a> {
    tensors: Vec<(&'a str, Vec<usize>)>,
    /// By the name with underscores for dots, as kohya writes it.
    known: HashMap<String, Vec<Known>>,
}

fn flatten(name: &str) -> String {
    name.replace('.', "_")
}

impl<'a> Names<'a> {
    /// For adapters that name tensors as a trainer does. `conversion` undoes the renaming of a converter.
    pub fn as_trained(tensors: Vec<(&'a str, Vec<usize>)>, conversion: &[&Rule], keeps_stored_names: bool) -> Self {
        let first_aliases = |name: &'a str| {
            // No model has so long a name, and each alias would be another copy of it.
            if name.len() > limits::NAME_BYTES {
                return Vec::new();
            }
            let mut aliases = vec![Alias::new(name)];
            aliases[0].words.retain(|&word| word != COMPILED);
            conversion.iter().for_each(|rule| rule.apply(&mut aliases));
            if !keeps_stored_names {
                aliases.remove(0);
            }
            aliases
        };
        let mut aliases: Vec<_> = tensors.iter().map(|tensor| first_aliases(tensor.0)).collect();
        tables::apply_families(&mut aliases);
        Self::new(tensors, aliases)
    }

    /// For adapters that were converted along with the base, and so have its names.
    pub fn as_stored(tensors: Vec<(&'a str, Vec<usize>)>) -> Self {
        let aliases = |(name, shape): &(&'a str, Vec<usize>)| {
            let mut alias = Alias::new(name);
            if shape.len() == 3 {
                alias.words.insert(alias.words.len().saturating_sub(2), NUMBER);
            }
            vec![alias]
        };
        let aliases = tensors.iter().map(aliases).collect();
        Self::new(tensors, aliases)
    }

    fn new(tensors: Vec<(&'a str, Vec<usize>)>, aliases: Vec<Vec<Alias>>) -> Self {
        let mut known = HashMap::<_, Vec<_>>::new();
        for (tensor, aliases) in aliases.into_iter().enumerate() {
            for Alias { words, relation } in aliases {
                known.entry(words.join("_")).or_default().push(Known { name: words.join("."), tensor, relation });
            }
        }
        Self { tensors, known }
    }

    /// Where the rows of the trained tensor `name` are, in their order; or nothing. `key` is for messages.
    pub fn find(&self, name: &str, key: &str) -> Result<Vec<Target<'a>>> {
        let mut targets: Vec<_> = self.search(name).into_iter().flat_map(|known| self.targets(known, None)).collect();
        if targets.is_empty()
            && let Some((stack, expert)) = without_last_number(name)
        {
            targets.extend(self.search(&stack).into_iter().flat_map(|known| self.targets(known, Some(expert))));
        }
        let first_row = |target: &Target| target.band.as_ref().map_or(0, |band| band.first_trained_row);
        targets.sort_by_key(|target| (first_row(target), target.tensor));
        targets.dedup();

        let mut covered = 0;
        for (index, target) in targets.iter().enumerate() {
            if index > 0 && (first_row(target) < covered || target.band.is_none()) {
                let (one, other) = (targets[index - 1].tensor, target.tensor);
                return Err(invalid!("{key:?} is ambiguous: it fits both {one:?} and {other:?}"));
            }
            covered += target.band.as_ref().map_or(target.shape[0], |band| band.rows.len());
        }
        let is_whole = targets.iter().all(|target| target.shape[0] == covered);
        Ok(if is_whole { targets } else { Vec::new() })
    }

    /// The aliases that are `name`; or else those that it becomes under another prefix.
    fn search(&self, name: &str) -> Vec<&Known> {
        let alike = |name: &str| self.known.get(&flatten(name)).into_iter().flatten();
        let exact: Vec<_> = alike(name).filter(|known| known.name == name).collect();
        if !exact.is_empty() {
            return exact;
        }
        // A module's name without dots has been flattened, and cannot be split again.
        let is_flattened = name.matches('.').count() == 1;
        let mut found = Vec::new();
        for prefixes in tables::PREFIXES.iter() {
            for rest in prefixes.adapter.iter().filter_map(|prefix| name.strip_prefix(prefix)) {
                for wanted in prefixes.base.iter().map(|prefix| format!("{prefix}{rest}")) {
                    found.extend(alike(&wanted).filter(|known| is_flattened || known.name == wanted));
                }
            }
        }
        found
    }

    fn targets(&self, known: &Known, expert: Option<usize>) -> Vec<Target<'a>> {
        let (tensor, shape) = &self.tensors[known.tensor];
        let (start, [rows, columns]) = match (expert, &shape[..]) {
            (None, _) => (0, matrix_shape(shape)),
            (Some(expert), &[experts, rows, columns]) if expert < experts => (expert * rows, [rows, columns]),
            _ => return Vec::new(),
        };
        let (is_transposed, is_stacked) = (known.relation == Relation::Transposed, expert.is_some());
        let target = |from: usize, count: usize, first_trained_row: usize, trained_rows: usize| {
            let is_all = !is_stacked && count == rows && count == trained_rows;
            let band = Band { rows: start + from..start + from + count, first_trained_row, trained_rows };
            let band = (!is_all).then_some(band);
            Target { tensor, band, shape: [trained_rows, columns], is_transposed, is_stacked }
        };
        match known.relation {
            Relation::Same | Relation::Transposed => vec![target(0, rows, 0, rows)],
            _ if columns == 0 => Vec::new(),
            Relation::Within(Fraction { start, end, of }) if rows.is_multiple_of(of) => {
                let (unit, count) = (rows / of, rows / of * (end - start));
                vec![target(start * unit, count, 0, count)]
            }
            Relation::Around(Fraction { start, end, of }) if rows.is_multiple_of(end - start) => {
                let unit = rows / (end - start);
                vec![target(0, rows, start * unit, of * unit)]
            }
            Relation::HalvesSwapped if rows.is_multiple_of(2) => {
                let half = rows / 2;
                vec![target(half, half, 0, rows), target(0, half, half, rows)]
            }
            _ => Vec::new(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name, name).is_ok_and(|targets| !targets.is_empty())
    }

    /// Whether the base has a weight for `module`, or for a module that holds it.
    pub fn is_within_a_layer(&self, module: &str) -> bool {
        let mut enclosing = std::iter::successors(Some(module), |inner| Some(inner.rsplit_once('.')?.0));
        enclosing.any(|module| self.has(&format!("{module}.weight")))
    }
}

/// The name that a stack would have if `name` were one expert of it, and the index of that expert.
fn without_last_number(name: &str) -> Option<(String, usize)> {
    let mut words: Vec<_> = name.split('.').collect();
    let last = words.iter().rposition(|word| is_number(word))?;
    let expert = std::mem::replace(&mut words[last], NUMBER).parse().ok()?;
    Some((words.join("."), expert))
}
