//! One value of the IR, and how it is made.

use std::sync::Arc;

use petgraph::graph::NodeIndex;

use crate::error::{Error, SourceText, Span};
use crate::ops::elementwise::Map;
use crate::ops::repack::Repack;
use crate::ops::view::View;
use crate::ops::{Fusion, Op, Role, Source, Work};
use crate::size::Size;
use crate::tensor::{DType, Data, Layout};

pub type NodeId = NodeIndex;
pub type Inputs = Vec<(Role, NodeId)>;
/// An op's name in a graph file, or what kind of source a node is.
pub type Kind = &'static str;

/// Where a node comes from, for errors and totals.
#[derive(Debug)]
pub struct Origin {
    /// The calls that lead to it, with `[*]` for any round, such as `all[*].mlp`.
    pub block: Arc<str>,
    /// Its place in a graph's text, if it has one.
    pub text: Option<(Arc<SourceText>, Span)>,
}

impl Origin {
    /// `error`, shown at this place unless it has a more exact one.
    pub fn locate(&self, error: Error) -> Error {
        match &self.text {
            Some((source, span)) => error.at(*span).in_source(source),
            None => error,
        }
    }
}

/// The rule by which the planner added a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A weight is converted to the chosen `Float`, or to 32 bits.
    Float,
    /// An operand or an output is converted to or from the type that the planner has chosen.
    Precision,
    /// Strides cannot express a reshape.
    Reshape,
    /// A matmul's operand is bf16 or not contiguous.
    Matmul,
    /// An operand is given the layout that a kernel reads.
    Pack,
    /// Values become blocks on their way into a `Concat`'s result, a state or a matmul.
    Encode,
    /// Several nodes are rewritten as fewer.
    Fuse,
    /// An output must be row-major, or must outlive a `Store`.
    Output,
}

/// Who chooses a node's float type.
#[derive(Clone, Debug, Default)]
pub enum Precision {
    /// The graph has.
    #[default]
    Written,
    /// The planner may, as for most nodes of an ONNX model.
    Open,
    /// The planner has chosen f16, and a value that is too large for that fails the run. The error gives these names.
    Narrowed(Arc<[Arc<str>]>),
}

#[derive(Clone, Debug)]
pub struct Inserted {
    pub rule: Rule,
    pub reason: String,
}

/// Storage that a `Concat` shares with its parts.
#[derive(Clone, Copy, Debug)]
pub struct Joined {
    /// Which one, of those in the graph.
    pub whole: usize,
    pub len: Size,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Any text, such as the path `all[3].h`.
    pub name: Arc<str>,
    pub kind: Kind,
    pub work: Work,
    pub inputs: Inputs,
    pub dtype: DType,
    pub precision: Precision,
    /// Where its elements lie in the storage of `base`.
    pub layout: Layout,
    /// The node that it is a view of, or else itself.
    pub base: NodeId,
    /// Its storage, if it does not fill one of its own.
    pub joined: Option<Joined>,
    /// Whether its value is the same in every run.
    pub is_constant: bool,
    /// Whether its value follows from constants and from the dimensions, with no data.
    pub is_static: bool,
    /// Whether a field of its op follows the dimensions.
    pub has_sizes: bool,
    /// Whether it is a constant that stays on the device, since the plans for other shapes will load from it too.
    pub is_kept: bool,
    pub inserted: Option<Inserted>,
    pub origin: Arc<Origin>,
}

impl Node {
    pub(super) const SIZE_OPERAND: Kind = "size";

    /// A row-major node with no inputs. Pushing it works out `base`, `is_constant` and `is_static`.
    pub fn new(name: &str, kind: Kind, work: Work, dtype: DType, shape: &[Size], origin: &Arc<Origin>) -> Self {
        let (inputs, layout, base) = (Vec::new(), Layout::row_major(shape), NodeId::end());
        Self {
            name: name.into(),
            kind,
            work,
            inputs,
            dtype,
            precision: Precision::Written,
            layout,
            base,
            joined: None,
            is_constant: false,
            is_static: false,
            has_sizes: false,
            is_kept: false,
            inserted: None,
            origin: origin.clone(),
        }
    }

