//! `vitric check`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use vitric::check::Checker;
use vitric::{Error, ErrorKind, Result};

use crate::files::{expected, inputs};
use crate::options::{ExampleOptions, ModelOptions, TargetOptions, announce, usage_error};
use crate::print;

#[derive(Args)]
#[command(
    after_help = "Without inputs it uses random floats and zero integers. The exit status is 1 if an output differs."
)]
pub struct Check {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    inputs: ExampleOptions,
    /// Also compare with your own outputs: .safetensors or .npz keyed by name or as output0, output1, ..., or .npy
    /// for the first output. Give it once for each call
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// The error allowed in an element, as a share of its magnitude plus the typical one in its tensor
    /// [default: 0.001 for f32, 0.05 for f16, 0.25 for bf16, 0 for integers]
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<f64>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x: &f64| x.is_finite() && *x >= 0.0).ok_or("expected a number that is 0 or more")
}

impl Check {
    pub fn execute(&self) -> Result<()> {
        let calls = self.inputs.given.calls();
        let files = self.expect.len();
        if files != 0 && files != calls {
            usage_error(&format!("expected one --expect for each of {calls} calls, got {files}"));
        }
        let (whole, model) = self.model.load_whole_and_function()?;
        let signature = model.signature();
        let read = |call: usize| {
            let arrays = if calls == 1 && files == 0 {
                self.inputs.read_or_make_up(&whole, &model)
            } else {
                self.inputs.given.read(&whole, signature, call)
            }?;
            Ok((arrays, self.expect.get(call).map_or(Ok(Vec::new()), |file| expected::read(signature, file))?))
        };
        let calls: Vec<_> = (0..calls).map(read).collect::<Result<_>>()?;
        let options = self.target.compile_options();
        let mut checker = Checker::new(&model, &self.target.open_quietly()?, &options, self.tolerance)?;
        let device = checker.device().clone();
        announce(&device);
        for (call, (arrays, expected)) in calls.iter().enumerate() {
            if calls.len() > 1 {
                print(format_args!("{}:", self.inputs.given.inputs[call].display()))?;
            }
            let views: Vec<_> =
                expected.iter().map(|own| own.as_ref().map(inputs::Array::view).transpose()).try_collect()?;
            let report = checker.call(&inputs::arguments(arrays)?, &views)?;
            print(report.text.trim_end())?;
            if report.differs {
                return Err(Error::new(ErrorKind::Argument, format!("the outputs on {device} differ")));
            }
        }
        Ok(())
    }
}
