//! Arithmetic on formulas, and what can be proved of them from the ranges of the dimensions.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::formulas::{Atom, Function, Relation};
use super::polynomial::{AtomId, Monomial, Polynomial, combined};

#[derive(Clone)]
struct AtomFacts {
    value: i64,
    range: RangeInclusive<i64>,
    text: String,
}

#[derive(Clone, Default)]
pub struct Algebra {
    atoms: IndexMap<Atom, AtomFacts, RandomState>,
    /// What guards have found atoms to be equal to.
    substitutions: HashMap<AtomId, Polynomial>,
    /// Atoms with those applied.
    resolved: HashMap<AtomId, Polynomial>,
    /// All that has been concluded from ranges. A dimension that is substituted later loses its range.
    pub assumptions: IndexSet<(Polynomial, Relation), RandomState>,
}

impl Algebra {
    pub fn dimension(&mut self, index: usize, text: String, value: i64, range: RangeInclusive<i64>) -> Polynomial {
        Polynomial::atom(self.atoms.insert_full(Atom::Dimension(index), AtomFacts { value, range, text }).0)
    }

    pub fn is_substituted(&self, dimension: usize) -> bool {
        self.atoms.get_index_of(&Atom::Dimension(dimension)).is_some_and(|id| self.substitutions.contains_key(&id))
    }

    pub fn into_atoms(self) -> Vec<Atom> {
        self.atoms.into_keys().collect()
    }

    fn atom(&self, id: AtomId) -> &Atom {
        self.atoms.get_index(id).expect("an atom is never removed").0
    }

    pub fn value(&self, polynomial: &Polynomial) -> i64 {
        polynomial.evaluate(|atom| self.atoms[atom].value)
    }

    /// Whoever relies on these must [`prove`](Self::prove) that.
    pub fn bounds(&self, polynomial: &Polynomial) -> RangeInclusive<i64> {
        polynomial.bounds(|atom| self.atoms[atom].range.clone())
    }

    /// Whether the relation holds throughout the ranges.
    pub fn prove(&mut self, polynomial: &Polynomial, relation: Relation) -> bool {
        let bounds = self.bounds(polynomial);
        let is_proved = match relation {
            Relation::Equal => bounds == (0..=0),
            Relation::Unequal => !bounds.contains(&0),
            Relation::AtLeast => *bounds.start() >= 0,
        };
        if is_proved && polynomial.as_number().is_none() {
            self.assumptions.insert((polynomial.clone(), relation));
        }
        is_proved
    }

    pub fn call(&mut self, function: Function, a: &Polynomial, b: &Polynomial) -> Polynomial {
        if function != Function::Quotient {
            return self.extreme(function, a, b);
        }
        match (a.over(b), b.as_number()) {
            (Some(exact), _) => exact,
            (None, Some(divisor)) => self.quotient(a, divisor.max(1)),
            (None, None) => self.intern(function, a.clone(), b.clone()),
        }
    }

    fn extreme(&mut self, function: Function, a: &Polynomial, b: &Polynomial) -> Polynomial {
        for (smaller, larger) in [(a, b), (b, a)] {
            if self.prove(&larger.minus(smaller), Relation::AtLeast) {
                return if function == Function::Min { smaller.clone() } else { larger.clone() };
            }
        }
        self.intern(function, a.clone(), b.clone())
    }

    /// What the divisor goes into is taken out, so that equal quotients tend to be one atom.
    fn quotient(&mut self, dividend: &Polynomial, divisor: i64) -> Polynomial {
        let whole_part = |monomial: &Monomial| {
            let is_taken = monomial.atoms.is_empty() || monomial.coefficient % divisor == 0;
            is_taken.then(|| Monomial { coefficient: monomial.coefficient.div_euclid(divisor), ..monomial.clone() })
        };
        let whole: Polynomial = dividend.monomials().iter().filter_map(whole_part).collect();
        let rest = dividend.minus(&whole.times(&Polynomial::number(divisor)));
        if rest.as_number().is_some() {
            return whole;
        }
        let common = rest.variables().fold(divisor, |common, monomial| gcd(common, monomial.coefficient));
        let reduced = |monomial: &Monomial| Monomial { coefficient: monomial.coefficient / common, ..monomial.clone() };
        let (rest, divisor) = (Polynomial::from_iter(rest.monomials().iter().map(reduced)), divisor / common);
        let fraction = match self.as_shifted_quotient(&rest) {
            Some((inner, by)) if by.checked_mul(divisor).is_some() => self.quotient(&inner, by * divisor),
            _ => self.intern(Function::Quotient, rest, Polynomial::number(divisor)),
        };
        whole.plus(&fraction)
    }

    /// ⌊p / d⌋ + c as p + c · d, and d.
    fn as_shifted_quotient(&self, polynomial: &Polynomial) -> Option<(Polynomial, i64)> {
        let (id, shift) = (polynomial.atoms().next()?, Polynomial::number(polynomial.constant()));
        let Atom::Call(Function::Quotient, dividend, divisor) = self.atom(id) else { return None };
        let is_alone = *polynomial == Polynomial::atom(id).plus(&shift);
        is_alone.then(|| dividend.plus(&shift.times(divisor))).zip(divisor.as_number())
    }

