//! The CPU reference and the device against PyTorch, torchvision and gguf, whose answers
//! `fixtures/make.py` recorded. The other tests trust the reference; this one checks it.

#[cfg(feature = "runtime")]
mod common;

use std::path::{Path, PathBuf};

use graphrun::{DType, Graph, Result, Tensor, TensorFile, Tensors};

struct Fixture {
    path: PathBuf,
    graph: Graph,
}

impl Fixture {
    fn all() -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = files.filter(|path| path.extension().is_some_and(|kind| kind == "ron")).collect();
        assert!(!paths.is_empty(), "there are no fixtures in {}", folder.display());
        paths.sort();
        paths.into_iter().map(|path| Self { graph: Graph::load(&path).unwrap(), path }).collect()
    }

    fn tensors(&self, side: &str) -> Tensors {
        TensorFile::open(self.path.with_extension(format!("{side}.safetensors"))).unwrap().tensors().unwrap()
    }

    /// What is wrong with each of `outputs` that misses its recorded answer.
    fn mismatches(&self, outputs: &Tensors) -> Vec<String> {
        let (answers, exact) = (self.tensors("out"), self.graph.text().contains("Compared exactly."));
        let describe = |name| Some(format!("{name}: {}", mismatch(&outputs[name], &answers[name], exact)?));
        self.graph.output_names().filter_map(describe).collect()
    }
}

/// The error allowed in a value, relative to its size plus the root mean square of its tensor.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 2e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => 0.0,
    }
}

fn mismatch(got: &Tensor, want: &Tensor, exact: bool) -> Option<String> {
    // Files give their I8 and I16 as I32.
    let dtype = if matches!(got.dtype(), DType::I8 | DType::I16) { DType::I32 } else { got.dtype() };
    if (dtype, got.shape()) != (want.dtype(), want.shape()) {
        return Some(format!("got {} {:?}, expected {} {:?}", got.dtype(), got.shape(), want.dtype(), want.shape()));
    }
    let tolerance = if exact { 0.0 } else { tolerance(want.dtype()) };
    let (got, want) = (got.to_f64(), want.to_f64());
    let squares: f64 = want.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
    let rms = (squares / want.len() as f64).sqrt();
    let agree = |got: f64, want: f64| match want.is_finite() {
        true => (got - want).abs() <= tolerance * (want.abs() + rms),
        false => got == want || (got.is_nan() && want.is_nan()),
    };
    let index = (0..want.len()).find(|&index| !agree(got[index], want[index]))?;
    Some(format!("got {} at index {index}, expected {}", got[index], want[index]))
}

/// Runs every fixture, and fails once with all that went wrong.
fn check_all(run: impl Fn(&Graph, &Tensors) -> Result<Tensors>) {
    let mut failures = Vec::new();
    for fixture in Fixture::all() {
        let problems = match run(&fixture.graph, &fixture.tensors("in")) {
            Ok(outputs) => fixture.mismatches(&outputs),
            Err(error) => vec![error.to_string()],
        };
        let file = fixture.path.file_name().unwrap().display();
        failures.extend(problems.iter().map(|problem| format!("{file}: {problem}")));
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn the_reference_gives_the_recorded_answers() {
    check_all(|graph, inputs| Ok(graph.reference(inputs)?.outputs().clone()));
}

#[cfg(feature = "runtime")]
#[test]
fn the_device_gives_the_recorded_answers() {
    let device = common::device();
    check_all(|graph, inputs| graphrun::Session::new(&device, graph)?.run(inputs));
}

#[test]
fn every_op_has_a_fixture() {
    let fixtures = Fixture::all();
    let is_used = |op: &&str| fixtures.iter().any(|fixture| fixture.graph.text().contains(&format!("\": {op}(")));
    let cases = graphrun::SelfTest::all();
    let missing: std::collections::BTreeSet<_> = cases.iter().map(|case| case.op()).filter(|op| !is_used(op)).collect();
    assert!(missing.is_empty(), "no fixture uses {missing:?}");
}
