//! Devices, models and flat calls. Whatever takes time runs without the GIL.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};
use vitric::{Argument, CompileOptions, DeviceOptions, LoadOptions, Model, Precision, SharedFunction, Tensor};

use crate::arguments::Value;
use crate::dlpack::Torch;
use crate::resident::DeviceTensor;
use crate::state::State;
use crate::{exception, numpy, quantize};

/// An open device.
#[pyclass(frozen, module = "vitric._native")]
pub struct Device(pub vitric::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, name: &str, threads: Option<usize>) -> PyResult<Self> {
        let options = threads.into_iter().fold(DeviceOptions::default(), DeviceOptions::threads);
        py.detach(|| vitric::Device::open_with(name.parse()?, &options)).map(Self).map_err(exception)
    }

    #[getter]
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    /// The GPUs that `auto` passed over, each with the reason.
    #[getter]
    fn passed_over(&self) -> Vec<String> {
        self.0.passed_over().to_vec()
    }

    fn upload(&self, tensor: &Bound<'_, PyAny>) -> PyResult<DeviceTensor> {
        let value = Value::new(tensor)?;
        let Argument::Raw(raw) = value.argument() else {
            return Err(PyTypeError::new_err(format!(
                "upload: expected a tensor on the host, got {}",
                value.argument()
            )));
        };
        tensor.py().detach(|| self.0.upload_raw(raw)).map(DeviceTensor).map_err(exception)
    }
}

/// A model that belongs to no device.
#[pyclass(frozen, module = "vitric._native")]
pub struct Graph(pub Model);

#[pymethods]
impl Graph {
    #[staticmethod]
    fn load(
        py: Python<'_>,
        path: PathBuf,
        verify_weights: bool,
        map: bool,
        share_state: bool,
        function: Option<String>,
    ) -> PyResult<Self> {
        let options = LoadOptions::default().verify_weights(verify_weights).map(map).share_state(share_state);
        let options = function.into_iter().fold(options, LoadOptions::function);
        py.detach(|| Model::load_with(path, &options)).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn load_language_model(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| vitric_tasks::load_language_model(path, &LoadOptions::default())).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, file: PyBackedBytes, name: &str) -> PyResult<Self> {
        py.detach(|| Model::from_bytes(file, &LoadOptions::default().name(name))).map(Self).map_err(exception)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let mut file = Vec::new();
        py.detach(|| self.0.write(&mut file)).map_err(exception)?;
        Ok(PyBytes::new(py, &file))
    }

    /// With a device, it adds what is prepared for that.
    fn save(&self, py: Python<'_>, path: PathBuf, device: Option<&Device>, half: bool) -> PyResult<()> {
        let save = || match device {
            Some(device) => self.0.save_for(path, &device.0, &compile_options(half)),
            None => self.0.save(path),
        };
        py.detach(save).map_err(exception)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    /// The name and the signature of each function.
    fn functions<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        self.0.functions().map(|(name, signature)| Ok((name, crate::signature::describe(py, signature)?))).collect()
    }

    /// The name of the default function, if there is one.
    fn default_function(&self) -> Option<String> {
        self.0.default_function().ok()?.functions().next().map(|(name, _)| name.into())
    }

    /// Each dynamic size of the default function that has a name in the source model, with that.
    fn size_names(&self) -> Vec<(&str, &str)> {
        self.0.signature().dynamic_sizes().iter().filter_map(|size| Some((size.name(), size.label()?))).collect()
    }

    fn with_size_names(&self, names: Vec<std::collections::HashMap<String, String>>) -> Self {
        Self(self.0.clone().with_size_names(&names))
    }

    /// The operators that vitric has no rule for, or none for their arguments.
    fn lacking(&self) -> Vec<&str> {
        self.0.lacking()
    }

    fn with_asset(&self, name: &str, contents: &[u8]) -> Self {
        Self(self.0.clone().with_asset(name, contents))
    }

    fn quantize(
        &self,
        py: Python<'_>,
        settings: quantize::Settings,
        calls: Vec<Bound<'_, PyTuple>>,
    ) -> PyResult<(Self, quantize::Report)> {
        let options = settings.options()?;
        let held = calls.iter().map(values).collect::<PyResult<Vec<_>>>()?;
        let calls: Vec<Vec<_>> = held.iter().map(|call| call.iter().map(Value::argument).collect()).collect();
        let (model, report) = py.detach(|| self.0.quantize(&options, &calls)).map_err(exception)?;
        Ok((Self(model), quantize::report(report)))
    }

    fn compile(&self, py: Python<'_>, device: &Device, half: bool, tune: bool) -> PyResult<Compiled> {
        let options = vitric_cli::with_progress(compile_options(half).tune(tune));
        py.detach(|| self.0.compile_with(&device.0, &options)).map(Compiled).map_err(exception)
    }
}

/// A model that is ready for a device, with its weights there.
#[pyclass(frozen, module = "vitric._native")]
pub struct Compiled(vitric::Compiled);

