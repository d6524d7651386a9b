//! The variables of a session.

use pyo3::prelude::*;

use crate::arguments::Value;
use crate::{exception, numpy, signature};

/// A model's variables on a device.
#[pyclass(frozen, module = "vitric._native")]
pub struct State(pub vitric::State);

#[pymethods]
impl State {
    fn variables<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0.variables().iter().map(|info| signature::tensor(py, info)).collect()
    }

    fn read<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        numpy::array_or_tensor(py, py.detach(|| self.0.read(name)).map_err(exception)?)
    }

    fn read_all<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let all = py.detach(|| self.0.read_all()).map_err(exception)?;
        all.into_iter().map(|(name, tensor)| Ok((name.into(), numpy::array_or_tensor(py, tensor)?))).collect()
    }

    fn write_all(&self, py: Python<'_>, values: Vec<(String, Bound<'_, PyAny>)>) -> PyResult<()> {
        let held = values.iter().map(|(_, value)| Value::new(value)).collect::<PyResult<Vec<_>>>()?;
        let named: Vec<_> = values.iter().zip(&held).map(|((name, _), value)| (&name[..], value.argument())).collect();
        py.detach(|| self.0.write_all(&named)).map_err(exception)
    }

    fn copy_from(&self, py: Python<'_>, source: &Self) -> PyResult<()> {
        py.detach(|| self.0.copy_from(&source.0)).map_err(exception)
    }

    fn seed(&self, py: Python<'_>, seed: u64) -> PyResult<()> {
        py.detach(|| self.0.seed(seed)).map_err(exception)
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.reset()).map_err(exception)
    }
}
