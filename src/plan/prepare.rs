//! Gives each op its operands in the form that it asks for. Nodes with the same need share what is made for it.

use std::collections::HashMap;

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::{Preparation, Source, Start, Step, TensorType, Work};
use crate::target::Caps;
use crate::tensor::DType;

#[derive(Default)]
struct Made {
    /// By a description of their contents.
    tables: HashMap<String, NodeId>,
    steps: HashMap<(NodeId, Step), NodeId>,
}

pub fn prepare(ir: &Ir, caps: &Caps) -> Ir {
    let mut made = Made::default();
    ir.rewrite(|new, _, mut node| {
        let Work::Compute(op) = &mut node.work else { return new.push(node) };
        let form = |id: NodeId| TensorType { dtype: new[id].dtype, shape: new[id].shape().to_vec() };
        let operands: Vec<_> = node.inputs.iter().map(|&(role, id)| (role, form(id))).collect();
        for preparation in op.prepare(&operands, caps) {
            let (role, prepared) = (preparation.role, made.make(new, &node, preparation));
            node.set_input(role, prepared);
        }
        new.push(node)
    })
}

impl Made {
    fn make(&mut self, ir: &mut Ir, node: &Node, Preparation { role, start, steps }: Preparation) -> NodeId {
        let start = match start {
            Start::Operand => node.input(role).expect("an op prepares only the operands that it has"),
            Start::Table(dtype, length, data) => {
                *self.tables.entry(format!("{dtype} {length} {data:?}")).or_insert_with(|| {
                    let table = Work::Source(Source::Constant(data));
                    ir.push(Node::new(&format!("{}:{role}", node.name), "const", table, dtype, &[length], &node.origin))
                })
            }
        };
        steps
            .into_iter()
            .fold(start, |id, step| *self.steps.entry((id, step.clone())).or_insert_with(|| apply(ir, id, step)))
    }
}

fn apply(ir: &mut Ir, id: NodeId, step: Step) -> NodeId {
    match step {
        Step::Widen { .. } if ir[id].dtype.is_float() => id,
        Step::Widen { reason } => ir.insert_copy(id, DType::F32, Rule::Pack, format!("{reason}, not {}", ir[id].dtype)),
        Step::Reshape(shape) => ir.reshape(id, &shape),
        Step::Permute(axes) => ir.permute(id, &axes),
        Step::Pack { last_axes, suffix, reason } => ir.pack(id, &last_axes, suffix, reason),
    }
}
