//! [`DeviceTensor`]: a tensor that stays in a device's memory.

use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use crate::vulkan::Buffer;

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
    pub(super) buffer: Arc<Buffer>,
    pub(super) engine: Engine,
    dtype: DType,
    shape: Vec<usize>,
}

impl DeviceTensor {
    pub(super) fn uninitialised(engine: &Engine, dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::on_device(&engine.context, dtype.bytes(shape.iter().product()))?;
        Ok(Self { buffer, engine: engine.clone(), dtype, shape: shape.to_vec() })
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
        let bytes = self
            .engine
            .stage(|stager| stager.download(&self.buffer, 0, self.dtype.bytes(self.shape.iter().product())))?;
        Tensor::new(self.dtype, &self.shape, bytes)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}