    fn intern(&mut self, function: Function, a: Polynomial, b: Polynomial) -> Polynomial {
        /// Nested formulas could otherwise double their text at each step.
        const MAX_TEXT_BYTES: usize = 80;

        let range = combined(&self.bounds(&a), &self.bounds(&b), |a, b| function.apply(a, b));
        let value = function.apply(self.value(&a), self.value(&b));
        let mut text = match function {
            Function::Quotient => format!("({} // {})", self.factor_text(&a), self.factor_text(&b)),
            Function::Min => format!("min({}, {})", self.text(&a), self.text(&b)),
            Function::Max => format!("max({}, {})", self.text(&a), self.text(&b)),
        };
        if text.len() > MAX_TEXT_BYTES {
            text = format!("#{}", self.atoms.len());
        }
        let entry = self.atoms.entry(Atom::Call(function, a, b));
        let atom = Polynomial::atom(entry.index());
        entry.or_insert(AtomFacts { value, range, text });
        let number = Polynomial::number(value);
        if self.prove(&atom.minus(&number), Relation::Equal) { number } else { atom }
    }

    /// `polynomial` in terms of the atoms that are not substituted.
    pub fn resolve(&mut self, polynomial: &Polynomial) -> Polynomial {
        if self.substitutions.is_empty() {
            return polynomial.clone();
        }
        let mut sum = Polynomial::default();
        for Monomial { atoms, coefficient } in polynomial.monomials() {
            let times_atom = |product: Polynomial, &atom: &AtomId| product.times(&self.resolve_atom(atom));
            sum = sum.plus(&atoms.iter().fold(Polynomial::number(*coefficient), times_atom));
        }
        sum
    }

    fn resolve_atom(&mut self, id: AtomId) -> Polynomial {
        if let Some(known) = self.resolved.get(&id) {
            return known.clone();
        }
        let resolved = match (self.substitutions.get(&id).cloned(), self.atom(id).clone()) {
            (Some(equal), _) => self.resolve(&equal),
            (None, Atom::Dimension(_)) => Polynomial::atom(id),
            (None, Atom::Call(function, a, b)) => {
                let (a, b) = (self.resolve(&a), self.resolve(&b));
                self.call(function, &a, &b)
            }
        };
        self.resolved.insert(id, resolved.clone());
        resolved
    }

    /// Takes note that `zero` is 0, and says whether that gives one of its atoms in terms of the others.
    ///
    /// A dimension is only replaced by a sum, such as `total` by `past + tokens`, as a difference has poor bounds.
    pub fn substitute(&mut self, zero: &Polynomial) -> bool {
        let solve = |monomial: &Monomial| {
            let (&[id], 1 | -1) = (&monomial.atoms[..], monomial.coefficient) else { return None };
            let equal = Polynomial::atom(id).minus(&zero.times(&Polynomial::number(monomial.coefficient)));
            let is_simpler = match self.atom(id) {
                Atom::Dimension(_) => equal.variables().all(|monomial| monomial.coefficient > 0),
                Atom::Call(function, ..) => *function != Function::Quotient || equal.as_number().is_some(),
            };
            let could_recur = self.substitutions.contains_key(&id) || self.leads_back(&equal, id);
            (is_simpler && !could_recur).then_some((id, equal))
        };
        let best = zero.monomials().iter().filter_map(solve).max_by_key(|(id, equal)| (equal.constant(), *id));
        let Some((id, equal)) = best else { return false };
        self.substitutions.insert(id, equal);
        self.resolved.clear();
        true
    }

    /// Whether `polynomial` is made of `target`, or of an atom whose substitution might be.
    fn leads_back(&self, polynomial: &Polynomial, target: AtomId) -> bool {
        let (mut seen, mut open) = (vec![false; self.atoms.len()], Vec::from_iter(polynomial.atoms()));
        while let Some(id) = open.pop() {
            if id == target || self.substitutions.contains_key(&id) {
                return true;
            }
            if let (Atom::Call(_, a, b), false) = (self.atom(id), std::mem::replace(&mut seen[id], true)) {
                open.extend(a.atoms().chain(b.atoms()));
            }
        }
        false
    }

    /// No two polynomials have the same.
    pub fn text(&self, polynomial: &Polynomial) -> String {
        let mut text = String::new();
        let constant = polynomial.monomials().iter().filter(|monomial| monomial.atoms.is_empty());
        for Monomial { atoms, coefficient } in polynomial.variables().chain(constant) {
            text += match (text.is_empty(), *coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let number = coefficient.unsigned_abs().to_string();
            let shown = (number != "1" || atoms.is_empty()).then_some(number.as_str());
            let names = atoms.iter().rev().map(|&atom| self.atoms[atom].text.as_str());
            text += &Vec::from_iter(shown.into_iter().chain(names)).join(" * ");
        }
        if text.is_empty() { "0".to_owned() } else { text }
    }

    fn factor_text(&self, polynomial: &Polynomial) -> String {
        let is_atom = polynomial.atoms().next().is_some_and(|id| *polynomial == Polynomial::atom(id));
        let text = self.text(polynomial);
        if is_atom || polynomial.as_number().is_some() { text } else { format!("({text})") }
    }

    /// With what is subtracted moved to the other side.
    pub fn condition_text(&self, polynomial: &Polynomial, relation: Relation) -> String {
        let added: Polynomial = polynomial.monomials().iter().filter(|part| part.coefficient > 0).cloned().collect();
        let (left, right) = (self.text(&added), self.text(&added.minus(polynomial)));
        let (sign, mirrored) = match relation {
            Relation::Equal => ("==", "=="),
            Relation::Unequal => ("!=", "!="),
            Relation::AtLeast => (">=", "<="),
        };
        if added.as_number().is_some() {
            format!("{right} {mirrored} {left}")
        } else {
            format!("{left} {sign} {right}")
        }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a % b) }
}
