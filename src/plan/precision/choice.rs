//! The type of each node, from the first to the last.
//!
//! Matmuls, convolutions and attention take 16 bits, and they and the norms give them. Other ops follow their operands,
//! so masks and positions stay in f32, until one of the reasons here widens them.

use foldhash::HashSet;
use wildmatch::WildMatch;

use super::Options;
use super::needs::{KEPT, Need, Needs};
use super::traits::{self, is_matmul};
use crate::ir::{Ir, Node, NodeId};
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::ops::norm::Norm;
use crate::ops::{Accuracy, Op, Source, Work};
use crate::plan::rules::matching::Matcher;
use crate::plan::rules::norm;
use crate::tensor::DType;

pub struct Choice {
    pub dtype: DType,
    /// The places among its inputs of those that must have a certain type.
    pub operands: Vec<(usize, DType)>,
    /// Why it is f32, where it could have had 16 bits.
    pub reason: Option<&'static str>,
    /// Whether those types are the planner's, and not the graph's.
    pub is_open: bool,
    /// Whether its values may lie far outside f16's range, so that a matmul cannot take them in that.
    is_large: bool,
}

impl Choice {
    pub fn of(dtype: DType) -> Self {
        Self { dtype, operands: Vec::new(), reason: None, is_open: true, is_large: false }
    }

    /// `node` and its operands, with the types that the graph gives them.
    pub fn as_written(ir: &Ir, node: &Node) -> Self {
        let operands = node.inputs.iter().map(|input| ir[input.1].dtype).enumerate().collect();
        Self { operands, is_open: false, ..Self::of(node.dtype) }
    }
}

/// Whether `pattern` matches the name of `node`, or that of the model's value which `node` helps to make.
pub fn is_named(node: &Node, pattern: &WildMatch) -> bool {
    pattern.matches(&node.name) || node.name.rsplit_once(':').is_some_and(|(value, _)| pattern.matches(value))
}

pub fn choose(ir: &Ir, options: &Options) -> Vec<Choice> {
    let graph = Matcher::new(ir);
    let decomposed_norms = Vec::from_iter(ir.dag.node_indices().filter_map(|id| norm::find(&graph, id)?.ok()));
    let is_kept =
        Vec::from_iter(ir.nodes().map(|(_, node)| options.kept.iter().any(|pattern| is_named(node, pattern))));
    let mut chooser = Chooser {
        graph,
        float: options.float,
        needs: Needs::of(ir, &is_kept),
        is_kept,
        norm_results: decomposed_norms.iter().map(|norm| norm.root).collect(),
        norm_parts: decomposed_norms.iter().flat_map(|norm| norm.inner.clone()).collect(),
        choices: Vec::with_capacity(ir.len()),
    };
    for id in ir.dag.node_indices() {
        let choice = chooser.choose(id);
        chooser.choices.push(choice);
    }
    chooser.choices
}

struct Chooser<'a> {
    graph: Matcher<'a>,
    float: Option<DType>,
    is_kept: Vec<bool>,
    needs: Needs,
    /// The last node of each decomposed norm, and the others.
    norm_results: HashSet<NodeId>,
    norm_parts: HashSet<NodeId>,
    /// Of the nodes so far.
    choices: Vec<Choice>,
}

