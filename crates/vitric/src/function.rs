//! One instance of a compiled function, and its calls.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use vitric_ir::interrupt::{self, Watch};
use vitric_ir::{Executor, Loans, Result, Transfer, ensure, error};

use crate::binder::{Binder, Target, blame};
use crate::loading::Loaded;
use crate::signature::names;
use crate::trim::Trimmer;
use crate::{Argument, Destination, Device, DeviceTensor, Signature, State, TensorView};

/// One instance of a compiled function, with its own working memory. It can move between threads.
pub struct Function {
    executor: Box<dyn Executor>,
    binder: Arc<Binder>,
    state: State,
    /// The value of each dynamic size in the last call.
    sizes: Vec<i64>,
    /// The shape of each result of the last call.
    shapes: Vec<Vec<usize>>,
    /// Whether the device holds the inputs of a call that succeeded.
    called: bool,
    /// Whether the results of that call came to the host.
    on_host: bool,
    /// See [`Self::update_in_place`].
    in_place: bool,
    interrupt: Option<interrupt::Test>,
    trimmer: Trimmer,
}

/// Where a call's results go.
enum Wanted<'c, 'a> {
    OnHost,
    OnDevice(&'c mut Vec<DeviceTensor>),
    In(&'c mut [Destination<'a>]),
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
    /// The registers of a GPU's invocation, if the driver says.
    pub registers: Option<u64>,
    /// Likewise, how often its compiler ran out of them.
    pub spills: Option<u64>,
}

impl Function {
    pub(crate) fn new(binder: Arc<Binder>, executor: Box<dyn Executor>, state: State) -> Self {
        let Signature { sizes, results, .. } = &*binder.signature;
        let sizes = vec![0; sizes.len()];
        let shapes = results.iter().map(|info| vec![0; info.ty.rank()]).collect();
        let trimmer = Trimmer::new();
        let (called, on_host, in_place) = (false, false, false);
        Self { executor, binder, state, sizes, shapes, called, on_host, in_place, interrupt: None, trimmer }
    }

    /// The model's inputs, outputs and dynamic sizes.
    pub fn signature(&self) -> &Signature {
        &self.binder.signature
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.state.device
    }

