//! The files that a graph refers to, each opened once however often the graph is planned.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::syntax::Name;
use crate::error::{Remedy, Result, invalid};
use crate::io::TensorFile;
use crate::tensor::{Tensor, Tensors};

/// What the user has put in the place of a path under `weights`.
#[derive(Clone, Debug)]
pub enum Weights {
    /// With a cache of its own, since another file may have had that path before.
    Path(PathBuf, OpenFiles),
    Tensors(Arc<Tensors>),
}

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The folder from which the graph's paths start.
    pub folder: PathBuf,
    pub replaced: HashMap<String, Weights>,
    opened: OpenFiles,
}

#[derive(Clone, Debug, Default)]
pub struct OpenFiles(Arc<Mutex<HashMap<PathBuf, Arc<Opened>>>>);

#[derive(Debug)]
struct Opened {
    file: TensorFile,
    /// A tensor that is not stored as graphrun holds it is decoded into memory, and every plan shares that copy.
    read: Mutex<HashMap<String, Tensor>>,
}

impl Opened {
    fn tensor(&self, name: &str) -> Result<Tensor> {
        let known = self.read.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        // Not under the lock: while decoding waits for its threads, this one may take up another plan's work.
        let tensor = known.map_or_else(|| self.file.tensor(name), Ok)?;
        Ok(self.read.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_insert(tensor).clone())
    }
}

impl OpenFiles {
    fn open(&self, path: &Path) -> Result<Arc<Opened>> {
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !opened.contains_key(path) {
            opened.insert(path.to_owned(), Arc::new(Opened { file: TensorFile::open(path)?, read: Mutex::default() }));
        }
        Ok(opened[path].clone())
    }
}

impl Files {
    /// The tensor `name` of the weights `source`, which the graph declares to be at `path`.
    pub fn weight(&self, source: &str, path: &Name, name: &str) -> Result<Tensor> {
        match self.replaced.get(source) {
            Some(Weights::Path(path, opened)) => opened.open(path)?.tensor(name),
            Some(Weights::Tensors(tensors)) => tensors.get(name).cloned().ok_or_else(|| {
                let known = tensors.iter().map(|(name, _)| name);
                invalid!("the weights {source:?} have no tensor named {name:?}").suggest(name, known)
            }),
            None => {
                let file = self.opened.open(&self.folder.join(&path.text));
                file.map_err(|error| error.at(path.span).remedied_by(Remedy::ReplaceWeights(source.to_owned())))?
                    .tensor(name)
            }
        }
    }

    /// The tensor that `File(path)` means: the file's only one, or else the one called `name`.
    pub fn data(&self, path: &Name, name: &str) -> Result<Tensor> {
        let read = self.opened.open(&self.folder.join(&path.text)).and_then(|opened| match opened.file.entries.len() {
            1 => opened.tensor(opened.file.names().next().unwrap_or_default()),
            _ => opened.tensor(name),
        });
        read.map_err(|error| error.at(path.span))
    }
}
