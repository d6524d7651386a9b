//! A vector for each text.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::path::Path;

use itertools::Itertools;
use vitric::{CompileOptions, Device, DeviceId, Function, Model, Result, TensorView};
use vitric_ir::{bail, ensure};

use crate::task::{EmbeddingSettings, Settings, Task, check_settings, first_output};
use crate::tokens::Tokenizer;

/// The tokens of a batch, padding included. On the CPU its activations should stay in the cache.
const CPU_BATCH_TOKENS: usize = 1024;
const GPU_BATCH_TOKENS: usize = 16384;

/// Gives a vector for each text, with the model's own pooling and normalisation.
pub struct Embedder {
    function: Function,
    tokenizer: Tokenizer,
    settings: EmbeddingSettings,
    dimensions: usize,
}

/// The result of [`Embedder::embed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// A row for each text, in their order.
    pub values: Vec<f32>,
    /// The length of a row.
    pub dimensions: usize,
    /// The positions of the texts that were cut to [`Embedder::max_tokens`].
    pub cut: Vec<usize>,
}

impl Embeddings {
    /// The vector of each text.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.dimensions)
    }
}

impl Embedder {
    /// Reads a file from `vitric export`, and compiles it.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let model = Model::load(&path)?;
        Self::new(&model, device, &CompileOptions::default()).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Compiles a model from `vitric export`.
    pub fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        let settings = match Settings::of(model)? {
            Some(Settings::Embedding(settings)) => settings,
            other => return Err(Task::Embedding.mismatch(other)),
        };
        let width = model.signature().outputs().first().and_then(|vectors| vectors.shape().get(1)?.fixed());
        let dimensions = width.unwrap_or(0);
        check_settings(dimensions > 0)?;
        let tokenizer = Tokenizer::of(model, Some(settings.max_tokens))?;
        Ok(Self { function: model.compile_with(device, options)?.instantiate()?, tokenizer, settings, dimensions })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.function.device()
    }

    /// The length that the model's settings cut a text to.
    pub fn max_tokens(&self) -> usize {
        self.settings.max_tokens
    }

    /// Embeds texts, none of which may be empty. Those of like length run together.
    pub fn embed(&mut self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        self.embed_with(texts, |_| ControlFlow::Continue(()))
    }

    /// As [`Self::embed`]. `progress` gets the number of texts that are done, and can stop the job, which then fails
    /// with [`vitric::ErrorKind::Interrupted`].
    pub fn embed_with(
        &mut self,
        texts: &[impl AsRef<str>],
        mut progress: impl FnMut(usize) -> ControlFlow<()>,
    ) -> Result<Embeddings> {
        let mut report = |done| match progress(done) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => bail!(Interrupted, "stopped after {done} of {} texts", texts.len()),
        };
        let dimensions = self.dimensions;
        let mut result = Embeddings { values: vec![0.0; texts.len() * dimensions], dimensions, cut: Vec::new() };
        let mut tokens = Vec::new();
        for (position, text) in texts.iter().enumerate() {
            report(0)?;
            let named = |error: vitric::Error| error.at(format_args!("text {}", position + 1));
            let (own, is_cut) = self.tokens(text.as_ref()).map_err(named)?;
            result.cut.extend(is_cut.then_some(position));
            tokens.push(own);
        }
        let longest_first = (0..texts.len()).sorted_by_key(|&text| Reverse(tokens[text].len())).collect_vec();
        let is_gpu = matches!(self.device().id(), DeviceId::Vulkan(_));
        let budget = if is_gpu { GPU_BATCH_TOKENS } else { CPU_BATCH_TOKENS };
        let mut rest = &longest_first[..];
        while let Some(&longest) = rest.first() {
            let length = tokens[longest].len();
            let batch;
            (batch, rest) = rest.split_at((budget / length).clamp(1, rest.len()));
            let mut ids = vec![i64::from(self.settings.pad_token); batch.len() * length];
            let mut mask = vec![0i64; ids.len()];
            for (row, &text) in batch.iter().enumerate() {
                for (place, &token) in (row * length..).zip(&tokens[text]) {
                    (ids[place], mask[place]) = (token.into(), 1);
                }
            }
            let shape = [batch.len(), length];
            let arguments = [TensorView::new(&ids, &shape)?.into(), TensorView::new(&mask, &shape)?.into()];
            let vectors = first_output(&mut self.function, &arguments)?;
            check_settings(vectors.shape() == [batch.len(), dimensions])?;
            for (&text, vector) in batch.iter().zip(vectors.as_slice::<f32>()?.chunks_exact(dimensions)) {
                result.values[text * dimensions..][..dimensions].copy_from_slice(vector);
            }
            report(texts.len() - rest.len())?;
        }
        Ok(result)
    }

    /// The tokens of a text, and whether it was cut.
    fn tokens(&self, text: &str) -> Result<(Vec<u32>, bool)> {
        ensure!(!text.trim().is_empty(), Argument, "it is empty, and so has no meaning to embed; leave it out");
        let text = format!("{}{text}", self.settings.prefix);
        let text = if self.settings.lower_case { text.to_lowercase() } else { text };
        let encoding = self.tokenizer.encode(&text, true)?;
        ensure!(!encoding.is_empty(), Argument, "the tokenizer drops all of it; leave it out");
        Ok((encoding.get_ids().to_vec(), !encoding.get_overflowing().is_empty()))
    }
}
