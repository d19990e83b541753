//! Writing a file so that it is either whole or absent.
//!
//! The binary includes this file too, so it uses nothing else of the crate.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Writes a user's output, which is on the disk before it gets its name. A link is followed, and stays a link.
///
/// An error of kind `InvalidInput` means that the path or the contents are at fault, and not the system.
pub fn write_output(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let resolved = match path.symlink_metadata() {
        Ok(_) if path.is_file() => path.canonicalize()?,
        Ok(_) => return Err(unsuitable("it exists, and is not a regular file".to_owned())),
        Err(_) => path.to_owned(),
    };
    write_by_renaming(&resolved, |file| write(file).and_then(|()| file.sync_all())).map_err(|cause| {
        if cause.kind() == ErrorKind::NotFound { unsuitable("its folder does not exist".to_owned()) } else { cause }
    })
}

/// Runs `write` on a temporary file beside `path`, then gives that file the name `path`.
pub fn write_by_renaming(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    // Temporary files are private by default; an output should follow the umask like any other.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.prefix(".graphrun-").tempfile_in(folder_of(path))?;
    write(file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// The folder that holds `path`, which for a bare name is the working one.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The error with which a writer turns down a path, or contents that its format cannot hold.
pub fn unsuitable(reason: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}
