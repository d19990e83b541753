//! Classifies a photo with ResNet-18, and prints the five likeliest of ImageNet's classes.
//!
//! ```text
//! hf download timm/resnet18.a1_in1k model.safetensors --local-dir models/resnet18
//! cargo run --release --example classify -- models/resnet18 photo.jpg [labels.txt]
//! ```
//!
//! The labels file names one class on each line. Without it, classes are printed by number.

use std::error::Error;
use std::process::ExitCode;

use graphrun::{Device, Graph, Session, Tensor, Tensors};
use image::imageops::FilterType;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The model was evaluated on the middle 224 pixels of photos scaled to 235.
const SCALED: u32 = 235;
const SIZE: u32 = 224;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [model, photo] => classify(model, photo, None),
        [model, photo, labels] => classify(model, photo, Some(labels)),
        _ => Err("usage: classify MODEL PHOTO [LABELS]".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn classify(model: &str, photo: &str, labels: Option<&str>) -> Result<()> {
    let read = |path| std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"));
    let labels = labels.map(read).transpose()?.unwrap_or_default();
    let inputs = Tensors::new().with("image", read_photo(photo)?);

    let mut graph = Graph::parse(include_str!("../graphs/resnet18.ron"))?;
    graph.set_weights("model", model)?;
    let mut session = Session::new(&Device::open()?, &graph)?;
    let logits = session.run(&inputs)?["logits"].to_f32();

    let mut classes: Vec<usize> = (0..logits.len()).collect();
    classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let odds = |class: usize| (logits[class] - logits[classes[0]]).exp();
    let total: f32 = (0..logits.len()).map(odds).sum();
    for &class in classes.iter().take(5) {
        let label = labels.lines().nth(class).map_or_else(|| format!("class {class}"), str::to_owned);
        println!("{:5.1}%  {label}", 100.0 * odds(class) / total);
    }
    Ok(())
}

/// The middle of the photo, as a normalised `[1, 3, SIZE, SIZE]` tensor.
fn read_photo(path: &str) -> Result<Tensor> {
    let photo = image::open(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let margin = (SCALED - SIZE) / 2;
    let photo = photo.resize_to_fill(SCALED, SCALED, FilterType::CatmullRom).crop_imm(margin, margin, SIZE, SIZE);
    let pixels = photo.to_rgb32f();
    let plane =
        |channel: usize| pixels.pixels().map(move |pixel| (pixel[channel] - MEAN[channel]) / DEVIATION[channel]);
    let values: Vec<f32> = (0..3).flat_map(plane).collect();
    Ok(Tensor::from_f32(&[1, 3, SIZE as usize, SIZE as usize], &values)?)
}
