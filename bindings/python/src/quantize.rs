//! The settings and the report of quantisation.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use vitric::{Activations, QuantizeOptions, QuantizeReport, Weights};

/// The text, the sizes before and after, the error of each output, and the name, format and error of each layer.
pub type Report = (String, usize, usize, Vec<(String, f64)>, Vec<(String, String, f64)>);

pub fn report(report: QuantizeReport) -> Report {
    let text = report.to_string();
    let layers = report.layers.into_iter().map(|layer| (layer.name, layer.format, layer.error)).collect();
    (text, report.bytes_before, report.bytes_after, report.outputs, layers)
}

#[derive(FromPyObject)]
pub struct Settings(String, Option<String>, Option<usize>, Vec<String>, Option<String>);

impl Settings {
    pub fn options(self) -> PyResult<QuantizeOptions> {
        let Self(weights, activations, group, skipped, calibrated) = self;
        let wrong = |expected: &str, got: &str| PyValueError::new_err(format!("expected {expected}, got {got:?}"));
        let weights = match weights.as_str() {
            "int8" => Weights::Int8,
            "int4" => Weights::Int4,
            other => return Err(wrong("the weights 'int8' or 'int4'", other)),
        };
        let activations = match activations.as_deref() {
            None => Activations::Floats,
            Some("dynamic") => Activations::Dynamic,
            Some("static") => Activations::Static,
            Some(other) => return Err(wrong("the activations None, 'dynamic' or 'static'", other)),
        };
        let options =
            group.into_iter().fold(QuantizeOptions::new(weights).activations(activations), QuantizeOptions::group);
        let options = calibrated.into_iter().fold(options, QuantizeOptions::calibrated_function);
        Ok(skipped.into_iter().fold(options, QuantizeOptions::skip))
    }
}