#[pymethods]
impl Compiled {
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.device().clone())
    }

    fn new_state(&self, py: Python<'_>) -> PyResult<State> {
        py.detach(|| self.0.new_state()).map(State).map_err(exception)
    }

    fn function(&self, py: Python<'_>, name: &str, state: &State) -> PyResult<Function> {
        py.detach(|| self.0.function(name)?.share_on(&state.0)).map(Function).map_err(exception)
    }
}

pub fn compile_options(half: bool) -> CompileOptions {
    CompileOptions::default().precision(if half { Precision::Half } else { Precision::Model })
}

thread_local! {
    static SIGNALS_CHECKED: Cell<Instant> = Cell::new(Instant::now());
    /// What a signal's handler or a registered function raised during this thread's call.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Lets Ctrl-C end a model's loop. Taking the GIL at every turn would slow both the loop and other threads.
pub fn interrupted() -> bool {
    if SIGNALS_CHECKED.get().elapsed() < Duration::from_millis(100) {
        return false;
    }
    INTERRUPTION.set(Python::attach(|py| py.check_signals()).err());
    SIGNALS_CHECKED.set(Instant::now());
    INTERRUPTION.with_borrow(Option::is_some)
}

pub fn raise_after_call(error: PyErr) {
    INTERRUPTION.set(Some(error));
}

pub fn take_interruption() -> Option<PyErr> {
    INTERRUPTION.take()
}

const NOT_HANDED_OVER: &str = "a call was interrupted or failed after the model had run";

/// One function over one state. Several threads may call it at once.
#[pyclass(frozen, module = "vitric._native")]
pub struct Function(SharedFunction);

fn values<'py>(objects: &Bound<'py, PyTuple>) -> PyResult<Vec<Value<'py>>> {
    objects.iter().map(|object| Value::new(&object)).collect()
}

#[pymethods]
impl Function {
    /// Gives the outputs, unless they have destinations, and writes to the inputs that the model changes.
    /// They are PyTorch tensors if an argument is one or `to_torch` asks for it, and otherwise NumPy arrays.
    #[pyo3(signature = (arguments, destinations = None, to_torch = false, /))]
    fn call<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        destinations: Option<&Bound<'py, PyTuple>>,
        to_torch: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = arguments.py();
        let given = values(arguments)?;
        let mut places = destinations.map(values).transpose()?;
        let to_torch = to_torch || given.iter().any(|value| matches!(value, Value::TorchTensor(_)));
        let torch = if to_torch { Torch::imported(py)? } else { None };
        if torch.is_none() && places.is_none() {
            numpy::check_outputs(py, self.0.compiled().signature())?;
        }
        let arguments: Vec<_> = given.iter().map(Value::argument).collect();
        let destinations = places.as_mut().map(|places| places.iter_mut().map(Value::destination).collect());
        let results = py.detach(|| self.run(&arguments, destinations)).map_err(exception)?;
        let convert = |tensor| match torch {
            Some(torch) => torch.tensor(py, tensor),
            None => numpy::array_or_tensor(py, tensor),
        };
        // Python would raise a Ctrl-C from during the run as soon as this returns, and the results would be lost.
        let converted = results.into_iter().map(convert).collect::<PyResult<_>>();
        converted.and_then(|all| py.check_signals().map(|()| all)).inspect_err(|_| self.refuse_until_reset(py))
    }

    /// As `call`, but the outputs stay on the device.
    fn call_on_device(&self, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<DeviceTensor>> {
        let py = arguments.py();
        let given = values(arguments)?;
        let arguments: Vec<_> = given.iter().map(Value::argument).collect();
        let run = |function: &mut vitric::Function| {
            function.interrupt_when(interrupted);
            function.update_in_place();
            function.call_on_device(&arguments)
        };
        let results = py.detach(|| self.0.with(run)).map_err(exception)?;
        py.check_signals().inspect_err(|_| self.refuse_until_reset(py))?;
        Ok(results.into_iter().map(DeviceTensor).collect())
    }

    /// Marks the state as lost, because a call has changed it and its results have not reached the caller.
    fn refuse_until_reset(&self, py: Python<'_>) {
        let refuse = |function: &mut vitric::Function| {
            function.refuse_until_reset(NOT_HANDED_OVER);
            Ok(())
        };
        py.detach(|| self.0.with(refuse)).ok();
    }
}

impl Function {
    fn run(
        &self,
        arguments: &[vitric::Argument<'_>],
        destinations: Option<Vec<vitric::Destination<'_>>>,
    ) -> vitric::Result<Vec<Tensor>> {
        self.0.with(|function| {
            function.interrupt_when(interrupted);
            function.update_in_place();
            let (outputs, returned) = match destinations {
                Some(mut destinations) => (function.call_into(arguments, &mut destinations)?, 0),
                None => (function.call(arguments)?, usize::MAX),
            };
            let copies: vitric::Result<_> = outputs.iter().take(returned).map(|(_, view)| view.to_tensor()).collect();
            copies.inspect_err(|_| function.refuse_until_reset(NOT_HANDED_OVER))
        })
    }
}
