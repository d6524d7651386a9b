//! GEMV: the product of a few rows and a matrix. Each weight is used so seldom that it goes straight to a register.
//!
//! ```text
//! if the kernel has a prologue, such as a norm:  the workgroup computes the rows into shared memory
//! for each column or, if the weights are narrow, each few:  a team
//!     each member:  for its pieces of 16 bytes, a few in flight:  for each row:  sum += input . weights
//!     all-reduce; the first members carry out the epilogue
//! ```

use itertools::{Itertools, iproduct};
use vitric_ir::{Combine, DType, Dim, Result};
use vitric_plan::Prologue;

use super::matrix::{Matrix, Piece};
use super::problem::Problem;
use crate::builder::{Operand, Shared, Ty, Val, Var, barrier, when};
use crate::context::{Context, Launch, typical};
use crate::evaluate::LANES;
use crate::kernels::rows::Row;
use crate::kernels::{BUSY, THREADS, Total};
use crate::storage::WIDEST;
use crate::team::Team;
use crate::{Hardware, Shader, Source, math};

/// The most rows that this kernel takes.
pub const MOST_ROWS: usize = 4;

/// The most loads of one matrix that an invocation has in flight.
const IN_FLIGHT: usize = 4;

/// Whether a workgroup can compute so many rows for itself. They take half of shared memory at most.
pub fn takes_prologue(hardware: &Hardware, rows: usize, depth: usize) -> bool {
    let fits = 2 * rows * depth * size_of::<f32>() <= hardware.shared_bytes;
    (1..=MOST_ROWS).contains(&rows) && depth > 0 && depth.is_multiple_of(WIDEST) && fits
}

/// Whether a product of more rows is so small that a tile would leave the device idle, as a recurrent layer's step does.
/// Each row then has teams of its own, which find the weights in the cache.
pub fn takes_rows_apart(source: Source, problem: &Problem) -> bool {
    const MOST_ROWS_APART: usize = 16;
    const LEAST_DEPTH: usize = 64;
    const MULTIPLY_ADDS_PER_PROCESSOR: usize = 1 << 13;
    let work = &problem.batches * &problem.rows * &problem.columns * &problem.depth * problem.results;
    problem.is_fixed()
        && problem.rows.at_most(MOST_ROWS_APART)
        && !problem.depth.at_most(LEAST_DEPTH - 1)
        && work.at_most(source.hardware.processors * MULTIPLY_ADDS_PER_PROCESSOR)
        && problem.prologue.is_none()
}

/// The weights in a piece.
fn lanes(problem: &Problem) -> usize {
    let is_wide = problem.has_nibbles() && &problem.depth % (2 * WIDEST) == 0;
    if is_wide { 2 * WIDEST } else { WIDEST / problem.dtypes[1].size() }
}

/// Rows of the left operand that a whole workgroup has computed into shared memory.
pub struct Computed<'a> {
    cx: &'a Context<'a>,
    shared: Shared,
    /// The pieces of a row, and the chunks of a piece.
    pieces: usize,
    chunks: usize,
}

impl<'a> Computed<'a> {
    /// So many `rows` from the `first` on, which are to be read in pieces of so many `lanes`.
    pub fn new(
        cx: &'a Context,
        problem: &Problem,
        prologue: &Prologue,
        first: &Dim,
        rows: usize,
        lanes: usize,
    ) -> Self {
        let (Prologue { reductions, value }, depth) = (prologue, typical(&problem.depth));
        let team = Team::new(cx, cx.threads, 1);
        let computed =
            Self { cx, shared: Shared::new(rows * depth / LANES), pieces: depth / lanes, chunks: lanes / LANES };
        for number in 0..rows {
            let outer = problem.point(&Dim::ZERO, &cx.clamp(&(first + number), &problem.rows).0, &Dim::ZERO);
            let row = Row { cx, team: &team, outer, length: &problem.depth, lanes: LANES };
            row.visit(&row.reduce(reductions, &[*value]), &[*value], &|mut lanes, step, inside| {
                let place = computed.place(&number.into(), &(step / computed.chunks), &(step % computed.chunks));
                when(inside, || computed.shared.store_all(cx.index(&place), &lanes.value(*value)));
            });
        }
        barrier();
        computed
    }

    /// Neighbouring pieces are read at the same time, so their chunks lie side by side, in different banks.
    fn place(&self, row: &Dim, piece: &Dim, chunk: &Dim) -> Dim {
        (chunk + row * self.chunks) * self.pieces + piece
    }

