//! PEFT's `adapter_config.json`.

use std::path::Path;

use regex_lite::Regex;
use serde_json::Value;

use crate::error::{Result, invalid};
use crate::io::read_json;

/// Options that make an adapter something other than a change to a weight.
const UNMERGEABLE: [&str; 8] = [
    "target_parameters",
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
    pub rank: Setting,
    alpha: Setting,
    is_rank_stabilised: bool,
    pub fan_in_fan_out: bool,
    pub modules_to_save: Vec<String>,
}

/// A number, and the patterns that override it for some modules.
#[derive(Debug)]
pub struct Setting {
    default: f64,
    patterns: Vec<(Regex, f64)>,
}

impl Setting {
    fn read(json: &Value, name: &str, patterns: &str) -> Result<Self> {
        let pattern = |(key, value): (&String, &Value)| {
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
    pub fn of(&self, module: &str) -> f64 {
        self.patterns.iter().find(|pattern| pattern.0.is_match(module)).map_or(self.default, |pattern| pattern.1)
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_json(path)?).map_err(|error| error.context(path.display()))
    }

    fn parse(json: &Value) -> Result<Self> {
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
        let saved = json["modules_to_save"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(Self {
            rank: Setting::read(json, "r", "rank_pattern")?,
            alpha: Setting::read(json, alpha, "alpha_pattern")?,
            is_rank_stabilised: is_set("use_rslora"),
            fan_in_fan_out: is_set("fan_in_fan_out"),
            modules_to_save: saved.map(str::to_owned).collect(),
        })
    }

    pub fn scale(&self, module: &str) -> f64 {
        let rank = self.rank.of(module);
        self.alpha.of(module) / if self.is_rank_stabilised { rank.sqrt() } else { rank }
    }
}
