//! Runs a plan on a Vulkan device.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod driver;

use std::sync::Arc;

pub use driver::{Adapter, AdapterKind};
use driver::{Device, Instance};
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

    /// Plans a verified graph, compiles its kernels and uploads its weights.
    pub fn compile(&self, _graph: &Graph) -> Result<Arc<dyn Program>> {
        vitric_ir::bail!(Unsupported, "there are no Vulkan kernels")
    }
}
