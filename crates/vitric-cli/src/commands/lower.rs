//! `vitric lower`.

use std::io;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use vitric::{Result, TosaForm, TosaOptions};

use crate::files::outputs::Staged;
use crate::note;
use crate::options::{ModelOptions, usage_error};

#[derive(Args)]
pub struct Lower {
    #[command(flatten)]
    model: ModelOptions,
    /// The file to write. Its name says which form: .tosa, .json or .mlir
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The profiles that the file may use: pro_int, pro_fp [default: both]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    profile: Option<Vec<String>>,
    /// The extensions that it may use, such as bf16,controlflow, or "" for none [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    extensions: Option<Vec<String>>,
    /// What the model's state becomes
    #[arg(long, value_enum, default_value = "variables")]
    state: State,
    /// Fix the shape of an input that has dynamic sizes
    #[arg(long, value_name = "NAME=1x3x224x224", value_parser = named_shape)]
    shape: Vec<(String, Vec<usize>)>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum State {
    /// TOSA's variables
    Variables,
    /// An input NAME and an output NAME.next for each piece
    Io,
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const EXPECTED: &str = "expected an input's name, `=`, and its sizes with `x` between them";
    let (name, sizes) = text.rsplit_once('=').ok_or(EXPECTED)?;
    Ok((name.into(), sizes.split('x').map(str::parse).collect::<Result<_, _>>().map_err(|_| EXPECTED)?))
}

impl Lower {
    fn options(&self) -> TosaOptions {
        let options = TosaOptions::default().state_as_io(self.state == State::Io);
        let options = self.profile.iter().fold(options, TosaOptions::profiles);
        let options = self.extensions.iter().fold(options, TosaOptions::extensions);
        self.shape.iter().fold(options, |options, (name, shape)| options.shape(name, shape))
    }

    pub fn execute(&self) -> Result<()> {
        let Some(form) = TosaForm::of_path(&self.output) else {
            usage_error(&format!("expected a name that ends in .tosa, .json or .mlir, got {}", self.output.display()))
        };
        let (model, place, mut warnings) = (self.model.load()?, self.model.model.display(), Vec::new());
        let write = |file: &mut dyn io::Write| {
            warnings = model.write_tosa(form, &self.options(), file).map_err(|e| io::Error::other(e.at(place)))?;
            Ok(())
        };
        Staged::write(&self.output, write)?.publish()?;
        if !warnings.is_empty() {
            note(format_args!("warning: the TOSA graph may differ from the model:\n  {}", warnings.join("\n  ")));
        }
        Ok(())
    }
}
