//! Where each value lives.

use std::sync::Arc;

use crate::error::Error;
use crate::hash;
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::BufferId;
use crate::ops::{Source, Work};
use crate::size::{Shape, Size};
use crate::tensor::{DType, Data};

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: Arc<str>,
    /// The dtype and shape of its node, unless it is scratch.
    pub form: Option<(DType, Vec<Size>)>,
    /// The most that it can take.
    pub bytes: u64,
    pub placement: Placement,
    /// See [`Node::is_kept`](crate::ir::Node::is_kept).
    pub is_kept: bool,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub enum Placement {
    /// A view, a number, or a value that stays in registers.
    Nowhere,
    /// Given for each run, unless it has a default.
    Input { default: Option<Data> },
    /// Kept from one run to the next.
    State,
    /// The state in this buffer, after its `Store`.
    Updated(BufferId),
    /// Made at load, from `data` or by load steps. Plans on one device share constants of equal `recipe`.
    Constant { recipe: u128, data: Option<(Data, DType, Vec<usize>)> },
    /// These sizes, which lie with the kernels' parameters.
    Sizes(DType, Vec<Size>),
    /// A load step's scratch.
    LoadScratch,
    /// Words that are zeroed at load, and that their kernel leaves so.
    Counters,
    /// An intermediate, which shares its bytes with those of other live ranges.
    Arena { arena: usize, offset: u64 },
    /// A word that a kernel sets to fail the run with this error.
    Status(Error),
}

/// A buffer for each node of `ir`. Those in the arena have no place there yet.
pub fn buffers(ir: &Ir, is_inlined: &[bool]) -> Vec<Buffer> {
    let mut recipes = vec![0; ir.len()];
    let buffers = ir.nodes().map(|(id, node)| {
        if node.is_constant {
            recipes[id.index()] =
                hash::identity((recipe(node, |input| recipes[input.index()]), is_inlined[id.index()]));
        }
        let recipe = recipes[id.index()];
        let placement = match (&node.work, node.overwritten()) {
            (Work::View(_) | Work::Source(Source::Number(_)), _) => Placement::Nowhere,
            _ if is_inlined[id.index()] => Placement::Nowhere,
            (Work::Source(Source::Input(default)), _) => Placement::Input { default: default.clone() },
            (Work::Source(Source::State), _) => Placement::State,
            (Work::Source(Source::Sizes(sizes)), _) => Placement::Sizes(node.dtype, sizes.to_vec()),
            (Work::Source(Source::Constant(data)), _) => {
                Placement::Constant { recipe, data: Some((data.clone(), node.dtype, node.shape().current())) }
            }
            (_, Some(state)) => Placement::Updated(BufferId(state.index())),
            _ if node.is_constant => Placement::Constant { recipe, data: None },
            _ => Placement::Arena { arena: 0, offset: 0 },
        };
        let form = Some((node.dtype, node.joined.map_or_else(|| node.shape().to_vec(), |joined| vec![joined.len])));
        Buffer { name: node.name.clone(), form, bytes: node.bytes(), placement, is_kept: node.is_kept }
    });
    buffers.collect()
}

/// Equal for constants that are made in the same way, from inputs with equal `recipes`.
pub fn recipe(node: &Node, recipes: impl Fn(NodeId) -> u128) -> u128 {
    // Ops hold floats, which have no `Hash`. Their text is exact, but for a stored tensor's, which is only its type.
    let work = format!("{:?}", node.work);
    let stored = match &node.work {
        Work::Source(Source::Constant(Data::Stored(tensor))) => Some(tensor.identity()),
        _ => None,
    };
    let inputs = Vec::from_iter(node.inputs.iter().map(|&(role, input)| (role, recipes(input))));
    hash::identity((work, stored, node.dtype, &node.layout, inputs))
}

/// The buffer that owns the bytes of `id`.
pub fn owner(buffers: &[Buffer], id: BufferId) -> BufferId {
    if let Placement::Updated(state) = buffers[id.0].placement { state } else { id }
}
