//! Which tile suits a product: the one whose [estimated time](super::cost) is least.
//!
//! Every tile that the device can run is tried with every useful split-K factor.

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, Dim, Unary};
use vitric_plan::{Body, Expr, Typed};

use super::cost::{Guess, Workload};
use super::fragments::SPAN;
use super::packed;
use super::pressure::within_budget;
use super::problem::Problem;
use super::tile::{Feed, Layout, Tile, Unit};
use crate::Source;
use crate::builder::fragment::SIDE;
use crate::context::{divisible, typical};
use crate::evaluate::may_be_rough;

/// About how many instructions a kernel's expressions take at one point.
fn instructions(body: &Body) -> f64 {
    use Unary::{Abs, Ceil, Floor, Neg, Round, Trunc};
    let function = if may_be_rough(body) { 14.0 } else { 40.0 };
    let count = |typed: &Typed| match typed.expr {
        Expr::Const(_) | Expr::Result(_) => 0.0,
        Expr::Unary(Neg | Abs | Floor | Ceil | Trunc | Round, _) => 1.0,
        Expr::Unary(..) | Expr::Binary(Binary::Pow, ..) => function,
        Expr::Binary(Binary::Div | Binary::Rem, ..) => 15.0,
        _ => 1.0,
    };
    body.reachable(body.stored()).into_iter().map(|id| count(&body.exprs[id])).sum()
}

/// The split-K factors that are tried.
const K_SPLITS: [usize; 9] = [1, 2, 3, 4, 6, 8, 16, 32, 64];

/// The tiles that the device can run a problem with.
fn candidates(source: Source, problem: &Problem) -> Vec<Tile> {
    let hardware = source.hardware;
    let mut tiles = if problem.suits_fragments(hardware) { fragment_tiles(problem) } else { Vec::new() };
    // Where the layout is emulated, it is those tiles that are to be tested.
    if tiles.is_empty() || !hardware.emulated_subgroups {
        tiles.extend(panel_tiles(problem));
    }
    let registers = |tile: &Tile| tile.registers(hardware, problem.slides(), !problem.depth.at_most(tile.depth));
    let tiles = tiles.into_iter().filter_map(|tile| tile.fitted(hardware));
    let tiles = within_budget(tiles, |tile| registers(tile) / source.registers(tile.threads()));
    // A driver for a CPU takes seconds to compile a long shader.
    let length = |tile: &Tile| match tile.feed {
        Feed::Panels => tile.in_flight().all.max(2).max(tile.threads() / 128).max(tile.sums().div_ceil(32)),
        _ => (tile.sums() * tile.depth / tile.k_slices / SPAN).div_ceil(32).max(tile.threads().div_ceil(128)),
    };
    if hardware.software { tiles.into_iter().min_set_by_key(length) } else { tiles }
}

/// Those for [`super::fragments`].
fn fragment_tiles(problem: &Problem) -> Vec<Tile> {
    const ROWS: [usize; 6] = [16, 32, 48, 64, 96, 128];
    const COLUMNS: [usize; 4] = [16, 32, 48, 64];
    const SPANS: [usize; 5] = [1, 2, 3, 4, 6];
    const DIRECT_WORKERS: [[usize; 2]; 4] = [[1, 1], [2, 1], [4, 1], [2, 2]];
    const STAGED_WORKERS: [[usize; 2]; 8] = [[1, 2], [1, 3], [1, 4], [1, 6], [1, 8], [2, 2], [2, 4], [4, 2]];
    let direct = iproduct!([Feed::Direct], DIRECT_WORKERS, [1, 2, 3, 4, 6, 8, 12, 16]);
    let staged = iproduct!([Feed::Staged], STAGED_WORKERS, [1, 2, 4]);
    let tiles = iproduct!(direct.chain(staged), ROWS, COLUMNS, SPANS).filter_map(|(team, rows, columns, spans)| {
        let (feed, workers, k_slices) = team;
        let threads = workers[0] * workers[1] * k_slices * problem.unit.threads();
        let size = [rows * workers[0], columns * workers[1]];
        let tile = Tile::new(problem.unit, size, [rows, columns], threads, spans * SPAN * k_slices)?;
        Some(Tile { feed, results: problem.results, ..tile }).filter(|_| (64..=512).contains(&threads))
    });
    // More than this would be mostly padding.
    let is_filled = |own: usize, size: &Dim, least: usize| own <= least || !size.at_most(own * 2 / 3);
    let suits = |tile: &Tile| {
        is_filled(tile.size[0], &problem.rows, 32)
            && is_filled(tile.size[1], &problem.columns, SIDE)
            && is_filled(tile.depth, &problem.depth, SPAN)
    };
    tiles.filter(suits).collect()
}

