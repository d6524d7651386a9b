//! The arguments that several commands share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use vitric::{
    CompileOptions, Compiled, Device, DeviceId, DeviceOptions, Error, Limits, LoadOptions, Model, Precision, Result,
    Signature, Storage, TosaLevel,
};

use crate::files::inputs::{self, Array};
use crate::files::{failure, made_up};
use crate::with_progress;

/// Which model.
#[derive(Args)]
pub struct ModelOptions {
    /// The model: .pt2 from torch.export.save or package_pt2, .onnx, .mlir of the Torch or TOSA dialect, .tosa, .json or .vitric. `-`
    /// reads MLIR from standard input
    pub model: PathBuf,
    /// The function to take [default: the only one, or `model`; in MLIR, `main`]. `run` takes one for each --inputs.
    /// Without it, `compile` and `inspect` take all functions of a .pt2 or .vitric file
    #[arg(long, value_name = "NAME")]
    pub function: Vec<String>,
    /// Make the buffers of one name in a .pt2 file's functions one variable. A .vitric file remembers this
    #[arg(long)]
    share_state: bool,
    /// The limits that a TOSA file is held to
    #[arg(long, value_enum, ignore_case = true, default_value = "8k")]
    level: LevelName,
    /// Do not compare the checksums of the weights in a .pt2 or .vitric file. That of its graph is always compared
    #[arg(long)]
    no_verify_weights: bool,
    /// Map the model's file instead of copying it. It loads sooner, and must not be written meanwhile
    #[arg(long)]
    map: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LevelName {
    /// Level 8K, which every implementation of TOSA supports
    #[value(name = "8k")]
    EightK,
    /// No level
    None,
}

impl ModelOptions {
    pub fn settings(&self) -> LoadOptions {
        let level = match self.level {
            LevelName::EightK => TosaLevel::EightK,
            LevelName::None => TosaLevel::None,
        };
        let options = LoadOptions::default().level(level).verify_weights(!self.no_verify_weights).map(self.map);
        let only = self.function.iter().all_equal_value().ok();
        only.into_iter().fold(options.share_state(self.share_state), LoadOptions::function)
    }

    /// The name after `--function`, for a command that takes at most one.
    pub fn chosen(&self) -> Option<&str> {
        if self.function.len() > 1 {
            usage_error("only `run` calls several functions, so give --function once");
        }
        self.function.first().map(String::as_str)
    }

    /// The file that the model is read from. Standard input may be one too.
    pub fn file(&self) -> &Path {
        if self.model == Path::new("-") { Path::new("/dev/stdin") } else { &self.model }
    }

    /// The bytes of the model's file, or of standard input.
    pub fn text(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let read = match self.model == Path::new("-") {
            true => std::io::stdin().read_to_end(&mut text),
            false => File::open(&self.model).and_then(|mut file| file.read_to_end(&mut text)),
        };
        read.map(|_| text).map_err(|cause| failure(self.model.display(), cause))
    }

    /// The function that `--function` names, if it names just one, and otherwise all of them.
    pub fn load_functions(&self) -> Result<Model> {
        if self.model == Path::new("-") {
            return Model::from_mlir(self.text()?, &self.settings()).map_err(|error| error.at("standard input"));
        }
        Model::load_with(&self.model, &self.settings())
    }

    /// The function that `--function` names, or else all of them.
    pub fn load_all(&self) -> Result<Model> {
        self.chosen();
        self.load_functions()
    }

    /// The function that `--function` names, or else the default one.
    pub fn load(&self) -> Result<Model> {
        self.default_function(&self.load_all()?)
    }

    pub fn default_function(&self, model: &Model) -> Result<Model> {
        let explain = |error: Error| Error::new(error.kind(), format!("{error} with --function NAME"));
        model.default_function().map_err(|error| explain(error).at(self.model.display()))
    }

    /// As [`Self::load`], unless the function uses something unsupported.
    pub fn load_supported(&self) -> Result<Model> {
        self.supported(self.load()?)
    }

    /// As [`Self::load_all`], and then as [`Self::load_supported`].
    pub fn load_whole_and_function(&self) -> Result<(Model, Model)> {
        let whole = self.load_all()?;
        let function = self.supported(self.default_function(&whole)?)?;
        Ok((whole, function))
    }

