//! Text from a language model: its tokenizer, its chat template, and the loop over a session.

mod template;
mod tokenizer;
mod vocabulary;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{Duration, Instant};

pub use tokenizer::Tokenizer;

use crate::error::{Error, ErrorKind, Result, invalid};
use crate::{DType, Device, Graph, Session, Tensor, Tensors};

/// The most tokens in one run, which bounds the memory that a prompt takes.
const PIECE: usize = 512;

/// How a [`Chat`] answers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChatOptions {
    /// The system prompt. Without one, the template may write its own.
    pub system: Option<String>,
    /// Whether a prompt is text to continue, with no template around it.
    pub raw: bool,
    /// The most tokens in one answer.
    pub max_tokens: Option<usize>,
    /// 0 takes the likeliest token. It is 0.8 by default.
    pub temperature: f64,
    /// How many of the likeliest tokens may be drawn: 40 by default, and all for 0.
    pub top_k: usize,
    /// The share of the probability that they need to cover. It is 0.95 by default.
    pub top_p: f64,
    /// Below 2⁵³. Without one, each chat draws differently.
    pub seed: Option<u64>,
    /// The tokens that the whole conversation has room for. It is 4,096 by default.
    pub context: usize,
    /// The type of activations and of the cache. It is `F16` by default.
    pub float: DType,
}

impl Default for ChatOptions {
    fn default() -> Self {
        let (system, max_tokens, seed, context, float) = (None, None, None, 4096, DType::F16);
        Self { system, raw: false, max_tokens, temperature: 0.8, top_k: 40, top_p: 0.95, seed, context, float }
    }
}

impl ChatOptions {
    fn sampler(&self) -> Result<Graph> {
        const SEEDS: u64 = 1 << 53;
        let Self { temperature, top_k, top_p, .. } = *self;
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(0) % SEEDS);
        if !(temperature == 0.0 || (1e-6..=1e6).contains(&temperature)) {
            return Err(invalid!("the temperature must be 0, or from 1e-6 to 1e6, and is {temperature}"));
        }
        if !(0.0..=1.0).contains(&top_p) {
            return Err(invalid!("top-p must be from 0 to 1, and is {top_p}"));
        }
        if seed >= SEEDS {
            return Err(invalid!("the seed must be below 2^53, and is {seed}"));
        }
        if self.raw && self.system.is_some() {
            return Err(invalid!("raw text has no place for a system prompt"));
        }
        let mut graph = Graph::parse(include_str!("../../graphs/sample.ron"))?;
        graph.set("temperature", temperature)?.set("top_k", top_k)?.set("top_p", top_p)?.set("seed", seed)?;
        graph.add_output("best");
        Ok(graph)
    }
}

/// How many tokens a part of a turn had, and how long they took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Rate {
    /// Those that the model has read.
    pub tokens: usize,
    /// By the host's clock, with any planning that they needed.
    pub time: Duration,
}

/// A conversation with a language model, whose cache stays on the device. Needs the feature `chat`.
///
/// It is an iterator over the pieces of its present answer.
///
/// ```no_run
/// use graphrun::{Chat, ChatOptions, Device};
/// let mut chat = Chat::open(&Device::open()?, "model.gguf", &ChatOptions::default())?;
/// for text in chat.send("Why is the sky blue?")? {
///     print!("{}", text?);
/// }
/// let more: String = chat.send("And on Mars?")?.collect::<Result<_, _>>()?;
/// # Ok::<(), graphrun::Error>(())
/// ```
pub struct Chat {
    model: Session,
    sampler: Session,
    tokenizer: Tokenizer,
    options: ChatOptions,
    prompts: Vec<String>,
    /// How many tokens are in the cache, and those that go there next.
    position: usize,
    unread: Vec<u32>,
    /// How many more tokens the present answer may have.
    allowance: usize,
    /// It holds the start of a character until a later token ends that.
    decoder: encoding_rs::Decoder,
    rates: [Rate; 2],
}

impl Chat {
    /// Loads the GGUF file at `path`, with the built-in graph of its architecture.
    pub fn open(device: &Device, path: impl AsRef<Path>, options: &ChatOptions) -> Result<Self> {
        let (graph, tokenizer) = (Graph::load(&path)?, Tokenizer::open(&path)?);
        Self::new(device, graph, tokenizer, options, |graph| Session::new(device, graph))
    }

    /// The same with any `graph` that has the inputs, output and `context` of the built-in ones, and a `session` for it.
    pub fn new<E: From<Error>>(
        device: &Device,
        mut graph: Graph,
        tokenizer: Tokenizer,
        options: &ChatOptions,
        session: impl FnOnce(&Graph) -> Result<Session, E>,
    ) -> Result<Self, E> {
        if options.context == 0 {
            return Err(invalid!("the context must have room for a token").into());
        }
        let sampler = Session::new(device, &options.sampler()?)?;
        let model = session(graph.set("context", options.context)?.set_float(options.float)?)?;
        let (prompts, unread, rates) = Default::default();
        let (options, decoder) = (options.clone(), encoding_rs::UTF_8.new_decoder_without_bom_handling());
        let mut chat =
            Self { model, sampler, tokenizer, options, prompts, position: 0, unread, allowance: 0, decoder, rates };
        // This loads the weights and builds the kernels for a token. The conversation then starts at 0 again.
        chat.run(&[0], 0)?;
        Ok(chat)
    }

