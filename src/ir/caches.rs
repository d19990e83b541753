//! Turns an input and the output that the user has paired with it into a state.
//!
//! Where the output is the input with more after it, the state has room along that axis, and only what is new is stored.
//! Any other output replaces the state, which is then a plain vector.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Append, Ir, Node, NodeId, Precision};
use crate::error::{Result, invalid};
use crate::kernel::Scalar;
use crate::ops::store::Store;
use crate::ops::view::View;
use crate::ops::{Op, Source, Work};
use crate::size::{Shape, Size, working_on};

/// So that a state keeps its memory while it grows by a few places.
const CAPACITY_STEP: usize = 256;

/// A state that stands for a tensor whose shape may change.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub struct Cache {
    /// That of its input.
    pub name: String,
    /// Without these, its elements are row-major.
    pub rows: Option<Rows>,
    /// What a run makes its shape, if that stores into it.
    pub next_shape: Option<Vec<Size>>,
}

/// It lies as a row-major tensor does that has `capacity` places along `axis`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rows {
    pub axis: usize,
    pub capacity: usize,
}

#[derive(Clone, Copy)]
enum Update {
    /// The output is the input, or is empty, or comes in a later stage.
    None,
    Replace(NodeId),
    /// With no tensor of places, `new` goes after the old.
    Append {
        result: NodeId,
        new: NodeId,
        at: Option<NodeId>,
        axis: usize,
    },
}

struct Pair {
    update: Update,
    rows: Option<Rows>,
    /// Of the state.
    shape: Vec<Size>,
}

impl Ir {
    /// The inputs that it hands back longer, each with the axis that grows.
    pub fn growing_inputs(&self) -> Vec<(String, usize)> {
        let appended = |&(_, id): &(String, NodeId)| {
            let Op::Concat(concat) = self[id].op()? else { return None };
            let past = &self[self[id].first()];
            matches!(past.work, Work::Source(Source::Input(_))).then(|| (past.name.to_string(), concat.axis))
        };
        self.outputs.iter().filter_map(appended).collect()
    }

