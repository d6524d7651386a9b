//! Runs a plan on a Vulkan device.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod appraisal;
mod backend;
mod cache;
mod calibrate;
mod driver;
mod generate;
mod gpu;
mod limits;
mod listing;
mod memory;
mod pack;
mod picks;
mod pipelines;
mod probe;
mod program;
mod race;
mod recording;
mod resident;
mod room;
mod runner;
mod schedule;
mod spills;
mod textures;
mod tile_times;
mod transfer;
mod tune;
mod upload;
mod watchdog;

pub use appraisal::Appraisal;
pub use driver::fork::check_not_forked;
pub use driver::{Adapter, AdapterKind, Messages, Statistics, VulkanHandles};
pub use gpu::{Driver, Gpu, Options};
pub use limits::{Limits, Storage};
pub use listing::{Shader, shaders};
pub use program::Compiled;
pub use runner::Runner;
pub use schedule::{Access, Dispatch};
pub use tile_times::{TileTime, TileTimer};
use vitric_fork::parallel;
pub use vitric_spirv::{Hardware, cost};

/// Every Vulkan device of this machine, usable or not. It is an error if there is no loader or no driver.
pub fn adapters() -> vitric_ir::Result<Vec<Adapter>> {
    Driver::start()?.adapters()
}
