//! What each ONNX op is in terms of ours, a file to a family.

mod activations;
mod arithmetic;
mod attention;
mod control;
mod convolutions;
mod convolve;
mod einsum;
mod indexing;
mod integer_products;
mod losses;
mod matmul;
mod microsoft;
mod microsoft_attention;
mod microsoft_quantised;
mod moves;
mod norms;
mod pools;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod selection;
mod sequences;
mod shapes;
mod signal;
mod window;

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::io::onnx::Node;
use prelude::*;
pub use sequences::takes_sequences;

mod prelude {
    pub(super) use super::super::emit::{op, results};
    pub use super::super::node::{axis_of, counts, lengths, needed};
    pub use super::super::values::leading;
    pub use super::super::{Importer, Value};
    pub use super::Family;
    pub use super::Rule::{Many, One};
    pub use crate::error::Result;
    pub(super) use crate::error::{invalid, unsupported};
    pub(super) use crate::size::shape;
    pub use crate::size::{Shape, Size, sizes};
    pub use crate::tensor::DType;
    pub(super) use crate::tensor::Data;
}

/// Adds the ops that a node stands for, and gives its outputs.
#[derive(Clone, Copy)]
pub enum Rule {
    One(fn(&mut Importer) -> Result<Value>),
    Many(fn(&mut Importer) -> Result<Vec<Value>>),
}

/// Ops, and the attributes that can never change their results.
const INERT_ATTRIBUTES: &[(&[&str], &[&str])] = &[
    // They apply only to floats of 8 bits or fewer.
    (&["Cast", "CastLike", "QuantizeLinear"], &["saturate", "round_mode"]),
    // They name a type for intermediate values, which are in f32 whatever the operands are.
    (&["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"], &["stash_type"]),
    (&["GroupNormalization", "Range"], &["stash_type"]),
    (&["Attention", "FlexAttention"], &["softmax_precision"]),
    // They allow a faster way, and do not ask for it.
    (&["TopK"], &["sorted"]),
    (&["MatMulNBits"], &["accuracy_level"]),
    (&["LinearAttention"], &["chunk_size"]),
    // They repeat what the outputs and the items tell.
    (&["Split"], &["num_outputs"]),
    (&["SequenceEmpty"], &["dtype"]),
];

impl Rule {
    pub fn apply(self, cx: &mut Importer) -> Result<Vec<Value>> {
        for (_, attributes) in INERT_ATTRIBUTES.iter().filter(|(ops, _)| ops.contains(&cx.node.op)) {
            cx.ignore(attributes);
        }
        match self {
            One(rule) => Ok(vec![rule(cx)?]),
            Many(rule) => rule(cx),
        }
    }
}

/// Each rule, with the names of its ops between spaces.
pub type Family = &'static [(&'static str, Rule)];

#[rustfmt::skip]
const DOMAINS: &[(&str, &[Family])] = &[
    ("", &[
        activations::OPS, arithmetic::OPS, attention::OPS, control::OPS, convolutions::OPS, einsum::OPS, indexing::OPS,
        losses::OPS, moves::OPS, norms::OPS, pools::OPS, matmul::OPS, quantised::OPS, integer_products::OPS, random::OPS, recurrent::OPS,
        reductions::OPS, resize::OPS, sampling::OPS, selection::OPS, sequences::OPS, shapes::OPS, signal::OPS,
    ]),
    ("ai.onnx.preview", &[attention::PREVIEW_OPS]),
    ("com.microsoft", &[microsoft::OPS, microsoft_attention::OPS, microsoft_quantised::OPS]),
];

/// By domain and op.
static RULES: LazyLock<HashMap<(&str, &str), Rule>> = LazyLock::new(|| {
    let mut rules = HashMap::default();
    for (domain, families) in DOMAINS {
        for (names, rule) in families.iter().copied().flatten() {
            rules.extend(names.split_whitespace().map(|name| ((*domain, name), *rule)));
        }
    }
    rules
});

pub fn find(node: &Node) -> Option<Rule> {
    RULES.get(&(node.callee.0.as_str(), node.callee.1.as_str())).copied()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_manual_lists_exactly_the_ops_that_are_imported() {
        let manual = include_str!("../../../../docs/onnx.md");
        let table = manual.split("## Ops").nth(1).unwrap().split("| Op |").next().unwrap();
        let table = table.lines().filter(|line| line.starts_with("| "));
        let mut listed = BTreeSet::new();
        for row in table.skip(1) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            let domain = cells[1].strip_prefix('`').map_or("", |rest| rest.trim_end_matches('`'));
            listed.extend(cells[2].split(", ").map(|op| (domain, op)));
        }
        assert_eq!(listed, super::RULES.keys().copied().collect());
    }
}
