//! What the library and the commands need to know of a user's files before they read or write them.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod apart;
pub mod archive;
mod kind;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "text")]
mod text;

pub use apart::check_apart;
pub use kind::{Kind, explain_folder};
#[cfg(feature = "text")]
pub use text::{decode_text, read_text};
