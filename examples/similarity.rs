//! Embeds sentences with all-MiniLM-L6-v2, and ranks them by how close they are in meaning to the first.
//!
//! ```text
//! hf download sentence-transformers/all-MiniLM-L6-v2 model.safetensors tokenizer.json --local-dir models/minilm
//! cargo run --release --example similarity -- models/minilm "A dog runs." "Taxes are due." "A puppy plays."
//! ```

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use graphrun::{Device, Graph, Session, Tensor, Tensors};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [model, sentences @ ..] if sentences.len() >= 2 => compare(Path::new(model), sentences),
        _ => Err("usage: similarity MODEL_FOLDER SENTENCE SENTENCE...".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn compare(model: &Path, sentences: &[String]) -> Result<()> {
    let inputs = tokenise(&model.join("tokenizer.json"), sentences)?;

    let mut graph = Graph::parse(include_str!("../graphs/minilm.ron"))?;
    graph.set_weights("model", model)?;
    let mut session = Session::new(&Device::open()?, &graph)?;
    let embeddings = session.run(&inputs)?["embedding"].to_f32();

    // Embeddings have length 1, so their dot product is their cosine.
    let (first, others) = embeddings.split_at(embeddings.len() / sentences.len());
    let cosine = |other: &[f32]| first.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    let mut ranked: Vec<_> = others.chunks(first.len()).map(cosine).zip(&sentences[1..]).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("{}", sentences[0]);
    for (cosine, sentence) in ranked {
        println!("{cosine:7.3}  {sentence}");
    }
    Ok(())
}

/// The graph's inputs: one row for each sentence, padded to the longest.
fn tokenise(path: &Path, sentences: &[String]) -> Result<Tensors> {
    let mut tokenizer =
        Tokenizer::from_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let rows = tokenizer.with_padding(Some(PaddingParams::default())).encode_batch(sentences.to_vec(), true)?;
    let stack = |field: fn(&Encoding) -> &[u32]| {
        let values: Vec<i32> = rows.iter().flat_map(field).map(|value| value.cast_signed()).collect();
        Tensor::from_i32(&[rows.len(), rows[0].len()], &values)
    };
    Ok(Tensors::new().with("ids", stack(Encoding::get_ids)?).with("mask", stack(Encoding::get_attention_mask)?))
}
