//! The ops that only move elements.

use super::array::Array;
use super::operands::Operands;
use crate::error::{Error, ErrorKind, Result};
use crate::ops::{Pad, PadMode, View};

pub fn view(view: &View, operands: &Operands) -> Array {
    let (x, shape) = (operands.get("x"), operands.shape());
    match *view {
        View::Reshape => x.clone().reshaped(shape),
        View::Permute(ref axes) => x.permuted(axes),
        View::Slice { axis, start, step } => {
            Array::from_fn(shape, |at| x.at_changed(at, |at| at[axis] = start + step * at[axis]))
        }
        View::Expand => Array::from_fn(shape, |at| x.at(at)),
    }
}

pub fn concat(axis: usize, operands: &Operands) -> Array {
    let (shape, parts) = (operands.shape(), || operands.all.iter().map(|operand| operand.array));
    let outer: usize = shape[..axis].iter().product();
    let rows = (0..outer).flat_map(|index| parts().flat_map(move |part| part.row(index, part.len() / outer).iter()));
    Array::from_iter(rows).reshaped(shape)
}

pub fn pad(pad: &Pad, operands: &Operands) -> Array {
    let x = operands.get("x");
    let source = |axis: usize, index: usize| {
        let (index, last) = (index as i64 - pad.before[axis] as i64, x.shape[axis] as i64 - 1);
        match pad.mode {
            _ if (0..=last).contains(&index) => Some(index as usize),
            PadMode::Constant => None,
            PadMode::Edge => Some(index.clamp(0, last) as usize),
            PadMode::Reflect => Some(if index < 0 { -index } else { 2 * last - index } as usize),
        }
    };
    Array::from_fn(operands.shape(), |at| {
        let sources: Option<Vec<usize>> = at.iter().enumerate().map(|(axis, &index)| source(axis, index)).collect();
        sources.map_or(pad.value.into(), |sources| x.at(&sources))
    })
}

pub fn gather(axis: usize, operands: &Operands) -> Result<Array> {
    let (x, indices) = (operands.get("x"), operands.get("indices"));
    if let Some(index) = indices.values.iter().find(|&&index| index < 0.0 || index >= x.shape[axis] as f64) {
        return Err(Error::new(ErrorKind::Failed, format!("the index {index} is out of range")));
    }
    let after = axis + indices.shape.len();
    Ok(Array::from_fn(operands.shape(), |at| {
        x.at(&[&at[..axis], &[indices.at(&at[axis..after]).value as usize], &at[after..]].concat())
    }))
}

pub fn store(axis: usize, operands: &Operands) -> Result<Array> {
    let (x, state) = (operands.get("x"), operands.get("into"));
    let start = operands.position(x.shape[axis], state.shape[axis])?;
    Ok(Array::from_fn(&state.shape, |at| match (start..start + x.shape[axis]).contains(&at[axis]) {
        true => x.at_changed(at, |at| at[axis] -= start),
        false => state.at(at),
    }))
}
