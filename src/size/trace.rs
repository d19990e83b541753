//! Recording, while one plan is made, how its sizes are worked out and what is asked of them.
//!
//! The record belongs to the thread, so that a size can be a small `Copy` value with ordinary operators.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::algebra::Algebra;
use super::formulas::{Cause, Dimension, Formulas, Function, Guard, Relation};
use super::polynomial::Polynomial;
use super::{Size, SizeKey};

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// What can be asked of two sizes. A truth is 0 or 1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Sum,
    Difference,
    Product,
    Call(Function),
    /// How their difference stands to 0 now. The answer becomes a guard, unless the ranges prove it.
    Holds(Relation),
    /// Whether the ranges prove that.
    AlwaysHolds(Relation),
    AlwaysDivides,
    /// Of the first.
    UpperBound,
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    id: u32,
    dimensions: Vec<Dimension>,
    algebra: Algebra,
    terms: IndexSet<Polynomial, RandomState>,
    guards: IndexMap<(Polynomial, Relation), Cause, RandomState>,
    /// Layers ask the same again and again.
    answers: HashMap<(Question, SizeKey, SizeKey), Size>,
    texts: HashMap<SizeKey, String>,
    cause: Cause,
}

/// Puts back the trace that it holds, even after a panic.
struct Restore(Option<Trace>);

impl Drop for Restore {
    fn drop(&mut self) {
        TRACE.set(self.0.take());
    }
}

/// Does `work`, in which [`dimension`] may be called, and gives the formulas of the sizes that it has made.
pub fn trace<T>(work: impl FnOnce() -> T) -> (T, Formulas) {
    static COUNT: AtomicU32 = AtomicU32::new(0);

    let id = COUNT.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1;
    let _outer = Restore(TRACE.replace(Some(Trace { id, ..Trace::default() })));
    let result = work();
    (result, TRACE.take().map(Trace::finish).unwrap_or_default())
}

/// Does `work`, and forgets the guards that it leads to. No size may leave it.
pub fn without_guards<T>(work: impl FnOnce() -> T) -> T {
    let _before = Restore(TRACE.with_borrow(Clone::clone));
    work()
}

/// A size that has `value` now, and may have any in `range`. Outside a trace it is only that number.
pub fn dimension(name: &str, value: i64, range: RangeInclusive<i64>) -> Size {
    with_trace(|trace| trace.dimension(name, value, range)).unwrap_or(Size::signed(value))
}

/// Has the guards from now on put down to `purpose`, such as "the kernel of", and its `subject`.
pub fn working_on(purpose: &'static str, subject: impl Into<Arc<str>>) {
    if has_dimensions() {
        with_trace(|trace| trace.cause = Cause { purpose, subject: subject.into() });
    }
}

/// Whether any size can have a formula.
pub fn has_dimensions() -> bool {
    with_trace(|trace| !trace.dimensions.is_empty()).unwrap_or(false)
}

/// `None` outside a trace.
pub(super) fn with_trace<T>(work: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(work))
}

impl Trace {
    fn dimension(&mut self, name: &str, value: i64, range: RangeInclusive<i64>) -> Size {
        let is_word = name.starts_with(|first: char| first.is_alphabetic())
            && name.chars().all(|character| character.is_alphanumeric() || "_.[]".contains(character));
        let mut name = if is_word { name.to_owned() } else { format!("{name:?}") };
        while self.dimensions.iter().any(|known| known.name == name) {
            name.push('\'');
        }
        let atom = self.algebra.dimension(self.dimensions.len(), name.clone(), value, range.clone());
        self.dimensions.push(Dimension { name, range, is_derived: false });
        self.size(atom)
    }

    /// A size of another trace is only its value.
    fn polynomial(&mut self, size: Size) -> Polynomial {
        if size.trace == self.id {
            self.algebra.resolve(&self.terms[size.term as usize])
        } else {
            Polynomial::number(size.value)
        }
    }

    fn size(&mut self, polynomial: Polynomial) -> Size {
        let value = self.algebra.value(&polynomial);
        if polynomial.as_number().is_some() {
            return Size::signed(value);
        }
        Size { value, trace: self.id, term: self.terms.insert_full(polynomial).0 as u32 }
    }

