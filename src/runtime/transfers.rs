//! How a run's inputs reach the device, and how its outputs leave it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::input::{self, Input, Inputs};
use super::loaded::LoadedPlan;
use super::tensor::{BufferOffset, identity};
use super::workspace::Staging;
use crate::error::{Result, invalid};
use crate::plan::Port;
use crate::tensor::{DType, Tensor, TensorRef, Tensors, given_as, zeroed};
use crate::vulkan::{BufferRef, Commands, HostBuffer, lock};

/// A larger tensor travels in chunks, so that the host copies one while the bus carries another.
const MAX_CHUNK_BYTES: u64 = 16 << 20;

/// How one input or output travels.
enum Route {
    /// Through these bytes of the staging buffer, which the run's own command buffer copies.
    Inline(Range<usize>),
    Chunked(Vec<Chunk>),
    /// With no memory of its own: through the device's stager, or into an integrated GPU's memory in place.
    Unstaged,
}

/// Part of a tensor, with a submission of its own.
struct Chunk {
    commands: Commands,
    elements: Range<usize>,
    /// In the staging buffer.
    bytes: Range<usize>,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Upload,
    Download,
}

impl Direction {
    fn ports(self, loaded: &LoadedPlan) -> &[Port] {
        match self {
            Self::Upload => &loaded.plan.inputs,
            Self::Download => &loaded.plan.outputs,
        }
    }

    fn copy(self, commands: &mut Commands, host: BufferRef, device: BufferRef, bytes: usize) {
        match self {
            Self::Upload => commands.copy(host, device, bytes as u64),
            Self::Download => commands.copy(device, host, bytes as u64),
        }
    }
}

/// The route of each of a plan's inputs, or of each of its outputs.
pub struct Transfers {
    direction: Direction,
    routes: Vec<Route>,
    staging: Arc<Mutex<HostBuffer>>,
}

impl Transfers {
    pub fn new(
        loaded: &LoadedPlan,
        direction: Direction,
        staging: &mut Staging,
        is_staged: impl Fn(usize, &Port) -> bool,
    ) -> Result<Self> {
        let (ports, mut end) = (direction.ports(loaded), 0usize);
        let stage = |(index, port): (usize, &Port)| {
            is_staged(index, port).then(|| {
                let start = end.next_multiple_of(64);
                end = start + port.bytes() as usize;
                start..end
            })
        };
        let staged = Vec::from_iter(ports.iter().enumerate().map(stage));
        let staging = staging.buffer(&loaded.engine.context, end)?;
        let route = |(port, bytes): (&Port, Option<Range<usize>>)| match bytes {
            None => Ok(Route::Unstaged),
            Some(bytes) if port.bytes() > MAX_CHUNK_BYTES => {
                chunks(loaded, direction, port, (&lock(&staging), bytes.start)).map(Route::Chunked)
            }
            Some(bytes) => Ok(Route::Inline(bytes)),
        };
        let routes = ports.iter().zip(staged).map(route).collect::<Result<_>>()?;
        Ok(Self { direction, routes, staging })
    }

    pub fn has_inline_copies(&self) -> bool {
        self.routes.iter().any(|route| matches!(route, Route::Inline(_)))
    }

    pub fn record_inline_copies(&self, loaded: &LoadedPlan, commands: &mut Commands) {
        let staging = lock(&self.staging);
        for (port, route) in self.direction.ports(loaded).iter().zip(&self.routes) {
            let Route::Inline(bytes) = route else { continue };
            let host = (staging.buffer(), bytes.start as u64);
            self.direction.copy(commands, host, loaded.buffer_ref(port), bytes.len());
        }
    }

    /// Queues the download of every chunk, behind the run.
    pub fn submit_chunks(&mut self) -> Result<()> {
        for route in &mut self.routes {
            let Route::Chunked(chunks) = route else { continue };
            chunks.iter_mut().try_for_each(|chunk| chunk.commands.submit())?;
        }
        Ok(())
    }

    /// Sets the input at `index`, converted to its dtype. If `owned` has the tensor too, the stager need not copy it.
    pub fn write(&mut self, loaded: &LoadedPlan, index: usize, tensor: TensorRef, owned: &Tensors) -> Result<()> {
        let port = &loaded.plan.inputs[index];
        match &mut self.routes[index] {
            Route::Inline(bytes) => tensor.write_from(0, port.dtype, &mut lock(&self.staging).bytes()[bytes.clone()]),
            Route::Chunked(chunks) => chunks.iter_mut().try_for_each(|chunk| {
                chunk.commands.wait()?;
                tensor.write_from(
                    chunk.elements.start,
                    port.dtype,
                    &mut lock(&self.staging).bytes()[chunk.bytes.clone()],
                )?;
                chunk.commands.submit()
            }),
            Route::Unstaged => {
                let (buffer, start) = loaded.place(port);
                if buffer.is_shared() {
                    let bytes = start as usize..(start + port.bytes()) as usize;
                    return buffer.write_shared(bytes, |place| tensor.write_from(0, port.dtype, place));
                }
                let tensor = owned.get(&port.name).cloned().map_or_else(|| tensor.to_tensor(), Ok)?;
                let converted = given_as(&tensor, port.dtype, &port.shape)?;
                loaded.engine.transfer(|stager| stager.upload(buffer, &converted, drop))
            }
        }
    }

