//! The operators of a [`Size`], with another and with a `usize`.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Rem, Sub};

use super::Size;
use super::formulas::{Function, Relation};
use super::trace::{Question, with_trace};

impl From<usize> for Size {
    #[inline]
    fn from(value: usize) -> Self {
        Self::signed(i64::try_from(value).unwrap_or(i64::MAX))
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident($a:ident, $b:ident) = $result:expr;)*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;

            #[inline]
            fn $method(self, other: T) -> Size {
                let ($a, $b): (Size, Size) = (self, other.into());
                $result
            }
        }

        impl $trait<Size> for usize {
            type Output = Size;

            #[inline]
            fn $method(self, other: Size) -> Size {
                Size::from(self).$method(other)
            }
        }
    )*};
}

operators! {
    Add::add(a, b) = a.ask(Question::Sum, b, i64::saturating_add);
    Sub::sub(a, b) = a.ask(Question::Difference, b, i64::saturating_sub);
    Mul::mul(a, b) = a.ask(Question::Product, b, i64::saturating_mul);
    Div::div(a, b) = a.call(Function::Quotient, b);
    Rem::rem(a, b) = a - a / b * b;
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl<T: Into<Size>> AddAssign<T> for Size {
    fn add_assign(&mut self, other: T) {
        *self = *self + other;
    }
}

impl<T: Into<Size>> MulAssign<T> for Size {
    fn mul_assign(&mut self, other: T) {
        *self = *self * other;
    }
}

impl<T: std::borrow::Borrow<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, |sum, size| sum + *size.borrow())
    }
}

impl<T: std::borrow::Borrow<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ONE, |product, size| product * *size.borrow())
    }
}

impl<T: Into<Size> + Copy> PartialEq<T> for Size {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.is(Question::Holds, Relation::Equal, (*other).into())
    }
}

/// Each of the four operators guards no more than its own answer.
impl<T: Into<Size> + Copy> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(self.gt(other).cmp(&self.lt(other)))
    }

    #[inline]
    fn ge(&self, other: &T) -> bool {
        self.is(Question::Holds, Relation::AtLeast, (*other).into())
    }

    #[inline]
    fn le(&self, other: &T) -> bool {
        (*other).into().is(Question::Holds, Relation::AtLeast, *self)
    }

    fn lt(&self, other: &T) -> bool {
        !self.ge(other)
    }

    fn gt(&self, other: &T) -> bool {
        !self.le(other)
    }
}

/// That of its formula. Sizes that are only equal now do not hash alike.
impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// Its value, which pins it, since the text may become part of a kernel.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pinned_signed().fmt(f)
    }
}

/// Its formula, which is the same only for sizes that are always equal.
impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match if self.is_number() { None } else { with_trace(|trace| trace.text(*self)) } {
            Some(text) => f.write_str(&text),
            None => fmt::Display::fmt(&self.value, f),
        }
    }
}
