//! Hands a model to the reader of its format.

use std::path::Path;

use bytes::Bytes;
use vitric_file::{Rider, Weights};
use vitric_ir::{Import, Result, ensure, error};
use vitric_tosa::TosaForm;

use crate::mapped::Mapped;
use crate::{LoadOptions, census};

/// A TOSA file, kept so that it can be written in another form without loss.
#[derive(Clone)]
pub struct TosaFile {
    pub bytes: Bytes,
    pub form: TosaForm,
}

/// What a `.vitric` file calls each form.
pub const FORMS: [(TosaForm, &str); 3] =
    [(TosaForm::Flatbuffer, "tosa"), (TosaForm::Json, "json"), (TosaForm::Mlir, "mlir")];

/// What a reader gives.
#[derive(Default)]
pub struct Contents {
    pub import: Import,
    pub tosa: Option<TosaFile>,
    /// The name of the function, if the file has one.
    pub name: Option<String>,
    pub rider: Option<Rider>,
}

/// Reads a `.vitric` file, or else a model in the form that `path` suggests: a `.pt2` file if none.
pub fn read(bytes: Bytes, path: &Path, file: Option<&Mapped>, options: &LoadOptions) -> Result<Contents> {
    let (form, function) = (TosaForm::of_path(path), options.function.as_deref());
    let compiled = vitric_file::is_vitric(&bytes) || path.extension().is_some_and(|own| own == "vitric");
    let release = |bytes: &[u8]| file.iter().for_each(|file| file.release(bytes));
    match form {
        Some(TosaForm::Mlir) if !compiled => census::admit(&bytes, census::MLIR, &release)?,
        Some(TosaForm::Json) if !compiled => census::admit(&bytes, census::TOSA_JSON, &release)?,
        _ => {}
    }
    if !compiled && form == Some(TosaForm::Mlir) && vitric_torch::is_torch_dialect(&bytes) {
        return checked(vitric_torch::read_dialect(&bytes, function)?, None);
    }
    ensure!(function.is_none(), Argument, "a function can be chosen only in MLIR of the Torch dialect");
    match form {
        _ if compiled => read_compiled(&bytes, &release, options),
        Some(form) => checked(vitric_tosa::read(bytes.clone(), form, options.level)?, Some(TosaFile { bytes, form })),
        None => checked(vitric_torch::read_if(bytes, &|text| census::admit(text, census::PT2, &release))?, None),
    }
}

/// Verifies what the reader of a source format has made.
pub fn checked(mut import: Import, tosa: Option<TosaFile>) -> Result<Contents> {
    if import.unsupported.is_empty() {
        import.graph.verify()?;
        import.graph.remove_unused();
    }
    Ok(Contents { import, tosa, ..Contents::default() })
}

fn read_compiled(bytes: &Bytes, release: &(dyn Fn(&[u8]) + Sync), options: &LoadOptions) -> Result<Contents> {
    census::admit(&vitric_file::graph_text(bytes)?, census::COMPILED, release)?;
    let weights = if options.trust_weights { Weights::Trusted } else { Weights::Verified(release) };
    let (neutral, rider) = vitric_file::read(bytes, weights)?;
    let tosa = neutral.tosa.map(|(name, bytes)| match FORMS.iter().find(|(_, own)| *own == name) {
        Some(&(form, _)) => Ok(TosaFile { bytes, form }),
        None => Err(error!(File, "the .vitric file is malformed: TOSA has no form `{name}`")),
    });
    Ok(Contents { import: neutral.import, tosa: tosa.transpose()?, name: Some(neutral.name), rider: Some(rider) })
}
