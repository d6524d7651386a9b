//! `vitric lower`.

use std::io;
use std::path::PathBuf;

use clap::Args;
use vitric::{Result, TosaForm};

use crate::files::outputs::Staged;
use crate::options::{ModelOptions, usage_error};

#[derive(Args)]
pub struct Lower {
    #[command(flatten)]
    model: ModelOptions,
    /// The file to write. Its name says which form: .tosa, .json or .mlir
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Lower {
    pub fn execute(&self) -> Result<()> {
        let Some(form) = TosaForm::of_path(&self.output) else {
            usage_error(&format!("expected a name that ends in .tosa, .json or .mlir, got {}", self.output.display()))
        };
        let (model, place) = (self.model.load()?, self.model.model.display());
        let write = |file: &mut dyn io::Write| model.write_tosa(form, file).map_err(|e| io::Error::other(e.at(place)));
        Staged::write(&self.output, write)?.publish()
    }
}
