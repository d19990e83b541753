//! A node's fields once params have values: what an op's shape rule works from.

use super::Role;
use crate::error::{Error, Result, Span, invalid};
use crate::kernel::Scalar;
use crate::size::{Shape, Size};
use crate::tensor::DType;

/// `value` as an integer, if it is within 1e-9 of one that an f64 holds exactly.
pub fn whole(value: f64) -> Option<i64> {
    ((value - value.round()).abs() <= 1e-9 && value.abs() <= (1u64 << 53) as f64).then(|| value.round() as i64)
}

/// An operand.
pub struct Arg {
    pub dtype: DType,
    pub shape: Vec<Size>,
    pub number: Option<f64>,
    /// What that number stands for, if it follows the dimensions. Kernels then read it as a tensor.
    pub size: Option<Size>,
    pub is_weight: bool,
    pub is_state: bool,
    pub span: Option<Span>,
}

impl Arg {
    /// Whether it is a tensor of integers, or a whole number.
    pub fn is_integer(&self) -> bool {
        self.number.map_or(self.dtype.is_integer(), |number| holds(DType::I64, number))
    }

    /// The kind of number that kernels read it as.
    pub fn scalar(&self) -> Scalar {
        Scalar::of(self.dtype)
    }

    /// The dtype of a function of it that is not an integer function.
    pub fn float_dtype(&self) -> DType {
        if self.dtype.is_float() { self.dtype } else { DType::F32 }
    }
}

/// From here on, a number of a graph may stand for several integers.
pub const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Whether the integer type `dtype` has `number` among its values.
pub fn holds(dtype: DType, number: f64) -> bool {
    number.fract() == 0.0 && number.abs() < MAX_EXACT && dtype.integer_range().contains(&number)
}

/// The type of exact arithmetic on `operands`, if they are all integers: `I64` if a tensor is, and otherwise `I32`.
/// It must hold those that are numbers.
pub fn exact_dtype<'a>(operands: impl IntoIterator<Item = &'a Arg> + Clone) -> Option<DType> {
    let is_wide = operands.clone().into_iter().any(|arg| arg.dtype == DType::I64);
    let dtype = if is_wide { DType::I64 } else { DType::I32 };
    let fits = |arg: &Arg| arg.number.map_or(arg.dtype.is_integer(), |number| holds(dtype, number));
    operands.into_iter().all(fits).then_some(dtype)
}

/// The dtype of a result made from `operands`: theirs where they agree, and `F32` where they do not.
/// Integers of different types meet in their [`exact_dtype`], and numbers go along with the tensors if they can.
pub fn common_dtype<'a>(operands: impl IntoIterator<Item = &'a Arg> + Clone) -> DType {
    let mut dtypes = operands.clone().into_iter().filter(|arg| arg.number.is_none()).map(|arg| arg.dtype);
    let first = dtypes.next().unwrap_or(DType::F32);
    let has_doubles = operands.clone().into_iter().any(|arg| arg.dtype == DType::F64);
    match (dtypes.all(|dtype| dtype == first), exact_dtype(operands)) {
        (true, Some(_)) => first,
        (true, None) if first.is_float() => first,
        (false, Some(exact)) => exact,
        _ if has_doubles => DType::F64,
        _ => DType::F32,
    }
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Bool(bool),
    Word(String),
    Number(f64),
    List(Vec<f64>),
    /// A number or a list that follows the dimensions.
    Size(Size),
    Sizes(Vec<Size>),
}

impl Attribute {
    pub fn of_size(size: Size) -> Self {
        if size.is_number() { Self::Number(size.current_signed() as f64) } else { Self::Size(size) }
    }

    pub fn of_sizes(sizes: Vec<Size>) -> Self {
        match sizes.has_only_numbers() {
            true => Self::List(sizes.iter().map(|size| size.current_signed() as f64).collect()),
            false => Self::Sizes(sizes),
        }
    }

    pub fn has_sizes(&self) -> bool {
        matches!(self, Self::Size(_) | Self::Sizes(_))
    }
}

pub struct Args {
    pub operands: Vec<(Role, Arg)>,
    pub attributes: Vec<(&'static str, Attribute, Option<Span>)>,
    /// What `Float` means.
    pub float: DType,
}

impl Args {
    pub fn optional(&self, role: Role) -> Option<&Arg> {
        self.operands.iter().find(|operand| operand.0 == role).map(|operand| &operand.1)
    }

