//! GGUF files that are split into parts, named as in `model-00001-of-00003.gguf`.

use std::sync::Arc;

use super::{gguf, in_file, sniff};
use crate::error::{Result, invalid};
use crate::tensor::MappedFile;

/// The header of a GGUF file with, if it is the first of several parts, the tensors of the others.
pub fn read(file: &Arc<MappedFile>) -> Result<gguf::Header> {
    let gguf::Header { mut entries, metadata } = gguf::read(file)?;
    let count = metadata.integer("split.count").unwrap_or(1);
    if count <= 1 || metadata.integer("split.no").unwrap_or(0) != 0 {
        return Ok(gguf::Header { entries, metadata });
    }
    let ending = |index: u64| format!("-{:05}-of-{count:05}.gguf", index + 1);
    let name = file.path().file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(&ending(0)).ok_or_else(|| {
        invalid!("it is the first of {count} parts, and the others are found only if its name ends in {}", ending(0))
    })?;
    for index in 1..count {
        let path = file.path().with_file_name(format!("{stem}{}", ending(index)));
        let part =
            Arc::new(file.open_companion(&path).map_err(|error| error.context(format_args!("it has {count} parts")))?);
        let header = sniff::tensor_file(part.bytes()).and_then(|_| gguf::read(&part));
        let header = header.map_err(|error| in_file(error, &path))?;
        if header.metadata.integer("split.no") != Some(index) {
            return Err(invalid!("{} is not its part {} of {count}", path.display(), index + 1));
        }
        entries.extend(header.entries);
    }
    match metadata.integer("split.tensors.count") {
        Some(stated) if stated != entries.len() as u64 => {
            Err(invalid!("its parts hold {} tensors, where there should be {stated}", entries.len()))
        }
        _ => Ok(gguf::Header { entries, metadata }),
    }
}