    /// `pairs` has the name of each output by that of its input.
    pub(super) fn with_caches(mut self, pairs: &IndexMap<String, String>, appends: &[Append]) -> Result<Self> {
        let outputs: HashMap<&str, NodeId> = self.outputs.iter().map(|(name, id)| (name.as_str(), *id)).collect();
        let (mut by_input, mut by_result, mut caches) = (HashMap::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
        for (id, node) in self.nodes().filter(|(_, node)| matches!(node.work, Work::Source(Source::Input(_)))) {
            let Some(output) = pairs.get(&*node.name) else { continue };
            working_on("the state", node.name.clone());
            let output = outputs.get(output.as_str()).copied().filter(|_| self.host_read.is_none());
            let pair = self.pair(id, output, appends).map_err(|error| node.blame(error))?;
            let result = if let Update::Replace(result) | Update::Append { result, .. } = pair.update {
                Some(result)
            } else {
                None
            };
            result.into_iter().for_each(|result| by_result.entry(result).or_default().push(id));
            let next_shape = result.map(|result| self[result].shape().to_vec());
            caches.push(Cache { name: node.name.to_string(), rows: pair.rows, next_shape });
            by_input.insert(id, pair);
        }
        self.caches = caches;
        if self.host_read.is_none() {
            self.outputs.retain(|(name, _)| pairs.values().all(|paired| paired != name));
        }

        // The inputs come first, since one may be the next value of an earlier one.
        let mut order = Vec::from_iter(self.dag.node_indices());
        order.sort_by_key(|id| !by_input.contains_key(id));
        let (mut states, mut replacements) = (HashMap::new(), Vec::new());
        let mut ir = self.rewrite_in_order(order, |ir, renamed, id, node| {
            let mut value = match by_input.get(&id) {
                Some(pair) => {
                    let precision =
                        if self.feeds_matmuls(id, pair.update) { Precision::Open } else { Precision::Written };
                    let state = Node::source(&node.name, Source::State, node.dtype, &pair.shape, &node.origin);
                    let state = *states.entry(id).or_insert(ir.push(Node { precision, ..state }));
                    ir.filled_part(state, pair.rows, node.shape())
                }
                None => ir.push(node),
            };
            for input in by_result.get(&id).into_iter().flatten() {
                let Pair { update, rows, .. } = by_input[input];
                let Update::Append { new, at, axis, .. } = update else {
                    replacements.push((*input, value));
                    continue;
                };
                let start = if at.is_some() { Size::ZERO } else { self[*input].shape()[axis] };
                let stored =
                    ir.store(renamed[new.index()], states[input], axis, start, at.map(|at| renamed[at.index()]));
                value = ir.filled_part(stored, rows, self[id].shape());
            }
            value
        });
        for (input, value) in replacements {
            let flat = ir.view_in_any_type(value, View::Reshape, &[ir[value].layout.len()]);
            ir.store(flat, states[&input], 0, Size::ZERO, None);
        }
        Ok(ir)
    }

    fn pair(&self, input: NodeId, output: Option<NodeId>, appends: &[Append]) -> Result<Pair> {
        let old = &self[input];
        let update = match output.filter(|&output| output != input && self[output].layout.len() != 0) {
            None => Update::None,
            Some(output) if self[output].dtype != old.dtype || self[output].shape().len() != old.shape().len() => {
                let Node { dtype, layout, .. } = &self[output];
                return Err(invalid!(
                    "it is {} {:?}, and so cannot hold its output, {dtype} {:?}",
                    old.dtype,
                    old.shape(),
                    layout.shape
                ));
            }
            Some(output) => self.append(input, output, appends).unwrap_or(Update::Replace(output)),
        };
        let room = |length: Size| length.upper().next_multiple_of(CAPACITY_STEP);
        let (rows, shape) = match update {
            Update::None => (None, vec![room(old.layout.len()).into()]),
            Update::Replace(result) => (None, vec![room(old.layout.len()).max(room(self[result].layout.len())).into()]),
            Update::Append { result, axis, .. } => {
                let (mut shape, capacity) = (old.shape().to_vec(), room(self[result].shape()[axis]));
                shape[axis] = capacity.into();
                (Some(Rows { axis, capacity }), shape)
            }
        };
        Ok(Pair { update, rows, shape })
    }

    fn append(&self, input: NodeId, result: NodeId, appends: &[Append]) -> Option<Update> {
        if let Some(&Append { new, at, axis, .. }) =
            appends.iter().find(|noted| (noted.past, noted.result) == (input, result))
        {
            return Some(Update::Append { result, new, at: Some(at), axis });
        }
        match (self[result].op()?, &self[result].inputs[..]) {
            (Op::Concat(concat), &[(_, past), (_, new)]) if past == input && !self[input].dtype.is_quantised() => {
                Some(Update::Append { result, new, at: None, axis: concat.axis })
            }
            _ => None,
        }
    }

    /// The tensor of `shape` that `state` holds.
    fn filled_part(&mut self, state: NodeId, rows: Option<Rows>, shape: &[Size]) -> NodeId {
        let slice = |axis| View::Slice { axis, start: Size::ZERO, step: 1 };
        match rows {
            Some(Rows { axis, .. }) => self.view_in_any_type(state, slice(axis), shape),
            None => {
                let flat = self.view_in_any_type(state, slice(0), &[shape.product()]);
                self.view_in_any_type(flat, View::Reshape, shape)
            }
        }
    }

    /// A view that has whichever float type the planner gives its source.
    fn view_in_any_type(&mut self, source: NodeId, view: View, shape: &[Size]) -> NodeId {
        let node = self.derive(source, "", view.name(), Work::View(view), shape);
        self.push(Node { precision: Precision::Open, ..node })
    }

    fn store(&mut self, x: NodeId, state: NodeId, axis: usize, start: Size, at: Option<NodeId>) -> NodeId {
        let store = Store { axis, at: start, scalar: Scalar::of(self[state].dtype) };
        let node = self.derive(state, ":next", "Store", store.into(), self[state].shape());
        let inputs = [("x", x), ("into", state)].into_iter().chain(at.map(|at| ("at", at))).collect();
        self.push(Node { inputs, precision: self[state].precision.clone(), ..node })
    }

    /// Whether the state is a factor of a matmul of two activations or of attention, after a few views and scales.
    /// The planner may then keep it in the type of those.
    fn feeds_matmuls(&self, input: NodeId, update: Update) -> bool {
        const MAX_VISITS: usize = 32;

        let mut open = match update {
            Update::None => vec![input],
            Update::Replace(result) | Update::Append { result, .. } => vec![result],
        };
        for _ in 0..MAX_VISITS {
            let Some(id) = open.pop() else { break };
            for (reader, node) in self.readers(id).map(|reader| (reader, &self[reader])) {
                let has_other_data = node.inputs.iter().any(|other| other.1 != id && !self[other.1].is_static);
                match node.op() {
                    Some(Op::Matmul(_) | Op::Attention(_)) if has_other_data => {
                        return matches!(node.precision, Precision::Open) && self[input].dtype.is_float();
                    }
                    None | Some(Op::Map(_)) if !has_other_data => open.push(reader),
                    _ => {}
                }
            }
        }
        false
    }
}
