//! Everything that happens to one tensor, and the checks that it all fits.

use super::architecture::Conversion;
use super::base::Base;
use super::delta::{Delta, Matrix, Replacement, Update};
use super::factor::{Factor, matrix_shape};
use crate::error::{Result, invalid};
use crate::io::{Entry, Stored};
use crate::tensor::DType;

#[derive(Clone, Debug)]
pub struct Recipe {
    /// The values that it starts from, and their type. A new tensor has none.
    pub source: Option<(Entry, DType)>,
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub conversion: Conversion,
    /// Comes before every update, so that one adapter's saved copy of a layer cannot undo another's work.
    pub replacement: Option<Replacement>,
    pub updates: Vec<Update>,
}

impl Recipe {
    /// A recipe that so far leaves the tensor `name` as it is.
    pub fn keeping(base: &Base, name: &str) -> Result<Self> {
        let entry = base.source(name).ok_or_else(|| invalid!("the base has no tensor named {name:?}"))?;
        let dtype = match entry.stored {
            Stored::Native(dtype) if dtype.is_float() || (dtype.is_quantised() && entry.shape.len() > 1) => dtype,
            _ => {
                return Err(invalid!(
                    "{name:?} is {} {:?}, which graphrun cannot merge into",
                    entry.stored.name(),
                    entry.shape
                ));
            }
        };
        let conversion = base.architecture().map(|known| known.conversion(name, matrix_shape(&entry.shape)[0]));
        let (shape, conversion) = (entry.shape.clone(), conversion.transpose()?.unwrap_or_default());
        Ok(Self {
            source: Some((entry.clone(), dtype)),
            shape,
            dtype,
            conversion,
            replacement: None,
            updates: Vec::new(),
        })
    }

    /// A recipe for a tensor that the base lacks.
    pub fn adding(values: &Factor) -> Self {
        let (shape, dtype) = (values.stored_shape().to_vec(), values.dtype());
        Self { source: None, shape, dtype, conversion: Conversion::default(), replacement: None, updates: Vec::new() }
    }

    pub fn is_edited(&self) -> bool {
        self.replacement.is_some() || !self.updates.is_empty()
    }

    /// Whether the result is the source, byte for byte.
    pub fn is_copy(&self) -> bool {
        !self.is_edited() && self.source.as_ref().is_some_and(|source| source.1 == self.dtype)
    }

    pub fn source_rows(&self) -> usize {
        self.source.as_ref().map_or(0, |(entry, _)| matrix_shape(&entry.shape)[0])
    }

    pub fn has_grown(&self) -> bool {
        matrix_shape(&self.shape)[0] > self.source_rows()
    }

    pub fn replace(&mut self, name: &str, new: Replacement, may_grow: bool) -> Result<()> {
        let (shape, rows, own_rows) = (new.values.stored_shape(), new.values.shape()[0], self.source_rows());
        let misfit = invalid!("{} cannot replace {name:?}, whose shape is {:?}", new.values.describe(), self.shape);
        if shape.get(1..) != self.shape.get(1..) || rows < own_rows {
            return Err(misfit);
        }
        if rows > own_rows && !may_grow && !self.conversion.is_trimmed {
            return Err(
                misfit.help("a GGUF file's sizes are fixed by its metadata; merge into the safetensors checkpoint")
            );
        }
        if self.holds(&new.values) {
            return Ok(());
        }
        match &mut self.replacement {
            // Two moves towards the same values are one longer move.
            Some(old) if old.values == new.values => old.strength = 1.0 - (1.0 - old.strength) * (1.0 - new.strength),
            Some(_) => {
                return Err(invalid!(
                    "{:?} replaces {name:?}, which another adapter replaces differently",
                    new.values.key
                ));
            }
            None => {
                if may_grow {
                    self.shape = shape.to_vec();
                }
                self.replacement = Some(new);
            }
        }
        Ok(())
    }

    /// Whether the source already has these values, as it does when PEFT saves a layer that it did not train.
    fn holds(&self, values: &Factor) -> bool {
        let own = self.source.as_ref().and_then(|(entry, _)| Factor::new("", entry.tensor().ok()?).ok());
        self.conversion == Conversion::default() && own.is_some_and(|own| own == *values)
    }

    /// Checks that an update fits the tensor's final shape.
    pub fn check(&self, name: &str, update: &Update) -> Result<()> {
        let ([rows, columns], made) = (matrix_shape(&self.shape), update.delta.shape());
        let rows_fit = made[0] == rows || (made[0] > rows && self.conversion.is_trimmed);
        // Flattening would hide a 3x1 kernel that is meant for a 1x3 one.
        let kernel_fits = match &update.delta {
            Delta::Plain(Matrix::Full(factor) | Matrix::LowRank(_, factor)) => {
                let shape = factor.stored_shape();
                shape.len() <= 2 || shape.len() != self.shape.len() || shape[1..] == self.shape[1..]
            }
            _ => true,
        };
        if !rows_fit || made[1] != columns || !kernel_fits {
            let factors: Vec<_> = update.delta.factors().into_iter().map(Factor::describe).collect();
            return Err(invalid!("{} does not fit {name:?}, whose shape is {:?}", factors.join(" with "), self.shape));
        }
        let Some(magnitude) = &update.magnitude else { return Ok(()) };
        let needed = if magnitude.is_per_row { made[0] } else { self.shape.get(1).copied().unwrap_or(1) };
        if magnitude.values.shape()[0] != needed {
            return Err(invalid!(
                "{} does not fit {name:?}, whose shape is {:?}",
                magnitude.values.describe(),
                self.shape
            ));
        }
        if !magnitude.is_per_row && made[0] > rows {
            return Err(invalid!("{:?} takes norms over rows that were trimmed from {name:?}", magnitude.values.key));
        }
        Ok(())
    }

    /// Forgets the edits that a scale of 0 turns off, since even they would requantise the tensor.
    pub fn drop_idle_edits(&mut self) {
        self.updates.retain(|update| update.strength != 0.0);
        let are_added_rows_needed = self.has_grown() && !self.updates.is_empty();
        if !are_added_rows_needed && self.replacement.as_ref().is_some_and(|new| new.strength == 0.0) {
            self.replacement = None;
            if let Some((entry, _)) = &self.source {
                self.shape = entry.shape.clone();
            }
        }
    }

    /// Whether each row of the result depends on that row alone.
    pub fn is_row_wise(&self) -> bool {
        self.updates.iter().filter_map(|update| update.magnitude.as_ref()).all(|magnitude| magnitude.is_per_row)
    }
}
