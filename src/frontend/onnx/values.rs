//! The types of values, and the constants and views that many ops are composed of.

use std::sync::Arc;

use super::emit::{op, results};
use super::known::{MAX_EAGERLY_FOLDED, is_exact};
use super::{Importer, Value};
use crate::error::{Result, invalid};
use crate::io::onnx::{DataType, StoredTensor};
use crate::ops::{Source, TensorType};
use crate::size::{Shape, Size, sizes};
use crate::tensor::{DType, Data, broadcast_shapes};
use crate::{hash, limits};

/// The shape of `size` and then so many `trailing` axes of length 1.
pub fn leading(size: Size, trailing: usize) -> Vec<Size> {
    [vec![size], vec![Size::ONE; trailing]].concat()
}

impl Importer<'_, '_> {
    pub fn dtype(&self, x: Value) -> DType {
        self.builder.ir()[x].dtype
    }

    pub fn shape(&self, x: Value) -> Vec<Size> {
        self.builder.ir()[x].shape().to_vec()
    }

    pub fn rank(&self, x: Value) -> usize {
        self.builder.ir()[x].shape().len()
    }

    pub fn len(&self, x: Value) -> Size {
        self.builder.ir()[x].layout.len()
    }

    /// Whether it has no elements at any sizes.
    pub fn is_empty(&self, x: Value) -> bool {
        self.builder.ir()[x].layout.is_always_empty()
    }

    pub fn is_static(&self, x: Value) -> bool {
        self.builder.ir()[x].is_static
    }

    pub fn is_constant(&self, x: Value) -> bool {
        self.builder.ir()[x].is_constant
    }

    /// The shape of `x`, which must have `N` axes.
    pub fn sizes<const N: usize>(&self, x: Value) -> Result<[Size; N]> {
        let node = &self.builder.ir()[x];
        node.shape().try_into().map_err(|_| invalid!("{:?} must have {N} axes, and is {:?}", node.name, node.shape()))
    }

    /// The length of an axis of `x`, counted from the end if negative.
    pub fn size(&self, x: Value, axis: i64) -> Result<Size> {
        Ok(self.builder.ir()[x].shape()[super::node::axis_of(axis, self.rank(x))?])
    }

    /// The type that ONNX gives to arithmetic on `x`, where ours would be another.
    pub fn integer_type(&self, x: Value) -> Option<DType> {
        Some(self.dtype(x)).filter(|dtype| dtype.is_integer())
    }

    /// Has the weights behind the constant `x` stay on the device, for the plans of other shapes to load from.
    pub fn keep(&mut self, x: Value) {
        let base = self.builder.ir()[x].base;
        if self.is_constant(x) && self.len(base) > MAX_EAGERLY_FOLDED {
            self.builder.keep(base);
        }
    }

    /// An initializer, or the tensor of an attribute.
    pub fn stored(&mut self, stored: &Arc<StoredTensor>) -> Result<Value> {
        let tensor = stored.tensor()?;
        // Each layer repeats the same few axes and lengths. If those are shared, so is all the arithmetic on its shapes.
        let is_few_integers = tensor.dtype() == DType::I64 && tensor.len() <= limits::RANK;
        let key = match is_few_integers {
            true => hash::identity(("integers", tensor.shape(), tensor.bytes())),
            false => hash::identity(("stored", &stored.name)),
        };
        if let Some(&value) = self.shared.constants.get(&key) {
            return Ok(value);
        }
        let name = format!("{}{}", self.site.path, stored.name);
        let form = TensorType { dtype: tensor.dtype(), shape: sizes(&stored.shape) };
        let value = self.builder.source(&name, self.site.origin, Source::Constant(Data::Stored(tensor)), &form)?;
        self.shared.constants.insert(key, value);
        Ok(value)
    }

