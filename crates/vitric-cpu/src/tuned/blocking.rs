//! How a product is cut up: into tasks for the threads, and along its depth for the caches.

use std::ops::Range;

use super::tile::HEIGHT;
use super::{CACHE, knob};
use crate::frame::{chunks, part};

/// A stretch of the depth: some whole segments, or some words of one.
pub struct Stretch {
    pub segments: Range<usize>,
    pub words: Range<usize>,
    /// The rows of a panel that it meets.
    pub rows: Range<usize>,
}

/// Cuts `segments` of `run` words into nearly equal stretches of at most `most` words. There is always one.
pub fn stretches(segments: usize, run: usize, most: usize) -> Vec<Stretch> {
    let stretch = |segments: Range<usize>, words: Range<usize>| Stretch {
        rows: segments.start * run + words.start..(segments.end - 1) * run + words.end,
        segments,
        words,
    };
    if run <= most {
        let count = segments.div_ceil(most / run.max(1));
        return (0..count).map(|number| stretch(part(segments, count, number), 0..run)).collect();
    }
    let size = run.div_ceil(run.div_ceil(most)).next_multiple_of(16).min(most);
    (0..segments).flat_map(|s| chunks(0..run, size).map(move |words| stretch(s..s + 1, words))).collect()
}

/// The sizes that decide how the tasks are cut.
pub struct Problem {
    pub batches: usize,
    pub rows: usize,
    pub panels: usize,
    /// The bytes of the left operand that each further row brings, and those of one panel.
    pub row_bytes: usize,
    pub panel_bytes: usize,
    /// The most rows that a task may have.
    pub tallest: usize,
    /// Roughly the cycles that one row of one panel takes.
    pub cost: usize,
}

/// A task is some rows and some panels of one batch.
pub struct Tasks {
    batches: usize,
    rows: usize,
    panels: usize,
    parts: [usize; 2],
    /// Whether neighbouring tasks, which one thread takes, share their panels rather than their rows.
    share_panels: bool,
}

impl Tasks {
    pub fn new(problem: &Problem, threads: usize) -> Self {
        const WORTH_A_TASK: usize = 4000;
        let &Problem { batches, rows, panels, row_bytes, panel_bytes, tallest, cost } = problem;
        let useful = (batches * rows * panels).saturating_mul(cost) / WORTH_A_TASK;
        let wanted = useful.clamp(1, if threads == 1 { 1 } else { knob("TASKS", 4) * threads }).div_ceil(batches);
        // Each thread reads the whole of one operand and its own part of the other, which should be the larger.
        let share_panels = panels * panel_bytes > rows * row_bytes && panels >= threads;
        let mut parts = [rows.div_ceil(tallest), 1];
        let widest = (CACHE / 2 / (rows.div_ceil(parts[0]) * 256)).max(1);
        if share_panels {
            // Rows that do not stay in the cache are fetched again for each task.
            let resident = rows.div_ceil(parts[0]) * row_bytes <= CACHE;
            parts[1] = if resident { wanted } else { wanted.min(threads) }.max(panels.div_ceil(widest));
            parts[1] = parts[1].next_multiple_of(threads.min(wanted)).min(panels);
            if !(parts[0] * parts[1]).is_multiple_of(threads) && parts[0] * parts[1] < wanted {
                parts[0] = parts[0].next_multiple_of(threads.min(wanted.div_ceil(parts[1])));
            }
        } else {
            let resident = panels * panel_bytes <= CACHE;
            let most = if resident { tallest.min(knob("MC", 48)) } else { tallest };
            parts[0] = rows.div_ceil(most).max(if resident { wanted } else { wanted.min(threads) });
            parts[0] = parts[0].next_multiple_of(threads.min(wanted));
            parts[1] = panels.div_ceil((CACHE / 2 / (rows.div_ceil(parts[0]) * 256)).max(1));
        }
        parts[0] = parts[0].min(rows.div_ceil(HEIGHT));
        Self { batches, rows, panels, parts, share_panels }
    }

    pub fn count(&self) -> usize {
        self.batches * self.parts[0] * self.parts[1]
    }

    /// The most rows and the most panels in any task.
    pub fn largest(&self) -> [usize; 2] {
        [self.rows.div_ceil(HEIGHT).div_ceil(self.parts[0]) * HEIGHT, self.panels.div_ceil(self.parts[1])]
    }

    /// The batch, the rows and the panels of a task.
    pub fn get(&self, number: usize) -> (usize, Range<usize>, Range<usize>) {
        let [down, across] = self.parts;
        let (batch, within) = (number / (down * across), number % (down * across));
        let [row, column] =
            if self.share_panels { [within % down, within / down] } else { [within / across, within % across] };
        let tiles = part(self.rows.div_ceil(HEIGHT), down, row);
        (batch, tiles.start * HEIGHT..self.rows.min(tiles.end * HEIGHT), part(self.panels, across, column))
    }
}
