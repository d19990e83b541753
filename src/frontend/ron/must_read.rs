//! `must_read`: the tensors and keys of its weights that a graph would be wrong to ignore.

use foldhash::HashSet;
use wildmatch::WildMatch;

use super::metadata::ParamDecl;
use super::params::Params;
use super::sources::Sources;
use super::syntax::{Name, Tree};
use super::template::Template;
use super::weight::Prefix;
use crate::error::{Result, Span, invalid};

#[derive(Debug)]
pub struct MustRead {
    /// Whether the patterns are of keys of metadata, and not of tensors.
    is_of_keys: bool,
    patterns: Vec<Template>,
    exceptions: Vec<Template>,
    span: Span,
}

/// What a body can see, once it is inlined.
pub struct Sight<'a, 'b> {
    pub params: &'b Params<'a>,
    pub sources: &'a Sources<'a>,
    pub prefix: Option<&'b Prefix<'a>>,
}

impl MustRead {
    pub fn parse(value: Tree) -> Result<Self> {
        let span = value.span;
        let mut fields = value.into_fields("an entry of must_read", &["tensors", "keys", "except"])?;
        let (tensors, keys) = (fields.list("tensors", pattern)?, fields.list("keys", pattern)?);
        if tensors.is_empty() == keys.is_empty() {
            return Err(invalid!("an entry of must_read lists either `tensors` or `keys`").at(span));
        }
        let (is_of_keys, exceptions) = (tensors.is_empty(), fields.list("except", pattern)?);
        Ok(Self { is_of_keys, patterns: if is_of_keys { keys } else { tensors }, exceptions, span })
    }

    /// Refuses a tensor that `is_read` denies, by its full name, or a key that none of the `declared` params names.
    pub fn check<'p>(
        &self,
        sight: &Sight,
        declared: impl Iterator<Item = &'p ParamDecl>,
        is_read: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let named_keys = if self.is_of_keys { named_keys(sight, declared)? } else { HashSet::default() };
        let exceptions = self.exceptions.iter().map(|exception| sight.in_full(exception));
        let exceptions = exceptions.collect::<Result<Vec<_>>>().map_err(|error| error.at(self.span))?;
        for pattern in &self.patterns {
            let pattern = sight.in_full(pattern).map_err(|error| error.at(self.span))?;
            let weights = pattern.source.open()?;
            let names = if self.is_of_keys { weights.keys()? } else { weights.names() };
            sight.params.spend(names.len() * (1 + exceptions.len()))?;
            let is_ignored = |name: &&String| {
                let full_name = format!("{}:{name}", pattern.source.full_name);
                let is_excepted = |exception: &Pattern| {
                    exception.source.full_name == pattern.source.full_name && exception.names.matches(name)
                };
                let is_used = if self.is_of_keys { named_keys.contains(&full_name) } else { is_read(&full_name) };
                !is_used && !exceptions.iter().any(is_excepted)
            };
            if let Some(name) = names.iter().filter(|name| pattern.names.matches(name)).find(is_ignored) {
                let kind = if self.is_of_keys { "key" } else { "tensor" };
                return Err(invalid!("the graph would ignore the {kind} {name:?} of {weights}")
                    .at(self.span)
                    .help("if the model is right without it, list it under `except` here"));
            }
        }
        Ok(())
    }
}

struct Pattern<'a> {
    source: &'a super::sources::WeightsSource<'a>,
    names: WildMatch,
}

impl<'a> Sight<'a, '_> {
    fn in_full(&self, pattern: &Template) -> Result<Pattern<'a>> {
        let Prefix { sources, text } = Prefix::of(&self.params.name(pattern)?, self.sources, self.prefix)?;
        let (source, names) = text.split_once(':').unwrap_or_default();
        Ok(Pattern { source: sources.get(source)?, names: WildMatch::new(names) })
    }
}

/// The full name of each key that the `declared` params may read, whether or not the user has overridden them.
fn named_keys<'p>(sight: &Sight, declared: impl Iterator<Item = &'p ParamDecl>) -> Result<HashSet<String>> {
    let mut names = HashSet::default();
    for param in declared {
        let ParamDecl::Metadata(metadata) = param else { continue };
        let source = &sight.sources.get(&metadata.of.text)?.full_name;
        for key in &metadata.keys {
            sight.params.spend(source.len() + key.written.text.len())?;
            let name = sight.params.key_name(key).unwrap_or_else(|_| key.written.text.clone());
            names.insert(format!("{source}:{name}"));
        }
    }
    Ok(names)
}

fn pattern(value: Tree) -> Result<Template> {
    let name: Name = value.into_text()?;
    if !name.is_weight() {
        return Err(invalid!(r#"a pattern starts as a weight's name does, as in "model:*""#).at(name.span));
    }
    Template::parse(&name)
}
