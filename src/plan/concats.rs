//! Has the parts of a `Concat` of channels written straight into its result, so that it copies nothing.
//!
//! Each part gets the strides of the whole, and shares its storage. So does a `Concat` of parts that already lie side
//! by side, which makes one buffer of all those in a dense block.

use crate::ir::{Ir, Joined, Node, NodeId};
use crate::ops::{Op, Order};
use crate::size::Size;
use crate::tensor::Layout;

/// Kernels load and store channels in vectors of up to so many.
const CHANNEL_STEP: usize = 8;

struct Joiner<'a> {
    ir: &'a Ir,
    /// For each node: whether it or a view of it is an output.
    is_exposed: Vec<bool>,
    places: Vec<Option<(Joined, Layout)>>,
    wholes: usize,
}

/// `ir` with its parts in their places, if any can be.
pub fn join_in_place(ir: &Ir) -> Option<Ir> {
    let mut joiner = Joiner { ir, is_exposed: vec![false; ir.len()], places: Vec::new(), wholes: 0 };
    ir.outputs.iter().for_each(|output| joiner.is_exposed[ir[output.1].base.index()] = true);
    // The largest of a dense block is its last, and one that is a part of another comes before that.
    let concats = Vec::from_iter(ir.dag.node_indices().rev().filter(|&id| joiner.joins_channels(id)));
    if concats.is_empty() {
        return None;
    }
    joiner.places = vec![None; ir.len()];
    concats.into_iter().for_each(|id| joiner.place(id));
    Some(ir.rewrite(|new, id, node| match joiner.places[id.index()].take() {
        Some((joined, layout)) => new.push(Node { joined: Some(joined), layout, ..node }),
        None => new.push(node),
    }))
}

fn order(node: &Node) -> Order {
    node.op().map_or(Order::RowMajor, |op| op.properties().order)
}

impl Joiner<'_> {
    /// Whether a kernel stores `id` channels-last, in whole vectors, and only for other kernels.
    fn is_image(&self, id: NodeId) -> bool {
        let node = &self.ir[id];
        matches!(order(node), Order::Any | Order::ChannelsLast)
            && node.shape().len() >= 3
            && node.layout.is_dense(1)
            && has_whole_vectors(node)
            && node.dtype.is_float()
            && !node.is_constant
            && !self.is_exposed[id.index()]
    }

    fn joins_channels(&self, id: NodeId) -> bool {
        matches!(self.ir[id].op(), Some(Op::Concat(concat)) if concat.axis == 1)
            && self.is_image(id)
            && self.ir[id].inputs.iter().all(|input| has_whole_vectors(&self.ir[input.1]))
    }

    /// Whether no reader of `id` would need a copy if its pixels lay further apart.
    fn can_spread(&self, id: NodeId) -> bool {
        let takes_strides = |reader: NodeId| match order(&self.ir[reader]) {
            Order::ChannelsLast => self.ir[reader].first() == id,
            other => matches!(other, Order::Any | Order::ReadsAny),
        };
        self.is_image(id) && self.ir.readers(id).all(takes_strides)
    }

    fn place(&mut self, concat: NodeId) {
        let (ir, node) = (self.ir, &self.ir[concat]);
        let (joined, layout) =
            self.places[concat.index()].clone().or_else(|| self.over_parts(concat)).unwrap_or_else(|| {
                self.wholes += 1;
                (Joined { whole: self.wholes - 1, len: node.layout.len() }, node.layout.clone())
            });
        let mut start = Size::ZERO;
        for &(_, part) in &node.inputs {
            let channels = ir[part].shape()[1];
            if self.places[part.index()].is_none() && ir[part].dtype == node.dtype && self.can_spread(part) {
                self.places[part.index()] = Some((joined, layout.sliced(1, start, channels, 1)));
            }
            start += channels;
        }
        self.places[concat.index()] = Some((joined, layout));
    }

    /// The place that the parts of `concat` fill, if they lie side by side in its order.
    fn over_parts(&self, concat: NodeId) -> Option<(Joined, Layout)> {
        let node = &self.ir[concat];
        let (joined, first) = self.places[node.first().index()].as_ref().filter(|_| self.can_spread(concat))?;
        let mut next = first.offset;
        for &(_, part) in &node.inputs {
            let (other, layout) = self.places[part.index()].as_ref()?;
            if other.whole != joined.whole || !layout.offset.is_always(next) || self.ir[part].dtype != node.dtype {
                return None;
            }
            next += layout.shape[1];
        }
        Some((*joined, Layout { shape: node.shape().to_vec(), ..first.clone() }))
    }
}

fn has_whole_vectors(node: &Node) -> bool {
    node.shape()[1].known().is_some_and(|channels| channels > 0 && channels.is_multiple_of(CHANNEL_STEP))
}
