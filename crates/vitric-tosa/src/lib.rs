//! TOSA 1.0 files in and out.
//!
//! Each form of file is read into one `Module`, and written from it. A module is validated against the operator
//! table before anything else is done with it, and is then lowered to a [`vitric_ir::Graph`].
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod check;
mod data;
mod level;
mod lower;
mod manual;
mod mlir;
mod module;
mod schema;
mod table;

use std::io::Write;

use bytes::Bytes;
use vitric_ir::{Import, Result, error};

pub use level::Level;
pub use manual::support_table;
use module::Module;

/// The ways to store a TOSA graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The binary `.tosa` file.
    Flatbuffer,
    /// What `flatc` makes of the flatbuffer.
    Json,
    /// The TOSA dialect of MLIR, as text.
    Mlir,
}

fn parse(bytes: &Bytes, form: Form) -> Result<Module> {
    match form {
        Form::Flatbuffer => schema::decode(&schema::flatbuffer::read(bytes)?, bytes),
        Form::Json => schema::decode(&schema::json::read(bytes)?, &Bytes::new()),
        Form::Mlir => mlir::read(bytes),
    }
}

/// Reads and validates a file. The constants of a flatbuffer stay slices of `bytes`.
pub fn read(bytes: Bytes, form: Form, level: Level) -> Result<Import> {
    let module = parse(&bytes, form)?;
    let version = module.version.map_or(String::new(), |version| format!("{version} "));
    let form = match form {
        Form::Flatbuffer => "flatbuffer",
        Form::Json => "JSON",
        Form::Mlir => "MLIR",
    };
    let import = lower::lower(&module, check::validate(&module, level)?)?;
    Ok(Import { format: format!("TOSA {version}{form}"), ..import })
}

/// Reads and validates a file, and writes the same graph in another form.
pub fn convert(bytes: Bytes, from: Form, to: Form, level: Level, out: &mut dyn Write) -> Result<()> {
    let module = parse(&bytes, from)?;
    let checked = check::validate(&module, level)?;
    let written = match to {
        Form::Flatbuffer => schema::flatbuffer::write(schema::encode(&module, &checked)?, out),
        Form::Json => schema::json::write(&schema::encode(&module, &checked)?, out),
        Form::Mlir => mlir::write(&module, out),
    };
    written.map_err(|error| error!(File, "{error}"))
}
