//! Files that a graph calls as blocks: what a call may give them, and reading each once, within the limits.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::{Body, Document, built_in};
use crate::error::{Error, Result, SourceText, invalid};
use crate::frontend::onnx::Onnx;
use crate::frontend::ron::node::CallDecl;
use crate::tensor::FileAccess;
use crate::{io, limits, text};

/// The names by which a call meets a block.
#[derive(Debug)]
pub struct Signature {
    pub inputs: IndexSet<String>,
    /// The inputs that have no default.
    pub required: Vec<String>,
    pub params: IndexSet<String>,
    pub outputs: Vec<String>,
}

impl Signature {
    pub fn of_block(body: &Body) -> Self {
        let inputs = || body.inputs.iter().map(|input| input.text.clone());
        Self {
            inputs: inputs().collect(),
            required: inputs().collect(),
            params: body.params.keys().cloned().collect(),
            outputs: body.outputs.iter().map(|output| output.text.clone()).collect(),
        }
    }

    /// Checks that `call` gives the block the inputs that it needs, and nothing that it does not declare.
    pub fn check(&self, name: &str, call: &CallDecl) -> Result<()> {
        if let Some((input, (span, _))) = call.inputs.iter().find(|(input, _)| !self.inputs.contains(*input)) {
            let known = self.inputs.iter().map(String::as_str);
            return Err(invalid!("the block {name:?} has no input {input:?}").at(*span).suggest(input, known));
        }
        if let Some(input) = self.required.iter().find(|input| !call.inputs.contains_key(*input)) {
            return Err(invalid!("the block {name:?} needs the input {input:?}"));
        }
        if let Some((param, (span, _))) = call.params.iter().find(|(param, _)| !self.params.contains(*param)) {
            let known = self.params.iter().map(String::as_str);
            return Err(invalid!("the block {name:?} has no param {param:?}").at(*span).suggest(param, known));
        }
        Ok(())
    }

    fn of_model(model: &Onnx) -> Self {
        let inputs = || model.input_names().map(str::to_owned);
        let outputs: IndexSet<String> = model.output_names().map(str::to_owned).collect();
        Self {
            inputs: inputs().chain(model.optional_input_names().map(str::to_owned)).collect(),
            required: inputs().collect(),
            params: IndexSet::new(),
            outputs: outputs.into_iter().collect(),
        }
    }

    fn of_document(document: &Document) -> Self {
        let required = document.inputs.iter().filter(|(_, (_, default))| default.is_none());
        Self {
            required: required.map(|(name, _)| name.clone()).collect(),
            params: document.settable().map(|(name, _)| name.to_owned()).collect(),
            ..Self::of_block(&document.body)
        }
    }
}

/// A file that is called as a block. [`Loader::read`] makes one, and `Inliner::call_file` adds its nodes.
#[derive(Debug)]
pub struct Callee {
    pub signature: Signature,
    /// Whether it changes a state, so that a call is of use even if nothing reads it.
    pub stores: bool,
    pub model: Model,
}

/// The kinds of file that can be called.
#[derive(Debug)]
pub enum Model {
    Ron(Box<Document>),
    Onnx(Box<Onnx>),
}

/// Reads a graph and the files that it calls, which share the limits on one file.
#[derive(Default)]
pub struct Loader {
    /// By [`identity`]. A file that is still being read has no callee yet.
    callees: HashMap<PathBuf, Option<Arc<Callee>>>,
    access: FileAccess,
    included_files: usize,
    depth: usize,
    bytes: usize,
    commas: usize,
}

impl Loader {
    pub fn new(access: FileAccess) -> Self {
        Self { access, ..Self::default() }
    }

    pub fn document(&mut self, path: &Path) -> Result<Document> {
        let is_built_in = built_in::is_gguf(path);
        let text = if is_built_in { built_in::graph_for(path)? } else { self.text(path)? };
        Ok(Document { is_built_in, ..Document::parse(text, path.parent().unwrap_or(path), self)? })
    }

    /// The text of a file that a graph includes.
    pub(super) fn included(&mut self, path: &Path) -> Result<SourceText> {
        self.included_files += 1;
        if self.included_files > limits::CALLED_FILES {
            return Err(invalid!("the graph includes more than the limit of {} files", limits::CALLED_FILES));
        }
        check_regular(path)?;
        let source = self.text(path)?;
        self.count(&source.text)?;
        Ok(source)
    }

    fn text(&mut self, path: &Path) -> Result<SourceText> {
        let text = io::read_text(path, limits::TEXT_BYTES as u64)?;
        let is_first = self.bytes == 0;
        self.bytes += text.len();
        if !is_first && self.bytes > limits::TEXT_BYTES {
            let limit = text::bytes(limits::TEXT_BYTES as u64);
            return Err(invalid!(
                "with the files that it calls or includes, the graph is larger than the limit of {limit}"
            ));
        }
        Ok(SourceText::new(path.display().to_string(), text))
    }

    /// Counts the items of a text before it is parsed.
    pub(super) fn count(&mut self, text: &str) -> Result<()> {
        self.commas += text.bytes().filter(|&byte| byte == b',').count();
        if self.commas > limits::ITEMS {
            let error = invalid!("the graph has more than the limit of {} fields and list items", limits::ITEMS);
            return Err(error.help(r#"keep data in a file, as with File("x.npy"), and make like layers with Repeat"#));
        }
        Ok(())
    }

    /// The callee at `path`, which is read only once however many blocks name it.
    pub(super) fn load(&mut self, path: &Path) -> Result<Arc<Callee>> {
        let identity = identity(path)?;
        match self.callees.get(&identity) {
            Some(Some(callee)) => return Ok(callee.clone()),
            Some(None) => {
                let error = invalid!("{} calls itself, directly or through other files", path.display());
                return Err(error.help("a file may call other files, but not recursively"));
            }
            None => {}
        }
        if self.depth == limits::CALL_DEPTH {
            return Err(invalid!("calls nest deeper than the limit of {}", limits::CALL_DEPTH));
        }
        if self.callees.len() == limits::CALLED_FILES {
            return Err(invalid!("the graph calls more than the limit of {} files", limits::CALLED_FILES));
        }
        self.callees.insert(identity.clone(), None);
        self.depth += 1;
        let callee = Arc::new(self.read(path)?);
        self.depth -= 1;
        self.callees.insert(identity, Some(callee.clone()));
        Ok(callee)
    }

    fn read(&mut self, path: &Path) -> Result<Callee> {
        if io::onnx::is_onnx(path) {
            let model = Onnx::open(path, self.access)?;
            let signature = Signature::of_model(&model);
            return Ok(Callee { signature, stores: false, model: Model::Onnx(Box::new(model)) });
        }
        let document = self.document(path)?;
        let signature = Signature::of_document(&document);
        Ok(Callee { signature, stores: document.stores(), model: Model::Ron(Box::new(document)) })
    }
}

/// One path for every spelling of `path`. A link to a file is not followed, since its paths start from its own folder.
fn identity(path: &Path) -> Result<PathBuf> {
    check_regular(path)?;
    let folder = io::atomic::folder_of(path).canonicalize().map_err(|cause| Error::reading(path, cause))?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

/// Comes before opening a file, because opening a named pipe waits for a writer.
fn check_regular(path: &Path) -> Result<()> {
    let is_regular = path.metadata().map_err(|cause| Error::reading(path, cause))?.is_file();
    if is_regular { Ok(()) } else { Err(Error::reading(path, "it is not a regular file")) }
}
