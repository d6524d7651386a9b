//! Post-training quantisation: turns the float weights of a model's graphs into integers.
//!
//! `layers` finds the weights, `calibrate` gathers statistics of the activations, `smoothing` evens out the channels
//! of both, `scales` and `ranges` search for the scales of each, `rewrite` builds the new graphs, and `errors`
//! measures what was lost.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod affine;
mod calibrate;
mod errors;
mod layers;
mod points;
mod ranges;
mod rewrite;
mod scales;
mod smoothing;
mod strided;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Graph, Program, Result, Tensor, bail, ensure};

use crate::calibrate::Statistics;
use crate::layers::Layer;
use crate::rewrite::Recipe;
use crate::scales::{Format, Quantised};

/// How many neighbours in a row of activations share a dynamic scale. It is also the usual group of 4-bit weights.
pub const BLOCK: usize = 32;

/// How activations are quantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activations {
    /// They are not.
    Floats,
    /// In each call, a [`BLOCK`] at a time.
    Dynamic,
    /// With one scale and zero point for each tensor, from the calibration inputs.
    Static,
}

/// What to do.
pub struct Settings<'a> {
    /// Whether the weights of matrix products get 4 bits, and not 8.
    pub four_bits: bool,
    /// How many neighbours in a row of those share a scale, if not the default.
    pub group: Option<usize>,
    /// What becomes of their other operands.
    pub activations: Activations,
    /// The names of layers, or of the modules around them, that stay floats.
    pub skipped: &'a [String],
}

/// Is given the outputs of each call in turn.
pub type Visitor<'v> = &'v mut dyn FnMut(Vec<Tensor>) -> Result<()>;

/// Runs graphs for the quantiser.
pub trait Runner {
    /// The program for a graph that has no inputs.
    fn compile(&self, constants: &Graph) -> Result<Arc<dyn Program>>;

    /// The position of the function that the calibration inputs are for, if there are any.
    fn calibrated(&self) -> Option<usize>;

    /// Calls a graph with the inputs of that function on each of them, starting from its initial state.
    fn run(&self, graph: Graph, visit: Visitor) -> Result<()>;

    /// Is told that so many of the layers are done.
    fn progress(&self, done: usize, total: usize);
}

/// What became of one layer.
pub struct LayerOutcome {
    /// Its module, or else its node.
    pub name: String,
    /// Such as `int4 in groups of 32`.
    pub format: String,
    /// The root mean square of its error, over that of its result. Without inputs it is that of its weights.
    pub error: f64,
}

/// A quantised model.
pub struct Outcome {
    /// One for each function.
    pub graphs: Vec<Graph>,
    /// Those with the greatest error first.
    pub layers: Vec<LayerOutcome>,
    /// The relative error of each output of the calibrated function.
    pub outputs: Vec<(String, f64)>,
}

/// The graph with its weights as constants or views of them.
fn normalised(graph: &Graph, settings: &Settings, runner: &dyn Runner) -> Result<Graph> {
    let graph = vitric_passes::form_quantised_products(graph)?;
    let graph = vitric_passes::fold_constants(&graph, &|constants| runner.compile(constants))?;
    if settings.activations == Activations::Static { affine::fold_into_filters(&graph) } else { Ok(graph) }
}

/// The layers of each graph that are to be quantised.
fn chosen_layers<'g>(graphs: &'g [Graph], skipped: &[String]) -> Result<Vec<Vec<Layer<'g>>>> {
    let mut all = graphs.iter().map(layers::find).collect_vec();
    if let Some(unknown) = skipped.iter().find(|name| !all.iter().flatten().any(|layer| layer.is_within(name))) {
        let examples = all.iter().flatten().map(Layer::name).unique().take(3).format("`, `");
        bail!(Argument, "there is no layer `{unknown}` to leave out; the layers have names such as `{examples}`");
    }
    all.iter_mut().for_each(|layers| layers.retain(|layer| !skipped.iter().any(|name| layer.is_within(name))));
    ensure!(all.iter().flatten().next().is_some(), Argument, "the model has no float weights left to quantise");
    Ok(all)
}

