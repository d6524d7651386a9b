//! The `vitric` command, as a library, so that the Python package can hold it too.
//!
//! This crate is internal to vitric, and may change in any release.

mod commands;
mod files;
mod header;
mod lit;
mod options;
mod progress;
mod trials;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};
use vitric::{ErrorKind, Result};

use crate::commands::{bench, check, compile, conform, cost_model, devices, inspect, lower, ops, profile, run};

pub use crate::commands::export::{Export, Exporter};
pub use crate::progress::with_progress;

/// Runs PyTorch, ONNX and TOSA models on any Vulkan GPU or on the CPU.
#[derive(Parser)]
#[command(name = "vitric", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a model on inputs from files
    Run(run::Run),
    /// Write a model of the Hugging Face Hub as one .vitric file, with all that its task needs. This needs Python
    Export(commands::export::Export),
    /// Generate text with a language model, or chat with it
    Generate(commands::generate::Generate),
    /// Write a vector for each line of a text file
    Embed(commands::embed::Embed),
    /// Write down the speech in a WAV, FLAC or MP3 file
    Transcribe(commands::transcribe::Transcribe),
    /// Time a model
    Bench(bench::Bench),
    /// Show where a model's time goes, kernel by kernel
    Profile(profile::Profile),
    /// Compare a device with the reference, and find the first operator that diverges
    Check(check::Check),
    /// Show a model's inputs, outputs, sizes and operators, and all that is unsupported
    Inspect(inspect::Inspect),
    /// Write a model as one .vitric file, which loads quickly and needs no other
    Compile(compile::Compile),
    /// Turn a model's weights into integers, which makes it smaller and faster
    Quantize(commands::quantize::Quantize),
    /// Write a model as TOSA
    Lower(lower::Lower),
    /// Write, run and judge conformance tests
    #[command(subcommand)]
    Conform(conform::Conform),
    /// Time and estimate the tiles of products, for scripts/fit_cost_model.py
    #[command(subcommand, hide = true)]
    CostModel(cost_model::CostModel),
    /// List the devices of this machine
    Devices(devices::Devices),
    /// The PyTorch operators that vitric runs
    #[command(subcommand)]
    Ops(ops::Ops),
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Writes a line to standard output. A reader that has gone away, as `head` does, is not an error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(files::failure("standard output", cause)),
        _ => Ok(()),
    }
}

/// Writes part of a line to standard output, at once. It gives whether anyone still reads that.
fn print_now(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(files::failure("standard output", cause)),
        written => Ok(written.is_ok()),
    }
}

/// Writes a line to standard error, if that can be done.
fn note(text: impl std::fmt::Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// A command whose every `--device` lists its usual values. It is not for parsing, since `vulkan:N` cannot be listed.
fn with_device_names(command: clap::Command) -> clap::Command {
    let listed = |argument: clap::Arg| match argument.get_long() {
        Some("device") => argument.value_parser(["auto", "cpu", "vulkan", "reference"]),
        _ => argument,
    };
    command.mut_args(listed).mut_subcommands(with_device_names)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_device_names(Cli::command()), "vitric", &mut script);
    print(String::from_utf8_lossy(&script))
}

/// Runs a command line, whose first word is the program's name, and gives the exit status. `--help` and a wrong
/// command line end the process. Only the Python package has an `exporter`.
pub fn main(words: impl IntoIterator<Item = OsString>, exporter: Option<Exporter<'_>>) -> u8 {
    let done = match Cli::parse_from(words).command {
        Command::Run(command) => command.execute(),
        Command::Export(command) => command.execute(exporter),
        Command::Generate(command) => command.execute(),
        Command::Embed(command) => command.execute(),
        Command::Transcribe(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Profile(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Quantize(command) => command.execute(),
        Command::Lower(command) => command.execute(),
        Command::Conform(command) => command.execute(),
        Command::CostModel(command) => command.execute(),
        Command::Devices(command) => command.execute(),
        Command::Ops(command) => command.execute(),
        Command::Completions { shell } => completions(shell),
    };
    let Err(error) = done else { return 0 };
    note(format_args!("error: {error}"));
    match error.kind() {
        ErrorKind::Invalid => 3,
        ErrorKind::Unsupported => 4,
        ErrorKind::Unpredictable => 5,
        _ => 1,
    }
}
