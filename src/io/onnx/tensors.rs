//! ONNX's element types, and the tensors of a model: in its own file, or in external data.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use prost::encoding::decode_varint;

use super::proto::{self, Pair, damaged};
use crate::error::{Error, Result, invalid, unsupported};
use crate::io::atomic::folder_of;
use crate::tensor::{DType, MappedFile, Tensor, checked_len};

/// An element type, by its number in onnx.proto.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DataType(pub i32);

impl DataType {
    /// Its name, its bits, and the dtype that holds it.
    fn facts(self) -> Option<(&'static str, usize, DType)> {
        Some(match self.0 {
            1 => ("F32", 32, DType::F32),
            2 => ("U8", 8, DType::U8),
            3 => ("I8", 8, DType::I8),
            4 => ("U16", 16, DType::I32),
            5 => ("I16", 16, DType::I16),
            6 => ("I32", 32, DType::I32),
            7 => ("I64", 64, DType::I64),
            9 => ("Bool", 8, DType::Bool),
            10 => ("F16", 16, DType::F16),
            11 => ("F64", 64, DType::F64),
            16 => ("BF16", 16, DType::BF16),
            21 => ("U4", 4, DType::U8),
            22 => ("I4", 4, DType::I8),
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            8 => "string",
            12 => "U32",
            13 => "U64",
            17..=20 | 23 | 24 => "a float of 8 bits or fewer",
            _ => self.facts().map_or("an unknown type", |facts| facts.0),
        }
    }

    pub fn is_packed(self) -> bool {
        self.facts().is_some_and(|facts| facts.1 < 8)
    }

    fn refusal(self) -> Error {
        unsupported!("the element type {} ({}) is not supported", self.0, self.name())
    }

    /// The dtype of a value of this type. Those whose arithmetic would wrap elsewhere can only be stored weights.
    pub fn dtype(self) -> Result<DType> {
        let facts = self.facts().filter(|facts| !matches!(facts.0, "U16" | "U4" | "I4"));
        facts.map(|facts| facts.2).ok_or_else(|| self.refusal())
    }
}

impl DType {
    /// The type that has this number in ONNX's `TensorProto.DataType`, if a model's inputs and outputs can have it.
    ///
    /// ```
    /// use graphrun::DType;
    /// assert_eq!((DType::from_onnx(10), DType::from_onnx(8)), (Some(DType::F16), None));
    /// ```
    pub fn from_onnx(number: i32) -> Option<Self> {
        DataType(number).dtype().ok()
    }
}

/// An initializer, or the value of an attribute.
#[derive(Debug)]
pub struct StoredTensor {
    /// Unique within its model.
    pub name: String,
    pub element: DataType,
    pub shape: Vec<usize>,
    /// A fault here matters only if the tensor is used.
    data: Result<Data>,
    decoded: OnceLock<Result<Tensor>>,
}

#[derive(Debug)]
struct Data {
    file: Arc<MappedFile>,
    range: Range<usize>,
    /// Whether each element is a varint, and not its own bytes.
    is_varints: bool,
}

/// The model's file, and those of its external data.
pub struct Files {
    pub model: Arc<MappedFile>,
    /// By their locations.
    pub external: HashMap<String, Result<Arc<MappedFile>>>,
    /// Whether more can be opened. A model in memory has only those that came with it.
    pub has_folder: bool,
}

impl Files {
    pub fn tensor(&mut self, name: String, tensor: &proto::Tensor, external: &[Pair]) -> Result<StoredTensor> {
        let shape =
            tensor.shape.iter().map(|&size| usize::try_from(size).map_err(damaged)).collect::<Result<Vec<_>>>()?;
        checked_len(DType::U8, &shape).map_err(|error| error.context(format_args!("the tensor {name:?}")))?;
        let bits = DataType(tensor.element).facts().map_or(0, |facts| facts.1);
        let bytes = shape.iter().fold(bits, |bits, &size| bits.saturating_mul(size)).div_ceil(8);
        let data =
            if tensor.location == 1 { self.external_data(external, bytes) } else { Ok(self.inline_data(tensor)) };
        Ok(StoredTensor { name, element: DataType(tensor.element), shape, data, decoded: OnceLock::new() })
    }