    /// Adds a prompt to the conversation, and ends any answer that is under way. After an error, nothing has changed.
    pub fn send(&mut self, prompt: &str) -> Result<&mut Self> {
        let (prompts, vocabulary) = ([&self.prompts[..], &[prompt.to_owned()]].concat(), &self.tokenizer.vocabulary);
        let room = self.options.context - self.position;
        if prompt.len() > self.options.context.saturating_mul(vocabulary.longest_token()) {
            return Err(self.full("a prompt of that length"));
        }
        let mut tokens = match self.options.raw {
            true => self.tokenizer.encode(prompt)?,
            false => template::next_turn(&self.tokenizer, self.options.system.as_deref(), &prompts)?,
        };
        let start = vocabulary.start.filter(|_| vocabulary.adds_start && self.prompts.is_empty());
        if let Some(start) = start.filter(|start| tokens.first() != Some(start)) {
            tokens.insert(0, start);
        }
        if tokens.is_empty() {
            return Err(invalid!("the prompt is empty"));
        }
        if self.unread.len() + tokens.len() > room {
            return Err(self.full(&format!("a prompt of {} tokens", tokens.len())));
        }
        self.unread.extend(tokens);
        (self.prompts, self.rates) = (prompts, Default::default());
        self.allowance = self.options.max_tokens.unwrap_or(usize::MAX);
        self.decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        Ok(self)
    }

    /// The rate at which it read the last prompt, and that of the answer so far.
    pub fn rates(&self) -> [Rate; 2] {
        self.rates
    }

    fn full(&self, wanted: &str) -> Error {
        let (used, context) = (self.position, self.options.context);
        invalid!("the context is full: with {used} of its {context} tokens used, it has no room for {wanted}")
            .help("choose a larger context")
    }

    fn run(&mut self, tokens: &[u32], first: usize) -> Result<()> {
        let ids = Vec::from_iter(tokens.iter().map(|token| token.cast_signed()));
        let positions = Vec::from_iter((first..first + ids.len()).map(|position| position as i32));
        let inputs = Tensors::new()
            .with("ids", Tensor::from_i32(&[1, ids.len()], &ids)?)
            .with("pos", Tensor::from_i32(&[ids.len()], &positions)?);
        self.model.execute(&inputs, &[])
    }

    /// Has the model read what is unread, and draws the token after that.
    fn draw(&mut self) -> Result<u32> {
        if self.position + self.unread.len() > self.options.context {
            return Err(self.full("more of the answer"));
        }
        let (started, count) = (Instant::now(), self.unread.len());
        while !self.unread.is_empty() {
            let piece = self.unread[..PIECE.min(self.unread.len())].to_vec();
            self.run(&piece, self.position)?;
            self.position += self.unread.drain(..piece.len()).len();
        }
        let logits = self.model.device_output("logits")?;
        self.sampler.submit(&[("logits", (&logits).into())])?.wait()?;
        if !self.sampler.output("best")?.to_f32().first().is_some_and(|best| best.is_finite()) {
            let error = Error::new(ErrorKind::Failed, "the model's logits are not finite");
            return Err(error.help("if its values outgrow F16, choose BF16 or F32 as its float"));
        }
        let token = self.sampler.output("token")?.to_i32()[0].cast_unsigned();
        let rate = &mut self.rates[usize::from(self.rates[0].tokens > 0)];
        *rate = Rate { tokens: rate.tokens + count, time: rate.time + started.elapsed() };
        Ok(token)
    }

    /// The text that one more token completes, which may be none.
    fn step(&mut self) -> Result<String> {
        let (token, mut bytes) = (self.draw()?, Vec::new());
        let vocabulary = &self.tokenizer.vocabulary;
        if vocabulary.ends.contains(&token) {
            // The template will close this turn in its own way.
            self.allowance = 0;
        } else {
            self.allowance -= 1;
            self.unread.push(token);
            bytes.extend(self.tokenizer.bytes(token).into_iter().filter(|_| !vocabulary.is_silent(token)));
        }
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        _ = self.decoder.decode_to_string(&bytes, &mut text, self.allowance == 0);
        Ok(text)
    }
}

impl Iterator for Chat {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        while self.allowance > 0 {
            match self.step() {
                Ok(text) if text.is_empty() => {}
                Ok(text) => return Some(Ok(text)),
                Err(error) => {
                    self.allowance = 0;
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl std::fmt::Debug for Chat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Chat").field("options", &self.options).field("position", &self.position).finish_non_exhaustive()
    }
}