    pub fn supported(&self, model: Model) -> Result<Model> {
        model.check_supported().map_err(|error| error.at(self.model.display()))?;
        Ok(model)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionName {
    /// The model's own dtypes
    Model,
    /// f16 operands for products and convolutions, with f32 sums
    Half,
}

/// Where and how to run it.
#[derive(Args)]
pub struct TargetOptions {
    /// auto (the best GPU that suits the model, else the CPU), cpu, vulkan, vulkan:N or reference [default: auto]
    #[arg(long)]
    device: Option<DeviceId>,
    /// CPU threads [default: one for each fast core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,
    /// The precision to compute in
    #[arg(long, value_enum, default_value = "model")]
    precision: PrecisionName,
    /// Hold a Vulkan device to the limits of a weaker class of GPU
    #[arg(long, value_name = "PROFILE", value_parser = one_of::<Limits>(Limits::NAMES))]
    limits: Option<Limits>,
    /// Where a Vulkan device keeps tensors. auto means textures on Mali and Adreno, and buffers elsewhere
    #[arg(long, default_value = "auto", value_parser = one_of::<Storage>(Storage::NAMES))]
    storage: Storage,
    /// On Vulkan, time several ways to run each kernel, and remember the fastest for later runs too
    #[arg(long)]
    tune: bool,
    /// Treat the GPU that the cost model was fitted on as any other
    #[arg(long, hide = true)]
    unfitted: bool,
}

/// Parses one of these names, which the help and shell completions list.
pub fn one_of<T: FromStr<Err = vitric::Error> + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

impl TargetOptions {
    /// Opens the device. `auto` may still take another for a model, so this does not yet say which it is.
    pub fn open_quietly(&self) -> Result<Device> {
        let options = self.threads.into_iter().fold(DeviceOptions::default(), DeviceOptions::threads);
        let options = self.limits.into_iter().fold(options.storage(self.storage), DeviceOptions::limits);
        Device::open_with(self.device.unwrap_or_default(), &options.unfitted(self.unfitted))
    }

    /// Opens the device, and says which it is if the user left that open.
    pub fn open(&self) -> Result<Device> {
        self.open_quietly().inspect(announce)
    }

    /// Whether the user has asked for a device, or for anything that depends on one.
    pub fn is_given(&self) -> bool {
        let Self { device, threads, precision, limits, storage, tune, .. } = self;
        let is_half = matches!(precision, PrecisionName::Half);
        device.is_some() || threads.is_some() || is_half || limits.is_some() || *storage != Storage::default() || *tune
    }

    pub fn compile_options(&self) -> CompileOptions {
        let precision = match self.precision {
            PrecisionName::Model => Precision::Model,
            PrecisionName::Half => Precision::Half,
        };
        CompileOptions::default().precision(precision).tune(self.tune)
    }

    /// As [`Self::compile`], for one of the types of `vitric_tasks`. The model was read from `path`.
    pub fn task<T>(
        &self,
        path: &Path,
        model: &Model,
        new: fn(&Model, &Device, &CompileOptions) -> Result<T>,
        device: fn(&T) -> &Device,
    ) -> Result<T> {
        let task = new(model, &self.open_quietly()?, &with_progress(self.compile_options()));
        task.inspect(|task| announce(device(task))).map_err(|error| error.at(path.display()))
    }

    /// Compiles a model, with its progress and its device on standard error.
    pub fn compile(&self, model: &Model, device: &Device) -> Result<Compiled> {
        let compiled = model.compile_with(device, &with_progress(self.compile_options()))?;
        announce(compiled.device());
        Ok(compiled)
    }
}

/// Says which device `auto` has taken, and why.
pub fn announce(device: &Device) {
    if let Some(reason) = device.reason() {
        crate::note(format_args!("device: {device}, since {reason}"));
    }
}

/// What to run it on.
#[derive(Args)]
pub struct InputOptions {
    /// One input, as FILE (in the model's order) or NAME=FILE: an .npy array, or a PNG or JPEG picture
    #[arg(long, value_name = "[NAME=]FILE", conflicts_with = "inputs")]
    pub input: Vec<String>,
    /// All inputs of one call as .safetensors or .npz, keyed by name or as input0, input1, ... Give it again for each
    /// further call
    #[arg(long, value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
}

impl InputOptions {
    /// How many calls these are the inputs of.
    pub fn calls(&self) -> usize {
        self.inputs.len().max(1)
    }

    /// The files of all calls.
    pub fn files<'a>(&'a self, signature: &'a Signature) -> impl Iterator<Item = &'a Path> {
        let single = self.input.iter().map(|argument| inputs::split_argument(signature, argument).1);
        single.chain(self.inputs.iter().map(PathBuf::as_path))
    }

    /// The inputs of one call, in the model's order. `whole` has all of the file's functions.
    pub fn read(&self, whole: &Model, signature: &Signature, call: usize) -> Result<Vec<Array>> {
        match self.inputs.get(call) {
            Some(file) => inputs::from_bundle(signature, file),
            None => inputs::from_files(whole, signature, &self.input),
        }
    }
}

/// What to run it on, for a command that can make that up.
#[derive(Args)]
pub struct ExampleOptions {
    #[command(flatten)]
    pub given: InputOptions,
    /// Without inputs: the shape of one, as x=1x3x224x224, or the value of a dynamic size or an integer, as batch=8
    #[arg(long, value_name = "NAME=SIZES", value_parser = made_up::named_shape, conflicts_with_all = ["input", "inputs"])]
    shape: Vec<(String, Vec<usize>)>,
}

impl ExampleOptions {
    /// The inputs of the one call to time, made up if none are given. `whole` has all of the file's functions.
    pub fn read_or_make_up(&self, whole: &Model, function: &Model) -> Result<Vec<Array>> {
        if self.given.inputs.len() > 1 {
            usage_error("only one call can be timed, so give --inputs once");
        }
        if self.given.input.is_empty() && self.given.inputs.is_empty() {
            made_up::inputs(function, &self.shape)
        } else {
            self.given.read(whole, function.signature(), 0)
        }
    }
}

/// Ends the program as for any other wrong command line.
pub fn usage_error(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}
