//! The states of paired inputs. Unlike others they change shape, and each plan says how it wants them to lie.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::engine::Engine;
use super::input::{self, Inputs};
use super::staging::Stager;
use crate::error::{Result, invalid};
use crate::graph::{Form, Graph, OwnedForm};
use crate::ir::Rows;
use crate::plan::{Plan, Port};
use crate::size::Shape;
use crate::tensor::{DType, Data, Tensor, given_as};
use crate::vulkan::Buffer;

#[derive(Clone)]
enum Content {
    /// Zeros, whose shape follows from the other inputs of each run.
    Initial,
    /// What was given, until a plan reads it.
    Given(Tensor),
    InMemory,
}

#[derive(Clone, Copy, PartialEq)]
struct Arrangement {
    dtype: DType,
    rows: Option<Rows>,
}

#[derive(Clone)]
struct Memory {
    buffer: Arc<Buffer>,
    bytes: u64,
    arrangement: Arrangement,
}

#[derive(Clone)]
pub struct Cache {
    /// As the graph declares it. Its memory may have fewer bits.
    dtype: DType,
    shape: Vec<usize>,
    content: Content,
    memory: Option<Memory>,
}

/// By the names of their inputs.
pub struct Caches(IndexMap<String, Cache>);

/// The caches that given inputs have replaced, by their places.
pub type Replaced = Vec<(usize, Cache)>;

