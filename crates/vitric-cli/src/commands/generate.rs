//! `vitric generate`.

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use vitric::{ErrorKind, LoadOptions, Result};
use vitric_tasks::{Finish, Generation, Message, Sampling, TextGenerator, load_language_model};

use crate::files::{failure, read_text};
use crate::options::TargetOptions;
use crate::{note, print, print_now};

#[derive(Args)]
#[command(after_help = "Without a prompt it chats: each line of standard input is a turn. Settings that are not \
                        given are the model's own.")]
pub struct Generate {
    /// A .vitric file from `vitric export`, the folder of an ONNX language model, or an .onnx file in one
    model: PathBuf,
    /// The text to answer or continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file. `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// What the model is told before the conversation
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// Apply no chat template
    #[arg(long)]
    raw: bool,
    /// The most new tokens [default: until the model stops, or its context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 always takes the likeliest token
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Choose among this many of the likeliest tokens. 0 means all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Choose among the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Above 1, make the tokens that have occurred less likely
    #[arg(long, value_name = "R")]
    repetition_penalty: Option<f32>,
    /// Draw the same tokens on every run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print one JSON object for each answer, with its tokens and speed
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

impl Generate {
    pub fn execute(&self) -> Result<()> {
        let from_file = self.prompt_file.as_deref().map(read_text).transpose()?;
        let from_file = from_file.as_deref().map(|text| text.strip_suffix('\n').unwrap_or(text));
        let model = load_language_model(&self.model, &LoadOptions::default())?;
        let mut generator = self.target.task(&self.model, &model, TextGenerator::new, TextGenerator::device)?;
        drop(model);
        let mut messages = Vec::from_iter(self.system.as_ref().map(Message::system));
        if let Some(prompt) = self.prompt.as_deref().or(from_file) {
            return self.turn(&mut generator, &mut messages, prompt);
        }
        let is_typed = io::stdin().is_terminal();
        let mut lines = io::stdin().lock().split(b'\n');
        loop {
            if is_typed {
                eprint!("> ");
            }
            let Some(line) = lines.next() else { return Ok(()) };
            let line = line.and_then(|line| vitric_io::decode_text(&line));
            let line = line.map_err(|cause| failure("standard input", cause))?;
            if line.trim().is_empty() {
                continue;
            }
            match self.turn(&mut generator, &mut messages, line.trim_end_matches('\n')) {
                Err(error) if is_typed && error.kind() == ErrorKind::Argument => note(format_args!("error: {error}")),
                outcome => outcome?,
            }
        }
    }

    /// Answers a prompt. Both join `messages`, if the model chats.
    fn turn(&self, generator: &mut TextGenerator, messages: &mut Vec<Message>, prompt: &str) -> Result<()> {
        let Self { max_tokens, temperature, top_k, top_p, repetition_penalty, seed, .. } = *self;
        let sampling = Sampling { max_tokens, temperature, top_k, top_p, repetition_penalty, seed };
        let start = Instant::now();
        if self.raw || !generator.can_chat() && self.system.is_none() {
            return self.show(generator.complete(prompt, &sampling)?, start).map(drop);
        }
        let asked = [&messages[..], &[Message::user(prompt)]].concat();
        let answer = self.show(generator.chat(&asked, &sampling)?, start)?;
        messages.extend([Message::user(prompt), Message::assistant(answer)]);
        Ok(())
    }

    fn show(&self, mut generation: Generation<'_>, start: Instant) -> Result<String> {
        let (mut text, mut first_token) = (String::new(), None);
        while let Some(piece) = generation.next().transpose()? {
            first_token = first_token.or((!generation.tokens().is_empty()).then(Instant::now));
            text += &piece;
            if !self.json && !piece.is_empty() && !print_now(&piece)? {
                return Ok(text);
            }
        }
        let end = Instant::now();
        if !self.json {
            print("")?;
            if generation.finish() == Some(Finish::Context) {
                note("the text is cut off, since the model's context is full");
            }
            return Ok(text);
        }
        // The first token is the prompt's work, unless there is no other.
        let (tokens, first_token) = (generation.tokens(), first_token.unwrap_or(end));
        let (timed, since) = if tokens.len() > 1 { (tokens.len() - 1, first_token) } else { (tokens.len(), start) };
        let (prompt_tokens, reused) = (generation.prompt_tokens(), generation.reused_tokens());
        print(serde_json::json!({
            "text": text, "tokens": tokens, "tokens_per_s": timed as f64 / (end - since).as_secs_f64(),
            "prompt_tokens": prompt_tokens, "reused_tokens": reused,
            "prompt_tokens_per_s": (prompt_tokens - reused) as f64 / (first_token - start).as_secs_f64(),
            "finish": generation.finish().map(Finish::name),
        }))?;
        Ok(text)
    }
}
