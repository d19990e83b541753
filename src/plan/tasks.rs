//! Writes out a group of fused nodes as the [`Task`] that lowering takes.

use foldhash::HashMap;

use super::groups::Groups;
use super::precision;
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::matvec::RmsNorm;
use crate::kernel::{BufferId, Formula, Lowering, Operand, Position, Scalar, Sink, StoreOffset, Term};
use crate::ops::view::View;
use crate::ops::{Affine, FusedLoad, Fusion, Op, Task, Work};
use crate::size::Size;
use crate::tensor::Layout;

/// Where the value of `id` lies.
pub fn operand(ir: &Ir, id: NodeId) -> Operand {
    let Node { dtype, ref layout, is_constant, base, .. } = ir[id];
    let planes = ir[base].is_repacked().then(|| ir[base].stored_len().upper() / dtype.block_len());
    Operand { buffer: BufferId(ir.owner(id).index()), dtype, layout: layout.clone(), is_constant, planes }
}

pub fn task<'a>(ir: &'a Ir, groups: &Groups, root: NodeId, cx: &mut Lowering) -> Task<'a> {
    let anchor = groups.anchor(root);
    let node = &ir[anchor];
    let writer = || Writer { ir, groups, root, formula: Formula::default(), known: HashMap::default() };
    let (mut epilogue, mut source, mut norm) = (writer(), writer(), None);
    let (mut output, store_offset) = destination(ir, root, cx);
    let overflow = precision::overflow(ir, root, anchor).map(|error| cx.status_for(error));
    let start = epilogue.formula.mark();
    epilogue.compute(root, output.shape());
    // An anchor beneath a view sees its epilogue with its own axes.
    let way_to_root = std::iter::successors(Some(anchor), |&id| ir.readers(id).next().filter(|_| id != root));
    if let Some(view) = way_to_root.into_iter().find_map(|id| ir[id].view()) {
        let undone = |layout: &Layout| undo(view, layout, node.shape());
        epilogue.formula.view_loads_since(start, undone);
        output = output.viewed(undone);
    }

    let has_kernel = matches!(node.fusion(), Some(Fusion::Epilogue { .. } | Fusion::Alone));
    if let Some(&(_, mut x)) = node.inputs.first().filter(|_| has_kernel) {
        if let Some(eps) = ir[x].op().and_then(Op::rms_eps).filter(|_| groups.is_inlined[x.index()]) {
            norm = Some(RmsNorm { weight: ir[x].input(Affine::SCALE).map(|weight| operand(ir, weight)), eps });
            x = ir[x].first();
        }
        source.value(x, ir[x].shape(), Scalar::Float);
    }
    let tensors = node.inputs.iter().filter(|input| ir[input.1].number().is_none());
    let later_result =
        |id: NodeId| if let Work::Result(number) = ir[id].work { Some((number, operand(ir, id))) } else { None };
    Task {
        shape: node.shape(),
        inputs: tensors.map(|&(role, id)| (role, operand(ir, id))).collect(),
        source: source.formula,
        norm,
        sink: Sink { formula: epilogue.formula, output, store_offset, overflow },
        later_results: ir.readers(anchor).filter_map(later_result).collect(),
        portion: portion(ir, node),
    }
}

/// `layout` as it would be before `view`, with `shape`. The view only orders axes, or adds or drops those of size 1.
fn undo(view: &View, layout: &Layout, shape: &[Size]) -> Layout {
    let View::Permute(axes) = view else {
        return layout.reshaped(shape).expect("axes of size 1 fit any strides");
    };
    let mut inverse = Vec::from_iter(0..axes.len());
    inverse.sort_by_key(|&axis| axes[axis]);
    layout.permuted(&inverse)
}

