//! Tensor files: safetensors, GGUF, npy and npz, and Hugging Face model folders.

pub(crate) mod atomic;
mod convert;
mod entry;
pub(crate) mod folder;
pub(crate) mod gguf;
pub(crate) mod json;
mod metadata;
mod npy;
pub(crate) mod onnx;
pub(crate) mod safetensors;
mod sniff;
mod split;
mod text;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use entry::{Entry, Stored};
pub(crate) use text::read_text;
pub use value::MetadataValue;

use crate::error::{Error, Result, invalid};
use crate::tensor::{FileAccess, MappedFile, Tensor, Tensors};
use metadata::Metadata;
use sniff::FileKind;

/// The tensors of a safetensors, GGUF, npy or npz file, or of a Hugging Face model folder.
///
/// Files are told apart by their contents and mapped into memory; a tensor is read when asked for.
///
/// ```
/// use graphrun::{Tensor, TensorFile, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("x.safetensors");
/// Tensors::new().with("x", Tensor::from_f32(&[2], &[1.0, 2.0])?).save(&path)?;
///
/// let file = TensorFile::open(&path)?;
/// assert_eq!(file.names().collect::<Vec<_>>(), ["x"]);
/// assert_eq!(file.stored_dtype("x"), Some("F32"));
/// assert_eq!(file.shape("x"), Some(&[2][..]));
/// assert!(file.metadata()?.is_empty());
/// assert_eq!(file.tensor("x")?, file.tensors()?["x"]);
/// assert_eq!(file.only_tensor()?.to_f32(), [1.0, 2.0]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    pub(crate) entries: IndexMap<String, Entry>,
    /// An ONNX model has these in place of entries.
    initializers: IndexMap<String, Arc<onnx::StoredTensor>>,
    metadata: Metadata,
}

impl TensorFile {
    /// Opens a file or folder and checks its header. An npy file's tensor has the empty name; see
    /// [`only_tensor`](Self::only_tensor). The first part of a split GGUF file stands for all its parts.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, FileAccess::Mapped)
    }

    /// The same, with a choice of how the files are held in memory.
    pub fn open_with(path: impl AsRef<Path>, access: FileAccess) -> Result<Self> {
        let path = path.as_ref();
        let of = |entries, initializers, metadata| Self { path: path.to_owned(), entries, initializers, metadata };
        if onnx::is_onnx(path) && !path.is_dir() {
            return Ok(of(IndexMap::new(), onnx::Model::open(path, access)?.tensors, Metadata::None));
        }
        let files = if path.is_dir() { folder::shards(path)? } else { vec![path.to_owned()] };
        let mut entries = IndexMap::new();
        let mut metadata = path.is_dir().then(|| Metadata::Folder(Default::default()));
        for file in files {
            let mapped = Arc::new(MappedFile::open_with(&file, access)?);
            let (file_entries, file_metadata) = read_header(&mapped).map_err(|error| in_file(error, &file))?;
            metadata.get_or_insert(file_metadata);
            for (name, entry) in file_entries {
                if let (index, Some(_)) = entries.insert_full(name, entry) {
                    let name = entries.get_index(index).map(|(name, _)| name.as_str()).unwrap_or_default();
                    return Err(Error::reading(path, format_args!("it holds two tensors named {name:?}")));
                }
            }
        }
        Ok(of(entries, IndexMap::new(), metadata.unwrap_or(Metadata::None)))
    }

    /// The names of the tensors, in the order stored.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().chain(self.initializers.keys()).map(String::as_str)
    }

    /// The type in which the file holds a tensor, which may be one that [`DType`](crate::DType) lacks.
    pub fn stored_dtype(&self, name: &str) -> Option<&str> {
        let of_initializer = || Some(self.initializers.get(name)?.element.name());
        self.entries.get(name).map(|entry| entry.stored.name()).or_else(of_initializer)
    }

    /// The shape of a tensor, outermost axis first, without reading the tensor.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entries.get(name).map(|entry| &entry.shape[..]).or_else(|| Some(&self.initializers.get(name)?.shape))
    }

    /// The keys and values of a GGUF or safetensors file's metadata, or of a folder's `config.json`.
    pub fn metadata(&self) -> Result<Vec<(String, MetadataValue)>> {
        self.metadata.all(&self.path)
    }

    pub(crate) fn metadata_keys(&self) -> Result<Vec<String>> {
        self.metadata.keys(&self.path)
    }

    /// The value that the metadata has under `key`, in which dots reach into nested objects.
    pub(crate) fn metadata_value(&self, key: &str) -> Result<Option<MetadataValue>> {
        self.metadata.value(key, &self.path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// One tensor. An integer type other than `I64`, `U8` and `Bool` becomes `I32`, or `I64` if its values need that.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        if let Some(initializer) = self.initializers.get(name) {
            return initializer.tensor().map_err(|error| in_file(error, &self.path));
        }
        let path = self.path.display();
        let missing = || invalid!("{path} has no tensor named {name:?}").suggest(name, self.names());
        let entry = self.entries.get(name).ok_or_else(missing)?;
        entry.tensor().map_err(|error| match name {
            "" => in_file(error, &self.path),
            _ => error.context(format_args!("cannot read {name:?} from {path}")),
        })
    }

    /// The tensor of a file that holds exactly one, as an npy file does, whatever its name.
    pub fn only_tensor(&self) -> Result<Tensor> {
        match Vec::from_iter(self.names())[..] {
            [name] => self.tensor(name),
            ref names => Err(invalid!("{} holds {} tensors, where one was expected", self.path.display(), names.len())),
        }
    }

    /// Every tensor.
    pub fn tensors(&self) -> Result<Tensors> {
        self.names().map(|name| Ok((name, self.tensor(name)?))).collect()
    }
}

fn in_file(error: Error, path: &Path) -> Error {
    error.context(format_args!("cannot read {}", path.display()))
}

fn read_header(file: &Arc<MappedFile>) -> Result<(Vec<(String, Entry)>, Metadata)> {
    Ok(match sniff::tensor_file(file.bytes())? {
        FileKind::Safetensors => {
            let header = safetensors::read(file)?;
            (header.entries, Metadata::Safetensors(header.metadata, Default::default()))
        }
        FileKind::Gguf => {
            let header = split::read(file)?;
            (header.entries, Metadata::Gguf(header.metadata))
        }
        FileKind::Npy => (vec![(String::new(), npy::read(file)?)], Metadata::None),
        FileKind::Npz => (npy::read_archive(file)?, Metadata::None),
    })
}

impl Tensors {
    /// Writes a `.safetensors`, `.npz`, `.gguf` or, for one tensor, `.npy` file: whole, or not at all.
    ///
    /// NumPy has no `BF16`, so there it is widened to `F32`. Only GGUF holds quantised tensors.
    /// A link is followed, and nothing but a regular file is replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let write = match extension.as_str() {
            "safetensors" => safetensors::write,
            "gguf" => gguf::write,
            "npz" => npy::write_archive,
            "npy" => npy::write,
            _ => return Err(invalid!("{} must end in .safetensors, .npz, .npy or .gguf", path.display())),
        };
        atomic::write_output(path, |file| write(self, file))
    }
}
