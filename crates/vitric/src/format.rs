//! Hands a model to the reader of its format.

use bytes::Bytes;
use vitric_ir::{Import, Result, ensure};
use vitric_tosa::TosaForm;

use crate::LoadOptions;

/// A TOSA file, kept so that it can be written in another form without loss.
#[derive(Clone)]
pub struct TosaFile {
    pub bytes: Bytes,
    pub form: TosaForm,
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
