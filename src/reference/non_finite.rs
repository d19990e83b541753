//! Tracing the NaN and the infinities of a result back to the node that made them.
//!
//! A sound kernel gives NaN wherever the reference does, so comparing the two cannot find them. Nor is each a fault: a
//! mask holds −∞ on purpose, and a softmax makes zeros of that. So only those that reach a result count, and only if a
//! node made them out of other values.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::array::{Array, point};
use crate::ir::{Ir, Node, NodeId};
use crate::ops::{Accuracy, Fusion, Source, Work};
use crate::size::Shape;
use crate::text;

/// The operand by which a `Where` chooses between `a` and `b`.
const CONDITION: &str = "cond";

/// A kind of value that is not finite.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Nan,
    PlusInfinity,
    MinusInfinity,
}

impl Class {
    fn of(value: f64) -> Option<Self> {
        match value {
            f64::INFINITY => Some(Self::PlusInfinity),
            f64::NEG_INFINITY => Some(Self::MinusInfinity),
            _ => value.is_nan().then_some(Self::Nan),
        }
    }
}

/// Where values of one class first appeared. Of several origins, the least is the one to blame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    /// Whether the user gave them, as an input or in the graph.
    is_given: bool,
    /// An index into [`Tracer::names`].
    node: usize,
}

/// For each class, the origin of a tensor's values of that class, if it has any.
type Origins = [Option<Origin>; 3];

/// Of a tensor that is not all finite.
struct Trace {
    origins: Origins,
    count: usize,
    len: usize,
    is_all_nan: bool,
}

/// What a verdict says of a result that is not all finite.
#[derive(Clone, Debug)]
pub struct NonFinite {
    /// Where those values first appeared.
    pub node: Arc<str>,
    pub is_fault: bool,
    count: usize,
    len: usize,
}

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NaN or infinity in {} of {} values, from {}", self.count, self.len, text::printable(&self.node))
    }
}

/// It is shown the value of each node of a run, in order.
#[derive(Default)]
pub struct Tracer {
    /// Of the nodes that were not all finite, in every stage so far.
    names: Vec<Arc<str>>,
    /// Those of the present stage.
    traces: HashMap<NodeId, Trace>,
    /// Their values and those of conditions, until their last readers.
    values: HashMap<NodeId, Array>,
    /// What earlier stages left, by the names under which later ones take it as inputs.
    carried: HashMap<String, Origins>,
}

impl Tracer {
    pub fn visit(&mut self, ir: &Ir, id: NodeId, values: &[f64]) {
        let node = &ir[id];
        let count = values.iter().filter(|value| !value.is_finite()).count();
        if count > 0 {
            let origins = match (&node.work, self.carried.get(&*node.name)) {
                (Work::Source(Source::Input(_)), Some(&origins)) => origins,
                _ => self.origins(ir, node, values),
            };
            let is_all_nan = values.iter().all(|value| value.is_nan());
            self.names.push(node.name.clone());
            self.traces.insert(id, Trace { origins, count, len: values.len(), is_all_nan });
        }
        if count > 0 || ir.readers(id).any(|reader| ir[reader].input(CONDITION) == Some(id)) {
            self.values.insert(id, Array::exact(&node.shape().current(), values.to_vec()));
        }
        self.values.retain(|&kept, _| ir.readers(kept).any(|reader| reader > id));
    }

    fn origins(&self, ir: &Ir, node: &Node, values: &[f64]) -> Origins {
        let here = Origin { is_given: only_passes_on(ir, node), node: self.names.len() };
        let is_elementwise = matches!(node.fusion(), Some(Fusion::Elementwise(_)));
        let mut origins = Origins::default();
        for (index, &value) in values.iter().enumerate() {
            let Some(class) = Class::of(value) else { continue };
            let read = if is_elementwise {
                self.read_by_element(node, &point(&node.shape().current(), index)[..node.shape().len()])
            } else if origins[class as usize].is_none() {
                self.read_by_node(node)
            } else {
                continue;
            };
            keep_least(&mut origins[class as usize], inherited(class, read, is_elementwise).or(Some(here)));
        }
        origins
    }

    /// The origins of all that the operands of `node` hold.
    fn read_by_node(&self, node: &Node) -> Origins {
        let mut read = Origins::default();
        for trace in node.inputs.iter().filter_map(|input| self.traces.get(&input.1)) {
            read.iter_mut().zip(trace.origins).for_each(|(kept, origin)| keep_least(kept, origin));
        }
        read
    }

    /// The origins of just those values from which an elementwise `node` makes its element `at`.
    fn read_by_element(&self, node: &Node, at: &[usize]) -> Origins {
        let element = |id: NodeId| Some(self.values.get(&id)?.at(at).value);
        let unchosen = node.input(CONDITION).and_then(element).map(|truth| if truth == 0.0 { "a" } else { "b" });
        let mut read = Origins::default();
        for &(_, id) in node.inputs.iter().filter(|input| Some(input.0) != unchosen) {
            if let Some(class) = element(id).and_then(Class::of) {
                keep_least(&mut read[class as usize], self.traces[&id].origins[class as usize]);
            }
        }
        read
    }

    /// What there is to say of the result `id`. One that is nothing but NaN is at fault even if that was given.
    pub fn finding(&self, id: NodeId) -> Option<NonFinite> {
        let Trace { origins, count, len, is_all_nan } = *self.traces.get(&id)?;
        let origin = origins.into_iter().flatten().min()?;
        Some(NonFinite { node: self.names[origin.node].clone(), is_fault: !origin.is_given || is_all_nan, count, len })
    }

    /// Makes ready for the stage that follows `ir`.
    pub fn end_stage(&mut self, ir: &Ir) {
        let traces = std::mem::take(&mut self.traces);
        self.carried.extend(ir.outputs.iter().filter_map(|(name, id)| Some((name.clone(), traces.get(id)?.origins))));
        self.values.clear();
    }
}

fn keep_least(kept: &mut Option<Origin>, other: Option<Origin>) {
    *kept = kept.iter().chain(&other).min().copied();
}

/// The origin that a value of `class` takes over from those that were `read` to make it, if they explain it.
fn inherited(class: Class, read: Origins, is_elementwise: bool) -> Option<Origin> {
    // A mask is negative, so +∞ is the likelier culprit.
    let infinities = [read[Class::PlusInfinity as usize], read[Class::MinusInfinity as usize]];
    // An infinity that was given may change its sign, but whatever turns it into NaN is to blame for that.
    let is_sign_change = is_elementwise && class != Class::Nan;
    read[class as usize].or_else(|| infinities.into_iter().flatten().find(|origin| !origin.is_given || is_sign_change))
}

/// Whether `node` neither computes nor converts, so that a new infinity is one that the graph states, as for a `Pad`.
fn only_passes_on(ir: &Ir, node: &Node) -> bool {
    let Some(op) = node.op() else { return !node.is_computed() };
    let keeps_dtype = node.inputs.iter().all(|input| ir[input.1].dtype == node.dtype);
    op.properties().accuracy == Accuracy::Exact && keeps_dtype
}
