//! Makes a model smaller and faster, by turning its weights into integers.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Graph, Program, Result, ensure};
use vitric_quantize::{Runner, Settings, Visitor};

use crate::{Argument, Device, DeviceId, Model, TensorView};

/// What weights become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// 8 bits, with a scale for each output channel.
    Int8,
    /// 4 bits in linear layers, with a half-precision scale for each group. Filters and embeddings get 8 bits.
    Int4,
}

/// What the other operand of each quantised layer becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activations {
    /// It stays as it is.
    #[default]
    Floats,
    /// In linear layers it gets 8 bits, with a scale for each 32 values that is found in each call.
    Dynamic,
    /// 8 bits, with one scale and zero point that come from the calibration inputs.
    Static,
}

/// Settings for [`Model::quantize`].
#[derive(Clone)]
pub struct QuantizeOptions {
    weights: Weights,
    activations: Activations,
    group: Option<usize>,
    skipped: Vec<String>,
    calibrated: Option<String>,
    progress: Option<Arc<dyn Fn(usize, usize) + Send + Sync>>,
}

/// What [`Model::quantize`] has saved and lost. An error is a root mean square, over that of the right values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeReport {
    /// The size of the model's constants before.
    pub bytes_before: usize,
    /// And afterwards.
    pub bytes_after: usize,
    /// The name and the error of each output, over the calibration inputs. Without those it is empty.
    pub outputs: Vec<(String, f64)>,
    /// The quantised layers, those with the greatest error first.
    pub layers: Vec<LayerError>,
}

/// What one layer has lost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerError {
    /// What [`QuantizeOptions::skip`] takes.
    pub name: String,
    /// For people to read, such as `int4 in groups of 32`.
    pub format: String,
    /// That of its result, given exact operands. Without calibration inputs it is that of its weights.
    pub error: f64,
}

impl QuantizeOptions {
    /// For these weights, and activations that stay floats.
    pub fn new(weights: Weights) -> Self {
        Self {
            weights,
            activations: Activations::Floats,
            group: None,
            skipped: Vec::new(),
            calibrated: None,
            progress: None,
        }
    }

    /// Sets what activations become.
    #[must_use]
    pub fn activations(mut self, activations: Activations) -> Self {
        self.activations = activations;
        self
    }

    /// Sets how many neighbouring weights of a linear layer share a scale: a multiple of 32. By default that is 32 in 4
    /// bits, and a whole row in 8. A layer whose rows it does not divide gets 8 bits and one scale for each.
    #[must_use]
    pub fn group(mut self, group: usize) -> Self {
        self.group = Some(group);
        self
    }

    /// Leaves a layer, or all those in a module, as floats.
    #[must_use]
    pub fn skip(mut self, name: impl Into<String>) -> Self {
        self.skipped.push(name.into());
        self
    }

    /// Names the function that the calibration inputs are for, if that is not the default one. The others share its
    /// weights.
    #[must_use]
    pub fn calibrated_function(mut self, name: impl Into<String>) -> Self {
        self.calibrated = Some(name.into());
        self
    }

    /// Has `report` called with the number of layers that are done, and that of all.
    #[must_use]
    pub fn progress(mut self, report: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }
}

impl fmt::Debug for QuantizeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { weights, activations, group, skipped, .. } = self;
        f.debug_tuple("QuantizeOptions").field(weights).field(activations).field(group).field(skipped).finish()
    }
}

/// Shows the sizes, the error of each output, and the layers that cost most.
impl fmt::Display for QuantizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let [before, after] = [self.bytes_before, self.bytes_after].map(|bytes| bytes as f64 / 1e6);
        write!(f, "weights: {before:.2} MB before, {after:.2} MB after, in {} layers", self.layers.len())?;
        for (name, error) in &self.outputs {
            write!(f, "\noutput {name}: relative error {:.3}%", 100.0 * error)?;
        }
        let measure = if self.outputs.is_empty() { "weights" } else { "result" };
        write!(f, "\nlayers with the greatest relative error in their {measure}:")?;
        let mut worst = self.layers.iter().take(SHOWN);
        worst.try_for_each(|layer| write!(f, "\n  {:>7.3}%  {} ({})", 100.0 * layer.error, layer.name, layer.format))
    }
}

