//! A model's file, mapped into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;
use vitric_ir::{Result, ensure, error};

#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapped {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| error!(File, "cannot read the model: {cause}");
        // Opening a pipe could wait for ever, so the kind of file is looked at first.
        let is_file = path.metadata().map_err(unreadable)?.is_file();
        ensure!(is_file, File, "expected a model file, got a folder, pipe or device");
        let file = File::open(path).map_err(unreadable)?;
        // SAFETY: the map is only read. `Model::load` tells its callers not to change the file while it is in use.
        let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
        Ok(Self(Arc::new(map)))
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Stops counting `bytes` among the process's memory, if they are part of the file. They can still be read.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn release(&self, bytes: &[u8]) {
        #[cfg(unix)]
        if let Some(offset) = bytes.as_ptr().addr().checked_sub(self.0.as_ptr().addr())
            && offset + bytes.len() <= self.0.len()
        {
            // SAFETY: the range lies in a shared, read-only map, whose pages come back from the file unchanged.
            unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) }.ok();
        }
    }
}
