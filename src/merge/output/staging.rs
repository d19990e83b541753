//! The output under a temporary name, which is removed unless the merge finishes.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use same_file::is_same_file;
use tempfile::TempDir;

use super::layout::{FilePosition, OutputFile};
use crate::error::{Error, Result, invalid};
use crate::io::atomic::folder_of;
use crate::merge::adapter::{ADAPTER_CONFIG, Adapter};
use crate::merge::base::{Base, Format};
use crate::watch;

/// Starts the name of the folder in which an output is built.
const SCRATCH_PREFIX: &str = ".graphrun-merge-";

/// Where a merge goes.
#[derive(Debug)]
pub struct Destination {
    pub path: PathBuf,
    /// The same place, with every link followed.
    resolved: PathBuf,
    is_folder: bool,
}

impl Destination {
    /// Refuses a path that would harm an input, or that does not suit the base's format.
    pub fn new(path: &Path, base: &Base, adapters: &[Adapter]) -> Result<Self> {
        let refusal = |why: &str| invalid!("cannot write {}: {why}", path.display());
        let resolved = path.canonicalize().or_else(|_| {
            let parent = folder_of(path).canonicalize().ok().filter(|parent| parent.is_dir());
            let resolved = parent.zip(path.file_name()).map(|(parent, name)| parent.join(name));
            resolved.ok_or_else(|| refusal("its folder does not exist"))
        })?;
        let is_within = |input: &Path| {
            // A hard link or a second mount gives a file a path that no resolving reveals.
            let is_same = input.is_file() && resolved.is_file() && is_same_file(input, &resolved).unwrap_or(false);
            is_same || input.canonicalize().is_ok_and(|input| resolved.starts_with(input))
        };
        let parts: BTreeSet<_> = base.entries.values().map(|entry| entry.file.path()).collect();
        let is_a_part = base.architecture().is_some() && parts.into_iter().any(is_within);
        if is_within(&base.path) || is_a_part {
            return Err(refusal("it is the base, or inside it, and a merge never changes its base"));
        }
        if resolved.exists() && adapters.iter().flat_map(adapter_paths).any(|path| is_within(&path)) {
            return Err(refusal("it is part of an adapter"));
        }

        let (extension, format) = match base.format {
            Format::Safetensors => ("safetensors", "a safetensors file"),
            Format::Gguf(_) => ("gguf", "a GGUF file"),
            Format::Folder { .. } => ("", "a folder"),
        };
        let given = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if ["safetensors", "gguf"].contains(&&*given) && given != extension {
            return Err(refusal(&format!("the output has the format of the base, which is {format}")));
        }
        let is_folder = extension.is_empty();
        if is_folder && resolved.exists() && !is_vacant(&resolved) {
            return Err(refusal("it exists, and is not an empty folder"));
        }
        // Only a link that leads nowhere is still a link here.
        if resolved.is_symlink() || (!is_folder && resolved.exists() && !resolved.is_file()) {
            return Err(refusal("it exists, and is not a regular file"));
        }
        Ok(Self { path: path.to_owned(), resolved, is_folder })
    }

    /// Whether the output is built inside a folder that is there already.
    ///
    /// Such a folder is filled and not replaced, since it may be a mount point, or the one that a shell is in.
    fn is_filled(&self) -> bool {
        self.is_folder && self.resolved.exists()
    }

    fn parent(&self) -> &Path {
        self.resolved.parent().unwrap_or(&self.resolved)
    }

    /// A warning for each folder in which another merge began to build an output here.
    pub fn leftovers(&self) -> Vec<String> {
        let folders = [self.parent(), &self.resolved].into_iter().filter_map(|folder| folder.read_dir().ok());
        let found: BTreeSet<_> = folders.flatten().flatten().filter(is_scratch).map(|entry| entry.path()).collect();
        let advice = "delete it, unless that merge is still running";
        found.iter().map(|path| format!("{} was left by a merge that was killed; {advice}", path.display())).collect()
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::writing(&self.path, cause)
    }
}

fn is_scratch(entry: &DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX)
}

