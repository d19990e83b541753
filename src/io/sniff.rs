//! Telling what a file is from its first bytes, whatever it is called.

use crate::error::{Result, invalid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Safetensors,
    Gguf,
    Npy,
    Npz,
}

pub const PICKLE: &str = "it is a pickle checkpoint, which graphrun does not load because it can run code; \
                          convert it to safetensors";

fn kind(bytes: &[u8]) -> Option<FileKind> {
    match bytes {
        [b'G', b'G', b'U', b'F', ..] => Some(FileKind::Gguf),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(FileKind::Npy),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(FileKind::Npz),
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ', ..] => Some(FileKind::Safetensors),
        _ => None,
    }
}

/// What a file is, where it is a common stand-in for the wanted one.
pub fn impostor(bytes: &[u8]) -> Option<&'static str> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]).trim_start().to_lowercase();
    Some(match bytes {
        [] => "it is empty",
        [0x80, 2..=5, ..] => PICKLE,
        _ if start.starts_with("version https://git-lfs") => {
            "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
        }
        _ if start.starts_with("<!doctype") || start.starts_with("<html") => {
            "it is a web page, perhaps from a failed download"
        }
        _ => return None,
    })
}

/// The format of a file that should hold tensors.
pub fn tensor_file(bytes: &[u8]) -> Result<FileKind> {
    kind(bytes).ok_or_else(|| {
        let is_text = bytes.iter().take(256).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        match impostor(bytes) {
            Some(what) => invalid!("{what}"),
            None if is_text => invalid!("it is text, not a safetensors, GGUF, npy or npz file"),
            None if bytes.len() < 9 => invalid!("it is truncated, at {} bytes", bytes.len()),
            None => invalid!("it is not a safetensors, GGUF, npy or npz file"),
        }
    })
}

/// What a file that should be text is instead, if it is recognisably something else.
pub fn not_text(bytes: &[u8]) -> Option<&'static str> {
    match kind(bytes) {
        Some(FileKind::Safetensors) => Some("it is a safetensors file, where text was expected"),
        Some(FileKind::Gguf) => Some("it is a GGUF file, where text was expected"),
        Some(FileKind::Npy) => Some("it is an npy file, where text was expected"),
        Some(FileKind::Npz) => Some("it is a zip archive, such as an npz file, where text was expected"),
        None => impostor(bytes),
    }
}