    pub fn source(name: &str, source: Source, dtype: DType, shape: &[Size], origin: &Arc<Origin>) -> Self {
        let kind = match source {
            Source::Input(_) => "input",
            Source::Constant(Data::Stored(_)) => "weight",
            Source::Constant(_) => "const",
            Source::State => "state",
            Source::Number(_) => "number",
            Source::Sizes(_) => "sizes",
        };
        Self::new(name, kind, Work::Source(source), dtype, shape, origin)
    }

    pub fn of_number(value: f64, origin: &Arc<Origin>) -> Self {
        Self::source(&format!("{value:?}"), Source::Number(value), DType::F32, &[], origin)
    }

    pub fn inserted_by(self, rule: Rule, reason: impl Into<String>) -> Self {
        Self { inserted: Some(Inserted { rule, reason: reason.into() }), ..self }
    }

    pub fn shape(&self) -> &[Size] {
        &self.layout.shape
    }

    pub fn input(&self, role: &str) -> Option<NodeId> {
        self.inputs.iter().find(|input| input.0 == role).map(|input| input.1)
    }

    /// Its first input, which is `x`, `a` or `q`.
    pub fn first(&self) -> NodeId {
        self.inputs[0].1
    }

    /// Makes `id` the input `role`, in place of any that had it.
    pub fn set_input(&mut self, role: Role, id: NodeId) {
        match self.inputs.iter_mut().find(|input| input.0 == role) {
            Some(input) => input.1 = id,
            None => self.inputs.push((role, id)),
        }
    }

    pub fn op(&self) -> Option<&Op> {
        if let Work::Compute(op) = &self.work { Some(op) } else { None }
    }

    pub fn map(&self) -> Option<&Map> {
        if let Op::Map(map) = self.op()? { Some(map) } else { None }
    }

    pub fn view(&self) -> Option<&View> {
        if let Work::View(view) = &self.work { Some(view) } else { None }
    }

    /// Its value, if it is a number written as an operand.
    pub fn number(&self) -> Option<f64> {
        if let Work::Source(Source::Number(value)) = self.work { Some(value) } else { None }
    }

    /// Whether it is a size written as an operand. Type rules see that as a number, and kernels as a tensor.
    pub fn is_size_operand(&self) -> bool {
        self.kind == Self::SIZE_OPERAND
    }

    pub fn is_state(&self) -> bool {
        matches!(self.work, Work::Source(Source::State))
    }

    /// Whether a kernel makes it, unlike a source or a view.
    pub fn is_computed(&self) -> bool {
        matches!(self.work, Work::Compute(_) | Work::Result(_))
    }

    pub fn fusion(&self) -> Option<Fusion<'_>> {
        self.op().map(|op| op.properties().fusion)
    }

    /// The state that it writes into.
    pub fn overwritten(&self) -> Option<NodeId> {
        self.input(self.op()?.properties().overwrites?.state)
    }

    /// Whether it is a `Cpy`, which must be rounded to its dtype even where it is fused.
    pub fn is_copy(&self) -> bool {
        self.map().is_some_and(Map::is_copy)
    }

    /// The names to blame if it overflows, where the planner has narrowed it.
    pub fn narrowed(&self) -> Option<&[Arc<str>]> {
        match &self.precision {
            Precision::Narrowed(names) if self.dtype == DType::F16 => Some(names),
            _ => None,
        }
    }

    /// `error`, as one about this node.
    pub fn blame(&self, error: Error) -> Error {
        self.origin.locate(error).context(format_args!("{} {:?}", self.kind, self.name))
    }

    pub fn was_inserted_by(&self, rule: Rule) -> bool {
        self.inserted.as_ref().is_some_and(|inserted| inserted.rule == rule)
    }

    pub fn is_repacked(&self) -> bool {
        matches!(self.op(), Some(Op::Repack(_)))
    }

    /// The number of elements in its storage, unless it is a view.
    pub fn stored_len(&self) -> Size {
        if self.is_repacked() {
            return (Repack::room(self.dtype, self.layout.len().upper()) * self.dtype.block_len()).into();
        }
        self.joined.map_or(self.layout.len(), |joined| joined.len)
    }

    /// The most that it can take.
    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.stored_len().upper())
    }
}
