//! Text from a language model, a piece at a time.

pub(crate) mod decoder;
mod folder;
mod passed_cache;
pub(crate) mod sampler;
mod sampling;
mod template;

use std::path::Path;

use vitric::{CompileOptions, Device, LoadOptions, Model, Result, TensorView};
use vitric_ir::{bail, ensure};

use self::decoder::{Decoder, as_integers};
pub use self::folder::load_language_model;
use self::sampler::{Method, Sampler};
pub use self::sampling::Sampling;
use crate::task::{Settings, Task, TextSettings, check_settings};
use crate::tokens::{Pieces, Tokenizer};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// What the model is told before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system".into(), content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".into(), content: content.into() }
    }

    /// What the model has answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".into(), content: content.into() }
    }
}

/// Why a text has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    Stop,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// The context is full.
    Context,
}

impl Finish {
    /// `stop`, `max_tokens` or `context`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::MaxTokens => "max_tokens",
            Self::Context => "context",
        }
    }
}

/// Generates text with a causal or an encoder-decoder language model.
///
/// It keeps the key/value cache from one prompt to the next, and reads only what follows their common start. So the
/// next turn of a conversation costs only its new tokens.
pub struct TextGenerator {
    decoder: Decoder,
    sampler: Sampler,
    tokenizer: Tokenizer,
    settings: TextSettings,
    job: Option<Job>,
}

/// The state of the latest generation.
struct Job {
    /// What the decoder has been given, and then what it has chosen.
    tokens: Vec<u32>,
    given: usize,
    prompt_tokens: usize,
    reused_tokens: usize,
    max_tokens: usize,
    method: Method,
    random: fastrand::Rng,
    pieces: Pieces,
    finish: Option<Finish>,
    has_failed: bool,
}

/// The pieces of one text. Each `next` runs the model once, on a chunk of the prompt or for one token, so a piece may
/// be empty. To cancel, drop it.
pub struct Generation<'a> {
    generator: &'a mut TextGenerator,
}

