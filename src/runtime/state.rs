//! A session's states, which stay on the device and are shared by all of its plans.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::caches::Caches;
use super::engine::Engine;
use super::tensor::DeviceTensor;
use crate::error::{Error, Result, invalid};
use crate::graph::Graph;
use crate::kernel::check_size;
use crate::tensor::{DType, Tensor, given_as};
use crate::vulkan::{Buffer, lock};

pub struct States {
    tensors: IndexMap<String, DeviceTensor>,
    pub caches: Caches,
    pub spoiled: Spoiled,
}

/// The states that a failed run may have half written, each with that run's error. A session's plans share the list.
#[derive(Clone, Default)]
pub struct Spoiled(Arc<Mutex<IndexMap<String, Error>>>);

impl Spoiled {
    pub fn add(&self, path: &str, cause: &Error) {
        lock(&self.0).entry(path.to_owned()).or_insert_with(|| cause.clone());
    }

    pub fn remove(&self, path: &str) -> Option<(String, Error)> {
        lock(&self.0).shift_remove_entry(path)
    }

    /// Refuses the first of `paths` that is spoiled.
    pub fn check<'a>(&self, mut paths: impl Iterator<Item = &'a str>) -> Result<()> {
        let spoiled = lock(&self.0);
        let Some((path, cause)) = paths.find_map(|path| spoiled.get_key_value(path)) else { return Ok(()) };
        let error =
            cause.clone().context(format_args!("the state {path:?} is half written, since an earlier run failed"));
        Err(error.help("reset the state, or write each state that the graph stores into"))
    }
}

impl States {
    pub fn of(graph: &Graph) -> Self {
        Self { tensors: IndexMap::new(), caches: Caches::of(graph), spoiled: Spoiled::default() }
    }

    /// Whether any that the graph itself declares have been made.
    pub fn has_declared(&self) -> bool {
        !self.tensors.is_empty()
    }

    /// The buffer of a state, which is made and zeroed if it is new.
    pub fn declare(&mut self, engine: &Engine, path: &str, dtype: DType, shape: &[usize]) -> Result<Arc<Buffer>> {
        if !self.tensors.contains_key(path) {
            check_size(engine.context.caps(), dtype, shape.iter().product())
                .map_err(|error| error.context(format_args!("state {path:?}")))?;
            let state = DeviceTensor::uninitialised(engine, dtype, shape)?;
            engine.fill([&state.place.0], 0)?;
            self.tensors.insert(path.to_owned(), state);
        }
        match &self.tensors[path] {
            state if (state.dtype(), state.shape()) == (dtype, shape) => Ok(state.place.0.clone()),
            state => Err(invalid!("the state {path:?} is {state:?}, but these inputs would make it {dtype} {shape:?}")),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str).chain(self.caches.names())
    }

    fn get(&self, path: &str) -> Result<&DeviceTensor> {
        self.tensors.get(path).ok_or_else(|| invalid!("there is no state named {path:?}").suggest(path, self.paths()))
    }

    pub fn read(&self, engine: &Engine, path: &str) -> Result<Tensor> {
        self.spoiled.check([path].into_iter())?;
        if self.caches.has(path) { self.caches.read(engine, path) } else { self.get(path)?.download() }
    }

    /// Replaces the whole of one state, converting a float tensor to its dtype.
    pub fn write(&mut self, path: &str, tensor: &Tensor) -> Result<()> {
        if self.caches.has(path) {
            return self.caches.write(path, tensor).map(|()| drop(self.spoiled.remove(path)));
        }
        let state = self.get(path)?;
        let tensor = given_as(tensor, state.dtype(), state.shape());
        let tensor = tensor.map_err(|error| error.context(format_args!("state {path:?}")))?;
        state.engine.transfer(|stager| {
            // The host writes an integrated GPU's memory in place. This makes it wait for the work in the queue, such
            // as a bound run, as a copy on the device would.
            stager.commands(&[&state.place.0])?;
            stager.upload(&state.place.0, &tensor, drop)
        })?;
        self.spoiled.remove(path);
        Ok(())
    }

    pub fn reset(&mut self, engine: &Engine) -> Result<()> {
        self.caches.reset();
        engine.fill(self.tensors.values().map(|state| &state.place.0), 0)?;
        lock(&self.spoiled.0).clear();
        Ok(())
    }
}
