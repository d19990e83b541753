//! `graphrun generate`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use graphrun::{Chat, ChatOptions, DType, Graph, Rate, Tokenizer};

use super::options::{SessionArgs, assignment};
use super::output::{note, out, stream};
use super::{Failure, Outcome};

#[derive(Args)]
pub struct GenerateArgs {
    /// The language model
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,
    /// What to answer. Without it, each line of standard input is a turn of a conversation
    prompt: Option<String>,
    /// The system prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens in one answer
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = ChatOptions::default().temperature)]
    temperature: f64,
    /// Draw from only so many of the likeliest tokens; 0 sets no limit
    #[arg(long, value_name = "K", default_value_t = ChatOptions::default().top_k)]
    top_k: usize,
    /// Draw from only as many as cover this share of the probability
    #[arg(long, value_name = "P", default_value_t = ChatOptions::default().top_p)]
    top_p: f64,
    /// Gives the same draws again [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The tokens that the whole conversation has room for
    #[arg(long, value_name = "N", default_value_t = ChatOptions::default().context)]
    context: usize,
    /// The type of activations and of the cache: F32, F16 or BF16
    #[arg(long, value_name = "T", default_value_t = ChatOptions::default().float)]
    float: DType,
    /// Run this graph in place of the built-in one, with the model as its weights `model`
    #[arg(long, value_name = "FILE.ron")]
    graph: Option<PathBuf>,
    /// Override a param of the graph
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    session: SessionArgs,
}

impl GenerateArgs {
    fn chat(&self) -> Result<Chat, Failure> {
        let mut graph = Graph::load(self.graph.as_ref().unwrap_or(&self.model))?;
        if self.graph.is_some() {
            graph.set_weights("model", &self.model)?;
        }
        for (name, value) in &self.set {
            if name == "context" {
                return Err(Failure::usage("generate takes the context from --context"));
            }
            graph.set(name, value)?;
        }
        let mut options = ChatOptions::default();
        (options.system, options.raw, options.max_tokens) = (self.system.clone(), self.raw, self.max_tokens);
        (options.temperature, options.top_k, options.top_p) = (self.temperature, self.top_k, self.top_p);
        (options.seed, options.context, options.float) = (self.seed, self.context, self.float);
        let (tokenizer, (device, target)) = (Tokenizer::open(&self.model)?, self.session.device.open()?);
        Chat::new(&device, graph, tokenizer, &options, |graph| self.session.session(&device, graph, &target))
    }
}

pub fn generate(args: GenerateArgs) -> Outcome {
    let mut chat = args.chat()?;
    if let Some(prompt) = &args.prompt {
        return answer(&mut chat, prompt).map(drop);
    }
    let mut lines = io::stdin().lines();
    loop {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = lines.next() else { return Ok(()) };
        let line = line.map_err(|cause| Failure::usage(format!("cannot read standard input: {cause}")))?;
        let prompt = line.trim_start_matches('\u{feff}');
        if !prompt.trim().is_empty() && !answer(&mut chat, prompt)? {
            return Ok(());
        }
    }
}

/// Prints the answer as it comes, and gives false if its reader has gone.
fn answer(chat: &mut Chat, prompt: &str) -> Result<bool, Failure> {
    for text in chat.send(prompt)? {
        if !stream(&text.inspect_err(|_| out!(""))?) {
            return Ok(false);
        }
    }
    out!("");
    let described = |Rate { tokens, time, .. }: Rate| {
        let rate = if tokens > 0 { tokens as f64 / time.as_secs_f64() } else { 0.0 };
        format!("{tokens} tokens at {rate:.1} a second")
    };
    let [prompt, answer] = chat.rates().map(described);
    note!("prompt: {prompt}; answer: {answer}");
    Ok(true)
}
