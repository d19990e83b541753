//! `graphrun plan`.

use clap::{Args, ValueEnum};

use super::Outcome;
use super::options::{DeviceArgs, GraphArgs};
use super::output::out;

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Dot,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    graph: GraphArgs,
    #[command(flatten)]
    device: DeviceArgs,
    /// How to print the plan
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn plan(args: PlanArgs) -> Outcome {
    let (graph, inputs) = args.graph.load()?;
    let plan = graph.plan_for(&args.device.planning_target()?, &inputs)?;
    match args.format {
        Format::Text => out!("{plan}"),
        Format::Json => out!("{}", plan.to_json()),
        Format::Dot => out!("{}", plan.to_dot().trim_end()),
    }
    Ok(())
}