/// Those for [`super::tiled`].
fn panel_tiles(problem: &Problem) -> Vec<Tile> {
    const SIDES: [usize; 7] = [16, 32, 64, 96, 128, 192, 256];
    const DEPTHS: [usize; 7] = [8, 16, 32, 64, 128, 256, 512];
    let Problem { unit, results, .. } = *problem;
    let mut layouts = vec![[Layout::Along, if problem.right_is_plain { Layout::Across } else { Layout::Along }]];
    layouts.extend((unit == Unit::Invocation).then_some([Layout::Across; 2]));
    // Sizes of twice what there is would only add padding.
    let [rows, columns, depths] = [(&problem.rows, &SIDES), (&problem.columns, &SIDES), (&problem.depth, &DEPTHS)]
        .map(|(size, all)| all.iter().copied().filter(move |&own| own <= 32 || !size.at_most(own / 2)));
    let arrangements = iproduct!(rows, columns, unit.shares(), [128, 256, 512])
        .filter_map(|(rows, columns, &each, threads)| Tile::new(unit, [rows, columns], each, threads, 1));
    iproduct!(arrangements, depths, layouts)
        .filter(|(tile, depth, _)| *depth >= tile.depth && tile.size[0] * tile.size[1] * results <= 1 << 15)
        .map(|(tile, depth, layouts)| {
            let chunks_per_load =
                [0, 1].map(|side| if layouts[side] == Layout::Along { problem.chunks_per_load(side) } else { 1 });
            Tile { results, layouts, chunks_per_load, depth, ..tile }
        })
        // Turning costs registers and instructions, which only the most sums repay.
        .filter(|tile| tile.layouts[0] == Layout::Along || tile.sums() >= 128)
        .collect()
}

/// The tiles that a product could use, and what their times depend on.
pub struct Choice<'a> {
    source: Source<'a>,
    tiles: Vec<Tile>,
    batches: usize,
    columns: usize,
    depth: usize,
    /// How many loads each chunk of the left operand takes.
    loads: usize,
    slides: bool,
    /// Whether split-K is possible.
    may_split: bool,
    /// The instructions at each point.
    epilogue: f64,
    guess: Guess,
    /// The place of the tile that is wanted, in the order of the estimate.
    rank: usize,
}

impl<'a> Choice<'a> {
    pub fn new(source: Source<'a>, problem: &Problem) -> Self {
        let lanes = problem.unit.lanes();
        // Where the prices are not known, the candidates take turns between the guesses at them.
        let guesses: &[Guess] =
            if source.hardware.fitted { &[Guess::Fitted] } else { &[Guess::Typical, Guess::Broadcasting] };
        Self {
            guess: guesses[source.candidate % guesses.len()],
            rank: source.candidate / guesses.len(),
            source,
            tiles: candidates(source, problem),
            batches: typical(&problem.batches),
            columns: typical(&problem.columns),
            depth: typical(&problem.depth),
            loads: [1, 2, 4, 8]
                .into_iter()
                .find(|loads| divisible(&(problem.contiguous_depth() * *loads), lanes))
                .unwrap_or(lanes),
            slides: problem.slides(),
            may_split: problem.is_fixed(),
            epilogue: instructions(source.body),
        }
    }

    /// The tile for so many rows: the best, unless one that is `compiled` already is nearly as good.
    pub fn pick<'t>(&self, rows: usize, compiled: impl IntoIterator<Item = &'t Tile>) -> Tile {
        let Self { batches, columns, depth, .. } = *self;
        let hardware = self.source.hardware;
        let with_splits = |tile: &Tile| {
            let groups = batches * rows.div_ceil(tile.size[0]) * columns.div_ceil(tile.size[1]);
            let tile = tile.clone();
            let suits = move |&k_splits: &usize| {
                k_splits == 1
                    || (self.may_split
                        && groups * k_splits <= 3 * hardware.processors
                        && depth >= 4 * k_splits * tile.depth)
            };
            K_SPLITS.into_iter().take_while(suits).map(move |k_splits| Tile { k_splits, ..tile })
        };
        let mut timed =
            self.tiles.iter().flat_map(with_splits).map(|tile| (self.time(&tile, rows), tile)).collect_vec();
        let rank = self.rank % timed.len();
        let (least, best) = timed.select_nth_unstable_by(rank, |a, b| a.0.total_cmp(&b.0)).1.clone();
        let tolerated = least * if hardware.software { 4.0 } else { 1.06 };
        let near = compiled.into_iter().map(|tile| (self.time(tile, rows), tile)).min_by(|a, b| a.0.total_cmp(&b.0));
        near.filter(|(time, _)| *time <= tolerated).map_or(best, |(_, tile)| tile.clone())
    }

    fn time(&self, tile: &Tile, rows: usize) -> f64 {
        self.workload(tile, rows).time(&self.guess.prices(tile.family(), self.source.hardware))
    }

    /// What the cost model counts in the product with this tile.
    pub fn workload(&self, tile: &Tile, rows: usize) -> Workload {
        let hardware = self.source.hardware;
        let registers = tile.registers(hardware, self.slides, self.depth > tile.depth);
        Workload {
            family: tile.family(),
            processors: hardware.processors,
            resident: hardware.resident(tile.threads(), registers, tile.shared_chunks()),
            threads: tile.threads(),
            tiles: self.batches * rows.div_ceil(tile.size[0]) * self.columns.div_ceil(tile.size[1]),
            size: tile.size,
            each: tile.each,
            results: tile.results,
            k_slices: tile.k_slices,
            k_splits: tile.k_splits,
            stages: self.depth.div_ceil(tile.depth * tile.k_splits),
            depth: tile.depth / tile.unit.byte_dot().map_or(1, |_| packed::BYTES),
            width: tile.width(),
            barriers: match tile.feed {
                Feed::Panels => 3 - tile.buffers,
                Feed::Staged => 1,
                Feed::Direct => 0,
            },
            in_flight: tile.in_flight().all,
            extra_loads: self.loads - 1,
            slides: self.slides,
            rounds: tile.rounds,
            epilogue: self.epilogue,
        }
    }
}