    fn inline_data(&self, tensor: &proto::Tensor) -> Data {
        let proto::Tensor { raw, floats, doubles, int32s, int64s, .. } = tensor;
        let fields = [(raw, false), (floats, false), (doubles, false), (int32s, true), (int64s, true)];
        let (bytes, is_varints) = fields.into_iter().find(|field| !field.0.is_empty()).unwrap_or((raw, false));
        // Decoding has only sliced the mapping.
        let start = if bytes.is_empty() { 0 } else { bytes.as_ptr().addr() - self.model.bytes().as_ptr().addr() };
        Data { file: self.model.clone(), range: start..start + bytes.len(), is_varints }
    }

    /// Where no length is stated, it is the `bytes` that the tensor needs, since other tensors may follow in the file.
    fn external_data(&mut self, pairs: &[Pair], bytes: usize) -> Result<Data> {
        let field = |key: &str| pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str());
        let number = |key: &str| field(key).map(|text| text.parse::<usize>().map_err(damaged)).transpose();
        let location = field("location").unwrap_or_default();
        let open = || {
            if !self.has_folder {
                return Err(invalid!("the model is in memory, and its external data, {location:?}, was not given"));
            }
            self.model.open_companion(&external_path(self.model.path(), location)?).map(Arc::new)
        };
        let file = self.external.entry(location.to_owned()).or_insert_with(open).clone()?;
        let (start, size) = (number("offset")?.unwrap_or(0), file.bytes().len());
        match start.checked_add(number("length")?.unwrap_or(bytes)) {
            Some(end) if end <= size => Ok(Data { file, range: start..end, is_varints: false }),
            _ => Err(invalid!("its data lies past the end of {location:?}, which may be truncated")),
        }
    }
}

/// The file at `location`, which must be in the model's folder. If the model is itself a link, as in a Hugging Face
/// snapshot, its data may also be a link into the folder where the model really lies.
fn external_path(model: &Path, location: &str) -> Result<PathBuf> {
    let leaves = || invalid!("its external data, {location:?}, is not within the model's folder");
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if location.is_empty() || !Path::new(location).components().all(descends) {
        return Err(leaves());
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::reading(path, cause));
    let data = real(&folder_of(model).join(location))?;
    let is_within = data.starts_with(real(folder_of(model))?) || data.starts_with(folder_of(&real(model)?));
    if is_within { Ok(data) } else { Err(leaves()) }
}

impl StoredTensor {
    /// A view of the file where the type allows. Anything else is decoded once.
    pub fn tensor(&self) -> Result<Tensor> {
        let blame = |error: Error| error.context(format_args!("the tensor {:?}", self.name));
        self.decoded.get_or_init(|| self.decode().map_err(blame)).clone()
    }

    fn decode(&self) -> Result<Tensor> {
        let (name, bits, dtype) = self.element.facts().ok_or_else(|| self.element.refusal())?;
        let (Data { file, range, is_varints }, len) =
            (self.data.as_ref().map_err(Error::clone)?, self.shape.iter().product::<usize>());
        let (size, mut stored, mut unpacked) = (bits.div_ceil(8), &file.bytes()[range.clone()], Vec::new());
        while *is_varints && !stored.is_empty() && unpacked.len() <= len * size {
            unpacked.extend(&decode_varint(&mut stored).map_err(damaged)?.to_le_bytes()[..size]);
        }
        let bytes = if *is_varints { &unpacked } else { stored };
        let (held, needed) = (bytes.len(), (len * bits).div_ceil(8));
        if held != needed {
            return Err(invalid!("it holds {held} bytes of data, where {name} {:?} needs {needed}", self.shape));
        }
        let nibble = |index: usize| bytes[index / 2] >> (index % 2 * 4) << 4;
        match name {
            "U16" => Tensor::from_fn(dtype, &self.shape, |index| {
                u16::from_le_bytes([bytes[2 * index], bytes[2 * index + 1]]).into()
            }),
            "U4" => Tensor::from_fn(dtype, &self.shape, |index| (nibble(index) >> 4).into()),
            "I4" => Tensor::from_fn(dtype, &self.shape, |index| (nibble(index) as i8 >> 4).into()),
            _ if *is_varints => Tensor::new(dtype, &self.shape, unpacked),
            _ => Tensor::mapped(dtype, &self.shape, file, range.clone()),
        }
    }
}
