//! What the names under `weights` stand for, in the graph and in each file that it calls.
//!
//! Every source has one full name: `model` in the graph, or `net.model` in the file of its block `net`. The user
//! replaces it by that name, and its tensors' nodes are named after it, so no two sources are taken for each other.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::files::{Files, Opened, Weights};
use super::schema::{Block, Document};
use super::syntax::Name;
use super::tensors::DataDecl;
use crate::error::{Remedy, Result, invalid};
use crate::tensor::{Tensor, Tensors};

/// The files that one use of a document can read.
pub struct Sources<'a> {
    pub document: &'a Document,
    files: &'a Files,
    /// The blocks that lead to the document, such as `net.`.
    path: String,
    caller: Option<&'a Sources<'a>>,
    /// By the document's own names for them.
    weights: IndexMap<&'a str, WeightsSource<'a>>,
}

#[derive(Clone)]
pub struct WeightsSource<'a> {
    pub full_name: String,
    /// Where its path is written.
    document: &'a Document,
    path: &'a Name,
    files: &'a Files,
}

pub enum OpenWeights<'a> {
    File(Arc<Opened>),
    Memory { full_name: &'a str, tensors: &'a Tensors },
}

impl<'a> Sources<'a> {
    pub fn of_graph(document: &'a Document, files: &'a Files) -> Self {
        let source = |(name, path): (&'a String, &'a Name)| {
            (name.as_str(), WeightsSource { full_name: name.clone(), document, path, files })
        };
        Self {
            document,
            files,
            path: String::new(),
            caller: None,
            weights: document.weights.iter().map(source).collect(),
        }
    }

    /// The sources of `document`, which is this one's `block`. `spend` is told of the bytes that their names take.
    pub fn of_callee(
        &'a self,
        block: &str,
        document: &'a Document,
        spend: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        let (files, path) = (self.files, format!("{}{block}.", self.path));
        spend(path.len())?;
        let mut weights = IndexMap::new();
        for (name, own_path) in &document.weights {
            let own = WeightsSource { full_name: format!("{path}{name}"), document, path: own_path, files };
            spend(32 + own.full_name.len())?;
            let source = self.replacement(name, &own.full_name).cloned().unwrap_or(own);
            weights.insert(name.as_str(), source);
        }
        Ok(Self { document, files, path, caller: Some(self), weights })
    }

    /// The source of a caller that stands in for the one that a callee of this document calls `name`.
    fn replacement(&self, name: &str, full_name: &str) -> Option<&WeightsSource<'a>> {
        if self.files.replaced.contains_key(full_name) {
            return None;
        }
        let callers = std::iter::successors(Some(self), |sources| sources.caller);
        let outermost_by_path = callers.filter_map(|caller| caller.weights.get(&full_name[caller.path.len()..])).last();
        outermost_by_path.or(self.weights.get(name))
    }

    /// Whether the document is a block of another.
    pub fn is_called(&self) -> bool {
        self.caller.is_some()
    }

    pub fn find(&self, name: &str) -> Option<&WeightsSource<'a>> {
        self.weights.get(name)
    }

    pub fn get(&self, name: &str) -> Result<&WeightsSource<'a>> {
        let missing = || invalid!("there are no weights named {name:?}").suggest(name, self.weights.keys().copied());
        self.find(name).ok_or_else(missing)
    }

    /// The tensor that `File(path)` means as the data of the tensor `name`.
    pub fn data(&self, path: &Name, name: &str) -> Result<Tensor> {
        self.files.data(&self.document.folder, path, name)
    }

    /// Adds to the `shapes` of the given inputs those of the others that have a file as their default.
    pub fn add_default_shapes<'s>(&self, shapes: &mut IndexMap<&'s str, Vec<usize>>) -> Result<()>
    where
        'a: 's,
    {
        for (name, (_, default)) in &self.document.inputs {
            if let (Some(DataDecl::File(path)), false) = (default, shapes.contains_key(name.as_str())) {
                shapes.insert(name, self.data(path, name)?.shape().to_vec());
            }
        }
        Ok(())
    }
}

impl WeightsSource<'_> {
    pub fn open(&self) -> Result<OpenWeights<'_>> {
        match self.files.replaced.get(&self.full_name) {
            Some(Weights::Path(path, opened)) => opened.open(path, self.files.access).map(OpenWeights::File),
            Some(Weights::Tensors(tensors)) => Ok(OpenWeights::Memory { full_name: &self.full_name, tensors }),
            None => {
                self.files.open(&self.document.folder.join(&self.path.text)).map(OpenWeights::File).map_err(|error| {
                    let remedy = Remedy::ReplaceWeights(self.full_name.clone());
                    error.at(self.path.span).in_source(&self.document.source).remedied_by(remedy)
                })
            }
        }
    }
}

impl OpenWeights<'_> {
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::File(opened) => opened.file.shape(name).is_some(),
            Self::Memory { tensors, .. } => tensors.get(name).is_some(),
        }
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        match self {
            Self::File(opened) => opened.tensor(name),
            Self::Memory { tensors, .. } => tensors.get(name).cloned().ok_or_else(|| {
                let known = tensors.iter().map(|(name, _)| name);
                invalid!("{self} have no tensor named {name:?}").suggest(name, known)
            }),
        }
    }

    pub fn metadata_number(&self, key: &str) -> Result<Option<f64>> {
        match self {
            Self::File(opened) => opened.file.metadata_number(key),
            Self::Memory { .. } => Ok(None),
        }
    }
}

impl fmt::Display for OpenWeights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(opened) => write!(f, "{}", opened.file.path().display()),
            Self::Memory { full_name, .. } => write!(f, "the weights {full_name:?}"),
        }
    }
}

impl Document {
    /// Checks that `name` is the full name of a source, in this document or in a file that it calls.
    pub fn check_weights_name(&self, name: &str) -> Result<()> {
        const MOST_SUGGESTED: usize = 1000;
        if self.has_weights(name) {
            return Ok(());
        }
        let called = self.blocks.keys().filter_map(|block| Some((block, self.called(block)?)));
        let called = called.flat_map(|(block, callee)| callee.weights.keys().map(move |own| format!("{block}.{own}")));
        let known: Vec<String> = self.weights.keys().cloned().chain(called.take(MOST_SUGGESTED)).collect();
        Err(invalid!("the graph has no weights named {name:?}").suggest(name, known.iter().map(String::as_str)))
    }

    fn has_weights(&self, name: &str) -> bool {
        let within = name.split_once('.').and_then(|(block, rest)| Some((self.called(block)?, rest)));
        self.weights.contains_key(name) || within.is_some_and(|(callee, rest)| callee.has_weights(rest))
    }

    /// The graph file that `block` is, if it is one.
    fn called(&self, block: &str) -> Option<&Document> {
        match self.blocks.get(block)? {
            Block::File(callee) => callee.document(),
            Block::Own(_) => None,
        }
    }
}