/// Runs the quantiser's graphs on the CPU.
struct Calibration<'a> {
    model: &'a Model,
    device: Device,
    calls: &'a [Vec<Argument<'a>>],
    function: Option<usize>,
    options: &'a QuantizeOptions,
}

fn copied(view: TensorView<'_>) -> vitric_ir::Tensor {
    vitric_ir::Tensor::filled(view.dtype(), view.shape().to_vec(), |bytes| bytes.copy_from_slice(view.bytes()))
}

impl Runner for Calibration<'_> {
    fn compile(&self, constants: &Graph) -> Result<Arc<dyn Program>> {
        self.device.host()?.compile(constants)
    }

    fn calibrated(&self) -> Option<usize> {
        self.function
    }

    fn run(&self, graph: Graph, visit: Visitor) -> Result<()> {
        let mut function = self.model.probe(self.function.unwrap_or(0), graph)?.compile(&self.device)?.instantiate()?;
        self.calls.iter().enumerate().try_for_each(|(number, arguments)| {
            let outputs = function.call(arguments);
            let tensors =
                outputs.map(|it| it.iter().chain(it.updated_inputs()).map(|(_, view)| copied(view)).collect());
            tensors.and_then(&mut *visit).map_err(|error| error.at(format_args!("calibration input {}", number + 1)))
        })
    }

    fn progress(&self, done: usize, total: usize) {
        self.options.progress.iter().for_each(|report| report(done, total));
    }
}

/// Refuses calibration inputs that hold NaN. An infinity may be a mask, so that is only refused where it meets a layer.
fn check_numbers(calls: &[Vec<Argument<'_>>]) -> Result<()> {
    for (number, arguments) in calls.iter().enumerate() {
        let has_nan = |argument: &Argument| match argument {
            Argument::Tensor(view) => view.dtype().is_float() && view.to_f64().iter().any(|x| x.is_nan()),
            _ => false,
        };
        let (position, number) = (arguments.iter().position(has_nan).map(|position| position + 1), number + 1);
        ensure!(position.is_none(), Argument, "calibration input {number}: argument {} has NaN", position.unwrap_or(0));
    }
    Ok(())
}

impl Model {
    /// A copy whose linear layers, convolutions and large embeddings have integer weights. Tied weights stay tied.
    ///
    /// `calibration` has the arguments of successive calls of the default function. Static activations need some. With
    /// them the scales of the weights suit the activations better, and the report has the error of each output.
    ///
    /// ```
    /// # use vitric::{Model, QuantizeOptions, Weights};
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
    /// let model = Model::load("examples/digits/digits.pt2")?;
    /// let (small, report) = model.quantize(&QuantizeOptions::new(Weights::Int8), &[])?;
    /// assert!(report.bytes_after < report.bytes_before / 2);
    /// # Ok::<(), vitric::Error>(())
    /// ```
    pub fn quantize(
        &self,
        options: &QuantizeOptions,
        calibration: &[Vec<Argument<'_>>],
    ) -> Result<(Self, QuantizeReport)> {
        self.check_supported()?;
        check_numbers(calibration)?;
        let chosen = || crate::model::find(self.functions().map(|(name, _)| name), options.calibrated.as_deref());
        let function = (!calibration.is_empty()).then(chosen).transpose()?;
        let runner =
            Calibration { model: self, device: Device::open(DeviceId::Cpu)?, calls: calibration, function, options };
        let settings = Settings {
            four_bits: options.weights == Weights::Int4,
            group: options.group,
            activations: match options.activations {
                Activations::Floats => vitric_quantize::Activations::Floats,
                Activations::Dynamic => vitric_quantize::Activations::Dynamic,
                Activations::Static => vitric_quantize::Activations::Static,
            },
            skipped: &options.skipped,
        };
        let graphs = self.functions.iter().map(|function| &function.import.graph).collect_vec();
        let outcome = vitric_quantize::quantize(&graphs, &settings, &runner)?;
        let quantised = self.with_graphs(outcome.graphs)?;
        let [bytes_before, bytes_after] =
            [self, &quantised].map(|model| model.constants().map(|it| it.bytes().len()).sum());
        let layers =
            outcome.layers.into_iter().map(|it| LayerError { name: it.name, format: it.format, error: it.error });
        Ok((
            quantised,
            QuantizeReport { bytes_before, bytes_after, outputs: outcome.outputs, layers: layers.collect() },
        ))
    }
}
