//! The user's renames and skips, for adapters whose names no table has.

use regex_lite::Regex;

use super::keys::PEFT_PREFIX;
use crate::error::{Result, invalid};

pub struct Selection<'a> {
    /// Each with whether any key has matched it.
    renames: Vec<(&'a (String, String), bool)>,
    skips: Vec<(Regex, bool)>,
    pub skipped: usize,
}

impl<'a> Selection<'a> {
    pub fn new(renames: &'a [(String, String)], skips: &[String]) -> Result<Self> {
        if let Some((_, to)) = renames.iter().find(|(from, _)| from.is_empty()) {
            return Err(invalid!("the rename to {to:?} has no text to replace"));
        }
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) => Ok((regex, false)),
            Err(cause) => Err(invalid!("`{pattern}`, of the keys to skip, is not a regular expression: {cause}")),
        };
        let renames = renames.iter().map(|rename| (rename, false)).collect();
        Ok(Self { renames, skips: skips.iter().map(compile).collect::<Result<_>>()?, skipped: 0 })
    }

    /// The key after every rename, unless it is to be skipped.
    pub fn apply(&mut self, key: &str) -> Option<String> {
        let mut is_skipped = false;
        for (_, is_used) in self.skips.iter_mut().filter(|(pattern, _)| pattern.is_match(key)) {
            (*is_used, is_skipped) = (true, true);
        }
        if is_skipped {
            self.skipped += 1;
            return None;
        }
        let mut key = key.to_owned();
        for ((from, to), is_used) in &mut self.renames {
            // A rename of `model.` is not meant for the two in PEFT's prefix.
            let spares_prefix = key.starts_with(PEFT_PREFIX) && !from.starts_with("base_model");
            let (prefix, rest) = key.split_at(if spares_prefix { PEFT_PREFIX.len() } else { 0 });
            *is_used |= rest.contains(from);
            key = format!("{prefix}{}", rest.replace(from, to));
        }
        Some(key)
    }

    /// A warning for each rename or skip that did nothing.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let renames = self.renames.iter().filter(|rename| !rename.1);
        let skips = self.skips.iter().filter(|skip| !skip.1);
        renames
            .map(|((from, _), _)| format!("no key has the text {from:?}, so none was renamed for it"))
            .chain(skips.map(|(pattern, _)| format!("no key matches `{pattern}`, so none was skipped for it")))
    }
}