    /// The output at `index`.
    pub fn read(&mut self, loaded: &LoadedPlan, index: usize) -> Result<Tensor> {
        let port = &loaded.plan.outputs[index];
        let bytes = match &mut self.routes[index] {
            Route::Inline(bytes) => lock(&self.staging).bytes()[bytes.clone()].to_vec(),
            Route::Chunked(chunks) => {
                let mut all = zeroed(port.bytes())?;
                for chunk in chunks {
                    chunk.commands.wait()?;
                    let start = port.dtype.bytes(chunk.elements.start) as usize;
                    all[start..][..chunk.bytes.len()]
                        .copy_from_slice(&lock(&self.staging).bytes()[chunk.bytes.clone()]);
                }
                all
            }
            Route::Unstaged => {
                let (buffer, offset) = loaded.place(port);
                loaded.engine.transfer(|stager| stager.download(buffer, offset, port.bytes()))?
            }
        };
        Tensor::new(port.dtype, &port.shape, bytes)
    }

    /// The same into `target`, as `dtype`, which allocates nothing if the output is staged.
    pub fn read_into(&mut self, loaded: &LoadedPlan, index: usize, dtype: DType, target: &mut [u8]) -> Result<()> {
        let port = &loaded.plan.outputs[index];
        let bytes_of = |elements: usize| dtype.bytes(elements) as usize;
        match &mut self.routes[index] {
            Route::Inline(bytes) => {
                TensorRef::from_bytes(port.dtype, &port.shape, &lock(&self.staging).bytes()[bytes.clone()])?
                    .copy_to_bytes(dtype, target)
            }
            Route::Chunked(chunks) if target.len() == bytes_of(port.len()) => chunks.iter_mut().try_for_each(|chunk| {
                let Chunk { commands, elements, bytes } = chunk;
                commands.wait()?;
                TensorRef::from_bytes(port.dtype, &[elements.len()], &lock(&self.staging).bytes()[bytes.clone()])?
                    .copy_to_bytes(dtype, &mut target[bytes_of(elements.start)..bytes_of(elements.end)])
            }),
            _ => TensorRef::from(&self.read(loaded, index)?).copy_to_bytes(dtype, target),
        }
    }
}

/// Those of a tensor that is staged from `first_byte` on.
fn chunks(
    loaded: &LoadedPlan,
    direction: Direction,
    port: &Port,
    (staging, first_byte): (&HostBuffer, usize),
) -> Result<Vec<Chunk>> {
    let (context, (buffer, offset)) = (&loaded.engine.context, loaded.buffer_ref(port));
    // They are equal, since a short last one would be left to a single thread.
    let count = port.bytes().div_ceil(MAX_CHUNK_BYTES) as usize;
    let len = port.len().div_ceil(count).next_multiple_of(port.dtype.block_len());
    let chunk = |start: usize| {
        let elements = start..port.len().min(start + len);
        let bytes = port.dtype.bytes(elements.start) as usize..port.dtype.bytes(elements.end) as usize;
        let (host, device) =
            ((staging.buffer(), (first_byte + bytes.start) as u64), (buffer, offset + bytes.start as u64));
        let commands = Commands::recorded(context, |commands| {
            direction.copy(commands, host, device, bytes.len());
            Ok(())
        })?;
        Ok(Chunk { commands, elements, bytes: first_byte + bytes.start..first_byte + bytes.end })
    };
    (0..port.len()).step_by(len).map(chunk).collect()
}

/// Copies from device tensors into a plan's inputs. They have a command buffer of their own, since the tensors may be
/// others in each run.
#[derive(Default)]
pub struct DeviceCopies {
    commands: Option<Commands>,
    sources: Vec<BufferOffset>,
}

impl DeviceCopies {
    /// For a recording that is put to other use.
    pub fn forget(&mut self) {
        self.sources.clear();
    }

    /// Records them anew, unless the tensors are those of the last run.
    pub fn update(&mut self, loaded: &LoadedPlan, inputs: Inputs) -> Result<()> {
        let given = loaded.plan.inputs.iter().filter_map(|port| match input::find(inputs, &port.name)? {
            Input::Device(tensor) => Some((port, tensor)),
            Input::Host(_) => None,
        });

        if given.clone().map(|(_, tensor)| identity(&tensor.place)).eq(self.sources.iter().map(identity)) {
            return Ok(());
        }
        let mistyped = given.clone().find(|(port, tensor)| tensor.dtype() != port.dtype);
        if let Some((Port { name, dtype, .. }, tensor)) = mistyped {
            return Err(invalid!("the input {name:?} must be {dtype}, but {tensor:?} is on the device"));
        }
        self.sources.clear();
        let commands = match &mut self.commands {
            Some(commands) => commands,
            None => self.commands.insert(Commands::new(&loaded.engine.context)?),
        };
        commands.begin()?;
        for (port, tensor) in given.clone() {
            commands.copy((&tensor.place.0, tensor.place.1), loaded.buffer_ref(port), port.bytes());
        }
        commands.end()?;
        self.sources.extend(given.map(|(_, tensor)| tensor.place.clone()));
        Ok(())
    }

    pub fn commands(&self) -> Option<&Commands> {
        self.commands.as_ref().filter(|_| !self.sources.is_empty())
    }
}
