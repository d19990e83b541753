//! The one way into the IR. Every front end calls it, node by node, and it applies each op's type rule.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::stages::{Answered, Wait};
use super::{Ir, Node, NodeId, Origin, Precision, Rule};
use crate::error::{Result, Span, invalid};
use crate::limits::NODES;
use crate::ops::{self, Arg, Args, Attribute, Definition, FieldKind, MAX_EXACT, Role, Source, TensorType, Work};
use crate::size::{Shape, Size, sizes, working_on};
use crate::tensor::{DType, Data, Tensor, check_shape, checked_len};

/// An op and its fields. A span, where a front end has text, lets an error underline the field at fault.
#[derive(Clone)]
pub struct Call {
    pub definition: &'static Definition,
    /// In the order of the definition's fields.
    pub operands: Vec<(Role, NodeId, Option<Span>)>,
    pub attributes: Vec<(&'static str, Attribute, Option<Span>)>,
    pub dtype: Option<DType>,
}

impl Call {
    /// A call of one of the crate's own ops, with no text behind it.
    pub fn of(op: &str, operands: impl IntoIterator<Item = (Role, NodeId)>) -> Self {
        let definition = ops::definition(op).expect("the crate names only its own ops");
        let operands = operands.into_iter().map(|(role, id)| (role, id, None)).collect();
        Self { definition, operands, attributes: Vec::new(), dtype: None }
    }

    pub fn with(mut self, name: &'static str, value: Attribute) -> Self {
        self.attributes.push((name, value, None));
        self
    }
}

/// That `result` is `past`, made longer if need be, with `new` written along `axis` from the places in `at`.
#[derive(Clone, Copy)]
pub struct Append {
    pub result: NodeId,
    pub past: NodeId,
    pub new: NodeId,
    pub at: NodeId,
    pub axis: usize,
}

#[derive(Default)]
pub struct Builder {
    pub(super) ir: Ir,
    /// What `Float` means and weights are converted to, if the user has chosen that.
    float: Option<DType>,
    weights: HashSet<NodeId>,
    /// The states that a node overwrites.
    overwritten: HashSet<NodeId>,
    /// What the first waits have brought.
    pub(super) answers: Vec<Answered>,
    pub(super) waits: Vec<Wait>,
    /// Whether an answer was for another wait. A size that has come to change can turn an unrolled loop into a stage.
    pub(super) has_foreign_answers: bool,
    appends: Vec<Append>,
    /// That of the nodes that are added.
    pub precision: Precision,
    /// Each call by its first result, if the graph is to be written out.
    pub calls: Option<HashMap<NodeId, Call>>,
}

impl Builder {
    pub fn new(float: Option<DType>, answers: Vec<Answered>) -> Self {
        Self { float, answers, ..Self::default() }
    }

    pub fn ir(&self) -> &Ir {
        &self.ir
    }

    /// What `Float` means.
    pub fn float(&self) -> DType {
        self.float.unwrap_or(DType::F32)
    }

    /// Checks that the graph can take `more` nodes.
    pub fn check_room(&self, more: usize) -> Result<()> {
        if self.ir.len().saturating_add(more) > NODES {
            return Err(invalid!("with its blocks inlined, the graph has more than the limit of {NODES} nodes"));
        }
        Ok(())
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        self.check_room(1)?;
        check_shape(node.dtype, node.shape())?;
        Ok(self.ir.push(Node { precision: self.precision.clone(), ..node }))
    }

    /// Adds an input, a constant, a state or a number.
    pub fn source(&mut self, name: &str, origin: &Arc<Origin>, source: Source, form: &TensorType) -> Result<NodeId> {
        let len = checked_len(form.dtype, &form.shape.current())?;
        // Other data is a function of the index, and so serves any length.
        let is_listed = |data: &Data| matches!(data, Data::Values(_) | Data::Stored(_)) || form.dtype.is_quantised();
        let shape = match &source {
            Source::Constant(data) | Source::Input(Some(data)) if is_listed(data) => &sizes(&form.shape.pinned()),
            _ => &form.shape,
        };
        if let (Source::Constant(data) | Source::Input(Some(data)), DType::I64) = (&source, form.dtype) {
            check_exact(data, len)?;
        }
        self.push(Node::source(name, source, form.dtype, shape, origin))
    }

    pub fn number(&mut self, origin: &Arc<Origin>, value: f64) -> Result<NodeId> {
        self.push(Node::of_number(value, origin))
    }

