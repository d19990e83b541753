//! A session's states, which stay on the device and are shared by all of its plans.

use std::sync::Arc;

use indexmap::IndexMap;

use super::engine::Engine;
use super::tensor::DeviceTensor;
use crate::error::{Result, invalid};
use crate::kernel::check_size;
use crate::tensor::{DType, Tensor, Tensors, given_as};
use crate::vulkan::Buffer;

#[derive(Default)]
pub struct States(IndexMap<String, DeviceTensor>);

impl States {
    /// The buffer of a state, which is made and zeroed if it is new.
    pub fn declare(&mut self, engine: &Engine, path: &str, dtype: DType, shape: &[usize]) -> Result<Arc<Buffer>> {
        if !self.0.contains_key(path) {
            check_size(engine.context.caps(), dtype, shape.iter().product())
                .map_err(|error| error.context(format_args!("state {path:?}")))?;
            let state = DeviceTensor::uninitialised(engine, dtype, shape)?;
            engine.stage(|stager| stager.commands(&[&state.place.0]).map(|commands| commands.clear(&state.place.0)))?;
            self.0.insert(path.to_owned(), state);
        }
        match &self.0[path] {
            state if (state.dtype(), state.shape()) == (dtype, shape) => Ok(state.place.0.clone()),
            state => Err(invalid!("the state {path:?} is {state:?}, but these inputs would make it {dtype} {shape:?}")),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn get(&self, path: &str) -> Result<&DeviceTensor> {
        self.0.get(path).ok_or_else(|| invalid!("there is no state named {path:?}").suggest(path, self.paths()))
    }

    /// Replaces the whole of one state, converting a float tensor to its dtype.
    pub fn write(&self, path: &str, tensor: &Tensor) -> Result<()> {
        let state = self.get(path)?;
        let tensor = given_as(tensor, state.dtype(), state.shape());
        let tensor = tensor.map_err(|error| error.context(format_args!("state {path:?}")))?;
        state.engine.stage(|stager| stager.upload(&state.place.0, &tensor, drop))
    }

    pub fn download(&self) -> Result<Tensors> {
        self.0.iter().map(|(path, state)| Ok((path, state.download()?))).collect()
    }

    pub fn reset(&self, engine: &Engine) -> Result<()> {
        let buffers: Vec<_> = self.0.values().map(|state| &state.place.0).collect();
        engine.stage(|stager| {
            stager.commands(&buffers).map(|commands| buffers.iter().for_each(|buffer| commands.clear(buffer)))
        })
    }
}
