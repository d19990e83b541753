//! The files of a model folder that hold no merged tensors: carried over, or left out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::adapter::ADAPTER_CONFIG;
use super::jobs::Jobs;
use super::output::layout::{FilePosition, OutputFile};
use crate::error::{Error, Result};

/// Starts and endings of files, and names of folders, that hold the unmerged model in another format.
const OTHER_STEMS: [&str; 3] = ["pytorch_model", "diffusion_pytorch_model", "openvino_model"];
const OTHER_WEIGHTS: [&str; 11] =
    [".safetensors", ".index.json", ".gguf", ".onnx", ".onnx_data", ".pth", ".pt", ".ckpt", ".h5", ".msgpack", ".ot"];
const OTHER_EXPORTS: [&str; 4] = ["original", "onnx", "openvino", "coreml"];

/// What a merge has done with the weights of a folder.
#[derive(Default)]
pub struct Merged {
    /// The subfolders in which tensors change.
    pub components: HashSet<PathBuf>,
    /// The index files of the shards that are written.
    pub indexes: HashSet<PathBuf>,
}

/// Adds the rest of the folder to `files`, and returns the names of what it leaves out.
pub fn carry_over(root: &Path, merged: &Merged, files: &mut Vec<OutputFile>, jobs: &mut Jobs) -> Result<Vec<String>> {
    let written: HashSet<_> = files.iter().map(|file| file.name.clone()).collect();
    let mut left_out = Vec::new();
    // A download cache is made of links to files, and may link to a pipeline's components.
    let mut walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => match error.path().filter(|path| path.is_symlink()) {
                // It leads nowhere, or round in a circle.
                Some(link) => {
                    left_out.push(relative(link).display().to_string());
                    continue;
                }
                None => return Err(Error::reading(root, error)),
            },
        };
        let (name, is_folder) = (relative(entry.path()), entry.file_type().is_dir());
        let is_hidden_folder = is_folder && entry.file_name().to_string_lossy().starts_with('.');
        if written.contains(&name) {
            continue;
        }
        let is_stray_link = is_folder && entry.path_is_symlink() && !written.iter().any(|file| file.starts_with(&name));
        let is_stale = is_stale(&name, merged) && !merged.indexes.contains(entry.path());
        if entry.file_type().is_file() && !is_stale {
            let bytes = entry.metadata().map_err(|cause| Error::reading(entry.path(), cause))?.len();
            jobs.copy(entry.path(), 0..bytes, FilePosition { file: files.len(), offset: 0 });
            files.push(OutputFile { name, start: Vec::new(), bytes });
        } else if is_hidden_folder {
            walk.skip_current_dir();
        } else if !is_folder || is_stale || is_stray_link {
            left_out.push(name.display().to_string());
            if is_folder {
                walk.skip_current_dir();
            }
        }
    }
    Ok(left_out)
}

/// Whether a loader could take this for the merged model, or would apply an adapter again because of it.
fn is_stale(name: &Path, merged: &Merged) -> bool {
    let (folder, file) = (name.parent().unwrap_or(name), name.file_name().unwrap_or_default().to_string_lossy());
    let is_weights = OTHER_STEMS.iter().any(|stem| file.starts_with(stem))
        || OTHER_WEIGHTS.iter().any(|ending| file.ends_with(ending))
        || file.contains(".safetensors.");
    let is_beside_merged_weights = folder.as_os_str().is_empty() || merged.components.contains(folder);
    is_beside_merged_weights && (is_weights || OTHER_EXPORTS.contains(&&*file) || file == ADAPTER_CONFIG)
}