    /// The same for a number that may follow the dimensions.
    pub fn size(&mut self, origin: &Arc<Origin>, size: Size) -> Result<NodeId> {
        if size.known().is_some() || !size.is_within(1 << 31) {
            return self.number(origin, size.pinned_signed() as f64);
        }
        let source = Node::source(&format!("{size:?}"), Source::Sizes([size].into()), DType::I32, &[], origin);
        self.push(Node { kind: Node::SIZE_OPERAND, ..source })
    }

    /// Adds a tensor from a file of weights, as the float type that the user has chosen, and in 32 bits where it can be.
    pub fn weight(&mut self, name: &str, origin: &Arc<Origin>, tensor: Tensor) -> Result<NodeId> {
        let form = TensorType { dtype: tensor.dtype(), shape: sizes(tensor.shape()) };
        let fits_i32 =
            form.dtype == DType::I64 && tensor.to_i64().into_iter().all(|value| i32::try_from(value).is_ok());
        let float = self.float.or((form.dtype == DType::F64).then_some(DType::F32));
        let mut id = self.source(name, origin, Source::Constant(Data::Stored(tensor)), &form)?;
        if let Some(float) = float.filter(|&float| form.dtype.is_float() && form.dtype != float) {
            id = self.ir.insert_copy(id, float, Rule::Float, format!("Float is {float}"));
        } else if fits_i32 {
            id = self.ir.insert_copy(id, DType::I32, Rule::Float, "its values fit I32");
        }
        self.weights.insert(id);
        Ok(id)
    }

    /// Adds a node, and returns each of its results. Those after the first are named after it, as in `top.indices`.
    pub fn node(&mut self, name: &str, origin: &Arc<Origin>, mut call: Call) -> Result<Vec<NodeId>> {
        let (definition, dtype) = (call.definition, call.dtype);
        working_on("the shape of", name);
        let has_sizes = call.attributes.iter().any(|attribute| attribute.1.has_sizes());
        for field in definition.fields.iter().filter(|field| field.kind == FieldKind::RunCount) {
            if call.operands.iter().all(|operand| operand.0 != field.name) {
                call.operands.push((field.name, self.run_count(&format!("{name}:{}", field.name), origin)?, None));
            }
        }
        let recorded = self.calls.is_some().then(|| call.clone());
        let inputs: Vec<(Role, NodeId)> = call.operands.iter().map(|&(role, id, _)| (role, id)).collect();
        let typed = self.args(call).and_then(|args| (definition.rule)(&args)).and_then(|mut typed| {
            typed.results[0].dtype = dtype.unwrap_or(typed.results[0].dtype);
            typed.results.iter().try_for_each(|result| check_shape(result.dtype, &result.shape))?;
            Ok(typed)
        });
        let typed = typed.map_err(|error| self.ir.note_operands(error, &inputs))?;

        let result = |name: &str, work: Work, TensorType { dtype, shape }: &TensorType, inputs| Node {
            inputs,
            has_sizes,
            ..Node::new(name, definition.name, work, *dtype, shape, origin)
        };
        let first = result(name, typed.work, &typed.results[0], inputs);
        if let Some(state) = first.overwritten().filter(|&state| !self.overwritten.insert(state)) {
            return Err(invalid!("the state {:?} already has a Store, and may have only one", self.ir[state].name));
        }
        let mut ids = vec![self.push(first)?];
        if let Some((calls, call)) = self.calls.as_mut().zip(recorded) {
            calls.insert(ids[0], call);
        }
        for (number, (label, form)) in definition.results.iter().zip(&typed.results).enumerate().skip(1) {
            let later = result(&format!("{name}.{label}"), Work::Result(number), form, vec![("of", ids[0])]);
            ids.push(self.push(later)?);
        }
        Ok(ids)
    }

    /// Adds a state that is 0 in the first run, and one more in each of the next.
    fn run_count(&mut self, name: &str, origin: &Arc<Origin>) -> Result<NodeId> {
        let count =
            self.source(name, origin, Source::State, &TensorType { dtype: DType::I32, shape: vec![Size::ONE] })?;
        let (zero, one) = (self.number(origin, 0.0)?, self.number(origin, 1.0)?);
        let next = self.node(&format!("{name}:next"), origin, Call::of("Add", [("a", count), ("b", one)]))?[0];
        let store =
            Call::of("Store", [("x", next), ("into", count), ("at", zero)]).with("axis", Attribute::Number(0.0));
        self.node(&format!("{name}:kept"), origin, store)?;
        Ok(count)
    }

