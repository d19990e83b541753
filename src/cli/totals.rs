//! A plan's steps added up by op and by block, for plans too long to take in step by step.

use graphrun::Step;
use indexmap::IndexMap;

use super::output::out;

/// A plan of fewer steps is its own summary.
pub const WORTHWHILE_STEPS: usize = 16;

#[derive(Default)]
struct Total {
    steps: usize,
    flops: u64,
    bytes: u64,
    us: f64,
}

/// Prints both tables, with each step's time if there are `step_us`.
pub fn print(steps: &[Step], step_us: Option<&[f64]>) {
    print_table("op", steps, step_us, |step| step.op().to_owned());
    if steps.iter().any(|step| !step.block().is_empty()) {
        let block = |step: &Step| Some(step.block()).filter(|block| !block.is_empty()).map(str::to_owned);
        print_table("block", steps, step_us, |step| block(step).unwrap_or("(outside blocks)".to_owned()));
    }
}

fn print_table(title: &str, steps: &[Step], step_us: Option<&[f64]>, key: impl Fn(&Step) -> String) {
    let mut totals = IndexMap::<String, Total>::new();
    for (index, step) in steps.iter().enumerate() {
        let total = totals.entry(key(step)).or_default();
        total.steps += 1;
        total.flops = total.flops.saturating_add(step.flops());
        total.bytes += step.bytes();
        total.us += step_us.map_or(0.0, |times| times[index]);
    }
    totals.sort_by(|_, a, _, b| b.us.total_cmp(&a.us).then(b.bytes.cmp(&a.bytes)));

    let whole_us = step_us.map(|times| times.iter().sum::<f64>().max(f64::MIN_POSITIVE));
    let time_heads = if whole_us.is_some() { format!("{:>10} {:>6} ", "µs", "share") } else { String::new() };
    out!("{time_heads}{:>6} {:>10} {:>10}  by {title}", "steps", "GFLOP", "MB");
    for (name, Total { steps, flops, bytes, us }) in totals {
        let time = whole_us.map(|whole| format!("{us:>10.1} {:>5.1}% ", 100.0 * us / whole)).unwrap_or_default();
        out!("{time}{steps:>6} {:>10.3} {:>10.2}  {}", flops as f64 / 1e9, bytes as f64 / 1e6, name.escape_debug());
    }
    out!("");
}
