//! `vitric run`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use vitric::{Model, Result, Signature};
use vitric_tasks::{Picture, Recognizer, Task};

use crate::files::{inputs, outputs, pictures};
use crate::options::{InputOptions, ModelOptions, TargetOptions, usage_error};
use crate::print;

#[derive(Args)]
#[command(after_help = "Without --outputs or --output-dir, the start of each output is printed or, for a picture \
                        and a model with labels, what it shows. With one \
                        --function for each --inputs, the calls are of those functions, in one session.")]
pub struct Run {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    inputs: InputOptions,
    /// Write all outputs of one call to this file. Give it once for each --inputs
    #[arg(long, value_name = "FILE.safetensors", conflicts_with = "output_dir")]
    outputs: Vec<PathBuf>,
    /// Write each output to DIR/NAME.npy. Give it once for each --inputs
    #[arg(long, value_name = "DIR")]
    output_dir: Vec<PathBuf>,
    /// The seed of the random numbers that the model draws, if it draws any
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Treat the new values of inputs that the model changes in place as outputs too
    #[arg(long)]
    updated_inputs: bool,
    /// Print each label or box whose score is above this [default: 0.5 for boxes, and the five likeliest labels]
    #[arg(long, value_name = "SCORE", conflicts_with_all = ["outputs", "output_dir", "inputs"])]
    threshold: Option<f32>,
}

impl Run {
    /// `signatures` has that of each call's function.
    fn check_files(&self, signatures: &[&Signature]) -> Result<()> {
        let in_folders = self.output_dir.iter().zip(signatures).flat_map(|(folder, signature)| {
            let updated = signature.updated_inputs().iter().filter(|_| self.updated_inputs);
            signature.outputs().iter().chain(updated).map(|result| folder.join(outputs::file_name(result.name())))
        });
        let read = self.inputs.files(signatures[0]).chain([self.model.file()]);
        vitric_io::check_apart(read, self.outputs.iter().cloned().chain(in_folders))
    }

    /// The part of the model to compile, and each call's function as a model of its own.
    fn functions(&self, all: &Model) -> Result<(Model, Vec<Model>)> {
        let calls = self.inputs.calls();
        let names = &self.model.function;
        let model = &self.model;
        if names.len() < 2 {
            let only = model.supported(model.default_function(all)?)?;
            return Ok((only.clone(), vec![only; calls]));
        }
        if names.len() != calls {
            usage_error(&format!("expected one --function, or one for each of {calls} calls, got {}", names.len()));
        }
        let called = names.iter().map(|name| all.function(name).map_err(|error| error.at(model.model.display())));
        let called = called.try_collect()?;
        Ok((model.supported(all.clone())?, called))
    }

    /// Prints what a picture shows, if the input is one and the model is for that. It gives whether it has.
    fn recognize(&self, model: &Model) -> Result<bool> {
        let ([argument], [], Some(_)) = (&self.inputs.input[..], &self.model.function[..], Task::of(model)?) else {
            return Ok(false);
        };
        let (_, path) = inputs::split_argument(model.signature(), argument);
        // A pipe can be read only once, so it is left to the usual way.
        if !path.is_file() || !pictures::is_picture(&inputs::read_file(path)?) {
            return Ok(false);
        }
        let picture = Picture::open(path)?;
        let mut recognizer = self.target.task(&self.model.model, model, Recognizer::new, Recognizer::device)?;
        let findings = match self.threshold {
            Some(threshold) => recognizer.recognize_above(&picture, threshold),
            None => recognizer.recognize(&picture),
        };
        print(pictures::describe(&findings.map_err(|error| error.at(path.display()))?)).map(|()| true)
    }

    pub fn execute(&self) -> Result<()> {
        let calls = self.inputs.calls();
        let places = self.outputs.len() + self.output_dir.len();
        if places != 0 && places != calls {
            usage_error(&format!("expected one --outputs or --output-dir for each of {calls} calls, got {places}"));
        }
        let whole = self.model.load_functions()?;
        if places == 0 && self.recognize(&whole)? {
            return Ok(());
        }
        if self.threshold.is_some() {
            usage_error("--threshold is for one picture, and a model from `vitric export` that has labels");
        }
        let (model, called) = self.functions(&whole)?;
        let (names, signatures): (Vec<_>, Vec<_>) = called.iter().flat_map(Model::functions).unzip();
        self.check_files(&signatures)?;
        // A wrong input file should not cost the wait for the compiler.
        let mut arrays = self.inputs.read(&whole, signatures[0], 0)?;
        let mut session = self.target.compile(&model, &self.target.open_quietly()?)?.session()?;
        session.state().seed(self.seed)?;
        for call in 0..calls {
            if call > 0 {
                arrays = self.inputs.read(&whole, signatures[call], call)?;
            }
            let function = session.function(names[call])?;
            let results =
                function.call(&inputs::arguments(&arrays)?).map_err(|error| match self.inputs.inputs.get(call) {
                    Some(file) => error.at(file.display()),
                    None => error,
                })?;
            let tensors: Vec<_> =
                results.iter().chain(results.updated_inputs().filter(|_| self.updated_inputs)).collect();
            match (self.outputs.get(call), self.output_dir.get(call)) {
                (Some(file), _) => outputs::to_safetensors(&tensors, file)?,
                (_, Some(folder)) => outputs::to_npy(&tensors, folder)?,
                _ => tensors.iter().try_for_each(|(name, tensor)| print(format_args!("{name}: {tensor:.4}")))?,
            }
        }
        Ok(())
    }
}
