//! Chooses the order in which each value's axes are stored.
//!
//! A chain of convolutions stays channels-last, with the ops between them, so that only its ends are
//! converted. Attention is stored the way the `Permute` after it wants, which saves a copy.

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::Order;
use crate::ops::view::View;
use crate::size::Shape;
use crate::tensor::Layout;

fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

fn order(node: &Node) -> Order {
    node.op().map_or(Order::RowMajor, |op| op.properties().order)
}

/// Whether `node` is an image that its kernel can store in any order.
fn is_flexible(node: &Node) -> bool {
    let can_reorder = matches!(order(node), Order::Any | Order::ChannelsLast);
    can_reorder && (3..=5).contains(&node.shape().len()) && !node.is_constant && !node.dtype.is_quantised()
}

/// Whether `node` gives an image's pixels another shape, as tokens have. That suits either order of the channels.
fn reshapes_pixels(ir: &Ir, node: &Node) -> bool {
    if !matches!(node.view(), Some(View::Reshape)) {
        return false;
    }
    let (before, after) = (ir[node.first()].shape(), node.shape());
    before.len() > 2 && after.len() > 2 && before[..2].is_always(&after[..2])
}

pub fn choose(ir: &Ir) -> Ir {
    // Backwards: which values lead to a convolution, and which to something that wants them row-major.
    let (mut feeds_conv, mut feeds_other) = (vec![false; ir.len()], ir.output_flags());
    for (id, node) in ir.nodes().rev() {
        for (place, &(_, input)) in node.inputs.iter().enumerate() {
            let (conv, other) = match order(node) {
                Order::ChannelsLast => (place == 0, place != 0),
                Order::ReadsAny => (false, false),
                // It puts the channels last itself, as before the norm of a ConvNeXt block.
                _ if matches!(node.view(), Some(View::Permute(axes)) if *axes == channels_last(axes.len())) => {
                    (false, false)
                }
                _ if is_flexible(node) || reshapes_pixels(ir, node) => {
                    (feeds_conv[id.index()], feeds_other[id.index()])
                }
                _ => (false, true),
            };
            feeds_conv[input.index()] |= conv;
            feeds_other[input.index()] |= other;
        }
    }

    let (is_output, mut follows_conv) = (ir.output_flags(), vec![false; ir.len()]);
    ir.rewrite(|new, id, mut node| {
        let index = id.index();
        if reshapes_pixels(ir, &ir[id]) {
            follows_conv[index] = follows_conv[ir[id].first().index()];
        }
        if is_flexible(&node) {
            follows_conv[index] =
                order(&node) == Order::ChannelsLast || ir[id].inputs.iter().any(|input| follows_conv[input.1.index()]);
            if feeds_conv[index] || (follows_conv[index] && !feeds_other[index]) {
                node.layout = Layout::ordered(node.shape(), &channels_last(node.shape().len()));
            }
        }
        if let (Order::DenseRows, Some(axes), false) = (order(&node), permuted_next(ir, id), is_output[index]) {
            node.layout = Layout::ordered(node.shape(), axes);
        }
        // Whether a reshape needs its copy depends on these choices; `push` makes it again if so.
        if node.was_inserted_by(Rule::Reshape) { node.first() } else { new.push(node) }
    })
}

/// The axes of the `Permute` that alone reads `id`, if it leaves the last axis where it is.
fn permuted_next(ir: &Ir, id: NodeId) -> Option<&[usize]> {
    match ir[ir.sole_reader(id)?].view()? {
        View::Permute(axes) if axes.last() == axes.iter().max() => Some(axes),
        _ => None,
    }
}
