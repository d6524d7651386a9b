//! The block-quantised GEMM and GEMV: weights of 8 or 4 bits meet rows that are rounded to `i8`, a block at a time, in
//! dot products of bytes.
//!
//! ```text
//! a workgroup takes a band of a few rows, and some columns
//!     each invocation rounds some blocks of the band into shared memory, with their scales and sums;  barrier
//!     for each few columns, a team:
//!         each member:  for its blocks:  for each row and column:
//!             sum += (dot(levels, weights) - zero * sum of the levels) * scale of the block * scale of the group
//!         all-reduce; the first members carry out the epilogue
//! ```

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, Combine, Composite, DType, Dim, Nan, Result, Unary};
use vitric_plan::BLOCK;

use super::matrix::{Matrix, Piece};
use super::packed::{BYTES, repeated};
use super::problem::Problem;
use super::tile::Unit;
use super::vector::{self, Computed};
use crate::builder::{Operand, Shared, Ty, Val, Var, barrier, int};
use crate::context::{Context, Launch, typical};
use crate::kernels::variants::for_sizes;
use crate::kernels::{BUSY, THREADS};
use crate::math::narrow::pack;
use crate::team::Team;
use crate::{Code, Hardware, Shader, Source, math};

/// A rounded block in shared memory: the chunks of its levels, and one for its scale and the sum of its levels.
const LEVEL_CHUNKS: usize = BLOCK / Shared::CHUNK_BYTES;
const BLOCK_CHUNKS: usize = LEVEL_CHUNKS + 1;
/// The most rows in a band, and the columns of all results that a team then takes.
const TALLEST: usize = 8;
const WIDEST: usize = 4;
/// The fewest members of a team: their loads of weights make a whole cache line.
const SMALLEST_TEAM: usize = 8;

/// The most rows of this depth that fit shared memory, which has half of its room for other uses.
fn rows_that_fit(hardware: &Hardware, depth: usize) -> usize {
    hardware.shared_bytes / 2 / (depth / BLOCK * BLOCK_CHUNKS * Shared::CHUNK_BYTES).max(1)
}

/// Whether such a product is best summed in integers. Matrix units multiply many rows of 16-bit floats faster.
pub fn takes_blocks(hardware: &Hardware, dtype: DType, rows: &Dim, depth: usize) -> bool {
    let is_faster = rows.at_most(vector::MOST_ROWS) || !Unit::of(hardware, dtype).has_matrices();
    hardware.dot_products.any() && is_faster && rows_that_fit(hardware, depth) > 0
}

pub fn code(source: Source, problem: &Problem) -> Result<Code> {
    let wanted = if source.hardware.software { 2 } else { source.frugality.of(TALLEST) };
    let tallest = wanted.min(rows_that_fit(source.hardware, typical(&problem.depth)));
    if let Some(rows) = problem.rows.size() {
        return shader(source, problem, rows.div_ceil(rows.div_ceil(tallest).max(1)).max(1)).map(Code::from);
    }
    for_sizes(&problem.rows, |rows, _| if rows > 1 { tallest } else { 1 }, |&height| shader(source, problem, height))
}

/// The rounded rows of a workgroup.
struct Band<'a> {
    cx: &'a Context<'a>,
    shared: Shared,
    height: usize,
    /// In a row.
    blocks: usize,
}

/// One block of one row.
struct Rounded {
    /// Four in each word, in the order of [`Weights::words`].
    levels: Vec<Val>,
    scale: Val,
    /// Of the levels, as `F32`.
    sum: Val,
}

