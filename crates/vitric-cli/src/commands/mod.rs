//! One module for each command.

pub mod bench;
pub mod check;
pub mod compile;
pub mod conform;
pub mod cost_model;
pub mod devices;
pub mod embed;
pub mod export;
pub mod fuzz;
pub mod generate;
pub mod inspect;
pub mod lower;
pub mod ops;
pub mod profile;
pub mod quantize;
pub mod run;
mod statistics;
pub mod transcribe;
