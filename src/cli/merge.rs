//! `graphrun merge`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use graphrun::{DType, Merge, MergePlan, MergeSummary};

use super::options::DeviceArgs;
use super::output::{note, out, progress_bar};
use super::{Failure, Outcome};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Advice that the library gives, and the flags with which a user takes it.
const HINTS: [(&str, &str); 6] = [
    ("rename such keys", "rename such keys with --rename FROM=TO"),
    (", or skip them", ", or skip them with --skip PATTERN"),
    ("or vouch that", "or vouch with --trust-layout that"),
    ("or state its alpha", "or state its alpha with --alpha N"),
    ("choose a dtype", "choose a --dtype"),
    ("a finer dtype", "a finer --dtype"),
];

#[derive(clap::Args)]
pub struct MergeArgs {
    /// The checkpoint: a safetensors file, a Hugging Face model or pipeline folder, or a GGUF file
    base: PathBuf,
    /// An adapter's folder or file, and its strength (1 by default); repeat to apply several in order
    #[arg(long = "adapter", value_name = "PATH[:SCALE]", required = true, value_parser = parse_adapter)]
    adapters: Vec<(PathBuf, f64)>,
    /// The alpha of an adapter whose files have none, such as PEFT's weights without their config; with no PATH, of all
    #[arg(long = "alpha", value_name = "[PATH=]N", value_parser = parse_alpha)]
    alphas: Vec<(Option<PathBuf>, f64)>,
    /// Where to write the result, which has the format of BASE
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Store the tensors that change in this type [default: their own, or a wider one that keeps the change]
    #[arg(long, value_name = "T")]
    dtype: Option<DType>,
    /// Keep every tensor's type, even where that rounds its change away
    #[arg(long, conflicts_with = "dtype")]
    keep_dtype: bool,
    /// Apply --dtype to the other weights too
    #[arg(long, requires = "dtype")]
    convert_all: bool,
    /// Replace the text FROM by TO in the adapters' keys; repeat to apply several in order
    #[arg(long = "rename", value_name = "FROM=TO", value_parser = parse_rename)]
    renames: Vec<(String, String)>,
    /// Leave out the adapters' keys in which this regular expression finds a match; may be repeated
    #[arg(long = "skip", value_name = "PATTERN")]
    skips: Vec<String>,
    /// Vouch that a GGUF base of an unknown architecture keeps the names and row order that were trained
    #[arg(long)]
    trust_layout: bool,
    /// Match and plan everything, but write nothing; needs no GPU
    #[arg(long)]
    dry_run: bool,
    /// Print the graphs that do the merging; the summary then goes to standard error
    #[arg(long)]
    emit_graph: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

/// A colon starts a scale only where a number follows, since paths may hold colons too.
fn parse_adapter(text: &str) -> Result<(PathBuf, f64), String> {
    let split = text.rsplit_once(':').filter(|_| !Path::new(text).exists());
    match split.map(|(path, scale)| (Path::new(path), scale, scale.parse())) {
        Some((path, _, Ok(scale))) => Ok((path.into(), scale)),
        Some((path, scale, Err(_))) if path.exists() => Err(format!("the scale must be a number, not {scale:?}")),
        _ => Ok((text.into(), 1.0)),
    }
}

fn parse_alpha(text: &str) -> Result<(Option<PathBuf>, f64), String> {
    let (path, alpha) = text.rsplit_once('=').map_or((None, text), |(path, alpha)| (Some(path.into()), alpha));
    Ok((path, alpha.parse().map_err(|_| format!("the alpha must be a number, not {alpha:?}"))?))
}

fn parse_rename(text: &str) -> Result<(String, String), String> {
    let (from, to) = text.split_once('=').ok_or("a rename needs `=` between the old text and the new")?;
    Ok((from.to_owned(), to.to_owned()))
}

pub fn merge(args: MergeArgs) -> Outcome {
    let started = Instant::now();
    let mut merge = Merge::new(&args.base, &args.output);
    for (path, scale) in &args.adapters {
        merge.adapter(path, *scale);
        if let Some((_, alpha)) = args.alphas.iter().rfind(|(named, _)| named.is_none()) {
            merge.alpha(path, *alpha);
        }
    }
    for (path, alpha) in args.alphas.iter().filter_map(|(path, alpha)| Some((path.as_ref()?, *alpha))) {
        merge.alpha(path, alpha);
    }
    if let Some(dtype) = args.dtype {
        merge.dtype(dtype).convert_all(args.convert_all);
    }
    for (from, to) in &args.renames {
        merge.rename(from, to);
    }
    for pattern in &args.skips {
        merge.skip(pattern);
    }
    merge.keep_dtype(args.keep_dtype).trust_layout(args.trust_layout);
    let output = args.output.display();
    if args.dry_run {
        let plan = merge.plan().map_err(advised)?;
        print_graphs(&args, &plan);
        plan.check(&args.device.planning_target()?)?;
        report(&args, plan.summary(), &format!("dry run: {output} was not written"));
        warn(plan.summary().warnings());
        return Ok(());
    }

    // Opening a device can take longer than reading every header, so neither waits for the other.
    let (plan, opened) = thread::scope(|scope| {
        let planning = scope.spawn(|| merge.plan().map_err(advised));
        let opened = args.device.open();
        (planning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), opened)
    });
    let (plan, (device, target)) = (plan?, opened?);
    print_graphs(&args, &plan);
    // Told first, since one of them may be why the disk is about to fill.
    let early_warnings = plan.summary().warnings();
    warn(early_warnings);

    // Left to its default, Ctrl-C would end the process with the temporary files in place.
    ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Ordering::Relaxed))
        .map_err(|cause| Failure::failed(format!("cannot watch for Ctrl-C: {cause}")))?;
    let bar = progress_bar(plan.summary().bytes(), "merging");
    let summary = plan.run_with(&device, &target, |bytes| {
        bar.set_position(bytes);
        if IS_INTERRUPTED.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    bar.finish_and_clear();
    let summary = summary.map_err(advised)?;
    let seconds = started.elapsed().as_secs_f64();
    report(&args, &summary, &format!("wrote {output} in {seconds:.1} s on {}", device.name()));
    warn(summary.warnings().iter().filter(|warning| !early_warnings.contains(warning)));
    Ok(())
}

fn advised(error: graphrun::Error) -> Failure {
    let failure = Failure::from(error);
    Failure { message: with_flags(&failure.message), ..failure }
}

fn with_flags(text: &str) -> String {
    HINTS.iter().fold(text.to_owned(), |text, (advice, hint)| text.replace(advice, hint))
}

fn warn<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    warnings.into_iter().for_each(|warning| note!("warning: {}", with_flags(warning)));
}

fn print_graphs(args: &MergeArgs, plan: &MergePlan) {
    for (graph, tensors) in plan.graphs().filter(|_| args.emit_graph) {
        tensors.iter().for_each(|name| out!("// {name}"));
        out!("{}", graph.text());
    }
}

fn report(args: &MergeArgs, summary: &MergeSummary, ending: &str) {
    if args.emit_graph { note!("{summary}\n{ending}") } else { out!("{summary}\n{ending}") }
}
