//! Reading an adapter's tensors, and grouping them by module.

mod alpha;
pub mod experts;
pub mod keys;
mod layouts;
pub mod module;
pub mod peft;
pub mod selection;
pub mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::element::ElementType;
use super::factor::Factor;
use crate::error::{Error, Result, invalid};
use crate::io::{Entry, TensorFile, gguf, safetensors};
use crate::limits;
use crate::tensor::{DType, MappedFile, Tensor};
use keys::Part;
use module::Module;
use selection::Selection;
use settings::Settings;

pub const ADAPTER_CONFIG: &str = "adapter_config.json";
const PEFT_WEIGHTS: &str = "adapter_model.safetensors";
/// mlx-lm's checkpoints have the number of a step before this.
const MLX_WEIGHTS: &str = "adapters.safetensors";
const DIFFUSERS_WEIGHTS: &str = "pytorch_lora_weights.safetensors";

/// The way out of every error about a key that has no place.
pub const RENAME_OR_SKIP: &str =
    "check that the adapter was trained on this model; if so, rename such keys, or skip them";

pub struct Adapter {
    pub path: PathBuf,
    /// Those that hold its tensors: more than one if it is a split GGUF file.
    pub files: BTreeSet<PathBuf>,
    /// The user's scale.
    pub strength: f64,
    pub settings: Settings,
    pub modules: Vec<Module>,
    /// Whether the user stated an alpha that none of its modules needs.
    pub ignores_stated_alpha: bool,
}

/// What multiplies one module's delta.
#[derive(Clone, Copy)]
pub enum Scaling {
    /// Its own alpha, or else this one, over its rank.
    Alpha { default: f64, is_rank_stabilised: bool },
    /// A config's scale, and the rank that the module must have for it.
    Stated { scale: f64, rank: Option<f64> },
}

impl Adapter {
    pub fn open(path: &Path, strength: f64, stated_alpha: Option<f64>, selection: &mut Selection) -> Result<Self> {
        if !(strength as f32).is_finite() {
            return Err(invalid!("the scale of {} is {strength}, and must be a finite f32", path.display()));
        }
        let (weights, config) = locate(path)?;
        let (file, config) = (TensorFile::open(&weights)?, config.as_deref().map(Settings::read).transpose()?);
        let read = || {
            let modules = group(&file, selection)?;
            let settings = config.map_or_else(|| header_settings(&weights, &modules), Ok)?;
            let modules = modules.into_iter().map(|module| layouts::in_peft_layout(module, &settings));
            let mut modules = modules.collect::<Result<Vec<_>>>()?.concat();
            let ignores_stated_alpha =
                !alpha::fill_in(&mut modules, &settings, stated_alpha)? && stated_alpha.is_some();
            let files = file.entries.values().map(|entry| entry.file.path().to_owned()).collect();
            Ok(Self { path: path.to_owned(), files, strength, settings, modules, ignores_stated_alpha })
        };
        read().map_err(|error: Error| error.context(path.display()))
    }
}

/// The file of tensors, and the config that goes with it.
fn locate(path: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
    if !path.is_dir() {
        let is_from_a_folder = path.ends_with(PEFT_WEIGHTS) || path.to_string_lossy().ends_with(MLX_WEIGHTS);
        let config = Some(path.with_file_name(ADAPTER_CONFIG));
        return Ok((path.to_owned(), config.filter(|config| is_from_a_folder && config.exists())));
    }
    let config = path.join(ADAPTER_CONFIG);
    if config.exists() {
        // Opening the pickle gives the message that says why it is refused.
        let candidates = [PEFT_WEIGHTS, MLX_WEIGHTS, "adapter_model.bin"].map(|name| path.join(name));
        let weights = candidates.iter().find(|file| file.exists()).unwrap_or(&candidates[0]);
        return Ok((weights.clone(), Some(config)));
    }
    if path.join(DIFFUSERS_WEIGHTS).exists() {
        return Ok((path.join(DIFFUSERS_WEIGHTS), None));
    }
    let error = Error::reading(path, format_args!("the folder has no {ADAPTER_CONFIG}"));
    Err(error.help("give a folder that PEFT, Diffusers or mlx-lm saved, or the path of an adapter's file"))
}

fn header_settings(weights: &Path, modules: &[Module]) -> Result<Settings> {
    let file = Arc::new(MappedFile::open(weights)?);
    if file.bytes().starts_with(b"GGUF") {
        let metadata = gguf::read(&file)?.metadata;
        let is_converted = metadata.has("adapter.type") || modules.iter().any(|module| module.has(Part::LowerA));
        return if is_converted { Settings::from_gguf(&metadata) } else { Ok(Settings::None) };
    }
    let metadata = safetensors::read(&file).ok().and_then(|header| header.metadata);
    metadata.map_or(Ok(Settings::None), |metadata| Settings::from_metadata(&metadata))
}

fn group(file: &TensorFile, selection: &mut Selection) -> Result<Vec<Module>> {
    if file.entries.is_empty() {
        return Err(invalid!("it holds no tensors"));
    }
    let mut modules = IndexMap::<String, Module>::new();
    for (key, entry) in &file.entries {
        let Some(renamed) = selection.apply(key).map(|renamed| keys::respelled(&renamed)) else { continue };
        if key.len().max(renamed.len()) > limits::NAME_BYTES {
            let limit = limits::NAME_BYTES;
            return Err(invalid!("the key that starts \"{key:.60}\" is longer than the limit of {limit} bytes"));
        }
        let unknown = || invalid!("{key:?} ends in no suffix that graphrun knows").help(RENAME_OR_SKIP);
        let (name, part) = keys::split(&renamed).ok_or_else(unknown)?;
        let tensor = as_floats(entry, part).map_err(|error| error.context(format_args!("cannot read {key:?}")))?;
        let new = || {
            let as_trained = keys::respelled(key);
            Module::new(name, keys::split(&as_trained).map_or(name, |(trained, _)| trained))
        };
        modules.entry(name.to_owned()).or_insert_with(new).insert(part, Factor::new(key, tensor)?)?;
    }
    Ok(modules.into_values().collect())
}

/// A tensor in a type from which rows and columns can be picked.
fn as_floats(entry: &Entry, part: Part) -> Result<Tensor> {
    if let Some(ElementType::Fp8(format)) = ElementType::of(&entry.stored) {
        let values = format.decode(&entry.file.bytes()[entry.range.clone()]);
        // BF16 holds every FP8 value exactly.
        return Tensor::from_f32(&entry.shape, &values)?.convert(DType::BF16);
    }
    let tensor = entry.tensor()?;
    // Some trainers save alpha as an integer.
    if part == Part::Alpha || tensor.dtype().is_quantised() { tensor.convert(DType::F32) } else { Ok(tensor) }
}