impl TextGenerator {
    /// Reads a file from `vitric export`, or the folder of an ONNX language model, and compiles it.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let model = load_language_model(&path, &LoadOptions::default())?;
        Self::new(&model, device, &CompileOptions::default()).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Compiles a model from [`load_language_model`].
    pub fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        let settings = match Settings::of(model)? {
            Some(Settings::Text(settings)) => settings,
            other => return Err(Task::Text.mismatch(other)),
        };
        let can_start = settings.source_context.is_none() || settings.generation.decoder_start_token_id.is_some();
        check_settings(can_start && settings.context > 1)?;
        let tokenizer = Tokenizer::of(model, None)?;
        let decoder = Decoder::new(&model.compile_with(device, options)?, settings.context, settings.passed_cache)?;
        Ok(Self { decoder, sampler: Sampler::default(), tokenizer, settings, job: None })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.decoder.device()
    }

    /// Whether the model has a chat template.
    pub fn can_chat(&self) -> bool {
        self.settings.chat_template.is_some()
    }

    /// Answers a prompt: as the user's message if the model has a chat template, and otherwise as it is.
    pub fn generate(&mut self, prompt: &str, sampling: &Sampling) -> Result<Generation<'_>> {
        if self.can_chat() { self.chat(&[Message::user(prompt)], sampling) } else { self.complete(prompt, sampling) }
    }

    /// Continues a text, with no template. A model with an encoder answers it.
    pub fn complete(&mut self, prompt: &str, sampling: &Sampling) -> Result<Generation<'_>> {
        ensure!(!prompt.is_empty(), Argument, "the prompt is empty; give the model a text to start from");
        let tokens = self.tokenizer.encode(prompt, true)?.get_ids().to_vec();
        self.start(tokens, sampling, true)
    }

    /// Gives the assistant's next message.
    pub fn chat(&mut self, messages: &[Message], sampling: &Sampling) -> Result<Generation<'_>> {
        let Some(template) = &self.settings.chat_template else {
            bail!(Argument, "the model has no chat template, so it takes a plain prompt and no messages")
        };
        let has_text = messages.last().is_some_and(|last| !last.content.trim().is_empty());
        ensure!(has_text, Argument, "the prompt is empty; give the model a text to answer");
        let prompt = template::render(template, &self.settings.special_tokens, messages)?;
        let tokens = self.tokenizer.encode(&prompt, false)?.get_ids().to_vec();
        self.start(tokens, sampling, false)
    }

    /// The latest generation, which goes on where it was dropped.
    pub fn resume(&mut self) -> Generation<'_> {
        Generation { generator: self }
    }

    fn start(&mut self, prompt: Vec<u32>, sampling: &Sampling, is_continued: bool) -> Result<Generation<'_>> {
        let TextSettings { context, source_context, generation: config, .. } = &self.settings;
        let method = sampling.method(config)?;
        let (prompt_tokens, room) = (prompt.len(), source_context.unwrap_or(context - 1));
        ensure!(prompt_tokens > 0, Argument, "the prompt is empty once it is tokens; give the model some words");
        ensure!(
            prompt_tokens <= room,
            Argument,
            "the prompt has {prompt_tokens} tokens, and the model's context has room for {room}; shorten it or, if the \
             model allows, export it with a larger --context"
        );
        self.job = None;
        let (tokens, pieces) = if source_context.is_some() {
            let source = as_integers(&prompt);
            self.decoder.encode(&[TensorView::new(&source, &[prompt_tokens])?.into()], Some(prompt_tokens))?;
            (Vec::from_iter(config.decoder_start_token_id), Pieces::default())
        } else {
            let pieces = Pieces::after(&self.tokenizer, if is_continued { &prompt } else { &[] })?;
            (prompt, pieces)
        };
        let max_tokens = sampling.max_tokens.or(config.max_new_tokens).unwrap_or(usize::MAX);
        self.job = Some(Job {
            reused_tokens: self.decoder.rewind(&tokens),
            given: tokens.len(),
            tokens,
            prompt_tokens,
            max_tokens,
            method,
            random: sampling.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            pieces,
            finish: (max_tokens == 0).then_some(Finish::MaxTokens),
            has_failed: false,
        });
        Ok(self.resume())
    }

    /// Runs the model once, unless the text has ended.
    fn step(&mut self) -> Result<Option<String>> {
        let Some(job) = self.job.as_mut().filter(|job| job.finish.is_none() && !job.has_failed) else {
            return Ok(None);
        };
        let Some(logits) = self.decoder.advance(&job.tokens)? else { return Ok(Some(String::new())) };
        let config = &self.settings.generation;
        let limit = if job.tokens.len() + 1 - job.given == job.max_tokens {
            Some(Finish::MaxTokens)
        } else {
            (job.tokens.len() + 1 == self.settings.context).then_some(Finish::Context)
        };
        let allowed = config.allowed(&job.tokens, job.given, limit.is_some());
        let token = self.sampler.choose(job.method, logits, &job.tokens, &allowed, job.random.f32())?;
        job.tokens.push(token);
        let stops = config.stops_at(token);
        let piece = if stops { String::new() } else { job.pieces.push(&self.tokenizer, token)? };
        job.finish = if stops { Some(Finish::Stop) } else { limit };
        Ok(Some(if job.finish.is_some() { piece + &job.pieces.rest(&self.tokenizer)? } else { piece }))
    }
}

impl Generation<'_> {
    /// Runs to the end, and gives the pieces that are left as one text.
    pub fn text(&mut self) -> Result<String> {
        self.collect()
    }

    /// The new tokens so far. If the model has ended the text, the last is the one that says so.
    pub fn tokens(&self) -> &[u32] {
        self.generator.job.as_ref().map_or(&[], |job| &job.tokens[job.given..])
    }

    /// How many tokens the prompt has.
    pub fn prompt_tokens(&self) -> usize {
        self.generator.job.as_ref().map_or(0, |job| job.prompt_tokens)
    }

    /// How many of those were already in the cache.
    pub fn reused_tokens(&self) -> usize {
        self.generator.job.as_ref().map_or(0, |job| job.reused_tokens)
    }

    /// Why the text has ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.generator.job.as_ref()?.finish
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let piece = self.generator.step();
        if let (Err(_), Some(job)) = (&piece, &mut self.generator.job) {
            job.has_failed = true;
        }
        piece.transpose()
    }
}