    pub fn piece(&self, row: &Dim, number: &Dim) -> Vec<Val> {
        let chunk = |at: usize| self.shared.load_as(Ty::F32, self.cx.index(&self.place(row, number, &at.into())));
        (0..self.chunks).flat_map(chunk).collect()
    }
}

/// Has the first members of a team carry out the epilogue of a tile that starts at the `first` row and column. Each
/// member has all of the `sums`: for each result and column, those of the rows.
pub fn store(
    cx: &Context,
    problem: &Problem,
    team: &Team,
    batch: &Dim,
    first: &[Dim; 2],
    size: [usize; 2],
    sums: &[Val],
) {
    let count = size[0] * size[1];
    for start in (0..count).step_by(team.size) {
        let own = &team.member + start;
        let (row, has_row) = cx.clamp(&(&first[0] + cx.remainder(&own, size[0])), &problem.rows);
        let (column, has_column) = cx.clamp(&(&first[1] + &own / size[0]), &problem.columns);
        let pick = |sums: &[Val]| {
            let others = start + 1..count.min(start + team.size);
            others.fold(sums[start], |picked, at| cx.index(&own).equals(at).select(sums[at], picked))
        };
        let lanes = cx.at(vec![problem.point(batch, &row, &column)]);
        when(cx.inside(&own, &count.into()) & has_row & has_column, || {
            sums.chunks(count).fold(lanes, |lanes, sums| lanes.with(vec![pick(sums)])).store();
        });
    }
}

/// How many neighbouring columns a team takes, if each workgroup first prepares the rows. That takes about as long as
/// its share of narrow weights, so there should be no more workgroups than run at once.
pub fn width_for_one_wave(source: Source, problem: &Problem, rows: usize) -> usize {
    const MOST_SUMS: usize = 8;
    /// The columns that a processor has teams for at once.
    const AT_ONCE: usize = 16;
    let wanted = typical(&problem.columns).div_ceil(source.hardware.processors * AT_ONCE).next_power_of_two();
    let most = if source.hardware.software { 1 } else { source.frugality.of(MOST_SUMS) / problem.results / rows };
    wanted.min(most).max(1)
}

/// The members of a team, for so many `items` of so many `pieces`.
fn team_size(source: Source, items: &Dim, pieces: usize) -> usize {
    let to_fill = (source.hardware.processors * BUSY).div_ceil(typical(items)).max(8);
    // Within a subgroup, the members need no barrier to add their sums.
    let enough = pieces.div_ceil(IN_FLIGHT).max(source.hardware.subgroup.unwrap_or(1));
    let size = to_fill.min(pieces).min(enough).next_power_of_two();
    [size, size * 2, size.div_ceil(2), size * 4][source.candidate % 4].min(source.threads(THREADS))
}

/// What is multiplied of a piece: its numbers, or words of four bytes.
fn factors(problem: &Problem, piece: &Piece) -> Vec<Val> {
    if problem.byte_dot.is_some() { piece.factors(DType::I8).components() } else { piece.values() }
}

/// `sum` with the product of one factor of each operand.
fn multiply_add(problem: &Problem, input: Val, weight: Val, sum: Val) -> Val {
    let Some(dot) = problem.byte_dot else { return input.mul_add(weight, sum) };
    let sum = dot.multiply(input, weight) + sum;
    dot.zero_point(problem.zero_points[0]).map_or(sum, |zero_point| sum - dot.multiply(zero_point, weight))
}

/// `sum` with the products of a piece of each operand. A scale that is the same throughout is applied only once.
fn add_piece(problem: &Problem, inputs: &[Val], weights: &Piece, sum: Val) -> Val {
    let dot = |weights: Vec<Val>, start: Val| {
        inputs.iter().zip(weights).fold(start, |sum, (&input, weight)| multiply_add(problem, input, weight, sum))
    };
    match weights.factored() {
        Some((steps, scale)) => dot(steps, Ty::F32.zero()).mul_add(scale, sum),
        None => dot(factors(problem, weights), sum),
    }
}

