//! Values that the host needs, because they decide a shape or an attribute.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use super::{Importer, Value};
use crate::error::{Result, invalid};
use crate::io::onnx::Node;
use crate::ops::{MAX_EXACT, Source, Work};
use crate::size::{Shape, Size};
use crate::tensor::{DType, Data, Tensor};

/// A constant of so few elements is worked out as it is made. That covers shapes, and leaves weights to the device.
pub const MAX_EAGERLY_FOLDED: usize = 64;
/// The most elements of a constant that the host works out when it must.
const MAX_ON_HOST: usize = 4096;
/// The most elements of a value that may decide a shape.
const MAX_HOST_READ: usize = 1 << 16;

/// Whether `number` is all of an element of `dtype`.
pub fn is_exact(dtype: DType, number: f64) -> bool {
    dtype != DType::I64 || number.abs() < MAX_EXACT
}

impl Importer<'_, '_> {
    /// Whether `value` is a small constant that takes no work to find.
    pub(super) fn is_at_hand(&self, value: Value) -> bool {
        let node = &self.builder.ir()[value];
        node.is_constant
            && node.layout.len() <= MAX_EAGERLY_FOLDED
            && !node.dtype.is_quantised()
            && (matches!(node.work, Work::Source(_)) || self.known.has(value))
    }

    /// `value` as a list of numbers, if it is made of a few constants.
    pub fn folded(&mut self, value: Value) -> Result<Value> {
        let node = &self.builder.ir()[value];
        if node.is_static && !node.is_constant {
            return self.folded_sizes(value);
        }
        let is_small = node.is_constant && node.layout.len() <= MAX_EAGERLY_FOLDED && !node.dtype.is_quantised();
        if !is_small || !node.inputs.iter().all(|input| self.is_at_hand(input.1)) {
            return Ok(value);
        }
        let (dtype, shape) = (node.dtype, node.shape().to_vec());
        let values = self.known.evaluate(self.builder.ir(), value)?;
        if !values.iter().all(|&number| is_exact(dtype, number)) {
            return Ok(value);
        }
        let data = Data::Values(values.into());
        self.constant(dtype, &shape, data)
    }

    /// The number in `value`, if it is a constant of one element that a number can hold.
    pub fn scalar(&mut self, value: Value) -> Result<Option<f64>> {
        if !self.is_at_hand(value) || self.len(value) != 1 {
            return Ok(None);
        }
        let number = self.known.evaluate(self.builder.ir(), value)?[0];
        Ok(Some(number).filter(|&number| is_exact(self.dtype(value), number)))
    }

    /// The elements of `value`, which the current node takes as `what`. If only a run can tell, the stage ends here.
    pub fn values_of(&mut self, value: Value, what: &str) -> Result<Vec<f64>> {
        self.wait_for_sources(value, what, None)?;
        if self.len(value) == 0 {
            return Ok(Vec::new());
        }
        self.pin(value)?;
        Ok(self.known.evaluate(self.builder.ir(), value)?.to_vec())
    }

    /// The same as sizes, which are not held to their present values, if they are a few whole numbers that have formulas.
    pub fn sizes_of(&mut self, value: Value, what: &str) -> Result<Option<Arc<[Size]>>> {
        self.wait_for_sources(value, what, None)?;
        self.as_sizes(value)
    }

    /// The one element of `count`, which is at most `most` and is likely to differ in each run.
    pub fn count_of(&mut self, count: Value, most: Size, what: &str) -> Result<Size> {
        self.wait_for_sources(count, what, (!self.is_constant(count)).then(|| most.upper()))?;
        match self.as_sizes(count)? {
            Some(sizes) => Ok(sizes[0]),
            None => Ok(Size::signed(self.values_of(count, what)?[0] as i64)),
        }
    }

    /// Whether the host can work out `value` with no further wait.
    pub fn needs_no_wait(&self, value: Value) -> bool {
        self.unknown_sources(value).is_empty()
    }

    fn wait_for_sources(&mut self, value: Value, what: &str, max_count: Option<usize>) -> Result<()> {
        if self.len(value) > MAX_HOST_READ {
            return Err(invalid!("its {what} has more than the limit of {MAX_HOST_READ} elements"));
        }
        if self.len(value) == 0 {
            return Ok(());
        }
        for source in self.unknown_sources(value) {
            let live = if self.is_input(source) { Vec::new() } else { self.live_values() };
            // The answer has one shape.
            self.shape(source).pinned();
            let answer =
                self.builder.wait_for(source, self.decided(what), max_count.filter(|_| source == value), live)?;
            match answer.sizes {
                Some(sizes) => _ = self.sizes.insert(source, sizes),
                None => self.known.set(source, &answer.tensor),
            }
        }
        Ok(())
    }

    /// What a wait decides, in words.
    pub fn decided(&self, what: &str) -> String {
        format!("the {what} of {} {:?}", self.node.op, self.node.label)
    }

