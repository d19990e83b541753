//! Finds the ops that a graph spells out in smaller ones, and replaces them all in one rewrite.
//!
//! Each rule starts from a node that marks its pattern, such as a `Softmax`, and looks at a bounded number of others.

use std::collections::HashMap;

use super::matching::{Matcher, Outcome};
use super::patch::{Patch, Shared, Writer};
use super::{attention, bias, gated, gelu, group_norm, norm, rope};
use crate::ir::{Ir, NodeId};
use crate::plan::Folded;

type Finder = fn(&Matcher, NodeId) -> Outcome;

/// A node belongs to the first patch that takes it. Attention has a round of its own, as it has the most to gain.
const ROUNDS: [&[Finder]; 2] = [
    &[attention::find, attention::find_repeated_heads],
    &[norm::find, group_norm::find, gelu::find, gated::find, rope::find, bias::find],
];

/// `ir` with its patterns replaced, if it has any. `notes` gains the reason for each near miss.
pub fn recognise(ir: &Ir, folded: &mut Vec<Folded>, notes: &mut Vec<String>) -> Option<Ir> {
    let patches = patches(ir, notes);
    if patches.is_empty() {
        return None;
    }
    let mut shared = Shared::default();
    Some(ir.replace(patches, |new, renamed, Patch { root, inner, write }, _| {
        let added = write(&mut Writer { old: ir, new, root: &ir[root], renamed, shared: &mut shared });
        let into = &new[added].name;
        let replaced = inner.iter().chain([&root]).map(|&id| &ir[id]);
        let work = replaced.filter(|node| node.is_computed() && node.inserted.is_none() && node.name != *into);
        folded.extend(work.map(|node| Folded::new(node, into)));
        added
    }))
}

/// Patches that share no node, by their roots.
fn patches(ir: &Ir, notes: &mut Vec<String>) -> HashMap<NodeId, Patch> {
    let matcher = Matcher::new(ir);
    let (mut patches, mut is_taken) = (HashMap::new(), vec![false; ir.len()]);
    for finders in ROUNDS {
        // Work on constants runs once, and so has nothing to gain.
        for (id, _) in ir.nodes().filter(|(_, node)| node.op().is_some() && !node.is_constant && node.layout.len() > 0)
        {
            match finders.iter().find_map(|find| find(&matcher, id)) {
                Some(Ok(patch)) if patch.nodes().all(|node| !is_taken[node.index()]) => {
                    patch.nodes().for_each(|node| is_taken[node.index()] = true);
                    patches.insert(patch.root, patch);
                }
                Some(Err(note)) => notes.push(note),
                _ => {}
            }
        }
    }
    patches
}
