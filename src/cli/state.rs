//! `--state FILE`: a graph's states, kept in a file from one run to the next.

use std::collections::HashSet;
use std::path::{Path, absolute};

use graphrun::{DType, Graph, Session, TensorFile, TensorInfo, Tensors};

use super::named::has_extension;
use super::{Failure, Outcome};
use crate::watch;

pub struct StateFile<'a> {
    path: &'a Path,
    /// Empty before the first run.
    saved: Tensors,
    /// The paths of the states that paired inputs have, whose shapes a plan depends on.
    caches: HashSet<String>,
}

impl<'a> StateFile<'a> {
    /// Reads the file if it exists. What would keep the state from being saved is found now, and not after the run.
    pub fn open(path: &'a Path, graph: &Graph, inputs: &Tensors, output: Option<&Path>) -> Result<Self, Failure> {
        let refusal = |reason: String| Failure::usage(format!("cannot keep the state in {}: {reason}", path.display()));
        let info = graph.info_for(inputs);
        if let Some(error) = info.obstacle() {
            return Err(error.clone().into());
        }
        if output.is_some_and(|output| is_same_file(output, path)) {
            return Err(refusal("the outputs are written there".to_owned()));
        }
        graphrun::check_writable(path)?;
        check_format(path, info.states()).map_err(refusal)?;
        let caches =
            info.states().iter().filter(|state| state.shape().is_none()).map(|state| state.name().to_owned()).collect();
        if !path.exists() {
            return Ok(Self { path, saved: Tensors::new(), caches });
        }
        let file = TensorFile::open(path)?;
        watch::allow_update(path);
        check_fit(&file, info.states()).map_err(|reason| {
            let advice = "it is left as it is; to start from zeros, remove it or name another file";
            Failure::usage(format!("{} does not hold this graph's state: {reason}\nhint: {advice}", path.display()))
        })?;
        Ok(Self { path, saved: file.tensors()?, caches })
    }

    pub fn restore(&self, session: &mut Session, inputs: &Tensors) -> Outcome {
        let (caches, others): (Vec<_>, Vec<_>) = self.saved.iter().partition(|(path, _)| self.caches.contains(*path));
        caches.into_iter().try_for_each(|(path, tensor)| session.write_state(path, tensor))?;
        session.plan(inputs)?;
        Ok(others.into_iter().try_for_each(|(path, tensor)| session.write_state(path, tensor))?)
    }

    pub fn save(self, session: &mut Session) -> Outcome {
        // Windows cannot replace a file that is still mapped.
        drop(self.saved);
        let mut states = Tensors::new();
        for path in session.state_paths()? {
            states.insert(&path, session.read_state(&path)?);
        }
        Ok(states.save(self.path)?)
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| {
        let in_real_folder = || Some(absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_real_folder)
    };
    resolved(a).is_some_and(|a| Some(a) == resolved(b))
}

/// Checks that the format that `path` names holds each state exactly, which NumPy's formats do not.
fn check_format(path: &Path, states: &[TensorInfo]) -> Result<(), String> {
    const MAX_GGUF_AXES: usize = 4;
    if states.is_empty() {
        return Err("the graph has no state".to_owned());
    }
    if !has_extension(path, &["safetensors", "gguf"]) {
        return Err("its name must end in .safetensors or .gguf".to_owned());
    }
    let is_gguf = has_extension(path, &["gguf"]);
    for state in states {
        let Some((dtype, shape)) = state.dtype().zip(state.shape()) else { continue };
        let name = state.name();
        if !is_gguf && dtype.is_quantised() {
            return Err(format!("{name:?} is {dtype}, which only a .gguf file can hold"));
        }
        if is_gguf && (matches!(dtype, DType::U8 | DType::Bool) || shape.len() > MAX_GGUF_AXES) {
            return Err(format!("{name:?} is {dtype} {shape:?}, which a .gguf file cannot hold"));
        }
    }
    Ok(())
}

/// Checks that `file` holds the states and nothing else, since all that it holds will be replaced.
fn check_fit(file: &TensorFile, states: &[TensorInfo]) -> Result<(), String> {
    for state in states {
        let name = state.name();
        let (stored_dtype, stored_shape) =
            file.stored_dtype(name).zip(file.shape(name)).ok_or_else(|| format!("it has no tensor named {name:?}"))?;
        let Some(dtype) = state.dtype() else { continue };
        let shape = state.shape().unwrap_or(stored_shape);
        if stored_dtype != dtype.to_string() || stored_shape != shape {
            return Err(format!("{name:?} is {stored_dtype} {stored_shape:?} there, and must be {dtype} {shape:?}"));
        }
    }
    let paths: HashSet<&str> = states.iter().map(TensorInfo::name).collect();
    match file.names().find(|name| !paths.contains(name)) {
        Some(name) => Err(format!("its tensor {name:?} is not a state")),
        None => Ok(()),
    }
}