    /// The state that it works on: its own, or that of its session.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Checks the arguments, runs the model and waits for its results. State that the model changes carries over to
    /// the next call. On `cpu` and `vulkan`, a call with the same shapes as the last one allocates nothing,
    /// unless it is the one that gives back the memory of a far larger call.
    ///
    /// A call that fails leaves the state as it was. If the device itself fails and cannot do that, later calls are
    /// refused until [`Self::reset`].
    ///
    /// There is one argument for each of [`Signature::inputs`]. Or there is one for each leaf of
    /// [`Signature::parameters`], and those that were fixed at export must have their values.
    pub fn call(&mut self, arguments: &[Argument<'_>]) -> Result<Outputs<'_>> {
        self.perform(arguments, Wanted::OnHost).map_err(|error| error.at(self.signature().name()))?;
        Ok(Outputs { function: self })
    }

    /// As [`Self::call`], and writes each of [`Signature::outputs`] to a destination of its dtype and shape.
    ///
    /// The memory from a destination's lowest element to its highest must not overlap that of an input or of another
    /// destination. A call that is refused changes no destination. If every destination is on a GPU and the model
    /// changes no input, nothing comes to the host, and the result is empty.
    pub fn call_into(
        &mut self,
        arguments: &[Argument<'_>],
        destinations: &mut [Destination<'_>],
    ) -> Result<Outputs<'_>> {
        self.perform(arguments, Wanted::In(destinations)).map_err(|error| error.at(self.signature().name()))?;
        Ok(Outputs { function: self })
    }

    /// As [`Self::call`], but the results stay on the device: [`Signature::outputs`], and then the new values of
    /// [`Signature::updated_inputs`]. Later calls leave them as they are.
    pub fn call_on_device(&mut self, arguments: &[Argument<'_>]) -> Result<Vec<DeviceTensor>> {
        let mut kept = Vec::new();
        self.perform(arguments, Wanted::OnDevice(&mut kept)).map_err(|error| error.at(self.signature().name()))?;
        Ok(kept)
    }

    /// Checks the arguments and gives the shape of each output, without running. One that depends on data has none.
    pub fn output_shapes(&self, arguments: &[Argument<'_>]) -> Result<Vec<Option<Vec<usize>>>> {
        let binder = &*self.binder;
        let mut sizes = self.sizes.clone();
        let named = |error: vitric_ir::Error| error.at(self.signature().name());
        binder.bind(arguments, self.device(), &mut sizes).map_err(named)?;
        let shapes = self.shapes[..self.signature().outputs().len()].iter().cloned().enumerate();
        let shape = |(output, mut shape): (usize, Vec<usize>)| {
            (!binder.is_late(output)).then(|| binder.shape(output, &sizes, &mut shape).map(|()| shape)).transpose()
        };
        shapes.map(shape).collect::<Result<_>>().map_err(named)
    }

    /// Lets a call be stopped. `stop` is asked on the calling thread at each turn of any loop in the model. Once it
    /// says yes, the call fails with [`crate::ErrorKind::Interrupted`], and leaves the state as it was.
    pub fn interrupt_when(&mut self, stop: impl Fn() -> bool + Send + Sync + 'static) {
        self.interrupt = Some(Arc::new(stop));
    }

    /// Has later calls write the new value of each of [`Signature::updated_inputs`] into its argument, as PyTorch does,
    /// and leave it out of their results. Each such argument must be a [`DeviceTensor`] or a DLPack tensor.
    ///
    /// If the model only writes rows or slices of it, as of a key/value cache, nothing else of it is copied: on the CPU
    /// for a DLPack tensor in row-major order, and on a GPU for a tensor on the device. A call that fails leaves the
    /// arguments as they were, unless the device itself fails. Such a call cannot be repeated or profiled.
    pub fn update_in_place(&mut self) {
        self.in_place = !self.signature().updated_inputs().is_empty();
        self.called &= !self.in_place;
    }

    /// How many results a call gives.
    fn given_results(&self) -> usize {
        if self.in_place { self.signature().outputs().len() } else { self.shapes.len() }
    }

    fn perform(&mut self, arguments: &[Argument<'_>], mut wanted: Wanted<'_, '_>) -> Result<()> {
        self.called = false;
        self.device().check_process()?;
        let binder = &*self.binder.clone();
        let device = &self.state.device.clone();
        let inputs = binder.bind(arguments, device, &mut self.sizes)?;
        let to_host = match &mut wanted {
            Wanted::OnHost => true,
            Wanted::OnDevice(_) => false,
            Wanted::In(given) => {
                let on_host = binder.check_destinations(given, inputs, device, &self.sizes)?;
                on_host || self.given_results() > given.len()
            }
        };
        self.trimmer.before_call(&mut *self.executor);
        let mut loaded = Loaded::new(&mut *self.executor, binder, inputs, device, self.in_place)?;
        let (loans, write_back) = loaded.parts();
        let writes_to_host = write_back.iter().any(|(_, target)| matches!(target, Target::Host(_)));
        self.on_host = to_host || writes_to_host || !device.backend.has_own_memory();
        self.all_or_nothing(loans, |function| {
            function.run(wanted, loans)?;
            write_back.iter_mut().try_for_each(|(result, target)| function.write(*result, target))
        })?;
        self.called = !self.in_place;
        Ok(())
    }

    /// Does `work`, which starts with a run. If it fails, the state is set back to what it was, or else marked as lost.
    /// So are the arguments that it has written into.
    fn all_or_nothing<T>(&mut self, loans: Loans, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _watch = self.interrupt.as_ref().map(Watch::new);
        if !self.signature().has_state() {
            let outcome = work(self);
            if outcome.is_err() && self.in_place {
                // Only a device that has failed cannot, and the error says that already.
                self.executor.undo_lending(&self.sizes, loans).ok();
            }
            return outcome;
        }
        let variables = self.state.variables.clone();
        let mut turn = variables.turn();
        turn.check_sound()?;
        // This comes first so that it holds after a panic too.
        turn.lose("an earlier call failed part of the way");
        let outcome = work(self);
        if outcome.is_ok() || self.executor.undo_lending(&self.sizes, loans).is_ok() {
            turn.recover();
        }
        outcome
    }

    /// Runs the model on the inputs that have been loaded, and puts its results where they are wanted.
    fn run(&mut self, wanted: Wanted<'_, '_>, loans: Loans) -> Result<()> {
        self.executor.run_lending(
            &mut self.sizes,
            if self.on_host { Transfer::Host } else { Transfer::Keep },
            loans,
        )?;
        for (result, shape) in self.shapes.iter_mut().enumerate() {
            self.binder.shape(result, &self.sizes, shape)?;
        }
        match wanted {
            Wanted::OnHost => Ok(()),
            Wanted::OnDevice(kept) => {
                (0..self.given_results()).try_for_each(|at| self.keep(at).map(|it| kept.push(it)))
            }
            Wanted::In(destinations) => self.store(destinations),
        }
    }

    fn write(&mut self, result: usize, target: &mut Target) -> Result<()> {
        match target {
            Target::Host(tensor) => tensor.copy_from(self.result(result).bytes),
            Target::Device(tensor) => tensor.store(&mut *self.executor, result)?,
        }
        Ok(())
    }

    fn store(&mut self, destinations: &mut [Destination<'_>]) -> Result<()> {
        let binder = &*self.binder.clone();
        let infos = binder.signature.outputs();
        for (output, destination) in destinations.iter().enumerate().filter(|&(output, _)| binder.is_late(output)) {
            let checked = binder.check_sizes(output, destination, &self.sizes);
            checked.map_err(|error| blame("output", &infos[output], &destination.as_argument(), error))?;
        }
        for (output, destination) in destinations.iter_mut().enumerate() {
            self.write(output, &mut Target::new(destination, &infos[output].ty, &self.state.device)?)?;
        }
        Ok(())
    }

    /// A result of the last call as a tensor of its own.
    fn keep(&mut self, position: usize) -> Result<DeviceTensor> {
        if self.on_host {
            return self.device().upload(self.result(position));
        }
        let dtype = self.signature().results[position].dtype();
        let shape = &self.shapes[position];
        let memory = self.executor.kept_output(position, shape.iter().product::<usize>() * dtype.size())?;
        Ok(DeviceTensor::on_gpu(&self.state.device, dtype, shape, memory))
    }

    fn result(&self, position: usize) -> TensorView<'_> {
        let dtype = self.signature().results[position].dtype();
        let shape = &self.shapes[position];
        let bytes = self.executor.output(position, shape.iter().product::<usize>() * dtype.size());
        TensorView { dtype, shape, strides: None, bytes }
    }

    /// Sets [`Self::state`] back to what the model's file holds.
    pub fn reset(&mut self) -> Result<()> {
        self.state.reset()
    }

    /// For vitric's own bindings, when they fail after a call has changed the state. It does nothing without state.
    #[doc(hidden)]
    pub fn refuse_until_reset(&mut self, cause: &'static str) {
        if self.signature().has_state() {
            self.state.variables.turn().lose(cause);
        }
    }

    /// Runs the last call again and waits for it, moving nothing between the host and the device. This is for timing.
    /// The CPU reads large inputs in place, so here it has their values from an earlier call.
    pub fn repeat(&mut self) -> Result<()> {
        self.check_called()?;
        self.all_or_nothing(Loans::default(), |function| function.executor.run(&mut function.sizes, Transfer::Resident))
    }

    /// Runs the last call again, and times each kernel, in the order they ran.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        self.check_called()?;
        let timings =
            self.all_or_nothing(Loans::default(), |function| function.executor.profile(&mut function.sizes))?;
        let rows = timings.into_iter().map(|timing| {
            let vitric_ir::Timing { kernel, origin, time, flops, bytes, registers, spills } = timing;
            let place = if origin.module.is_empty() { &origin.name } else { &origin.module };
            KernelTime {
                kernel,
                operator: origin.operator.clone(),
                place: place.clone(),
                time,
                flops,
                bytes,
                registers,
                spills,
            }
        });
        Ok(rows.collect())
    }

    /// For vitric's own tests, which poison and fence the device's memory.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn executor(&mut self) -> &mut dyn Executor {
        &mut *self.executor
    }

    fn check_called(&self) -> Result<()> {
        ensure!(self.called, Argument, "there is no successful call to run again");
        self.device().check_process()
    }
}

impl<'a> Outputs<'a> {
    /// The output with this name.
    pub fn get(self, name: &str) -> Result<TensorView<'a>> {
        let found = self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        ensure!(self.function.on_host, Argument, "the outputs stayed on the device");
        found.ok_or_else(|| {
            error!(Argument, "there is no output `{name}`, only {}", names(self.function.signature().outputs()))
        })
    }

    /// Each output with its name, in the order of [`Signature::outputs`].
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        self.results(0..self.function.signature().outputs().len())
    }

    /// The name and new value of each input that the model changes in place. The caller's tensors stay as they were.
    /// After [`Function::update_in_place`], those have the new values instead.
    pub fn updated_inputs(self) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        self.results(self.function.signature().outputs().len()..self.function.given_results())
    }

    fn results(self, positions: Range<usize>) -> impl ExactSizeIterator<Item = (&'a str, TensorView<'a>)> {
        let function = self.function;
        let positions = if function.on_host { positions } else { 0..0 };
        positions.map(move |position| (function.signature().results[position].name(), function.result(position)))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("device", self.device()).field("signature", self.signature()).finish()
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