    /// The type in the file of `x`, if it is stored there. It tells 4-bit codes from bytes.
    pub fn stored_element(&self, x: Value) -> Option<DataType> {
        let node = &self.builder.ir()[x];
        let name = node.name.strip_prefix(self.site.path).filter(|_| node.kind == "weight")?;
        Some(self.model.tensors.get(name)?.element)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[Size], data: Data) -> Result<Value> {
        let (listed, formula) = match &data {
            Data::Values(values) => (Vec::from_iter(values.iter().map(|value| value.to_bits())), String::new()),
            other => (Vec::new(), format!("{other:?}")),
        };
        let key = hash::identity(("constant", dtype, shape, &listed, formula));
        if let Some(&value) = self.shared.constants.get(&key) {
            return Ok(value);
        }
        self.count(listed.len() / 12)?;
        let (name, form) = (self.next_name(), TensorType { dtype, shape: shape.to_vec() });
        let value = self.builder.source(&name, self.site.origin, Source::Constant(data), &form)?;
        self.shared.constants.insert(key, value);
        Ok(value)
    }

    pub fn sequence(&mut self, items: Vec<Value>) -> Result<Value> {
        self.count(items.len() / 8)?;
        let (name, form) = (self.next_name(), TensorType { dtype: DType::I32, shape: vec![Size::ZERO] });
        let handle = self.builder.source(&name, self.site.origin, Source::Constant(Data::Zeros), &form)?;
        self.shared.sequences.insert(handle, items);
        Ok(handle)
    }

    pub fn is_sequence(&self, x: Value) -> bool {
        self.shared.sequences.contains_key(&x)
    }

    pub fn items(&self, sequence: Value) -> Result<&[Value]> {
        Ok(self.shared.sequences.get(&sequence).ok_or_else(|| invalid!("its input must be a sequence"))?)
    }

    /// Sizes, as ONNX gives them.
    pub fn list(&mut self, sizes: &[Size]) -> Result<Value> {
        self.of_sizes(DType::I64, &[sizes.len().into()], sizes)
    }

    /// A tensor whose elements are `sizes`.
    pub fn of_sizes(&mut self, dtype: DType, shape: &[Size], sizes: &[Size]) -> Result<Value> {
        if sizes.iter().all(|size| size.is_always(Size::signed(size.current_signed()))) {
            return self.constant(
                dtype,
                shape,
                Data::Values(sizes.iter().map(|size| size.current_signed() as f64).collect()),
            );
        }
        let key = hash::identity(("sizes", dtype, shape, sizes));
        if let Some(&value) = self.shared.constants.get(&key) {
            return Ok(value);
        }
        let (name, form, sizes) =
            (self.next_name(), TensorType { dtype, shape: shape.to_vec() }, Arc::<[Size]>::from(sizes));
        let value = self.builder.source(&name, self.site.origin, Source::Sizes(sizes.clone()), &form)?;
        self.shared.constants.insert(key, value);
        self.sizes.insert(value, sizes);
        Ok(value)
    }

    /// A constant of `I64`, made of its words, since a number cannot hold every value.
    pub fn integers(&mut self, shape: &[Size], values: &[i64]) -> Result<Value> {
        if values.iter().all(|&value| is_exact(DType::I64, value as f64)) {
            return self.constant(DType::I64, shape, Data::Values(values.iter().map(|&value| value as f64).collect()));
        }
        let words = values.iter().flat_map(|&value| [value as i32, (value >> 32) as i32]).map(f64::from);
        let words = self.constant(DType::I32, &[Size::from(2 * values.len())], Data::Values(words.collect()))?;
        let joined = op!(self, BitCast(x: words, to: "I64"))?;
        self.reshape(joined, shape)
    }

    /// A view of one element, so it takes no memory.
    pub fn filled(&mut self, dtype: DType, shape: &[Size], value: f64) -> Result<Value> {
        let element = self.constant(dtype, &[], Data::Fill(value))?;
        self.expand(element, shape)
    }

    /// 0, 1 and so on, `count` of them, with `trailing` more axes of length 1.
    pub fn iota(&mut self, count: impl Into<Size>, trailing: usize) -> Result<Value> {
        self.constant(DType::I32, &leading(count.into(), trailing), Data::Range { start: 0.0, step: 1.0 })
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { op!(self, Cpy(x: x, dtype: dtype)) }
    }

    /// Places or counts, in the type that ONNX gives those.
    pub fn int64(&mut self, x: Value) -> Result<Value> {
        self.cast(x, DType::I64)
    }

