//! Opens a model file, and hands it to the reader of its format.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use vitric_ir::{Import, Result, ensure, error};
use vitric_tosa::TosaForm;

use crate::LoadOptions;

/// A TOSA file, kept so that it can be written in another form without loss.
#[derive(Clone)]
pub struct TosaFile {
    pub bytes: Bytes,
    pub form: TosaForm,
}

pub fn map(path: &Path) -> Result<Bytes> {
    let unreadable = |cause| error!(File, "cannot read the model: {cause}");
    // Opening a pipe could wait for ever, so the kind of file is looked at first.
    let is_file = path.metadata().map_err(unreadable)?.is_file();
    ensure!(is_file, File, "expected a model file, got a folder, pipe or device");
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the map is only read. `Model::load` tells its callers not to change the file while it is in use.
    let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
    Ok(Bytes::from_owner(map))
}

/// Reads a model in the form that its file's name suggests: a `.pt2` file if none.
pub fn read(bytes: Bytes, form: Option<TosaForm>, options: &LoadOptions) -> Result<(Import, Option<TosaFile>)> {
    let (level, function) = (options.level, options.function.as_deref());
    if form == Some(TosaForm::Mlir) && vitric_torch::is_torch_dialect(&bytes) {
        return Ok((vitric_torch::read_dialect(&bytes, function)?, None));
    }
    ensure!(function.is_none(), Argument, "a function can be chosen only in MLIR of the Torch dialect");
    Ok(match form {
        Some(form) => (vitric_tosa::read(bytes.clone(), form, level)?, Some(TosaFile { bytes, form })),
        None => (vitric_torch::read(bytes)?, None),
    })
}