fn portion(ir: &Ir, matmul: &Node) -> f64 {
    const MAX_READERS: usize = 32;
    if !matches!(matmul.fusion(), Some(Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, .. })) {
        return 1.0;
    }
    // Each may read `x` through views and a norm of its own.
    let passes_on = |id: NodeId| ir[id].view().is_some() || ir[id].op().and_then(Op::rms_eps).is_some();
    let way_to_x = std::iter::successors(Some(matmul.first()), |&id| passes_on(id).then(|| ir[id].first()));
    let (mut unvisited, mut total) = (Vec::from_iter(way_to_x.take(MAX_READERS).last()), 0.0);
    for _ in 0..MAX_READERS {
        let Some(id) = unvisited.pop() else { break };
        for reader in ir.readers(id).take(MAX_READERS).filter(|&reader| ir[reader].first() == id) {
            if passes_on(reader) {
                unvisited.push(reader);
            } else if ir[reader].kind == matmul.kind {
                total += ir[reader].layout.len().upper() as f64;
            }
        }
    }
    (matmul.layout.len().upper() as f64 / total).min(1.0)
}

/// Where the values of `root` are written: in its own storage, or in a part of the state that it overwrites.
fn destination(ir: &Ir, root: NodeId, cx: &mut Lowering) -> (Operand, Option<StoreOffset>) {
    let (node, whole) = (&ir[root], operand(ir, root));
    let Some(overwrite) = node.op().and_then(|op| op.properties().overwrites) else { return (whole, None) };
    let (axis, count) = (overwrite.axis, ir[node.first()].shape()[overwrite.axis]);
    let store_offset = node.input(overwrite.position).filter(|&at| ir[at].number().is_none()).map(|at| StoreOffset {
        position: Position::new(cx, operand(ir, at), whole.shape()[axis] - count),
        stride: whole.layout.strides[axis],
    });
    (whole.viewed(|layout| layout.sliced(axis, overwrite.start, count, 1)), store_offset)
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
    fn value(&mut self, id: NodeId, shape: &[Size], scalar: Scalar) -> Term {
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

    /// The vector `id`, laid along `axis` of `node` and then broadcast to `shape`.
    fn vector(&mut self, id: NodeId, node: &Node, axis: usize, shape: &[Size]) -> Term {
        self.formula.load(operand(self.ir, id).viewed(|layout| layout.along(axis, node.shape())).broadcast(shape))
    }

    /// The work beneath a view, with the view applied to each of its operands.
    fn through_view(&mut self, node: &Node, view: &View, shape: &[Size]) -> Term {
        let (mark, outer) = (self.formula.mark(), std::mem::take(&mut self.known));
        let term = self.value(node.first(), self.ir[node.first()].shape(), Scalar::Float);
        self.known = outer;
        let viewed =
            |layout: &_| view.apply(layout, node.shape()).expect("fusion takes only views that fit any strides");
        self.formula.view_loads_since(mark, |layout| viewed(layout).broadcast(shape));
        term
    }

    fn compute(&mut self, id: NodeId, shape: &[Size]) -> Term {
        let node = &self.ir[id];
        let properties = match &node.work {
            Work::View(view) => return self.through_view(node, view, shape),
            Work::Compute(op) => op.properties(),
            Work::Source(_) | Work::Result(_) => unreachable!("these are never fused"),
        };
        let term = match properties.fusion {
            Fusion::Placement => self.value(node.first(), shape, Scalar::Float),
            Fusion::Elementwise(map) => {
                let operand = |&(role, input): &(_, NodeId)| match map.vector_axis(role) {
                    Some(axis) => (role, self.vector(input, node, axis, shape)),
                    None => (role, self.value(input, shape, map.scalar())),
                };
                let operands: Vec<_> = node.inputs.iter().map(operand).collect();
                map.express(&mut self.formula, &operands)
            }
            Fusion::Alone => self.formula.result(properties.arithmetic),
            Fusion::Epilogue { affine, .. } => {
                let mut term = self.formula.result(properties.arithmetic);
                for (role, axis, function) in affine.steps() {
                    if let Some(input) = node.input(role) {
                        let vector = self.vector(input, node, axis, shape);
                        term = self.formula.apply(function, properties.arithmetic, &[term, vector]);
                    }
                }
                term
            }
        };
        // The root is rounded as it is stored.
        self.formula.cast(term, node.dtype, id != self.root && node.is_copy())
    }
}
