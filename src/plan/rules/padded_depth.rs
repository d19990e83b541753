//! Zeros after the depth of both of a product's operands add nothing to its sums, and cost less than masking them does.

use crate::ir::Node;
use crate::ops::Op;

/// Whether `node` is a product that may read zeros after `axes` of its operands, which have `ranks`.
pub fn takes_zeros(node: &Node, ranks: [usize; 2], axes: [usize; 2]) -> bool {
    matches!(node.op(), Some(Op::Product(product)) if product.depth_axes(ranks) == axes)
}
