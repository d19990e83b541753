//! Forms the [`Groups`]. Elementwise nodes join the group that all their readers are in, and one other node may join
//! as its anchor. Where its kernel allows, a group with no anchor may in turn become the load of its one reader.

use foldhash::HashSet;

use super::groups::Groups;
use super::tasks;
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::matvec::TakesPrologue;
use crate::kernel::{Lowering, check_len};
use crate::ops::view::View;
use crate::ops::{FusedLoad, Fusion, Op, Work};
use crate::size::{Shape, working_on};

/// Keeps a kernel's parameters, registers and compile time small.
const MAX_NODES: usize = 24;

pub struct Fuser<'a> {
    ir: &'a Ir,
    is_output: Vec<bool>,
    overwritten: HashSet<NodeId>,
    /// For each node, its root, or the view within its group that it lies under: such nodes are indexed in another way.
    scopes: Vec<NodeId>,
}

impl<'a> Fuser<'a> {
    pub fn new(ir: &'a Ir) -> Self {
        let overwritten = ir.nodes().filter_map(|(_, node)| node.overwritten()).collect();
        Self { ir, is_output: ir.output_flags(), overwritten, scopes: ir.dag.node_indices().collect() }
    }

    pub fn fuse_epilogues(&mut self, groups: &mut Groups, cx: &mut Lowering) {
        self.ir.nodes().rev().for_each(|(id, _)| self.join_readers(groups, id, cx));
    }

    pub fn fuse_loads(&self, groups: &mut Groups, cx: &mut Lowering) {
        self.ir.nodes().rev().for_each(|(id, _)| self.join_load(groups, id, cx));
    }

    /// Whether `id` may run at another time than its own, and leave its value unstored.
    fn can_move(&self, id: NodeId) -> bool {
        let node = &self.ir[id];
        let reads_old_state = node.inputs.iter().any(|input| self.overwritten.contains(&self.ir[input.1].base));
        // An overflow is noticed where a value is stored.
        let can_overflow = node.is_copy() && node.narrowed().is_some();
        !self.is_output[id.index()]
            && !node.is_kept
            && !reads_old_state
            && !can_overflow
            && !node.dtype.is_quantised()
            && self.is_fusable(node)
    }

    /// A matmul's copy stays in sight, and so does a node that lowering must refuse for the blocks that it reads.
    fn is_fusable(&self, node: &Node) -> bool {
        self.ir.unreadable_blocks(node).is_none() && !node.was_inserted_by(Rule::Matmul)
    }

    /// Whether `reader` takes `id` into a formula wherever it reads it.
    fn takes_formula(&self, groups: &Groups, reader: NodeId, id: NodeId) -> bool {
        let node = &self.ir[reader];
        let mut roles = node.inputs.iter().filter(|input| input.1 == id).map(|input| input.0);
        let takes = match node.fusion() {
            Some(Fusion::Elementwise(map)) => roles.all(|role| map.vector_axis(role).is_none()),
            Some(Fusion::Placement) => roles.all(|role| role == node.inputs[0].0),
            _ => node.view().is_some() && groups.is_inlined[reader.index()],
        };
        // Asked last, as it looks at every input, and a node may have thousands.
        takes && self.is_fusable(node)
    }

    /// The root and the scope of all the readers of `id`, if they have one and can take it in.
    fn common_place(&self, groups: &Groups, id: NodeId) -> Option<(NodeId, NodeId)> {
        let scope_under =
            |reader: NodeId| if self.ir[reader].view().is_some() { reader } else { self.scopes[reader.index()] };
        let first = self.ir.readers(id).next()?;
        let (root, scope) = (groups.roots[first.index()], scope_under(first));
        let agree =
            self.ir.readers(id).all(|reader| scope_under(reader) == scope && self.takes_formula(groups, reader, id));
        let is_same_time = self.ir[id].is_constant == self.ir[root].is_constant;
        (agree && is_same_time && groups.sizes[root.index()] < MAX_NODES).then_some((root, scope))
    }

    fn join_readers(&mut self, groups: &mut Groups, id: NodeId, cx: &mut Lowering) {
        let node = &self.ir[id];
        let Some((root, scope)) = self.common_place(groups, id).filter(|_| self.can_move(id)) else { return };
        match (&node.work, node.fusion()) {
            (Work::View(view), _)
                if self.can_see_through(node, view) || (scope == root && self.only_renames(id, root)) => {}
            (_, Some(Fusion::Elementwise(_))) => {}
            _ if self.is_better_as_load(groups, root, cx) => return,
            (_, Some(Fusion::Epilogue { .. })) if scope == root && self.can_anchor(groups, node, root) => {
                groups.anchors[root.index()] = Some(id);
            }
            (_, Some(Fusion::Epilogue { .. }))
                if scope != root
                    && self.only_renames(scope, root)
                    && node.shape().is_always(self.ir[self.ir[scope].first()].shape())
                    && self.scopes[scope.index()] == root
                    && groups.anchors[root.index()].is_none() =>
            {
                groups.anchors[root.index()] = Some(id);
            }
            _ => return,
        }
        groups.inline(id, root);
        self.scopes[id.index()] = scope;
    }