/// Whether `folder` holds nothing of the user's. A new ext4 volume already has a `lost+found`.
fn is_vacant(folder: &Path) -> bool {
    let is_ignored = |entry: DirEntry| is_scratch(&entry) || entry.file_name() == "lost+found";
    folder.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_ignored)))
}

/// An adapter and its files. In a download cache those are links that lead out of its folder.
fn adapter_paths(adapter: &Adapter) -> Vec<PathBuf> {
    let companions = match adapter.path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![adapter.path.with_file_name(ADAPTER_CONFIG)],
    };
    adapter.files.iter().chain([&adapter.path]).cloned().chain(companions).collect()
}

/// Puts on the disk the names that `folder` holds. Only Unix can, and needs to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

pub struct Staging<'a> {
    destination: &'a Destination,
    /// On the destination's file system, so that renaming can finish the job.
    scratch: TempDir,
    paths: Vec<PathBuf>,
}

impl<'a> Staging<'a> {
    /// The folder inside the scratch one that holds the files. It has the user's usual permissions.
    const CONTENTS: &'static str = "output";

    /// Makes every file at its full size, with its first bytes written.
    pub fn create(destination: &'a Destination, files: &[OutputFile]) -> Result<Self> {
        if let Some(read) = watch::read_as(&destination.resolved) {
            return Err(invalid!("cannot write {}: it is read as {}", destination.path.display(), read.display()));
        }
        let create = || {
            let holder = if destination.is_filled() { &destination.resolved } else { destination.parent() };
            let scratch = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(holder)?;
            let paths: Vec<_> = files.iter().map(|file| scratch.path().join(Self::CONTENTS).join(&file.name)).collect();
            for (path, OutputFile { start, bytes, .. }) in paths.iter().zip(files) {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut file = File::create_new(path)?;
                file.write_all(start)?;
                file.set_len(*bytes)?;
            }
            Ok(Self { destination, scratch, paths })
        };
        create().map_err(|cause| destination.failure(cause))
    }

    /// Calls `write` on a handle of its own that stands at `place`, so that threads need not take turns.
    pub fn write_at(&self, place: FilePosition, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let written = File::options().write(true).open(&self.paths[place.file]).and_then(|mut file| {
            file.seek(SeekFrom::Start(place.offset))?;
            write(&mut file)
        });
        written.map_err(|cause| self.destination.failure(cause))
    }

    /// Waits until the disk has every file, so that no crash can leave a part of the output under its name.
    pub fn sync(&self) -> Result<()> {
        let sync = || {
            self.paths.iter().try_for_each(|path| File::options().write(true).open(path)?.sync_all())?;
            let holders = self.paths.iter().flat_map(|path| path.ancestors().skip(1));
            let folders: BTreeSet<_> = holders.filter(|folder| folder.starts_with(self.contents())).collect();
            folders.into_iter().try_for_each(sync_folder)
        };
        sync().map_err(|cause| self.destination.failure(cause))
    }

    /// Gives the output its name, and syncs that too.
    pub fn finish(self) -> Result<()> {
        watch::check_unchanged()?;
        let Destination { resolved, is_folder, .. } = self.destination;
        let finish = || {
            if self.destination.is_filled() {
                self.fill(resolved)?;
                return sync_folder(resolved);
            }
            if *is_folder {
                fs::rename(self.contents(), resolved)?;
            } else {
                // A private file stays private.
                if let Ok(replaced) = resolved.metadata() {
                    fs::set_permissions(&self.paths[0], replaced.permissions())?;
                }
                fs::rename(&self.paths[0], resolved)?;
            }
            sync_folder(self.destination.parent())
        };
        finish().map_err(|cause| self.destination.failure(cause))
    }

    /// Moves everything into `folder`, or else nothing.
    fn fill(&self, folder: &Path) -> io::Result<()> {
        if !is_vacant(folder) {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        let names = self.contents().read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let moved = names.iter().try_for_each(|name| fs::rename(self.contents().join(name), folder.join(name)));
        if moved.is_err() {
            names.iter().for_each(|name| _ = fs::rename(folder.join(name), self.contents().join(name)));
        }
        moved
    }

    fn contents(&self) -> PathBuf {
        self.scratch.path().join(Self::CONTENTS)
    }
}
