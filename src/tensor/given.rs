//! Taking a user's tensor for one that a graph declares.

use super::{DType, Tensor, TensorRef, checked_len, zeroed};
use crate::error::{Result, invalid};

/// The dtype and shape of a tensor that the user gives for an input.
pub type Given<'a> = (DType, &'a [usize]);

/// Checks that a `given` tensor can stand for a `declared` one, with at most a change of precision.
pub fn check_given((dtype, shape): Given, declared: Given) -> Result<()> {
    let converts = match declared.0 {
        wanted if wanted.is_integer() => dtype.is_integer(),
        wanted => dtype == wanted || (dtype.is_float() && wanted.has_encoder()),
    };
    match converts && shape == declared.1 {
        true => Ok(()),
        false => Err(invalid!("it must be {} {:?}, but {dtype} {shape:?} was given", declared.0, declared.1)),
    }
}

/// A given `tensor`, converted to the declared type. An integer must fit that.
pub fn given_as(tensor: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    check_given((tensor.dtype(), tensor.shape()), (dtype, shape))?;
    if dtype == tensor.dtype() {
        return Ok(tensor.clone());
    }
    let mut bytes = zeroed(dtype.bytes(checked_len(dtype, shape)?))?;
    TensorRef::from(tensor).write_as(dtype, &mut bytes)?;
    Tensor::new(dtype, shape, bytes)
}
