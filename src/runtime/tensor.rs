//! [`DeviceTensor`]: a tensor that stays in a device's memory.

use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use crate::error::{Result, invalid};
use crate::plan::Port;
use crate::tensor::{DType, Tensor};
use crate::vulkan::Buffer;

/// A buffer, and an offset in it.
pub type BufferOffset = (Arc<Buffer>, u64);

/// Equal only for the same place, while its buffer is held.
pub fn identity((buffer, offset): &BufferOffset) -> (*const Buffer, u64) {
    (Arc::as_ptr(buffer), *offset)
}

/// A tensor in a device's memory, with which one session's output feeds another.
///
/// ```
/// use graphrun::{DType, Device, Graph, Session, Tensor, Tensors};
/// let device = Device::open()?;
/// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
///                              nodes: { "y": Scale(x: "x", by: 3) }, outputs: ["y"])"#)?;
/// let (mut first, mut second) = (Session::new(&device, &graph)?, Session::new(&device, &graph)?);
///
/// first.execute(&Tensors::new().with("x", Tensor::from_f32(&[2], &[1.0, 2.0])?), &[])?;
/// let y = first.device_output("y")?;
/// assert_eq!((y.dtype(), y.shape(), y.download()?.to_f32()), (DType::F32, &[2][..], vec![3.0, 6.0]));
///
/// second.execute(&Tensors::new(), &[("x", &y)])?;
/// assert_eq!(second.output("y")?.to_f32(), [9.0, 18.0]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceTensor {
    pub(super) place: BufferOffset,
    pub(super) engine: Engine,
    dtype: DType,
    shape: Vec<usize>,
}

impl DeviceTensor {
    pub(super) fn uninitialised(engine: &Engine, dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::on_device(&engine.context, dtype.bytes(shape.iter().product()))?;
        Ok(Self::at((buffer, 0), engine, dtype, shape))
    }

    pub(super) fn at(place: BufferOffset, engine: &Engine, dtype: DType, shape: &[usize]) -> Self {
        Self { place, engine: engine.clone(), dtype, shape: shape.to_vec() }
    }

    fn bytes(&self) -> u64 {
        self.dtype.bytes(self.shape.iter().product())
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [start, other_start] = [self, other].map(|tensor| tensor.place.0.address + tensor.place.1);
        start.max(other_start) < (start + self.bytes()).min(other_start + other.bytes())
    }

    pub(super) fn check_device(&self, name: &str, engine: &Engine) -> Result<()> {
        if !Arc::ptr_eq(&self.engine.context, &engine.context) {
            return Err(invalid!("the tensor for {name:?} is on another device"));
        }
        Ok(())
    }

    pub(super) fn check_form(&self, kind: &str, Port { name, dtype, shape, .. }: &Port) -> Result<()> {
        if (self.dtype, &self.shape) != (*dtype, shape) {
            return Err(invalid!("the {kind} {name:?} is {dtype} {shape:?}, but its tensor is {self:?}"));
        }
        Ok(())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A copy in host memory.
    pub fn download(&self) -> Result<Tensor> {
        let bytes = self.engine.transfer(|stager| stager.download(&self.place.0, self.place.1, self.bytes()))?;
        Tensor::new(self.dtype, &self.shape, bytes)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}
