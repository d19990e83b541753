//! What a trace leaves: how each size follows from the dimensions, and for which of their values the plan holds.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Size;
use super::polynomial::Polynomial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// Rounded down. A divisor below 1 counts as 1, since formulas are evaluated before their guards are tested.
    Quotient,
    Min,
    Max,
}

impl Function {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Quotient => a.div_euclid(b.max(1)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

/// A variable of the polynomials. It is made of earlier atoms alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Dimension(usize),
    Call(Function, Polynomial, Polynomial),
}

/// How a polynomial stands to 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    Unequal,
    AtLeast,
}

impl Relation {
    pub fn holds(self, value: i64) -> bool {
        match self {
            Self::Equal => value == 0,
            Self::Unequal => value != 0,
            Self::AtLeast => value >= 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Dimension {
    pub name: String,
    pub range: RangeInclusive<i64>,
    /// Whether a guard gives its value, which may then lie outside that range.
    pub is_derived: bool,
}

/// What some code relied on.
#[derive(Clone, Debug)]
pub struct Guard {
    pub(super) polynomial: Polynomial,
    pub(super) relation: Relation,
    /// Such as `total == past + 1`.
    pub condition: String,
    pub cause: Cause,
}

/// The work that is under way.
#[derive(Clone, Debug, Default)]
pub struct Cause {
    /// Such as "the kernel of".
    pub purpose: &'static str,
    /// A node or a rule.
    pub subject: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct Formulas {
    pub(super) trace: u32,
    pub dimensions: Vec<Dimension>,
    pub guards: Vec<Guard>,
    pub(super) atoms: Vec<Atom>,
    pub(super) terms: Vec<Polynomial>,
}

/// The atoms and the terms of some formulas, for one value of each dimension.
#[derive(Clone, Debug, Default)]
pub struct Values {
    trace: u32,
    atoms: Vec<i64>,
    terms: Vec<i64>,
}

impl Formulas {
    /// Whether these values of the `dimensions` lie in their ranges and pass every guard.
    pub fn admit(&self, dimensions: &[i64], values: &mut Values) -> bool {
        let is_in_range = |(known, value): (&Dimension, _)| known.is_derived || known.range.contains(value);
        if !self.dimensions.iter().zip(dimensions).all(is_in_range) {
            return false;
        }
        self.evaluate_atoms(dimensions, values);
        self.guards.iter().all(|guard| guard.relation.holds(guard.polynomial.evaluate(|atom| values.atoms[atom])))
    }

    /// For a trace that has failed: about those sizes for which it would fail again. A message pins what it shows, so no equality counts.
    pub fn widen_to_failure(&mut self) {
        self.guards.retain(|guard| guard.relation != Relation::Equal);
        self.dimensions.iter_mut().for_each(|dimension| dimension.is_derived = false);
    }

    pub fn evaluate(&self, dimensions: &[i64], values: &mut Values) {
        self.evaluate_atoms(dimensions, values);
        values.trace = self.trace;
        values.terms.clear();
        values.terms.extend(self.terms.iter().map(|term| term.evaluate(|atom| values.atoms[atom])));
    }

    fn evaluate_atoms(&self, dimensions: &[i64], Values { atoms, .. }: &mut Values) {
        atoms.clear();
        for atom in &self.atoms {
            let value = match atom {
                Atom::Dimension(index) => dimensions[*index],
                Atom::Call(function, a, b) => function.apply(a.evaluate(|id| atoms[id]), b.evaluate(|id| atoms[id])),
            };
            atoms.push(value);
        }
    }
}

impl Size {
    /// Takes the value that its formula has among `values`.
    pub fn update(&mut self, values: &Values) {
        if !self.is_number() && self.trace == values.trace {
            self.value = values.terms[self.term as usize];
        }
    }
}
