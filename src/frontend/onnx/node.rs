//! The inputs and attributes of the node that is being imported.
//!
//! Each read is noted, and a node with anything left unread is refused. So no rule can overlook what changes a result.

use std::cell::RefCell;

use foldhash::HashSet;

use super::{Importer, Value};
use crate::error::{Error, Result, invalid, unsupported};
use crate::io::onnx::{Attribute, DataType, Graph};
use crate::size::Size;
use crate::tensor::DType;

pub type Attributes<'a> = Vec<(&'a str, &'a Attribute)>;

#[derive(Default)]
pub struct Current<'a> {
    pub op: &'a str,
    /// The version of its domain.
    pub opset: i64,
    /// What the nodes that it becomes are named after.
    pub label: String,
    pub attributes: Attributes<'a>,
    pub inputs: Vec<Option<Value>>,
    pub outputs: &'a [String],
    /// How many nodes it has become so far.
    pub emitted: usize,
    pub reads: RefCell<Reads>,
}

/// The positions of what a rule has read.
#[derive(Default)]
pub struct Reads {
    attributes: HashSet<usize>,
    inputs: HashSet<usize>,
}

impl Current<'_> {
    /// Refuses the node if it has an attribute or an input that its rule has neither read nor ignored.
    pub fn check_all_read(&self) -> Result<()> {
        let reads = self.reads.borrow();
        for (index, (name, _)) in self.attributes.iter().enumerate() {
            // ONNX keeps such names for the notes of tools.
            if !reads.attributes.contains(&index) && !name.starts_with("__") {
                return Err(unsupported!("its attribute {name} is not supported"));
            }
        }
        match (0..self.inputs.len()).find(|index| self.inputs[*index].is_some() && !reads.inputs.contains(index)) {
            Some(index) => Err(unsupported!("its input at position {index} is not supported")),
            None => Ok(()),
        }
    }
}

/// An integer of the model as one of 32 bits, so that sums and products of a few cannot overflow.
fn saturated(value: i64) -> i64 {
    value.clamp(i32::MIN.into(), i32::MAX.into())
}

fn mistyped(name: &str, wanted: &str) -> Error {
    invalid!("its attribute {name} must be {wanted}")
}

pub fn needed<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid!("it needs {name}"))
}

/// An axis of a tensor of `rank`, counted from the end if negative.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let counted = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    counted.ok_or_else(|| invalid!("it names axis {axis}, but the tensor's rank is {rank}"))
}

pub fn counts(values: &[i64]) -> Result<Vec<usize>> {
    values.iter().map(|&value| usize::try_from(value).map_err(|_| invalid!("{values:?} may not be negative"))).collect()
}

pub fn lengths(sizes: Vec<Size>) -> Result<Vec<Size>> {
    if sizes.iter().all(|&size| size >= 0) { Ok(sizes) } else { Err(invalid!("{sizes:?} may not be negative")) }
}

