//! What an adapter says about its scale outside its tensors: in a config beside it, or in its file's header.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::Scaling;
use super::peft::Config;
use crate::error::{Result, invalid};
use crate::io::{gguf, json};

const DIFFUSERS_KEY: &str = "lora_adapter_metadata";

pub enum Settings {
    /// Only `alpha` tensors give scales.
    None,
    /// A config for each component of a pipeline. One with an empty name is for all.
    Peft(IndexMap<String, Config>),
    Mlx {
        scale: f64,
    },
    /// llama.cpp's form, which has the names and the row order of a GGUF base.
    Gguf {
        architecture: Option<String>,
        alpha: f64,
    },
}

impl Settings {
    /// From the `adapter_config.json` of PEFT or of mlx-lm.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_config(&json::read(path)?).map_err(|error| error.context(path.display()))
    }

    fn from_config(json: &Value) -> Result<Self> {
        if !json["peft_type"].is_null() || json["lora_parameters"].is_null() {
            return Ok(Self::Peft([(String::new(), Config::parse(json)?)].into()));
        }
        if let Some(kind) = json["fine_tune_type"].as_str().filter(|kind| !["lora", "dora"].contains(kind)) {
            return Err(invalid!("fine_tune_type is {kind:?}, and graphrun merges lora and dora"));
        }
        let scale = &json["lora_parameters"]["scale"];
        Ok(Self::Mlx { scale: scale.as_f64().ok_or_else(|| invalid!("scale must be a number, not {scale}"))? })
    }

    /// From a safetensors file's `__metadata__`, whose values are all strings.
    pub fn from_metadata(metadata: &Value) -> Result<Self> {
        let mut components = IndexMap::<_, Value>::new();
        if let Some(text) = metadata[DIFFUSERS_KEY].as_str() {
            let Ok(Value::Object(options)) = json::parse(text) else {
                return Err(invalid!("the {DIFFUSERS_KEY} in its header is not a JSON object"));
            };
            for (key, value) in options {
                let (component, option) = key.rsplit_once('.').unwrap_or(("", &key));
                components.entry(component.to_owned()).or_default()[option] = value;
            }
            components.retain(|_, options| !options["lora_alpha"].is_null() || !options["alpha"].is_null());
        }
        if let Some(alpha) = metadata["lora_alpha"].as_str().filter(|_| components.is_empty()) {
            let alpha: f64 = alpha.trim().parse().map_err(|_| invalid!("the lora_alpha in its header is {alpha:?}"))?;
            let is_rank_stabilised =
                metadata["use_rslora"].as_str().is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
            components.insert(String::new(), json!({ "lora_alpha": alpha, "use_rslora": is_rank_stabilised }));
        }
        if components.is_empty() {
            return Ok(Self::None);
        }
        let config = |(component, options)| Ok((component, Config::parse_embedded(options)?));
        let configs = components.into_iter().map(config).collect::<Result<_>>();
        configs.map(Self::Peft).map_err(|error| error.context("in its header's metadata"))
    }

    pub fn from_gguf(metadata: &gguf::Metadata) -> Result<Self> {
        if let Some(kind) = metadata.string("adapter.type").filter(|&kind| kind != "lora") {
            return Err(invalid!("its adapter.type is {kind:?}, and graphrun merges lora"));
        }
        if metadata.has("adapter.alora.invocation_tokens") {
            return Err(invalid!("an adapter that sets adapter.alora.invocation_tokens cannot be merged"));
        }
        let architecture = metadata.string("general.architecture").map(str::to_owned);
        Ok(Self::Gguf { architecture, alpha: metadata.number("adapter.lora.alpha").unwrap_or(0.0) })
    }

    /// The PEFT config that governs `module`, and the module's path as that config knows it.
    pub fn config<'a>(&self, module: &'a str) -> Option<(&Config, &'a str)> {
        let Self::Peft(configs) = self else { return None };
        if let Some((component, path)) = module.split_once('.')
            && let Some(config) = configs.get(component)
        {
            return Some((config, path));
        }
        // A tool that renames the keys for ComfyUI may leave the metadata as it was.
        let is_text_encoder = ["text_encoder", "lora_te"].iter().any(|prefix| module.starts_with(prefix));
        let denoiser = || configs.get("transformer").or(configs.get("unet")).filter(|_| !is_text_encoder);
        Some((configs.get("").or_else(denoiser)?, module))
    }

    pub fn scaling(&self, module: &str) -> Scaling {
        match (self, self.config(module)) {
            (_, Some((config, path))) => config.scaling(path),
            (&Self::Mlx { scale }, _) => Scaling::Stated { scale, rank: None },
            (&Self::Gguf { alpha, .. }, _) => Scaling::Alpha { default: alpha, is_rank_stabilised: false },
            _ => Scaling::Alpha { default: 0.0, is_rank_stabilised: false },
        }
    }
}
