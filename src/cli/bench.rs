//! `graphrun bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use graphrun::{Plan, Step, Timing};
use serde_json::{Value, json};

use super::destination::check_destination;
use super::inputs::make_up_inputs;
use super::options::{GraphArgs, SessionArgs};
use super::output::out;
use super::{Outcome, totals};

#[derive(Args)]
pub struct BenchArgs {
    #[command(flatten)]
    graph: GraphArgs,
    #[command(flatten)]
    session: SessionArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print only the totals by op and by block
    #[arg(long, conflicts_with = "json")]
    summary: bool,
    /// Write the steps' times as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How long to keep replaying; the first five eighths only warm the device up
    #[arg(long, value_name = "MS", default_value_t = 1200)]
    milliseconds: u32,
}

pub fn bench(args: BenchArgs) -> Outcome {
    let (graph, mut inputs) = args.graph.load()?;
    make_up_inputs(&graph, &mut inputs)?;
    let (device, target) = args.session.device.open()?;
    args.trace.iter().try_for_each(|path| check_destination(path, &graph, &inputs))?;
    let opened = Instant::now();
    let mut session = args.session.session(&device, &graph, &target)?;
    session.plan(&inputs)?;
    let startup_ms = opened.elapsed().as_secs_f64() * 1e3;
    let transfer_ms = device.statistics().transfer_time.as_secs_f64() * 1e3;
    let timing = session.bench(&inputs, Duration::from_millis(args.milliseconds.into()))?;

    let steps = Vec::from_iter(session.stages().flat_map(Plan::steps).cloned());
    let barriers: usize = session.stages().map(Plan::barriers).sum();
    let [arena_bytes, peak_live_bytes]: [u64; 2] =
        [Plan::arena_bytes, Plan::peak_live_bytes].map(|bytes| session.stages().map(bytes).sum());
    if let Some(path) = &args.trace {
        graphrun::write_file(path, trace(device.name(), &steps, &timing))?;
    }
    if args.json {
        let report = json!({
            "device": device.name(), "target": session.stages().map(Plan::target_name).next(), "gpu_us": timing.gpu_us, "wall_us": timing.wall_us,
            "startup_ms": startup_ms, "transfer_ms": transfer_ms, "dispatches": steps.len(),
            "command_buffers": timing.command_buffers, "barriers": barriers, "runs": timing.runs,
            "arena_bytes": arena_bytes, "peak_live_bytes": peak_live_bytes,
            "steps": Vec::from_iter(steps.iter().zip(&timing.step_us).map(|(step, &us)| step_json(step, us))),
        });
        out!("{report:#}");
        return Ok(());
    }

    if !args.summary {
        print_steps(&steps, &timing.step_us);
    }
    if args.summary || steps.len() >= totals::WORTHWHILE_STEPS {
        totals::print(&steps, Some(&timing.step_us));
    }
    let (name, Timing { gpu_us, wall_us, runs, command_buffers, .. }) = (device.name(), timing);
    out!("{name}: {gpu_us:.1} µs on the device, {wall_us:.1} µs by the host's clock (medians of {runs} replays)");
    out!("dispatches {}, barriers {barriers}, command buffers {command_buffers}", steps.len());
    out!("start-up {startup_ms:.1} ms, of which making and uploading data {transfer_ms:.1} ms");
    Ok(())
}

fn print_steps(steps: &[Step], step_us: &[f64]) {
    let total: f64 = step_us.iter().sum();
    out!("{:>10} {:>6} {:>8} {:>8}  step", "µs", "share", "TFLOP/s", "GB/s");
    for (step, &us) in steps.iter().zip(step_us) {
        let (share, [tflops, gbs]) = (100.0 * us / total.max(f64::MIN_POSITIVE), rates(step, us));
        let tflops = if step.flops() == 0 { "-".to_owned() } else { format!("{tflops:.3}") };
        let (op, node, kernel) = (step.op(), step.node().escape_debug(), step.kernel());
        out!("{us:>10.1} {share:>5.1}% {tflops:>8} {gbs:>8.1}  {op} {node} ({kernel})");
    }
    out!("");
}

/// TFLOP/s and GB/s.
fn rates(step: &Step, us: f64) -> [f64; 2] {
    [step.flops() as f64 / 1e6, step.bytes() as f64 / 1e3].map(|amount| if us > 0.0 { amount / us } else { 0.0 })
}

fn step_json(step: &Step, us: f64) -> Value {
    let [tflops, gbs] = rates(step, us);
    json!({ "node": step.node(), "op": step.op(), "kernel": step.kernel(), "us": us, "tflops": tflops, "gb_per_s": gbs })
}

/// Chrome's trace format, with the steps end to end.
fn trace(device: &str, steps: &[Step], timing: &Timing) -> String {
    let mut events = vec![json!({ "ph": "M", "name": "process_name", "pid": 1, "tid": 1, "args": { "name": device } })];
    let mut start = 0.0;
    for (step, &us) in steps.iter().zip(&timing.step_us) {
        events.push(json!({ "ph": "X", "name": step.node(), "cat": step.op(), "pid": 1, "tid": 1, "ts": start, "dur": us, "args": step_json(step, us) }));
        start += us;
    }
    format!("{}\n", json!({ "traceEvents": events }))
}
