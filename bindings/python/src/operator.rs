//! Operators that a Python function computes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use vitric::{Argument, Device, DeviceId, Error, ErrorKind, OperatorCall};

use crate::arguments::Value;
use crate::{exception, model, numpy};

fn compute(function: &Bound<'_, PyAny>, name: &str, call: OperatorCall<'_>) -> PyResult<()> {
    let py = function.py();
    let copies = call.inputs.iter().map(|view| numpy::array_or_tensor(py, view.to_tensor().map_err(exception)?));
    let results: Vec<Bound<'_, PyAny>> =
        function.call1((call.arguments, copies.collect::<PyResult<Vec<_>>>()?))?.extract()?;
    let wrong = |cause: String| PyValueError::new_err(format!("the function for `{name}` gave {cause}"));
    if results.len() != call.outputs.len() {
        return Err(wrong(format!("{} results, not {}", results.len(), call.outputs.len())));
    }
    for (result, output) in results.iter().zip(call.outputs) {
        let value = Value::new(result)?;
        let Argument::Raw(raw) = value.argument() else { return Err(wrong(value.argument().to_string())) };
        let dense = Device::open(DeviceId::Reference).and_then(|host| host.upload_raw(raw)?.download());
        let dense = dense.map_err(exception)?;
        if (dense.dtype(), dense.shape()) != (output.dtype(), output.shape()) {
            let [got, expected] = [&dense, &*output].map(|it| format!("{}{:?}", it.dtype(), it.shape()));
            return Err(wrong(format!("{got}, not {expected}")));
        }
        *output = dense;
    }
    Ok(())
}

/// `function` takes the arguments as JSON and the tensors among them, and gives a list of results.
#[pyfunction]
pub fn register_operator(name: String, function: Option<Py<PyAny>>) {
    let Some(function) = function else { return vitric::unregister_operator(&name) };
    vitric::register_operator(&name.clone(), move |call| {
        Python::attach(|py| compute(function.bind(py), &name, call)).map_err(|raised| {
            let message = raised.to_string();
            model::raise_after_call(raised);
            Error::new(ErrorKind::Interrupted, message)
        })
    });
}
