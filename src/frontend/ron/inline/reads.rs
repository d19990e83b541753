//! Holding a body to its `must_read`, once it is inlined.

use foldhash::HashSet;
use wildmatch::WildMatch;

use super::{Inliner, Scope};
use crate::error::{Result, invalid};
use crate::frontend::ron::metadata::ParamDecl;
use crate::frontend::ron::must_read::MustRead;
use crate::frontend::ron::schema::Body;
use crate::frontend::ron::sources::WeightsSource;
use crate::frontend::ron::template::Template;
use crate::frontend::ron::weight::Prefix;

struct Pattern<'a> {
    source: &'a WeightsSource<'a>,
    names: WildMatch,
}

impl<'a> Pattern<'a> {
    fn of(template: &Template, scope: &Scope<'a>) -> Result<Self> {
        let Prefix { sources, text } = Prefix::of(&scope.params.name(template)?, scope.sources, scope.prefix.as_ref())?;
        let (source, names) = text.split_once(':').unwrap_or_default();
        Ok(Self { source: sources.get(source)?, names: WildMatch::new(names) })
    }
}

impl Inliner<'_> {
    pub(super) fn check_reads(&self, body: &Body, scope: &Scope) -> Result<()> {
        for entry in &body.must_read {
            let outcome = if entry.is_of_keys {
                let named = named_keys(body, scope)?;
                check(entry, scope, |key| named.contains(key))
            } else {
                check(entry, scope, |name| self.weights.contains_key(name) || self.const_weights.contains(name))
            };
            outcome.map_err(|error| error.at(entry.span))?;
        }
        Ok(())
    }
}

/// `is_read` is given full names, such as `model:fc.weight`.
fn check(entry: &MustRead, scope: &Scope, is_read: impl Fn(&str) -> bool) -> Result<()> {
    let exceptions = entry.exceptions.iter().map(|exception| Pattern::of(exception, scope));
    let exceptions = exceptions.collect::<Result<Vec<_>>>()?;
    for pattern in &entry.patterns {
        let Pattern { source, names: wanted } = Pattern::of(pattern, scope)?;
        let weights = source.open()?;
        let (kind, names) = if entry.is_of_keys { ("key", weights.keys()?) } else { ("tensor", weights.names()) };
        scope.params.spend(names.len() * (1 + exceptions.len()))?;
        let is_excepted = |name: &str| {
            let mut of_source = exceptions.iter().filter(|exception| exception.source.full_name == source.full_name);
            of_source.any(|exception| exception.names.matches(name))
        };
        let mut needed = names.iter().filter(|name| wanted.matches(name) && !is_excepted(name));
        if let Some(name) = needed.find(|name| !is_read(&format!("{}:{name}", source.full_name))) {
            return Err(invalid!("the graph would ignore the {kind} {name:?} of {weights}")
                .help("if the model is right without it, list it under `except` here"));
        }
    }
    Ok(())
}

/// The full name of each key that a param of `body` or its file may read, whether or not the user has overridden that.
fn named_keys(body: &Body, scope: &Scope) -> Result<HashSet<String>> {
    let mut names = HashSet::default();
    for param in scope.sources.document.body.params.values().chain(body.params.values()) {
        let ParamDecl::Metadata(metadata) = param else { continue };
        let source = &scope.sources.get(&metadata.of.text)?.full_name;
        for key in &metadata.keys {
            scope.params.spend(source.len() + key.written.text.len())?;
            let name = scope.params.key_name(key).unwrap_or_else(|_| key.written.text.clone());
            names.insert(format!("{source}:{name}"));
        }
    }
    Ok(names)
}
