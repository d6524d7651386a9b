//! Cache blocking of the GEMM: into parts for the threads, and along its depth into stretches for the caches.

use std::ops::Range;

use itertools::Itertools;

use super::cache;
use super::tile::{HEIGHT, WIDEST};
use crate::frame::{chunks, part};

/// So much of a left operand stays in the first-level cache while it meets one panel after another.
const NEARBY_BYTES: usize = 12 << 10;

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
    /// The panels, with the last counted by how wide it is.
    pub filled: f64,
    /// The bytes of the left operand that each further row brings, and those of one panel.
    pub row_bytes: usize,
    pub panel_bytes: usize,
    /// The rows that stay together, and the most that a task should have.
    pub unit: usize,
    pub tallest: usize,
    /// Whether each task copies all of its rows.
    pub packs_left: bool,
    /// Roughly the cycles that one row of one panel takes.
    pub cost: usize,
}

/// Some rows and some panels.
pub type Part = [Range<usize>; 2];

/// The tasks of each batch. Neighbours go to the same thread.
pub struct Tasks {
    pub parts: Vec<Part>,
    /// The most rows, in whole units, and the most panels that any of them has.
    pub largest: [usize; 2],
}

impl Problem {
    fn tiles(&self) -> usize {
        self.rows.div_ceil(self.unit)
    }

    fn rows_of(&self, tiles: Range<usize>) -> Range<usize> {
        self.rows.min(tiles.start * self.unit)..self.rows.min(tiles.end * self.unit)
    }

    /// The most panels whose carried sums stay in the cache.
    fn widest(&self, rows: usize) -> usize {
        (cache() / 2 / (rows * WIDEST * size_of::<f32>())).max(1)
    }

    /// Each thread takes its own rows, and all of the weights.
    fn by_rows(&self, threads: usize, wanted: usize) -> Vec<Part> {
        let resident = self.panels * self.panel_bytes <= cache();
        let nearby = (NEARBY_BYTES / self.row_bytes.max(1)).max(8 * HEIGHT);
        let (tallest, least) = if resident { (self.tallest.min(nearby), wanted) } else { (self.tallest, threads) };
        let count = self.rows.div_ceil(tallest).max(least).next_multiple_of(threads).min(self.tiles());
        let rows = (0..count).map(|number| self.rows_of(part(self.tiles(), count, number)));
        let panels = chunks(0..self.panels, self.widest(self.rows.div_ceil(count))).collect_vec();
        rows.cartesian_product(panels).map(Part::from).collect()
    }

    /// Each thread takes its own panels, and all of the rows. Where shares meet within a panel, its rows are divided.
    fn by_panels(&self, threads: usize, wanted: usize) -> Vec<Part> {
        let blocks = self.rows.div_ceil(self.tallest);
        let height = self.rows.div_ceil(blocks);
        // Rows that do not stay in the cache are fetched again for each task, and others may be copied again. They
        // should then meet many panels.
        let resident = !self.packs_left && self.rows * self.row_bytes <= cache() * 3 / 2;
        let width =
            if resident { self.panels / wanted.max(threads) } else { self.panels }.clamp(1, self.widest(height));
        let border = |thread: usize| {
            let position = self.filled * thread as f64 / threads as f64;
            let within = position.fract() / (self.filled - position.floor()).min(1.0);
            let tile = position as usize * self.tiles() + (within * self.tiles() as f64).round() as usize;
            if thread == threads { self.panels * self.tiles() } else { tile }
        };
        let share = |thread: usize| {
            let mut at = border(thread);
            let end = border(thread + 1);
            let mut parts = Vec::new();
            while at < end {
                let panel = at / self.tiles();
                let first = at % self.tiles();
                let whole = (end - at) / self.tiles();
                let count = if first == 0 && whole > 0 { whole.div_ceil(whole.div_ceil(width)) } else { 1 };
                let tiles = first..self.tiles().min(first + end - at);
                at += count * tiles.len();
                let blocks = chunks(tiles, self.tiles().div_ceil(blocks));
                parts.extend(blocks.map(|tiles| [self.rows_of(tiles), panel..panel + count]));
            }
            parts
        };
        let shares = (0..threads).map(share).collect_vec();
        let longest = shares.iter().map(Vec::len).max().unwrap_or(0);
        shares.into_iter().flat_map(|parts| parts.into_iter().pad_using(longest, |_| Part::default())).collect()
    }
}

impl Tasks {
    pub fn new(problem: &Problem, threads: usize) -> Self {
        const WORTH_A_TASK: usize = 4000;
        let &Problem { batches, rows, panels, row_bytes, panel_bytes, cost, .. } = problem;
        let useful = (batches * rows * panels).saturating_mul(cost) / WORTH_A_TASK;
        let wanted = useful.clamp(1, if threads == 1 { 1 } else { 4 * threads }).div_ceil(batches);
        let threads = threads.min(wanted);
        // Each thread reads the whole of one operand and its own part of the other, which should be the larger.
        let parts = if panels * panel_bytes > rows * row_bytes && panels > 1 {
            problem.by_panels(threads, wanted)
        } else {
            problem.by_rows(threads, wanted)
        };
        let [tallest, widest] = [0, 1].map(|side| parts.iter().map(|part| part[side].len()).max().unwrap_or(1));
        Self { parts, largest: [tallest.next_multiple_of(problem.unit), widest] }
    }
}
