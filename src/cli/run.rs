//! `graphrun FILE.ron`.

use std::path::{Path, PathBuf};

use clap::Args;
use graphrun::{Comparison, Graph, TensorFile, Tensors};
use serde_json::{Value, json};

use super::destination::check_destination;
use super::named::{NamedFile, has_extension};
use super::options::{GraphArgs, SessionArgs, print_warnings};
use super::output::{self, out};
use super::state::StateFile;
use super::summary::Summary;
use super::{Failure, Outcome, pictures};
use crate::watch;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    graph: GraphArgs,
    /// Write the outputs, or the tensor at the path NAME, to a .safetensors, .npz, .npy, .gguf or .png file
    #[arg(short, long, value_name = "[NAME=]FILE")]
    output: Option<PathBuf>,
    /// Start from the state in this .safetensors or .gguf file if it exists, and keep the new state there
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Judge every step against the CPU reference, and find where NaN or infinity comes from
    #[arg(long)]
    check: bool,
    /// Compare outputs, or any other tensors, with those in this file
    #[arg(long, value_name = "[NAME=]FILE")]
    expect: Option<PathBuf>,
    /// For --expect: the error allowed in proportion to each value
    #[arg(long, requires = "expect")]
    rtol: Option<f64>,
    /// For --expect: the error allowed on top of that
    #[arg(long, requires = "expect")]
    atol: Option<f64>,
    #[command(flatten)]
    session: SessionArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// The verdicts of one flag.
type Verdicts = (&'static str, Vec<Comparison>);

pub fn run(args: RunArgs) -> Outcome {
    let (mut graph, inputs) = args.graph.load_quietly()?;
    let output = args.output.as_deref().map(|argument| named(&graph, argument));
    let shown: Vec<String> = match output.and_then(|output| output.name) {
        Some(name) => vec![name.to_owned()],
        None => graph.output_names().map(str::to_owned).collect(),
    };
    // A typo in the name is found now, and not after a long run.
    output.iter().try_for_each(|output| check_extension(output.path))?;
    let expected = args.expect.as_deref().map(|argument| expected(&graph, argument)).transpose()?;
    for name in shown.iter().map(String::as_str).chain(expected.iter().flat_map(Tensors::iter).map(|entry| entry.0)) {
        graph.add_output(name);
    }
    print_warnings(&graph);
    let expected = expected.map(|tensors| graph.expecting(&inputs, tensors)?.with_tolerance(args.rtol, args.atol));
    let expected = expected.transpose()?;
    if let Some(picture) = output.filter(|output| has_extension(output.path, &["png"])) {
        pictures::check_outputs(&graph.info_for(&inputs), &shown, picture.path)?;
    }
    let output_path = output.map(|output| output.path);
    let state = args.state.as_deref().map(|path| StateFile::open(path, &graph, &inputs, output_path)).transpose()?;

    let (device, target) = args.session.device.open()?;
    output.iter().try_for_each(|output| check_destination(output.path, &graph, &inputs))?;
    let mut session = args.session.session(&device, &graph, &target)?;
    if let Some(state) = &state {
        state.restore(&mut session, &inputs)?;
    }
    let checked =
        if args.check { Some(session.check(&inputs)?) } else { session.execute(&inputs, &[]).map(|()| None)? };
    let all =
        graph.output_names().map(|name| Ok((name, session.output(name)?))).collect::<graphrun::Result<Tensors>>()?;
    let outputs: Tensors = shown.iter().map(|name| (name, all[name].clone())).collect();
    let verdicts = [("expect", expected.map(|expected| expected.compare(&all))), ("check", checked)];
    let verdicts: Vec<Verdicts> = verdicts.into_iter().filter_map(|(flag, verdicts)| Some((flag, verdicts?))).collect();
    watch::check_unchanged()?;
    match output {
        Some(picture) if has_extension(picture.path, &["png"]) => pictures::write(&all[&shown[0]], picture.path)?,
        Some(output) => outputs.save(output.path)?,
        None => {}
    }

    if args.json {
        print_json(json!({ "device": device.name(), "target": target.name() }), &all, &verdicts)?;
    } else {
        for (name, tensor) in outputs.iter().filter(|_| output.is_none()) {
            out!("{}: {}", name.escape_debug(), Summary::of(tensor)?);
        }
        for (flag, comparisons) in &verdicts {
            comparisons.iter().for_each(|comparison| out!("{flag} {comparison}"));
        }
    }
    conclude(&verdicts)?;
    // The state moves on last, so that a run that fails in any way can be repeated.
    output::finish()?;
    state.map_or(Ok(()), |state| state.save(&mut session))
}

fn print_json(mut report: Value, outputs: &Tensors, verdicts: &[Verdicts]) -> Outcome {
    let summaries = outputs.iter().map(|(name, tensor)| Ok(Summary::of(tensor)?.to_json(name)));
    report["outputs"] = summaries.collect::<graphrun::Result<Value>>()?;
    let entry = |verdict: &Comparison| {
        json!({
            "name": verdict.name(), "passes": verdict.passes(), "error": verdict.error(),
            "tolerance": verdict.tolerance(), "node": verdict.node(), "matches": verdict.matches(),
        })
    };
    for (flag, comparisons) in verdicts {
        report[flag] = comparisons.iter().map(entry).collect();
    }
    out!("{report:#}");
    Ok(())
}

fn conclude(verdicts: &[Verdicts]) -> Outcome {
    let complaint = |(flag, comparisons): &Verdicts| {
        let first = comparisons.iter().find(|comparison| !comparison.passes())?;
        Some(match first.node() {
            Some(node) if first.matches() => format!("--{flag}: NaN or infinity first appears in {node:?}"),
            Some(node) => format!("--{flag}: the first node that does not match the reference is {node:?}"),
            None => format!("--{flag}: the first tensor that does not match is {:?}", first.name()),
        })
    };
    let complaints: Vec<String> = verdicts.iter().filter_map(complaint).collect();
    if complaints.is_empty() { Ok(()) } else { Err(Failure::failed(complaints.join("; "))) }
}

fn check_extension(path: &Path) -> Outcome {
    match has_extension(path, &["safetensors", "npz", "npy", "gguf", "png"]) {
        true => Ok(()),
        false => Err(Failure::usage(format!("{} must end in .safetensors, .npz, .npy, .gguf or .png", path.display()))),
    }
}

/// A file may have `=` in its name, but a word before one that is no folder's path more likely names a tensor.
fn named<'a>(graph: &Graph, argument: &'a Path) -> NamedFile<'a> {
    let is_in_folder = |name: &str| Path::new(name).parent().is_some_and(Path::is_dir);
    NamedFile::parse(argument, |name| {
        graph.output_names().any(|output| output == name) || !(is_in_folder(name) || argument.exists())
    })
}

fn expected(graph: &Graph, argument: &Path) -> Result<Tensors, Failure> {
    let named = named(graph, argument);
    let file = TensorFile::open(named.path)?;
    match named.single(&file, &Vec::from_iter(graph.output_names()), "output", "--expect")? {
        Some((name, stored)) => Ok(Tensors::new().with(name, file.tensor(stored)?)),
        None if file.names().next().is_none() => {
            Err(Failure::usage(format!("{} holds no tensors to compare with", named.path.display())))
        }
        None => Ok(file.tensors()?),
    }
}
