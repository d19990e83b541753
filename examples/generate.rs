//! Continues a prompt with SmolLM2, drawing each token on the device, and prints how fast it went.
//!
//! ```text
//! hf download HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors tokenizer.json --local-dir models/smollm2
//! cargo run --release --example generate -- models/smollm2 "The capital of France is" 16 [F32|F16|BF16] [PARAM=VALUE]...
//! ```
//!
//! It takes the likeliest token, unless params of graphs/sample.ron say otherwise: `temperature=0.8 top_p=0.9 seed=1`.
//! One session serves the prompt and then each single token. The key-value cache is the graph's
//! state, so it stays on the device between runs.

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use graphrun::{Device, DeviceTensor, Graph, Session, Tensor, Tensors};
use tokenizers::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const END_TOKENS: [&str; 2] = ["<|endoftext|>", "<|im_end|>"];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [model, prompt, count, options @ ..] => generate(Path::new(model), prompt, count, options),
        _ => Err("usage: generate MODEL_FOLDER PROMPT TOKENS [F32|F16|BF16] [PARAM=VALUE]...".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn generate(model: &Path, prompt: &str, count: &str, options: &[String]) -> Result<()> {
    let count: usize = count.parse().map_err(|_| format!("{count:?} is not a number of tokens"))?;
    let path = model.join("tokenizer.json");
    let tokenizer = Tokenizer::from_file(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut unread = tokenizer.encode(prompt, false)?.get_ids().to_vec();
    if unread.is_empty() {
        return Err("the prompt is empty".into());
    }

    let mut graph = Graph::parse(include_str!("../graphs/smollm2.ron"))?;
    graph.set_weights("model", model)?.set("context", unread.len().saturating_add(count))?;
    let mut sampling = Graph::parse(include_str!("../graphs/sample.ron"))?;
    sampling.set("temperature", 0)?;
    for option in options {
        match option.split_once('=') {
            Some((param, value)) => sampling.set(param, value)?,
            None => graph.set_float(option.parse()?)?,
        };
    }
    let device = Device::open()?;
    let (mut session, mut sampler) = (Session::new(&device, &graph)?, Session::new(&device, &sampling)?);

    print!("{prompt}");
    // A token may hold part of a character; the stream gives text only once that is whole.
    let mut text = tokenizer.decode_stream(true);
    let (mut position, mut seconds) = (0, Vec::new());
    for _ in 0..count {
        let started = Instant::now();
        sampler.execute(&Tensors::new(), &[("logits", &next_logits(&mut session, &unread, position)?)])?;
        let token = sampler.output("token")?.to_i32()[0].cast_unsigned();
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

/// Adds `tokens` to the cache from `position` on, and gives the logits after them, which stay on the device.
fn next_logits(session: &mut Session, tokens: &[u32], position: i32) -> Result<DeviceTensor> {
    let ids: Vec<i32> = tokens.iter().map(|token| token.cast_signed()).collect();
    let positions: Vec<i32> = (position..).take(ids.len()).collect();
    let inputs = Tensors::new()
        .with("ids", Tensor::from_i32(&[1, ids.len()], &ids)?)
        .with("pos", Tensor::from_i32(&[ids.len()], &positions)?);
    session.execute(&inputs, &[])?;
    Ok(session.device_output("logits")?)
}
