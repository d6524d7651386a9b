//! `vitric export`. The Python package does the work, since it takes PyTorch to trace a model.

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use vitric::{Error, ErrorKind, Result};

/// Does an export.
pub type Exporter<'a> = &'a (dyn Fn(&Export) -> Result<()> + Sync);

/// The arguments of `vitric export`.
#[derive(Args)]
#[command(after_help = "It takes causal and encoder-decoder language models, sentence embedders, speech models of \
                        Whisper's kind, and image classifiers and detectors. It checks the result against \
                        transformers before it writes.")]
pub struct Export {
    /// A name on the Hub, such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder from save_pretrained
    #[arg(value_name = "REPO_OR_FOLDER")]
    pub source: PathBuf,
    /// What the weights become [default: they are f32]
    #[arg(long, value_parser = ["int8", "int4"])]
    pub weights: Option<String>,
    /// What the activations of quantised layers are: 8 bits with scales that each call finds, or floats
    #[arg(long, value_parser = ["dynamic", "float"], default_value = "dynamic", requires = "weights")]
    pub activations: String,
    /// How many tokens a language model's cache holds [default: the model's limit, and at most 4096]
    #[arg(long, value_name = "TOKENS", value_parser = RangedU64ValueParser::<usize>::new().range(32..=1 << 24))]
    pub context: Option<usize>,
    /// The file to write
    #[arg(short, long, value_name = "OUT.vitric")]
    pub output: PathBuf,
}

impl Export {
    pub(crate) fn execute(&self, exporter: Option<Exporter<'_>>) -> Result<()> {
        let step = "`export` needs PyTorch, so only the `vitric` command of the Python package has it. Install that \
                    with its `export` extra, and run `python -m vitric export ...`";
        exporter.ok_or_else(|| Error::new(ErrorKind::Unsupported, step))?(self)
    }
}
