//! Writing a file so that it is either whole or absent.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::error::{Error, Result, invalid};

/// Runs `write` on a temporary file beside `path`, then gives that file the name `path`.
///
/// An error of kind `InvalidInput` from `write` means that the contents do not suit the format.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let mut builder = tempfile::Builder::new();
        // Temporary files are private by default; an output should follow the umask like any other.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = builder.prefix(".graphrun-").tempfile_in(folder)?;
        write(file.as_file_mut())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|cause| match cause.kind() {
        ErrorKind::InvalidInput => invalid!("cannot write {}: {cause}", path.display()),
        ErrorKind::NotFound => invalid!("cannot write {}: its folder does not exist", path.display()),
        _ => Error::writing(path, cause),
    })
}

/// The error with which a writer turns down contents that its format cannot hold.
pub fn unsuitable(reason: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}
