//! What every device offers the argument binder.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Message, Origin, Result, Rules, Symbol, ensure, error};

/// A graph that has been compiled for a device. It is immutable, and holds the weights.
pub trait Program: Send + Sync {
    /// A new instance, with its own working memory and with variables at their initial values.
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Executor>>;
}

/// The bytes of a dense, row-major tensor that stays on a device between calls.
pub trait DeviceMemory: Any + Send + Sync {
    /// How many bytes there are.
    fn size(&self) -> usize;

    /// Copies them all to `bytes`, which is exactly as long.
    fn download(&self, bytes: &mut [u8]) -> Result<()>;
}

/// Whether a run moves data between the host and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Inputs are uploaded first, and outputs downloaded afterwards.
    Host,
    /// Inputs are uploaded first, and outputs are left for [`Executor::kept_output`].
    Keep,
    /// The inputs of the last run are used again, and outputs stay on the device.
    Resident,
}

/// What one kernel took in a profiled run.
#[derive(Clone, Debug)]
pub struct Timing {
    /// The kind and size of the kernel.
    pub kernel: String,
    /// The source operator that it is built around.
    pub origin: Arc<Origin>,
    /// Its time on the device.
    pub time: Duration,
    /// The multiplications and additions of its products.
    pub flops: u64,
    /// The size of the elements that it reads and writes.
    pub bytes: u64,
    /// The registers of a GPU's invocation, if the driver says.
    pub registers: Option<u64>,
    /// Likewise, how often its compiler ran out of them.
    pub spills: Option<u64>,
}

/// One instance of a [`Program`]. Repeating a call at the same sizes allocates nothing on `cpu` and `vulkan`.
///
/// `sizes` has a value for each of the graph's symbols. The binder sets those that the inputs determine, and a run
/// sets those that depend on data.
pub trait Executor: Send {
    /// Host memory of exactly `bytes`, aligned for any dtype, to be filled with an input in row-major order.
    /// A run leaves inputs as they are, except those that it [`Self::updates`].
    fn input(&mut self, index: usize, bytes: usize) -> Result<&mut [u8]>;

    /// Runs the graph and waits for it.
    fn run(&mut self, sizes: &mut [i64], transfer: Transfer) -> Result<()>;

    /// Whether [`Self::run_lending`] can read an input of so many bytes where the caller has it.
    fn borrows(&self, _index: usize, _bytes: usize) -> bool {
        false
    }

    /// Whether it writes into this input where it lies, which is then also the output that gives its new value.
    fn updates(&self, _index: usize) -> bool {
        false
    }

    /// As [`Self::run`], with these inputs in place of what was last given for them. Later runs have that again.
    fn run_lending(&mut self, sizes: &mut [i64], transfer: Transfer, _loans: Loans) -> Result<()> {
        self.run(sizes, transfer)
    }

    /// As [`Self::undo`], after a run with these loans.
    fn undo_lending(&mut self, sizes: &[i64], _loans: Loans) -> Result<()> {
        self.undo(sizes)
    }

    /// In place of [`Self::input`], has runs write into memory of this device, for an input that it [`Self::updates`].
    /// It says whether they can. The output that gives the new value is then neither downloaded nor kept.
    fn update_in(&mut self, _index: usize, _memory: &Arc<dyn DeviceMemory>) -> Result<bool> {
        Ok(false)
    }

    /// The `bytes` of an output, in row-major order, after a run with [`Transfer::Host`].
    fn output(&self, index: usize, bytes: usize) -> &[u8];

    /// In place of [`Self::input`], takes an input from memory of this device.
    fn input_from(&mut self, _index: usize, _memory: &Arc<dyn DeviceMemory>) -> Result<()> {
        Err(no_device_memory())
    }

    /// The `bytes` of an output, after a run with [`Transfer::Keep`]. Later runs leave them as they are.
    fn kept_output(&mut self, _index: usize, _bytes: usize) -> Result<Arc<dyn DeviceMemory>> {
        Err(no_device_memory())
    }

    /// Overwrites `memory` of this device with an output of the last run, which must be of its size.
    fn output_into(&mut self, _index: usize, _memory: &Arc<dyn DeviceMemory>) -> Result<()> {
        Err(no_device_memory())
    }

    /// For tests: puts `contents` where kernels will write an output. What follows the output's own bytes is a guard.
    fn preset_output(&mut self, _index: usize, _contents: &[u8]) -> Result<()> {
        Ok(())
    }

    /// For tests: these bytes of that memory, except those that the device counts as the output's padding.
    fn read_guard(&mut self, _index: usize, _guard: Range<usize>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Sets every variable back to its initial value.
    fn reset(&mut self) -> Result<()>;

    /// Sets every variable and updated input back to what it was before the last run, which ended or failed with these `sizes`. If this
    /// fails too, the variables mean nothing until [`Self::reset`].
    fn undo(&mut self, sizes: &[i64]) -> Result<()>;

    /// Frees all memory but that of the variables, if it is far more than the runs since the last `trim` needed, and
    /// says whether it did. The next run then needs all of its inputs again.
    fn trim(&mut self) -> bool;

    /// Runs the graph on the inputs of the last run, and times each kernel.
    fn profile(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>>;
}

/// Inputs, by their positions, that a device which works in host memory uses where the caller has them.
#[derive(Clone, Copy, Default)]
pub struct Loans<'a> {
    /// Those that it [`Executor::borrows`].
    pub read: &'a [(usize, &'a [u8])],
    /// Those that it [`Executor::updates`].
    pub updated: &'a [(usize, &'a [Cell<u8>])],
}

fn no_device_memory() -> Error {
    error!(Unsupported, "this device has no memory apart from the host's")
}

impl Origin {
    /// The error for a [`crate::Op::Guard`] or [`crate::Op::Check`] that failed here.
    pub fn failure(&self, message: &Message, sizes: &[i64]) -> Error {
        let text = message.render(|value| value.evaluate(sizes));
        match self.rules {
            Rules::Torch => error!(Argument, "{self}: {text}"),
            Rules::Tosa => error!(Unpredictable, "{self}: REQUIRE failed: {text}"),
        }
    }

    /// The error for an index that is data, and out of range.
    pub fn bad_index(&self, index: i64, axis: usize, size: i64) -> Error {
        self.failure(
            &Message::new(format!("index {index} is out of range for dimension {axis} of size {size}"), &[]),
            &[],
        )
    }

    /// Checks the value that a [`crate::Op::ReadSize`] here has read.
    pub fn check_size(&self, symbol: &Symbol, value: i64) -> Result<()> {
        let fits = (symbol.min..=symbol.max).contains(&value);
        ensure!(fits, Argument, "{self}: expected a size {symbol}, but the data gives {value}");
        Ok(())
    }
}
