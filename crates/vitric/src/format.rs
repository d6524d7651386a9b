//! Opens a model file, and hands it to the reader of its format.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use vitric_ir::{Import, Result, ensure, error};

fn map(path: &Path) -> Result<Bytes> {
    let unreadable = |cause| error!(File, "cannot read the model: {cause}");
    // Opening a pipe could wait for ever, so the kind of file is looked at first.
    let is_file = path.metadata().map_err(unreadable)?.is_file();
    ensure!(is_file, File, "expected a model file, got a folder, pipe or device");
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the map is only read. `Model::load` tells its callers not to change the file while it is in use.
    let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
    Ok(Bytes::from_owner(map))
}

pub fn read(path: &Path) -> Result<Import> {
    vitric_torch::read(map(path)?)
}
