//! TOSA 1.0 files in and out.
//!
//! Each form of file is read into one `Module`, and written from it. A module is validated against the operator
//! table before anything else is done with it, and is then lowered to a [`vitric_ir::Graph`].
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod check;
mod level;
mod lower;
mod manual;
mod mlir;
mod module;
mod schema;
mod table;

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use vitric_ir::{Import, Result, error};
use vitric_mlir::packed as data;

pub use level::TosaLevel;
pub use manual::support_table;
use module::Module;

/// The ways to store a TOSA graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TosaForm {
    /// The binary `.tosa` file.
    Flatbuffer,
    /// What `flatc` makes of the flatbuffer.
    Json,
    /// The TOSA dialect of MLIR, as text.
    Mlir,
}

impl TosaForm {
    /// The form of a file whose name ends in `.tosa`, `.json` or `.mlir`.
    pub fn of_path(path: impl AsRef<Path>) -> Option<Self> {
        let extension = path.as_ref().extension()?;
        let forms = [("tosa", Self::Flatbuffer), ("json", Self::Json), ("mlir", Self::Mlir)];
        forms.into_iter().find(|(own, _)| extension.eq_ignore_ascii_case(own)).map(|(_, form)| form)
    }
}

fn parse(bytes: &Bytes, form: TosaForm) -> Result<Module> {
    match form {
        TosaForm::Flatbuffer => schema::decode(&schema::flatbuffer::read(bytes)?, bytes),
        TosaForm::Json => schema::decode(&schema::json::read(bytes)?, &Bytes::new()),
        TosaForm::Mlir => mlir::read(bytes),
    }
}

/// Reads and validates a file. The constants of a flatbuffer stay slices of `bytes`.
pub fn read(bytes: Bytes, form: TosaForm, level: TosaLevel) -> Result<Import> {
    let module = parse(&bytes, form)?;
    let version = module.version.map_or(String::new(), |version| format!("{version} "));
    let form = match form {
        TosaForm::Flatbuffer => "flatbuffer",
        TosaForm::Json => "JSON",
        TosaForm::Mlir => "MLIR",
    };
    let import = lower::lower(&module, check::validate(&module, level)?)?;
    Ok(Import { format: format!("TOSA {version}{form}"), ..import })
}

/// Reads and validates a file, and writes the same graph in another form.
pub fn convert(bytes: Bytes, from: TosaForm, to: TosaForm, level: TosaLevel, out: &mut dyn Write) -> Result<()> {
    let module = parse(&bytes, from)?;
    let checked = check::validate(&module, level)?;
    let written = match to {
        TosaForm::Flatbuffer => schema::flatbuffer::write(schema::encode(&module, &checked)?, out),
        TosaForm::Json => schema::json::write(&schema::encode(&module, &checked)?, out),
        TosaForm::Mlir => mlir::write(&module, out),
    };
    written.map_err(|error| error!(File, "the graph cannot be written: {error}"))
}
