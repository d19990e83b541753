//! From a weight's name, as a body writes it, to its source and its name there.

use super::params::Params;
use super::sources::{Sources, WeightsSource};
use super::syntax::Name;
use super::template::Template;
use crate::error::{Error, Result, invalid};
use crate::tensor::Tensor;

/// A weight's name, or the start of one.
#[derive(Clone)]
pub struct Prefix<'a> {
    /// Those of the file that wrote its first word, which may be a caller of the file that writes the rest.
    pub sources: &'a Sources<'a>,
    pub text: String,
}

impl<'a> Prefix<'a> {
    /// `name` in full, as the file of `sources` writes it: a leading colon stands for the `prefix` of the call.
    pub fn of(name: &str, sources: &'a Sources<'a>, prefix: Option<&Self>) -> Result<Self> {
        match (name.strip_prefix(':'), prefix) {
            (None, _) => Ok(Self { sources, text: name.to_owned() }),
            (Some(rest), Some(Self { sources, text })) => Ok(Self { sources, text: format!("{text}{rest}") }),
            (Some(_), None) => Err(invalid!("{name:?} continues a weights prefix, but no call has set one")
                .help(r#"give the Call or Repeat a field such as weights: "model:""#)),
        }
    }
}

/// A weight's name, taken apart. Its file may not have it.
pub struct Weight<'a> {
    source: &'a WeightsSource<'a>,
    tensor: String,
}

impl<'a> Weight<'a> {
    /// The weight that `name` means: with its braces worked out, unless a stored name holds those very braces.
    pub fn find(name: &Name, params: &Params, sources: &'a Sources<'a>, prefix: Option<&Prefix<'a>>) -> Result<Self> {
        let take_apart = |Prefix { sources, text }: Prefix<'a>| {
            let (source, tensor) = text.split_once(':').unwrap_or_default();
            Ok(Self { source: sources.get(source)?, tensor: tensor.to_owned() })
        };
        let find = || {
            params.spend(16 + name.text.len())?;
            let literal = Prefix::of(&name.text, sources, prefix)?;
            if !name.text.contains('{') {
                return take_apart(literal);
            }
            let (source, tensor) = literal.text.split_once(':').unwrap_or_default();
            if let Some(source) = literal.sources.find(source)
                && source.open()?.has(tensor)
            {
                return take_apart(literal);
            }
            take_apart(Prefix::of(&params.name(&Template::parse(name)?)?, sources, prefix)?)
        };
        find().map_err(|error: Error| error.at(name.span))
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.source.open()?.has(&self.tensor))
    }

    pub fn read(&self) -> Result<Tensor> {
        self.source.open()?.tensor(&self.tensor)
    }

    pub fn full_name(&self) -> String {
        format!("{}:{}", self.source.full_name, self.tensor)
    }
}