impl<'a> Importer<'a, '_> {
    pub fn optional(&self, index: usize) -> Option<Value> {
        self.node.reads.borrow_mut().inputs.insert(index);
        self.node.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| invalid!("it needs an input at position {index}"))
    }

    /// Its first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        (0..N).try_for_each(|index| self.input(index).map(drop))?;
        Ok(std::array::from_fn(|index| self.optional(index).unwrap_or_default()))
    }

    /// The inputs from `start` on, none of which may be left out.
    pub fn inputs_from(&self, start: usize) -> Result<Vec<Value>> {
        (start..self.node.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Whether the output at `index` has a name.
    pub fn wants(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let index = self.node.attributes.iter().position(|attribute| attribute.0 == name)?;
        self.node.reads.borrow_mut().attributes.insert(index);
        Some(self.node.attributes[index].1)
    }

    /// States that the attributes `names` cannot change the result of this node.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.attribute(name));
    }

    /// The same, for the inputs at `indices`.
    pub fn ignore_inputs(&self, indices: &[usize]) {
        indices.iter().for_each(|&index| _ = self.optional(index));
    }

    /// Checks an attribute that only repeats the `sizes` of an operand.
    pub fn check_sizes(&self, name: &str, sizes: &[Size]) -> Result<()> {
        match self.ints(name)?.filter(|stated| !stated.is_empty()) {
            Some(stated) if sizes != counts(&stated)? => {
                Err(invalid!("its attribute {name} is {stated:?}, but its operands have {sizes:?}"))
            }
            _ => Ok(()),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(Attribute::Ints(values)) => Ok(Some(values.iter().copied().map(saturated).collect())),
            Some(_) => Err(mistyped(name, "of integers")),
        }
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        match self.attribute(name) {
            Some(Attribute::Floats(values)) => Ok(Some(values.clone())),
            _ => Ok(self.ints(name)?.map(|values| values.into_iter().map(|value| value as f64).collect())),
        }
    }

    pub fn texts(&self, name: &str) -> Result<&'a [String]> {
        match self.attribute(name) {
            None => Ok(&[]),
            Some(Attribute::Texts(texts)) => Ok(texts),
            Some(_) => Err(mistyped(name, "text")),
        }
    }

    pub fn graph(&self, name: &str) -> Result<&'a Graph> {
        match self.attribute(name) {
            Some(Attribute::Graph(graph)) => Ok(graph),
            _ => Err(mistyped(name, "a graph")),
        }
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.ints(name)?.and_then(|values| values.first().copied()))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    /// A required attribute that is at least 1.
    pub fn positive(&self, name: &str) -> Result<usize> {
        usize::try_from(self.int(name, 0)?).ok().filter(|&count| count > 0).ok_or_else(|| mistyped(name, "at least 1"))
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.floats(name)?.and_then(|values| values.first().copied()))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        Ok(self.texts(name)?.first().map_or(default, String::as_str))
    }

    /// What the text of an attribute stands for among `choices`, the first of which is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&'static str, T)]) -> Result<T> {
        let text = self.text(name, choices[0].0)?;
        let found = choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1);
        found.ok_or_else(|| unsupported!("{name} = {text:?} is not supported"))
    }

    /// An attribute that names an element type.
    pub fn element(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(|code| DataType(code as i32).dtype()).transpose()
    }

    /// The attribute `axis`, as one of `x`.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        axis_of(self.int("axis", default)?, self.rank(x))
    }

    /// Refuses the node if it has any of the attributes `names` other than as 0.
    pub fn refuse(&self, names: &[&str]) -> Result<()> {
        let is_set =
            |name: &&&str| self.attribute(name).is_some() && !matches!(self.optional_float(name), Ok(Some(0.0)));
        names.iter().find(is_set).map_or(Ok(()), |name| Err(unsupported!("its attribute {name} is not supported")))
    }

    /// Refuses the node if it has an input at `index`.
    pub fn refuse_input(&self, index: usize, name: &str) -> Result<()> {
        self.optional(index).map_or(Ok(()), |_| Err(unsupported!("its input {name} is not supported")))
    }

    /// Numbers that older opsets give as the attribute `name`, and newer ones as the input at `index`.
    pub fn floats_at(&mut self, index: usize, name: &str) -> Result<Option<Vec<f64>>> {
        match self.optional(index) {
            Some(input) => self.values_of(input, name).map(Some),
            None => self.floats(name),
        }
    }

    pub fn ints_at(&mut self, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.floats_at(index, name)?.map(|values| values.into_iter().map(|value| saturated(value as i64)).collect()))
    }

    pub fn float_at(&mut self, index: usize, name: &str) -> Result<Option<f64>> {
        Ok(self.floats_at(index, name)?.and_then(|values| values.first().copied()))
    }

    pub fn int_at(&mut self, index: usize, name: &str) -> Result<Option<i64>> {
        Ok(self.float_at(index, name)?.map(|value| saturated(value as i64)))
    }

    /// As [`Self::ints_at`], for those that may follow the dimensions.
    pub fn sizes_at(&mut self, index: usize, name: &str) -> Result<Option<Vec<Size>>> {
        if let Some(input) = self.optional(index)
            && let Some(sizes) = self.sizes_of(input, name)?
        {
            return Ok(Some(
                sizes.iter().map(|size| size.max(Size::signed(i32::MIN.into())).min(i32::MAX as usize)).collect(),
            ));
        }
        Ok(self.ints_at(index, name)?.map(|values| values.into_iter().map(Size::signed).collect()))
    }

    /// Required ones, none of which may be negative.
    pub fn lengths_at(&mut self, index: usize, name: &str) -> Result<Vec<Size>> {
        lengths(needed(self.sizes_at(index, name)?, name)?)
    }

    pub fn length_at(&mut self, index: usize, name: &str) -> Result<Size> {
        needed(self.lengths_at(index, name)?.first().copied(), name)
    }

    /// The same, held to their present values.
    pub fn counts_at(&mut self, index: usize, name: &str) -> Result<Vec<usize>> {
        counts(&needed(self.ints_at(index, name)?, name)?)
    }

    pub fn count_at(&mut self, index: usize, name: &str) -> Result<usize> {
        needed(self.counts_at(index, name)?.first().copied(), name)
    }
}
