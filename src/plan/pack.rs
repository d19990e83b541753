//! Gives kernels their operands in the form they read: packed images and weights for convolutions,
//! frequencies for `Rope`, and row-major outputs for the host. On constants this all happens at load.

use std::collections::HashMap;

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::Lowering;
use crate::limits;
use crate::ops::{Conv, ConvKind, Op, Packing, Pad, PadMode, Path, Source};
use crate::target::Target;
use crate::tensor::{DType, checked_len};

/// Packed weights have a multiple of this many rows and columns, so that every row starts a cache line.
const WEIGHT_TILE: [usize; 2] = [16, 64];

pub fn pack(ir: &Ir, target: &Target) -> Ir {
    let cx = Lowering::new(target, 0);
    // What has been made for one node, so that the next with the same need shares it.
    let (mut images, mut weights, mut tables) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut ir = ir.rewrite(|new, _, mut node| {
        match (node.op.clone(), node.input("w")) {
            (Op::Conv(conv), Some(w)) if is_packable(new, &node, w) => {
                let x = as_floats(new, node.first());
                let packing @ Packing { path, slabs, padded_slab } =
                    conv.choose_packing(&cx, [new[x].dtype, new[w].dtype], node.shape()[1]);
                if path != Path::Depthwise {
                    node.set_input(
                        "x",
                        *images.entry((x, slabs, padded_slab)).or_insert_with(|| pack_image(new, x, packing)),
                    );
                } else if new[node.first()].dtype.is_quantised() {
                    node.set_input("x", x);
                }
                let key =
                    (w, conv.groups, conv.kind == ConvKind::Transposed, path == Path::Depthwise, slabs, padded_slab);
                node.set_input("w", *weights.entry(key).or_insert_with(|| pack_weights(new, w, &conv, packing)));
                node.op = Op::Conv(Conv { packing: Some(packing), ..conv });
            }
            (Op::Rope(rope), _) => {
                let depth = node.shape()[node.shape().len() - 1];
                let table = tables.entry((rope.theta.to_bits(), depth)).or_insert_with(|| {
                    let table = Op::Source(Source::Constant(rope.frequencies()));
                    new.push(Node::new(
                        format!("{}:frequencies", node.name),
                        "const",
                        table,
                        DType::I32,
                        &[depth],
                        node.span,
                    ))
                });
                node.set_input("frequencies", *table);
            }
            _ => {}
        }
        new.push(node)
    });
    for index in 0..ir.outputs.len() {
        let id = ir.outputs[index].1;
        if !ir[id].layout.is_contiguous() {
            ir.outputs[index].1 = ir.insert_copy(id, ir[id].dtype, Rule::Output, "an output is row-major");
        }
    }
    ir
}

/// Whether packing's sizes are safe to work out. Lowering refuses a convolution that is left as it was.
fn is_packable(ir: &Ir, conv: &Node, w: NodeId) -> bool {
    [conv.first(), w].iter().all(|&id| {
        let extent: Vec<usize> = ir[id].shape().iter().map(|&size| size.max(1)).collect();
        checked_len(DType::U8, &extent).is_ok_and(|len| len <= limits::RUN_ELEMENTS)
    })
}

fn as_floats(ir: &mut Ir, id: NodeId) -> NodeId {
    match ir[id].dtype {
        dtype if dtype.is_float() => id,
        dtype => ir.insert_copy(id, DType::F32, Rule::Pack, format!("a convolution computes in floats, not {dtype}")),
    }
}

/// `source` as a row-major, aligned tensor whose last axes are padded with zeros to `sizes`.
pub(super) fn padded(ir: &mut Ir, source: NodeId, sizes: &[usize], suffix: &str, reason: &str) -> NodeId {
    let layout = &ir[source].layout;
    let shape = [&layout.shape[..layout.rank() - sizes.len()], sizes].concat();
    if shape != layout.shape {
        let pad = Op::Pad(Pad { before: vec![0; shape.len()], mode: PadMode::Constant, value: 0.0 });
        ir.insert(ir.derive(source, suffix, "Pad", pad, &shape), Rule::Pack, reason)
    } else if layout.is_contiguous() && layout.offset.is_multiple_of(8) {
        source
    } else {
        ir.insert_copy(source, ir[source].dtype, Rule::Pack, reason)
    }
}

fn pack_image(ir: &mut Ir, x: NodeId, Packing { slabs, padded_slab, .. }: Packing) -> NodeId {
    let shape = ir[x].shape().to_vec();
    let sliced = ir.reshape(x, &[shape[0], slabs, shape[1] / slabs, shape[2], shape[3]]);
    let last = ir.permute(sliced, &[0, 3, 4, 1, 2]);
    padded(ir, last, &[padded_slab], ":packed", "a convolution reads its image channels-last")
}

fn pack_weights(ir: &mut Ir, w: NodeId, conv: &Conv, Packing { path, slabs, padded_slab }: Packing) -> NodeId {
    const REASON: &str = "a convolution reads its weights by tap, then channel";
    let w = as_floats(ir, w);
    if path == Path::Depthwise {
        let by_tap = ir.permute(w, &[2, 3, 0, 1]);
        return padded(ir, by_tap, &[], ":packed", REASON);
    }
    let (groups, taps, shape) = (conv.groups, conv.window.taps(), ir[w].shape().to_vec());
    let (group_slabs, slab) = (slabs / groups, conv.channels / slabs);
    let (rows, split, order) = match conv.kind {
        ConvKind::Transposed => (shape[1], [groups, group_slabs, slab, shape[1], taps], [0, 3, 4, 1, 2]),
        _ => (shape[0] / groups, [groups, shape[0] / groups, group_slabs, slab, taps], [0, 1, 4, 2, 3]),
    };
    let split = ir.reshape(w, &split);
    let by_tap = ir.permute(split, &order);
    let packed = padded(ir, by_tap, &[padded_slab], ":packed", REASON);
    let depth = taps * group_slabs * padded_slab;
    let matrix = ir.reshape(packed, &[groups, rows, depth]);
    let tiles = [rows.next_multiple_of(WEIGHT_TILE[0]), depth.next_multiple_of(WEIGHT_TILE[1])];
    padded(ir, matrix, &tiles, ":tiled", "a convolution's weights are padded to whole tiles")
}
