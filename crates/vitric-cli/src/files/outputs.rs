//! Writes files so that each appears whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::TempPath;
use vitric::{Error, ErrorKind, Result, TensorView};

use super::{failure, npy, spelling};

/// A complete file under a temporary name, beside the place that it is meant for.
pub struct Staged {
    temporary: TempPath,
    path: PathBuf,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    failure(path.display(), format_args!("cannot be written: {cause}"))
}

impl Staged {
    pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self> {
        // Renaming over a link would replace the link, and over a device the device.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(unwritable(&path, "it is a folder, pipe or device"));
        }
        let staged = || {
            let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            std::fs::create_dir_all(folder)?;
            let file =
                tempfile::Builder::new().prefix(".vitric-").make_in(folder, |path| std::fs::File::create_new(path))?;
            let mut writer = BufWriter::new(file.as_file());
            fill(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            io::Result::Ok(file.into_temp_path())
        };
        // An error of vitric's own that `fill` passes on keeps its kind.
        let explain = |cause: io::Error| cause.downcast().unwrap_or_else(|cause| unwritable(&path, cause));
        Ok(Self { temporary: staged().map_err(explain)?, path })
    }

    pub fn publish(self) -> Result<()> {
        self.temporary.persist(&self.path).map_err(|cause| unwritable(&self.path, cause))
    }
}

fn check_distinct(tensors: &[(&str, TensorView<'_>)]) -> Result<()> {
    match tensors.iter().map(|(name, _)| name).duplicates().next() {
        Some(name) => Err(Error::new(ErrorKind::File, format!("two outputs are named `{name}`, so one would be lost"))),
        None => Ok(()),
    }
}

pub fn to_safetensors(tensors: &[(&str, TensorView<'_>)], path: &Path) -> Result<()> {
    check_distinct(tensors)?;
    let views = tensors.iter().map(|(name, tensor)| {
        let view =
            safetensors::tensor::TensorView::new(spelling(tensor.dtype()).1, tensor.shape().to_vec(), tensor.bytes());
        view.map(|view| (*name, view))
    });
    let bytes = views.process_results(|views| safetensors::serialize(views, None)).flatten();
    Staged::write(path, |file| file.write_all(&bytes.map_err(io::Error::other)?))?.publish()
}

/// An output's name as a file name. What could lead out of the folder is escaped as in a URL.
fn file_name(name: &str) -> String {
    let reserved = if cfg!(windows) { "%/\\:*?\"<>|" } else { "%/\\" };
    let escape =
        |c: char| if c.is_ascii_control() || reserved.contains(c) { format!("%{:02X}", c as u8) } else { c.into() };
    name.chars().map(escape).collect::<String>() + ".npy"
}

/// Writes every file before any takes its name, so that a full disk leaves the folder as it was.
pub fn to_npy(tensors: &[(&str, TensorView<'_>)], folder: &Path) -> Result<()> {
    check_distinct(tensors)?;
    let staged = tensors
        .iter()
        .map(|(name, tensor)| Staged::write(&folder.join(file_name(name)), |file| npy::write(tensor, file)));
    staged.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::publish)
}
