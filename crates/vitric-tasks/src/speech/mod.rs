//! Speech as text, by a model of Whisper's kind.
//!
//! The model hears a window of 30 seconds at a time. A longer recording is decoded with timestamps, and each window
//! starts where the last whole phrase of the one before it ended. That is transformers' sequential algorithm.

mod sound;
mod timestamps;

use std::collections::VecDeque;
use std::path::Path;

use itertools::Itertools;
use vitric::{Argument, CompileOptions, Device, Function, Model, Result, TensorView};
use vitric_ir::{ensure, error};

pub use self::sound::Sound;
use self::timestamps::{Phrase, Timestamps};
use crate::generate::decoder::Decoder;
use crate::generate::sampler::{Method, Sampler};
use crate::task::{Settings, SpeechSettings, Task, Tokens, check_settings, first_output};
use crate::tokens::Tokenizer;

/// Writes down speech.
pub struct Transcriber {
    /// It makes the spectrogram, whose range half precision does not have.
    listen: Function,
    decoder: Decoder,
    sampler: Sampler,
    tokenizer: Tokenizer,
    settings: SpeechSettings,
    timestamps: Timestamps,
    /// The token that each window starts with.
    start: u32,
    /// The bands of the spectrogram.
    mels: usize,
    job: Job,
}

/// Settings for [`Transcriber::transcribe`].
#[derive(Clone, Debug, Default)]
pub struct SpeechOptions {
    /// The language that is spoken, as a code such as `en`. Without it, the model tells from the first window.
    pub language: Option<String>,
    /// Whether to translate into English.
    pub translate: bool,
}

/// A phrase, or all of a short recording.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// What is said, with the space that parts it from the one before.
    pub text: String,
    /// When it starts, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
}

/// The state of the latest transcription.
#[derive(Default)]
struct Job {
    /// The log-mel spectrogram, frame by frame, and its greatest value.
    spectrogram: Vec<f32>,
    loudest: f32,
    frames: usize,
    seconds: f64,
    /// The frame where the next window starts.
    next: usize,
    language: Option<u32>,
    task: Option<u32>,
    ready: VecDeque<Segment>,
}

/// The segments of one recording. Each `next` runs the model on at most a window that has speech. To cancel, drop it.
pub struct Transcription<'a> {
    transcriber: &'a mut Transcriber,
}

