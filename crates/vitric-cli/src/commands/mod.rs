//! One module for each command.

pub mod bench;
pub mod check;
pub mod compile;
pub mod conform;
pub mod cost_model;
pub mod devices;
pub mod fuzz;
pub mod inspect;
pub mod lower;
pub mod ops;
pub mod profile;
pub mod quantize;
pub mod run;
mod statistics;