impl Band<'_> {
    /// Neighbouring blocks are read at the same time, so each of their chunks lie side by side, in different banks.
    fn place(&self, row: &Dim, block: &Dim, chunk: usize) -> Val {
        self.cx.index(&((row + chunk * self.height) * self.blocks + block))
    }

    fn write(&self, row: &Dim, block: &Dim, Rounded { levels, scale, sum }: Rounded) {
        let summary = [scale, sum, int(0), int(0)];
        for (chunk, words) in levels.chunks(summary.len()).chain([&summary[..]]).enumerate() {
            self.shared.store_all(self.place(row, block, chunk), words);
        }
    }

    fn read(&self, row: usize, block: &Dim) -> Rounded {
        let chunk = |chunk: usize, ty: Ty| self.shared.load_as(ty, self.place(&row.into(), block, chunk));
        let summary = chunk(LEVEL_CHUNKS, Ty::F32);
        Rounded {
            levels: (0..LEVEL_CHUNKS).flat_map(|at| chunk(at, Ty::I32)).collect(),
            scale: summary[0],
            sum: summary[1],
        }
    }
}

/// Rounds a block of floats as [`Composite::RoundBlocks`] does. One of integers stays as it is.
fn round(problem: &Problem, values: Vec<Val>) -> Rounded {
    let (levels, scale) = if values[0].ty.is_float() {
        let magnitudes = values.iter().map(|&value| math::unary(Unary::Abs, value).bitcast(Ty::I32));
        // As integers, magnitudes keep their order, and NaN is the greatest.
        let greatest = magnitudes.fold(int(0), Val::max).bitcast(Ty::F32);
        let least = f64::from(Composite::LEAST_BLOCK).of(Ty::F32);
        let (greatest, most) =
            (math::binary(Binary::Max(Nan::Propagate), greatest, least), f64::from(i8::MAX).of(Ty::F32));
        let multiplier = math::binary(Binary::Div, most, greatest);
        let levels = values.iter().map(|&value| math::unary(Unary::Round, value * multiplier).convert(Ty::I32));
        let is_finite = greatest.bitcast(Ty::I32).within(f32::INFINITY.to_bits());
        let scale = is_finite.select(math::binary(Binary::Div, greatest, most).bitcast(Ty::I32), f32::NAN.to_bits());
        (levels.collect_vec(), scale.bitcast(Ty::F32))
    } else {
        (values, 1.0.of(Ty::F32))
    };
    let sum = levels.iter().fold(int(0), |sum, &level| sum + level).convert(Ty::F32);
    // The low halves of a word of four-bit weights are the even ones of eight.
    let position =
        |at: usize| if problem.dtypes[1] == DType::I8 { at } else { at / 8 * 8 + at % BYTES * 2 + at / BYTES % 2 };
    Rounded { levels: pack(DType::I8, &(0..BLOCK).map(|at| levels[position(at)]).collect_vec()), scale, sum }
}

/// One block of one column, as the device's dot product takes it.
struct Weights {
    words: Vec<Val>,
    zero: Val,
    scale: Val,
}

impl Weights {
    fn new(cx: &Context, problem: &Problem, piece: &Piece) -> Self {
        let (stored, zero, scale) = piece.stored();
        // Flipping a sign bit adds its weight, and leaves a number that is not negative.
        let (flipped, added) = match problem.dtypes[1] {
            DType::I4 => (repeated(0x88), 8.0),
            DType::I8 if !cx.hardware.dot_products.signed => (repeated(0x80), 128.0),
            _ => (0, 0.0),
        };
        let words = stored.into_iter().map(|word| if flipped == 0 { word } else { word ^ flipped });
        let halves = |word: Val| [word, word >> 4].map(|half| half & repeated(0xf));
        let words = if problem.dtypes[1] == DType::I8 { words.collect() } else { words.flat_map(halves).collect() };
        Self { words, zero: zero + added.of(Ty::F32), scale }
    }

    fn times(&self, cx: &Context, row: &Rounded) -> Val {
        let dot = if cx.hardware.dot_products.signed { Val::dot_bytes } else { Val::dot_unsigned_bytes };
        let sum = row.levels.iter().zip(&self.words).fold(int(0), |sum, (&levels, &word)| dot(levels, word) + sum);
        (-self.zero).mul_add(row.sum, sum.convert(Ty::F32)) * row.scale * self.scale
    }
}

