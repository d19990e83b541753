//! Folders that hold more than one model, or more than one copy of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Base, Component};
use crate::error::{Error, Result};
use crate::io::folder::{self, Weights};

const PIPELINE_INDEX: &str = "model_index.json";
/// A folder with weights under one of these is a Diffusers pipeline, even if it has lost its index.
const DENOISERS: [&str; 2] = ["transformer", "unet"];

/// All that the path of a base leads to.
pub struct Copies {
    /// The model, then each variant of it. All have the same names, so the adapters must fit them all.
    pub variants: Vec<(&'static str, Base)>,
    /// Files beside a pipeline's components, which may be the model as one file, or something else.
    pub single_files: Vec<PathBuf>,
}

pub fn open(path: &Path) -> Result<Copies> {
    if !path.is_dir() {
        return Ok(Copies { variants: vec![("", Base::open_file(path)?)], single_files: Vec::new() });
    }
    let (components, single_files) = if is_pipeline(path) {
        components_and_files(path)?
    } else {
        (vec![(String::new(), folder::variants(path)?)], Vec::new())
    };
    let components: Vec<_> = components.into_iter().filter(|(_, variants)| !variants.is_empty()).collect();
    if components.is_empty() {
        return Err(folder::no_weights(path));
    }
    let names: BTreeSet<_> =
        components.iter().flat_map(|(_, variants)| variants).map(|weights| weights.variant).collect();
    let open = |variant| {
        let chosen: Vec<_> = components.iter().map(|(name, variants)| component(name, variants, variant)).collect();
        Ok((variant, Base::open_folder(path, &chosen)?))
    };
    Ok(Copies { variants: names.into_iter().map(open).collect::<Result<_>>()?, single_files })
}

fn is_pipeline(path: &Path) -> bool {
    // An error is one in finding the weights, which opening the pipeline will report.
    let has_weights = |folder: PathBuf| folder.is_dir() && !folder::variants(&folder).is_ok_and(|all| all.is_empty());
    path.join(PIPELINE_INDEX).exists() || DENOISERS.into_iter().any(|name| has_weights(path.join(name)))
}

/// Each subfolder by name, with its variants.
type Subfolders = Vec<(String, Vec<Weights>)>;

fn components_and_files(root: &Path) -> Result<(Subfolders, Vec<PathBuf>)> {
    let listing = root.read_dir().map_err(|cause| Error::reading(root, cause))?;
    let names: BTreeSet<_> = listing.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let (mut components, mut files) = (Vec::new(), Vec::new());
    for name in names.into_iter().filter(|name| !name.starts_with('.')) {
        let path = root.join(&name);
        if path.is_dir() {
            components.push((name, folder::variants(&path)?));
        } else if name.ends_with(".safetensors") {
            files.push(path);
        }
    }
    Ok((components, files))
}

/// A component's own `variant`, or else the one that a loader would fall back on.
fn component<'a>(name: &'a str, variants: &'a [Weights], variant: &str) -> Component<'a> {
    let wanted = variants.iter().find(|weights| weights.variant == variant);
    Component { name, weights: wanted.unwrap_or(&variants[0]), is_borrowed: wanted.is_none() }
}
