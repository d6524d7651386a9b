//! Writes a model as a `.vitric` file.

use std::io::{self, Write};
use std::path::Path;

use vitric_file::{Neutral, Prepared, Staged};
use vitric_ir::{Result, without_folders};
use vitric_runtime::Loading;
use vitric_tosa::{Output, Target};

use crate::format::{FORMS, TosaFile};
use crate::{CompileOptions, Device, Model, TosaForm};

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

    /// The TOSA file that the model came from, written afresh if it holds an absolute path. The writer leaves those out.
    fn without_authors_paths(&self, file: &TosaFile) -> Result<TosaFile> {
        let has_path = |text: &str| text.contains(['/', '\\']) && without_folders(text) != text;
        let has_path = match file.form {
            TosaForm::Flatbuffer => vitric_tosa::locations(&file.bytes, file.form)?.iter().any(|text| has_path(text)),
            // Text has comments too, and the locations of functions.
            _ => String::from_utf8_lossy(&file.bytes).lines().any(has_path),
        };
        if !has_path {
            return Ok(file.clone());
        }
        let mut bytes = Vec::new();
        let output = Output { form: file.form, level: self.level, target: &Target::default(), writer: &mut bytes };
        vitric_tosa::convert(file.bytes.clone(), file.form, output)?;
        Ok(TosaFile { bytes: bytes.into(), form: file.form })
    }

    fn write_with(&self, prepared: Option<&Prepared>, writer: &mut dyn Write) -> Result<()> {
        let tosa = self.tosa.as_ref().map(|file| self.without_authors_paths(file)).transpose()?.and_then(|file| {
            FORMS.iter().find(|(form, _)| *form == file.form).map(|(_, name)| (name.to_string(), file.bytes))
        });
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
