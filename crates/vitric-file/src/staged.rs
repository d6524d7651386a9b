//! Writes a file so that it appears whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use vitric_ir::{Error, Result, error};

/// A complete file under a temporary name, beside the place that it is meant for.
pub struct Staged {
    temporary: TempPath,
    path: PathBuf,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(File, "{}: cannot be written: {cause}", path.display())
}

impl Staged {
    /// Has `fill` write the file, and waits until it is on the disk. Any file at `path` stays as it is.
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
            if let Ok(old) = path.metadata() {
                file.as_file().set_permissions(old.permissions())?;
            }
            let mut writer = BufWriter::new(file.as_file());
            fill(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            io::Result::Ok(file.into_temp_path())
        };
        // An error of vitric's own that `fill` passes on keeps its kind.
        let explain = |cause: io::Error| cause.downcast().unwrap_or_else(|cause| unwritable(&path, cause));
        Ok(Self { temporary: staged().map_err(explain)?, path })
    }

    /// Gives the file its name, in one step.
    pub fn publish(self) -> Result<()> {
        self.temporary.persist(&self.path).map_err(|cause| unwritable(&self.path, cause))
    }
}