impl Transcriber {
    /// Reads a file from `vitric export`, and compiles it.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let model = Model::load(&path)?;
        Self::new(&model, device, &CompileOptions::default()).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Compiles a model from `vitric export`.
    pub fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        let settings = match Settings::of(model)? {
            Some(Settings::Speech(settings)) => settings,
            other => return Err(Task::Speech.mismatch(other)),
        };
        let SpeechSettings { frame, hop, window, generation, .. } = &settings;
        let listen = model.function("listen")?;
        let sizes = |tensors: &[vitric::TensorInfo]| -> Vec<usize> {
            tensors.iter().flat_map(|tensor| tensor.shape()).map(|size| size.fixed().unwrap_or(0)).collect()
        };
        let mels = sizes(listen.signature().outputs()).last().copied().unwrap_or(0);
        let span = window.checked_sub(1).and_then(|hops| hops.checked_mul(*hop)?.checked_add(*frame));
        let (start, end) = (generation.decoder_start_token_id, Tokens::of(&generation.eos_token_id).first());
        check_settings(
            sizes(listen.signature().outputs()) == [*window, mels]
                && sizes(listen.signature().inputs()) == Vec::from_iter(span)
                && [mels, *hop, settings.frames_per_timestamp, settings.sample_rate as usize].iter().all(|&n| n > 0)
                && settings.frames_per_timestamp <= *window
                && settings.no_timestamps.checked_add(settings.latest_first_timestamp.unwrap_or(0)) < Some(1 << 30)
                && start.and(end).is_some(),
        )?;
        let timestamps = Timestamps {
            first: settings.no_timestamps.saturating_add(1),
            end_of_text: end.copied().unwrap_or(0),
            latest_start: settings.latest_first_timestamp,
        };
        let compiled = model.compile_with(device, options)?;
        Ok(Self {
            tokenizer: Tokenizer::of(model, None)?,
            listen: listen.compile(compiled.device())?.instantiate()?,
            decoder: Decoder::new(&compiled, settings.context, None)?,
            sampler: Sampler::default(),
            start: start.unwrap_or(0),
            settings,
            timestamps,
            mels,
            job: Job::default(),
        })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.decoder.device()
    }

    /// Starts on a recording of any rate and length.
    pub fn transcribe(&mut self, sound: &Sound, options: &SpeechOptions) -> Result<Transcription<'_>> {
        let SpeechSettings { languages, tasks, .. } = &self.settings;
        let language = options.language.as_deref().filter(|&code| !(languages.is_empty() && code == "en"));
        let unknown = |code| {
            let known = if languages.is_empty() { "en".into() } else { languages.keys().join(", ") };
            error!(Argument, "the model has no language `{code}`, only {known}")
        };
        let language = language.map(|code| languages.get(code).copied().ok_or_else(|| unknown(code))).transpose()?;
        let task = tasks.get(if options.translate { "translate" } else { "transcribe" }).copied();
        ensure!(task.is_some() || !options.translate, Argument, "the model knows only English, and cannot translate");

        let spectrogram = self.listen(sound.at_rate(self.settings.sample_rate)?)?;
        self.job = Job {
            loudest: spectrogram.iter().copied().fold(f32::MIN, f32::max),
            frames: spectrogram.len() / self.mels,
            seconds: sound.seconds(),
            spectrogram,
            language,
            task,
            ..Job::default()
        };
        Ok(self.resume())
    }

    /// The latest transcription, which goes on where it was dropped.
    pub fn resume(&mut self) -> Transcription<'_> {
        Transcription { transcriber: self }
    }

    /// The spectrogram of at least a window. Frames are centred, and the sound is mirrored at both ends.
    fn listen(&mut self, mut samples: Vec<f32>) -> Result<Vec<f32>> {
        let SpeechSettings { frame, hop, window, .. } = self.settings;
        samples.resize(samples.len().max(window * hop), 0.0);
        let (frames, last) = (samples.len() / hop, samples.len() - 1);
        let sample = |padded: usize| {
            let at = padded.abs_diff(frame / 2);
            (2 * last).checked_sub(at).map_or(0.0, |mirrored| samples[at.min(mirrored)])
        };
        let mut spectrogram = Vec::new();
        for first in (0..frames).step_by(window) {
            let span = (first * hop..(first + window - 1) * hop + frame).map(sample).collect_vec();
            let shape = [span.len()];
            let heard = first_output(&mut self.listen, &[TensorView::new(&span, &shape)?.into()])?;
            spectrogram.extend(heard.as_slice::<f32>()?);
        }
        spectrogram.truncate(frames * self.mels);
        Ok(spectrogram)
    }

    /// Transcribes the next window.
    fn advance(&mut self) -> Result<()> {
        let SpeechSettings { window, hop, sample_rate, frames_per_timestamp, .. } = self.settings;
        let first = self.job.next;
        let frames = window.min(self.job.frames - first);
        let mut features = self.job.spectrogram[first * self.mels..][..frames * self.mels].to_vec();
        features.resize(window * self.mels, 0.0);
        let shape = [window, self.mels];
        let (loudest, length) = (Argument::Float(self.job.loudest.into()), Argument::Int(frames as i64));
        self.decoder.encode(&[TensorView::new(&features, &shape)?.into(), loudest, length], None)?;
        if self.job.language.is_none() && !self.settings.languages.is_empty() {
            self.job.language = self.detect_language()?;
        }

        let is_long = self.job.frames > window;
        let tokens = self.decode(is_long)?;
        let (phrases, cut) = match is_long {
            true => self.timestamps.phrases(&tokens),
            false => (vec![Phrase { tokens: 0..tokens.len(), start: 0, end: None }], None),
        };
        let as_frames = |time: u32| time as usize * frames_per_timestamp;
        let length = self.job.seconds;
        let seconds = |frame: usize| (((first + frame) * hop) as f64 / f64::from(sample_rate)).min(length);
        for Phrase { tokens: range, start, end } in phrases {
            let words = tokens[range].iter().copied().filter(|&token| token < self.timestamps.end_of_text);
            let text = self.tokenizer.decode(&words.collect_vec())?;
            let (start, end) = (seconds(as_frames(start)), seconds(end.map_or(frames, as_frames)));
            self.job.ready.extend((!text.is_empty()).then_some(Segment { text, start, end }));
        }
        self.job.next = (first + cut.map_or(frames, as_frames)).min(self.job.frames);
        Ok(())
    }

    fn detect_language(&mut self) -> Result<Option<u32>> {
        let Some(logits) = self.decoder.advance(&[self.start])? else { return Ok(None) };
        let logits = logits.download()?;
        let logits = logits.view().as_slice::<f32>()?;
        let logit = |token: u32| logits.get(token as usize).copied().unwrap_or(f32::MIN);
        Ok(self.settings.languages.values().copied().max_by(|&a, &b| logit(a).total_cmp(&logit(b))))
    }

    /// The likeliest tokens for the window that has been encoded, without the prompt and the end.
    fn decode(&mut self, with_timestamps: bool) -> Result<Vec<u32>> {
        let SpeechSettings { context, no_timestamps, generation: config, .. } = &self.settings;
        let prompt = [Some(self.start), self.job.language, self.job.task, (!with_timestamps).then_some(*no_timestamps)];
        let mut tokens = prompt.into_iter().flatten().collect_vec();
        let given = tokens.len();
        self.decoder.rewind(&tokens);
        while tokens.len() < *context {
            let Some(logits) = self.decoder.advance(&tokens)? else { continue };
            let mut allowed = config.allowed(&tokens, given, false);
            if with_timestamps {
                self.timestamps.restrict(&tokens[given..], &mut allowed);
            }
            let token = self.sampler.choose(Method::GREEDY, logits, &tokens, &allowed, 0.0)?;
            if config.stops_at(token) {
                break;
            }
            tokens.push(token);
        }
        Ok(tokens.split_off(given))
    }
}

impl Transcription<'_> {
    /// Runs to the end, and gives the segments that are left as one text.
    pub fn text(&mut self) -> Result<String> {
        Ok(self.map_ok(|segment| segment.text).collect::<Result<String>>()?.trim().into())
    }

    /// The code of the language, once that is known.
    pub fn language(&self) -> Option<&str> {
        let Transcriber { settings: SpeechSettings { languages, .. }, job, .. } = &*self.transcriber;
        let found = languages.iter().find(|&(_, &token)| Some(token) == job.language);
        found.map(|(code, _)| code.as_str()).or(languages.is_empty().then_some("en"))
    }
}

impl Iterator for Transcription<'_> {
    type Item = Result<Segment>;

    fn next(&mut self) -> Option<Self::Item> {
        let transcriber = &mut *self.transcriber;
        while transcriber.job.ready.is_empty() && transcriber.job.next < transcriber.job.frames {
            if let Err(error) = transcriber.advance() {
                transcriber.job = Job::default();
                return Some(Err(error));
            }
        }
        transcriber.job.ready.pop_front().map(Ok)
    }
}
