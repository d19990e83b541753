//! `graphrun info`.

mod graph;
mod tensors;

use clap::Args;

use super::named::has_extension;
use super::options::GraphArgs;
use super::output::out;
use super::{Failure, Outcome};

#[derive(Args)]
#[command(mut_arg("file", |file| file.value_name("FILE").help("A .ron graph, an .onnx model, a tensor file or a model folder")))]
pub struct InfoArgs {
    #[command(flatten)]
    graph: GraphArgs,
    /// Print it as JSON, with nothing cut short
    #[arg(long)]
    json: bool,
}

pub fn info(args: InfoArgs) -> Outcome {
    let path = args.graph.file();
    if has_extension(path, &["ron", "onnx"]) || (has_extension(path, &["gguf"]) && args.graph.has_flags()) {
        let (graph, inputs) = args.graph.load()?;
        return graph::print(&graph.info_for(&inputs), args.json);
    }
    if args.graph.has_flags() {
        let flags = "-i, --weights, --set and --float";
        return Err(Failure::usage(format!("{flags} are for a .ron graph, and not for {}", path.display())));
    }
    tensors::print(&graphrun::TensorFile::open(path)?, args.json)
}

/// Prints a title, and under it each name with its description. A section of no rows is left out.
fn section(title: &str, rows: impl Iterator<Item = (impl AsRef<str>, String)>) {
    /// One long name does not push every description aside.
    const MAX_NAME_WIDTH: usize = 60;
    let rows: Vec<(String, String)> =
        rows.map(|(name, rest)| (name.as_ref().escape_debug().to_string(), rest)).collect();
    let Some(width) = rows.iter().map(|(name, _)| name.chars().count().min(MAX_NAME_WIDTH)).max() else { return };
    out!("{title}");
    for (name, description) in rows {
        out!("  {name:width$}  {description}");
    }
}

/// A number as a graph file could give it, with an exponent if it would otherwise be long.
fn number(value: f64) -> String {
    if is_integer(value) { format!("{value}") } else { format!("{value:?}") }
}

fn is_integer(value: f64) -> bool {
    value.fract() == 0.0 && value.abs() <= (1u64 << 53) as f64
}
