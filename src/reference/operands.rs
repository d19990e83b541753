//! What the definition of an op is given.

use super::array::Array;
use super::real::Real;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Scalar;
use crate::ops::Role;
use crate::tensor::DType;

/// An op's definition.
pub trait Evaluate {
    /// Each of its results, before that is converted to its dtype.
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>>;
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub role: Role,
    pub array: &'a Array,
    pub dtype: DType,
}

pub struct Operands<'a> {
    pub all: Vec<Operand<'a>>,
    /// Of the first result.
    pub shape: &'a [usize],
    pub dtype: DType,
    /// Whether a planner rule has taken the node or one of its operands apart, as in joining a norm to a convolution.
    pub is_rewritten: bool,
    /// Whether it is a convolution that may have run by Winograd's algorithm.
    pub is_winograd: bool,
    /// Converts an array of this kind of number to `dtype`.
    pub convert: &'a (dyn Fn(&Array, Scalar) -> Result<Array> + Sync),
}

impl Operands<'_> {
    pub fn find(&self, role: Role) -> Option<Operand<'_>> {
        self.all.iter().copied().find(|operand| operand.role == role)
    }

    pub fn optional(&self, role: Role) -> Option<&Array> {
        self.find(role).map(|operand| operand.array)
    }

    pub fn get(&self, role: Role) -> &Array {
        self.optional(role).expect("the builder checked that required operands are present")
    }

    /// `operand` as the result's dtype holds it. Blocks of that type stay as they are.
    pub fn converted(&self, operand: &Operand) -> Result<Array> {
        let Operand { array, dtype, .. } = *operand;
        if dtype == self.dtype { Ok(array.clone()) } else { (self.convert)(array, Scalar::of(dtype)) }
    }

    /// `x` plus element `index` of the operand `bias`, if there is one.
    pub fn biased(&self, x: Real, index: usize) -> Real {
        self.optional("bias").map_or(x, |bias| x + bias.get(index))
    }

    /// The same, once `x` is multiplied by that element of `w`.
    pub fn affine(&self, x: Real, index: usize) -> Real {
        self.biased(self.optional("w").map_or(x, |w| x * w.get(index)), index)
    }

    /// The type to which a matmul may round a factor that it `works_out` itself: that of a 16-bit first operand.
    pub fn narrowed(&self, works_out: bool) -> Option<DType> {
        Some(self.all[0].dtype).filter(|dtype| dtype.is_half() && (works_out || self.is_rewritten))
    }

    /// The operand `at`, or 0, from which `count` places must fit within `room`. It broadcasts over the sequences.
    pub fn positions(&self, count: usize, room: usize) -> Result<Array> {
        let positions = self.optional("at").map_or(vec![0.0], |at| at.values.clone());
        match positions.iter().find(|&&at| self.optional("at").is_some() && (at < 0.0 || at as usize + count > room)) {
            Some(at) => Err(Error::new(ErrorKind::Failed, format!("`at` is out of range: {at}"))),
            None => Ok(Array::exact(&[positions.len()], positions)),
        }
    }
}
