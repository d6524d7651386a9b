//! `vitric lower`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use itertools::Itertools;
use vitric::{Error, ErrorKind, IntegerBoundary, Model, Result, TosaForm, TosaOptions};

use crate::files::failure;
use crate::files::outputs::Staged;
use crate::options::{ModelOptions, usage_error};
use crate::{lit, note, print};

#[derive(Args)]
pub struct Lower {
    #[command(flatten)]
    model: ModelOptions,
    /// The file to write. Its name says which form: .tosa, .json or .mlir. `-` writes MLIR to standard output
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
    /// Take and give the integers of a quantised model in place of floats, and print what they stand for
    #[arg(long)]
    integer_io: bool,
    /// Compute i64 as i32 and f64 as f32 even where that may change the results
    #[arg(long = "narrow-64-bit")]
    narrow_64_bit: bool,
    /// Lower each piece of an MLIR file between `// -----` lines by itself
    #[arg(long)]
    split_input_file: bool,
    /// Succeed if the errors are those that `// expected-error` comments announce
    #[arg(long)]
    verify_diagnostics: bool,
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
        let options = TosaOptions::default().state_as_io(self.state == State::Io).narrow_64_bit(self.narrow_64_bit);
        let options = self.profile.iter().fold(options, TosaOptions::profiles);
        let options = self.extensions.iter().fold(options, TosaOptions::extensions);
        self.shape.iter().fold(options, |options, (name, shape)| options.shape(name, shape))
    }

    pub fn execute(&self) -> Result<()> {
        let to_stdout = self.output == Path::new("-");
        let Some(form) = TosaForm::of_path(&self.output).or(to_stdout.then_some(TosaForm::Mlir)) else {
            usage_error(&format!("expected a name that ends in .tosa, .json or .mlir, got {}", self.output.display()))
        };
        let is_test = self.split_input_file || self.verify_diagnostics;
        if is_test && form != TosaForm::Mlir {
            usage_error("--split-input-file and --verify-diagnostics write only MLIR");
        }
        let write = |file: &mut dyn Write| {
            let place = |error| self.report(error);
            if is_test {
                self.write_pieces(file).map_err(place)
            } else {
                self.write(&self.model.load()?, form, file).map_err(place)
            }
        };
        if to_stdout {
            let mut text = Vec::new();
            let written = write(&mut text);
            return print(String::from_utf8_lossy(&text).trim_end()).and(written);
        }
        vitric_io::check_apart([self.model.file()], [&self.output])?;
        Staged::write(&self.output, |file| write(file).map_err(io::Error::other))?.publish()
    }

    /// Prints each operation that cannot be lowered at its line and column, if the model is text.
    fn report(&self, error: Error) -> Error {
        let path = self.model.model.display();
        let name = if self.model.model == Path::new("-") { "<stdin>".into() } else { path.to_string() };
        let lines = lit::located(name, &error);
        if lines.is_empty() || error.kind() != ErrorKind::Unsupported {
            return error.at(path);
        }
        lines.iter().for_each(|line| note(format_args!("{line}")));
        let others =
            error.to_string().lines().filter(|line| !lines.iter().any(|own| own.ends_with(line.trim()))).join("\n");
        Error::new(error.kind(), format!("{path}: {}", others.trim_end_matches(':')))
    }

    /// Says so if what keeps a model from the integer profile may be no more than its float inputs and outputs.
    fn explain_floats(&self, model: &Model, error: Error) -> Error {
        let wants_integers = self.profile.as_ref().is_some_and(|names| names.iter().all(|name| name == "pro_int"));
        if error.kind() != ErrorKind::Unsupported
            || self.integer_io
            || !wants_integers
            || model.with_integer_io().is_err()
        {
            return error;
        }
        let cause = "the model takes or gives floats, which pro_int lacks; --integer-io makes those integers";
        let has_floats =
            model.signature().inputs().iter().chain(model.signature().outputs()).any(|it| it.dtype().is_float());
        if has_floats { Error::new(error.kind(), format!("{cause}\n{error}")) } else { error }
    }

    fn write(&self, model: &Model, form: TosaForm, file: &mut dyn Write) -> Result<()> {
        let integral = self.integer_io.then(|| model.with_integer_io()).transpose()?;
        let written = integral.as_ref().map_or(model, |(model, _)| model).write_tosa(form, &self.options(), file);
        let warnings = written.map_err(|error| self.explain_floats(model, error))?;
        for IntegerBoundary { name, dtype, scale, zero_point, .. } in integral.iter().flat_map(|(_, all)| all) {
            note(format_args!("{name}: {dtype}, scale {:e}, zero point {zero_point}", *scale as f32));
        }
        if !warnings.is_empty() {
            note(format_args!("warning: the TOSA graph may differ from the model:\n  {}", warnings.join("\n  ")));
        }
        Ok(())
    }

    /// Each function of a piece as a module of its own, and the errors of those that fail.
    fn lower_functions(&self, piece: &str) -> (Vec<u8>, Vec<Error>) {
        let names = match lit::functions(piece) {
            Ok(names) => names,
            Err(error) => return (Vec::new(), vec![error]),
        };
        let chosen = names.iter().filter(|&name| self.model.chosen().is_none_or(|wanted| wanted == name));
        let (lowered, errors): (Vec<String>, _) = chosen
            .map(|name| {
                let settings =
                    if names.len() > 1 { self.model.settings().function(name) } else { self.model.settings() };
                let mut text = Vec::new();
                self.write(&Model::from_mlir(piece, &settings)?, TosaForm::Mlir, &mut text)?;
                Ok(lit::renamed(&text, name))
            })
            .partition_result();
        (lowered.concat().into(), errors)
    }

    /// Writes what can be lowered of a test file, and then fails with all that went wrong.
    fn write_pieces(&self, file: &mut dyn Write) -> Result<()> {
        let text = String::from_utf8(self.model.text()?).map_err(|cause| failure("expected MLIR text", cause))?;
        let pieces = if self.split_input_file { lit::pieces(&text) } else { vec![text] };
        let mut results = Vec::new();
        let mut errors = Vec::new();
        for piece in &pieces {
            let (result, failed) = self.lower_functions(piece);
            errors.extend(if self.verify_diagnostics {
                lit::verify(piece, &failed).err().into_iter().collect()
            } else {
                failed
            });
            results.push(result);
        }
        file.write_all(&lit::join(&results)).map_err(|cause| failure(self.output.display(), cause))?;
        errors.first().map_or(Ok(()), |first| Err(Error::new(first.kind(), errors.iter().join("\n"))))
    }
}
