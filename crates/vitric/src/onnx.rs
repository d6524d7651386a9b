//! ONNX files, and the files beside them that hold their weights.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use vitric_ir::{Import, Result, bail, ensure, error};

use crate::snapshot::{Snapshot, unreadable};

struct Files<'a> {
    model: &'a Snapshot,
    /// None for a model that came from memory.
    path: Option<&'a Path>,
    map: bool,
    opened: RefCell<HashMap<String, Snapshot>>,
}

/// The real path of external data. Hugging Face's cache links a model and its data to files in one other folder, so
/// that is allowed as well as the model's own.
fn locate(model: &Path, location: &str) -> Result<PathBuf> {
    const OUTSIDE: &str = "lies outside the model's folder; copy it there, and give the model its plain name";
    let is_below =
        Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_below, File, "the external data `{location}` {OUTSIDE}");
    let named = std::path::absolute(model).map_err(unreadable)?;
    let missing =
        |cause| error!(File, "the external data `{location}` cannot be read ({cause}); put it beside the model");
    let real = named.with_file_name(location).canonicalize().map_err(missing)?;
    let folders = [named.with_file_name(".").canonicalize(), named.canonicalize().map(|real| real.with_file_name(""))];
    ensure!(
        folders.iter().flatten().any(|folder| real.starts_with(folder)),
        File,
        "the external data `{location}` {OUTSIDE}"
    );
    ensure!(real.is_file(), File, "the external data `{location}` is not a plain file");
    Ok(real)
}

impl vitric_onnx::Files for Files<'_> {
    fn external(&self, location: &str) -> Result<Bytes> {
        let Some(model) = self.path else { bail!(File, "its data is in `{location}`, so load the model by its path") };
        let mut opened = self.opened.borrow_mut();
        if !opened.contains_key(location) {
            let file = File::open(locate(model, location)?).map_err(unreadable)?;
            let snapshot = if self.map { Snapshot::map(&file).map_err(unreadable) } else { Snapshot::of_file(&file) };
            opened.insert(location.into(), snapshot?);
        }
        Ok(opened[location].bytes.clone())
    }

    fn release(&self, bytes: &[u8]) {
        self.opened.borrow().values().chain([self.model]).for_each(|file| file.release(bytes));
    }
}

/// The model, and the files of its external data.
pub fn read(model: &Snapshot, path: Option<&Path>, map: bool) -> Result<(Import, Vec<Snapshot>)> {
    let files = Files { model, path, map, opened: RefCell::default() };
    let import = vitric_onnx::read(model.bytes.clone(), &files)?;
    Ok((import, files.opened.into_inner().into_values().collect()))
}
