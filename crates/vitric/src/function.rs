//! One instance of a compiled model, and its calls.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use vitric_ir::{Executor, Result, Transfer, ensure, error};

use crate::signature::names;
use crate::{Compiled, Signature, TensorView};

/// One argument of a call. A plain number stands for an input of rank 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// A tensor in host memory.
    Tensor(TensorView<'a>),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A bool.
    Bool(bool),
}

macro_rules! argument_from {
    ($($variant:ident($type:ty)),+) => {$(
        impl<'a> From<$type> for Argument<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}
argument_from!(Tensor(TensorView<'a>), Int(i64), Float(f64), Bool(bool));

/// One instance of a compiled model, with its own working memory and state. It can move between threads.
pub struct Function {
    executor: Box<dyn Executor>,
    compiled: Compiled,
    /// The value of each dynamic size in the last call.
    sizes: Vec<i64>,
    /// The shape of each result of the last call.
    shapes: Vec<Vec<usize>>,
    /// Whether the device holds the inputs of a call that succeeded.
    called: bool,
}

/// The results of a call. They lie in the function's memory, until its next call.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    function: &'a Function,
}

/// What one kernel took in [`Function::profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kind and size of the kernel, for people to read.
    pub kernel: String,
    /// The source operator that it is built around.
    pub operator: String,
    /// The module that the operator is in or, without one, the name of its node.
    pub place: String,
    /// Its time on the device.
    pub time: Duration,
    /// The multiplications and additions of its products.
    pub flops: u64,
    /// The size of the tensors that it reads and writes.
    pub bytes: u64,
}

impl Function {
    pub(crate) fn new(compiled: Compiled, executor: Box<dyn Executor>) -> Self {
        let Signature { sizes, results, .. } = compiled.signature();
        let (sizes, shapes) = (vec![0; sizes.len()], results.iter().map(|info| vec![0; info.ty.rank()]).collect());
        Self { executor, compiled, sizes, shapes, called: false }
    }

    /// The model's inputs, outputs and dynamic sizes.
    pub fn signature(&self) -> &Signature {
        self.compiled.signature()
    }

    /// Checks the arguments, runs the model and waits for its results. State that the model changes carries over to
    /// the next call. On `cpu` and `vulkan`, a call with the same shapes as the last one allocates nothing.
    pub fn call(&mut self, arguments: &[Argument<'_>]) -> Result<Outputs<'_>> {
        self.called = false;
        self.compiled.binder.bind(arguments, &mut self.sizes)?;
        let signature = self.compiled.signature();
        for (index, (argument, input)) in arguments.iter().zip(&signature.inputs).enumerate() {
            let (dtype, size) = (input.dtype(), input.dtype().size());
            match argument {
                Argument::Tensor(tensor) => tensor.copy_to(self.executor.input(index, tensor.len() * size)?),
                number => {
                    self.executor
                        .input(index, size)?
                        .copy_from_slice(&number.scalar().encode(dtype).to_le_bytes()[..size]);
                }
            }
        }
        self.executor.run(&mut self.sizes, Transfer::Host)?;
        for (shape, info) in self.shapes.iter_mut().zip(&signature.results) {
            for (size, dim) in shape.iter_mut().zip(&info.ty.shape) {
                *size = usize::try_from(dim.evaluate(&self.sizes))
                    .map_err(|_| error!(Argument, "the inputs are too small to give the output `{info}`"))?;
            }
        }
        self.called = true;
        Ok(Outputs { function: self })
    }

    /// Sets the model's state back to what its file holds.
    pub fn reset(&mut self) -> Result<()> {
        self.executor.reset()
    }

    /// Runs the last call again and waits for it, moving nothing between the host and the device. This is for timing.
    pub fn repeat(&mut self) -> Result<()> {
        self.check_called()?;
        self.executor.run(&mut self.sizes, Transfer::Resident)
    }

    /// Runs the last call again, and times each kernel, in the order they ran.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        self.check_called()?;
        let rows = self.executor.profile(&mut self.sizes)?.into_iter().map(|timing| {
            let vitric_ir::Timing { kernel, origin, time, flops, bytes } = timing;
            let place = if origin.module.is_empty() { &origin.name } else { &origin.module };
            KernelTime { kernel, operator: origin.operator.clone(), place: place.clone(), time, flops, bytes }
        });
        Ok(rows.collect())
    }

    fn check_called(&self) -> Result<()> {
        ensure!(self.called, Argument, "there is no successful call to run again");
        Ok(())
    }
}

impl<'a> Outputs<'a> {
    /// The output with this name.
    pub fn get(self, name: &str) -> Result<TensorView<'a>> {
        let found = self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        found.ok_or_else(|| {
            error!(Argument, "there is no output `{name}`, only {}", names(self.function.signature().outputs()))
        })
    }

    /// Each output with its name, in the order of [`Signature::outputs`].
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        self.results(0..self.function.signature().outputs().len())
    }

    /// The name and new value of each input that the model changes in place. The caller's tensors stay as they were.
    pub fn updated_inputs(self) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        self.results(self.function.signature().outputs().len()..self.function.shapes.len())
    }

    fn results(self, positions: Range<usize>) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        positions.map(move |position| {
            let (info, shape) = (&self.function.signature().results[position], &self.function.shapes[position]);
            let bytes = self.function.executor.output(position, shape.iter().product::<usize>() * info.dtype().size());
            (info.name(), TensorView { dtype: info.dtype(), shape, strides: None, bytes })
        })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.compiled).finish()
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
