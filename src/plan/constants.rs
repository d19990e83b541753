//! Gives constants the form in which they take the least memory.

use foldhash::{HashMap, HashSet};

use super::storage::recipe;
use crate::ir::{Ir, Node, NodeId};
use crate::ops::view::View;
use crate::ops::{Source, Work};
use crate::size::{Shape, Size};
use crate::tensor::Data;

fn follows_sizes(node: &Node) -> bool {
    matches!(node.work, Work::Source(Source::Constant(_))) && !node.is_constant
}

/// Makes generated data whose shape changes the start of a constant that is long enough for all, if there is any.
pub fn fix_shapes(ir: &Ir) -> Option<Ir> {
    ir.nodes().any(|(_, node)| follows_sizes(node)).then(|| {
        ir.rewrite(|new, _, node| {
            let Work::Source(source) = &node.work else { return new.push(node) };
            if !follows_sizes(&node) {
                return new.push(node);
            }
            let len = node.shape().product();
            let all = Node::source(&node.name, source.clone(), node.dtype, &[len.upper().into()], &node.origin);
            let all = new.push_shared(all);
            let start = new.view(all, View::Slice { axis: 0, start: Size::ZERO, step: 1 }, &[len]);
            new.reshape(start, node.shape())
        })
    })
}

/// Leaves one of each set of equal constants, if a stored tensor occurs twice, as in each round of a repeated model.
pub fn merge_equal(ir: &Ir) -> Option<Ir> {
    let stored = |(_, node): (NodeId, &Node)| match &node.work {
        Work::Source(Source::Constant(Data::Stored(tensor))) if !node.layout.is_always_empty() => {
            Some(tensor.identity())
        }
        _ => None,
    };
    let mut seen = HashSet::default();
    if ir.nodes().filter_map(stored).all(|identity| seen.insert(identity)) {
        return None;
    }
    let mut firsts = HashMap::default();
    Some(ir.rewrite(|new, _, node| {
        if !node.is_constant {
            return new.push(node);
        }
        let is_kept = node.is_kept;
        let first = *firsts.entry(recipe(&node, |input| input.index() as u128)).or_insert_with(|| new.push(node));
        new.dag[first].is_kept |= is_kept;
        first
    }))
}
