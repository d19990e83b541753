//! The tensors by which a scaled FP8 checkpoint multiplies its weights.

use std::collections::HashMap;

use super::base::Base;
use super::element::ElementType;
use super::factor::matrix_shape;
use crate::error::{Result, invalid};
use crate::tensor::{DType, Tensor};

/// How the names of scales end, whether of weights or of activations, and of the marker of a scaled file.
const ENDINGS: [&str; 7] = ["_scale", "_scale_2", "_scale_inv", "scales", "scale_weight", "scale_input", "scaled_fp8"];
/// The side of a block, unless the config or the shapes say otherwise.
const USUAL_BLOCK: usize = 128;

/// Whether `name` scales another tensor, and so would spoil all its values by being rounded.
pub fn is_scale(base: &Base, name: &str) -> bool {
    let has_weight = |module| base.entries.contains_key(&format!("{module}.weight"));
    ENDINGS.iter().any(|ending| name.ends_with(ending)) || name.strip_suffix(".scale").is_some_and(has_weight)
}

/// For each block in which a value does not fit, the largest size of a value.
pub type Overflows = HashMap<usize, f32>;

/// One multiplier for each block of a matrix. A block may be a row, or the whole.
#[derive(Clone, Debug)]
pub struct Scales {
    /// The tensor that holds them, and its type.
    pub name: String,
    dtype: DType,
    values: Vec<f32>,
    /// The rows and columns of a block.
    block: [usize; 2],
    columns: usize,
}

impl Scales {
    /// The scales of the stored tensor `weight`, if it has any.
    pub fn find(base: &Base, weight: &str, shape: &[usize], element: ElementType) -> Result<Option<Self>> {
        let is_fp8 = matches!(element, ElementType::Fp8(_));
        let mut names = vec![format!("{weight}_scale_inv"), format!("{weight}_scale")];
        if let Some(module) = weight.strip_suffix(".weight") {
            names.push(format!("{module}.scale_weight"));
            names.extend(is_fp8.then(|| format!("{module}.scale")));
        }
        let found = names.into_iter().find_map(|name| Some((base.entries.get(&name)?, name)));
        let Some((entry, name)) = found.filter(|_| base.architecture().is_none()) else { return Ok(None) };
        let dtype = match ElementType::of(&entry.stored) {
            Some(ElementType::Native(dtype)) if dtype.is_float() => dtype,
            _ => return Err(invalid!("{name:?} is {}, and graphrun applies only float scales", entry.stored.name())),
        };
        let values = entry.tensor()?.to_f32();
        // Some files keep such a scale for a later quantisation, and their loaders do not apply it.
        if !is_fp8 && name.ends_with("_scale") && values.iter().any(|&scale| scale != 1.0) {
            return Err(invalid!("{weight:?} is {element} and has a {name:?}, which may or may not apply to it"));
        }
        let [rows, columns] = matrix_shape(shape);
        let stated = base.config().map(|config| &config["quantization_config"]["weight_block_size"]);
        let side = |axis: usize, length: usize, count: usize| {
            let stated = stated.and_then(|sides| sides[axis].as_u64()).map(|side| side as usize);
            let even = (count > 0 && length.is_multiple_of(count)).then(|| length / count);
            let mut sides = [stated, Some(USUAL_BLOCK), even].into_iter().flatten();
            sides.find(|&side| side > 0 && length.div_ceil(side) == count)
        };
        let block = match entry.shape[..] {
            ref sizes if sizes.iter().all(|&size| size == 1) => Some((rows.max(1), columns.max(1))),
            [count] if count == rows && shape.len() == 2 => Some((1, columns.max(1))),
            [down, across] if shape.len() == 2 => side(0, rows, down).zip(side(1, columns, across)),
            _ => None,
        };
        let block = block
            .ok_or_else(|| invalid!("{name:?} {:?} does not divide {weight:?} {shape:?} into blocks", entry.shape))?;
        Ok(Some(Self { dtype, values, block: block.into(), columns, name }))
    }

    /// Calls `visit` on each run of `values` that has one scale, with the index of that scale. They are whole rows.
    fn for_each_run(&self, first_row: usize, values: &mut [f32], mut visit: impl FnMut(usize, &mut [f32])) {
        let blocks_across = self.columns.div_ceil(self.block[1]);
        for (row, values) in (first_row..).zip(values.chunks_mut(self.columns)) {
            let first_block = row / self.block[0] * blocks_across;
            (first_block..).zip(values.chunks_mut(self.block[1])).for_each(|(block, run)| visit(block, run));
        }
    }

    /// Turns stored values into true ones.
    pub fn multiply(&self, first_row: usize, values: &mut [f32]) {
        self.for_each_run(first_row, values, |block, run| {
            run.iter_mut().for_each(|value| *value *= self.values[block])
        });
    }

    /// Turns true values into those to store, and says which are too large for a type that ends at `limit`.
    pub fn divide(&self, first_row: usize, values: &mut [f32], limit: f32) -> Overflows {
        let mut overflows = Overflows::new();
        self.for_each_run(first_row, values, |block, run| {
            let scale = self.values[block];
            let peak = run.iter().fold(0.0, |peak, value| value.abs().max(peak));
            if peak.is_finite() && peak > scale.abs() * limit {
                add_overflow(&mut overflows, block, peak);
            }
            // A block of zeros may have a scale of zero.
            run.iter_mut().filter(|value| **value != 0.0).for_each(|value| *value /= scale);
        });
        overflows
    }

    /// Scales under which the `overflows` fit. Each grows by a power of two, so the base's values stay on the grid.
    pub fn raised(&self, overflows: &Overflows, largest: f32) -> Self {
        let mut raised = self.clone();
        for (&block, peak) in overflows {
            let old = if self.values[block] == 0.0 { 1.0 } else { self.values[block] };
            raised.values[block] = old * (peak / largest / old.abs()).log2().ceil().exp2();
        }
        raised
    }

    /// As many scales, which change nothing.
    pub fn ones(&self) -> Self {
        Self { values: vec![1.0; self.values.len()], ..self.clone() }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        Tensor::from_f32(&[self.values.len()], &self.values)?.convert(self.dtype)
    }
}

pub fn add_overflow(overflows: &mut Overflows, block: usize, peak: f32) {
    overflows.entry(block).and_modify(|old| *old = old.max(peak)).or_insert(peak);
}