/// Quantises each weight once, however many layers and functions read it.
fn quantised_weights(
    graphs: &[Graph],
    layers: &[Vec<Layer>],
    statistics: &Statistics,
    settings: &Settings,
    runner: &dyn Runner,
) -> Result<HashMap<strided::Key, Quantised>> {
    let users = layers.iter().flatten().into_group_map_by(|layer| layer.weights.key());
    let formats = users.iter().map(|(key, users)| (key.clone(), Format::of(users, settings))).collect();
    // Static scales are of the activations as they are.
    let smoothed = runner.calibrated().filter(|_| settings.activations != Activations::Static);
    let smooth = |at: usize| smoothing::choose(&graphs[at], &layers[at], &formats, statistics, settings.activations);
    let mut multipliers = smoothed.map(smooth).unwrap_or_default();
    let mut weights = HashMap::new();
    for layer in layers.iter().flatten().unique_by(|layer| layer.weights.key()) {
        let key = layer.weights.key();
        let importance = statistics.importance.get(&key).map(Vec::as_slice);
        let quantised = scales::quantise(&layer.weights, formats[&key], importance, multipliers.remove(&key));
        weights.insert(key, quantised.map_err(|error| error.at(format_args!("`{}`", layer.name())))?);
        runner.progress(weights.len(), users.len());
    }
    Ok(weights)
}

/// Quantises the functions of one model.
pub fn quantize(graphs: &[&Graph], settings: &Settings, runner: &dyn Runner) -> Result<Outcome> {
    let is_static = settings.activations == Activations::Static;
    let calibrated = runner.calibrated();
    ensure!(!is_static || calibrated.is_some(), Argument, "static activations need calibration inputs");
    ensure!(!is_static || graphs.len() == 1, Argument, "static activations need a model of one function; choose one");
    let is_whole = settings.group.is_none_or(|group| group > 0 && group.is_multiple_of(BLOCK));
    ensure!(is_whole, Argument, "a group must be a multiple of {BLOCK} weights");
    let graphs: Vec<Graph> = graphs.iter().map(|graph| normalised(graph, settings, runner)).try_collect()?;
    let layers = chosen_layers(&graphs, settings.skipped)?;
    let points = if is_static { points::choose(&graphs[0], &layers[0]) } else { points::Points::default() };
    let statistics = calibrated.map(|at| calibrate::gather(&graphs[at], &layers[at], &points, runner)).transpose()?;
    let statistics = statistics.unwrap_or_default();
    let weights = quantised_weights(&graphs, &layers, &statistics, settings, runner)?;
    let recipe = |function: usize| Recipe {
        layers: layers[function]
            .iter()
            .map(|layer| (layer.result(), (layer, &weights[&layer.weights.key()])))
            .collect(),
        activations: settings.activations,
        points: &points,
        ranges: &statistics.ranges,
    };
    let quantised: Vec<Graph> = graphs.iter().enumerate().map(|(at, graph)| recipe(at).apply(graph)).try_collect()?;
    let measured =
        calibrated.map(|at| errors::measure(&graphs[at], &quantised[at], &recipe(at), runner)).transpose()?;
    let errors::Measured { by_weights, outputs } = measured.unwrap_or_default();
    let outcome = |layer: &Layer| {
        let (key, own) = (layer.weights.key(), &weights[&layer.weights.key()]);
        LayerOutcome {
            name: layer.name().into(),
            format: own.format.to_string(),
            error: *by_weights.get(&key).unwrap_or(&own.error),
        }
    };
    let layers = layers.iter().flatten().unique_by(|layer| layer.weights.key()).map(outcome);
    Ok(Outcome { graphs: quantised, layers: layers.sorted_by(|a, b| b.error.total_cmp(&a.error)).collect(), outputs })
}
