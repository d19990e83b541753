//! `graphrun FILE.ron`.

use std::path::{Path, PathBuf};

use clap::Args;
use graphrun::{Comparison, Graph, Tensor, TensorFile, Tensors};
use serde_json::json;

use super::options::{GraphArgs, SessionArgs};
use super::output::out;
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
    let output = args.output.as_deref().map(|argument| named(&graph, argument));
    // A slip in the name is found now, and not after a long run.
    let is_known = |path: &Path| {
        ["safetensors", "npz", "npy", "gguf"]
            .iter()
            .any(|known| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)))
    };
    if let Some((_, path)) = output.filter(|(_, path)| !is_known(path)) {
        return Err(Failure::usage(format!("{} must end in .safetensors, .npz, .npy or .gguf", path.display())));
    }
    let mut references = Vec::new();
    if let Some(argument) = &args.expect {
        references.push(("expect", graph.expecting(&inputs, expected(&graph, argument)?)?));
    }

    let (device, target) = args.session.device.open()?;
    let outputs = args.session.session(&device, &graph, &target)?.run(&inputs)?;
    match output {
        Some((Some(name), path)) => Tensors::new().with(name, outputs[name].clone()).save(path)?,
        Some((None, path)) => outputs.save(path)?,
        None => {}
    }
    if args.check {
        references.push(("check", graph.reference(&inputs)?));
    }
    let comparisons: Vec<(&str, Vec<Comparison>)> =
        references.iter().map(|(flag, reference)| (*flag, reference.compare(&outputs))).collect();

    if args.json {
        let summaries: Vec<_> = outputs.iter().map(|(name, tensor)| Summary::of(tensor).to_json(name)).collect();
        let mut report = json!({ "device": device.name(), "target": target.name(), "outputs": summaries });
        for (flag, comparisons) in &comparisons {
            let entry = |c: &Comparison| json!({ "name": c.name(), "passes": c.passes(), "error": c.error(), "tolerance": c.tolerance() });
            report[flag] = comparisons.iter().map(entry).collect();
        }
        out!("{report:#}");
    } else {
        outputs
            .iter()
            .filter(|_| args.output.is_none())
            .for_each(|(name, tensor)| out!("{}: {}", name.escape_debug(), Summary::of(tensor)));
        comparisons
            .iter()
            .for_each(|(flag, comparisons)| comparisons.iter().for_each(|comparison| out!("{flag} {comparison}")));
    }
    let wrong: Vec<&str> =
        comparisons.iter().flat_map(|(_, all)| all).filter(|c| !c.passes()).map(Comparison::name).collect();
    if wrong.is_empty() { Ok(()) } else { Err(Failure::failed(format!("these outputs do not match: {wrong:?}"))) }
}

/// Splits `NAME=FILE`, where that names an output.
fn named<'a>(graph: &Graph, argument: &'a Path) -> (Option<&'a str>, &'a Path) {
    let parts = argument.to_str().and_then(|text| text.split_once('='));
    let parts = parts.filter(|(name, _)| graph.output_names().any(|output| output == *name));
    parts.map_or((None, argument), |(name, path)| (Some(name), Path::new(path)))
}

fn expected(graph: &Graph, argument: &Path) -> Result<Tensors, Failure> {
    let (name, path) = named(graph, argument);
    let file = TensorFile::open(path)?;
    let (stored, outputs): (Vec<&str>, Vec<&str>) = (file.names().collect(), graph.output_names().collect());
    match (name, &stored[..], &outputs[..]) {
        (Some(name), &[only], _) | (None, &[only @ ""], &[name]) => Ok(Tensors::new().with(name, file.tensor(only)?)),
        (Some(name), ..) => Ok(Tensors::new().with(name, file.tensor(name)?)),
        (None, [""], _) => {
            Err(Failure::usage(format!("say which output {0} is, as in --expect NAME={0}", path.display())))
        }
        (None, [], _) => Err(Failure::usage(format!("{} holds no tensors to compare with", path.display()))),
        (None, ..) => Ok(file.tensors()?),
    }
}

struct Summary<'a> {
    tensor: &'a Tensor,
    /// The least and the greatest that are not NaN.
    range: Option<(f64, f64)>,
    nan_count: usize,
    first: Vec<f64>,
    has_more: bool,
}

impl<'a> Summary<'a> {
    fn of(tensor: &'a Tensor) -> Self {
        const SHOWN: usize = 8;
        let values = tensor.to_f64();
        let numbers = || values.iter().copied().filter(|value| !value.is_nan());
        let range = numbers().reduce(f64::min).zip(numbers().reduce(f64::max));
        let first = values[..values.len().min(SHOWN)].to_vec();
        Self { tensor, range, nan_count: values.len() - numbers().count(), first, has_more: values.len() > SHOWN }
    }

    fn to_json(&self, name: &str) -> serde_json::Value {
        let (dtype, (min, max)) = (self.tensor.dtype().to_string(), self.range.unzip());
        json!({ "name": name, "dtype": dtype, "shape": self.tensor.shape(), "min": min, "max": max, "nan_count": self.nan_count, "first": self.first })
    }
}

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let short = |&value: &f64| match value.abs() {
            _ if value.fract() == 0.0 && value.abs() < 1e10 => format!("{value}"),
            0.001..100_000.0 => format!("{value:.4}"),
            _ => format!("{value:.3e}"),
        };
        write!(f, "{:?}", self.tensor)?;
        self.range.iter().try_for_each(|(low, high)| write!(f, ", from {} to {}", short(low), short(high)))?;
        if self.nan_count > 0 {
            write!(f, ", {} NaN", self.nan_count)?;
        }
        write!(
            f,
            "\n  [{}{}]",
            self.first.iter().map(short).collect::<Vec<_>>().join(", "),
            if self.has_more { ", …" } else { "" }
        )
    }
}