    fn args(&self, Call { definition, operands, attributes, .. }: Call) -> Result<Args> {
        let is_missing = |name: &&str| operands.iter().all(|operand| operand.0 != *name);
        let mut required =
            definition.fields.iter().filter(|field| field.is_required && field.kind != FieldKind::Tensors);
        if let Some(field) = required.find(|field| is_missing(&field.name)) {
            return Err(invalid!("{} needs the field `{}`", definition.name, field.name));
        }
        // Whether a narrower integer type holds a number depends on its value.
        let is_narrow = |dtype: DType| dtype.is_integer() && dtype.block_bytes() < 4;
        let has_narrow_integers = operands.iter().any(|&(role, id, _)| role != "cond" && is_narrow(self.ir[id].dtype));
        let arg = |(role, id, span): (Role, NodeId, Option<Span>)| {
            let node = &self.ir[id];
            let size = match &node.work {
                Work::Source(Source::Sizes(sizes)) if node.is_size_operand() => Some(sizes[0]),
                _ => None,
            };
            let value = |size: Size| if has_narrow_integers { size.pinned_signed() } else { size.current_signed() };
            let number = node.number().or(size.map(|size| value(size) as f64));
            let takes_number = definition.field(role).is_some_and(|field| field.kind == FieldKind::TensorOrNumber);
            if number.is_some() && !takes_number {
                let error = invalid!("`{role}` must name a tensor");
                return Err(if let Some(span) = span { error.at(span) } else { error });
            }
            let (is_weight, is_state) = (self.weights.contains(&node.base), node.is_state());
            let (dtype, shape) = (node.dtype, node.shape().to_vec());
            Ok((role, Arg { dtype, shape, number, size, is_weight, is_state, span }))
        };
        Ok(Args { operands: operands.into_iter().map(arg).collect::<Result<_>>()?, attributes, float: self.float() })
    }

    pub fn output(&mut self, name: &str, id: NodeId) {
        self.ir.outputs.push((name.to_owned(), id));
    }

    pub fn rename(&mut self, id: NodeId, name: &str) {
        self.ir.dag[id].name = name.into();
    }

    /// Leaves `id` the types that it was given, though the planner may choose those of the nodes around it.
    pub fn fix_precision(&mut self, id: NodeId) {
        self.ir.dag[id].precision = Precision::Written;
    }

    /// See [`Node::is_kept`].
    pub fn keep(&mut self, id: NodeId) {
        self.ir.dag[id].is_kept = true;
    }

    /// Tells how to keep a cache in place, should the user pair `past` with `result`.
    pub fn note_append(&mut self, append: Append) {
        self.appends.push(append);
    }

    /// The stage that follows the answers, given how the front end ended. The input and the output of each of `pairs` become a state.
    pub fn finish(mut self, outcome: Result<()>, pairs: &IndexMap<String, String>) -> Result<Ir> {
        if self.has_foreign_answers {
            // No stage has this lineage, so the earlier ones are planned again.
            return Ok(Ir { lineage: u128::MAX, ..Ir::default() });
        }
        let pending = if self.is_waiting() { self.waits.pop() } else { outcome.map(|()| None)? };
        self.ir.assign_seeds();
        if pairs.is_empty() {
            return self.ir.last_stage(&self.waits, pending);
        }
        self.ir.written = self.ir.dag.node_indices().map(Some).collect();
        let stage = self.ir.last_stage(&self.waits, pending)?;
        let renamed = |Append { result, past, new, at, axis }| {
            let now = |id: NodeId| stage.written[id.index()];
            Some(Append { result: now(result)?, past: now(past)?, new: now(new)?, at: now(at)?, axis })
        };
        let appends = Vec::from_iter(self.appends.into_iter().filter_map(renamed));
        stage.with_caches(pairs, &appends)
    }
}

/// Refuses `I64` data that a graph's numbers, which are f64, may have rounded. Those beyond its range saturate.
fn check_exact(data: &Data, len: usize) -> Result<()> {
    let extremes = match *data {
        Data::Fill(value) => &[value],
        Data::Values(ref values) => &values[..],
        Data::Range { start, step } => &[start, start + step * len.saturating_sub(1) as f64],
        _ => &[],
    };
    match extremes.iter().find(|value| (MAX_EXACT..i64::MAX as f64).contains(&value.abs())) {
        Some(value) => {
            Err(invalid!("{value} is beyond 2^53, where numbers are not exact").help("read such values from a file"))
        }
        None => Ok(()),
    }
}
