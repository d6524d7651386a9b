//! `vitric quantize`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use itertools::Itertools;
use vitric::{Activations, QuantizeOptions, Result, Weights};

use crate::files::inputs;
use crate::options::ModelOptions;
use crate::print;
use crate::progress::Progress;

#[derive(Args)]
pub struct Quantize {
    #[command(flatten)]
    model: ModelOptions,
    /// What the weights become
    #[arg(long, value_enum)]
    weights: WeightsName,
    /// What the activations of those layers become [default: they stay floats]
    #[arg(long, value_enum)]
    activations: Option<ActivationsName>,
    /// The inputs of one call each, as .safetensors or .npz. They improve the scales, and the error is measured on them
    #[arg(long, value_name = "FILE", num_args = 1.., required_if_eq("activations", "static"))]
    calibration: Vec<PathBuf>,
    /// How many weights of a linear layer share a scale: a multiple of 32 [default: 32 for int4, a row for int8]
    #[arg(long, value_name = "N")]
    group: Option<usize>,
    /// Leave this layer, or those in this module, as floats
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// The file to write
    #[arg(short, long, value_name = "OUT.vitric")]
    output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum WeightsName {
    /// 8 bits, with a scale for each output channel
    Int8,
    /// 4 bits in linear layers, with a scale for each group, and 8 elsewhere
    Int4,
}

#[derive(Clone, Copy, ValueEnum)]
enum ActivationsName {
    /// 8 bits in linear layers, with scales that each call finds
    Dynamic,
    /// 8 bits, with scales from --calibration
    Static,
}

impl Quantize {
    fn options(&self) -> QuantizeOptions {
        let weights = match self.weights {
            WeightsName::Int8 => Weights::Int8,
            WeightsName::Int4 => Weights::Int4,
        };
        let activations = match self.activations {
            None => Activations::Floats,
            Some(ActivationsName::Dynamic) => Activations::Dynamic,
            Some(ActivationsName::Static) => Activations::Static,
        };
        let options =
            self.skip.iter().fold(QuantizeOptions::new(weights).activations(activations), QuantizeOptions::skip);
        let progress = Progress::new();
        let options = self.group.into_iter().fold(options, QuantizeOptions::group);
        options.progress(move |done, total| progress.show("quantising layers", done, total))
    }

    pub fn execute(&self) -> Result<()> {
        let read = self.calibration.iter().map(PathBuf::as_path).chain([self.model.file()]);
        vitric_io::check_apart(read, [&self.output])?;
        let model = self.model.supported(self.model.load_all()?)?;
        let read = |file: &PathBuf| inputs::from_bundle(self.model.default_function(&model)?.signature(), file);
        let arrays: Vec<_> = self.calibration.iter().map(read).try_collect()?;
        let calls: Vec<_> = arrays.iter().map(|arrays| inputs::arguments(arrays)).try_collect()?;
        let (quantised, report) = model.quantize(&self.options(), &calls)?;
        quantised.save(&self.output)?;
        print(report)
    }
}
