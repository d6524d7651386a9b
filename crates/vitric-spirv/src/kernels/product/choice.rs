//! Which tile suits a product: the one whose estimated time is least.

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, Unary};
use vitric_plan::{Body, Expr, Typed};

use super::problem::Problem;
use super::tile::{Layout, Tile, Unit};
use crate::Source;
use crate::context::{divisible, typical};
use crate::evaluate::may_be_rough;

/// What the steps of a tile cost one multiprocessor, in nanoseconds, and the registers that they take.
///
/// The figures come from a least-squares fit to the times of some 4,000 pairs of a tile and a product, taken within
/// whole models on an NVIDIA H100. Only the proportions matter.
struct Prices {
    /// To bring a chunk to shared memory.
    chunk: f64,
    /// For each row of a stage, since short rows waste memory transactions.
    row: f64,
    /// How much more a chunk of the left operand costs for each further load that it takes, and for a window.
    gather: [f64; 2],
    /// For a worker to read a chunk.
    read: f64,
    multiply_add: f64,
    /// To store a result, and to add one split to it.
    result: [f64; 2],
    /// One instruction of an epilogue: its share of a multiprocessor's time, and how long its invocation waits for it.
    instruction: [f64; 2],
    /// With this few invocations at work, everything takes twice as long.
    half_speed: f64,
    /// How much longer a workgroup takes if no other on its multiprocessor fills its gaps.
    alone: f64,
    /// How long a stage's loads take, which its work hides.
    latency: f64,
    /// The waits that only other workgroups fill: at a barrier, for a chunk, in a round of results, and for a split.
    waits: [f64; 4],
    /// To start a second pass, and for each partial sum.
    pass: [f64; 2],
    /// An invocation's registers: at least, for each sum, for each chunk in flight, and for each of those in a window.
    registers: [f64; 4],
}

const NUMBERS: Prices = Prices {
    chunk: 0.0,
    row: 0.0458,
    gather: [0.3, 0.239],
    read: 0.0131,
    multiply_add: 0.00386,
    result: [0.157, 0.00296],
    instruction: [0.00171, 3.88],
    half_speed: 40.6,
    alone: 0.136,
    latency: 187.0,
    waits: [18.5, 42.5, 590.0, 25.9],
    pass: [2820.0, 0.000495],
    registers: [50.0, 2.63, 5.84, 0.0],
};

const TURNED: Prices = Prices {
    chunk: 0.0219,
    read: 0.0153,
    multiply_add: 0.00329,
    waits: [NUMBERS.waits[0], 66.7, NUMBERS.waits[2], NUMBERS.waits[3]],
    registers: [30.0, 1.3, 6.0, 0.0],
    ..NUMBERS
};

const MATRICES: Prices = Prices {
    chunk: 0.143,
    row: 0.414,
    gather: [0.393, 0.0114],
    read: 0.0683,
    multiply_add: 0.0,
    result: [0.00793, 0.0733],
    instruction: [0.000225, 1.74],
    half_speed: 25.0,
    alone: 0.0117,
    latency: 406.0,
    waits: [44.7, 0.721, 40.0, 12.0],
    pass: [1920.0, 0.00193],
    registers: [33.0, 1.2, 4.0, 0.5],
};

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

/// The registers of a multiprocessor, and the most that one invocation can have.
const REGISTERS: [f64; 2] = [65_536.0, 255.0];

impl Tile {
    fn prices(&self) -> &'static Prices {
        match (self.unit, self.layouts[0]) {
            (Unit::Invocation, Layout::Along) => &NUMBERS,
            (Unit::Invocation, Layout::Across) => &TURNED,
            _ => &MATRICES,
        }
    }

    /// The chunks of the left operand, and of all, that each invocation holds on their way to shared memory.
    fn in_flight(&self) -> [f64; 2] {
        let together = if self.layouts[0] == Layout::Across { 4 } else { 1 };
        let [left, right] = self.size.map(|rows| (rows * self.width()).div_ceil(together * self.threads()) * together);
        [left as f64, (left + self.results * right) as f64]
    }

    /// The registers of an invocation, if the left operand `slides` through a window or not.
    fn registers(&self, slides: bool) -> f64 {
        let ([least, per_sum, per_chunk, per_window], [left, all]) = (self.prices().registers, self.in_flight());
        least + per_sum * self.sums() as f64 + per_chunk * all + per_window * left * f64::from(slides)
    }
}

/// The tiles that the device can run a problem with.
fn candidates(Source { hardware, .. }: Source, problem: &Problem) -> Vec<Tile> {
    const SIDES: [usize; 7] = [16, 32, 64, 96, 128, 192, 256];
    const DEPTHS: [usize; 7] = [8, 16, 32, 64, 128, 256, 512];
    let (unit, results, slides) = (problem.unit, problem.results, problem.slides());
    let mut layouts = vec![[Layout::Along, if problem.right_is_plain { Layout::Across } else { Layout::Along }]];
    layouts.extend((unit == Unit::Invocation).then_some([Layout::Across; 2]));
    // Sizes of twice what there is would only add padding.
    let [rows, columns, depths] = [(&problem.rows, &SIDES), (&problem.columns, &SIDES), (&problem.depth, &DEPTHS)]
        .map(|(size, all)| all.iter().copied().filter(move |&own| own <= 32 || !size.at_most(own / 2)));
    let arrangements = iproduct!(rows, columns, unit.shares(), [128, 256, 512])
        .filter_map(|(rows, columns, &each, threads)| Tile::new(unit, [rows, columns], each, threads, 1));
    let tiles = iproduct!(arrangements, depths, layouts)
        .filter(|(tile, depth, _)| *depth >= tile.depth && tile.size[0] * tile.size[1] * results <= 1 << 15)
        .filter_map(|(tile, depth, layouts)| Tile { results, layouts, depth, ..tile }.fitted(hardware))
        // Turning costs registers and instructions, which only the most sums repay.
        .filter(|tile| tile.layouts[0] == Layout::Along || tile.sums() >= 128)
        .filter(|tile| tile.registers(slides) <= REGISTERS[1].min(REGISTERS[0] / tile.threads() as f64))
        .collect_vec();
    // A driver for a CPU takes seconds to compile a long shader.
    let length =
        |tile: &Tile| (tile.in_flight()[1] as usize).max(2).max(tile.threads() / 128).max(tile.sums().div_ceil(32));
    if hardware.software { tiles.into_iter().min_set_by_key(length) } else { tiles }
}

