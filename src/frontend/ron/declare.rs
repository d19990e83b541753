//! Declared tensors, once params have values.

use super::params::Params;
use super::sources::Sources;
use super::syntax::Name;
use super::tensors::{DataDecl, TensorDecl};
use super::weight::{Prefix, Weight};
use crate::error::{Error, Result, invalid, unsupported};
use crate::ops::{Source, TensorType};
use crate::size::{Shape, working_on};
use crate::tensor::{DType, Data, Given, Tensor, check_given, check_shape, given_as};

/// What the builder takes for a source.
pub type Declared = (Source, TensorType);

/// Declarations as one body sees them.
pub struct Declarer<'a> {
    pub params: &'a Params<'a>,
    pub sources: &'a Sources<'a>,
    pub prefix: Option<&'a Prefix<'a>>,
    pub float: DType,
    /// The path of calls that leads to the body, such as `all[3].`.
    pub path: &'a str,
}

impl Declarer<'_> {
    pub fn input(&self, tensor: &TensorDecl, default: Option<&DataDecl>, given: Option<Given>) -> Result<Declared> {
        self.source("input", tensor, |declared| match given {
            None => default.map(|data| self.data(data, tensor, declared)).transpose().map(Source::Input),
            Some(given) => check_given(given, declared).map(|()| Source::Input(None)).map_err(|error| {
                let named =
                    tensor.shape.iter().filter_map(|size| Some((size.as_name()?, self.params.number(size).ok()?)));
                let note = |(name, size)| format!("{name:?} is {size}, from a param or an earlier input");
                named.filter(|_| given.1 != declared.1).map(note).fold(error, |error, note| error.note(note))
            }),
        })
    }

    /// The type of an input of a called file, for which the call passes a tensor of the `given` type.
    pub fn passed(&self, tensor: &TensorDecl, given: Given) -> Result<TensorType> {
        let (_, declared) = self.input(tensor, None, Some(given))?;
        let (from, to) = (given.0, declared.dtype);
        if to.is_integer() && !holds_all(to, from) {
            let error = invalid!("it must be {to}, which cannot hold every {from}").at(tensor.name.span);
            let error = error.help(format!("convert the tensor first, by a Cpy with dtype: {to}"));
            return Err(error.context(format_args!("input {:?}", format!("{}{}", self.path, tensor.name.text))));
        }
        Ok(declared)
    }

    pub fn constant(&self, tensor: &TensorDecl, data: &DataDecl) -> Result<Declared> {
        self.source("const", tensor, |declared| self.data(data, tensor, declared).map(Source::Constant))
    }

    pub fn state(&self, tensor: &TensorDecl) -> Result<Declared> {
        self.source("state", tensor, |_| {
            match tensor.shape.iter().find(|size| self.params.evaluate(size).is_ok_and(|size| size.is_bound)) {
                Some(size) => Err(invalid!("its shape cannot follow from the shape of an input").at(size.span)),
                None => Ok(Source::State),
            }
        })
    }

    fn source(&self, kind: &str, tensor: &TensorDecl, source: impl Fn(Given) -> Result<Source>) -> Result<Declared> {
        let name = format!("{}{}", self.path, tensor.name.text);
        let dtype = tensor.dtype.or_float(self.float);
        let declare = || {
            let shape = tensor.shape.iter().map(|size| self.params.length(size));
            let shape = shape.collect::<Result<Vec<_>>>()?;
            working_on("the shape of", name.as_str());
            check_shape(dtype, &shape)?;
            Ok((source((dtype, &shape))?, shape))
        };
        let locate = |error: Error| error.at(tensor.name.span).context(format_args!("{kind} {name:?}"));
        declare().map(|(source, shape)| (source, TensorType { dtype, shape })).map_err(locate)
    }

    fn data(&self, data: &DataDecl, tensor: &TensorDecl, (dtype, shape): Given) -> Result<Data> {
        let number = |expr| self.params.number(expr);
        let seed = |expr| self.params.count(expr, "a seed").map(|seed| seed as u64);
        let weight = |name| Weight::find(name, self.params, self.sources, self.prefix);
        let stored = |tensor: Result<Tensor>, name: &Name| {
            tensor.and_then(|tensor| stored_as(tensor, (dtype, shape))).map_err(|error| error.at(name.span))
        };
        let may_be_stored = matches!(data, DataDecl::File(_) | DataDecl::Weight(_) | DataDecl::FirstOf(..));
        if !dtype.has_encoder() && !may_be_stored && !matches!(data, DataDecl::Zeros) {
            return Err(unsupported!("{dtype} data can only be Zeros or come from a file"));
        }
        Ok(match data {
            DataDecl::Zeros => Data::Zeros,
            DataDecl::Fill(value) => Data::Fill(number(value)?),
            DataDecl::Values(values, span) => {
                let (values, needed) = (self.params.numbers(values)?, shape.product().pinned());
                if values.len() != needed {
                    return Err(invalid!("{shape:?} needs {needed} values, and {} are listed", values.len()).at(*span));
                }
                self.params.spend(8 * needed)?;
                Data::Values(values.into())
            }
            DataDecl::Range { start, step } => Data::Range { start: number(start)?, step: number(step)? },
            DataDecl::Normal { seed: s, mean, std } => {
                Data::Normal { seed: seed(s)?, mean: number(mean)?, std: number(std)? }
            }
            DataDecl::Uniform { seed: s, low, high } => {
                Data::Uniform { seed: seed(s)?, low: number(low)?, high: number(high)? }
            }
            DataDecl::File(path) => stored(self.sources.data(path, &tensor.name.text), path)?,
            DataDecl::Weight(name) => stored(weight(name)?.read(), name)?,
            DataDecl::FirstOf(preferred, last) => {
                for name in preferred {
                    let weight = weight(name)?;
                    if weight.exists().map_err(|error| error.at(name.span))? {
                        return stored(weight.read(), name);
                    }
                }
                self.data(last, tensor, (dtype, shape))?
            }
        })
    }
}

/// A tensor from a file, as the data of one that is declared with this type.
fn stored_as(stored: Tensor, (dtype, shape): Given) -> Result<Data> {
    let shape = &shape.pinned()[..];
    let checked = match dtype.is_integer() {
        true => given_as(&stored, dtype, shape),
        false => check_given((stored.dtype(), stored.shape()), (dtype, shape)).map(|()| stored),
    };
    checked.map(Data::Stored)
}

/// Whether the integer type `wide` has every value of the integer type `narrow`.
fn holds_all(wide: DType, narrow: DType) -> bool {
    let (wide, narrow) = (wide.integer_range(), narrow.integer_range());
    wide.contains(narrow.start()) && wide.contains(narrow.end())
}
