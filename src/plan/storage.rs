//! Where each value lives.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use crate::error::Error;
use crate::ir::Ir;
use crate::kernel::BufferId;
use crate::ops::{Source, Work};
use crate::tensor::{DType, Data};

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: Arc<str>,
    /// The dtype and shape of its node, unless it is scratch.
    pub form: Option<(DType, Vec<usize>)>,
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
    Input {
        default: Option<Data>,
    },
    State,
    /// The state in this buffer, after its `Store`.
    Updated(BufferId),
    /// Made at load, from `data` or by load steps. Plans on one device share constants of equal `recipe`.
    Constant {
        recipe: u128,
        data: Option<(Data, DType, Vec<usize>)>,
    },
    /// A load step's scratch.
    LoadScratch,
    /// Words that are zeroed at load, and that their kernel leaves so.
    Counters,
    Arena {
        arena: usize,
        offset: u64,
    },
    /// A word that a kernel sets to fail the run with this error.
    Status(Error),
}

/// A buffer for each node of `ir`. Those in the arena have no place there yet.
pub fn buffers(ir: &Ir, is_inlined: &[bool]) -> Vec<Buffer> {
    let mut recipes = vec![0; ir.len()];
    let buffers = ir.nodes().map(|(id, node)| {
        if node.is_constant {
            let mut hash = Xxh3::new();
            hash.update(
                format!("{:?} {} {:?} {}", node.work, node.dtype, node.layout, is_inlined[id.index()]).as_bytes(),
            );
            // A stored tensor shows only its type.
            if let Work::Source(Source::Constant(Data::Stored(tensor))) = &node.work {
                hash.update(format!("{:?}", tensor.identity()).as_bytes());
            }
            for (role, input) in &node.inputs {
                hash.update(role.as_bytes());
                hash.update(&u128::to_le_bytes(recipes[input.index()]));
            }
            recipes[id.index()] = hash.digest128();
        }
        let recipe = recipes[id.index()];
        let placement = match (&node.work, node.overwritten()) {
            (Work::View(_) | Work::Source(Source::Number(_)), _) => Placement::Nowhere,
            _ if is_inlined[id.index()] => Placement::Nowhere,
            (Work::Source(Source::Input(default)), _) => Placement::Input { default: default.clone() },
            (Work::Source(Source::State), _) => Placement::State,
            (Work::Source(Source::Constant(data)), _) => {
                Placement::Constant { recipe, data: Some((data.clone(), node.dtype, node.shape().to_vec())) }
            }
            (_, Some(state)) => Placement::Updated(BufferId(state.index())),
            _ if node.is_constant => Placement::Constant { recipe, data: None },
            _ => Placement::Arena { arena: 0, offset: 0 },
        };
        Buffer {
            name: node.name.clone(),
            form: Some((node.dtype, node.shape().to_vec())),
            bytes: node.bytes(),
            placement,
            is_kept: node.is_kept,
        }
    });
    buffers.collect()
}

/// The buffer that owns the bytes of `id`.
pub fn owner(buffers: &[Buffer], id: BufferId) -> BufferId {
    if let Placement::Updated(state) = buffers[id.0].placement { state } else { id }
}
