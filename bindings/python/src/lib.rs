//! `vitric._native`, the part of the Python package that is written in Rust. It makes flat calls. Names and nesting
//! are the job of the Python beside it.
//!
//! This crate is internal to vitric, and may change in any release.

mod arguments;
mod dlpack;
mod model;
mod numpy;
mod operator;
mod quantize;
mod resident;
mod signature;
mod state;
mod tasks;

use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError, PyValueError};
use pyo3::prelude::*;
use vitric::ErrorKind;

mod errors {
    pyo3::import_exception!(vitric._errors, Error);
    pyo3::import_exception!(vitric._errors, FileError);
    pyo3::import_exception!(vitric._errors, DeviceError);
    pyo3::import_exception!(vitric._errors, InvalidError);
    pyo3::import_exception!(vitric._errors, UnsupportedError);
    pyo3::import_exception!(vitric._errors, UnpredictableError);
}

fn exception(error: vitric::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Argument if error.is_type_error() => PyTypeError::new_err(message),
        ErrorKind::Argument => PyValueError::new_err(message),
        ErrorKind::File => errors::FileError::new_err(message),
        ErrorKind::Device => errors::DeviceError::new_err(message),
        ErrorKind::Invalid => errors::InvalidError::new_err(message),
        ErrorKind::Unsupported => errors::UnsupportedError::new_err(message),
        ErrorKind::Unpredictable => errors::UnpredictableError::new_err(message),
        ErrorKind::Interrupted => model::take_interruption().unwrap_or_else(|| PyKeyboardInterrupt::new_err(message)),
        _ => errors::Error::new_err(message),
    }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::model::{Compiled, Device, Function, Graph};
    #[pymodule_export]
    use crate::operator::register_operator;
    #[pymodule_export]
    use crate::resident::DeviceTensor;
    #[pymodule_export]
    use crate::state::State;
    #[pymodule_export]
    use crate::tasks::{Embedder, Recognizer, TextGenerator, Transcriber, prepare_picture};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `vitric` command, and gives its exit status. `export` gives the message of its failure, if any, and
    /// whether that is of something unsupported.
    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<std::ffi::OsString>, export: Py<PyAny>) -> u8 {
        let exporter = |command: &vitric_cli::Export| {
            let vitric_cli::Export { source, output, weights, activations, context } = command;
            let call = |py: Python<'_>| export.call1(py, (source, output, weights, activations, context))?.extract(py);
            match Python::attach(call).unwrap_or_else(|error: PyErr| Some((error.to_string(), false))) {
                Some((message, true)) => Err(vitric::Error::new(vitric::ErrorKind::Unsupported, message)),
                Some((message, false)) => Err(vitric::Error::new(vitric::ErrorKind::File, message)),
                None => Ok(()),
            }
        };
        py.detach(|| vitric_cli::main(words, Some(&exporter)))
    }
}
