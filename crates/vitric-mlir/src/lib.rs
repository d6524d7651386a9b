//! MLIR's text syntax, without any dialect.
//!
//! The generic form is read for every operation. Of the custom forms, those of modules and functions are read, and
//! the layout that most dialects share: operands, attributes, a signature, regions.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod attribute;
mod cursor;
mod file;
pub mod literal;
mod operation;
pub mod packed;
mod syntax;
mod types;

pub use cursor::{Error, Position};
pub use file::absent_resource;
pub use syntax::{Argument, Attribute, Dictionary, File, Operation, Quoted, Region, Type};

/// Reads a file. A custom form is tried only for operations of `dialects`.
pub fn parse<'a>(bytes: &'a [u8], dialects: &'a [&'a str]) -> Result<File<'a>, Error> {
    cursor::Cursor::new(bytes, dialects)?.file()
}
