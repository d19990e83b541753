//! The files that a graph refers to, each opened once however often the graph is planned.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::syntax::Name;
use crate::error::Result;
use crate::io::TensorFile;
use crate::tensor::{FileAccess, Tensor, Tensors};

/// What the user has put in the place of a path under `weights`.
#[derive(Clone, Debug)]
pub enum Weights {
    /// With a cache of its own, since another file may have had that path before.
    Path(PathBuf, OpenFiles),
    Tensors(Arc<Tensors>),
}

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// By the names that the user knows, such as `model`, or `net.model` for those of a called file.
    pub replaced: HashMap<String, Weights>,
    pub access: FileAccess,
    opened: OpenFiles,
}

#[derive(Clone, Debug, Default)]
pub struct OpenFiles(Arc<Mutex<HashMap<PathBuf, Arc<Opened>>>>);

#[derive(Debug)]
pub struct Opened {
    pub file: TensorFile,
    /// A tensor that is not stored as graphrun holds it is decoded into memory, and every plan shares that copy.
    read: Mutex<HashMap<String, Tensor>>,
}

impl Opened {
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let known = self.read.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        // Not under the lock: while decoding waits for its threads, this one may take up another plan's work.
        let tensor = known.map_or_else(|| self.file.tensor(name), Ok)?;
        Ok(self.read.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_insert(tensor).clone())
    }
}

impl OpenFiles {
    pub fn open(&self, path: &Path, access: FileAccess) -> Result<Arc<Opened>> {
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !opened.contains_key(path) {
            let file = TensorFile::open_with(path, access)?;
            opened.insert(path.to_owned(), Arc::new(Opened { file, read: Mutex::default() }));
        }
        Ok(opened[path].clone())
    }
}

impl Files {
    pub fn open(&self, path: &Path) -> Result<Arc<Opened>> {
        self.opened.open(path, self.access)
    }

    /// The tensor that `File(path)` means in a graph in `folder`: the file's only one, or else the one called `name`.
    pub fn data(&self, folder: &Path, path: &Name, name: &str) -> Result<Tensor> {
        let read = self.open(&folder.join(&path.text)).and_then(|opened| match opened.file.names().count() {
            1 => opened.tensor(opened.file.names().next().unwrap_or_default()),
            _ => opened.tensor(name),
        });
        read.map_err(|error| error.at(path.span))
    }
}
