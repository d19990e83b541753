//! `graphrun tune`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use graphrun::{KernelTrial, Tuning};
use serde_json::json;

use super::destination::check_destination;
use super::inputs::make_up_inputs;
use super::options::{DeviceArgs, GraphArgs};
use super::output::{counting_bar, note, out};
use super::{Failure, Outcome};

#[derive(Args)]
pub struct TuneArgs {
    #[command(flatten)]
    graph: GraphArgs,
    #[command(flatten)]
    device: DeviceArgs,
    /// How long to go on trying kernels; checking the winners comes on top
    #[arg(long, value_name = "N", default_value_t = 60)]
    seconds: u32,
    /// Write the tuned profile here, for --target, and do not keep it for the device
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the time of every kernel, as JSON
    #[arg(long)]
    json: bool,
}

pub fn tune(args: TuneArgs) -> Outcome {
    let (graph, mut inputs) = args.graph.load()?;
    make_up_inputs(&graph, &mut inputs)?;
    let (device, target) = args.device.open()?;
    if args.output.is_none() && target != device.target() {
        return Err(Failure::usage("later runs would not have this target, so name a file for its profile with -o"));
    }
    args.output.iter().try_for_each(|path| check_destination(path, &graph, &inputs))?;
    let (bar, budget) = (counting_bar("trying kernels"), Duration::from_secs(args.seconds.into()));
    let tuning = device.tune(&graph, &target, &inputs, budget, |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    let tuning = tuning?;

    for KernelTrial { problem, kernel, .. } in tuning.trials.iter().filter(|trial| trial.is_wrong) {
        note!("warning: {kernel} gave wrong values for {problem}, and is left out; please report this");
    }
    let profile = match args.output {
        Some(path) => graphrun::write_file(&path, tuning.target.to_ron()).map(|()| Some(path))?,
        None if tuning.after_us < tuning.before_us => Some(device.keep_tuning(&tuning.target)?),
        None => None,
    };
    if args.json {
        let trial = |trial: &KernelTrial| {
            let KernelTrial { problem, kernel, us, is_chosen, is_wrong, .. } = trial;
            json!({ "problem": problem, "key": trial.key(), "kernel": kernel, "us": us, "chosen": is_chosen, "wrong": is_wrong })
        };
        let report = json!({
            "device": device.name(), "before_us": tuning.before_us, "after_us": tuning.after_us, "untried": tuning.untried,
            "profile": profile.map(|path| path.display().to_string()), "trials": Vec::from_iter(tuning.trials.iter().map(trial)),
        });
        out!("{report:#}");
        return Ok(());
    }
    print_gains(device.name(), &tuning);
    profile.inspect(|path| out!("the table is in {}", path.display()));
    Ok(())
}

fn print_gains(device: &str, Tuning { trials, before_us, after_us, untried, .. }: &Tuning) {
    for winner in trials.iter().filter(|trial| trial.is_chosen) {
        let first = trials.iter().find(|trial| trial.problem == winner.problem).unwrap_or(winner);
        if first.kernel == winner.kernel {
            continue;
        }
        out!("{}\n{:>12.1} µs  {}\n{:>12.1} µs  {}", winner.problem, first.us, first.kernel, winner.us, winner.kernel);
    }
    if after_us < before_us {
        out!("{device}: {before_us:.1} µs as planned, {after_us:.1} µs tuned, after {} trials", trials.len());
    } else {
        out!("{device}: {before_us:.1} µs as planned, and none of {} trials made it faster", trials.len());
    }
    if *untried > 0 {
        note!("note: there was no time for {untried} more; --seconds allows longer");
    }
}