/// The shader for bands of this `height`.
fn shader(source: Source, problem: &Problem, height: usize) -> Result<Shader> {
    // The members of teams exchange sums through what the rows leave of shared memory.
    let threads = source.threads(THREADS.min(source.hardware.shared_bytes / (8 * Shared::CHUNK_BYTES)));
    let blocks = typical(&problem.depth) / BLOCK;
    let bands = problem.rows.div_ceil(height);
    let results = typical(&problem.columns) * typical(&bands);
    let busy = source.hardware.processors * BUSY;
    let width = match height > 1 && !source.hardware.software {
        true => (source.frugality.of(WIDEST) / problem.results).max(1),
        false => vector::width_for_one_wave(source, problem, height),
    };
    // Within a subgroup, the members need no barrier to add their sums.
    let largest = source.hardware.subgroup.unwrap_or(threads).min(threads);
    let size = (busy * width).div_ceil(results).max(SMALLEST_TEAM).min(blocks).next_power_of_two().min(largest);
    let grid = [Dim::ONE, problem.columns.div_ceil(threads / size * width), bands];
    let method = format!("integer blocks, {height}x{width} for teams of {size}");
    source.shader(Launch { threads, groups: grid.iter().product(), matrices: false, method }, |cx| {
        let ([batch, group, band], team) = (cx.place_in(&grid), Team::new(cx, size, 1));
        let first = [band * height, (group * (threads / size) + &team.number) * width];
        let columns = (0..width).map(|column| cx.clamp(&(&first[1] + column), &problem.columns)).collect_vec();
        let rights = problem.rights(cx, &batch);
        let pieces = |block: &Dim| {
            let fetch = |(right, (column, _)): (&Matrix, &(Dim, Val))| right.fetch(cx, column, block, BLOCK);
            iproduct!(&rights, &columns).map(fetch).collect_vec()
        };
        let band = round_rows(cx, problem, &first[0], height);
        let sums = (0..rights.len() * width * height).map(|_| Var::new(Ty::F32.zero())).collect_vec();
        cx.for_range(&Dim::ZERO, &blocks.div_ceil(size).into(), 1, |turn| {
            let (block, is_there) = cx.clamp(&(turn * size + &team.member), &blocks.into());
            let weights = pieces(&block).iter().map(|piece| Weights::new(cx, problem, piece)).collect_vec();
            for row in 0..height {
                let rounded = band.read(row, &block);
                for (weights, sum) in weights.iter().zip(sums[row..].iter().step_by(height)) {
                    sum.set(sum.get() + is_there.select(weights.times(cx, &rounded), 0));
                }
            }
        });
        let sums =
            sums.chunks(height).flat_map(|own| team.combine(Combine::Sum, own.iter().map(|sum| sum.get()).collect()));
        vector::store(cx, problem, &team, &batch, &first, [height, width], &sums.collect_vec());
    })
}

/// Has the whole workgroup round so many rows, from the `first` on.
fn round_rows<'a>(cx: &'a Context, problem: &Problem, first: &Dim, height: usize) -> Band<'a> {
    let blocks = typical(&problem.depth) / BLOCK;
    let band = Band { cx, shared: Shared::new(height * blocks * BLOCK_CHUNKS), height, blocks };
    let prologue = problem.prologue.filter(|_| problem.rows.known().is_some() || height == 1);
    let computed = prologue.map(|prologue| Computed::new(cx, problem, prologue, first, height, BLOCK));
    let batch = Dim::ZERO;
    cx.for_range(&cx.thread, &(height * blocks).into(), cx.threads, |number| {
        let (row, block) = (&number / blocks, cx.remainder(&number, blocks));
        let values = match &computed {
            Some(computed) => computed.piece(&row, &block),
            None => problem.left(cx, &batch, None).fetch(cx, &(first + &row), &block, BLOCK).values(),
        };
        band.write(&row, &block, round(problem, values));
    });
    barrier();
    band
}
