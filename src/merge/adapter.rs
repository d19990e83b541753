//! Reading an adapter's tensors, and grouping them by module.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::factor::Factor;
use super::keys::{self, Part};
use super::module::Module;
use super::peft::Config;
use crate::error::{Error, Result, invalid};
use crate::io::TensorFile;

pub const PEFT_CONFIG: &str = "adapter_config.json";
const PEFT_WEIGHTS: &str = "adapter_model.safetensors";

pub struct Adapter {
    pub config: Option<Config>,
    pub modules: Vec<Module>,
}

impl Adapter {
    pub fn open(path: &Path) -> Result<Self> {
        let (weights, config) = locate(path)?;
        let (file, config) = (TensorFile::open(weights)?, config.as_deref().map(Config::read).transpose()?);
        let modules = group(&file).map_err(|error| error.context(path.display()))?;
        Ok(Self { config, modules })
    }

    /// Whether PEFT wrote it and it has no config, which is where PEFT keeps the scale.
    pub fn has_lost_its_scale(&self) -> bool {
        let is_unscaled = |module: &Module| module.is_peft() && module.has_factors() && !module.has(Part::Alpha);
        self.config.is_none() && self.modules.iter().any(is_unscaled)
    }
}

/// The file of tensors, and the config that goes with it.
fn locate(path: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
    if !path.is_dir() {
        let config = Some(path.with_file_name(PEFT_CONFIG));
        return Ok((path.to_owned(), config.filter(|config| path.ends_with(PEFT_WEIGHTS) && config.exists())));
    }
    if !path.join(PEFT_CONFIG).exists() {
        let error = Error::reading(path, format_args!("the folder has no {PEFT_CONFIG}"));
        return Err(error.help("give a PEFT folder, or the path of an adapter's .safetensors file"));
    }
    // Opening the pickle gives the message that says why it is refused.
    let pickle =
        Some(path.join("adapter_model.bin")).filter(|pickle| pickle.exists() && !path.join(PEFT_WEIGHTS).exists());
    Ok((pickle.unwrap_or_else(|| path.join(PEFT_WEIGHTS)), Some(path.join(PEFT_CONFIG))))
}

fn group(file: &TensorFile) -> Result<Vec<Module>> {
    let mut modules = IndexMap::<&str, Module>::new();
    for key in file.names() {
        let (name, part) = keys::split(key).ok_or_else(|| invalid!("{key:?} ends in no suffix that graphrun knows"))?;
        let tensor = file.tensor(key).map_err(|error| invalid!("{}", error.message()))?;
        // Some trainers save alpha as an integer.
        let tensor = if part == Part::Alpha { tensor.convert(crate::DType::F32)? } else { tensor };
        modules.entry(name).or_insert_with(|| Module::new(name)).insert(part, Factor::new(key, tensor)?)?;
    }
    if modules.is_empty() {
        return Err(invalid!("it holds no tensors"));
    }
    Ok(modules.into_values().collect())
}
