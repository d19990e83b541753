//! The tokens that a model's chat template puts around what a user has typed.

use std::collections::{HashMap, HashSet};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use super::tokenizer::Tokenizer;
use crate::error::{Result, invalid};

/// A template pays for its steps and for the memory that it takes.
const FUEL: u64 = 2_000_000;
/// Stands for an earlier answer, whose tokens are in the cache as the model gave them. It is no character of any text.
const ANSWER: char = '\u{fdd0}';

/// The tokens that go after the last answer, for the last of `prompts`. The first prompt's begin the conversation.
pub fn next_turn(tokenizer: &Tokenizer, system: Option<&str>, prompts: &[String]) -> Result<Vec<u32>> {
    // While the template runs, no text of the user's has a character with which a control token could begin.
    let typed: HashSet<char> =
        system.into_iter().chain(prompts.iter().map(String::as_str)).flat_map(str::chars).collect();
    let unused = ('\u{f0000}'..=char::MAX).filter(|character| !typed.contains(character));
    let guarded = tokenizer.control_starts().into_iter().chain([ANSWER]).collect::<HashSet<_>>();
    let disguises: HashMap<char, char> = guarded.iter().copied().zip(unused).collect();
    if disguises.len() < guarded.len() {
        return Err(invalid!("the text has too many characters for private use"));
    }
    let message = |role: &str, text: &str| {
        let content = String::from_iter(text.chars().map(|character| *disguises.get(&character).unwrap_or(&character)));
        context! { role, content }
    };
    let mut messages = Vec::from_iter(system.map(|system| message("system", system)));
    for (turn, prompt) in prompts.iter().enumerate() {
        if turn > 0 {
            messages.push(context! { role => "assistant", content => ANSWER.to_string() });
        }
        messages.push(message("user", prompt));
    }

    let written = render(tokenizer, messages)?;
    let new = match written.rsplit_once(ANSWER) {
        Some((_, new)) => new,
        None if prompts.len() == 1 => &written,
        None => return Err(invalid!("the model's chat template leaves out earlier answers")),
    };
    tokenizer
        .encode_with_controls(new, &disguises.into_iter().map(|(original, disguise)| (disguise, original)).collect())
}

fn render(tokenizer: &Tokenizer, messages: Vec<Value>) -> Result<String> {
    let vocabulary = &tokenizer.vocabulary;
    let missing = || invalid!("the model has no chat template").help("it can continue raw text");
    let template = vocabulary.template.as_deref().ok_or_else(missing)?;
    let failed = |cause: minijinja::Error| invalid!("the model's chat template failed: {cause}");

    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<(), minijinja::Error> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let now = jiff::fmt::strtime::format(format, jiff::Timestamp::now());
        now.map_err(|cause| minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string()))
    });
    let (bos_token, eos_token) = (vocabulary.text(vocabulary.start), vocabulary.text(vocabulary.end));
    environment
        .render_str(template, context! { messages, bos_token, eos_token, add_generation_prompt => true })
        .map_err(failed)
}
