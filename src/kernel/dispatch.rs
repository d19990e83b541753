//! One launch of a kernel, as data.

use std::fmt;
use std::sync::Arc;

use super::{BufferId, Program, Region};
use crate::size::{Shape, Size, Values};

#[derive(Clone, Debug)]
pub enum Param {
    /// A buffer's address plus an offset in bytes.
    Address(BufferId, Size),
    /// The low 32 bits.
    Word(Size),
    /// What a `Divisor` multiplies by.
    Reciprocal(Size),
    Derived(Box<[Size]>, Derivation),
    /// A whole number of 8 bytes, too many to push.
    Table(&'static [u8]),
}

/// Makes a word from the values of some sizes.
#[derive(Clone)]
pub struct Derivation(pub Arc<DeriveWord>);

type DeriveWord = dyn Fn(&[usize]) -> u32 + Send + Sync;

impl fmt::Debug for Derivation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Derivation")
    }
}

impl Param {
    pub fn buffer(&self) -> Option<BufferId> {
        if let Self::Address(buffer, _) = self { Some(*buffer) } else { None }
    }

    /// Adds it to `bytes` as a shader reads it, once `address` has given each buffer a place.
    pub fn encode(&self, address: impl Fn(BufferId) -> u64, bytes: &mut Vec<u8>) {
        let word = match self {
            Self::Address(buffer, offset) => {
                return bytes.extend((address(*buffer) + offset.current() as u64).to_le_bytes());
            }
            Self::Table(table) => return bytes.extend(*table),
            Self::Word(word) => word.current_signed() as u32,
            Self::Reciprocal(divisor) => {
                let divisor = divisor.current() as u64;
                (((divisor.next_power_of_two() - divisor) << 32) / divisor + 1) as u32
            }
            Self::Derived(sizes, derivation) => derivation.0(&sizes.current()),
        };
        bytes.extend(word.to_le_bytes());
    }

    fn resize(&mut self, values: &Values) {
        match self {
            Self::Address(_, size) | Self::Word(size) | Self::Reciprocal(size) => size.update(values),
            Self::Derived(sizes, _) => sizes.iter_mut().for_each(|size| size.update(values)),
            Self::Table(_) => {}
        }
    }
}

/// It is complete but for the addresses of buffers.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub program: Arc<Program>,
    /// Parameters that follow the header in the push constants.
    pub pushed: Vec<Param>,
    /// Parameters with no room there, which the kernel reads from a buffer.
    pub spilled: Vec<Param>,
    pub workgroups: Size,
    /// All that it touches at any sizes.
    pub reads: Vec<Region>,
    pub writes: Vec<Region>,
    /// The output of which a dispatch before this one writes the other elements. The two need no barrier.
    pub shared_output: Option<BufferId>,
    pub flops: Size,
    /// The least it must move through memory: every operand once.
    pub bytes: Size,
}

impl Dispatch {
    /// How many it has at the present sizes, which may be none.
    pub fn workgroup_count(&self) -> u32 {
        self.workgroups.current() as u32
    }

    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        let params = self.pushed.iter_mut().chain(&mut self.spilled);
        let addresses =
            params.filter_map(|param| if let Param::Address(buffer, _) = param { Some(buffer) } else { None });
        let touched = self.reads.iter_mut().chain(&mut self.writes).map(|region| &mut region.buffer);
        addresses.chain(touched).chain(&mut self.shared_output)
    }

    /// The writes that must wait for earlier ones.
    pub fn exclusive_writes(&self) -> impl Iterator<Item = &Region> {
        self.writes.iter().filter(|region| Some(region.buffer) != self.shared_output)
    }

    pub fn resize(&mut self, values: &Values) {
        self.pushed.iter_mut().chain(&mut self.spilled).for_each(|param| param.resize(values));
        [&mut self.workgroups, &mut self.flops, &mut self.bytes].into_iter().for_each(|size| size.update(values));
    }
}
