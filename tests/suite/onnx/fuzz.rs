//! Models with a few bytes changed, none of which may panic.
//!
//! `GRAPHRUN_FUZZ_SECONDS` makes it run for longer, and `GRAPHRUN_FUZZ_MODELS` names a folder of more models to start from.

use std::time::{Duration, Instant};

use graphrun::{DType, Graph, Target, Tensors};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::writer::{control, perceptron, positives};

const QUICK_ROUNDS: usize = 4000;

fn seeds() -> Vec<Vec<u8>> {
    let folder =
        std::env::var_os("GRAPHRUN_FUZZ_MODELS").into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let found = folder.map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    [perceptron(), positives(), control()].into_iter().chain(found).collect()
}

fn plans(path: &std::path::Path, float: DType) -> graphrun::Result<()> {
    let mut graph = Graph::load(path)?;
    for dimension in
        graph.info().inputs().iter().flat_map(|input| input.shape()).filter_map(|dimension| dimension.name())
    {
        graph.set(dimension, 3)?;
    }
    graph.set_float(float)?.plan(&Target::portable())?.to_string();
    graph.to_ron(&Tensors::new(), "model.onnx").map(drop)
}

#[test]
fn changed_models_plan_or_are_refused() {
    let duration =
        Duration::from_secs(std::env::var("GRAPHRUN_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap()));
    let (seeds, folder, start) = (seeds(), tempfile::tempdir().unwrap(), Instant::now());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[duration.as_secs() as u8; 32]);
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let (path, mut rounds, mut planned, mut panics) = (folder.path().join("model.onnx"), 0, 0, 0);
    while rounds < QUICK_ROUNDS || start.elapsed() < duration {
        let mut bytes = seeds[below(seeds.len())].clone();
        for _ in 0..1 + below(3) {
            // A value follows its tag, and most tags are small.
            let at = (0..4)
                .map(|_| below(bytes.len()))
                .find(|&at| at > 0 && bytes[at - 1] & 7 == 0)
                .unwrap_or(below(bytes.len()));
            bytes[at] = [0, 1, 2, 3, 127, 255, bytes[at].wrapping_add(1), bytes[at].wrapping_sub(1), below(256) as u8]
                [below(9)];
        }
        std::fs::write(&path, &bytes).unwrap();
        let float = [DType::F32, DType::F16][rounds % 2];
        match std::panic::catch_unwind(|| plans(&path, float)) {
            Ok(outcome) => planned += usize::from(outcome.is_ok()),
            Err(_) => panics += 1,
        }
        rounds += 1;
    }
    println!("{rounds} models, of which {planned} planned");
    assert!(panics == 0 && planned > rounds / 100, "{panics} panics, and {planned} of {rounds} planned");
}
