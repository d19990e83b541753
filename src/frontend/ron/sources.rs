//! What the names under `weights` stand for, in the graph and in each file that it calls.
//!
//! Every source has one full name: `model` in the graph, or `net.model` in the file of its block `net`. The user
//! replaces it by that name, and its tensors' nodes are named after it, so no two sources are taken for each other.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::files::{Files, Opened, Weights};
use super::schema::{Block, Document, Model, WeightsDecl};
use super::syntax::Name;
use super::tensors::DataDecl;
use crate::error::{Error, Remedy, Result, invalid};
use crate::io::MetadataValue;
use crate::size::{Size, sizes};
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
    /// Set if a caller has other weights of the same name, and has not said which of the two are meant.
    ambiguity: Option<Error>,
}

pub enum OpenWeights<'a> {
    File(Arc<Opened>),
    Memory { full_name: &'a str, tensors: &'a Tensors },
}

impl<'a> Sources<'a> {
    pub fn of_graph(document: &'a Document, files: &'a Files) -> Self {
        let mut sources = Self { document, files, path: String::new(), caller: None, weights: IndexMap::new() };
        sources.weights = document.weights.keys().map(|name| (name.as_str(), sources.resolve(name))).collect();
        sources
    }

    /// The sources of `document`, which is this one's `block`. `spend` is told of the bytes that their names take.
    pub fn callee(&'a self, block: &str, document: &'a Document, spend: impl Fn(usize) -> Result<()>) -> Result<Self> {
        let path = format!("{}{block}.", self.path);
        spend(path.len())?;
        let mut callee = Self { document, files: self.files, path, caller: Some(self), weights: IndexMap::new() };
        for (name, declared) in &document.weights {
            let target = if let WeightsDecl::SameAs(other) = declared { &other.text } else { name };
            spend(32 + callee.path.len() + name.len().max(target.len()))?;
            if self.weights.contains_key(target.as_str()) {
                // Their paths are compared, in the file system.
                spend(256 + self.document.weights_path(target).text.len() + document.weights_path(target).text.len())?;
            }
            callee.weights.insert(name.as_str(), callee.resolve(name));
        }
        Ok(callee)
    }

    /// The source at the path that the document writes for `name`.
    fn written(&self, name: &str) -> WeightsSource<'a> {
        let Self { document, files, .. } = *self;
        let path = document.weights_path(name);
        WeightsSource { full_name: format!("{}{name}", self.path), document, path, files, ambiguity: None }
    }

    /// What the user has put in the place of `name`, or else the outermost caller that names it by its blocks.
    fn replacement(&self, name: &str) -> Option<WeightsSource<'a>> {
        let written = self.written(name);
        if self.files.replaced.contains_key(&written.full_name) {
            return Some(written);
        }
        let callers = std::iter::successors(self.caller, |sources| sources.caller);
        callers.filter_map(|caller| caller.weights.get(&written.full_name[caller.path.len()..])).last().cloned()
    }

    /// The source that `name` stands for.
    fn resolve(&self, name: &str) -> WeightsSource<'a> {
        if let Some(replacement) = self.replacement(name) {
            return replacement;
        }
        if let WeightsDecl::SameAs(other) = &self.document.weights[name] {
            return self.resolve(&other.text);
        }
        let written = self.written(name);
        let Some(caller) = self.caller.filter(|caller| caller.weights.contains_key(name)) else { return written };
        // One name for one file is one model, which the user then replaces in both at once.
        if is_same_file(&written.location(), &caller.written(name).location()) {
            return caller.weights[name].clone();
        }
        WeightsSource { ambiguity: Some(self.ambiguity(name, caller)), ..written }
    }

    fn ambiguity(&self, name: &str, caller: &Self) -> Error {
        let (written, other) = (self.written(name), caller.written(name));
        let (key, caller_file) = (&written.full_name[caller.path.len()..], &caller.document.source.name);
        let called_path = written.location().display().to_string();
        invalid!("a called file and its caller both have weights named {name:?}, with different paths")
            .at(written.path.span)
            .in_source(&self.document.source)
            .note(format!("in {caller_file}, they are {:?}", other.path.text))
            .help(format!(
                "to share the caller's, add {key:?}: SameAs({name:?}) to its weights; \
                 to keep {called_path} for the called file, give the caller's another name"
            ))
            .remedied_by(Remedy::ReplaceWeights(written.full_name))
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
    pub fn add_default_shapes(&self, shapes: &mut IndexMap<&'a str, Vec<Size>>) -> Result<()> {
        for (name, (_, default)) in &self.document.inputs {
            if let (Some(DataDecl::File(path)), false) = (default, shapes.contains_key(name.as_str())) {
                shapes.insert(name, sizes(self.data(path, name)?.shape()));
            }
        }
        Ok(())
    }
}

