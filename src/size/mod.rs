//! [`Size`]: a number that remembers how it follows from the dimensions, so that one plan can serve many.
//!
//! Within a [`trace`], arithmetic on sizes builds formulas, and a comparison records its outcome as a *guard*. A plan
//! holds for all sizes that pass its guards, so code that treats sizes as plain numbers is right, and at worst makes
//! for more plans. To avoid those, ask what is [always](Size::is_always) so and take the general way otherwise, and
//! choose kernels and memory by the [upper bound](Size::upper).

mod algebra;
mod formulas;
mod operators;
mod polynomial;
#[cfg(test)]
pub mod tests;
mod trace;

pub use formulas::{Dimension, Formulas, Guard, Values};
pub use trace::{dimension, has_dimensions, trace, without_guards, working_on};

use formulas::{Function, Relation};
use trace::{Question, with_trace};

/// Arithmetic saturates, and division rounds down. Outside its trace, it is only its value.
#[derive(Clone, Copy, Default)]
pub struct Size {
    value: i64,
    /// 0 for a plain number.
    trace: u32,
    term: u32,
}

/// Equal only for sizes that always are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SizeKey(i64, u32, u32);

impl Size {
    pub const ZERO: Self = Self::signed(0);
    pub const ONE: Self = Self::signed(1);

    pub const fn signed(value: i64) -> Self {
        Self { value, trace: 0, term: 0 }
    }

    /// Whether it has no formula. Unlike [`Self::known`], no later guard changes that.
    pub fn is_number(self) -> bool {
        self.trace == 0
    }

    pub fn key(self) -> SizeKey {
        SizeKey(self.value, self.trace, self.term)
    }

    /// `of_numbers` answers where neither has a formula.
    #[inline]
    fn ask(self, question: Question, other: Self, of_numbers: impl FnOnce(i64, i64) -> i64) -> Self {
        let traced = if self.is_number() && other.is_number() { None } else { self.ask_trace(question, other) };
        traced.unwrap_or_else(|| Self::signed(of_numbers(self.value, other.value)))
    }

    fn ask_trace(self, question: Question, other: Self) -> Option<Self> {
        with_trace(|trace| trace.answer(question, self, other))
    }

    #[inline]
    fn call(self, function: Function, other: Self) -> Self {
        self.ask(Question::Call(function), other, |a, b| function.apply(a, b))
    }

    #[inline]
    fn is(self, question: fn(Relation) -> Question, relation: Relation, other: Self) -> bool {
        self.ask(question(relation), other, |a, b| relation.holds(a.saturating_sub(b)).into()).value != 0
    }

    /// Its present value, with no guard. Nothing that a plan keeps may depend on it.
    pub fn current(self) -> usize {
        self.value.max(0) as usize
    }

    /// The same, where it may be negative.
    pub fn current_signed(self) -> i64 {
        self.value
    }

    /// Its value, to which a guard then holds the plan.
    pub fn pinned(self) -> usize {
        self.pinned_signed().max(0) as usize
    }

    pub fn pinned_signed(self) -> i64 {
        self.is(Question::Holds, Relation::Equal, Self::signed(self.value));
        self.value
    }

    /// Its value, if it can have no other.
    pub fn known(self) -> Option<usize> {
        self.is_always(Self::signed(self.value)).then(|| self.current())
    }

    /// A number that it never exceeds.
    pub fn upper(self) -> usize {
        self.ask(Question::UpperBound, Self::ZERO, |value, _| value).current()
    }

    /// A number that it is never below, or else 0.
    pub fn lower(self) -> usize {
        (-(-self).ask(Question::UpperBound, Self::ZERO, |value, _| value)).current()
    }

    /// Whether it always lies between `limit` and its negative, with neither included.
    pub fn is_within(self, limit: usize) -> bool {
        Self::from(limit - 1).is_always_at_least(self) && self.is_always_at_least(-Self::from(limit - 1))
    }

    /// Whether the two are equal whatever the dimensions are. It adds no guard, and may fail to see that they are.
    pub fn is_always(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.value == other.value && self.is(Question::AlwaysHolds, Relation::Equal, other)
    }

    pub fn is_always_at_least(self, other: impl Into<Self>) -> bool {
        self.is(Question::AlwaysHolds, Relation::AtLeast, other.into())
    }

    pub fn is_always_multiple_of(self, divisor: impl Into<Self>) -> bool {
        let divides = |a: i64, b: i64| a.unsigned_abs().is_multiple_of(b.unsigned_abs()).into();
        self.ask(Question::AlwaysDivides, divisor.into(), divides).value != 0
    }

    pub fn is_multiple_of(self, divisor: impl Into<Self>) -> bool {
        let divisor = divisor.into();
        self.is_always_multiple_of(divisor) || self / divisor * divisor == self
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.call(Function::Min, other.into())
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.call(Function::Max, other.into())
    }

    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }

    pub fn next_multiple_of(self, step: usize) -> Self {
        self.div_ceil(step) * step
    }

    pub fn saturating_sub(self, other: impl Into<Self>) -> Self {
        (self - other.into()).max(0)
    }

    pub fn checked_sub(self, other: impl Into<Self>) -> Option<Self> {
        Some(self - other.into()).filter(|&difference| difference >= 0)
    }
}

/// What is asked of a whole shape.
pub trait Shape {
    fn product(&self) -> Size;
    fn current(&self) -> Vec<usize>;
    fn pinned(&self) -> Vec<usize>;
    fn keys(&self) -> Vec<SizeKey>;
    fn is_always(&self, other: &[Size]) -> bool;
    fn has_only_numbers(&self) -> bool;
}

impl Shape for [Size] {
    fn product(&self) -> Size {
        self.iter().product()
    }

    fn current(&self) -> Vec<usize> {
        self.iter().map(|size| size.current()).collect()
    }

    fn pinned(&self) -> Vec<usize> {
        self.iter().map(|size| size.pinned()).collect()
    }

    fn keys(&self) -> Vec<SizeKey> {
        self.iter().map(|size| size.key()).collect()
    }

    fn is_always(&self, other: &[Size]) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(a, &b)| a.is_always(b))
    }

    fn has_only_numbers(&self) -> bool {
        self.iter().all(|size| size.is_number())
    }
}

/// Plain numbers as sizes.
pub fn sizes(numbers: &[usize]) -> Vec<Size> {
    numbers.iter().copied().map(Size::from).collect()
}

/// A list of sizes, from any mix of those and of numbers.
macro_rules! shape {
    ($($size:expr),* $(,)?) => { [$($crate::size::Size::from($size)),*] };
}
pub(crate) use shape;
