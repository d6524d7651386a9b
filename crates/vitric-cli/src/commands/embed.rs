//! `vitric embed`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use vitric::{Model, Result, TensorView};
use vitric_tasks::Embedder;

use crate::files::outputs::Staged;
use crate::files::{failure, npy, read_text};
use crate::note;
use crate::options::TargetOptions;
use crate::progress::Progress;

#[derive(Args)]
pub struct Embed {
    /// A .vitric file from `vitric export`
    model: PathBuf,
    /// A file with a text on each line. `-` is standard input
    #[arg(long, value_name = "FILE")]
    texts: PathBuf,
    /// The file to write, with a row of f32 for each text
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    #[command(flatten)]
    target: TargetOptions,
}

impl Embed {
    pub fn execute(&self) -> Result<()> {
        const LISTED: usize = 8;
        vitric_io::check_apart([&*self.model, &*self.texts], [&self.output])?;
        let text = read_text(&self.texts)?;
        let mut texts = text.lines().collect_vec();
        while texts.pop_if(|line| line.trim().is_empty()).is_some() {}
        if texts.is_empty() {
            return Err(failure(self.texts.display(), "it is empty; put a text on each line"));
        }
        if let Some(line) = texts.iter().position(|line| line.trim().is_empty()) {
            let cause = format!("line {} is empty, and each line gets a row; remove it", line + 1);
            return Err(failure(self.texts.display(), cause));
        }

        let mut embedder =
            self.target.task(&self.model, &Model::load(&self.model)?, Embedder::new, Embedder::device)?;
        let progress = Progress::new();
        let show = |done| {
            progress.show("embedding texts", done, texts.len());
            ControlFlow::Continue(())
        };
        let vectors = embedder.embed_with(&texts, show).map_err(|error| error.at(self.texts.display()))?;
        drop(progress);
        let shape = [texts.len(), vectors.dimensions];
        let rows = TensorView::new(&vectors.values, &shape)?;
        Staged::write(&self.output, |file| npy::write(&rows, file))?.publish()?;
        if !vectors.cut.is_empty() {
            let lines = vectors.cut.iter().take(LISTED).map(|text| text + 1).format(", ");
            let (count, limit) = (vectors.cut.len(), embedder.max_tokens());
            let more = if count > LISTED { ", ..." } else { "" };
            note(format_args!(
                "cut {count} of {} texts to the model's {limit} tokens: line {lines}{more}",
                texts.len()
            ));
        }
        Ok(())
    }
}
