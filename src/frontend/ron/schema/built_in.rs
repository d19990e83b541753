//! The graphs of graphs/ that stand for a GGUF file, by its architecture.

use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;

use super::{Document, WeightsDecl, sections_of};
use crate::error::{Result, SourceText, Span, invalid, unsupported};
use crate::frontend::ron::syntax::{Kind, Tree};
use crate::io::{MetadataValue, TensorFile};

/// A file's path within graphs/, and its text.
type GraphFile = (&'static str, &'static str);

macro_rules! graph {
    ($name:literal) => {
        ($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/graphs/", $name)))
    };
}

const ARCHITECTURES: &[(&str, GraphFile)] = &[
    ("gemma3", graph!("gemma3.ron")),
    ("gemma4", graph!("gemma4.ron")),
    ("gpt-oss", graph!("gpt_oss.ron")),
    ("llama", graph!("llama.ron")),
    ("mistral3", graph!("mistral3.ron")),
    ("phi3", graph!("phi3.ron")),
    ("qwen2", graph!("qwen2.ron")),
    ("qwen3", graph!("qwen3.ron")),
    ("qwen35", graph!("qwen35.ron")),
    ("qwen35moe", graph!("qwen35.ron")),
    ("qwen3moe", graph!("qwen3_moe.ron")),
];
const INCLUDED: &[GraphFile] =
    &[graph!("lib/decoder.ron"), graph!("lib/feed_forward.ron"), graph!("lib/gemma.ron"), graph!("lib/rope.ron")];

pub fn is_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// The graph for the GGUF file at `path`, as one text whose paths start from that file's folder.
pub fn graph_for(path: &Path) -> Result<SourceText> {
    let Some(MetadataValue::Text(architecture)) = TensorFile::open(path)?.metadata_value("general.architecture")?
    else {
        return Err(invalid!("{} names no general.architecture, so no graph can be chosen for it", path.display()));
    };
    let Some((_, (name, text))) = ARCHITECTURES.iter().find(|known| known.0 == architecture) else {
        let known = Vec::from_iter(ARCHITECTURES.iter().map(|known| known.0)).join(", ");
        return Err(unsupported!("{} is of the architecture {architecture:?}, which has no graph", path.display())
            .note(format!("there are graphs for {known}")));
    };
    let file_name = path.file_name().and_then(|name| name.to_str());
    let file_name = file_name.ok_or_else(|| invalid!("a graph cannot name {}, which is not UTF-8", path.display()))?;
    Ok(SourceText::new(format!("<{name}>"), standing_alone(text, file_name)?))
}

fn bytes(span: Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

fn quoted(text: &str) -> String {
    ron::to_string(text).expect("any text can be written")
}

/// `graph` with the entries of the files that it includes written into it, and with `model` as its weights.
fn standing_alone(graph: &'static str, model: &str) -> Result<String> {
    let weights = format!(" \"model\": {},", quoted(model));
    // Each section's brackets, and what is between them.
    let mut sections: IndexMap<String, (&str, String, &str)> = IndexMap::new();
    let mut texts = std::collections::VecDeque::from([graph]);
    while let Some(text) = texts.pop_front() {
        let Kind::Record(fields) = sections_of(text)?.kind else { continue };
        for (name, value) in fields.into_iter().filter(|(name, _)| name.text != "version") {
            if name.text == "include" {
                let paths = value.into_list(Tree::into_text)?;
                let included = paths.iter().filter_map(|path| INCLUDED.iter().find(|file| file.0 == path.text));
                texts.extend(included.map(|file| file.1));
                continue;
            }
            let whole = &text[bytes(value.span)];
            let (open, entries, close) = (&whole[..1], &whole[1..whole.len() - 1], &whole[whole.len() - 1..]);
            let entries = if name.text == "weights" { &weights } else { entries.trim_end() };
            let section = sections.entry(name.text).or_insert((open, String::new(), close));
            section.1 += &format!("\n        {},", entries.trim_start().trim_end_matches(','));
        }
    }
    let comment = String::from_iter(graph.split_inclusive('\n').take_while(|line| line.starts_with("//")));
    let section = |(name, (open, entries, close))| format!("    {name}: {open}{entries}\n    {close},\n");
    Ok(format!("{comment}Graph(\n    version: 1,\n{})\n", String::from_iter(sections.into_iter().map(section))))
}

impl Document {
    /// The text of a built-in graph, with another path for its model.
    pub fn built_in_text(&self, model: &str) -> Option<String> {
        let WeightsDecl::Path(path) = self.weights.get("model").filter(|_| self.is_built_in)? else { return None };
        let mut text = self.source.text.clone();
        text.replace_range(bytes(path.span), &quoted(model));
        Some(text)
    }
}
