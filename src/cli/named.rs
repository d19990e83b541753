//! Arguments of the form `[NAME=]FILE`.

use std::path::Path;

use graphrun::TensorFile;

use super::Failure;

/// Whether `path` ends in a dot and one of `extensions`, in any letter case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

#[derive(Clone, Copy)]
pub struct NamedFile<'a> {
    pub name: Option<&'a str>,
    pub path: &'a Path,
}

impl<'a> NamedFile<'a> {
    /// A file may have `=` in its own name, so `is_name` says whether what comes before one names a tensor.
    pub fn parse(argument: &'a Path, is_name: impl FnOnce(&str) -> bool) -> Self {
        match argument.to_str().and_then(|text| text.split_once('=')).filter(|(name, _)| is_name(name)) {
            Some((name, path)) => Self { name: Some(name), path: Path::new(path) },
            None => Self { name: None, path: argument },
        }
    }

    /// The graph's name and the file's for the one tensor that is meant, unless tensors are to be matched by name.
    ///
    /// `declared` lists the graph's tensors of this `kind`, which `flag` takes.
    pub fn single(
        self,
        file: &'a TensorFile,
        declared: &[&'a str],
        kind: &str,
        flag: &str,
    ) -> Result<Option<(&'a str, &'a str)>, Failure> {
        match (self.name, &Vec::from_iter(file.names())[..], declared) {
            (Some(name), &[only], _) | (None, &[only @ ""], &[name]) => Ok(Some((name, only))),
            (Some(name), ..) => Ok(Some((name, name))),
            (None, [""], _) => {
                Err(Failure::usage(format!("say which {kind} {0} is, as in {flag} NAME={0}", self.path.display())))
            }
            (None, ..) => Ok(None),
        }
    }
}
