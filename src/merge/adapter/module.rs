//! Making sense of the tensors that an adapter holds for one module.

use indexmap::IndexMap;

use super::keys::{self, PEFT_PREFIX, Parameter, Part};
use super::{Adapter, Scaling, peft};
use crate::error::{Result, invalid};
use crate::merge::delta::{Delta, Edit, Magnitude, Matrix, Replacement, Update};
use crate::merge::factor::Factor;
use crate::merge::placement::Placement;

#[derive(Clone)]
pub struct Module {
    /// Its name without PEFT's prefix.
    pub path: String,
    /// The same before the user's renames, which is what a config's patterns match.
    pub trained_path: String,
    /// The name of its weight, if that is not the usual one.
    pub weight: Option<String>,
    pub is_peft: bool,
    /// The tensors that have not yet been put to use.
    pub(super) parts: IndexMap<Part, Factor>,
}

impl Module {
    pub fn new(name: &str, trained_name: &str) -> Self {
        let [path, trained_path] = [name, trained_name].map(|name| name.replacen(PEFT_PREFIX, "", 1));
        Self { path, trained_path, weight: None, is_peft: trained_name.contains(PEFT_PREFIX), parts: IndexMap::new() }
    }

    pub fn insert(&mut self, part: Part, factor: Factor) -> Result<()> {
        let key = factor.key.clone();
        match self.parts.insert(part, factor) {
            Some(other) => Err(invalid!("{:?} and {key:?} are the same part of one module", other.key)),
            None => Ok(()),
        }
    }

    /// The name of its weight or its bias.
    pub fn tensor(&self, parameter: Parameter) -> String {
        match parameter {
            Parameter::Weight => self.weight.clone().unwrap_or_else(|| format!("{}.weight", self.path)),
            Parameter::Bias => format!("{}.bias", self.path),
        }
    }

    pub fn get(&self, part: Part) -> Option<&Factor> {
        self.parts.get(&part)
    }

    pub fn has(&self, part: Part) -> bool {
        self.parts.contains_key(&part)
    }

    pub fn has_factors(&self) -> bool {
        self.parts.keys().any(|part| !matches!(part, Part::Difference(_) | Part::Replacement(_)))
    }

    /// Every edit that its tensors describe. `is_transposed` says that the weight is stored `[in, out]`.
    pub fn take_edits(&mut self, adapter: &Adapter, is_transposed: bool) -> Result<Vec<(Parameter, Edit)>> {
        let strength = adapter.strength;
        let update = |delta, scale, magnitude| {
            Edit::Update(Box::new(Update { delta, scale, strength, magnitude, placement: Placement::default() }))
        };
        let added = |values, scale| update(Delta::Plain(Matrix::Full(values)), scale, None);
        let replaced =
            |values| Edit::Replace(Box::new(Replacement { values, strength, placement: Placement::default() }));
        let is_transposed = is_transposed || self.has(Part::EmbeddingDown);
        let scaling = adapter.settings.scaling(&self.trained_path);
        let mut edits = Vec::new();
        if let Some(delta) = self.delta(self.is_peft || matches!(scaling, Scaling::Stated { .. }))? {
            let scale = self.scale(&delta, scaling)?;
            let edit = update(delta, scale, self.magnitude()?);
            edits.push((Parameter::Weight, if is_transposed { edit.transposed()? } else { edit }));
            edits.extend(self.take(Part::UpBias).map(|bias| (Parameter::Bias, added(bias, scale))));
        }
        for parameter in [Parameter::Weight, Parameter::Bias] {
            edits.extend(self.take(Part::Replacement(parameter)).map(|values| (parameter, replaced(values))));
            edits.extend(self.take(Part::Difference(parameter)).map(|values| (parameter, added(values, 1.0))));
        }
        match self.parts.first() {
            Some((_, unused)) => Err(invalid!("{:?} is unpaired: it goes with no other key of its module", unused.key)),
            None => Ok(edits),
        }
    }

    pub fn take(&mut self, part: Part) -> Option<Factor> {
        self.parts.shift_remove(&part)
    }

    /// The product of two parts, if either is there.
    fn product(&mut self, left: Part, core: Option<Part>, right: Part) -> Result<Option<Matrix>> {
        let unpaired =
            |found: Factor, missing| invalid!("{:?} is unpaired: its {} is missing", found.key, keys::suffix(missing));
        match (self.take(left), self.take(right)) {
            (None, None) => Ok(None),
            (Some(found), None) => Err(unpaired(found, right)),
            (None, Some(found)) => Err(unpaired(found, left)),
            (Some(left_factor), Some(right_factor)) => {
                let core = core.and_then(|core| self.take(core));
                // Beside a core, LoHa and LoKr store their left factor as [rank, out].
                let left_factor =
                    if core.is_some() && left != Part::Up { left_factor.transposed() } else { left_factor };
                Matrix::product(left_factor, core, right_factor).map(Some)
            }
        }
    }

