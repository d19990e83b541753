//! PEFT's `adapter_config.json`.

use regex_lite::Regex;
use serde_json::{Value, json};

use super::Scaling;
use crate::error::{Result, invalid};
use crate::merge::names::COMPILED;

/// Options that make an adapter something other than a change to a weight.
const UNMERGEABLE: [&str; 7] = [
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
];

/// Initialisations that rewrite the base before training, so that the adapter belongs to another base.
const REWRITING: [&str; 6] = ["pissa", "olora", "corda", "astra", "loftq", "lora_ga"];

#[derive(Debug)]
pub struct Config {
    /// Only a config in a file's header may leave this out.
    rank: Option<Setting>,
    alpha: Setting,
    is_rank_stabilised: bool,
    pub fan_in_fan_out: bool,
    pub modules_to_save: Vec<String>,
    target_parameters: Vec<String>,
}

/// A number, and the patterns that override it for some modules.
#[derive(Debug)]
struct Setting {
    default: f64,
    patterns: Vec<(Regex, f64)>,
}

impl Setting {
    fn read(json: &Value, name: &str, patterns: &str) -> Result<Self> {
        let pattern = |(key, value): (&String, &Value)| {
            // The keys of tensors have lost this word.
            let key = &key.replace(&format!(r"{COMPILED}\."), "").replace(&format!("{COMPILED}."), "");
            // Compiled alone first, since a stray bracket could pair up with those around it.
            let regex = Regex::new(key).and_then(|_| Regex::new(&format!(r"^(?:.*\.)?(?:{key})$")));
            let regex = regex.map_err(|cause| invalid!("cannot compile `{key}` in {patterns}: {cause}"))?;
            Ok((regex, value.as_f64().ok_or_else(|| invalid!("`{key}` in {patterns} must be a number, not {value}"))?))
        };
        Ok(Self {
            default: json[name].as_f64().ok_or_else(|| invalid!("{name} must be a number, not {}", json[name]))?,
            patterns: json[patterns].as_object().into_iter().flatten().map(pattern).collect::<Result<_>>()?,
        })
    }

    /// The value for a module: that of the first pattern that matches, in the file's order.
    fn of(&self, module: &str) -> f64 {
        self.patterns.iter().find(|pattern| pattern.0.is_match(module)).map_or(self.default, |pattern| pattern.1)
    }
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self> {
        let config = Self::parse_options(json)?;
        config.rank.is_some().then_some(config).ok_or_else(|| invalid!("r must be a number, not null"))
    }

    /// A config from a file's header, which may hold no more than an alpha.
    pub fn parse_embedded(mut json: Value) -> Result<Self> {
        if json["peft_type"].is_null() {
            json["peft_type"] = json!(if json["lora_alpha"].is_null() { "LOKR" } else { "LORA" });
        }
        Self::parse_options(&json)
    }

    fn parse_options(json: &Value) -> Result<Self> {
        let alpha = match json["peft_type"].as_str() {
            Some("LORA") => "lora_alpha",
            Some("LOHA" | "LOKR") => "alpha",
            _ => return Err(invalid!("peft_type is {}, and graphrun merges LORA, LOHA and LOKR", json["peft_type"])),
        };
        let is_set = |name: &str| match &json[name] {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => true,
        };
        if let Some(name) = UNMERGEABLE.into_iter().find(|name| is_set(name)) {
            return Err(invalid!("an adapter that sets {name} cannot be merged"));
        }
        let start = json["init_lora_weights"].as_str().unwrap_or_default();
        if REWRITING.iter().any(|name| start.to_lowercase().starts_with(name)) {
            let error = invalid!("init_lora_weights is {start:?}, which rewrote the base before training");
            return Err(error.help("save it as a plain LoRA, with PEFT's path_initial_model_for_weight_conversion"));
        }
        let list = |name: &str| {
            json[name].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
        };
        Ok(Self {
            rank: is_set("r").then(|| Setting::read(json, "r", "rank_pattern")).transpose()?,
            alpha: Setting::read(json, alpha, "alpha_pattern")?,
            is_rank_stabilised: is_set("use_rslora"),
            fan_in_fan_out: is_set("fan_in_fan_out"),
            modules_to_save: list("modules_to_save"),
            target_parameters: list("target_parameters"),
        })
    }

    pub fn scaling(&self, module: &str) -> Scaling {
        let (alpha, is_rank_stabilised) = (self.alpha.of(module), self.is_rank_stabilised);
        match self.rank.as_ref().map(|rank| rank.of(module)) {
            Some(rank) => Scaling::Stated { scale: scale(alpha, rank, is_rank_stabilised), rank: Some(rank) },
            None => Scaling::Alpha { default: alpha, is_rank_stabilised },
        }
    }

    /// The last word of each of the `target_parameters` that could be a parameter of `module`.
    pub fn parameters_of(&self, module: &str) -> impl Iterator<Item = &str> {
        let module = format!(".{module}");
        self.target_parameters.iter().filter_map(move |target| match target.rsplit_once('.') {
            Some((end, parameter)) => module.ends_with(&format!(".{end}")).then_some(parameter),
            None => Some(target),
        })
    }
}

pub fn scale(alpha: f64, rank: f64, is_rank_stabilised: bool) -> f64 {
    alpha / if is_rank_stabilised { rank.sqrt() } else { rank }
}
