//! Times a graph under many overrides of the planner's choices, to find better tiles for a GPU.
//!
//! ```text
//! echo 'benches/graphs/linear.ron F16 m=512 | tile=128x256x64/256 gemm.unroll=4,8 | tile=128x128x64/64x32' |
//!     cargo bench --features tuning --bench tune
//! ```
//!
//! Each line of input is a graph with its `Float`, params and `@weights=PATH`, then after each `|` a grid
//! of knobs (see `Target::knob`'s callers). A tile is rows × columns × depth, then the threads of an NV2
//! kernel, the share of one subgroup or thread, or nothing for the quad kernel. Every variant is compared with
//! the planner's own choice, which comes first. With `GRAPHRUN_SHADERS=shaders`, shaders are read from that folder.

use std::error::Error;
use std::time::Duration;

use graphrun::{Device, Graph, Session, Target, Tensors};
use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let device = Device::open()?;
    let lines: Vec<String> = std::io::stdin().lines().collect::<std::io::Result<_>>()?;
    let lines: Vec<&str> = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).collect();
    let mut warm_up = Session::new(&device, &load("benches/graphs/linear.ron F32 m=1024 n=1024 k=1024")?)?;
    // Pipelines are built and checked on every core, then timed one at a time.
    for batch in lines.chunks(16) {
        let prepared: Vec<_> = batch.par_iter().map(|line| prepare(&device, line)).collect();
        // The device has been idle meanwhile, and has slowed its clock.
        warm_up.bench(&Tensors::new(), Duration::from_millis(1500))?;
        for (line, variants) in batch.iter().zip(prepared) {
            println!("{}", line.split('|').next().unwrap_or_default());
            for (knobs, session) in variants.unwrap_or_else(|error| vec![(String::new(), Err(error))]) {
                println!("  {} {knobs}", session.and_then(time).unwrap_or_else(|error| error.to_string()));
            }
        }
    }
    Ok(())
}

fn prepare(device: &Device, line: &str) -> Result<Vec<(String, Result<Session>)>> {
    let mut parts = line.split('|');
    let graph = load(parts.next().unwrap_or_default())?;
    let inputs = Tensors::new();
    let mut planned = Session::new(device, &graph)?;
    let expected = graph.expecting(&inputs, planned.run(&inputs)?)?;
    let checked = |knobs: &str| {
        let mut session = Session::with_target(device, &graph, &tuned(device.target(), knobs)?)?;
        match expected.compare(&session.run(&inputs)?).into_iter().find(|output| !output.passes()) {
            Some(mismatch) => Err(mismatch.to_string().into()),
            None => Ok(session),
        }
    };
    let variants: Vec<String> = parts.flat_map(grid).collect();
    let variants: Vec<_> = variants.into_par_iter().map(|knobs| (knobs.clone(), checked(&knobs))).collect();
    Ok([("as planned".to_owned(), Ok(planned))].into_iter().chain(variants).collect())
}

fn load(words: &str) -> Result<Graph> {
    let mut words = words.split_whitespace();
    let mut graph = Graph::load(words.next().ok_or("a line starts with a graph")?)?;
    for word in words {
        match word.split_once('=') {
            Some((name, path)) if name.starts_with('@') => graph.set_weights(&name[1..], path)?,
            Some((name, value)) => graph.set(name, value)?,
            None => graph.set_float(word.parse()?)?,
        };
    }
    Ok(graph)
}

/// Every combination of `a=1,2 b=3,4`.
fn grid(knobs: &str) -> Vec<String> {
    let axes = knobs.split_whitespace().filter_map(|knob| knob.split_once('='));
    axes.fold(vec![String::new()], |variants, (name, values)| {
        variants
            .iter()
            .flat_map(|variant| values.split(',').map(move |value| format!("{variant}{name}={value} ")))
            .collect()
    })
}

fn tuned(mut target: Target, knobs: &str) -> Result<Target> {
    for (name, value) in knobs.split_whitespace().filter_map(|knob| knob.split_once('=')) {
        let values = value.split(['x', '/']).map(str::parse).collect::<std::result::Result<Vec<u32>, _>>()?;
        let names: &[&str] = match (name, values.len()) {
            ("tile", 4) => &["gemm.rows", "gemm.columns", "gemm.depth", "gemm.threads"],
            ("tile", _) => &["gemm.rows", "gemm.columns", "gemm.depth", "gemm.inner_rows", "gemm.inner_columns"],
            _ => &[name],
        };
        target = names.iter().zip(values).fold(target, |target, (name, value)| target.with_knob(name, value));
    }
    Ok(target)
}

/// The whole time, then each kernel's.
fn time(mut session: Session) -> Result<String> {
    let timing = session.bench(&Tensors::new(), Duration::from_millis(24))?;
    let mut kernels = indexmap::IndexMap::<String, (usize, f64)>::new();
    for (step, us) in session.plan(&Tensors::new())?.steps().iter().zip(&timing.step_us) {
        let (count, total) = kernels.entry(step.kernel().to_owned()).or_default();
        (*count, *total) = (*count + 1, *total + us);
    }
    let kernels: Vec<String> = kernels.iter().map(|(name, (count, us))| format!("{name}*{count} {us:.1}")).collect();
    Ok(format!("{:8.1} (+{:.0}) [{}]", timing.gpu_us, timing.wall_us - timing.gpu_us, kernels.join(", ")))
}
