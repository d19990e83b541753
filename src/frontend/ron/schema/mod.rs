//! A graph file, version 1: what it declares, before any param has a value.

mod built_in;
mod callee;
mod include;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

pub use callee::{Callee, Loader, Model};

use super::asserts::AssertDecl;
use super::metadata::ParamDecl;
use super::must_read::MustRead;
use super::node::{CallDecl, NodeDecl};
use super::shapes::{Fields, check_name};
use super::syntax::{self, Kind, Name, Tree};
use super::tensors::{DataDecl, TensorDecl};
use crate::error::{Result, SourceText, Span, invalid};
use crate::order::{dependencies_first, reordered};
use callee::Signature;
use include::add_included;

const VERSION: f64 = 1.0;
const SECTIONS: [&str; 12] = [
    "version",
    "include",
    "params",
    "asserts",
    "must_read",
    "inputs",
    "consts",
    "weights",
    "state",
    "blocks",
    "nodes",
    "outputs",
];

#[derive(Debug)]
pub struct Document {
    pub source: Arc<SourceText>,
    /// The folder from which its paths start.
    pub folder: PathBuf,
    pub inputs: IndexMap<String, (TensorDecl, Option<DataDecl>)>,
    pub weights: IndexMap<String, WeightsDecl>,
    pub blocks: IndexMap<String, Block>,
    pub body: Body,
    /// Whether it stands for a GGUF file.
    pub is_built_in: bool,
}

#[derive(Debug)]
pub enum Block {
    Local(Box<(Body, Signature)>),
    File(Arc<Callee>),
}

impl Block {
    pub fn signature(&self) -> &Signature {
        match self {
            Self::Local(local) => &local.1,
            Self::File(callee) => &callee.signature,
        }
    }

    /// Its body, if that is written in the file that declares the block.
    pub fn body(&self) -> Option<&Body> {
        if let Self::Local(local) = self { Some(&local.0) } else { None }
    }
}

/// An entry of a document's `weights`.
#[derive(Debug)]
pub enum WeightsDecl {
    Path(Name),
    /// The name of another entry, which is a path.
    SameAs(Name),
}

impl WeightsDecl {
    pub fn parse(value: Tree) -> Result<Self> {
        if value.is_tagged("SameAs") {
            return value.into_tagged("SameAs")?.1.into_only()?.into_text().map(Self::SameAs);
        }
        value.into_text().map(Self::Path)
    }

    /// Checks that each `SameAs` among `entries` names one that is a path.
    pub fn check(entries: &IndexMap<String, Self>) -> Result<()> {
        let is_path = |name: &&str| matches!(entries.get(*name), Some(Self::Path(_)));
        for entry in entries.values() {
            if let Self::SameAs(Name { text, span }) = entry
                && !is_path(&text.as_str())
            {
                let known = entries.keys().map(String::as_str).filter(is_path);
                return Err(invalid!("no weights named {text:?} have a path here").at(*span).suggest(text, known));
            }
        }
        Ok(())
    }
}

/// What the graph and each of its blocks have in common.
#[derive(Debug)]
pub struct Body {
    pub span: Span,
    pub inputs: Vec<Name>,
    pub params: IndexMap<String, ParamDecl>,
    pub asserts: Vec<AssertDecl>,
    pub must_read: Vec<MustRead>,
    pub consts: IndexMap<String, (TensorDecl, DataDecl)>,
    pub state: IndexMap<String, TensorDecl>,
    /// Each after the nodes that it reads.
    pub nodes: Vec<NodeDecl>,
    pub outputs: Vec<Name>,
}

impl Document {
    /// The document of a text whose paths start from `folder`. `loader` reads the files that it includes or calls.
    pub fn parse(mut source: SourceText, folder: &Path, loader: &mut Loader) -> Result<Self> {
        loader.count(&source.text)?;
        let root = sections_of(&source.text)
            .and_then(|mut root| add_included(&mut root, &mut source, folder, loader).map(|()| root));
        let source = Arc::new(source);
        root.and_then(|root| Self::read(root, &source, folder, loader)).map_err(|error| error.in_source(&source))
    }

    /// The document of a tree that was built and not parsed. Its text is only written for people to read.
    pub fn from_tree(mut root: Tree) -> Result<Self> {
        let source = Arc::new(SourceText::new("<graph>".to_owned(), super::write::write(&mut root, 2) + "\n"));
        let document =
            unwrapped(root).and_then(|root| Self::read(root, &source, Path::new(""), &mut Loader::default()));
        document.map_err(|error| error.in_source(&source))
    }

