//! Times a graph with each kernel that its problems could have, to fit the planner's ranking to a GPU.
//!
//! ```text
//! echo 'benches/graphs/linear.ron F16 m=512 | 6' | cargo bench --features tuning --bench tune
//! ```
//!
//! Each line of input is a graph with its `Float`, params and `@weights=PATH`, and after `|` how many candidates to
//! try for each problem. Every variant is compared with the planner's own choice, which comes first.
//! With `GRAPHRUN_SHADERS=shaders`, shaders are read from that folder.

use std::error::Error;
use std::time::Duration;

use graphrun::{Device, Graph, Session, Tensors};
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
            for (choice, session) in variants.unwrap_or_else(|error| vec![(String::new(), Err(error))]) {
                println!("  {} {choice}", session.and_then(time).unwrap_or_else(|error| error.to_string()));
            }
        }
    }
    Ok(())
}

fn prepare(device: &Device, line: &str) -> Result<Vec<(String, Result<Session>)>> {
    let (graph, most) = line.split_once('|').unwrap_or((line, "1"));
    let (graph, most, inputs) = (load(graph)?, most.trim().parse()?, Tensors::new());
    let mut planned = Session::new(device, &graph)?;
    let expected = graph.expecting(&inputs, planned.run(&inputs)?)?;
    let checked = |problem: &str, choice: &str| {
        let mut session = Session::with_target(device, &graph, &device.target().with_choice(problem, choice))?;
        match expected.compare(&session.run(&inputs)?).into_iter().find(|output| !output.passes()) {
            Some(mismatch) => Err(mismatch.to_string().into()),
            None => Ok(session),
        }
    };
    let mut choices = Vec::new();
    for (problem, candidates) in planned.plan(&inputs)?.candidates(&device.target()) {
        choices.extend(candidates.into_iter().take(most).skip(1).map(|choice| (problem.clone(), choice)));
    }
    let variants: Vec<_> = choices
        .par_iter()
        .map(|(problem, choice)| (format!("{problem}: {choice}"), checked(problem, choice)))
        .collect();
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
