//! The checkpoint that adapters are merged into.

pub mod architecture;
pub mod pipeline;
pub mod vocabulary;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use crate::error::{Error, Result, invalid};
use crate::io::folder::Weights;
use crate::io::{Entry, TensorFile, gguf, json, safetensors};
use crate::tensor::MappedFile;
use architecture::Architecture;
use vocabulary::Vocabulary;

pub const CONFIG: &str = "config.json";

pub enum Format {
    Safetensors,
    Folder { config: Option<Value> },
    Gguf(Architecture),
}

/// The tensors that make one file of the output.
#[derive(Default)]
pub struct Shard {
    /// Its path inside the base's folder.
    pub name: PathBuf,
    /// Its part of the base's entries.
    pub tensors: Range<usize>,
    /// What the base's names have before the file's: a pipeline's component, and a dot.
    pub prefix: String,
    /// A safetensors file's `__metadata__`.
    pub metadata: Option<Value>,
    /// The index file that lists it.
    pub index: Option<PathBuf>,
    /// Whether it is here only so that keys can be matched, as another variant of the model writes it.
    pub is_borrowed: bool,
}

/// One copy of a model.
pub struct Base {
    pub path: PathBuf,
    pub format: Format,
    pub shards: Vec<Shard>,
    pub entries: IndexMap<String, Entry>,
    pub vocabulary: Vocabulary,
}

/// A model folder, or one of the subfolders of a pipeline.
pub struct Component<'a> {
    /// Empty for a model folder.
    pub name: &'a str,
    pub weights: &'a Weights,
    pub is_borrowed: bool,
}

impl Base {
    fn empty(path: &Path, format: Format) -> Self {
        let (shards, entries) = Default::default();
        Self { path: path.to_owned(), format, shards, entries, vocabulary: Vocabulary::Absent }
    }

    /// A safetensors or GGUF file. The parts of a split GGUF file make one shard.
    pub fn open_file(path: &Path) -> Result<Self> {
        let file = Arc::new(MappedFile::open(path)?);
        if !file.bytes().starts_with(b"GGUF") {
            let mut base = Self::empty(path, Format::Safetensors);
            base.add_shard(path, Shard::default())?;
            return base.finished();
        }
        let entries = TensorFile::open(path)?.entries;
        let mut metadata = gguf::read(&file)?.metadata;
        if metadata.integer("split.no").is_some_and(|index| index > 0) {
            let error = invalid!("cannot merge into {}: it is a later part of a split GGUF file", path.display());
            return Err(error.help("give the first part, which is numbered 00001"));
        }
        metadata.unsplit();
        let shard =
            Shard { name: path.file_name().unwrap_or_default().into(), tensors: 0..entries.len(), ..Shard::default() };
        Self { shards: vec![shard], entries, ..Self::empty(path, Format::Gguf(Architecture::new(metadata))) }.finished()
    }

    pub fn open_folder(path: &Path, components: &[Component]) -> Result<Self> {
        let config = Some(path.join(CONFIG)).filter(|config| components[0].name.is_empty() && config.exists());
        let config = config.map(|config| json::read(&config)).transpose()?.filter(Value::is_object);
        let mut base = Self::empty(path, Format::Folder { config });
        for &Component { name, weights, is_borrowed } in components {
            let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
            for file in &weights.shards {
                let index = weights.index.clone();
                let shard = Shard { name: name.into(), prefix: prefix.clone(), index, is_borrowed, ..Shard::default() };
                base.add_shard(file, shard)?;
            }
        }
        base.finished()
    }

    /// Reads a safetensors file into `shard`, whose name is so far that of its folder.
    fn add_shard(&mut self, path: &Path, mut shard: Shard) -> Result<()> {
        let header = safetensors::read(&Arc::new(MappedFile::open(path)?)).or_else(|_| {
            // This says what the file is instead, or how it is damaged.
            TensorFile::open(path)?;
            Err(invalid!("{} is not a safetensors file, which a base must be unless it is GGUF", path.display()))
        })?;
        let start = self.entries.len();
        for (name, entry) in header.entries {
            if self.entries.insert(format!("{}{name}", shard.prefix), entry).is_some() {
                return Err(Error::reading(&self.path, format_args!("it holds two tensors named {name:?}")));
            }
        }
        shard.name.push(path.file_name().unwrap_or_default());
        self.shards.push(Shard { tensors: start..self.entries.len(), metadata: header.metadata, ..shard });
        Ok(())
    }

    fn finished(self) -> Result<Self> {
        if self.entries.is_empty() {
            return Err(Error::reading(&self.path, "it holds no tensors"));
        }
        Ok(Self { vocabulary: Vocabulary::find(&self.entries, self.config()), ..self })
    }

    pub fn config(&self) -> Option<&Value> {
        match &self.format {
            Format::Folder { config } => config.as_ref(),
            _ => None,
        }
    }

    pub fn architecture(&self) -> Option<&Architecture> {
        match &self.format {
            Format::Gguf(architecture) => Some(architecture),
            _ => None,
        }
    }

    pub fn is_pipeline(&self) -> bool {
        self.shards.iter().any(|shard| !shard.prefix.is_empty())
    }

    pub fn is_borrowed(&self, name: &str) -> bool {
        let Some(index) = self.entries.get_index_of(name) else { return false };
        self.shards[self.shards.partition_point(|shard| shard.tensors.end <= index)].is_borrowed
    }

    /// The stored tensor that has the values of `name`, which may be one that is tied and so is not stored.
    pub fn source(&self, name: &str) -> Option<(&String, &Entry)> {
        let tied = || self.vocabulary.tie()?.shared().find(|shared| shared.0 == name);
        self.entries.get_key_value(name).or_else(|| self.entries.get_key_value(tied()?.1))
    }

    /// The shape of a stored tensor in the model, which a GGUF file may not list.
    pub fn shape(&self, name: &str, entry: &Entry) -> Result<Vec<usize>> {
        self.architecture().map_or_else(|| Ok(entry.shape.clone()), |known| known.trained_shape(name, &entry.shape))
    }

    /// The name and shape of every tensor of the model, stored or tied.
    pub fn tensors(&self) -> Result<Vec<(&str, Vec<usize>)>> {
        let shared = self.vocabulary.tie().into_iter().flat_map(|tie| tie.shared());
        let tied = shared.filter(|(name, _)| !self.entries.contains_key(*name));
        let all = self.entries.keys().map(|name| (name, name)).chain(tied);
        all.map(|(name, stored)| Ok((name.as_str(), self.shape(stored, &self.entries[stored])?))).collect()
    }
}