    /// An operand that the op's definition requires.
    pub fn get(&self, role: Role) -> &Arg {
        self.optional(role).expect("the builder checked that required operands are present")
    }

    /// An error about `field`, which underlines it if it was given.
    pub fn error(&self, field: &'static str, complaint: impl std::fmt::Display) -> Error {
        let attribute = self.attributes.iter().find(|attribute| attribute.0 == field).and_then(|attribute| attribute.2);
        let error = invalid!("`{field}` {complaint}");
        attribute.or(self.optional(field).and_then(|arg| arg.span)).into_iter().fold(error, Error::at)
    }

    /// Checks that the operand `role`, if it was given, has `shape`.
    pub fn expect_shape(&self, role: Role, shape: &[Size]) -> Result<()> {
        match self.optional(role) {
            Some(arg) if arg.shape != shape => {
                Err(self.error(role, format_args!("must be {shape:?}, and is {:?}", arg.shape)))
            }
            _ => Ok(()),
        }
    }

    /// A required operand, which must hold integers.
    pub fn integers_in(&self, role: Role) -> Result<&Arg> {
        match self.get(role) {
            arg if arg.is_integer() => Ok(arg),
            arg => Err(self.error(role, format_args!("must be I32 or another integer type, and is {}", arg.dtype))),
        }
    }

    /// The sizes of an operand that must have the `N` axes that `names` describes.
    pub fn sizes<const N: usize>(&self, role: Role, names: &str) -> Result<[Size; N]> {
        let shape = &self.get(role).shape;
        shape[..].try_into().map_err(|_| self.error(role, format_args!("must be {names}, and is {shape:?}")))
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| &attribute.1)
    }

    pub fn required<T>(&self, name: &'static str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.error(name, "is needed"))
    }

    pub fn flag(&self, name: &'static str) -> Result<bool> {
        match self.attribute(name) {
            None => Ok(false),
            Some(Attribute::Bool(truth)) => Ok(*truth),
            Some(Attribute::Number(number)) => Ok(*number != 0.0),
            Some(Attribute::Size(size)) => Ok(*size != 0),
            Some(_) => Err(self.error(name, "must be true, false or an expression")),
        }
    }

