//! Declared tensors, made into the source nodes of the IR.

use super::files::Files;
use super::params::Params;
use super::tensors::{DataDecl, TensorDecl};
use crate::error::{Result, invalid};
use crate::ir::Node;
use crate::ops::{Op, Source};
use crate::tensor::{DType, Data, Tensor, checked_len};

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
    if dtype.is_integer() && dtype != tensor.dtype() {
        let mut values = tensor.to_f64().into_iter().enumerate();
        if let Some((index, value)) = values.find(|(_, value)| !dtype.integer_range().contains(value)) {
            return Err(invalid!("element {index} is {value}, which does not fit {dtype}"));
        }
    }
    tensor.convert(dtype)
}

/// Declarations as one body sees them.
pub struct Declarer<'a> {
    pub params: &'a Params<'a>,
    pub files: &'a Files,
    pub float: DType,
    /// The path of calls that leads to the body, such as `all[3].`.
    pub path: &'a str,
}

impl Declarer<'_> {
    pub fn input(&self, tensor: &TensorDecl, default: Option<&DataDecl>, given: Option<Given>) -> Result<Node> {
        self.source("input", tensor, |declared| match given {
            None => default.map(|data| self.data(data, tensor, declared)).transpose().map(Source::Input),
            Some(given) => check_given(given, declared).map(|()| Source::Input(None)).map_err(|error| {
                let named =
                    tensor.shape.iter().filter_map(|size| Some((size.as_name()?, self.params.number(size).ok()?)));
                let note = |(name, size)| format!("{name:?} is {size}, from a param, --set or an earlier input");
                named.filter(|_| given.1 != declared.1).map(note).fold(error, |error, note| error.note(note))
            }),
        })
    }

    pub fn constant(&self, tensor: &TensorDecl, data: &DataDecl) -> Result<Node> {
        self.source("const", tensor, |declared| self.data(data, tensor, declared).map(Source::Constant))
    }

    pub fn state(&self, tensor: &TensorDecl) -> Result<Node> {
        self.source("state", tensor, |_| {
            match tensor.shape.iter().find(|size| self.params.evaluate(size).is_ok_and(|size| size.is_bound)) {
                Some(size) => Err(invalid!("its shape cannot follow from the shape of an input").at(size.span)),
                None => Ok(Source::State),
            }
        })
    }

    fn source(
        &self,
        kind: &'static str,
        tensor: &TensorDecl,
        source: impl Fn(Given) -> Result<Source>,
    ) -> Result<Node> {
        let name = format!("{}{}", self.path, tensor.name.text);
        let dtype = tensor.dtype.or_float(self.float);
        let declare = || {
            let shape = tensor.shape.iter().map(|size| self.params.count(size, "a dimension"));
            let shape = shape.collect::<Result<Vec<_>>>()?;
            checked_len(dtype, &shape)?;
            Ok((source((dtype, &shape))?, shape))
        };
        let locate = |error: crate::Error| error.at(tensor.name.span).context(format_args!("{kind} {name:?}"));
        let (source, shape) = declare().map_err(locate)?;
        Ok(Node::new(name, kind, Op::Source(source), dtype, &shape, tensor.name.span))
    }

    fn data(&self, data: &DataDecl, tensor: &TensorDecl, (dtype, shape): Given) -> Result<Data> {
        let number = |expr| self.params.number(expr);
        let seed = |expr| self.params.count(expr, "a seed").map(|seed| seed as u64);
        if !dtype.has_encoder() && !matches!(data, DataDecl::Zeros | DataDecl::File(_)) {
            return Err(crate::error::unsupported!("{dtype} data can only be Zeros or come from a file"));
        }
        Ok(match data {
            DataDecl::Zeros => Data::Zeros,
            DataDecl::Fill(value) => Data::Fill(number(value)?),
            DataDecl::Values(values, span) => {
                let needed: usize = shape.iter().product();
                if values.len() != needed {
                    return Err(invalid!("{shape:?} needs {needed} values, and {} are listed", values.len()).at(*span));
                }
                self.params.spend(8 * needed)?;
                Data::Values(values.iter().map(number).collect::<Result<_>>()?)
            }
            DataDecl::Range { start, step } => Data::Range { start: number(start)?, step: number(step)? },
            DataDecl::Normal { seed: s, mean, std } => {
                Data::Normal { seed: seed(s)?, mean: number(mean)?, std: number(std)? }
            }
            DataDecl::Uniform { seed: s, low, high } => {
                Data::Uniform { seed: seed(s)?, low: number(low)?, high: number(high)? }
            }
            DataDecl::File(path) => {
                let stored = self.files.data(path, &tensor.name.text)?;
                let checked = match dtype.is_integer() {
                    true => given_as(&stored, dtype, shape),
                    false => check_given((stored.dtype(), stored.shape()), (dtype, shape)).map(|()| stored),
                };
                Data::Stored(checked.map_err(|error| error.at(path.span))?)
            }
        })
    }
}