    /// Both matrices of a LoHa or LoKr, if either is there.
    fn pair(&mut self, matrix: impl Fn(&mut Self, usize) -> Result<Option<Matrix>>) -> Result<Option<[Matrix; 2]>> {
        match [matrix(self, 0)?, matrix(self, 1)?] {
            [Some(first), Some(second)] => Ok(Some([first, second])),
            [None, None] => Ok(None),
            [Some(only), None] | [None, Some(only)] => {
                Err(invalid!("{:?} is unpaired: it needs both a w1 and a w2", Delta::Plain(only).factors()[0].key))
            }
        }
    }

    fn delta(&mut self, is_peft: bool) -> Result<Option<Delta>> {
        use Part::*;
        for (left, core, right) in [(EmbeddingUp, None, EmbeddingDown), (Up, Some(Mid), Down)] {
            if let Some(matrix) = self.product(left, core, right)? {
                return Ok(Some(Delta::Plain(matrix)));
            }
        }
        if let Some([a, b]) = self.pair(|module, n| module.product(HadaLeft(n), Some(HadaCore(n)), HadaRight(n)))? {
            if a.shape() != b.shape() {
                return Err(invalid!("the halves of {:?} make {:?} and {:?}", self.path, a.shape(), b.shape()));
            }
            return Ok(Some(Delta::Hadamard([a, b])));
        }
        let pair = self.pair(|module, n| match module.take(KronFull(n)) {
            Some(full) => Ok(Some(Matrix::Full(full))),
            None => module.product(KronLeft(n), Some(KronCore(n)), KronRight(n)),
        });
        Ok(pair?.map(|pair| match pair {
            // For a full Conv1d factor, PEFT broadcasts w1 along the wrong axes, and trains with the result.
            [w1, Matrix::Full(w2)] if is_peft && w2.axes().len() == 3 => {
                let kernel = w2.axes()[2];
                Delta::Kronecker([Matrix::Full(w2), w1], kernel)
            }
            pair => Delta::Kronecker(pair, 1),
        }))
    }

    fn scale(&mut self, delta: &Delta, scaling: Scaling) -> Result<f64> {
        let saved_alpha = match self.take(Part::Alpha) {
            Some(alpha) if alpha.shape() != [1, 1] => return Err(invalid!("{} must be one number", alpha.describe())),
            Some(alpha) => Some((alpha.pick(0..1)?.to_f64()[0], alpha.key)),
            None => None,
        };
        let over_rank = |alpha: f64, is_rank_stabilised| match (alpha, delta.rank()) {
            // As in LyCORIS, an alpha of 0 means the rank, and a LoKr of two full factors ignores it.
            (0.0, _) | (_, None) => 1.0,
            (alpha, Some(rank)) => peft::scale(alpha, rank as f64, is_rank_stabilised),
        };
        let scale = match (scaling, saved_alpha) {
            (Scaling::Alpha { .. }, Some((alpha, _))) => over_rank(alpha, false),
            (Scaling::Alpha { default, is_rank_stabilised }, None) => over_rank(default, is_rank_stabilised),
            (Scaling::Stated { scale, rank: stated }, saved_alpha) => {
                if let Some((rank, stated)) = delta.rank().zip(stated).filter(|&(rank, stated)| rank as f64 != stated) {
                    return Err(invalid!("{:?} has rank {rank}, but the adapter's config says {stated}", self.path));
                }
                // An alpha may have been saved in BF16.
                let disagrees = |alpha: f64| (over_rank(alpha, false) - scale).abs() > scale.abs() / 128.0;
                if let Some((_, key)) = saved_alpha.filter(|alpha| disagrees(alpha.0)) {
                    return Err(invalid!("{key:?} and the adapter's config give different scales"));
                }
                scale
            }
        };
        match scale.is_finite() {
            true => Ok(scale),
            false => Err(invalid!("the alpha and rank of {:?} give a scale of {scale}", self.path)),
        }
    }

    fn magnitude(&mut self) -> Result<Option<Magnitude>> {
        let (values, is_per_row, eps) = if let Some(values) = self.take(Part::Magnitude) {
            (values, true, 0.0)
        } else if let Some(values) = self.take(Part::DoraScale) {
            let is_per_row = values.shape()[1] == 1;
            (values, is_per_row, f32::EPSILON)
        } else {
            return Ok(None);
        };
        if values.axes().iter().filter(|&&size| size > 1).count() > 1 {
            return Err(invalid!("{} must have only one long axis", values.describe()));
        }
        Ok(Some(Magnitude { values: values.into_column(), is_per_row, eps }))
    }
}
