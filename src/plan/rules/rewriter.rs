//! Applies rules to a graph, and keeps what the plan will say of them.

use foldhash::HashMap;

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Ir, NodeId};
use crate::plan::FusedNode;
use crate::size::{Shape, working_on};
use crate::target::Caps;

pub struct RewriteRule {
    pub name: &'static str,
    pub find: fn(&Matcher, &Caps) -> Vec<Match>,
}

#[derive(Default)]
pub struct Rewriter {
    pub fused: Vec<FusedNode>,
    /// Why patterns that are nearly there stay as they are.
    pub near_misses: Vec<String>,
}

impl Rewriter {
    /// `ir` with the patterns of `rules` replaced, less what is then unneeded, if it has any.
    pub fn apply(&mut self, ir: &Ir, caps: &Caps, rules: &[RewriteRule]) -> Option<Ir> {
        let mut patches = self.patches(ir, caps, rules);
        if patches.is_empty() {
            return None;
        }
        let mut order = Vec::from_iter(ir.dag.node_indices());
        if patches.values().any(|(_, patch)| patch.reads_later_constants) {
            order.sort_by_key(|&id| !ir[id].is_constant);
        }
        let rewritten = ir.rewrite_in_order(order, |new, renamed, id, root| {
            let Some((rule, patch)) = patches.remove(&id) else { return new.push(root) };
            let added = (patch.write)(&mut Writer { old: ir, new, root: &root, renamed, fused: &mut self.fused });
            let has_same_type =
                new[added].dtype == root.dtype && new[added].shape().current() == root.shape().current();
            debug_assert!(has_same_type, "the rule {rule} changes the type of {:?}", root.name);
            if !patch.inner.is_empty() {
                let (replaced, into) = (patch.inner.iter().map(|&id| &ir[id]).chain([&root]), &new[added].name);
                let work = replaced.filter(|node| node.is_computed() && node.inserted.is_none() && node.name != *into);
                self.fused.extend(work.map(|node| FusedNode::new(node, into)));
            }
            added
        });
        Some(rewritten.pruned())
    }

    /// Patches with the names of their rules, by their roots. A node belongs to the first patch that takes it.
    fn patches(&mut self, ir: &Ir, caps: &Caps, rules: &[RewriteRule]) -> HashMap<NodeId, (&'static str, Patch)> {
        let (graph, mut patches, mut is_taken) = (Matcher::new(ir), HashMap::default(), vec![false; ir.len()]);
        for rule in rules {
            working_on("the rule", rule.name);
            for found in (rule.find)(&graph, caps) {
                match found {
                    Ok(patch) if patch.nodes().any(|id| is_taken[id.index()]) => {}
                    Ok(patch) => {
                        patch.nodes().for_each(|id| is_taken[id.index()] = true);
                        patches.insert(patch.root, (rule.name, patch));
                    }
                    Err(near_miss) => self.near_misses.push(near_miss),
                }
            }
        }
        patches
    }
}
