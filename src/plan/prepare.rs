//! Gives each op its operands in the form that it asks for. Nodes with the same need share what is made for it.

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::{Preparation, Source, Start, Step, TensorType, Work};
use crate::size::{Size, working_on};
use crate::target::Caps;
use crate::tensor::{DType, Layout};

pub fn prepare(ir: &Ir, caps: &Caps) -> Ir {
    ir.rewrite(|new, _, mut node| {
        let Work::Compute(op) = &mut node.work else { return new.push(node) };
        working_on("the operands of", node.name.clone());
        let form = |id: NodeId| TensorType { dtype: new[id].dtype, shape: new[id].shape().to_vec() };
        let operands: Vec<_> = node.inputs.iter().map(|&(role, id)| (role, form(id))).collect();
        for Preparation { role, start, steps } in op.prepare(&operands, caps) {
            let start = match start {
                Start::Operand => node.input(role).expect("an op prepares only the operands that it has"),
                Start::Table(dtype, length, data) => {
                    let name = format!("{}:{role}", node.name);
                    new.push_shared(Node::source(&name, Source::Constant(data), dtype, &[length.into()], &node.origin))
                }
            };
            node.set_input(role, steps.into_iter().fold(start, |id, step| apply(new, id, step)));
        }
        new.push(node)
    })
}

fn apply(ir: &mut Ir, id: NodeId, step: Step) -> NodeId {
    match step {
        Step::Widen { .. } if ir[id].dtype.is_float() => id,
        Step::Widen { reason } => {
            ir.push_shared(ir.copy_of(id, DType::F32, Rule::Pack, format!("{reason}, not {}", ir[id].dtype)))
        }
        Step::Reshape(shape) => ir.reshape(id, &shape),
        Step::Permute(axes) => ir.permute(id, &axes),
        Step::Pack { last_axes, suffix, reason } => ir.pack(id, &last_axes, suffix, reason),
        Step::PackPixels { padded_slice, .. } if has_whole_pixels(&ir[id].layout, padded_slice) => id,
        Step::PackPixels { padded_slice, reason } => ir.pack(id, &[padded_slice], ":packed", reason),
    }
}

/// Whether the pixels of [pixels.., slices, slice] need no padding, and are dense, aligned and a fixed distance apart.
fn has_whole_pixels(layout: &Layout, padded_slice: Size) -> bool {
    let slices = layout.rank() - 2;
    let ([pixels], [channels]) = (&layout.runs(0..slices)[..], &layout.runs(slices..slices + 2)[..]) else {
        return false;
    };
    layout.shape[slices + 1].is_always(padded_slice)
        && channels.stride.is_always(1)
        && pixels.stride.known().is_some_and(|stride| stride.is_multiple_of(8))
        && layout.offset.is_always_multiple_of(8)
}
