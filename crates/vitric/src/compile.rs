//! From a graph to a program for one device.

use std::fmt;
use std::sync::Arc;

use vitric_ir::{Program, Result};

use crate::binder::Binder;
use crate::device::Backend;
use crate::{Device, Function, Model, Signature};

/// The precision that a model runs at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own: `f32` means `f32`.
    #[default]
    Model,
    /// The `f32` operands of products, convolutions and attention are stored as `f16`. Sums stay `f32`, and inputs
    /// and outputs keep their dtypes. This lets a GPU use its matrix units. Values beyond 65504 overflow.
    Half,
}

/// Settings for [`crate::Model::compile_with`].
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    precision: Precision,
    tune: bool,
}

impl CompileOptions {
    /// Sets the precision.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// On Vulkan, times several ways to run each kernel, checks their results and takes the fastest. The winners are
    /// kept in the device's cache, and later compilations use them without being asked to.
    #[must_use]
    pub fn tune(mut self, tune: bool) -> Self {
        self.tune = tune;
        self
    }
}

/// A model that is ready for one device, with its weights there. It is immutable, and a clone is cheap.
#[derive(Clone)]
pub struct Compiled {
    program: Arc<dyn Program>,
    pub(crate) binder: Arc<Binder>,
    device: Device,
}

impl Compiled {
    pub(crate) fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        let graph = &model.import.graph;
        let binder = Arc::new(Binder::new(graph, model.signature.clone())?);
        let halved =
            (options.precision == Precision::Half).then(|| vitric_passes::halve_products(graph)).transpose()?;
        let graph = halved.as_ref().unwrap_or(graph);
        // The reference device runs the graph as it was read, so it checks the passes too.
        let optimised = || vitric_passes::optimise(graph, &|constants| device.host()?.compile(constants));
        let release = |bytes: &[u8]| model.file.iter().for_each(|file| file.release(bytes));
        let program = match &device.backend {
            Backend::Cpu(cpu) => cpu.compile_releasing(&optimised()?, &release)?,
            Backend::Vulkan(gpu) => gpu.load(&optimised()?, options.tune)?,
            Backend::Reference => vitric_reference::compile(graph.clone())?,
        };
        model.file.iter().for_each(|file| file.release(file.as_ref()));
        Ok(Self { program, binder, device: device.clone() })
    }

    /// A function that runs the model, with working memory and state of its own. Make one for each thread.
    pub fn instantiate(&self) -> Result<Function> {
        Ok(Function::new(self.clone(), self.program.clone().instantiate()?))
    }

    /// The model's inputs, outputs and dynamic sizes.
    pub fn signature(&self) -> &Signature {
        &self.binder.signature
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("device", &self.device).field("signature", self.signature()).finish()
    }
}