impl Chooser<'_> {
    fn chosen(&self, id: NodeId) -> &Choice {
        &self.choices[id.index()]
    }

    /// The 16-bit type for a value that the model holds as `declared`, if there is one.
    fn half(&self, declared: DType) -> Option<DType> {
        Some(self.float.unwrap_or(declared)).filter(|dtype| dtype.is_half())
    }

    fn choose(&self, id: NodeId) -> Choice {
        let node = &self.graph[id];
        let is_kept = self.is_kept[id.index()];
        let mut choice = match node.work {
            // A cache is kept in the type of the matmuls that read it.
            Work::Source(Source::State) if traits::is_open(node) && node.dtype.is_float() && !is_kept => {
                Choice::of(self.half(node.dtype).unwrap_or(node.dtype))
            }
            Work::Source(_) => Choice::of(node.dtype),
            _ if let Some(state) = node.overwritten().filter(|_| traits::is_open(node)) => {
                Choice::of(self.chosen(state).dtype)
            }
            _ if !traits::is_open(node) => Choice::as_written(&self.graph, node),
            Work::View(_) => Choice::of(self.chosen(node.first()).dtype),
            _ if !node.dtype.is_float() => Choice::of(node.dtype),
            _ if is_matmul(node) => self.matmul(id, is_kept),
            _ => self.result(id, self.natural_type(id), is_kept.then_some(KEPT)),
        };
        choice.is_large = is_kept || self.is_large(id);
        choice
    }

    fn matmul(&self, id: NodeId, is_kept: bool) -> Choice {
        let (ir, node) = (&*self.graph, &self.graph[id]);
        let is_factor = |&place: &usize| {
            let (role, input) = node.inputs[place];
            traits::factors(node).contains(&role) && ir[input].dtype.is_float()
        };
        let factors = Vec::from_iter((0..node.inputs.len()).filter(is_factor));
        let half = self.half(ir[node.first()].dtype).filter(|_| !node.is_constant);
        let has_large_factor = factors.iter().any(|&place| self.chosen(node.inputs[place].1).is_large);
        let reason = if is_kept {
            Some(KEPT)
        } else if has_large_factor && half == Some(DType::F16) {
            Some("an operand may lie outside the range of f16")
        } else if traits::has_small_k(ir, node) {
            Some("their K is too small for matrix units")
        } else {
            self.needs.of_operands(id).map(Need::reason)
        };
        match half {
            Some(half) if reason.is_none() => {
                let operands = factors.into_iter().map(|place| (place, half)).collect();
                Choice { operands, ..self.result(id, self.half(node.dtype).unwrap_or(DType::F32), None) }
            }
            // One f32 operand makes the arithmetic f32, so 16-bit weights can stay as they are stored.
            _ => {
                let operands = factors.into_iter().take(1).map(|place| (place, DType::F32)).collect();
                Choice { operands, reason: half.and(reason), ..Choice::of(DType::F32) }
            }
        }
    }

    /// The type of a node that is not a matmul, unless there is a reason for f32.
    fn natural_type(&self, id: NodeId) -> DType {
        let (ir, node) = (&*self.graph, &self.graph[id]);
        let Some(half) = self.half(node.dtype) else { return DType::F32 };
        if (traits::is_norm(node) || self.norm_results.contains(&id)) && !node.is_constant {
            return half;
        }
        let follows_all = match node.op() {
            None | Some(Op::Recurrent(_)) => return node.dtype,
            Some(Op::Map(Map::BatchNorm { .. })) => false,
            Some(op) => matches!(op, Op::Map(_) | Op::Concat(_) | Op::Scatter(_)),
        };
        let followed = node.inputs.iter().take(if follows_all { usize::MAX } else { 1 }).map(|input| input.1);
        let followed =
            Vec::from_iter(followed.filter(|&input| ir[input].dtype.is_float() && ir[input].number().is_none()));
        let is_narrow = |&input: &NodeId| self.chosen(input).dtype == half;
        let converts = followed.is_empty() || followed.iter().any(|&input| ir[input].dtype != node.dtype);
        // A model in 16 bits goes back to those where values are small again, and where they join a cache.
        let rejoins = traits::is_bounded(node) || matches!(node.op(), Some(Op::Concat(_)));
        if converts || (rejoins && node.dtype == half) {
            node.dtype
        } else if followed.iter().all(is_narrow) || (followed.iter().any(is_narrow) && self.is_affine_step(id)) {
            half
        } else {
            DType::F32
        }
    }

    /// Whether `id` applies a bias or a scale. Before a softmax or an output, such a vector may well be a mask.
    fn is_affine_step(&self, id: NodeId) -> bool {
        let (ir, node) = (&*self.graph, &self.graph[id]);
        let ranks = |reader: NodeId| {
            use Norm::{LogSoftmax, Softmax};
            matches!(ir[reader].op(), Some(Op::Norm(Softmax { .. } | LogSoftmax { .. }) | Op::Reduce(_) | Op::Sort(_)))
        };
        matches!(traits::binary(node), Some(Binary::Add | Binary::Mul))
            && node.inputs.iter().any(|input| traits::is_by_channel(ir, &ir[input.1]))
            && !self.graph.must_be_stored(id)
            && !ir.readers(id).all(ranks)
    }

    /// `natural`, unless that has 16 bits and there is a `reason` for f32, or one is found here.
    fn result(&self, id: NodeId, natural: DType, reason: Option<&'static str>) -> Choice {
        let (ir, node) = (&*self.graph, &self.graph[id]);
        let is_cast = node.is_copy() && ir[node.first()].dtype != node.dtype;
        // A number that the model itself has in this type loses nothing by being picked.
        let only_picks =
            natural == node.dtype && node.op().is_some_and(|op| op.properties().accuracy == Accuracy::Exact);
        let reason = if !natural.is_half() || (is_cast && reason.is_none()) {
            None
        } else if reason.is_some() {
            reason
        } else if traits::is_sum(node) {
            Some("they are sums")
        } else if traits::is_power(ir, node) {
            Some("they are powers")
        } else if traits::has_extreme_number(ir, node) && !only_picks {
            Some("they have a very large or small number")
        } else if self.is_residual_stream(id) {
            Some("they add up the layers between norms")
        } else {
            self.needs.of_result(id).map(Need::reason)
        };
        Choice { reason, ..Choice::of(if reason.is_some() { DType::F32 } else { natural }) }
    }

    /// Whether `id` is a sum that a norm reads and the next layer adds to. Nothing bounds that as it grows.
    fn is_residual_stream(&self, id: NodeId) -> bool {
        let ir = &*self.graph;
        let adds_layers = |other: NodeId| {
            traits::binary(&ir[other]) == Some(Binary::Add)
                && ir[other].inputs.iter().all(|input| !ir[input.1].is_constant)
        };
        let normalises = |other: NodeId| {
            self.norm_parts.contains(&other)
                || matches!(ir[other].op(), Some(Op::Norm(Norm::Layer { .. } | Norm::Rms { .. })))
        };
        adds_layers(id) && ir.readers(id).any(adds_layers) && ir.readers(id).any(normalises)
    }

    fn is_large(&self, id: NodeId) -> bool {
        let (ir, node) = (&*self.graph, &self.graph[id]);
        let is_large = |input: &(_, NodeId)| self.chosen(input.1).is_large;
        let is_ratio = traits::binary(node) == Some(Binary::Div) && is_large(&node.inputs[1]);
        let is_clamped = matches!(traits::unary(node), Some(Unary::Clamp { min: Some(_), max: Some(_) }));
        let is_normalised = traits::is_norm(node) || self.norm_results.contains(&id) || traits::is_bounded(node);
        if is_ratio || is_clamped || is_normalised || is_matmul(node) || traits::is_root(ir, node) {
            return false;
        }
        let grows = traits::is_power(ir, node) && !node.is_constant;
        node.dtype.is_float() && (grows || node.inputs.iter().any(is_large))
    }
}