/// A team sums each column of each of the `bands`, which have so many `rows`.
pub fn shader(source: Source, problem: &Problem, bands: usize, rows: usize) -> Result<Shader> {
    let lanes = lanes(problem);
    let is_narrow = problem.dtypes[1].size() == 1 && problem.dtypes[0].is_float();
    let width = if is_narrow && problem.prologue.is_some() { width_for_one_wave(source, problem, rows) } else { 1 };
    let across = problem.columns.div_ceil(width);
    let items = &problem.batches * &across * bands;
    let pieces = problem.depth.div_ceil(lanes);
    let size = team_size(source, &items, typical(&pieces));
    let threads = source.threads(THREADS);
    // The inputs of every piece in flight are in registers too.
    let in_flight = (if lanes > WIDEST { IN_FLIGHT / 2 } else { IN_FLIGHT } / width).max(1);
    let together =
        typical(&pieces).div_ceil(size).min(if source.hardware.software { 1 } else { source.frugality.of(in_flight) });
    let launch = Launch { method: format!("teams of {size}"), ..Launch::covering(&items, threads / size, threads) };
    source.shader(launch, |cx| {
        let team = Team::new(cx, size, 1);
        let (item, is_own) = team.item(&items);
        let (item, first_row) = (&item / bands, cx.remainder(&item, bands) * rows);
        let batch = cx.pin(&(&item / &across), &problem.batches);
        let first_column = cx.pin(&(&item % &across), &across) * width;
        let columns = (0..width).map(|column| cx.clamp(&(&first_column + column), &problem.columns).0).collect_vec();
        let numbers = |turn: &Dim| (0..together).map(|at| (turn * together + at) * size + &team.member).collect_vec();
        let rights = problem.rights(cx, &batch);
        let weights = |turn: &Dim| {
            let of = |(right, column): (&Matrix, &Dim)| {
                numbers(turn).iter().map(|number| right.fetch(cx, column, number, lanes)).collect_vec()
            };
            iproduct!(&rights, &columns).map(of).collect_vec()
        };
        let point = |row: usize| problem.point(&batch, &(&first_row + row), &columns[0]);
        let outputs = (width == 1).then(|| cx.at((0..rows).map(point).collect()));
        // The first weights are on their way while the rows are computed.
        weights(&Dim::ZERO);
        outputs.iter().for_each(|outputs| outputs.prefetch());
        let computed = problem.prologue.map(|prologue| Computed::new(cx, problem, prologue, &Dim::ZERO, rows, lanes));
        let inputs = |row: usize, number: &Dim| -> Vec<Val> {
            let Some(computed) = &computed else {
                return factors(
                    problem,
                    &problem.left(cx, &batch, problem.byte_dot).fetch(cx, &(&first_row + row), number, lanes),
                );
            };
            let (number, inside) = cx.clamp(number, &pieces);
            computed.piece(&row.into(), &number).into_iter().map(|input| inside.select(input, 0)).collect()
        };
        let zero = math::register(problem.dtypes[0]).zero();
        let sums = (0..rights.len() * width * rows).map(|_| Var::new(zero)).collect_vec();
        // A deep product moves its sums to compensated totals after each turn.
        let deep_sums = sums.iter().filter(|_| problem.may_be_deep(1));
        let totals = deep_sums.map(|sum| (sum, Total::new(Combine::Sum, zero, true))).collect_vec();
        cx.for_range(&Dim::ZERO, &pieces.div_ceil(size * together), 1, |turn| {
            let weights = weights(&turn);
            for row in 0..rows {
                let inputs = numbers(&turn).iter().map(|number| inputs(row, number)).collect_vec();
                for (weights, sum) in weights.iter().zip(sums[row..].iter().step_by(rows)) {
                    let pieces = inputs.iter().zip(weights);
                    sum.set(pieces.fold(sum.get(), |sum, (inputs, piece)| add_piece(problem, inputs, piece, sum)));
                }
            }
            for (sum, total) in &totals {
                total.absorb(vec![sum.get()], true.of(Ty::Bool));
                sum.set(zero);
            }
        });
        totals.iter().for_each(|(sum, total)| sum.set(total.result()));
        let sums = team.combine(Combine::Sum, sums.iter().map(|sum| sum.get()).collect());
        match outputs {
            Some(outputs) => when(is_own & team.leads(), || {
                sums.chunks(rows).fold(outputs, |lanes, sums| lanes.with(sums.to_vec())).store()
            }),
            None => {
                when(is_own, || store(cx, problem, &team, &batch, &[first_row, first_column], [rows, width], &sums))
            }
        }
    })
}
