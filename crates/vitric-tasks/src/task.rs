//! `task.json`, the asset that says what a model is for and holds its settings.
//!
//! It is part of the `.vitric` format, so a field keeps its name and meaning. `docs/format.md` lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vitric::{Error, Function, Model, Result, TensorView};
use vitric_ir::{ensure, error};

pub const SETTINGS_ASSET: &str = "task.json";

/// What a model from `vitric export` is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// For a `TextGenerator`.
    Text,
    /// For an `Embedder`.
    Embedding,
    /// For a `Transcriber`.
    Speech,
    /// For a `Recognizer`.
    Picture,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Settings {
    Text(TextSettings),
    Embedding(EmbeddingSettings),
    Speech(SpeechSettings),
    Picture(PictureSettings),
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TextSettings {
    /// How many tokens the decoder's cache holds.
    pub context: usize,
    /// With an encoder, the most tokens that it takes.
    pub source_context: Option<usize>,
    /// Whether the cache is inputs and outputs, as in ONNX files, and not state. Then these are its heads and depth.
    pub passed_cache: Option<[usize; 2]>,
    pub chat_template: Option<String>,
    /// The template's variables, such as `bos_token`.
    pub special_tokens: BTreeMap<String, String>,
    pub generation: GenerationConfig,
}

/// One value, or a list of them.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

impl Tokens {
    pub fn of(tokens: &Option<Self>) -> &[u32] {
        match tokens {
            None => &[],
            Some(Self::One(token)) => std::slice::from_ref(token),
            Some(Self::Several(tokens)) => tokens,
        }
    }
}

/// The fields of transformers' `generation_config.json` that vitric follows, with their meanings there.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct GenerationConfig {
    pub do_sample: Option<bool>,
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub no_repeat_ngram_size: Option<usize>,
    pub min_length: Option<usize>,
    pub min_new_tokens: Option<usize>,
    pub max_new_tokens: Option<usize>,
    pub decoder_start_token_id: Option<u32>,
    pub eos_token_id: Option<Tokens>,
    pub forced_bos_token_id: Option<u32>,
    pub forced_eos_token_id: Option<Tokens>,
    pub suppress_tokens: Option<Tokens>,
    pub begin_suppress_tokens: Option<Tokens>,
    pub bad_words_ids: Option<Vec<Vec<u32>>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct EmbeddingSettings {
    /// Longer texts are cut to this many tokens.
    pub max_tokens: usize,
    pub pad_token: u32,
    pub lower_case: bool,
    /// What goes before each text.
    pub prefix: String,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SpeechSettings {
    pub context: usize,
    pub sample_rate: u32,
    /// The samples of a frame of the spectrogram, and how far apart frames start.
    pub frame: usize,
    pub hop: usize,
    /// The frames that the encoder takes, and how many of them lie between two timestamps.
    pub window: usize,
    pub frames_per_timestamp: usize,
    /// The token of each language, by its code. A model for English alone has none.
    pub languages: BTreeMap<String, u32>,
    /// The tokens of `transcribe` and `translate`.
    pub tasks: BTreeMap<String, u32>,
    /// All later tokens are timestamps.
    pub no_timestamps: u32,
    pub latest_first_timestamp: Option<u32>,
    pub generation: GenerationConfig,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PictureSettings {
    pub resize: Resize,
    pub labels: Vec<String>,
    /// Whether the model gives boxes.
    pub detects: bool,
}

/// The size that a picture is brought to, before it is cropped.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resize {
    /// This height and width.
    Exactly([usize; 2]),
    /// Its shorter edge gets this length.
    Shortest(usize),
    /// As `Shortest`, unless the longer edge would then pass the second length.
    ShortestAndLongest([usize; 2]),
    /// As large as fits this height and width.
    Within([usize; 2]),
}

impl Settings {
    pub fn of(model: &Model) -> Result<Option<Self>> {
        let unreadable = |cause| error!(File, "its {SETTINGS_ASSET} is damaged, or from a later vitric: {cause}");
        model.asset(SETTINGS_ASSET).map(serde_json::from_slice).transpose().map_err(unreadable)
    }

    fn task(&self) -> Task {
        match self {
            Self::Text(_) => Task::Text,
            Self::Embedding(_) => Task::Embedding,
            Self::Speech(_) => Task::Speech,
            Self::Picture(_) => Task::Picture,
        }
    }
}

impl Task {
    /// The task of a model, if it has one.
    pub fn of(model: &Model) -> Result<Option<Self>> {
        Ok(Settings::of(model)?.as_ref().map(Settings::task))
    }

    /// Fails, and says what to do instead, if the model is not for this task.
    pub fn check(self, model: &Model) -> Result<()> {
        match Settings::of(model)? {
            Some(settings) if settings.task() == self => Ok(()),
            other => Err(self.mismatch(other)),
        }
    }

    pub(crate) fn mismatch(self, found: Option<Settings>) -> Error {
        let [wanted, _] = self.words();
        match found.map(|settings| settings.task().words()) {
            Some([own, step]) => error!(Argument, "it is {own}, not {wanted}; use {step}"),
            None => error!(
                Argument,
                "it is a bare graph, without the settings of {wanted}; make one with `vitric export REPO_OR_FOLDER -o FILE`"
            ),
        }
    }

    /// What such a model is called, and how it is run.
    fn words(self) -> [&'static str; 2] {
        match self {
            Self::Text => ["a language model", "`vitric generate` or `TextGenerator`"],
            Self::Embedding => ["an embedding model", "`vitric embed` or `Embedder`"],
            Self::Speech => ["a speech model", "`vitric transcribe` or `Transcriber`"],
            Self::Picture => ["a model for pictures", "`vitric run --input PICTURE` or `Recognizer`"],
        }
    }
}

/// Calls a function for its first output.
pub fn first_output<'f>(function: &'f mut Function, arguments: &[vitric::Argument<'_>]) -> Result<TensorView<'f>> {
    let first = function.call(arguments)?.iter().next();
    first.map(|(_, tensor)| tensor).ok_or_else(|| error!(File, "a function of the model has no output"))
}

/// Fails unless settings agree with each other and with the graphs.
pub fn check_settings(agree: bool) -> Result<()> {
    ensure!(agree, File, "its {SETTINGS_ASSET} does not fit its functions; export the model again");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These may never change.
    #[test]
    fn the_settings_of_version_3_are_still_read() {
        let kept = [
            r#"{"text": {"context": 64, "source_context": 32, "chat_template": "", "special_tokens": {"bos_token": "<s>"},
                "generation": {"eos_token_id": [1, 2], "decoder_start_token_id": 0}}}"#,
            r#"{"embedding": {"max_tokens": 256, "pad_token": 0, "lower_case": false, "prefix": ""}}"#,
            r#"{"speech": {"context": 448, "sample_rate": 16000, "frame": 400, "hop": 160, "window": 3000,
                "frames_per_timestamp": 2, "languages": {"en": 5}, "tasks": {"transcribe": 6}, "no_timestamps": 7,
                "latest_first_timestamp": null, "generation": {"eos_token_id": 3}}}"#,
            r#"{"picture": {"resize": {"exactly": [8, 9]}, "labels": ["cat"], "detects": true}}"#,
        ];
        let tasks = kept.map(|json| serde_json::from_str::<Settings>(json).unwrap().task());
        assert_eq!(tasks, [Task::Text, Task::Embedding, Task::Speech, Task::Picture]);
        let others = r#"[{"shortest": 8}, {"shortest_and_longest": [8, 9]}, {"within": [8, 9]}]"#;
        assert_eq!(serde_json::from_str::<Vec<Resize>>(others).unwrap().len(), 3);
    }
}
