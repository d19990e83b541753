//! Rewrites of particular patterns, one to a file. With `precision`, they are the only part of the planner that names ops.
//!
//! A rule finds its pattern and gives a [`Patch`](patch::Patch). The [`Rewriter`] applies the patches of a set of rules at once.

mod activations;
mod attention;
mod batch_norm;
mod bias;
mod encode;
mod gated;
mod gelu;
mod group_norm;
mod horizontal_fusion;
pub mod matching;
mod mixture;
pub mod norm;
mod patch;
mod projections;
mod rewriter;
mod rope;
mod row_moves;
mod shared_norm;
mod slice_pushdown;

use rewriter::RewriteRule;
pub use rewriter::Rewriter;

pub const SLICE_PUSHDOWN: RewriteRule = RewriteRule { name: "slice_pushdown", find: slice_pushdown::find };
pub const ACTIVATIONS: RewriteRule = RewriteRule { name: "activations", find: activations::find };
pub const ENCODE: RewriteRule = RewriteRule { name: "encode", find: encode::find };
pub const BATCH_NORM: RewriteRule = RewriteRule { name: "batch_norm", find: batch_norm::find };
pub const ROW_MOVES: RewriteRule = RewriteRule { name: "row_moves", find: row_moves::find };
pub const HORIZONTAL_FUSION: RewriteRule = RewriteRule { name: "horizontal_fusion", find: horizontal_fusion::find };

/// For matvecs, which take about as long as a launch does, and so gain by taking in their neighbours.
pub const AROUND_MATVECS: [RewriteRule; 3] = [
    RewriteRule { name: "projections", find: projections::find },
    RewriteRule { name: "mixture", find: mixture::find },
    RewriteRule { name: "shared_norm", find: shared_norm::find },
];

/// The ops that a graph may write as smaller ones. Attention comes first, as it has the most to gain.
pub const DECOMPOSED_OPS: &[RewriteRule] = &[
    RewriteRule { name: "attention", find: |graph, _| graph.search(attention::find) },
    RewriteRule { name: "repeated_heads", find: |graph, _| graph.search(attention::find_repeated_heads) },
    RewriteRule { name: "norm", find: |graph, _| graph.search(norm::find) },
    RewriteRule { name: "group_norm", find: |graph, _| graph.search(group_norm::find) },
    RewriteRule { name: "gelu", find: |graph, _| graph.search(gelu::find) },
    RewriteRule { name: "gated", find: |graph, _| graph.search(gated::find) },
    RewriteRule { name: "rope", find: |graph, _| graph.search(rope::find) },
    RewriteRule { name: "bias", find: |graph, _| graph.search(bias::find) },
];