/// The tiles that a product could use, and what their times depend on.
pub struct Choice<'a> {
    source: Source<'a>,
    tiles: Vec<Tile>,
    /// The batches, columns and depth.
    sizes: [usize; 3],
    /// How many loads each chunk of the left operand takes.
    loads: usize,
    slides: bool,
    /// Whether the depth may be shared among workgroups.
    may_part: bool,
    /// The instructions at each point.
    epilogue: f64,
}

impl<'a> Choice<'a> {
    pub fn new(source: Source<'a>, problem: &Problem) -> Self {
        let lanes = problem.unit.lanes();
        Self {
            source,
            tiles: candidates(source, problem),
            sizes: [&problem.batches, &problem.columns, &problem.depth].map(typical),
            loads: [1, 2, 4, 8]
                .into_iter()
                .find(|loads| divisible(&(problem.contiguous_depth() * *loads), lanes))
                .unwrap_or(lanes),
            slides: problem.slides(),
            may_part: problem.is_fixed(),
            epilogue: instructions(source.body),
        }
    }

    /// The tile for so many rows: the best, unless one that is `compiled` already is nearly as good.
    pub fn pick<'t>(&self, rows: usize, compiled: impl IntoIterator<Item = &'t Tile>) -> Tile {
        let (hardware, [batches, columns, depth]) = (self.source.hardware, self.sizes);
        let with_parts = |tile: &Tile| {
            let (groups, tile) = (batches * rows.div_ceil(tile.size[0]) * columns.div_ceil(tile.size[1]), tile.clone());
            let suits = move |&parts: &usize| {
                parts == 1
                    || (self.may_part && groups * parts <= 3 * hardware.processors && depth >= 4 * parts * tile.depth)
            };
            [1, 2, 3, 4, 6, 8, 16, 32, 64].into_iter().take_while(suits).map(move |parts| Tile { parts, ..tile })
        };
        let mut timed = self.tiles.iter().flat_map(with_parts).map(|tile| (self.time(&tile, rows), tile)).collect_vec();
        let rank = self.source.candidate % timed.len();
        let (least, best) = timed.select_nth_unstable_by(rank, |a, b| a.0.total_cmp(&b.0)).1.clone();
        let tolerated = least * if hardware.software { 4.0 } else { 1.06 };
        let near = compiled.into_iter().map(|tile| (self.time(tile, rows), tile)).min_by(|a, b| a.0.total_cmp(&b.0));
        near.filter(|(time, _)| *time <= tolerated).map_or(best, |(_, tile)| tile.clone())
    }

    /// The busiest multiprocessor does the work of all its workgroups, and waits once for each wave of them.
    fn time(&self, tile: &Tile, all_rows: usize) -> f64 {
        let (prices, [batches, all_columns, all_depth]) = (tile.prices(), self.sizes);
        let tiles = batches * all_rows.div_ceil(tile.size[0]) * all_columns.div_ceil(tile.size[1]);
        let [rows, columns, depth, width, splits, parts] =
            [tile.size[0], tile.size[1] * tile.results, tile.depth, tile.width(), tile.splits, tile.parts]
                .map(|size| size as f64);
        let share = tiles as f64 * parts / self.source.hardware.processors as f64;
        let (groups, stages) = (share.ceil(), all_depth.div_ceil(tile.depth * tile.parts) as f64);

        let gathered = prices.gather[0] * (self.loads - 1) as f64 + prices.gather[1] * f64::from(self.slides);
        let reads = width * (1.0 / tile.each[0] as f64 + 1.0 / (tile.each[1] * tile.results) as f64);
        let work = (rows * (1.0 + gathered) + columns) * (width * prices.chunk + prices.row)
            + rows * columns * (reads * prices.read + depth * prices.multiply_add);
        let resident = (REGISTERS[0] / tile.registers(self.slides) / tile.threads() as f64).floor().clamp(1.0, 6.0);
        let (at_work, waves) = (groups.min(resident) * tile.threads() as f64, (groups / resident).ceil());
        // Idle multiprocessors are not all lost: an independent kernel may be running.
        let (turns, slowness) =
            (groups + 0.2 * (share - groups), 1.0 + prices.half_speed / at_work + prices.alone / groups.min(resident));
        let [barrier, chunk, round, split] = prices.waits.map(|wait| waves * wait);
        let stage = (turns * work * slowness).hypot(waves * prices.latency)
            + (3 - tile.buffers) as f64 * barrier
            + tile.in_flight()[1] * chunk;

        let results = turns * rows * columns * (prices.result[0] + splits * prices.result[1]) * slowness;
        let epilogue = match tile.parts {
            1 => {
                turns
                    * rows
                    * tile.size[1] as f64
                    * self.epilogue
                    * (prices.instruction[0] + prices.instruction[1] / at_work)
            }
            _ => prices.pass[0] + prices.pass[1] * tiles as f64 * rows * columns * parts,
        };
        stages * stage + results + tile.rounds as f64 * round + splits * split + epilogue
    }
}