    /// `x` in f32 at least, for a composition whose parts would lose too much in a narrower type.
    pub fn in_f32(&mut self, x: Value) -> Result<Value> {
        if self.dtype(x) == DType::F64 { Ok(x) } else { self.cast(x, DType::F32) }
    }

    /// Keeps the planner from narrowing `x` and its operands, as for a matmul that must be exact.
    pub fn exact(&mut self, x: Value) -> Value {
        self.builder.fix_precision(x);
        x
    }

    pub fn reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        if self.builder.ir()[x].shape().is_always(shape) { Ok(x) } else { op!(self, Reshape(x: x, shape: shape)) }
    }

    pub fn flat(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[self.len(x)])
    }

    /// `x` with a new axis of length 1 before `axis`, which may be its rank.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        shape.insert(super::node::axis_of(axis as i64, shape.len() + 1)?, Size::ONE);
        self.reshape(x, &shape)
    }

    pub fn permute(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        if axes.iter().copied().eq(0..self.rank(x)) { Ok(x) } else { op!(self, Permute(x: x, axes: axes)) }
    }

    /// `x` with its axis `from` moved to the position `to`.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut axes = Vec::from_iter((0..self.rank(x)).filter(|&axis| axis != from));
        axes.insert(to.min(axes.len()), from);
        self.permute(x, &axes)
    }

    /// `x` broadcast with `shape`, either of which may have the larger sizes.
    pub fn expand(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        let current = self.shape(x);
        let shape = broadcast_shapes(&current, shape)?;
        if shape.is_always(&current) { Ok(x) } else { op!(self, Expand(x: x, shape: shape)) }
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: impl Into<Size>, end: impl Into<Size>) -> Result<Value> {
        let (start, end) = (start.into(), end.into());
        let is_whole = start.is_always(0) && end.is_always_at_least(self.size(x, axis as i64)?);
        if is_whole { Ok(x) } else { op!(self, Slice(x: x, axis: axis, start: start, end: end)) }
    }

    /// Element `index` along `axis`, without that axis.
    pub fn select(&mut self, x: Value, axis: usize, index: usize) -> Result<Value> {
        let (one, mut shape) = (self.slice(x, axis, index, index + 1)?, self.shape(x));
        shape.remove(axis);
        self.reshape(one, &shape)
    }

    pub fn concat(&mut self, mut parts: Vec<Value>, axis: usize) -> Result<Value> {
        if parts.iter().any(|&part| !self.is_empty(part)) {
            parts.retain(|&part| !self.is_empty(part));
        }
        if let [only] = parts[..] { Ok(only) } else { op!(self, Concat(xs: parts, axis: axis)) }
    }

    /// `parts` along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<_>>()?;
        self.concat(parts, axis)
    }

    /// `x` with `value` added at the two ends of `axis`.
    pub fn pad(&mut self, x: Value, axis: usize, ends: [Size; 2], value: f64) -> Result<Value> {
        let [before, after] = ends
            .map(|count| Vec::from_iter((0..self.rank(x)).map(|other| if other == axis { count } else { Size::ZERO })));
        if ends.is_always(&[Size::ZERO; 2]) {
            Ok(x)
        } else {
            op!(self, Pad(x: x, before: before, after: after, value: value))
        }
    }

    /// Each element along `axis`, `times` in a row.
    pub fn repeat_each(&mut self, x: Value, axis: usize, times: impl Into<Size>) -> Result<Value> {
        let (spaced, mut shape, times) = (self.unsqueeze(x, axis + 1)?, self.shape(x), times.into());
        let repeated = self.expand(spaced, &leading(times, shape.len() - axis - 1))?;
        shape[axis] *= times;
        self.reshape(repeated, &shape)
    }

    /// `x` plus `bias`, if there is one.
    pub fn biased(&mut self, x: Value, bias: Option<Value>) -> Result<Value> {
        bias.map_or(Ok(x), |bias| op!(self, Add(a: x, b: bias, dtype: self.dtype(x))))
    }

    pub fn scaled(&mut self, x: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 { Ok(x) } else { op!(self, Mul(a: x, b: factor)) }
    }
}
