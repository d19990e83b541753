//! Finding a bad path for an output before the work, and not after it.

use std::path::Path;

use graphrun::{Graph, Tensors};

use super::Outcome;

/// Checks that `path` can be written, and is none of the files that have been read or that `graph` will read.
pub fn check_destination(path: &Path, graph: &Graph, inputs: &Tensors) -> Outcome {
    if path.exists() {
        // A graph opens its weights only when it first needs their shapes.
        graph.info_for(inputs);
    }
    Ok(graphrun::check_writable(path)?)
}
