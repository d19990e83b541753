//! Continues a prompt with SmolLM2, always taking the likeliest token, and prints how fast it went.
//!
//! ```text
//! hf download HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors tokenizer.json --local-dir models/smollm2
//! cargo run --release --example generate -- models/smollm2 "The capital of France is" 16 [F32|F16|BF16]
//! ```
//!
//! One session serves the prompt and then each single token. The key-value cache is the graph's
//! state, so it stays on the device between runs.

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use graphrun::{Device, Graph, Session, Tensor, Tensors};
use tokenizers::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const END_TOKENS: [&str; 2] = ["<|endoftext|>", "<|im_end|>"];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [model, prompt, count] => generate(Path::new(model), prompt, count, None),
        [model, prompt, count, float] => generate(Path::new(model), prompt, count, Some(float)),
        _ => Err("usage: generate MODEL_FOLDER PROMPT TOKENS [F32|F16|BF16]".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn generate(model: &Path, prompt: &str, count: &str, float: Option<&str>) -> Result<()> {
    let count: usize = count.parse().map_err(|_| format!("{count:?} is not a number of tokens"))?;
    let path = model.join("tokenizer.json");
    let tokenizer = Tokenizer::from_file(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut unread = tokenizer.encode(prompt, false)?.get_ids().to_vec();
    if unread.is_empty() {
        return Err("the prompt is empty".into());
    }

    let mut graph = Graph::parse(include_str!("../graphs/smollm2.ron"))?;
    graph.set_weights("model", model)?.set("context", unread.len().saturating_add(count))?;
    if let Some(float) = float {
        graph.set_float(float.parse()?)?;
    }
    let mut session = Session::new(&Device::open()?, &graph)?;

    print!("{prompt}");
    // A token may hold part of a character; the stream gives text only once that is whole.
    let mut text = tokenizer.decode_stream(true);
    let (mut position, mut seconds) = (0, Vec::new());
    for _ in 0..count {
        let started = Instant::now();
        let token = next_token(&mut session, &unread, position)?;
        seconds.push(started.elapsed().as_secs_f64());
        if END_TOKENS.iter().any(|end| tokenizer.token_to_id(end) == Some(token)) {
            break;
        }
        print!("{}", text.step(token)?.unwrap_or_default());
        std::io::stdout().flush()?;
        position += i32::try_from(unread.len())?;
        unread = vec![token];
    }
    println!();

    // The first two runs each meet a new shape, for which the session plans and builds pipelines.
    if let Some(steady) = seconds.get(2..).filter(|steady| !steady.is_empty()) {
        let rate = steady.len() as f64 / steady.iter().sum::<f64>();
        eprintln!("{rate:.1} tokens per second, after {:.2} s for the first two", seconds[0] + seconds[1]);
    }
    Ok(())
}

/// Adds `tokens` to the cache from `position` on, and gives the likeliest token after them.
fn next_token(session: &mut Session, tokens: &[u32], position: i32) -> Result<u32> {
    let ids: Vec<i32> = tokens.iter().map(|token| token.cast_signed()).collect();
    let positions: Vec<i32> = (position..).take(ids.len()).collect();
    let inputs = Tensors::new()
        .with("ids", Tensor::from_i32(&[1, ids.len()], &ids)?)
        .with("pos", Tensor::from_i32(&[ids.len()], &positions)?);
    let logits = session.run(&inputs)?["logits"].to_f32();
    let (token, _) = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(&b.1)).ok_or("the model has no vocabulary")?;
    Ok(token)
}
