//! Taking a user's tensor for one that a graph declares.

use std::fmt::Debug;

use super::DType;
use crate::error::{Result, invalid};

/// The dtype and shape of a tensor that the user gives for an input.
pub type Given<'a, S = crate::size::Size> = (DType, &'a [S]);

/// Checks that a `given` tensor can stand for a `declared` one, with at most a change of precision.
pub fn check_given<S: PartialEq + Debug>((dtype, shape): Given<S>, declared: Given<S>) -> Result<()> {
    let converts = match declared.0 {
        wanted if wanted.is_integer() => dtype.is_integer(),
        wanted => dtype == wanted || (dtype.is_float() && wanted.has_encoder()),
    };
    match converts && shape == declared.1 {
        true => Ok(()),
        false => Err(invalid!("it must be {} {:?}, but {dtype} {shape:?} was given", declared.0, declared.1)),
    }
}