    fn read(root: Tree, source: &Arc<SourceText>, folder: &Path, loader: &mut Loader) -> Result<Self> {
        let span = Span { start: root.span.start, end: root.span.start + 1 };
        let mut fields = root.into_fields("a graph", &SECTIONS)?;
        let mut input_names = Vec::new();
        let inputs = fields.map("inputs", |name, value| {
            input_names.push(name.clone());
            let mut fields = value.into_fields("an input", &["dtype", "shape", "default"])?;
            Ok((TensorDecl::parse(name, &mut fields)?, fields.optional("default").map(DataDecl::parse).transpose()?))
        })?;
        let weights = fields.map("weights", |_, value| WeightsDecl::parse(value))?;
        WeightsDecl::check(&weights)?;
        let blocks = fields.map("blocks", |name, value| parse_block(name, value, folder, loader))?;
        let body = Body::parse(span, input_names, &mut fields)?;
        let document = Self {
            source: source.clone(),
            folder: folder.to_owned(),
            inputs,
            weights,
            blocks,
            body,
            is_built_in: false,
        };
        document.check_calls()?;
        Ok(document)
    }

    /// Its own body, and those of the blocks that are written in it.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.blocks.values().filter_map(Block::body).chain([&self.body])
    }

    /// The dimensions of its inputs that are only a name, each as often as it is written.
    pub fn named_dimensions(&self) -> impl Iterator<Item = (&str, Span)> {
        let dimensions = self.inputs.values().flat_map(|(tensor, _)| &tensor.shape);
        dimensions.filter_map(|size| Some((size.as_name()?, size.span)))
    }

    /// The name of an axis of an input, if it is only that.
    pub fn axis_name(&self, input: &str, axis: usize) -> Option<&str> {
        self.inputs.get(input)?.0.shape.get(axis)?.as_name()
    }

    /// What a user or a caller can set: its params and its named dimensions.
    pub fn settable(&self) -> impl Iterator<Item = (&str, Span)> {
        self.body.params.iter().map(|(name, param)| (name.as_str(), param.span())).chain(self.named_dimensions())
    }

    /// Checks that every call fits a block, and that no block comes back to itself.
    fn check_calls(&self) -> Result<()> {
        for node in self.bodies().flat_map(|body| &body.nodes) {
            let Some(call) = node.call() else { continue };
            for Name { text, span } in call.blocks() {
                let names = || self.blocks.keys().map(String::as_str);
                let missing = || invalid!("there is no block named {text:?}").at(*span).suggest(text, names());
                let signature = self.blocks.get(text).ok_or_else(missing)?.signature();
                signature.check(text, call).map_err(|error| error.at(node.span))?;
                let usual = self.blocks[&call.block.text].signature();
                if !signature.inputs.iter().eq(&usual.inputs) || signature.outputs != usual.outputs {
                    let error =
                        invalid!("the blocks of an If must list the same inputs and outputs, in the same order");
                    return Err(error.at(*span));
                }
            }
        }
        let local = self.blocks.iter().filter_map(|(name, block)| Some((name.as_str(), block.body()?)));
        let local: IndexMap<&str, &Body> = local.collect();
        let callees = |block: usize| {
            let calls = local[block].nodes.iter().filter_map(NodeDecl::call);
            calls.flat_map(CallDecl::blocks).filter_map(|block| local.get_index_of(block.text.as_str()))
        };
        let names: Vec<_> = local.iter().map(|(&name, body)| (name, body.span)).collect();
        let order =
            dependencies_first(names.len(), callees).map_err(|cycle| cycle.error("blocks", |block| names[block]));
        order.map(drop).map_err(|error| error.help("a block may call other blocks, but not recursively"))
    }
}

/// The record of sections that `text` holds, if its version is one that can be read.
fn sections_of(text: &str) -> Result<Tree> {
    let mut version = None;
    let root = syntax::parse(text, &mut version);
    // A newer file may not even parse.
    unwrapped(root.map_err(|error| version.and_then(|version| check_number(&version).err()).unwrap_or(error))?)
}

fn unwrapped(mut root: Tree) -> Result<Tree> {
    if root.is_tagged("Graph") {
        root = root.into_tagged("a graph")?.1;
    }
    check_version(&root).map(|()| root)
}

