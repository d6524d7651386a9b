//! Writes a model as a `.vitric` file.

use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use vitric_file::{Neutral, Prepared, Staged};
use vitric_ir::Result;

use crate::binder::Binder;
use crate::device::Backend;
use crate::format::FORMS;
use crate::{CompileOptions, Device, Model};

impl Model {
    /// Writes the model in the `.vitric` format, which opens on any device and in every later release.
    pub fn write(&self, mut writer: impl Write) -> Result<()> {
        self.check_callable()?;
        self.write_with(None, &mut writer)
    }

    /// As [`Self::write`], to a file. If that fails or the process is killed, any old file stays as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.check_callable()?;
        self.publish(path.as_ref(), None)
    }

    /// As [`Self::save`], and adds what compiling for `device` prepares, so that the file is ready sooner there. Any
    /// other device, options or release ignores that part. For the CPU it about doubles the size of the file.
    pub fn save_for(&self, path: impl AsRef<Path>, device: &Device, options: &CompileOptions) -> Result<()> {
        self.check_callable()?;
        let Some(key) = options.key(device) else { return self.publish(path.as_ref(), None) };
        let graph = self.optimised(device, options)?;
        let stored = vitric_file::as_stored(&graph)?;
        let packed = match &device.backend {
            Backend::Cpu(cpu) => cpu.pack(&stored, &|bytes| self.release(bytes))?,
            // This refuses what the device cannot run, and leaves its pipelines in the cache.
            _ => self.compile_with(device, options).map(|_| Bytes::new())?,
        };
        self.publish(path.as_ref(), Some(&Prepared { key, graph, packed }))
    }

    fn check_callable(&self) -> Result<()> {
        self.check_supported()?;
        Binder::new(&self.import.graph, self.signature.clone()).map(drop)
    }

    fn write_with(&self, prepared: Option<&Prepared>, writer: &mut dyn Write) -> Result<()> {
        let tosa = self.tosa.as_ref().and_then(|file| {
            FORMS.iter().find(|(form, _)| *form == file.form).map(|(_, name)| (name.to_string(), file.bytes.clone()))
        });
        let neutral = Neutral { name: self.signature.name().into(), import: &*self.import, tosa };
        vitric_file::write(&neutral, prepared, writer, &|bytes| self.release(bytes))
    }

    fn publish(&self, path: &Path, prepared: Option<&Prepared>) -> Result<()> {
        let write = |file: &mut dyn Write| self.write_with(prepared, file);
        Staged::write(path, |file| write(file).map_err(|error| io::Error::other(error.at(path.display()))))?.publish()
    }
}
