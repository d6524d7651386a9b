//! One instance of a compiled model, and its calls.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use vitric_ir::interrupt::{self, Watch};
use vitric_ir::{DType, Executor, Result, Transfer, bail, ensure, error};

use crate::binder::{Binder, Inputs, Source, Target, blame};
use crate::signature::names;
use crate::{Argument, Compiled, Destination, Device, Signature, TensorView};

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
    interrupt: Option<interrupt::Test>,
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
        Self { executor, compiled, sizes, shapes, called: false, interrupt: None }
    }

    /// The model's inputs, outputs and dynamic sizes.
    pub fn signature(&self) -> &Signature {
        self.compiled.signature()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.compiled.device()
    }

    /// Checks the arguments, runs the model and waits for its results. State that the model changes carries over to
    /// the next call. On `cpu` and `vulkan`, a call with the same shapes as the last one allocates nothing.
    ///
    /// There is one argument for each of [`Signature::inputs`]. Or there is one for each leaf of
    /// [`Signature::parameters`], and those that were fixed at export must have their values.
    pub fn call(&mut self, arguments: &[Argument<'_>]) -> Result<Outputs<'_>> {
        self.perform(arguments, None).map_err(|error| error.at(self.signature().name()))?;
        Ok(Outputs { function: self })
    }

    /// As [`Self::call`], and writes each of [`Signature::outputs`] to a destination of its dtype and shape.
    ///
    /// The memory from a destination's lowest element to its highest must not overlap that of an input or of another
    /// destination. A call that is refused changes no destination.
    pub fn call_into(
        &mut self,
        arguments: &[Argument<'_>],
        destinations: &mut [Destination<'_>],
    ) -> Result<Outputs<'_>> {
        self.perform(arguments, Some(destinations)).map_err(|error| error.at(self.signature().name()))?;
        Ok(Outputs { function: self })
    }

    /// Checks the arguments and gives the shape of each output, without running. One that depends on data has none.
    pub fn output_shapes(&self, arguments: &[Argument<'_>]) -> Result<Vec<Option<Vec<usize>>>> {
        let (binder, mut sizes) = (&*self.compiled.binder, self.sizes.clone());
        let named = |error: vitric_ir::Error| error.at(self.signature().name());
        binder.bind(arguments, self.device(), &mut sizes).map_err(named)?;
        let shapes = self.shapes[..self.signature().outputs().len()].iter().cloned().enumerate();
        let shape = |(output, mut shape): (usize, Vec<usize>)| {
            (!binder.is_late(output)).then(|| binder.shape(output, &sizes, &mut shape).map(|()| shape)).transpose()
        };
        shapes.map(shape).collect::<Result<_>>().map_err(named)
    }

    /// Lets a call be stopped. `stop` is asked on the calling thread at each turn of any loop in the model. Once it
    /// says yes, the call fails with [`crate::ErrorKind::Interrupted`], and the function can be called again.
    pub fn interrupt_when(&mut self, stop: impl Fn() -> bool + Send + Sync + 'static) {
        self.interrupt = Some(Arc::new(stop));
    }

    fn perform(&mut self, arguments: &[Argument<'_>], destinations: Option<&mut [Destination<'_>]>) -> Result<()> {
        self.called = false;
        let (binder, device) = (&*self.compiled.binder, self.compiled.device());
        let inputs = binder.bind(arguments, device, &mut self.sizes)?;
        let destinations = match destinations {
            Some(given) => binder.check_destinations(given, inputs, device, &self.sizes).map(|()| given)?,
            None => &mut [],
        };
        load(&mut *self.executor, binder, inputs, device)?;
        let _watch = self.interrupt.as_ref().map(Watch::new);
        self.executor.run(&mut self.sizes, Transfer::Host)?;
        for (result, shape) in self.shapes.iter_mut().enumerate() {
            binder.shape(result, &self.sizes, shape)?;
        }
        self.store(destinations)?;
        self.called = true;
        Ok(())
    }

    fn store(&self, destinations: &mut [Destination<'_>]) -> Result<()> {
        let (binder, infos) = (&*self.compiled.binder, self.signature().outputs());
        for (output, destination) in destinations.iter().enumerate().filter(|&(output, _)| binder.is_late(output)) {
            let checked = binder.check_sizes(output, destination, &self.sizes);
            checked.map_err(|error| blame("output", &infos[output], &destination.as_argument(), error))?;
        }
        for (output, destination) in destinations.iter_mut().enumerate() {
            match Target::new(destination, &infos[output].ty, self.device())? {
                Target::Host(mut tensor) => tensor.copy_from(self.result(output).bytes),
            }
        }
        Ok(())
    }

    fn result(&self, position: usize) -> TensorView<'_> {
        let (dtype, shape) = (self.signature().results[position].dtype(), &self.shapes[position]);
        let bytes = self.executor.output(position, shape.iter().product::<usize>() * dtype.size());
        TensorView { dtype, shape, strides: None, bytes }
    }

    /// Sets the model's state back to what its file holds.
    pub fn reset(&mut self) -> Result<()> {
        self.executor.reset()
    }

    /// Runs the last call again and waits for it, moving nothing between the host and the device. This is for timing.
    pub fn repeat(&mut self) -> Result<()> {
        self.check_called()?;
        let _watch = self.interrupt.as_ref().map(Watch::new);
        self.executor.run(&mut self.sizes, Transfer::Resident)
    }

    /// Runs the last call again, and times each kernel, in the order they ran.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        self.check_called()?;
        let _watch = self.interrupt.as_ref().map(Watch::new);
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
        let function = self.function;
        positions.map(move |position| (function.signature().results[position].name(), function.result(position)))
    }
}

/// Hands the inputs to the device.
fn load(executor: &mut dyn Executor, binder: &Binder, inputs: Inputs<'_, '_>, device: &Device) -> Result<()> {
    for (input, info) in binder.signature.inputs.iter().enumerate() {
        let (dtype, size) = (info.dtype(), info.dtype().size());
        match Source::new(inputs.get(input), &info.ty, device)? {
            Source::Number(value) => {
                executor.input(input, size)?.copy_from_slice(&value.encode(dtype).to_le_bytes()[..size]);
            }
            Source::Host(tensor) => {
                let dense = executor.input(input, tensor.dense_bytes())?;
                tensor.copy_to(dense);
                check_narrow(dtype, dense).map_err(|error| error.at(format_args!("input `{}`", info.name())))?;
            }
        }
    }
    Ok(())
}

/// `i4` and `i48` are stored in wider integers, so their bytes can hold what is no value of theirs.
fn check_narrow(dtype: DType, bytes: &[u8]) -> Result<()> {
    let stored = match dtype {
        DType::I4 => DType::I8,
        DType::I48 => DType::I64,
        _ => return Ok(()),
    };
    let stored = TensorView { dtype: stored, shape: &[bytes.len() / dtype.size()], strides: None, bytes };
    match (0..stored.len()).map(|position| stored.get(position)).find(|&value| value.to(dtype) != value) {
        Some(value) => bail!(Argument, "{value} is not a value of {dtype}"),
        None => Ok(()),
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
