//! Writing a file so that it is either whole or absent.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result, invalid};
use crate::watch;

/// Writes a file as [`Tensors::save`](crate::Tensors::save) does: whole, or not at all.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let plan = graphrun::Graph::load("graphs/lora_merge.ron")?.plan(&graphrun::Target::portable())?;
/// graphrun::write_file(folder.path().join("plan.dot"), plan.to_dot())?;
/// assert!(graphrun::write_file(folder.path(), "a folder is not replaced").is_err());
/// # Ok::<(), graphrun::Error>(())
/// ```
pub fn write_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    write_output(path.as_ref(), |file| file.write_all(contents.as_ref()))
}

/// Fails as [`write_file`] would for the path's sake, but writes nothing. It finds a slip before long work, not after.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// graphrun::check_writable(folder.path().join("out.npy"))?;
/// assert!(graphrun::check_writable(folder.path().join("absent/out.npy")).is_err());
/// assert_eq!(folder.path().read_dir().unwrap().count(), 0);
/// # Ok::<(), graphrun::Error>(())
/// ```
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    begin(path).and_then(AtomicWriteFile::discard).map_err(|cause| failure(path, cause))
}

/// Writes a user's output. If `write` fails with [`unsuitable`], the user's input is at fault and not the system.
pub fn write_output(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let mut file = begin(path).map_err(|cause| failure(path, cause))?;
    let written = write(file.as_file_mut());
    watch::check_unchanged()?;
    written.and_then(|()| file.commit()).map_err(|cause| failure(path, cause))
}

fn failure(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::InvalidInput => invalid!("cannot write {}: {cause}", path.display()),
        _ => Error::writing(path, cause),
    }
}

/// The new file is on the disk before it gets its name, and on Linux has none until then, so no signal leaves it
/// behind. A link is followed, and stays a link. A file that is replaced keeps its mode.
fn begin(path: &Path) -> io::Result<AtomicWriteFile> {
    let resolved = match path.symlink_metadata() {
        Ok(_) if !path.is_file() => return Err(unsuitable("it exists, and is not a regular file".to_owned())),
        Ok(_) if let Some(read) = watch::read_as(path) => {
            let alias = if read == path { String::new() } else { format!(", as {}", read.display()) };
            return Err(unsuitable(format!("this command reads that file{alias}; name another")));
        }
        Ok(_) => path.canonicalize()?,
        Err(cause) if cause.kind() == ErrorKind::InvalidFilename => return Err(unsuitable(cause.to_string())),
        Err(_) => path.to_owned(),
    };
    AtomicWriteFile::open(resolved).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => unsuitable("its folder does not exist".to_owned()),
        _ => cause,
    })
}

/// The folder that holds `path`, which for a bare name is the working one.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The error with which a writer turns down a path, or contents that its format cannot hold.
pub fn unsuitable(reason: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}