impl WeightsSource<'_> {
    /// The path that is written for it.
    fn location(&self) -> PathBuf {
        self.document.folder.join(&self.path.text)
    }

    pub fn open(&self) -> Result<OpenWeights<'_>> {
        self.ambiguity.clone().map_or(Ok(()), Err)?;
        match self.files.replaced.get(&self.full_name) {
            Some(Weights::Path(path, opened)) => opened.open(path, self.files.access).map(OpenWeights::File),
            Some(Weights::Tensors(tensors)) => Ok(OpenWeights::Memory { full_name: &self.full_name, tensors }),
            None => self.files.open(&self.location()).map(OpenWeights::File).map_err(|error| {
                let remedy = Remedy::ReplaceWeights(self.full_name.clone());
                error.at(self.path.span).in_source(&self.document.source).remedied_by(remedy)
            }),
        }
    }
}

/// Paths of files that are yet to be downloaded can be compared only as they are spelt.
fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => normalised(one) == normalised(other),
    }
}

/// `path` from the root, with no `..` in it.
fn normalised(path: &Path) -> PathBuf {
    let mut normalised = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_default().components() {
        match component {
            Component::ParentDir => _ = normalised.pop(),
            _ => normalised.push(component),
        }
    }
    normalised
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

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::File(opened) => opened.file.names().map(str::to_owned).collect(),
            Self::Memory { tensors, .. } => tensors.iter().map(|(name, _)| name.to_owned()).collect(),
        }
    }

    pub fn keys(&self) -> Result<Vec<String>> {
        match self {
            Self::File(opened) => opened.file.metadata_keys(),
            Self::Memory { .. } => Ok(Vec::new()),
        }
    }

    pub fn metadata_value(&self, key: &str) -> Result<Option<MetadataValue>> {
        match self {
            Self::File(opened) => opened.file.metadata_value(key),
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
    /// The path that it writes for its weights `name`.
    fn weights_path(&self, name: &str) -> &Name {
        match &self.weights[name] {
            WeightsDecl::Path(path) => path,
            WeightsDecl::SameAs(other) => self.weights_path(&other.text),
        }
    }

    /// Checks that `name` is the full name of a source, in this document or in a file that it calls.
    pub fn check_weights_name(&self, name: &str) -> Result<()> {
        const MAX_SUGGESTED: usize = 1000;
        if self.has_weights(name) {
            return Ok(());
        }
        let called = self.blocks.keys().filter_map(|block| Some((block, self.called(block)?)));
        let called =
            called.flat_map(|(block, callee)| callee.weights.keys().map(move |name| format!("{block}.{name}")));
        let known: Vec<String> = self.weights.keys().cloned().chain(called.take(MAX_SUGGESTED)).collect();
        Err(invalid!("the graph has no weights named {name:?}").suggest(name, known.iter().map(String::as_str)))
    }

    fn has_weights(&self, name: &str) -> bool {
        let within = name.split_once('.').and_then(|(block, rest)| Some((self.called(block)?, rest)));
        self.weights.contains_key(name) || within.is_some_and(|(callee, rest)| callee.has_weights(rest))
    }

    /// The graph file that `block` is, if it is one.
    fn called(&self, block: &str) -> Option<&Document> {
        let Block::File(callee) = self.blocks.get(block)? else { return None };
        if let Model::Ron(document) = &callee.model { Some(document) } else { None }
    }
}
