//! What a param or an expression comes to: a number, a text, or a list of those.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result, invalid};
use crate::io::MetadataValue;
use crate::ops::whole;
use crate::size::Size;

/// A chat template or a vocabulary would otherwise fill a message.
const MAX_SHOWN_BYTES: usize = 100;
const MAX_SHOWN_ITEMS: usize = 8;

#[derive(Clone, Debug)]
pub enum ParamValue {
    Number(f64),
    /// A number that follows the dimensions. It is a fraction until it is rounded.
    Size {
        size: Size,
        over: usize,
    },
    Text(Arc<str>),
    /// No item is a list, so nothing that goes through a value recurses far.
    List(Arc<[ParamValue]>),
}

impl ParamValue {
    pub fn truth(truth: bool) -> Self {
        Self::Number(f64::from(truth))
    }

    pub fn of_size(size: Size) -> Self {
        if size.is_number() { Self::Number(size.current_signed() as f64) } else { Self::Size { size, over: 1 } }
    }

    /// If it is a whole number, without holding it to its present value.
    pub fn whole_size(&self) -> Option<Size> {
        match *self {
            Self::Number(number) => whole(number).filter(|&integer| integer as f64 == number).map(Size::signed),
            Self::Size { size, over: 1 } => Some(size),
            _ => None,
        }
    }

    /// Both as sizes, if they are whole and one follows the dimensions.
    pub fn sizes_with(&self, other: &Self) -> Option<(Size, Size)> {
        let has_size = [self, other].iter().any(|value| matches!(value, Self::Size { .. }));
        if has_size { self.whole_size().zip(other.whole_size()) } else { None }
    }

    pub fn list(items: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let flat = |item: Result<Self>| match item? {
            Self::List(_) => Err(invalid!("a list cannot hold another list")),
            item => Ok(item),
        };
        items.into_iter().map(flat).collect::<Result<_>>().map(Self::List)
    }

    pub fn of_metadata(value: MetadataValue) -> Result<Self> {
        match value {
            MetadataValue::Bool(truth) => Ok(Self::truth(truth)),
            MetadataValue::Integer(integer) => Ok(Self::Number(integer as f64)),
            MetadataValue::Float(number) => Ok(Self::Number(number)),
            MetadataValue::Text(text) => Ok(Self::Text(text.into())),
            MetadataValue::List(items) => Self::list(items.into_iter().map(Self::of_metadata)),
            MetadataValue::Null => Err(invalid!("a param cannot hold null")),
            MetadataValue::Map(_) => Err(invalid!("a param cannot hold an object")),
        }
    }

    pub fn to_metadata(&self) -> MetadataValue {
        match self {
            Self::Number(number) => {
                let integer = whole(*number).filter(|&integer| integer as f64 == *number);
                integer.map_or(MetadataValue::Float(*number), |integer| MetadataValue::Integer(integer.into()))
            }
            Self::Size { size, over } => Self::Number(size.pinned_signed() as f64 / *over as f64).to_metadata(),
            Self::Text(text) => MetadataValue::Text(text.to_string()),
            Self::List(items) => MetadataValue::List(items.iter().map(Self::to_metadata).collect()),
        }
    }

    /// A measure of the work in going through it, beyond that for one number.
    pub fn size(&self) -> usize {
        match self {
            Self::Number(_) | Self::Size { .. } => 0,
            Self::Text(text) => text.len(),
            Self::List(items) => items.iter().map(|item| 8 + item.size()).sum(),
        }
    }

    pub fn number(&self) -> Result<f64> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Size { size, over } => Ok(size.pinned_signed() as f64 / *over as f64),
            _ => Err(self.unexpected("a number")),
        }
    }

    pub fn is_true(&self) -> Result<bool> {
        if let Self::Size { size, .. } = self { Ok(*size != 0) } else { Ok(self.number()? != 0.0) }
    }

    pub fn items(&self) -> Result<&[Self]> {
        match self {
            Self::List(items) => Ok(items),
            _ => Err(self.unexpected("a list")),
        }
    }

    /// The items of a list of numbers.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        self.items()?.iter().map(Self::number).collect()
    }

    /// Any other value than a list is each of its own items, since a file gives one value where all its layers agree.
    pub fn item(&self, index: f64) -> Result<Self> {
        let place = whole(index).and_then(|place| usize::try_from(place).ok());
        let place = place.ok_or_else(|| invalid!("an index must be a whole number from 0 up, and this is {index}"))?;
        let Self::List(items) = self else { return Ok(self.clone()) };
        items.get(place).cloned().ok_or_else(|| invalid!("there is no item {place} in a list of {}", items.len()))
    }

    /// Values of different kinds are an error and not merely unequal, so that a slip cannot choose a branch.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        match (self, other) {
            _ if let Some((left, other)) = self.sizes_with(other) => Ok(left == other),
            (Self::Number(_) | Self::Size { .. }, Self::Number(_) | Self::Size { .. }) => {
                Ok(self.number()? == other.number()?)
            }
            (Self::Text(left), Self::Text(other)) => Ok(left == other),
            (Self::List(left), Self::List(other)) => {
                let mut pairs = left.iter().zip(other.iter());
                pairs.try_fold(left.len() == other.len(), |are_equal, (a, b)| Ok(are_equal && a.equals(b)?))
            }
            _ => Err(invalid!("{} cannot be compared with {}", self.described(), other.described())),
        }
    }

    pub fn contains(&self, wanted: &Self) -> Result<bool> {
        self.items()?.iter().try_fold(false, |is_found, item| Ok(is_found || wanted.equals(item)?))
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        invalid!("expected {wanted}, found {}", self.described())
    }

    fn described(&self) -> String {
        match self {
            Self::Number(_) | Self::Size { .. } => format!("the number {self}"),
            Self::Text(_) => format!("the text '{self}'"),
            Self::List(_) => format!("the list {self}"),
        }
    }
}

/// For a message, so what is long is cut short.
impl fmt::Display for ParamValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ellipsis = |is_cut: bool| if is_cut { "…" } else { "" };
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Size { size, over } => write!(f, "{}", size.pinned_signed() as f64 / *over as f64),
            Self::Text(text) => {
                let shown = &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)];
                write!(f, "{shown}{}", ellipsis(shown.len() < text.len()))
            }
            Self::List(items) => {
                let shown = Vec::from_iter(items.iter().take(MAX_SHOWN_ITEMS).map(Self::to_string));
                write!(f, "[{}{}]", shown.join(", "), ellipsis(shown.len() < items.len()))
            }
        }
    }
}
