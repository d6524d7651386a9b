//! The trait that each kind of device implements.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use vitric_ir::{DeviceMemory, Executor, Graph, Result, Tensor, bail};
use vitric_plan::Target;

/// Bytes on a device that belong to no function: a variable, or a tensor that stays there between calls.
pub type Memory = Arc<dyn DeviceMemory>;

/// Is told of the bytes of a constant once they have been read, so that mapped ones need not stay in memory. Some may
/// be read again.
pub type Release<'a> = &'a (dyn Fn(&[u8]) + Sync);

/// How far a step in loading a model has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// What is being done, such as `compiling kernels`. The wording is for people.
    pub step: &'static str,
    /// How many of its parts are done.
    pub done: usize,
    /// How many it has.
    pub total: usize,
}

impl LoadProgress {
    /// A step of which so many parts are `done`.
    #[doc(hidden)]
    pub fn new(step: &'static str, done: usize, total: usize) -> Self {
        Self { step, done, total }
    }
}

/// Is told of progress, perhaps by several threads at once.
pub type Report<'a> = &'a (dyn Fn(LoadProgress) + Sync);

/// The rewrites that a device wants done to a graph before it gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passes {
    /// None: it runs the graph as it was read.
    None,
    /// Those that a processor gains by.
    Cpu,
    /// Those that a GPU gains by.
    Gpu,
}

/// How the functions of a model are brought to a device.
#[derive(Clone, Copy)]
pub struct Loading<'a> {
    /// What [`Backend::prepare`] of this same build gave, or nothing. A device ignores what does not suit it.
    pub prepared: &'a Bytes,
    /// Whether to time several ways to run each kernel, where the device has several.
    pub tune: bool,
    /// Is told of weights as they are packed.
    pub release: Release<'a>,
    /// Is told how far the steps are that can take long.
    pub report: Report<'a>,
    /// Whether to refuse at once a model that the device has no room to call, since another device could take it.
    pub must_fit: bool,
}

impl Default for Loading<'_> {
    fn default() -> Self {
        static NOTHING: Bytes = Bytes::new();
        Self { prepared: &NOTHING, tune: false, release: &|_| {}, report: &|_| {}, must_fit: false }
    }
}

/// An open device.
pub trait Backend: Any + Send + Sync {
    /// Its make and kind, for people to read.
    fn description(&self) -> String;

    /// The rewrites that its graphs get.
    fn passes(&self) -> Passes;

    /// What the planner asks about the device. One that runs graphs without a plan has none.
    fn target(&self) -> Option<&dyn Target> {
        None
    }

    /// Fails if the device belongs to a process that this one was forked from.
    fn check_process(&self) -> Result<()> {
        Ok(())
    }

    /// Whether [`Memory`] of one can be used on the other.
    fn is_same(&self, other: &dyn Backend) -> bool {
        <Self as Any>::type_id(self) == (other as &dyn Any).type_id()
    }

    /// Makes verified graphs ready to run. A constant that several of them read in one form is packed once.
    fn load_functions(&self, graphs: &[Graph], loading: Loading<'_>) -> Result<Vec<Arc<dyn Executable>>>;

    /// What a file can hold to make [`Self::load_functions`] quicker. It refuses the graphs that that would.
    fn prepare(&self, graphs: &[Graph], loading: Loading<'_>) -> Result<Bytes> {
        self.load_functions(graphs, loading).map(|_| Bytes::new())
    }

    /// Memory whose contents may be anything.
    fn allocate(&self, bytes: usize) -> Result<Memory>;

    /// Overwrites each memory with a tensor of its size. Nothing else may be using them.
    fn write(&self, writes: &[(&Memory, &Tensor)]) -> Result<()>;

    /// Copies the first of each pair over the second, which is of its size. Nothing else may be using them.
    fn copy(&self, pairs: &[(&Memory, &Memory)]) -> Result<()>;

    /// Whether inputs and outputs can stay in memory apart from the host's. Only then are [`Self::upload`] and the
    /// executors' [`Executor::input_from`], [`Executor::kept_output`] and [`Executor::output_into`] there.
    fn has_own_memory(&self) -> bool {
        false
    }

    /// A tensor in that memory, whose `bytes` are written by `fill`.
    fn upload(&self, _bytes: usize, _fill: &mut dyn FnMut(&mut [u8])) -> Result<Memory> {
        bail!(Unsupported, "this device has no memory apart from the host's")
    }
}

/// One function, ready to run on a device. It is immutable, and keeps the weights alive.
pub trait Executable: Send + Sync {
    /// An instance with working memory of its own. It reads and writes `variables`, which has memory of this device for
    /// each of the graph's. The caller keeps its runs apart from every other use of them.
    fn attach(self: Arc<Self>, variables: &[Memory]) -> Result<Box<dyn Executor>>;
}

/// New memory that holds each of these tensors.
pub fn initialised<'a>(
    backend: &dyn Backend,
    tensors: impl Iterator<Item = &'a Tensor> + Clone,
) -> Result<Vec<Memory>> {
    let memory = tensors.clone().map(|tensor| backend.allocate(tensor.bytes().len())).collect::<Result<Vec<_>>>()?;
    backend.write(&memory.iter().zip(tensors).collect::<Vec<_>>())?;
    Ok(memory)
}
