//! Leaves all encoding to `Cpy`, whose kernel writes whole blocks into a tensor of its own.
//!
//! After this pass, a `Concat` or `Store` of a block type only moves bytes.

use crate::ir::{Ir, Node, Rule};
use crate::ops::Op;
use crate::tensor::DType;

pub fn insert(ir: &Ir) -> Ir {
    ir.rewrite(|new, _, mut node| {
        let dtype = node.dtype;
        match node.op() {
            _ if !dtype.is_quantised() => {}
            // A block may take values from several parts.
            Some(Op::Concat(_)) if node.inputs.iter().any(|part| new[part.1].dtype != dtype) => {
                let joined = new.push(Node { dtype: DType::F32, ..node });
                return new.insert_copy(joined, dtype, Rule::Encode, format!("parts are joined, then made {dtype}"));
            }
            Some(Op::Store(_)) if new[node.first()].dtype != dtype => {
                let blocks = new.insert_copy(node.first(), dtype, Rule::Encode, format!("its state holds {dtype}"));
                node.set_input("x", blocks);
            }
            _ => {}
        }
        new.push(node)
    })
}