    pub fn number(&self, name: &'static str) -> Result<Option<f64>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(Attribute::Number(number)) => Ok(Some(*number)),
            Some(Attribute::Size(size)) => Ok(Some(size.pinned_signed() as f64)),
            Some(_) => Err(self.error(name, "must be a number")),
        }
    }

    /// One of `choices`, by its word in any letter case.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let word = match self.attribute(name) {
            None => return Ok(None),
            Some(Attribute::Word(word)) => word,
            Some(_) => "",
        };
        let words: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(word));
        found
            .map(|choice| Some(choice.1))
            .ok_or_else(|| self.error(name, format_args!("must be one of {}", words.join(", "))))
    }

    fn whole(&self, name: &'static str, value: f64) -> Result<i64> {
        whole(value)
            .ok_or_else(|| self.error(name, format_args!("must be a whole number within ±2^53, and is {value}")))
    }

    pub fn integer(&self, name: &'static str) -> Result<Option<i64>> {
        self.number(name)?.map(|value| self.whole(name, value)).transpose()
    }

    pub fn flag_or(&self, name: &'static str, default: bool) -> Result<bool> {
        if self.attribute(name).is_some() { self.flag(name) } else { Ok(default) }
    }

    /// A list of numbers. One number counts as a list of one.
    pub fn numbers(&self, name: &'static str) -> Result<Option<Vec<f64>>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(Attribute::Number(number)) => Ok(Some(vec![*number])),
            Some(Attribute::List(numbers)) => Ok(Some(numbers.clone())),
            Some(Attribute::Size(size)) => Ok(Some(vec![size.pinned_signed() as f64])),
            Some(Attribute::Sizes(sizes)) => Ok(Some(sizes.iter().map(|size| size.pinned_signed() as f64).collect())),
            Some(_) => Err(self.error(name, "must be a list of numbers")),
        }
    }

    pub fn integers(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        self.numbers(name)?.map(|values| values.into_iter().map(|value| self.whole(name, value)).collect()).transpose()
    }

    pub fn at_least(&self, name: &'static str, value: i64, least: usize) -> Result<usize> {
        let count = usize::try_from(value).ok().filter(|&count| count >= least);
        count.ok_or_else(|| self.error(name, format_args!("must be at least {least}, and is {value}")))
    }

    pub fn count(&self, name: &'static str, least: usize) -> Result<Option<usize>> {
        self.integer(name)?.map(|value| self.at_least(name, value, least)).transpose()
    }

    pub fn counts(&self, name: &'static str, least: usize) -> Result<Option<Vec<usize>>> {
        let check = |values: Vec<i64>| values.into_iter().map(|value| self.at_least(name, value, least)).collect();
        self.integers(name)?.map(check).transpose()
    }

    /// An integer that may follow the dimensions. The methods above hold it to its present value.
    pub fn size(&self, name: &'static str) -> Result<Option<Size>> {
        match self.attribute(name) {
            Some(Attribute::Size(size)) => Ok(Some(*size)),
            _ => Ok(self.integer(name)?.map(Size::signed)),
        }
    }

    /// A list of those.
    pub fn size_list(&self, name: &'static str) -> Result<Option<Vec<Size>>> {
        match self.attribute(name) {
            Some(Attribute::Size(size)) => Ok(Some(vec![*size])),
            Some(Attribute::Sizes(sizes)) => Ok(Some(sizes.clone())),
            _ => Ok(self.integers(name)?.map(|values| values.into_iter().map(Size::signed).collect())),
        }
    }

    pub fn size_at_least(&self, name: &'static str, size: Size, least: usize) -> Result<Size> {
        if size >= least { Ok(size) } else { self.at_least(name, size.current_signed(), least).map(Size::from) }
    }

    /// As [`Self::count`], for one that may follow the dimensions.
    pub fn length(&self, name: &'static str, least: usize) -> Result<Option<Size>> {
        self.size(name)?.map(|size| self.size_at_least(name, size, least)).transpose()
    }

    pub fn lengths(&self, name: &'static str, least: usize) -> Result<Option<Vec<Size>>> {
        let check = |sizes: Vec<Size>| sizes.into_iter().map(|size| self.size_at_least(name, size, least)).collect();
        self.size_list(name)?.map(check).transpose()
    }

    /// An axis of a tensor of `rank`, counted from the end if negative.
    fn axis_of(&self, name: &'static str, axis: i64, rank: usize) -> Result<usize> {
        let counted =
            usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
        counted.ok_or_else(|| self.error(name, format_args!("names axis {axis}, but the tensor's rank is {rank}")))
    }

    /// The field `axis`, which is required unless it has a `default`.
    pub fn axis(&self, rank: usize, default: Option<i64>) -> Result<usize> {
        self.axis_of("axis", self.required("axis", self.integer("axis")?.or(default))?, rank)
    }

    /// The field `axes`, none of which may be repeated.
    pub fn axes(&self, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.integers("axes")? else { return Ok(None) };
        let mut axes = Vec::new();
        for axis in given {
            match self.axis_of("axes", axis, rank)? {
                axis if axes.contains(&axis) => return Err(self.error("axes", format_args!("names axis {axis} twice"))),
                axis => axes.push(axis),
            }
        }
        Ok(Some(axes))
    }

    /// The operand `at`, where `count` places must fit from it on within `room`. It is 0 for a tensor,
    /// which may have a position for each of the `sequences`.
    pub fn position(&self, count: Size, room: Size, sequences: Size) -> Result<Size> {
        let Some(at) = self.optional("at") else { return Ok(Size::ZERO) };
        let last = room
            .checked_sub(count)
            .ok_or_else(|| self.error("at", format_args!("has no room for {count} in {room}")))?;
        match at.number {
            Some(number) => {
                match self.size_at_least("at", at.size.unwrap_or(Size::signed(self.whole("at", number)?)), 0)? {
                    start if start > last => {
                        Err(self.error("at", format_args!("is {start}, but {count} in {room} fit only up to {last}")))
                    }
                    _ if at.size.is_some() => Ok(Size::ZERO),
                    start => Ok(start),
                }
            }
            None if at.dtype == DType::I32
                && (at.shape.product().is_always(1) || at.shape == [sequences] || at.shape.product() == 1) =>
            {
                Ok(Size::ZERO)
            }
            None if sequences != 1 => {
                Err(self
                    .error("at", format_args!("must be a number, or an I32 tensor of one element or of [{sequences}]")))
            }
            None => Err(self.error("at", "must be a number or an I32 tensor of one element")),
        }
    }
}
