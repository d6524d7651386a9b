//! Shows on standard error how far a long job has come. A short one shows nothing.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vitric::{CompileOptions, LoadProgress};

/// How long a load is before a terminal gets a bar.
const BAR_AFTER: Duration = Duration::from_secs(1);
/// How long it is between the lines that a file or a pipe gets instead.
const LINE_EVERY: Duration = Duration::from_secs(5);

struct Display {
    /// When the load began, or the last line was written.
    since: Instant,
    bar: Option<ProgressBar>,
}

fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Display {
    fn show(&mut self, step: &'static str, done: usize, total: usize, is_terminal: bool) {
        if !is_terminal && self.since.elapsed() >= LINE_EVERY {
            crate::note(format_args!("{step}: {done} of {total}"));
            self.since = Instant::now();
        } else if is_terminal && self.since.elapsed() >= BAR_AFTER {
            let bar = self.bar.get_or_insert_with(bar);
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(step);
        }
    }
}

/// The progress of one job that begins now. Its bar goes when it is dropped.
pub struct Progress {
    display: Mutex<Display>,
    is_terminal: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            display: Mutex::new(Display { since: Instant::now(), bar: None }),
            is_terminal: io::stderr().is_terminal(),
        }
    }

    pub fn show(&self, step: &'static str, done: usize, total: usize) {
        self.display.lock().unwrap_or_else(PoisonError::into_inner).show(step, done, total, self.is_terminal);
    }
}

/// The same options for one load that begins now, which shows its progress. The bar goes when they are dropped.
pub fn with_progress(options: CompileOptions) -> CompileOptions {
    let progress = Progress::new();
    options.progress(move |LoadProgress { step, done, total, .. }| progress.show(step, done, total))
}
