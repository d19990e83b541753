//! Writes out a group of fused nodes as the [`Task`] that lowering takes.

use std::collections::HashMap;

use super::fuse::Groups;
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::gemv::FoldedNorm;
use crate::kernel::{BufferId, Formula, Lowering, Operand, Position, Scalar, Sink, Term};
use crate::ops::{Map, Norm, Op, Task};
use crate::tensor::DType;

/// Where the value of `id` lies.
pub fn operand(ir: &Ir, id: NodeId) -> Operand {
    let Node { base, dtype, ref layout, is_constant, .. } = ir[id];
    Operand { buffer: BufferId(base.index()), dtype, layout: layout.clone(), is_constant }
}

pub fn task<'a>(ir: &'a Ir, groups: &Groups, root: NodeId, cx: &mut Lowering) -> Task<'a> {
    let anchor = groups.anchors[root.index()].unwrap_or(root);
    let node = &ir[anchor];
    let (mut output, mut window) = (operand(ir, root), None);
    if let Op::Store { axis, at } = ir[root].op {
        let (count, stride) = (ir[ir[root].first()].shape()[axis], output.layout.strides[axis]);
        let tensor = ir[root].input("at").filter(|&at| ir[at].number().is_none());
        window = tensor.map(|at| (Position::new(cx, &ir[root], operand(ir, at), output.shape()[axis] - count), stride));
        output = output.viewed(|layout| layout.sliced(axis, at, count, 1));
    }
    let mut epilogue = Writer { ir, groups, root, formula: Formula::default(), known: HashMap::new() };
    epilogue.compute(root, output.shape());

    let (mut source, mut norm) = (Writer { formula: Formula::default(), known: HashMap::new(), ..epilogue }, None);
    if !matches!(node.op, Op::Map(_) | Op::Store { .. }) {
        let mut x = node.first();
        if let (Op::Norm(Norm::Rms { eps }), true) = (&ir[x].op, groups.is_inlined[x.index()]) {
            norm = Some(FoldedNorm { weight: ir[x].input("w").map(|weight| operand(ir, weight)), eps: *eps });
            x = ir[x].first();
        }
        source.value(x, ir[x].shape(), Scalar::Float);
    }
    let tensors = node.inputs.iter().filter(|input| ir[input.1].number().is_none());
    let inputs = tensors.map(|&(role, id)| (role, operand(ir, id))).collect();
    Task { node, inputs, source: source.formula, norm, sink: Sink { formula: epilogue.formula, output, window } }
}

struct Writer<'a> {
    ir: &'a Ir,
    groups: &'a Groups,
    root: NodeId,
    formula: Formula,
    /// The terms of the nodes met so far in this scope.
    known: HashMap<NodeId, Term>,
}

impl Writer<'_> {
    /// The value of `id`, broadcast to `shape`. A number becomes a `scalar`.
    fn value(&mut self, id: NodeId, shape: &[usize], scalar: Scalar) -> Term {
        if let Some(&term) = self.known.get(&id) {
            return term;
        }
        let term = match self.ir[id].number() {
            Some(number) => self.formula.number(number, scalar),
            None if self.groups.is_inlined[id.index()] => self.compute(id, shape),
            None => self.formula.load(operand(self.ir, id).broadcast(shape)),
        };
        self.known.insert(id, term);
        term
    }

    fn compute(&mut self, id: NodeId, shape: &[usize]) -> Term {
        let (ir, node) = (self.ir, &self.ir[id]);
        let vector = |formula: &mut Formula, role| {
            let (input, axis) = (node.input(role)?, node.op.vector_axis(role, node.shape().len())?);
            Some(formula.load(operand(ir, input).viewed(|layout| layout.along(axis, node.shape())).broadcast(shape)))
        };
        let mut term = match &node.op {
            Op::View(view) => {
                let (mark, outer) = (self.formula.mark(), std::mem::take(&mut self.known));
                let term = self.value(node.first(), ir[node.first()].shape(), Scalar::Float);
                self.known = outer;
                let viewed = |layout: &_| {
                    view.apply(layout, node.shape()).expect("fusion takes only views that fit any strides")
                };
                self.formula.view_loads_since(mark, |layout| viewed(layout).broadcast(shape));
                return term;
            }
            Op::Store { .. } => self.value(node.first(), shape, Scalar::Float),
            Op::Map(map) => {
                let operands = node.inputs.iter().filter(|input| !matches!(input.0, "w" | "bias"));
                let terms: Vec<Term> = operands
                    .map(|&(role, input)| {
                        vector(&mut self.formula, role).unwrap_or_else(|| self.value(input, shape, map.scalar()))
                    })
                    .collect();
                map.express(&mut self.formula, &terms)
            }
            _ => self.formula.result(node.op.result_scalar(&operand_dtypes(ir, node))),
        };
        for (role, function) in [("w", "multiply"), ("bias", "add")] {
            if let Some(vector) = vector(&mut self.formula, role) {
                term = self.formula.apply(function, node.op.affine_scalar(&operand_dtypes(ir, node)), &[term, vector]);
            }
        }
        // A store rounds anyway. Within a kernel, only a Cpy's rounding must be kept.
        self.formula.cast(term, node.dtype, id != self.root && matches!(node.op, Op::Map(Map::Cpy)))
    }
}

fn operand_dtypes(ir: &Ir, node: &Node) -> Vec<DType> {
    node.inputs.iter().map(|input| ir[input.1].dtype).collect()
}
