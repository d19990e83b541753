//! Has the quantised weights of matmuls repacked at load. The original is freed then, so every reader must take the planes.

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::check_size;
use crate::ops::repack::Repack;
use crate::ops::{Blocks, Op, Source, Work};
use crate::target::Caps;

pub fn repack(ir: &Ir, caps: &Caps) -> Option<Ir> {
    let is_wanted = wanted(ir, caps);
    if !is_wanted.contains(&true) {
        return None;
    }
    let mut repacked = ir.rewrite(|new, id, node| {
        let (name, dtype, shape, origin) =
            (format!("{}:repacked", node.name), node.dtype, ir[id].shape(), &ir[id].origin);
        let blocks = new.push(node);
        if !is_wanted[id.index()] {
            return blocks;
        }
        let planes =
            Node { inputs: vec![("x", blocks)], ..Node::new(&name, "Repack", Repack.into(), dtype, shape, origin) };
        new.push(planes.inserted_by(Rule::Pack, "matmuls read blocks as aligned planes"))
    });
    // A check looks at the blocks as they were.
    let original = |id: NodeId| if repacked[id].is_repacked() { repacked[id].first() } else { id };
    repacked.written = repacked.written.iter().map(|id| id.map(original)).collect();
    Some(repacked)
}

/// For each node, whether a matmul reads it in every run, and nothing needs its blocks as they are.
fn wanted(ir: &Ir, caps: &Caps) -> Vec<bool> {
    // While a tensor is repacked, it is on the device twice.
    let lasting = ir.nodes().filter(|(_, node)| matches!(node.work, Work::Source(Source::Constant(_) | Source::State)));
    let spare_bytes = caps.memory_bytes.map(|all| all.saturating_sub(lasting.map(|(_, node)| node.bytes()).sum()));
    let has_room = |node: &Node| spare_bytes.is_none_or(|spare| 2 * node.bytes() <= spare);

    let mut is_wanted = vec![false; ir.len()];
    let mut must_stay = Vec::from_iter(ir.outputs.iter().map(|output| output.1));
    for (id, node) in ir.nodes() {
        must_stay.extend(node.is_kept.then_some(id));
        let Some(op) = node.op() else { continue };
        if op.properties().blocks != Blocks::Reads {
            must_stay.extend(node.inputs.iter().map(|input| input.1));
        } else if matches!(op, Op::Matmul(_) | Op::Projection(_) | Op::Experts(_) | Op::Mixture(_)) && !node.is_constant
        {
            let base = ir[node.inputs[1].1].base;
            is_wanted[base.index()] = can_be_repacked(&ir[base], caps) && has_room(&ir[base]);
        }
    }
    must_stay.into_iter().for_each(|id| is_wanted[ir[id].base.index()] = false);
    is_wanted
}

fn can_be_repacked(node: &Node, caps: &Caps) -> bool {
    let padded = || Repack::room(node.dtype, node.layout.len().upper()) * node.dtype.block_len();
    node.dtype.is_quantised()
        && node.is_constant
        && node.joined.is_none()
        && node.layout.is_contiguous()
        && !node.layout.is_always_empty()
        && check_size(caps, node.dtype, node.layout.len().upper())
            .and_then(|()| check_size(caps, node.dtype, padded()))
            .is_ok()
}
