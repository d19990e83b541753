//! `graphrun FILE.ron`.

use std::path::PathBuf;

use clap::Args;
use graphrun::{Comparison, Tensor, TensorFile};
use serde_json::json;

use super::options::{GraphArgs, SessionArgs};
use super::output::out;
use super::{Failure, Outcome};

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    graph: GraphArgs,
    /// Write the outputs to a .safetensors, .npz, .npy or .gguf file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compare the outputs with the CPU reference
    #[arg(long)]
    check: bool,
    /// Compare the outputs with those in this file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    session: SessionArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: RunArgs) -> Outcome {
    let (graph, inputs) = args.graph.load()?;
    // `-o NAME=x.npy` picks one output, as `-i` names one input.
    let picked = args
        .output
        .as_ref()
        .and_then(|path| path.to_str()?.split_once('='))
        .filter(|(name, _)| graph.output_names().any(|output| output == *name));
    let mut references = Vec::new();
    if let Some(path) = &args.expect {
        let (expected, first) = (TensorFile::open(path)?.tensors()?, graph.output_names().next().unwrap_or_default());
        if expected.is_empty() {
            return Err(Failure::usage(format!("{} holds no tensors to compare with", path.display())));
        }
        let named = expected.iter().map(|(name, tensor)| (if name.is_empty() { first } else { name }, tensor.clone()));
        references.push(("expect", graph.expecting(&inputs, named.collect())?));
    }

    let (device, target) = args.session.device.open()?;
    let outputs = args.session.session(&device, &graph, &target)?.run(&inputs)?;
    match (picked, &args.output) {
        (Some((name, path)), _) => graphrun::Tensors::new().with(name, outputs[name].clone()).save(path)?,
        (None, Some(path)) => outputs.save(path)?,
        (None, None) => {}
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
