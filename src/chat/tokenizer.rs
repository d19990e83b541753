//! The tokenizer that a GGUF file describes.

use std::collections::{HashMap, HashSet};

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::split::Split;
use tokenizers::{Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

use super::vocabulary::{Family, Kind, Vocabulary};
use crate::error::{Error, Result, invalid};

/// SentencePiece's space.
const SPACE: &str = "▁";

/// Turns text into a language model's tokens and back, as llama.cpp does. Needs the feature `chat`.
pub struct Tokenizer {
    pub(super) vocabulary: Vocabulary,
    merges: BPE,
    splits: Vec<Split>,
    /// Those that only a template may write, and those that are found in any text before it is split.
    controls: Literals,
    added: Literals,
    /// The character that stands for each byte in a byte-level vocabulary.
    alphabet: [char; 256],
}

/// Tokens that are found by their text alone.
struct Literals {
    finder: AhoCorasick,
    ids: Vec<u32>,
}

impl Literals {
    fn of(vocabulary: &Vocabulary, kind: Kind) -> Result<Self> {
        let (ids, texts): (_, Vec<_>) = vocabulary.of_kind(kind).filter(|(_, text)| !text.is_empty()).unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts).map_err(unusable)?;
        Ok(Self { finder, ids })
    }

    /// The parts of `text` between these tokens, each with the token that follows it.
    fn split<'t>(&self, text: &'t str) -> Vec<(&'t str, Option<u32>)> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in self.finder.find_iter(text) {
            parts.push((&text[start..found.start()], Some(self.ids[found.pattern()])));
            start = found.end();
        }
        parts.push((&text[start..], None));
        parts
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    invalid!("the model's tokenizer cannot be used: {cause}")
}

/// Printable bytes stand for themselves, and the others take the characters from U+0100 on.
fn byte_alphabet() -> [char; 256] {
    let mut spare = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        printable @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..) => printable.into(),
        _ => spare.next().unwrap_or_default(),
    })
}

/// SentencePiece joins any two pieces that make a token, the best token first.
fn merges_by_score(vocabulary: &Vocabulary, ids: &Vocab) -> Vec<(String, String)> {
    /// Longer tokens are added ones, and cutting them at every place would take long.
    const MAX_BYTES: usize = 256;
    let mut tokens = Vec::from_iter(vocabulary.of_kind(Kind::Normal).filter(|(_, text)| text.len() <= MAX_BYTES));
    tokens.sort_by(|a, b| vocabulary.score(b.0).total_cmp(&vocabulary.score(a.0)));
    let cuts = tokens.iter().flat_map(|(_, text)| text.char_indices().skip(1).map(|(at, _)| text.split_at(at)));
    let pairs = cuts.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right));
    pairs.map(|(left, right)| (left.to_owned(), right.to_owned())).collect()
}

fn listed_merges(vocabulary: &Vocabulary, ids: &Vocab) -> Vec<(String, String)> {
    let pair = |merge: &String| {
        let (at, _) = merge.char_indices().skip(1).find(|&(_, character)| character == ' ')?;
        let (left, right) = (merge[..at].to_owned(), merge[at + 1..].to_owned());
        let is_known = [&left, &right, &format!("{left}{right}")].into_iter().all(|text| ids.contains_key(text));
        is_known.then_some((left, right))
    };
    vocabulary.merges.iter().filter_map(pair).collect()
}

