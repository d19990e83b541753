//! The copies that bring a run its inputs and take away its outputs.

use std::ops::Range;
use std::sync::Arc;

use super::loaded::LoadedPlan;
use super::tensor::Place;
use crate::error::Result;
use crate::plan::Port;
use crate::tensor::{DType, TensorRef};
use crate::vulkan::{Commands, HostBuffer};

/// Host memory with room for some of a plan's inputs, or some of its outputs.
pub struct Staging {
    buffer: HostBuffer,
    /// For each port: its bytes in the buffer, if it goes this way.
    slots: Vec<Option<Range<usize>>>,
}

impl Staging {
    pub fn new(loaded: &LoadedPlan, ports: &[Port], takes: impl Fn(usize, &Port) -> bool) -> Result<Self> {
        let mut end: usize = 0;
        let mut reserve = |port: &Port| {
            let start = end.next_multiple_of(64);
            end = start + port.bytes() as usize;
            start..end
        };
        let slots = ports.iter().enumerate().map(|(index, port)| takes(index, port).then(|| reserve(port))).collect();
        Ok(Self { buffer: HostBuffer::new(&loaded.engine.context, end as u64)?, slots })
    }

    pub fn has(&self, port: usize) -> bool {
        self.slots[port].is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    pub fn bytes(&mut self, port: usize) -> Option<&mut [u8]> {
        Some(&mut self.buffer.bytes()[self.slots[port].clone()?])
    }

    pub fn record_uploads(&self, loaded: &LoadedPlan, commands: &mut Commands) {
        for (input, slot) in loaded.plan.inputs.iter().zip(&self.slots) {
            let Some(slot) = slot else { continue };
            commands.copy((self.buffer.buffer(), slot.start as u64), loaded.region(input), input.bytes());
        }
    }

    pub fn record_downloads(&self, loaded: &LoadedPlan, commands: &mut Commands) {
        for (output, slot) in loaded.plan.outputs.iter().zip(&self.slots) {
            let Some(slot) = slot else { continue };
            commands.copy(loaded.region(output), (self.buffer.buffer(), slot.start as u64), output.bytes());
        }
    }
}

/// A large tensor travels in pieces of up to this size, so that the host copies one while the bus carries another.
const PIECE_BYTES: u64 = 16 << 20;

/// Part of a port, with host memory and a submission of its own.
pub struct Piece {
    pub commands: Commands,
    buffer: HostBuffer,
    pub port: usize,
    pub elements: Range<usize>,
    bytes: usize,
}

impl Piece {
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer.bytes()[..self.bytes]
    }
}

/// The copies of the ports that do not travel within the run's own command buffer.
pub struct Transfer {
    /// For those of at most one piece. It is submitted along with the run.
    commands: Commands,
    pub staging: Staging,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Up,
    Down,
}

impl Transfer {
    pub fn new(loaded: &LoadedPlan, direction: Direction, takes: impl Fn(usize, &Port) -> bool) -> Result<Self> {
        let (context, is_up) = (&loaded.engine.context, direction == Direction::Up);
        let ports = if is_up { &loaded.plan.inputs } else { &loaded.plan.outputs };
        let staging = Staging::new(loaded, ports, |index, port| takes(index, port) && port.bytes() <= PIECE_BYTES)?;
        let record = if is_up { Staging::record_uploads } else { Staging::record_downloads };
        let commands = Commands::recorded(context, |commands| record(&staging, loaded, commands))?;

        let mut pieces = Vec::new();
        for (index, port) in ports.iter().enumerate().filter(|&(index, port)| takes(index, port) && !staging.has(index))
        {
            let (dtype, len, (device, offset)) = (port.dtype, port.len(), loaded.region(port));
            // They are equal, since a short last one would be left to a single thread.
            let count = port.bytes().div_ceil(PIECE_BYTES) as usize;
            let step = len.div_ceil(count).next_multiple_of(dtype.block_len());
            for elements in (0..len).step_by(step).map(|start| start..(start + step).min(len)) {
                let (bytes, device) = (dtype.bytes(elements.len()), (device, offset + dtype.bytes(elements.start)));
                let buffer = HostBuffer::new(context, bytes)?;
                let (from, to) = if is_up { ((buffer.buffer(), 0), device) } else { (device, (buffer.buffer(), 0)) };
                let commands = Commands::recorded(context, |commands| commands.copy(from, to, bytes))?;
                pieces.push(Piece { commands, buffer, port: index, elements, bytes: bytes as usize });
            }
        }
        Ok(Self { commands, staging, pieces })
    }

    pub fn commands(&self) -> Option<&Commands> {
        (!self.staging.is_empty()).then_some(&self.commands)
    }

    /// Copies `tensor` for the input at `index`, and sends off each piece as it is ready.
    pub fn send(&mut self, index: usize, dtype: DType, tensor: TensorRef) -> Result<()> {
        for piece in self.pieces.iter_mut().filter(|piece| piece.port == index) {
            piece.commands.wait()?;
            tensor.write_from(piece.elements.start, dtype, piece.bytes())?;
            piece.commands.submit()?;
        }
        self.staging.bytes(index).map_or(Ok(()), |bytes| tensor.write_as(dtype, bytes))
    }

    /// Hands `read` each part of the output at `index` as it arrives, with the elements that it holds.
    pub fn receive(
        &mut self,
        index: usize,
        len: usize,
        mut read: impl FnMut(Range<usize>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        for piece in self.pieces.iter_mut().filter(|piece| piece.port == index) {
            piece.commands.wait()?;
            read(piece.elements.clone(), piece.bytes())?;
        }
        self.staging.bytes(index).map_or(Ok(()), |bytes| read(0..len, bytes))
    }
}

/// Copies from device tensors into a plan's inputs, which are recorded anew only when the tensors change.
pub struct ResidentCopies {
    commands: Commands,
    /// For each input.
    sources: Vec<Option<Place>>,
    is_recorded: bool,
}

impl ResidentCopies {
    pub fn new(loaded: &LoadedPlan) -> Result<Self> {
        Ok(Self {
            commands: Commands::new(&loaded.engine.context)?,
            sources: vec![None; loaded.plan.inputs.len()],
            is_recorded: false,
        })
    }

    pub fn set(&mut self, input: usize, source: &Place) {
        if self.sources[input].as_ref().is_none_or(|old| !Arc::ptr_eq(&old.0, &source.0) || old.1 != source.1) {
            (self.sources[input], self.is_recorded) = (Some(source.clone()), false);
        }
    }

    pub fn commands(&mut self, loaded: &LoadedPlan) -> Result<&Commands> {
        if !self.is_recorded {
            self.commands.begin()?;
            for (input, source) in loaded.plan.inputs.iter().zip(&self.sources) {
                let Some((buffer, offset)) = source else { continue };
                self.commands.copy((buffer, *offset), loaded.region(input), input.bytes());
            }
            self.commands.end()?;
            self.is_recorded = true;
        }
        Ok(&self.commands)
    }
}