    /// Whether the group that ends in `root` should wait to be the load of its reader. Between experts' matmuls it is a
    /// gate, and as the epilogue of one half it would make that wait for the other.
    fn is_better_as_load(&self, groups: &Groups, root: NodeId, cx: &mut Lowering) -> bool {
        let is_experts = |&reader: &NodeId| matches!(self.ir[reader].op(), Some(Op::Experts(_) | Op::Mixture(_)));
        let reader = self.ir.sole_reader(root).filter(is_experts);
        reader.is_some_and(|reader| self.can_be_load(groups, root, reader, cx))
    }

    /// Whether the group that ends in `root` can be the epilogue of `node`: each result must make one of its values.
    fn can_anchor(&self, groups: &Groups, node: &Node, root: NodeId) -> bool {
        let is_placement = matches!(self.ir[root].fusion(), Some(Fusion::Placement));
        let written = if is_placement { self.ir[root].first() } else { root };
        groups.anchors[root.index()].is_none()
            && !self.ir[root].dtype.is_quantised()
            && node.shape().is_always(self.ir[written].shape())
    }

    /// Whether `view` permutes a kernel's result, or adds or drops axes of size 1, and so gives it the very strides of
    /// `root`. The kernel can then store that as it would its own.
    fn only_renames(&self, view: NodeId, root: NodeId) -> bool {
        let (view, root) = (&self.ir[view], &self.ir[root]);
        let keeps_axes = match view.view() {
            Some(View::Permute(_)) => true,
            Some(View::Reshape) => self.keeps_long_axes(view),
            _ => false,
        };
        keeps_axes
            && matches!(self.ir[view.first()].fusion(), Some(Fusion::Epilogue { .. } | Fusion::Elementwise(_)))
            && matches!(root.fusion(), Some(Fusion::Elementwise(_)))
            && !root.dtype.is_quantised()
            && view.shape().is_always(root.shape())
            && view.layout.permuted(&root.layout.memory_order()).is_contiguous()
    }

    /// Whether a view can be applied to the operands of the elementwise work beneath it.
    fn can_see_through(&self, node: &Node, view: &View) -> bool {
        let source = &self.ir[node.first()];
        let fits_any_strides = view.fits_any_strides() || self.keeps_long_axes(node);
        fits_any_strides && (source.view().is_some() || matches!(source.fusion(), Some(Fusion::Elementwise(_))))
    }

    /// Whether the shapes of `view` and its source differ only in axes of size 1.
    fn keeps_long_axes(&self, view: &Node) -> bool {
        let long_axes = |node: &Node| Vec::from_iter(node.shape().iter().copied().filter(|size| !size.is_always(1)));
        long_axes(view).is_always(&long_axes(&self.ir[view.first()]))
    }

    /// Makes the group that ends in `id` part of how its one reader loads it.
    fn join_load(&self, groups: &mut Groups, id: NodeId, cx: &mut Lowering) {
        if let Some(reader) = self.ir.sole_reader(id).filter(|&reader| self.can_be_load(groups, id, reader, cx)) {
            groups.inline(id, groups.roots[reader.index()]);
        }
    }

    fn can_be_load(&self, groups: &Groups, id: NodeId, reader: NodeId, cx: &mut Lowering) -> bool {
        let (node, into) = (&self.ir[id], &self.ir[reader]);
        let is_alone = !groups.is_inlined[id.index()] && groups.anchors[id.index()].is_none();
        let Some(Fusion::Epilogue { load, .. }) = into.fusion() else { return false };
        if !is_alone || !self.can_move(id) || into.first() != id || into.is_constant != node.is_constant {
            return false;
        }
        let needed = match node.fusion() {
            Some(Fusion::Elementwise(_)) => TakesPrologue::Formula,
            _ if node.op().and_then(Op::rms_eps).is_some() => TakesPrologue::FormulaAndNorm,
            _ => return false,
        };
        let taken = match load {
            FusedLoad::Always => TakesPrologue::Formula,
            FusedLoad::IfItsKernelCan if node.dtype.is_float() => self.prologue_of(groups, reader, cx),
            _ => TakesPrologue::No,
        };
        taken >= needed
    }

    fn prologue_of(&self, groups: &Groups, anchor: NodeId, cx: &mut Lowering) -> TakesPrologue {
        let (ir, node) = (self.ir, &self.ir[anchor]);
        // Lowering skips what is empty, and refuses what is too large to reckon with.
        let mut tensors = node.inputs.iter().map(|input| input.1).chain([anchor]);
        let is_runnable =
            !node.layout.is_always_empty() && tensors.all(|id| check_len(ir[id].layout.len().upper()).is_ok());
        let Some(op) = node.op().filter(|_| is_runnable) else { return TakesPrologue::No };
        working_on("the kernel of", node.name.clone());
        let task = tasks::task(ir, groups, groups.roots[anchor.index()], cx);
        op.takes_prologue(cx, &task)
    }
}
