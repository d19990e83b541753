//! `graphrun plan`.

use clap::{Args, ValueEnum};

use super::options::{DeviceArgs, GraphArgs};
use super::output::out;
use super::{Outcome, totals};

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
    /// Print only the totals by op and by block
    #[arg(long, conflicts_with = "format")]
    summary: bool,
}

pub fn plan(args: PlanArgs) -> Outcome {
    let (graph, inputs) = args.graph.load()?;
    let plan = graph.plan_for(&args.device.planning_target()?, &inputs)?;
    match args.format {
        Format::Text => {
            let (text, summary) = (plan.to_string(), plan.summary());
            let (steps, others) = text.split_once(&format!("\n{summary}")).unwrap_or((&text, ""));
            if !args.summary {
                out!("{}\n", steps.trim_end());
            }
            if args.summary || plan.steps().len() >= totals::WORTHWHILE_STEPS {
                totals::print(plan.steps(), None);
            }
            out!("{summary}{others}");
        }
        Format::Json => out!("{}", plan.to_json()),
        Format::Dot => out!("{}", plan.to_dot().trim_end()),
    }
    Ok(())
}