    pub(super) fn answer(&mut self, question: Question, a: Size, b: Size) -> Size {
        let key = (question, a.key(), b.key());
        if let Some(&answer) = self.answers.get(&key) {
            return answer;
        }
        let (a, b) = (self.polynomial(a), self.polynomial(b));
        let truth = |truth: bool| Polynomial::number(truth.into());
        let answer = match question {
            Question::Sum => a.plus(&b),
            Question::Difference => a.minus(&b),
            Question::Product => a.times(&b),
            Question::Call(function) => self.algebra.call(function, &a, &b),
            Question::Holds(relation) => truth(self.decide(a.minus(&b), relation)),
            Question::AlwaysHolds(relation) => truth(self.algebra.prove(&a.minus(&b), relation)),
            Question::AlwaysDivides => truth(a.over(&b).is_some()),
            Question::UpperBound => {
                let bound = Polynomial::number(*self.algebra.bounds(&a).end());
                self.algebra.prove(&bound.minus(&a), Relation::AtLeast);
                bound
            }
        };
        let answer = self.size(answer);
        self.answers.insert(key, answer);
        answer
    }

    /// Whether the relation holds now. What is found becomes a condition of the plan.
    fn decide(&mut self, polynomial: Polynomial, relation: Relation) -> bool {
        let holds = relation.holds(self.algebra.value(&polynomial));
        let (polynomial, relation) = match relation {
            _ if holds => (polynomial, relation),
            Relation::Equal => (polynomial, Relation::Unequal),
            Relation::Unequal => (polynomial, Relation::Equal),
            Relation::AtLeast => (Polynomial::number(-1).minus(&polynomial), relation),
        };
        if self.algebra.prove(&polynomial, relation) {
            return holds;
        }
        if relation == Relation::Equal && self.algebra.substitute(&polynomial) {
            self.answers.clear();
            self.texts.clear();
        }
        let is_mirrored = relation != Relation::AtLeast && self.guards.contains_key(&(polynomial.negated(), relation));
        if !is_mirrored && !self.is_planted_fault() {
            self.guards.entry((polynomial, relation)).or_insert_with(|| self.cause.clone());
        }
        holds
    }

    #[cfg(not(test))]
    fn is_planted_fault(&self) -> bool {
        false
    }

    /// Whether a test wants the guards of this subject lost, to see that that is noticed.
    #[cfg(test)]
    fn is_planted_fault(&self) -> bool {
        super::tests::UNGUARDED.get() == Some(&*self.cause.subject)
    }

    pub(super) fn text(&mut self, size: Size) -> String {
        if let Some(text) = self.texts.get(&size.key()) {
            return text.clone();
        }
        let polynomial = self.polynomial(size);
        let text = self.algebra.text(&polynomial);
        self.texts.insert(size.key(), text.clone());
        text
    }

    fn finish(mut self) -> Formulas {
        let substituted = (0..self.dimensions.len()).filter(|&index| self.algebra.is_substituted(index));
        let substituted = Vec::from_iter(substituted);
        substituted.iter().for_each(|&index| self.dimensions[index].is_derived = true);
        if !substituted.is_empty() {
            // What followed from their ranges must now follow from those of the others, or else be tested.
            for (polynomial, relation) in std::mem::take(&mut self.algebra.assumptions) {
                let polynomial = self.algebra.resolve(&polynomial);
                if !self.algebra.prove(&polynomial, relation) {
                    self.guards.entry((polynomial, relation)).or_default();
                }
            }
        }
        let Self { id, dimensions, algebra, terms, guards, .. } = self;
        let guard = |((polynomial, relation), cause)| Guard {
            condition: algebra.condition_text(&polynomial, relation),
            polynomial,
            relation,
            cause,
        };
        let guards = guards.into_iter().map(guard).collect();
        Formulas { trace: id, dimensions, guards, atoms: algebra.into_atoms(), terms: terms.into_iter().collect() }
    }
}