    /// Makes numbers of the sizes that `value` is made of, as late as can be, so that the guards are on no more than counts.
    fn pin(&mut self, value: Value) -> Result<()> {
        let (mut seen, mut open) = (HashSet::default(), vec![value]);
        while let Some(id) = open.pop() {
            if self.known.has(id) || self.is_constant(id) || !seen.insert(id) {
                continue;
            }
            let Some(sizes) = self.as_sizes(id)? else {
                open.extend(self.builder.ir()[id].inputs.iter().map(|input| input.1));
                continue;
            };
            let values = Vec::from_iter(sizes.iter().map(|size| size.pinned_signed()));
            self.known.set(id, &Tensor::from_slice(&self.shape(id).pinned(), &values)?.convert(self.dtype(id))?);
        }
        Ok(())
    }

    fn is_answered(&self, value: Value) -> bool {
        self.known.has(value) || self.sizes.contains_key(&value)
    }

    /// The same for integers, all of whose 64 bits count.
    pub fn integers_of(&mut self, value: Value, what: &str) -> Result<Vec<i64>> {
        if self.values_of(value, what)?.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.known.tensor(self.builder.ir(), value)?.to_i64())
    }

    fn is_input(&self, value: Value) -> bool {
        matches!(self.builder.ir()[value].work, Work::Source(Source::Input(_)))
    }

    /// What must be waited for before the host can work out `value`. It looks through arithmetic on a few integers,
    /// so that all the sizes that follow from one count cost one wait, and on doubles, which only the host has.
    fn unknown_sources(&self, value: Value) -> BTreeSet<Value> {
        let ir = self.builder.ir();
        let is_cheap = |id: Value| match ir[id].is_static {
            true => self.len(id).upper() <= MAX_ON_HOST && !ir[id].dtype.is_quantised(),
            false if ir[id].dtype == DType::F64 => self.len(id) <= MAX_HOST_READ,
            false => self.is_answered(id) || self.is_few_integers(id),
        };
        let (mut sources, mut seen, mut open) = (BTreeSet::new(), HashSet::default(), vec![value]);
        while let Some(id) = open.pop() {
            let node = &ir[id];
            if self.is_answered(id) || !seen.insert(id) {
                continue;
            }
            let is_given = matches!(node.work, Work::Source(Source::Input(_) | Source::State));
            let is_on_host = |input: &(_, Value)| {
                is_cheap(input.1) || (node.dtype == DType::F64 && self.len(input.1) <= MAX_HOST_READ)
            };
            // A wait for an op brings only its first result.
            let needs_device = matches!(node.work, Work::Result(_))
                && !(node.is_static && ir[node.first()].inputs.iter().all(is_on_host));
            if is_given || needs_device || !node.inputs.iter().all(is_on_host) {
                sources.insert(id);
            } else {
                open.extend(node.inputs.iter().map(|input| input.1));
            }
        }
        let stages = sources.iter().filter(|&&source| !self.is_input(source)).count();
        if stages > 1 && !self.follows_doubles(value) { BTreeSet::from([value]) } else { sources }
    }

    /// The values that the nodes from the current one on will read.
    pub fn live_values(&self) -> Vec<Value> {
        fn read_by<'n>(nodes: &'n [Node], names: &mut Vec<&'n str>) {
            for node in nodes {
                names.extend(node.inputs.iter().map(String::as_str));
                node.subgraphs().for_each(|graph| read_by(&graph.nodes, names));
            }
        }
        let mut live = self.held.clone();
        for scope in &self.scopes {
            let mut names = Vec::from_iter(scope.graph.outputs.iter().map(|port| port.name.as_str()));
            read_by(&scope.graph.nodes[scope.position..], &mut names);
            live.extend(names.into_iter().filter_map(|name| Some(scope.values.get(name)?.value)));
        }
        let items = Vec::from_iter(live.iter().filter_map(|value| self.shared.sequences.get(value)).flatten().copied());
        live.extend(items);
        // A matmul may read what they were dequantised from.
        let sources = live.iter().filter_map(|&value| self.dequantised(value));
        live.extend(Vec::from_iter(sources.flat_map(|source| source.parameters().chain([source.codes]))));
        live.retain(|&value| !self.follows_doubles(value));
        live
    }

    /// Whether `value` is a double, or a few integers that are made of one. A stage could not leave those on the device.
    fn follows_doubles(&self, value: Value) -> bool {
        let ir = self.builder.ir();
        let (mut seen, mut open) = (HashSet::default(), vec![value]);
        while let Some(id) = open.pop() {
            if ir[id].dtype == DType::F64 {
                return true;
            }
            if self.is_few_integers(id) && !ir[id].is_static && seen.insert(id) {
                open.extend(ir[id].inputs.iter().map(|input| input.1));
            }
        }
        false
    }

    fn is_few_integers(&self, value: Value) -> bool {
        self.dtype(value).is_integer() && self.len(value).known().is_some_and(|len| len <= crate::limits::RANK)
    }
}
