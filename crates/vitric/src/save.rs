//! Writes a model as a `.vitric` file.

use std::io::{self, Write};
use std::path::Path;

use vitric_file::{Neutral, Prepared, Staged};
use vitric_ir::Result;
use vitric_runtime::Loading;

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
        self.save_and_choose(path.as_ref(), device, options).map(drop)
    }

    /// As [`Self::save_for`], and gives the device that `auto` took for this model. It is not part of the public API.
    #[doc(hidden)]
    pub fn save_and_choose(&self, path: &Path, device: &Device, options: &CompileOptions) -> Result<Device> {
        self.check_callable()?;
        let (prepared, device) = device.or_next(|device| Ok((self.prepared_for(device, options)?, device.clone())))?;
        self.publish(path, prepared.as_ref()).map(|()| device)
    }

    fn prepared_for(&self, device: &Device, options: &CompileOptions) -> Result<Option<Prepared>> {
        let Some(key) = options.key(device) else { return Ok(None) };
        let graphs = self.optimised(device, options)?;
        let stored = graphs.iter().map(vitric_file::as_stored).collect::<Result<Vec<_>>>()?;
        let loading = Loading { release: &|bytes| self.release(bytes), ..options.loading(device) };
        let packed = device.backend.prepare(&stored, loading)?;
        Ok(Some(Prepared { key, graphs, packed }))
    }

    fn check_callable(&self) -> Result<()> {
        self.check_supported()?;
        self.binders().map(drop)
    }

    fn write_with(&self, prepared: Option<&Prepared>, writer: &mut dyn Write) -> Result<()> {
        let tosa = self.tosa.clone();
        #[cfg(feature = "tosa")]
        let tosa = tosa.map(|file| self.without_authors_paths(&file)).transpose()?;
        let tosa = tosa.map(|file| (file.extension.to_owned(), file.bytes));
        let packed = self.functions.iter().map(|function| {
            let graph = vitric_passes::pack_nibbles(&function.import.graph)?.filter(|_| tosa.is_none());
            Ok(graph.map(|graph| vitric_ir::Import { graph, ..function.import.clone() }))
        });
        let packed = packed.collect::<Result<Vec<_>>>()?;
        let functions = self.functions.iter().zip(&packed);
        let functions =
            functions.map(|(own, packed)| (own.name.clone(), packed.as_ref().unwrap_or(&own.import))).collect();
        let neutral = Neutral {
            name: self.name.clone(),
            functions,
            shares_state: self.shares_state,
            tosa,
            assets: self.assets.clone(),
        };
        vitric_file::write(&neutral, prepared, writer, &|bytes| self.release(bytes))
    }

    fn publish(&self, path: &Path, prepared: Option<&Prepared>) -> Result<()> {
        let write = |file: &mut dyn Write| self.write_with(prepared, file);
        Staged::write(path, |file| write(file).map_err(|error| io::Error::other(error.at(path.display()))))?.publish()
    }
}