/// Comes before every other check, since a newer file may hold anything.
fn check_version(root: &Tree) -> Result<()> {
    let Kind::Record(fields) = &root.kind else { return Err(root.unexpected("Graph(version: 1, …)")) };
    match fields.iter().find(|(name, _)| name.text == "version").map(|(_, value)| value) {
        None => Err(invalid!("a graph needs the field `version`").at(root.span).help("begin with `version: 1`")),
        Some(version) => check_number(version),
    }
}

fn check_number(version: &Tree) -> Result<()> {
    match version.kind {
        Kind::Number(VERSION) => Ok(()),
        Kind::Number(number) => {
            let error = invalid!("this file is of format version {number}, and this graphrun reads version {VERSION}");
            Err(if number > VERSION { error.help("upgrade graphrun") } else { error }.at(version.span))
        }
        _ => Err(version.unexpected("the version, 1")),
    }
}

fn parse_block(name: &Name, value: Tree, folder: &Path, loader: &mut Loader) -> Result<Block> {
    if value.is_tagged("File") {
        if name.text.contains('.') {
            let error = invalid!("the block name {:?} holds a dot, which is kept for its file's weights", name.text);
            return Err(error.at(name.span));
        }
        let path = value.into_tagged("a file")?.1.into_only()?.into_text()?;
        return loader.load(&folder.join(&path.text)).map(Block::File).map_err(|error| error.at(path.span));
    }
    let mut fields = value
        .into_fields("a block", &["inputs", "params", "asserts", "must_read", "consts", "state", "nodes", "outputs"])?;
    let inputs = fields.list("inputs", Tree::into_text)?;
    inputs.iter().try_for_each(check_name)?;
    let body = Body::parse(name.span, inputs, &mut fields)?;
    let signature = Signature::of_block(&body);
    Ok(Block::Local(Box::new((body, signature))))
}

impl Body {
    fn parse(span: Span, inputs: Vec<Name>, fields: &mut Fields) -> Result<Self> {
        let params = fields.map("params", |_, value| ParamDecl::parse(value))?;
        let asserts = fields.list("asserts", AssertDecl::parse)?;
        let must_read = fields.list("must_read", MustRead::parse)?;
        let consts = fields.map("consts", |name, value| {
            let mut fields = value.into_fields("a const", &["dtype", "shape", "data"])?;
            Ok((TensorDecl::parse(name, &mut fields)?, DataDecl::parse(fields.required("data")?)?))
        })?;
        let state = fields.map("state", |name, value| {
            TensorDecl::parse(name, &mut value.into_fields("a state", &["dtype", "shape"])?)
        })?;
        let nodes = fields.map("nodes", NodeDecl::parse)?;
        let outputs = fields.required("outputs")?.into_list(Tree::into_text)?;

        let tensors = consts.values().map(|(tensor, _)| &tensor.name).chain(state.values().map(|tensor| &tensor.name));
        let sources: Vec<&Name> = inputs.iter().chain(tensors).collect();
        check_distinct(sources.iter().copied().chain(nodes.values().map(|node| &node.name)), "declared")?;
        check_distinct(outputs.iter(), "listed as an output")?;
        let nodes = sorted(nodes, &sources.iter().map(|name| name.text.as_str()).collect())?;
        Ok(Self { span, inputs, params, asserts, must_read, consts, state, nodes, outputs })
    }
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a Name>, verb: &str) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(&name.text)) {
        Some(Name { text, span }) => Err(invalid!("the name {text:?} is {verb} twice").at(*span)),
        None => Ok(()),
    }
}

/// A name among `sources` is no result of a node, even if it begins like one.
fn sorted(nodes: IndexMap<String, NodeDecl>, sources: &HashSet<&str>) -> Result<Vec<NodeDecl>> {
    let find = |name: &Name| {
        let call = || name.text.split_once('.').and_then(|(call, _)| nodes.get_full(call));
        let with_results = || call().filter(|found| found.2.has_named_results()).map(|found| found.0);
        nodes.get_index_of(&name.text).or_else(with_results)
    };
    let uses = |node: usize| {
        nodes[node].reads().into_iter().filter(|name| !sources.contains(name.text.as_str())).filter_map(find)
    };
    let describe = |node: usize| (nodes[node].name.text.as_str(), nodes[node].name.span);
    let order = dependencies_first(nodes.len(), uses).map_err(|cycle| cycle.error("nodes", describe))?;
    Ok(reordered(nodes.into_values(), order))
}
