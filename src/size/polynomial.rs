//! Polynomials with integer coefficients, in a form that is the same for all that are equal.

use std::ops::RangeInclusive;

/// The number of a variable.
pub type AtomId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monomial {
    /// From the highest down, each as often as its power. The constant has none.
    pub atoms: Vec<AtomId>,
    pub coefficient: i64,
}

/// Its monomials are in lexicographic order, so the constant is first and the leading one last. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(Vec<Monomial>);

impl Monomial {
    fn times(&self, other: &Self) -> Self {
        let mut atoms = [&self.atoms[..], &other.atoms].concat();
        atoms.sort_unstable_by(|a, b| b.cmp(a));
        Self { atoms, coefficient: self.coefficient.saturating_mul(other.coefficient) }
    }

    fn over(&self, divisor: &Self) -> Option<Self> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|known| known == atom)?);
        }
        let is_whole = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        is_whole.then(|| Self { atoms, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl FromIterator<Monomial> for Polynomial {
    fn from_iter<T: IntoIterator<Item = Monomial>>(monomials: T) -> Self {
        let mut monomials = Vec::from_iter(monomials);
        monomials.sort_by(|a, b| a.atoms.cmp(&b.atoms));
        monomials.dedup_by(|next, kept| {
            let are_alike = next.atoms == kept.atoms;
            if are_alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            are_alike
        });
        monomials.retain(|monomial| monomial.coefficient != 0);
        Self(monomials)
    }
}

impl Polynomial {
    pub fn number(value: i64) -> Self {
        Self::from_iter([Monomial { atoms: Vec::new(), coefficient: value }])
    }

    pub fn atom(id: AtomId) -> Self {
        Self(vec![Monomial { atoms: vec![id], coefficient: 1 }])
    }

    pub fn monomials(&self) -> &[Monomial] {
        &self.0
    }

    /// All but the constant.
    pub fn variables(&self) -> impl Iterator<Item = &Monomial> {
        self.0.iter().filter(|monomial| !monomial.atoms.is_empty())
    }

    pub fn atoms(&self) -> impl Iterator<Item = AtomId> {
        self.0.iter().flat_map(|monomial| monomial.atoms.iter().copied())
    }

    pub fn constant(&self) -> i64 {
        self.0.first().filter(|first| first.atoms.is_empty()).map_or(0, |first| first.coefficient)
    }

    pub fn as_number(&self) -> Option<i64> {
        self.variables().next().is_none().then(|| self.constant())
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn negated(&self) -> Self {
        self.times(&Self::number(-1))
    }

    pub fn times(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|a| other.0.iter().map(|b| a.times(b))).collect()
    }

    /// The quotient, if long division leaves nothing.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        /// A remainder whose coefficients have saturated may never end.
        const MAX_STEPS: usize = 256;

        let (leading, mut rest, mut quotient) = (divisor.0.last()?, self.clone(), Self::default());
        for _ in 0..MAX_STEPS {
            let Some(next) = rest.0.last() else { return Some(quotient) };
            let step = Self(vec![next.over(leading)?]);
            (rest, quotient) = (rest.minus(&step.times(divisor)), quotient.plus(&step));
        }
        None
    }

    pub fn evaluate(&self, value_of: impl Fn(AtomId) -> i64) -> i64 {
        let product = |monomial: &Monomial| {
            monomial.atoms.iter().map(|&atom| value_of(atom)).fold(monomial.coefficient, i64::saturating_mul)
        };
        self.0.iter().map(product).fold(0, i64::saturating_add)
    }

    /// A range that has all its values, given one for each atom.
    pub fn bounds(&self, range_of: impl Fn(AtomId) -> RangeInclusive<i64>) -> RangeInclusive<i64> {
        const MAX_ATOMS_FOR_CORNERS: usize = 5;

        let mut atoms = Vec::from_iter(self.atoms());
        atoms.sort_unstable();
        atoms.dedup();
        let has_powers = self.0.iter().any(|monomial| monomial.atoms.windows(2).any(|pair| pair[0] == pair[1]));
        if !has_powers && atoms.len() <= MAX_ATOMS_FOR_CORNERS {
            // It is linear in each atom, so its extremes lie where each is at an end.
            let at_corner = |corner: usize| {
                self.evaluate(|atom| {
                    let is_high = corner >> atoms.partition_point(|&other| other < atom) & 1 == 1;
                    if is_high { *range_of(atom).end() } else { *range_of(atom).start() }
                })
            };
            return hull((0..1 << atoms.len()).map(at_corner));
        }
        let (mut low, mut high) = (0i64, 0i64);
        for Monomial { atoms, coefficient } in &self.0 {
            let factors = atoms.iter().map(|&atom| range_of(atom));
            let range = factors.fold(*coefficient..=*coefficient, |a, b| combined(&a, &b, i64::saturating_mul));
            (low, high) = (low.saturating_add(*range.start()), high.saturating_add(*range.end()));
        }
        low..=high
    }
}

fn hull(values: impl Iterator<Item = i64>) -> RangeInclusive<i64> {
    let (low, high) = values.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    low..=high
}

/// The range of a `function` whose extremes lie at the ends of its operands' ranges.
pub fn combined(
    a: &RangeInclusive<i64>,
    b: &RangeInclusive<i64>,
    function: impl Fn(i64, i64) -> i64,
) -> RangeInclusive<i64> {
    let corners = [(a.start(), b.start()), (a.start(), b.end()), (a.end(), b.start()), (a.end(), b.end())];
    hull(corners.into_iter().map(|(&a, &b)| function(a, b)))
}
