//! The copies that a matmul needs, as nodes of their own.
//!
//! Every operand that is bf16 or not contiguous gets a `Cpy` with its reason, shared by all its
//! readers. Where the target's kernel can read the operand as it lies, the copy is folded into the
//! matmul, and the plan lists it as such.

use super::FusedNode;
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::check_size;
use crate::ops::Order;
use crate::ops::view::View;
use crate::size::Size;
use crate::target::problem::ComputeType;
use crate::target::{Caps, Target};
use crate::tensor::DType;

pub fn insert(ir: &Ir, target: &Target, fused: &mut Vec<FusedNode>) -> Ir {
    let folds = target.fuses && target.caps.direct_operands;
    ir.rewrite(|new, _, mut node| {
        let Some(Order::Matrices { b_is_transposed }) = node.op().map(|op| op.properties().order) else {
            return new.push(node);
        };
        for index in 0..2 {
            let mut id = node.inputs[index].1;
            if let Some(copy) = copy_for_matmul(new, id, folds) {
                match folds && is_readable(&new[id]) {
                    true => fused.push(FusedNode::new(&new[copy], &node.name)),
                    false => id = copy,
                }
            }
            node.inputs[index].1 = id;
        }
        if folds {
            let padded = [0, 1].map(|index| align(new, node.inputs[index].1, &target.caps));
            read_padded(new, &mut node, padded, b_is_transposed);
        }
        new.push(node)
    })
}

/// A copy of an operand, with zeros after each line along `axis`.
#[derive(Clone, Copy)]
struct Padded {
    copy: NodeId,
    axis: usize,
}

/// Has `node` read the copies of its operands, without their zeros unless both have them along K. There they add
/// nothing, and cost less than masking them does.
fn read_padded(ir: &mut Ir, node: &mut Node, padded: [Option<Padded>; 2], b_is_transposed: bool) {
    let keeps_zeros = match padded {
        [Some(a), Some(b)] => {
            let [a_last, b_last] = [a, b].map(|operand| ir[operand.copy].layout.rank() - 1);
            a.axis == a_last && b.axis == if b_is_transposed { b_last } else { b_last.saturating_sub(1) }
        }
        _ => false,
    };
    for ((_, id), padded) in node.inputs.iter_mut().zip(padded) {
        let Some(Padded { copy, axis }) = padded else { continue };
        let shape = ir[*id].shape().to_vec();
        *id = if keeps_zeros { copy } else { ir.view(copy, View::Slice { axis, start: Size::ZERO, step: 1 }, &shape) };
    }
}

fn copy_for_matmul(ir: &mut Ir, id: NodeId, folds: bool) -> Option<NodeId> {
    let operand = &ir[id];
    let (is_bf16, is_strided) = (operand.dtype == DType::BF16, !operand.layout.is_contiguous());
    let (dtype, reason) = match (is_bf16, is_strided) {
        (false, false) => return None,
        (true, false) => (DType::F32, "bf16 matmul input"),
        _ if folds && !is_readable(operand) => {
            (operand.dtype, "non-contiguous matmul input, not folded: neither of its last two axes is dense")
        }
        (true, true) => (DType::F32, "non-contiguous bf16 matmul input"),
        (false, true) => (operand.dtype, "non-contiguous matmul input"),
    };
    Some(ir.push_shared(ir.copy_of(id, dtype, Rule::Matmul, reason)))
}

/// The one of an operand's last two axes along which it is dense.
fn dense_axis(operand: &Node) -> Option<usize> {
    let mut last_two = (0..operand.layout.rank()).rev().take(2);
    last_two.find(|&axis| operand.layout.is_dense(axis) && operand.shape()[axis].upper() > 1)
}

/// Whether tiles of `operand` can be read in place at little cost. A small one can, however it lies.
fn is_readable(operand: &Node) -> bool {
    /// So many elements stay in the cache, in whatever order they are read.
    const MAX_CACHED_ELEMENTS: usize = 1 << 14;
    operand.layout.len().upper() <= MAX_CACHED_ELEMENTS
        || operand.layout.is_contiguous()
        || dense_axis(operand).is_some()
}

/// A copy of `id` whose lines start on 16-byte boundaries, where matrix units would otherwise starve.
fn align(ir: &mut Ir, id: NodeId, caps: &Caps) -> Option<Padded> {
    /// A smaller operand is multiplied in less time than a copy takes to launch.
    const MIN_ELEMENTS: usize = 1 << 18;
    /// Lines are padded to a whole step of a tile, which would more than double a shorter one.
    const LINE: usize = 64;
    const REASON: &str = "matmul input that is non-contiguous in the aligned 16 bytes that matrix units load";
    let (Node { layout, dtype, .. }, axis) = (ir[id].clone(), dense_axis(&ir[id])?);
    let steps = (0..layout.rank())
        .filter(|&other| other != axis && layout.shape[other].upper() > 1)
        .map(|other| layout.strides[other]);
    let is_aligned = steps.chain([layout.offset]).all(|step| step.is_always_multiple_of(8));
    let (length, len) = (layout.shape[axis], layout.len());
    let is_worthwhile = (MIN_ELEMENTS..=layout.extent().upper()).contains(&len.upper())
        && length.upper() >= LINE
        && ComputeType::best_for(caps, dtype) != ComputeType::F32;
    if is_aligned
        || !is_worthwhile
        || check_size(caps, dtype, (len / length * length.next_multiple_of(LINE)).upper()).is_err()
    {
        return None;
    }
    let (last, mut order) = (layout.rank() - 1, Vec::from_iter(0..layout.rank()));
    order.swap(axis, last);
    let lines = ir.permute(id, &order);
    let wide = ir.pack(lines, &[length.next_multiple_of(LINE)], ":aligned", REASON);
    Some(Padded { copy: ir.permute(wide, &order), axis })
}
