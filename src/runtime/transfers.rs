//! The copies that bring a run its inputs and take away its outputs.

use std::ops::Range;
use std::sync::Arc;

use super::loaded::{LoadedPlan, Place};
use crate::error::Result;
use crate::plan::Port;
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

/// Copies through staging memory, in a command buffer that is submitted along with the run's own.
pub struct Transfer {
    pub commands: Commands,
    pub staging: Staging,
}

impl Transfer {
    /// Nothing, if `staging` takes no port.
    pub fn new(
        loaded: &LoadedPlan,
        staging: Staging,
        record: fn(&Staging, &LoadedPlan, &mut Commands),
    ) -> Result<Option<Self>> {
        if staging.is_empty() {
            return Ok(None);
        }
        let mut commands = Commands::new(&loaded.engine.context)?;
        commands.begin()?;
        record(&staging, loaded, &mut commands);
        commands.end()?;
        Ok(Some(Self { commands, staging }))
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
