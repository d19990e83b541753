//! Streams a language model's answer to a prompt.
//!
//! ```text
//! cargo run --release --example generate -- model.gguf "Why is the sky blue?"
//! ```

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use graphrun::{Chat, ChatOptions, Device};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [model, prompt] => generate(model, prompt),
        _ => Err("usage: generate MODEL.gguf PROMPT".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn generate(model: &str, prompt: &str) -> Result<(), Box<dyn Error>> {
    let mut options = ChatOptions::default();
    options.max_tokens = Some(256);
    let mut chat = Chat::open(&Device::open()?, model, &options)?;
    for text in chat.send(prompt)? {
        print!("{}", text?);
        std::io::stdout().flush()?;
    }
    println!();
    Ok(())
}
