//! `graphrun FILE.ron`.

use std::path::{Path, PathBuf};

use clap::Args;
use graphrun::{Comparison, Graph, TensorFile, Tensors};
use serde_json::json;

use super::named::NamedFile;
use super::options::{GraphArgs, SessionArgs};
use super::output::out;
use super::summary::Summary;
use super::{Failure, Outcome};

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    graph: GraphArgs,
    /// Write the outputs to a .safetensors, .npz, .npy or .gguf file
    #[arg(short, long, value_name = "[NAME=]FILE")]
    output: Option<PathBuf>,
    /// Compare the outputs with the CPU reference
    #[arg(long)]
    check: bool,
    /// Compare the outputs with those in this file
    #[arg(long, value_name = "[NAME=]FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    session: SessionArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: RunArgs) -> Outcome {
    let (graph, inputs) = args.graph.load()?;
    let output = args.output.as_deref().map(|argument| named(&graph, argument)).transpose()?;
    // A slip in the name is found now, and not after a long run.
    let is_known = |path: &Path| {
        ["safetensors", "npz", "npy", "gguf"]
            .iter()
            .any(|known| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)))
    };
    if let Some(path) = output.map(|output| output.path).filter(|path| !is_known(path)) {
        return Err(Failure::usage(format!("{} must end in .safetensors, .npz, .npy or .gguf", path.display())));
    }
    let mut references = Vec::new();
    if let Some(argument) = &args.expect {
        references.push(("expect", graph.expecting(&inputs, expected(&graph, argument)?)?));
    }

    let (device, target) = args.session.device.open()?;
    let outputs = args.session.session(&device, &graph, &target)?.run(&inputs)?;
    match output {
        Some(NamedFile { name: Some(name), path }) => Tensors::new().with(name, outputs[name].clone()).save(path)?,
        Some(NamedFile { name: None, path }) => outputs.save(path)?,
        None => {}
    }
    if args.check {
        references.push(("check", graph.reference(&inputs)?));
    }
    let comparisons: Vec<(&str, Vec<Comparison>)> =
        references.iter().map(|(flag, reference)| (*flag, reference.compare(&outputs))).collect();

    if args.json {
        let summaries = outputs.iter().map(|(name, tensor)| Ok(Summary::of(tensor)?.to_json(name)));
        let summaries = summaries.collect::<graphrun::Result<Vec<_>>>()?;
        let mut report = json!({ "device": device.name(), "target": target.name(), "outputs": summaries });
        for (flag, comparisons) in &comparisons {
            let entry = |c: &Comparison| json!({ "name": c.name(), "passes": c.passes(), "error": c.error(), "tolerance": c.tolerance() });
            report[flag] = comparisons.iter().map(entry).collect();
        }
        out!("{report:#}");
    } else {
        for (name, tensor) in outputs.iter().filter(|_| args.output.is_none()) {
            out!("{}: {}", name.escape_debug(), Summary::of(tensor)?);
        }
        comparisons
            .iter()
            .for_each(|(flag, comparisons)| comparisons.iter().for_each(|comparison| out!("{flag} {comparison}")));
    }
    let wrong: Vec<&str> =
        comparisons.iter().flat_map(|(_, all)| all).filter(|c| !c.passes()).map(Comparison::name).collect();
    if wrong.is_empty() { Ok(()) } else { Err(Failure::failed(format!("these outputs do not match: {wrong:?}"))) }
}

/// A file may have `=` in its name, but a bare word before one is more likely an output's name mistyped.
fn named<'a>(graph: &Graph, argument: &'a Path) -> Result<NamedFile<'a>, Failure> {
    let outputs = Vec::from_iter(graph.output_names());
    let is_bare = |name: &str| !name.contains(std::path::is_separator) && !argument.exists();
    let named = NamedFile::parse(argument, |name| outputs.contains(&name) || is_bare(name));
    match named.name.filter(|name| !outputs.contains(name)) {
        None => Ok(named),
        Some(name) => Err(Failure::usage(format!(
            "there is no output {name:?}, only {outputs:?}; for a file of that name, write ./{}",
            argument.display()
        ))),
    }
}

fn expected(graph: &Graph, argument: &Path) -> Result<Tensors, Failure> {
    let named = named(graph, argument)?;
    let file = TensorFile::open(named.path)?;
    match named.single(&file, &Vec::from_iter(graph.output_names()), "output", "--expect")? {
        Some((name, stored)) => Ok(Tensors::new().with(name, file.tensor(stored)?)),
        None if file.names().next().is_none() => {
            Err(Failure::usage(format!("{} holds no tensors to compare with", named.path.display())))
        }
        None => Ok(file.tensors()?),
    }
}
