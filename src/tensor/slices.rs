//! Tensors as slices and arrays of Rust's own number types.

use std::borrow::Cow;

use super::{Element, Tensor, TensorRef};
use crate::error::Result;

impl Tensor {
    /// A tensor that holds a copy of `values`. [`TensorRef`] borrows them instead.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        TensorRef::new(shape, values)?.to_tensor()
    }

    /// The elements: borrowed if they are stored as aligned `T`s, and otherwise [copied](TensorRef::copy_to).
    ///
    /// ```
    /// let tensor = graphrun::Tensor::from_slice(&[2], &[300i16, -1])?;
    /// assert_eq!((&*tensor.as_slice::<i16>()?, &*tensor.as_slice::<i64>()?), (&[300, -1][..], &[300, -1][..]));
    /// assert!(tensor.as_slice::<u8>().is_err() && tensor.as_slice::<f32>().is_err());
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn as_slice<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        if let Ok(values) = bytemuck::try_cast_slice(self.bytes())
            && self.dtype() == T::DTYPE
        {
            return Ok(Cow::Borrowed(values));
        }
        let mut values = vec![T::zeroed(); self.len()];
        TensorRef::from(self).copy_to(&mut values)?;
        Ok(Cow::Owned(values))
    }
}

#[cfg(feature = "ndarray")]
impl Tensor {
    /// A copy of `array`, which may have any strides.
    ///
    /// ```
    /// let array = graphrun::ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
    /// let tensor = graphrun::Tensor::from_ndarray(&array.t())?;
    /// assert_eq!(tensor.to_ndarray::<f32>()?, array.t().into_dyn());
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn from_ndarray<T: Element, D: ndarray::Dimension>(array: &ndarray::ArrayRef<T, D>) -> Result<Self> {
        let row_major = array.as_standard_layout();
        Self::from_slice(array.shape(), row_major.as_slice().unwrap_or_default())
    }

    /// The elements as an array, which borrows them where [`as_slice`](Self::as_slice) does.
    pub fn to_ndarray<T: Element>(&self) -> Result<ndarray::CowArray<'_, T, ndarray::IxDyn>> {
        let array = match self.as_slice()? {
            Cow::Borrowed(values) => ndarray::ArrayView::from_shape(self.shape(), values).map(Into::into),
            Cow::Owned(values) => ndarray::Array::from_shape_vec(self.shape(), values).map(Into::into),
        };
        array.map_err(|cause| crate::error::invalid!("{self:?} cannot be an array: {cause}"))
    }
}
