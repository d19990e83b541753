//! The functions of numbers. Those that a size can go through keep its formula, and the others pin it.

use super::ParamValue;
use crate::error::Result;
use crate::ops::MAX_EXACT;
use crate::size::Size;

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Negate,
    Not,
    Floor,
    Ceil,
    Sqrt,
    Log,
}

#[derive(Clone, Copy, Debug)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Min,
    Max,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Unary {
    pub fn apply(self, a: &ParamValue) -> Result<ParamValue> {
        Ok(match (self, a) {
            (Self::Not, _) => ParamValue::truth(!a.is_true()?),
            (Self::Negate, &ParamValue::Size { size, over }) => ParamValue::Size { size: -size, over },
            (Self::Floor, &ParamValue::Size { size, over }) => ParamValue::of_size(size / over),
            (Self::Ceil, &ParamValue::Size { size, over }) => ParamValue::of_size(size.div_ceil(over)),
            (Self::Negate, _) => ParamValue::Number(-a.number()?),
            (Self::Floor, _) => ParamValue::Number(a.number()?.floor()),
            (Self::Ceil, _) => ParamValue::Number(a.number()?.ceil()),
            (Self::Sqrt, _) => ParamValue::Number(a.number()?.sqrt()),
            // The same on every platform, which `f64::ln` is not.
            (Self::Log, _) => ParamValue::Number(libm::log(a.number()?)),
        })
    }
}

impl Binary {
    pub fn apply(self, a: &ParamValue, b: &ParamValue) -> Result<ParamValue> {
        match a.sizes_with(b).and_then(|(a, b)| self.of_sizes(a, b)) {
            Some(value) => Ok(value),
            None => Ok(ParamValue::Number(self.of_numbers(a.number()?, b.number()?))),
        }
    }

    fn of_numbers(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::FloorDivide => (a / b).floor(),
            Self::Remainder => a - b * (a / b).floor(),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Less => f64::from(a < b),
            Self::AtMost => f64::from(a <= b),
            Self::Greater => f64::from(a > b),
            Self::AtLeast => f64::from(a >= b),
        }
    }

    fn of_sizes(self, a: Size, b: Size) -> Option<ParamValue> {
        let size = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide | Self::FloorDivide | Self::Remainder if b <= 0 => return None,
            Self::Divide if !a.is_always_multiple_of(b) => return Some(ParamValue::Size { size: a, over: b.known()? }),
            Self::Divide | Self::FloorDivide => a / b,
            Self::Remainder => a % b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Less => return Some(ParamValue::truth(a < b)),
            Self::AtMost => return Some(ParamValue::truth(a <= b)),
            Self::Greater => return Some(ParamValue::truth(a > b)),
            Self::AtLeast => return Some(ParamValue::truth(a >= b)),
        };
        size.is_within(MAX_EXACT as usize).then(|| ParamValue::of_size(size))
    }
}
