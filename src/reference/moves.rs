//! The ops that only move elements.

use super::array::Array;
use super::operands::{Evaluate, Operands};
use crate::error::Result;
use crate::kernel::Scalar;
use crate::ops::bit_cast::BitCast;
use crate::ops::concat::Concat;
use crate::ops::pad::{Pad, PadMode};
use crate::ops::store::Store;
use crate::ops::view::View;
use crate::size::Shape;
use crate::tensor::Tensor;

pub fn view(view: &View, operands: &Operands) -> Array {
    let (x, shape) = (operands.get("x"), operands.shape);
    match *view {
        View::Reshape => x.clone().reshaped(shape),
        View::Permute(ref axes) => x.permuted(axes),
        View::Slice { axis, start, step } => {
            let start = start.pinned();
            Array::from_fn(shape, |at| x.at_changed(at, |at| at[axis] = start + step * at[axis]))
        }
        View::Expand => Array::from_fn(shape, |at| x.at(at)),
    }
}

impl Evaluate for BitCast {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let x = operands.get("x");
        let bytes = x.to_tensor(operands.all[0].dtype)?.bytes().to_vec();
        let values = Array::of(&Tensor::new(operands.dtype, operands.shape, bytes)?);
        // A NaN does not keep its bits as a number.
        let error = if x.values.iter().any(|value| value.is_nan()) { f64::INFINITY } else { 0.0 };
        Ok(vec![values.map(|real| real.with_error(error))])
    }
}

impl Evaluate for Concat {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let join = |parts: Vec<&Array>| {
            let outer: usize = operands.shape[..self.axis].iter().product();
            let rows = (0..outer)
                .flat_map(|index| parts.iter().flat_map(move |part| part.row(index, part.len() / outer).iter()));
            Array::from_iter(rows).reshaped(operands.shape)
        };
        // A block may take values from several parts.
        if operands.dtype.is_quantised() && operands.all.iter().any(|part| part.dtype != operands.dtype) {
            let joined = join(operands.all.iter().map(|part| part.array).collect());
            return Ok(vec![(operands.convert)(&joined, Scalar::Float)?]);
        }
        let parts = operands.all.iter().map(|part| operands.converted(part)).collect::<Result<Vec<_>>>()?;
        Ok(vec![join(parts.iter().collect())])
    }
}

impl Evaluate for Pad {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, before) = (operands.get("x"), self.before.pinned());
        let source = |axis: usize, index: usize| {
            let (index, last) = (index as i64 - before[axis] as i64, x.shape[axis] as i64 - 1);
            match self.mode {
                _ if (0..=last).contains(&index) => Some(index as usize),
                PadMode::Constant => None,
                PadMode::Edge => Some(index.clamp(0, last) as usize),
                PadMode::Wrap => Some(index.rem_euclid(last + 1) as usize),
                PadMode::Reflect => Some(if index < 0 { -index } else { 2 * last - index } as usize),
            }
        };
        Ok(vec![Array::from_fn(operands.shape, |at| {
            let sources: Option<Vec<usize>> = at.iter().enumerate().map(|(axis, &index)| source(axis, index)).collect();
            sources.map_or(self.value.into(), |sources| x.at(&sources))
        })])
    }
}

impl Evaluate for Store {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let axis = self.axis;
        // Only `x` is converted, since encoding the rest of the state again could change it.
        let (x, state) = (operands.converted(&operands.all[0])?, operands.get("into"));
        let starts = match operands.optional("at") {
            Some(_) => operands.positions(x.shape[axis], state.shape[axis])?,
            None => Array::exact(&[1], vec![self.at.pinned() as f64]),
        };
        Ok(vec![Array::from_fn(&state.shape, |at| {
            let start = starts.at(&at[..1]).value as usize;
            let is_stored = (start..start + x.shape[axis]).contains(&at[axis]);
            if is_stored { x.at_changed(at, |at| at[axis] -= start) } else { state.at(at) }
        })])
    }
}
