//! `vitric transcribe`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use vitric::{Model, Result};
use vitric_tasks::{Segment, Sound, SpeechOptions, Transcriber};

use crate::options::TargetOptions;
use crate::{print, print_now};

#[derive(Args)]
pub struct Transcribe {
    /// A .vitric file from `vitric export`
    model: PathBuf,
    /// A WAV, FLAC or MP3 file of any rate and length
    sound: PathBuf,
    /// The language that is spoken, as a code such as en [default: the model tells]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Translate into English
    #[arg(long)]
    translate: bool,
    /// Print one JSON object, with the language and each segment's times
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

impl Transcribe {
    pub fn execute(&self) -> Result<()> {
        let model = Model::load(&self.model)?;
        let sound = Sound::open(&self.sound)?;
        let mut transcriber = self.target.task(&self.model, &model, Transcriber::new, Transcriber::device)?;
        let options = SpeechOptions { language: self.language.clone(), translate: self.translate };
        let mut transcription = transcriber.transcribe(&sound, &options)?;
        drop(sound);
        if self.json {
            let segments = transcription.by_ref().collect::<Result<Vec<_>>>()?;
            let text: String = segments.iter().map(|segment| segment.text.as_str()).collect();
            let describe = |own: &Segment| serde_json::json!({"text": own.text, "start": own.start, "end": own.end});
            let segments = segments.iter().map(describe).collect_vec();
            return print(
                serde_json::json!({"text": text.trim(), "language": transcription.language(), "segments": segments}),
            );
        }
        for (position, segment) in transcription.enumerate() {
            let text = segment?.text;
            if !print_now(if position == 0 { text.trim_start() } else { &text })? {
                break;
            }
        }
        print("")
    }
}