impl Caches {
    pub fn of(graph: &Graph) -> Self {
        let cache =
            |OwnedForm { name, dtype, shape }| (name, Cache { dtype, shape, content: Content::Initial, memory: None });
        Self(graph.empty_caches(&[]).into_iter().map(cache).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The types of `inputs`, with those of the caches in place of any that are paired.
    pub fn forms<'a>(&'a self, inputs: Inputs<'a>) -> impl Iterator<Item = Form<'a>> {
        let caches = self.0.iter().map(|(name, cache)| Form { name, dtype: cache.dtype, shape: &cache.shape });
        inputs.iter().map(input::form).filter(|form| !self.has(form.name)).chain(caches)
    }

    /// Takes the paired ones among `inputs`, and gives those that are still empty their shapes for this run.
    pub fn start_run(&mut self, graph: &Graph, inputs: Inputs, replaced: &mut Replaced) -> Result<()> {
        for (name, input) in inputs {
            let Some((place, _, old)) = self.0.get_full(*name) else { continue };
            replaced.push((place, old.clone()));
            self.write(name, &input.to_tensor()?)?;
        }
        if self.0.values().any(|cache| matches!(cache.content, Content::Initial)) {
            for OwnedForm { name, shape, .. } in graph.empty_caches(&Vec::from_iter(inputs.iter().map(input::form))) {
                let cache = &mut self.0[&name];
                if let Content::Initial = cache.content {
                    cache.shape = shape;
                }
            }
        }
        Ok(())
    }

    /// For a run that has not come to its last stage.
    pub fn restore(&mut self, replaced: Replaced) {
        replaced.into_iter().rev().for_each(|(place, cache)| self.0[place] = cache);
    }

    /// Notes what a run of `plan` makes of them.
    pub fn finish_run(&mut self, plan: &Plan) {
        for (name, shape) in plan.caches.iter().filter_map(|cache| Some((&cache.name, cache.next_shape.as_ref()?))) {
            let cache = &mut self.0[name];
            (cache.shape, cache.content) = (shape.current(), Content::InMemory);
        }
    }

    pub fn reset(&mut self) {
        self.0.values_mut().for_each(|cache| cache.content = Content::Initial);
    }

    pub fn write(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let cache = &mut self.0[name];
        let converted = match cache.shape.len() == tensor.shape().len() {
            true => given_as(tensor, cache.dtype, tensor.shape()),
            false => Err(invalid!("it has {} axes, but {:?} was given", cache.shape.len(), tensor.shape())),
        };
        let converted = converted.map_err(|error| error.context(format_args!("state {name:?}")))?;
        *cache = Cache {
            dtype: cache.dtype,
            shape: tensor.shape().to_vec(),
            content: Content::Given(converted),
            memory: None,
        };
        Ok(())
    }

    pub fn read(&self, engine: &Engine, name: &str) -> Result<Tensor> {
        engine.transfer(|stager| self.0[name].read(stager))
    }

    /// Makes each that `plan` has lie as that wants it.
    pub fn arrange(&mut self, engine: &Engine, plan: &Plan) -> Result<()> {
        let ports: HashMap<&str, &Port> = plan.states.iter().map(|port| (port.name.as_str(), port)).collect();
        let mut changes = Vec::new();
        for wanted in &plan.caches {
            let Some(port) = ports.get(wanted.name.as_str()) else { continue };
            let (place, _, cache) = self.0.get_full(&wanted.name).expect("a plan has the caches of its graph");
            let (arrangement, bytes) =
                (Arrangement { dtype: port.dtype, rows: wanted.rows }, plan.buffers[port.buffer.0].bytes);
            let fits = |memory: &Memory| memory.arrangement == arrangement && memory.bytes >= bytes;
            if !matches!(cache.content, Content::InMemory) || !cache.memory.as_ref().is_some_and(fits) {
                changes.push((place, arrangement, bytes));
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        // They change only once all have been moved, so that a failure loses nothing.
        let moved = engine.transfer(|stager| {
            let moved = changes
                .iter()
                .map(|&(place, arrangement, bytes)| self.0[place].moved(engine, stager, arrangement, bytes));
            moved.collect::<Result<Vec<_>>>()
        })?;
        for ((place, ..), memory) in changes.into_iter().zip(moved) {
            let cache = &mut self.0[place];
            cache.memory = Some(memory);
            if let Content::Given(_) = cache.content {
                cache.content = Content::InMemory;
            }
        }
        Ok(())
    }

    /// That of a cache which has been [arranged](Self::arrange).
    pub fn buffer(&self, name: &str) -> Arc<Buffer> {
        self.0[name].memory.as_ref().expect("it has been arranged").buffer.clone()
    }
}

impl Cache {
    /// Its elements as runs that start at `axis`: how many there are, the bytes of one, and the bytes from one to the next.
    fn runs(&self, axis: usize, Arrangement { dtype, rows }: Arrangement) -> (u64, u64, u64) {
        let (outer, inner) = self.shape.split_at(axis);
        let length = dtype.bytes(inner.iter().product());
        let pitch = rows.map_or(length, |rows| dtype.bytes(rows.capacity * inner[1..].iter().product::<usize>()));
        (outer.iter().product::<usize>() as u64, length, pitch)
    }

    fn read(&self, stager: &mut Stager) -> Result<Tensor> {
        let Memory { buffer, arrangement, .. } = match (&self.content, &self.memory) {
            (Content::Given(tensor), _) => return Ok(tensor.clone()),
            (Content::InMemory, Some(memory)) if !self.shape.contains(&0) => memory,
            _ => return Data::Zeros.tensor(self.dtype, &self.shape),
        };
        let (count, length, pitch) = self.runs(arrangement.rows.map_or(0, |rows| rows.axis), *arrangement);
        let all = stager.download(buffer, 0, count * pitch)?;
        let filled = all.chunks(pitch as usize).flat_map(|run| &run[..length as usize]).copied().collect();
        Tensor::new(arrangement.dtype, &self.shape, filled)?.convert(self.dtype)
    }

    /// Memory of at least `bytes` in which it lies as `wanted`. The rest is zeros, which a masked sum can bear.
    fn moved(&self, engine: &Engine, stager: &mut Stager, wanted: Arrangement, bytes: u64) -> Result<Memory> {
        let is_initial = matches!(self.content, Content::Initial);
        let memory = match self.memory.clone().filter(|memory| is_initial && memory.bytes >= bytes) {
            Some(unused) => Memory { arrangement: wanted, ..unused },
            None => Memory { buffer: Buffer::on_device(&engine.context, bytes)?, bytes, arrangement: wanted },
        };
        stager.commands(&[&memory.buffer])?.fill(&memory.buffer, 0);
        if is_initial || self.shape.contains(&0) {
            return Ok(memory);
        }
        let can_copy = |old: &&Memory| {
            let Arrangement { dtype, rows } = old.arrangement;
            dtype == wanted.dtype && rows.zip(wanted.rows).is_none_or(|(old, new)| old.axis == new.axis)
        };
        let (source, arrangement) = match self.memory.as_ref().filter(can_copy) {
            Some(old) => (old.buffer.clone(), old.arrangement),
            None => {
                let tensor = self.read(stager)?.convert(wanted.dtype)?;
                let buffer = Buffer::on_device(&engine.context, tensor.bytes().len() as u64)?;
                stager.upload(&buffer, &tensor, drop)?;
                (buffer, Arrangement { rows: None, ..wanted })
            }
        };
        let axis = wanted.rows.or(arrangement.rows).map_or(0, |rows| rows.axis);
        let ((count, length, from), (_, _, to)) = (self.runs(axis, arrangement), self.runs(axis, wanted));
        let commands = stager.commands(&[&source, &memory.buffer])?;
        (0..count).for_each(|run| commands.copy((&source, run * from), (&memory.buffer, run * to), length));
        Ok(memory)
    }
}
