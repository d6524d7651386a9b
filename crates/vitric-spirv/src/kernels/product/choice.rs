//! Which tile suits a product: the one whose estimated time is least.

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, Dim, Unary};
use vitric_plan::{Body, Expr, Typed};

use super::problem::Problem;
use super::tile::{Tile, Unit};
use crate::context::{divisible, typical};
use crate::{Hardware, Source};

/// What the steps of a tile cost one multiprocessor, in nanoseconds, and the registers that they take.
///
/// The figures come from a least-squares fit to the times of some 1,900 pairs of a tile and a product on an NVIDIA H200.
/// `NUMBERS` then had its `chunk` and `half_speed` raised, to suit whole models. Only the proportions matter.
struct Prices {
    /// To bring a chunk to shared memory.
    chunk: f64,
    /// For each row of a stage, since short rows waste memory transactions.
    row: f64,
    /// How much more a chunk costs if its elements are loaded one by one.
    gather: f64,
    /// For a worker to read a chunk.
    read: f64,
    multiply_add: f64,
    /// To store a result, and to add one split to it.
    result: [f64; 2],
    /// With this few invocations at work, everything takes twice as long.
    half_speed: f64,
    /// The waits that other workgroups can fill: for loads, at a barrier, in a round of results, and for a split.
    waits: [f64; 4],
    /// An invocation's registers: at least, for each sum, and for each chunk in flight.
    registers: [f64; 3],
}

const NUMBERS: Prices = Prices {
    chunk: 0.141,
    row: 0.447,
    gather: 0.69,
    read: 0.0221,
    multiply_add: 2.83e-3,
    result: [0.078, 4e-4],
    half_speed: 86.0,
    waits: [53.0, 27.0, 447.0, 21.0],
    registers: [70.0, 2.27, 2.5],
};

const MATRICES: Prices = Prices {
    chunk: 0.141,
    row: 0.446,
    gather: 2.39,
    read: 0.0507,
    multiply_add: 2.25e-5,
    result: [0.0435, 0.0347],
    half_speed: 18.9,
    waits: [30.0, 36.0, 255.0, 24.0],
    registers: [37.0, 1.14, 4.0],
};

/// One instruction of an epilogue: its share of a multiprocessor's time, and how long its invocation waits for it.
const INSTRUCTION: [f64; 2] = [0.004, 2.0];

/// About how many instructions a kernel's expressions take at one point.
fn instructions(body: &Body) -> f64 {
    use Unary::{Abs, Ceil, Floor, Neg, Round, Trunc};
    let count = |typed: &Typed| match typed.expr {
        Expr::Const(_) | Expr::Result(_) => 0.0,
        Expr::Unary(Neg | Abs | Floor | Ceil | Trunc | Round, _) => 1.0,
        Expr::Unary(..) | Expr::Binary(Binary::Pow, ..) => 40.0,
        Expr::Binary(Binary::Div | Binary::Rem, ..) => 15.0,
        _ => 1.0,
    };
    body.exprs.iter().map(count).sum()
}

/// The registers of a multiprocessor, and the most that one invocation can have.
const REGISTERS: [f64; 2] = [65_536.0, 255.0];

impl Tile {
    fn prices(&self) -> &'static Prices {
        if self.unit == Unit::Invocation { &NUMBERS } else { &MATRICES }
    }

    /// The chunks that each invocation holds on their way to shared memory.
    fn in_flight(&self) -> f64 {
        ((self.size[0] + self.size[1]) * self.width()) as f64 / self.threads() as f64
    }

    /// How many of these workgroups a multiprocessor has registers for. Less than 1 means that they would spill.
    fn resident(&self) -> f64 {
        let [least, per_sum, per_chunk] = self.prices().registers;
        let sums = (self.each[0] * self.each[1] / self.unit.threads()) as f64;
        let registers = least + per_sum * sums + per_chunk * self.in_flight();
        if registers > REGISTERS[1] { 0.0 } else { (REGISTERS[0] / registers / self.threads() as f64).floor().min(6.0) }
    }
}

