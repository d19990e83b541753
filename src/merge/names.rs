//! Finding the tensor of the base that an adapter's module refers to.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::keys::Parameter;
use crate::error::{Error, Result, invalid};

const MODEL: &[&str] =
    &["", "model.diffusion_model.", "diffusion_model.", "transformer.", "unet.", "model.", "bert.", "roberta."];
const FIRST_TEXT_ENCODER: &[&str] = &[
    "",
    "text_encoder.",
    "cond_stage_model.transformer.",
    "conditioner.embedders.0.transformer.",
    "text_encoders.clip_l.transformer.",
];
const SECOND_TEXT_ENCODER: &[&str] =
    &["", "text_encoder_2.", "conditioner.embedders.1.transformer.", "text_encoders.clip_g.transformer."];
const LANGUAGE_MODEL: &[&str] = &["model.", "model.language_model.", "language_model.model."];

/// What may start a module's name in an adapter, and what may stand in its place in the base.
const PREFIXES: &[(&str, &[&str])] = &[
    ("", MODEL),
    ("model.", MODEL),
    ("model.diffusion_model.", MODEL),
    ("diffusion_model.", MODEL),
    ("transformer.", MODEL),
    ("unet.", MODEL),
    ("bert.", MODEL),
    ("roberta.", MODEL),
    ("text_encoders.clip_l.transformer.", FIRST_TEXT_ENCODER),
    ("text_encoders.clip_g.transformer.", SECOND_TEXT_ENCODER),
    ("text_encoder.", FIRST_TEXT_ENCODER),
    ("text_encoder_2.", SECOND_TEXT_ENCODER),
    ("model.language_model.", LANGUAGE_MODEL),
    ("language_model.model.", LANGUAGE_MODEL),
    ("lycoris_", MODEL),
    ("lora_unet_", MODEL),
    ("lora_transformer_", MODEL),
    ("lora_te_", FIRST_TEXT_ENCODER),
    ("lora_te1_", FIRST_TEXT_ENCODER),
    ("lora_te2_", SECOND_TEXT_ENCODER),
];

/// The base's tensors under the names that they had in training.
pub struct Names {
    /// From each such name to the one in the base's file.
    stored: IndexMap<String, String>,
    /// From a name with underscores for dots to every such name that gives it.
    flattened: HashMap<String, Vec<String>>,
}

fn flatten(name: &str) -> String {
    name.replace('.', "_")
}

impl Names {
    pub fn new(stored: IndexMap<String, String>) -> Self {
        let mut flattened = HashMap::<_, Vec<_>>::new();
        stored.keys().for_each(|name| flattened.entry(flatten(name)).or_default().push(name.clone()));
        Self { stored, flattened }
    }

    /// The stored name of a module's weight or bias, if the base has it. `key` is for messages.
    pub fn find(&self, module: &str, parameter: Parameter, key: &str) -> Result<Option<&str>> {
        let name = parameter.of(module);
        if let Some(stored) = self.stored.get(&name) {
            return Ok(Some(stored));
        }
        let mut found = BTreeSet::new();
        for (rest, wrappers) in
            PREFIXES.iter().filter_map(|(prefix, wrappers)| Some((name.strip_prefix(prefix)?, wrappers)))
        {
            for wanted in wrappers.iter().map(|wrapper| format!("{wrapper}{rest}")) {
                // A name without dots has been flattened, and cannot be split again.
                let alike = self.flattened.get(&flatten(&wanted)).into_iter().flatten();
                let fitting = alike.filter(|&known| *known == wanted || !module.contains('.'));
                found.extend(fitting.map(|known| self.stored[known].as_str()));
            }
        }
        match (found.pop_first(), found.pop_first()) {
            (Some(one), Some(other)) => Err(invalid!("{key:?} is ambiguous: it fits both {one:?} and {other:?}")),
            (only, _) => Ok(only),
        }
    }

    /// Whether the base has a weight for `module`, or for a module that holds it.
    pub fn is_within_a_layer(&self, module: &str) -> bool {
        let mut enclosing = std::iter::successors(Some(module), |inner| Some(inner.rsplit_once('.')?.0));
        enclosing.any(|module| self.stored.contains_key(&Parameter::Weight.of(module)))
    }

    /// The error for a key that [`find`](Self::find) did not match.
    pub fn unmatched(&self, module: &str, parameter: Parameter, key: &str) -> Error {
        let error = invalid!("{key:?} matches no tensor of the base");
        let is_diffusers = ["down_blocks", "mid_block", "up_blocks"].iter().any(|name| module.contains(name));
        if parameter == Parameter::Bias && matches!(self.find(module, Parameter::Weight, key), Ok(Some(_))) {
            error.note("the base has that module, but without a bias")
        } else if is_diffusers && self.stored.keys().any(|name| name.contains("input_blocks")) {
            error.help(
                "the adapter has Diffusers names and the base has the original ones; use the Diffusers checkpoint",
            )
        } else {
            error
        }
    }
}
