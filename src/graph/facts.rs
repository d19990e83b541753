//! All that a stage's plan depends on, as a list of numbers, and which such lists a plan serves.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::answers::Answer;
use crate::limits;
use crate::size::{Formulas, Values};
use crate::tensor::{DType, Tensor};

/// The type of a tensor that is given for an input.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub shape: &'a [usize],
}

/// What a stage is planned for.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub inputs: &'a [Form<'a>],
    pub answers: &'a [Answer],
    /// Of those two.
    pub facts: &'a Facts,
}

/// What a fact is. All but the first may be dimensions.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Structure,
    Axis { input: usize, axis: usize },
    Element { answer: usize, index: usize },
    LoopAxis { answer: usize, value: usize, axis: usize },
}

/// It keeps its memory from one run to the next.
#[derive(Default)]
pub struct Facts {
    pub list: Vec<(i64, Slot)>,
    /// How many are about the inputs.
    of_inputs: usize,
    /// Those, as they were given, and where each input's are.
    unordered: Vec<(i64, Slot)>,
    inputs: Vec<(u64, Range<usize>)>,
}

/// Equal for the dtypes that an input takes alike.
fn family(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_integer() => DType::I32,
        _ if dtype.is_float() => DType::F32,
        _ => dtype,
    }
}

fn add_form(list: &mut Vec<(i64, Slot)>, dtype: DType, shape: &[usize], slot: impl Fn(usize) -> Slot) {
    list.extend([dtype as i64, shape.len() as i64].map(|fact| (fact, Slot::Structure)));
    list.extend(shape.iter().enumerate().map(|(axis, &length)| (length as i64, slot(axis))));
}

impl Facts {
    pub fn new(inputs: &[Form], answers: &[Answer]) -> Self {
        let mut facts = Self::default();
        facts.set_inputs(inputs.iter().copied());
        facts.set_answers(answers);
        facts
    }

    /// The order of the `inputs` makes no difference to the numbers.
    pub fn set_inputs<'a>(&mut self, inputs: impl Iterator<Item = Form<'a>>) {
        self.unordered.clear();
        self.inputs.clear();
        for (input, Form { name, dtype, shape }) in inputs.enumerate() {
            let (hash, start) = (xxhash_rust::xxh3::xxh3_64(name.as_bytes()), self.unordered.len());
            self.unordered.push((hash as i64, Slot::Structure));
            add_form(&mut self.unordered, family(dtype), shape, |axis| Slot::Axis { input, axis });
            self.inputs.push((hash, start..self.unordered.len()));
        }
        self.inputs.sort_unstable_by_key(|input| input.0);
        self.list.clear();
        self.list.extend(self.inputs.iter().flat_map(|input| &self.unordered[input.1.clone()]));
        self.of_inputs = self.list.len();
    }

    pub fn set_answers(&mut self, answers: &[Answer]) {
        self.list.truncate(self.of_inputs);
        for (answer, Answer { value, loop_values, .. }) in answers.iter().enumerate() {
            add_form(&mut self.list, value.dtype(), value.shape(), |_| Slot::Structure);
            match whole_numbers(value) {
                Some(elements) => {
                    let facts = elements.into_iter().enumerate();
                    self.list.extend(facts.map(|(index, element)| (element, Slot::Element { answer, index })));
                }
                None => {
                    let hash = xxhash_rust::xxh3::xxh3_128(value.bytes());
                    self.list.extend([hash, hash >> 64].map(|half| (half as i64, Slot::Structure)));
                }
            }
            for (value, (_, tensor)) in loop_values.iter().enumerate() {
                add_form(&mut self.list, tensor.dtype(), tensor.shape(), |axis| Slot::LoopAxis { answer, value, axis });
            }
        }
    }
}

/// The elements of an answer, if they are a few that could be lengths.
fn whole_numbers(answer: &Tensor) -> Option<Vec<i64>> {
    if answer.len() > limits::RANK || answer.dtype() == DType::Bool || answer.dtype().is_quantised() {
        return None;
    }
    let whole = |element: f64| {
        (element.fract() == 0.0 && element.abs() <= limits::RUN_ELEMENTS as f64).then_some(element as i64)
    };
    answer.to_f64().into_iter().map(whole).collect()
}

#[derive(Clone, Copy)]
pub enum Binding {
    Fixed(i64),
    Dimension(usize),
}

/// Which facts a plan is to hold fixed, and the name and the range of each dimension that the others are.
#[derive(Clone, Default)]
pub struct Pattern {
    pub bindings: Vec<Binding>,
    pub dimensions: Vec<(String, RangeInclusive<i64>)>,
}

impl Pattern {
    pub fn exact(facts: &Facts) -> Self {
        Self { bindings: facts.list.iter().map(|fact| Binding::Fixed(fact.0)).collect(), dimensions: Vec::new() }
    }

    /// Whether the `facts` fit it, whatever the ranges are. If so, it has set the values of the `dimensions`.
    pub fn bind(&self, facts: &Facts, dimensions: &mut Vec<i64>) -> bool {
        const UNBOUND: i64 = -1;

        dimensions.clear();
        dimensions.resize(self.dimensions.len(), UNBOUND);
        let fits = |(binding, &(fact, slot)): (&Binding, &(i64, Slot))| match *binding {
            Binding::Fixed(value) => value == fact,
            Binding::Dimension(_) if slot == Slot::Structure || fact < 0 => false,
            Binding::Dimension(index) => [UNBOUND, fact].contains(&std::mem::replace(&mut dimensions[index], fact)),
        };
        self.bindings.len() == facts.list.len() && self.bindings.iter().zip(&facts.list).all(fits)
    }
}

/// The facts for which a trace would go the same way.
#[derive(Clone, Default)]
pub struct Validity {
    pub pattern: Pattern,
    pub formulas: Arc<Formulas>,
}

/// The dimensions of the plan that some facts were last tried on.
#[derive(Default)]
pub struct Fit {
    pub dimensions: Vec<i64>,
    values: Values,
}

impl Validity {
    pub fn admits(&self, facts: &Facts, Fit { dimensions, values }: &mut Fit) -> bool {
        self.pattern.bind(facts, dimensions) && self.formulas.admit(dimensions, values)
    }
}
