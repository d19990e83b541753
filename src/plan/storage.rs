//! Where each value lives.

use xxhash_rust::xxh3::Xxh3;

use crate::error::Error;
use crate::ir::Ir;
use crate::kernel::BufferId;
use crate::ops::{Op, Source};
use crate::tensor::{DType, Data};

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    /// The dtype and shape of its node, unless it is scratch.
    pub form: Option<(DType, Vec<usize>)>,
    pub bytes: u64,
    pub home: Home,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "vulkan"), allow(dead_code))]
pub enum Home {
    /// A view, a number, or a value that stays in registers.
    Nowhere,
    Input {
        default: Option<Data>,
    },
    State,
    /// The state in this buffer, after its `Store`.
    Updated(BufferId),
    /// Made at load, from `data` or by load steps. Plans of one graph share constants of equal `recipe`.
    Constant {
        recipe: u128,
        data: Option<(Data, DType, Vec<usize>)>,
    },
    /// A load step's scratch.
    LoadScratch,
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
            // A stored tensor shows only its type, so its name tells it from others.
            let name = if matches!(node.op, Op::Source(_)) { node.name.as_str() } else { "" };
            let mut hash = Xxh3::new();
            hash.update(format!("{name:?} {:?} {} {:?}", node.op, node.dtype, node.layout).as_bytes());
            for (role, input) in &node.inputs {
                hash.update(role.as_bytes());
                hash.update(&u128::to_le_bytes(recipes[input.index()]));
            }
            recipes[id.index()] = hash.digest128();
        }
        let recipe = recipes[id.index()];
        let home = match (&node.op, node.input("into")) {
            (Op::View(_) | Op::Source(Source::Number(_)), _) => Home::Nowhere,
            _ if is_inlined[id.index()] => Home::Nowhere,
            (Op::Source(Source::Input(default)), _) => Home::Input { default: default.clone() },
            (Op::Source(Source::State), _) => Home::State,
            (Op::Source(Source::Constant(data)), _) => {
                Home::Constant { recipe, data: Some((data.clone(), node.dtype, node.shape().to_vec())) }
            }
            (_, Some(state)) => Home::Updated(BufferId(state.index())),
            _ if node.is_constant => Home::Constant { recipe, data: None },
            _ => Home::Arena { arena: 0, offset: 0 },
        };
        Buffer { name: node.name.clone(), form: Some((node.dtype, node.shape().to_vec())), bytes: node.bytes(), home }
    });
    buffers.collect()
}

/// The buffer that owns the bytes of `id`.
pub fn owner(buffers: &[Buffer], id: BufferId) -> BufferId {
    if let Home::Updated(state) = buffers[id.0].home { state } else { id }
}
