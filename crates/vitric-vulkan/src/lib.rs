//! Runs a plan on a Vulkan device.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod driver;
mod memory;
mod parallel;
mod program;
mod recording;
mod runner;
mod schedule;
mod upload;

use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use driver::{Adapter, AdapterKind};
use driver::{Device, Instance};
pub use program::Compiled;
pub use runner::Runner;
pub use schedule::{Access, Dispatch};
use vitric_ir::{Graph, Program, Result};
pub use vitric_spirv::Hardware;

/// Every Vulkan device of this machine, usable or not. It is an error if there is no loader or no driver.
pub fn adapters() -> Result<Vec<Adapter>> {
    Ok(Instance::new(false)?.survey()?.into_iter().map(|physical| physical.adapter).collect())
}

/// How a device is opened, for tests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Turns the validation layers on, and collects what they say for [`Gpu::messages`].
    pub validate: bool,
    /// Changes the description that kernels are generated from. It must not add what the device lacks.
    pub restrict: Option<fn(&mut Hardware)>,
    /// Lowers the size of the largest allocation, and so of the largest tensor.
    pub largest_allocation: Option<u64>,
}

/// An open device. A clone is another handle to it.
#[derive(Clone)]
pub struct Gpu {
    device: Arc<Device>,
}

impl Gpu {
    /// Opens the device that [`adapters`] lists with this index.
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, Options::default())
    }

    /// As [`Self::open`], with options.
    pub fn open_with(index: usize, options: Options) -> Result<Self> {
        Ok(Self { device: Arc::new(Device::open(index, options)?) })
    }

    /// Which device this is.
    pub fn adapter(&self) -> &Adapter {
        &self.device.physical.adapter
    }

    /// The description that kernels are generated from.
    pub fn hardware(&self) -> &Hardware {
        &self.device.physical.hardware
    }

    /// The warnings and errors of the validation layers so far, with [`Options::validate`].
    pub fn messages(&self) -> Vec<String> {
        self.device.instance.messages()
    }

    /// How many pipelines have been compiled on this device.
    pub fn pipelines_compiled(&self) -> usize {
        self.device.compiled.load(Ordering::Relaxed)
    }

    /// Plans a verified graph, compiles its kernels and uploads its weights.
    pub fn compile(&self, graph: &Graph) -> Result<Arc<dyn Program>> {
        Ok(self.load(graph)?)
    }

    /// As [`Self::compile`], for those who want a [`Runner`].
    pub fn load(&self, graph: &Graph) -> Result<Arc<Compiled>> {
        Compiled::new(self.device.clone(), vitric_plan::plan(graph, self.hardware())?).map(Arc::new)
    }
}