impl Tokenizer {
    /// Reads the tokenizer of the GGUF file at `path`.
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let mut vocabulary = Vocabulary::read(path.as_ref())?;
        // No merge can make a control token, since those are left out.
        let mergeable = [Kind::Normal, Kind::Added, Kind::Byte].into_iter().flat_map(|kind| vocabulary.of_kind(kind));
        let ids: Vocab = mergeable.map(|(id, text)| (text.to_owned(), id)).collect();
        let pairs = match vocabulary.family {
            Family::Scored => merges_by_score(&vocabulary, &ids),
            Family::Bytes | Family::Lines => listed_merges(&vocabulary, &ids),
        };
        vocabulary.merges = Vec::new();
        let builder = BPE::builder().vocab_and_merges(ids, pairs).ignore_merges(vocabulary.takes_whole_words);
        let merges = builder.byte_fallback(vocabulary.family != Family::Bytes).build().map_err(unusable)?;
        let split = |pattern: &String| {
            let pattern = tokenizers::pre_tokenizers::split::SplitPattern::Regex(pattern.clone());
            Split::new(pattern, tokenizers::SplitDelimiterBehavior::Isolated, false).map_err(unusable)
        };
        let splits = vocabulary.splits.iter().map(split).collect::<Result<_>>()?;
        let (controls, added) = (Literals::of(&vocabulary, Kind::Control)?, Literals::of(&vocabulary, Kind::Added)?);
        Ok(Self { vocabulary, merges, splits, controls, added, alphabet: byte_alphabet() })
    }

    /// The tokens of `text`, with none before it. Nothing in it becomes a control token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for (plain, added) in self.added.split(text) {
            if !plain.is_empty() {
                self.encode_plain(plain, &mut tokens)?;
            }
            tokens.extend(added);
        }
        Ok(tokens)
    }

    fn encode_plain(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let prefix = if self.vocabulary.adds_space { " " } else { "" };
        let mut words = PreTokenizedString::from(format!("{prefix}{text}"));
        self.splits.iter().try_for_each(|split| split.pre_tokenize(&mut words)).map_err(unusable)?;
        for (word, ..) in words.get_splits(OffsetReferential::Original, OffsetType::None) {
            let word = match self.vocabulary.family {
                Family::Bytes => word.bytes().map(|byte| self.alphabet[usize::from(byte)]).collect(),
                Family::Scored | Family::Lines => word.replace(' ', SPACE),
            };
            let is_line_breaks = self.vocabulary.family == Family::Lines && word.starts_with('\n');
            match self.merges.token_to_id(&word).filter(|_| is_line_breaks) {
                Some(whole) => tokens.push(whole),
                None => tokens.extend(self.merges.tokenize(&word).map_err(unusable)?.iter().map(|token| token.id)),
            }
        }
        Ok(())
    }

    /// The characters with which control tokens begin.
    pub(super) fn control_starts(&self) -> HashSet<char> {
        self.vocabulary.of_kind(Kind::Control).filter_map(|(_, text)| text.chars().next()).collect()
    }

    /// The tokens of what a template has written. Between control tokens, characters go back to their `originals`.
    pub(super) fn encode_with_controls(&self, text: &str, originals: &HashMap<char, char>) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for (index, (plain, control)) in self.controls.split(text).into_iter().enumerate() {
            let plain = if index > 0 && self.vocabulary.trims_after_controls { plain.trim_start() } else { plain };
            let plain =
                String::from_iter(plain.chars().map(|character| *originals.get(&character).unwrap_or(&character)));
            tokens.extend(self.encode(&plain)?.into_iter().chain(control));
        }
        Ok(tokens)
    }

    /// The bytes of a token's text, which may hold only part of a character. An unknown id has none.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        let Some((text, kind)) = self.vocabulary.tokens.get(id as usize) else { return Vec::new() };
        let byte = |character| self.alphabet.iter().position(|&letter| letter == character).map(|byte| byte as u8);
        match (kind, self.vocabulary.family) {
            (Kind::Unused, _) => Vec::new(),
            (Kind::Control | Kind::Added, _) => text.clone().into_bytes(),
            (Kind::Byte, _) => Vec::from_iter(text.get(3..5).and_then(|digits| u8::from_str_radix(digits, 16).ok())),
            (Kind::Normal, Family::Bytes) => text.chars().filter_map(byte).collect(),
            (Kind::Normal, _) => text.replace(SPACE, " ").into_bytes(),
        }
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tokenizer").field("tokens", &self.vocabulary.tokens.len()).finish_non_exhaustive()
    }
}