fn candidates(hardware: &Hardware, unit: Unit) -> Vec<Tile> {
    const SIDES: [usize; 4] = [16, 32, 64, 128];
    iproduct!(SIDES, SIDES, unit.shares(), [128, 256, 512], [8, 16, 32, 64, 128, 256, 512])
        .filter_map(|(rows, columns, &each, threads, depth)| Tile::new(unit, [rows, columns], each, threads, depth))
        .unique()
        .filter_map(|tile| tile.fitted(hardware))
        .filter(|tile| tile.resident() >= 1.0)
        .filter(|tile| !hardware.software || (tile.in_flight() <= 2.0 && tile.threads() <= 256))
        .collect()
}

/// The tiles that a product is compiled for.
#[derive(Clone, Debug)]
pub struct TileChoice {
    pub(super) tiles: Vec<Tile>,
    processors: usize,
    /// The batches, rows, columns and depth.
    sizes: [Dim; 4],
    /// Whether the left operand is loaded element by element.
    gathers: bool,
    /// The instructions for each result.
    epilogue: f64,
}

impl TileChoice {
    /// The best tile or, where the rows are symbolic, the best for few, for some and for many.
    pub(super) fn new(Source { body, hardware, candidate, .. }: Source, problem: &Problem) -> Self {
        let unit = Unit::of(hardware, problem.dtypes);
        let all = Self {
            tiles: candidates(hardware, unit),
            processors: hardware.processors,
            sizes: [&problem.batches, &problem.rows, &problem.columns, &problem.depth].map(Dim::clone),
            gathers: !divisible(&problem.contiguous_depth(), unit.lanes()),
            epilogue: instructions(body),
        };
        let (fewest, most) = problem.rows.interval();
        let best_for = |rows: i64| {
            let mut sizes = all.sizes.each_ref().map(typical);
            sizes[1] = typical(&rows.max(fewest).min(most).into());
            let ranked =
                all.tiles.iter().map(|tile| (all.time(tile, sizes), tile)).sorted_by(|a, b| a.0.total_cmp(&b.0));
            ranked.as_slice()[candidate % all.tiles.len()].1.clone()
        };
        Self { tiles: [128, 1024, 16384].into_iter().map(best_for).unique().collect(), ..all }
    }

    /// The position of the best at these values of the symbols.
    pub fn best(&self, symbols: &[i64]) -> usize {
        self.cheapest(self.sizes.each_ref().map(|size| typical(&size.evaluate(symbols).into())))
    }

    fn cheapest(&self, sizes: [usize; 4]) -> usize {
        self.tiles.iter().map(|tile| self.time(tile, sizes)).position_min_by(f64::total_cmp).unwrap_or(0)
    }

    /// The busiest multiprocessor does the work of all its workgroups, and waits once for each wave of them.
    fn time(&self, tile: &Tile, sizes: [usize; 4]) -> f64 {
        let (prices, [batches, all_rows, all_columns, all_depth]) = (tile.prices(), sizes.map(|size| size as f64));
        let [rows, columns, depth, width, splits] =
            [tile.size[0], tile.size[1], tile.depth, tile.width(), tile.splits].map(|size| size as f64);
        let share = batches * (all_rows / rows).ceil() * (all_columns / columns).ceil() / self.processors as f64;
        let (groups, stages) = (share.ceil(), (all_depth / depth).ceil());

        let loaded_rows = rows + columns + if self.gathers { prices.gather * rows } else { 0.0 };
        let reads = width * (1.0 / tile.each[0] as f64 + 1.0 / tile.each[1] as f64);
        let stage = loaded_rows * (width * prices.chunk + prices.row)
            + rows * columns * (reads * prices.read + depth * prices.multiply_add);
        let work = stages * stage + rows * columns * (prices.result[0] + splits * prices.result[1]);
        let at_work = groups.min(tile.resident()) * tile.threads() as f64;
        let epilogue = rows * columns * self.epilogue * (INSTRUCTION[0] + INSTRUCTION[1] / at_work);
        let busy = work * (1.0 + prices.half_speed / at_work) + epilogue;

        let counts = [stages, stages * (3 - tile.buffers) as f64, tile.rounds as f64, splits];
        let waiting: f64 = counts.iter().zip(prices.waits).map(|(count, price)| count * price).sum();
        // Idle multiprocessors are not all lost: an independent kernel may be running.
        (groups + 0.3 * (share - groups)) * busy + (groups / tile.resident()).ceil() * waiting
    }
}
