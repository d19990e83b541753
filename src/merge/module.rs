//! Making sense of the tensors that an adapter holds for one module.

use indexmap::IndexMap;

use super::delta::{Delta, Magnitude, Matrix, Replacement, Update};
use super::factor::Factor;
use super::keys::{self, Parameter, Part};
use super::peft::Config;
use crate::error::{Result, invalid};

const PEFT_PREFIX: &str = "base_model.model.";

pub struct Module {
    name: String,
    /// The tensors that have not yet been put to use.
    parts: IndexMap<Part, Factor>,
}

/// What a module does to its weight or its bias.
pub enum Edit {
    Replace(Replacement),
    Update(Box<Update>),
}

impl Edit {
    /// A key that stands for it in messages.
    pub fn key(&self) -> &str {
        match self {
            Self::Replace(replacement) => &replacement.values.key,
            Self::Update(update) => &update.delta.factors()[0].key,
        }
    }
}

impl Module {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), parts: IndexMap::new() }
    }

    pub fn insert(&mut self, part: Part, factor: Factor) -> Result<()> {
        let key = factor.key.clone();
        match self.parts.insert(part, factor) {
            Some(other) => Err(invalid!("{:?} and {key:?} are the same part of one module", other.key)),
            None => Ok(()),
        }
    }

    pub fn is_peft(&self) -> bool {
        self.name.starts_with(PEFT_PREFIX)
    }

    /// Its name without PEFT's prefix.
    pub fn path(&self) -> &str {
        self.name.strip_prefix(PEFT_PREFIX).unwrap_or(&self.name)
    }

    pub fn has(&self, part: Part) -> bool {
        self.parts.contains_key(&part)
    }

    pub fn has_factors(&self) -> bool {
        self.parts.keys().any(|part| !matches!(part, Part::Difference(_) | Part::Replacement(_)))
    }

    /// Every edit that its tensors describe. `is_transposed` says that the weight is stored `[in, out]`.
    pub fn edits(
        mut self,
        config: Option<&Config>,
        strength: f64,
        is_transposed: bool,
    ) -> Result<Vec<(Parameter, Edit)>> {
        let added = |values, scale| {
            Edit::Update(Box::new(Update {
                delta: Delta::Plain(Matrix::Full(values)),
                scale,
                strength,
                magnitude: None,
            }))
        };
        let is_transposed = is_transposed || self.has(Part::EmbeddingDown);
        let mut edits = Vec::new();
        if let Some(delta) = self.delta(config.is_some() || self.is_peft())? {
            let (scale, magnitude) = (self.scale(&delta, config)?, self.magnitude(is_transposed)?);
            let delta = if is_transposed { delta.transposed()? } else { delta };
            edits.push((Parameter::Weight, Edit::Update(Box::new(Update { delta, scale, strength, magnitude }))));
            edits.extend(self.take(Part::UpBias).map(|bias| (Parameter::Bias, added(bias, scale))));
        }
        for parameter in [Parameter::Weight, Parameter::Bias] {
            let replacement = self.take(Part::Replacement(parameter));
            edits.extend(replacement.map(|values| (parameter, Edit::Replace(Replacement { values, strength }))));
            edits.extend(self.take(Part::Difference(parameter)).map(|values| (parameter, added(values, 1.0))));
        }
        match self.parts.first() {
            Some((_, unused)) => Err(invalid!("{:?} is unpaired: it goes with no other key of its module", unused.key)),
            None => Ok(edits),
        }
    }

    fn take(&mut self, part: Part) -> Option<Factor> {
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
                return Err(invalid!("the halves of {:?} make {:?} and {:?}", self.name, a.shape(), b.shape()));
            }
            return Ok(Some(Delta::Hadamard([a, b])));
        }
        let pair = self.pair(|module, n| match module.take(KronFull(n)) {
            Some(full) => Ok(Some(Matrix::Full(full))),
            None => module.product(KronLeft(n), Some(KronCore(n)), KronRight(n)),
        });
        Ok(pair?.map(|pair| match pair {
            // For a full Conv1d factor, PEFT broadcasts w1 along the wrong axes, and trains with the result.
            [w1, Matrix::Full(w2)] if is_peft && w2.stored_shape().len() == 3 => {
                let kernel = w2.stored_shape()[2];
                Delta::Kronecker([Matrix::Full(w2), w1], kernel)
            }
            pair => Delta::Kronecker(pair, 1),
        }))
    }

    fn scale(&mut self, delta: &Delta, config: Option<&Config>) -> Result<f64> {
        let scale = match (config, self.take(Part::Alpha)) {
            (Some(_), Some(alpha)) => {
                return Err(invalid!("{:?} and the adapter's config both give a scale", alpha.key));
            }
            (Some(config), None) => {
                let stated = config.rank.of(self.path());
                if let Some(rank) = delta.rank().filter(|&rank| rank as f64 != stated) {
                    return Err(invalid!("{:?} has rank {rank}, but the adapter's config says {stated}", self.name));
                }
                config.scale(self.path())
            }
            (None, Some(alpha)) if alpha.shape() != [1, 1] => {
                return Err(invalid!("{} must be one number", alpha.describe()));
            }
            (None, Some(alpha)) => match (alpha.pick(0..1)?.to_f64()[0], delta.rank()) {
                // As in LyCORIS, an alpha of 0 means the rank, and a LoKr of two full factors ignores it.
                (0.0, _) | (_, None) => 1.0,
                (alpha, Some(rank)) => alpha / rank as f64,
            },
            (None, None) => 1.0,
        };
        match scale.is_finite() {
            true => Ok(scale),
            false => Err(invalid!("the alpha and rank of {:?} give a scale of {scale}", self.name)),
        }
    }

    fn magnitude(&mut self, is_transposed: bool) -> Result<Option<Magnitude>> {
        let (values, is_per_output, eps) = if let Some(values) = self.take(Part::Magnitude) {
            (values, true, 0.0)
        } else if let Some(values) = self.take(Part::DoraScale) {
            let is_per_output = values.shape()[1] == 1;
            (values, is_per_output, f32::EPSILON)
        } else {
            return Ok(None);
        };
        if values.stored_shape().iter().filter(|&&size| size > 1).count() > 1 {
            return Err(invalid!("{} must have only one long axis", values.describe()));
        }
        Ok(Some(Magnitude { values: values.into_column(), is_per_row: is_per_output != is_transposed, eps }))
    }
}
