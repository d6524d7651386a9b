//! The GEMM for matrix units whose layout is known: the weights go from device memory straight to the registers of the
//! subgroup that multiplies them, and the epilogue runs on the sums where they are.
//!
//! ```text
//! load stage 0
//! for each further stage of this split of K:
//!     start loading it                            (software pipelining)
//!     sums += left * rights                       (of the stage before)
//!     hold it in registers, or with `Feed::Staged` the left operand in shared memory; then a barrier
//! sums += left * rights
//! with slices of K:  sums -> shared memory;  barrier;  each subgroup adds and stores a share of them
//! otherwise:         each invocation stores its own
//! ```
//!
//! A sum does not depend on the order of its terms, nor a matrix on what its columns stand for. So an invocation takes
//! one chunk of each line in a *span* of 32 steps of depth, which serves two products. And the columns are dealt out
//! so that its sums are neighbours in the result.

use itertools::{Itertools, iproduct};
use vitric_ir::Dim;
use vitric_ir::view::unflatten;

use super::matrix::{Matrix, Piece};
use super::tile::{Feed, Tile};
use super::tiled::{Output, Work};
use crate::builder::fragment::{HOLDERS, QUAD, SIDE};
use crate::builder::{Role, Shared, Ty, Val, Var, barrier, multiply_add, when};

/// The depth that one chunk in each lane of a quad makes.
pub const SPAN: usize = 32;
/// The elements of a chunk.
const LANES: usize = SPAN / QUAD;
/// The lines of a fragment that one load of a subgroup covers.
const HALF: usize = SIDE / 2;
/// The chunks of shared memory for a span of one fragment. The padding puts neighbouring spans in different banks.
const STAGED_SPAN: usize = 2 * HOLDERS + QUAD;
/// The most outputs of an invocation whose loads, of a bias or a residual, are in flight together.
const TOGETHER: usize = 4;

impl Tile {
    /// The spans of a stage, over all slices of K.
    fn spans(&self) -> usize {
        self.depth / SPAN
    }

    /// How many fragments share their columns out among them. An invocation then has four neighbours from each.
    pub fn bundle(&self) -> usize {
        if self.k_slices == 1 && self.fragments()[1].is_multiple_of(2) { 2 } else { 1 }
    }

    /// The chunks of shared memory for one stage of a left operand that is [`Feed::Staged`].
    pub fn staged_chunks(&self) -> usize {
        self.size[0] / SIDE * self.spans() * STAGED_SPAN
    }
}

/// One stage of both operands, on its way from device memory.
struct Arrival {
    /// Pairs of lines that are [`HALF`] apart.
    left: Vec<[Piece; 2]>,
    /// By result, span and fragment.
    rights: Vec<[Piece; 2]>,
}

/// The two factors of a span.
type Held = [Var; 2];

/// The work of one subgroup.
pub struct Worker<'a> {
    work: &'a Work<'a>,
    /// Its slice of K.
    slice: Dim,
    /// Its number among those with that slice, and its row and column there.
    number: Dim,
    place: [Dim; 2],
    lane: Dim,
    left: Matrix<'a>,
    rights: Vec<Matrix<'a>>,
    /// Whether these are packed in the order in which they are loaded.
    is_packed: bool,
    held_left: Vec<Held>,
    held_rights: Vec<Held>,
    /// By row, result and column.
    sums: Vec<Var>,
}

/// The words of both factors of a span, from the chunks of two lines.
fn factors(pieces: &[Piece; 2], tile: &Tile) -> [[Val; 4]; 2] {
    let dtype = tile.unit.packed_dtype().expect("matrices have a dtype");
    let [first, second] = pieces.each_ref().map(|piece| piece.factors(dtype).components());
    [0, 2].map(|at| [first[at], first[at + 1], second[at], second[at + 1]])
}

/// Between the order of a left factor's elements and that of its registers, which one load can then fill.
fn interleaved([a, b, c, d]: [Val; 4]) -> [Val; 4] {
    [a, c, b, d]
}

impl<'a> Worker<'a> {
    pub fn new(work: &'a Work<'a>) -> Self {
        let Work { cx, problem, tile, .. } = *work;
        let workers = tile.workers();
        let subgroup = &cx.thread / HOLDERS;
        let number = cx.remainder(&subgroup, workers[0] * workers[1]);
        let [rows, columns] = tile.fragments();
        let spans = tile.spans() / tile.k_slices;
        let held = |role: Role, count: usize| {
            (0..count * spans).map(|_| [(); 2].map(|()| Var::new(tile.unit.matrix(role).zero()))).collect()
        };
        let packed = problem.bundled_rights(cx, &work.batch, tile.bundle());
        Self {
            work,
            slice: subgroup / (workers[0] * workers[1]),
            place: [&number / workers[1], cx.remainder(&number, workers[1])],
            number,
            lane: cx.remainder(&cx.thread, HOLDERS),
            left: problem.left(cx, &work.batch, None),
            is_packed: packed.is_some(),
            rights: packed.unwrap_or_else(|| problem.rights(cx, &work.batch)),
            held_left: held(Role::Left, if tile.feed == Feed::Direct { rows } else { 0 }),
            held_rights: held(Role::Right, columns * tile.results),
            sums: (0..rows * columns * tile.results).map(|_| Var::new(tile.unit.matrix(Role::Sum).zero())).collect(),
        }
    }

    pub fn run(&self) {
        let Work { cx, problem, tile, .. } = *self.work;
        let stages = problem.depth.div_ceil(tile.depth * tile.k_splits).greater(&Dim::ONE);
        let fetch = |stage: &Dim| self.fetch(&(&self.work.split * &stages + stage));
        let first = fetch(&Dim::ZERO);
        if tile.k_slices > 1 {
            self.work.prefetch(&self.shares().into_iter().map(|(_, output)| output).take(TOGETHER).collect_vec());
        }
        self.hold(&first, &Dim::ZERO);
        cx.for_range(&Dim::ZERO, &(&stages - 1), 1, |stage| {
            let next = fetch(&(&stage + 1));
            self.multiply(&stage);
            self.hold(&next, &(stage + 1));
        });
        self.multiply(&(stages - 1));
        if tile.k_slices == 1 { self.store_own() } else { self.store_joined() }
    }

    fn quad(&self) -> Dim {
        &self.lane / QUAD
    }

    fn member(&self) -> Dim {
        self.work.cx.remainder(&self.lane, QUAD)
    }

    /// The spans of a stage that this subgroup sums.
    fn own_spans(&self) -> impl Iterator<Item = Dim> + Clone {
        let count = self.work.tile.spans() / self.work.tile.k_slices;
        (0..count).map(move |span| &self.slice * count + span)
    }

    /// The pairs of chunks that this invocation brings to shared memory: their fragment, quad and chunk in the stage,
    /// and whether there is such a pair.
    fn staged_share(&self) -> impl Iterator<Item = ([Dim; 3], Val)> {
        let Work { cx, tile, .. } = *self.work;
        let (pairs, width) = (tile.size[0] / 2, tile.width());
        (0..(pairs * width).div_ceil(cx.threads)).map(move |turn| {
            let number = &cx.thread + turn * cx.threads;
            let pair = cx.remainder(&(&number / width), pairs);
            let place = [&pair / HALF, cx.remainder(&pair, HALF), cx.remainder(&number, width)];
            (place, cx.inside(&number, &(pairs * width).into()))
        })
    }

    fn fetch(&self, stage: &Dim) -> Arrival {
        let Work { cx, tile, ref corner, .. } = *self.work;
        let [rows, columns] = tile.fragments();
        let lines = |row: Dim, chunk: Dim| {
            [0, HALF]
                .map(|half| self.left.fetch(cx, &(&corner[0] + &row + half), &(stage * tile.width() + &chunk), LANES))
        };
        let left = match tile.feed {
            Feed::Direct => iproduct!(self.own_spans(), 0..rows)
                .map(|(span, row)| {
                    lines((&self.place[0] * rows + row) * SIDE + self.quad(), span * QUAD + self.member())
                })
                .collect(),
            _ => self.staged_share().map(|([fragment, quad, chunk], _)| lines(fragment * SIDE + quad, chunk)).collect(),
        };
        let right = |(matrix, span, column): (&Matrix, Dim, usize)| {
            let span = stage * tile.spans() + span;
            [0, 1].map(|half| {
                if self.is_packed {
                    let line = (&corner[1] / SIDE + &self.place[1] * columns + column) * 2 + half;
                    return matrix.fetch(cx, &line, &(&span * HOLDERS + &self.lane), LANES);
                }
                let own = self.column(&column.into(), &(self.quad() / 2)) + 2 * half + cx.remainder(&self.quad(), 2);
                matrix.fetch(cx, &(&corner[1] + own), &(&span * QUAD + self.member()), LANES)
            })
        };
        Arrival { left, rights: iproduct!(&self.rights, self.own_spans(), 0..columns).map(right).collect() }
    }

    /// The first of the four columns of the tile that a `member` of a quad holds in one of the subgroup's fragments.
    fn column(&self, fragment: &Dim, member: &Dim) -> Dim {
        let tile = self.work.tile;
        let bundle = tile.bundle();
        &self.place[1] * tile.each[1] + fragment / bundle * bundle * SIDE + (member * bundle + fragment % bundle) * 4
    }

    /// Where the first factor of a span of a staged fragment is. The second is a chunk for each lane further.
    fn staged(&self, stage: &Dim, fragment: &Dim, span: &Dim) -> Dim {
        let Work { cx, tile, .. } = *self.work;
        cx.pin(&(stage % 2), &2.into()) * tile.staged_chunks() + (fragment * tile.spans() + span) * STAGED_SPAN
    }

    /// Waits for a stage, and puts it where it is multiplied from.
    fn hold(&self, arrival: &Arrival, stage: &Dim) {
        let Work { cx, tile, shared, .. } = *self.work;
        let keep = |role: Role, held: &[Held], pieces: &[[Piece; 2]]| {
            for (held, pieces) in held.iter().zip(pieces) {
                let factors = factors(pieces, tile).map(|words| tile.unit.matrix(role).with_words(words));
                held.iter().zip(factors).for_each(|(variable, factor)| variable.set(factor));
            }
        };
        if tile.feed == Feed::Direct {
            keep(Role::Left, &self.held_left, &arrival.left);
        } else {
            for (([fragment, quad, chunk], wanted), pieces) in self.staged_share().zip(&arrival.left) {
                let start = self.staged(stage, &fragment, &(&chunk / QUAD)) + quad * QUAD + cx.remainder(&chunk, QUAD);
                when(wanted, || {
                    for (step, words) in factors(pieces, tile).into_iter().enumerate() {
                        shared.store(cx.index(&(&start + step * HOLDERS)), Val::vector(&interleaved(words)));
                    }
                });
            }
            barrier();
        }
        keep(Role::Right, &self.held_rights, &arrival.rights);
    }

    fn multiply(&self, stage: &Dim) {
        let Work { cx, tile, shared, .. } = *self.work;
        let [rows, columns] = tile.fragments();
        let spans = tile.spans() / tile.k_slices;
        for ((number, span), step, row) in iproduct!(self.own_spans().enumerate(), 0..2, 0..rows) {
            let left = if tile.feed == Feed::Direct {
                self.held_left[number * rows + row][step].get()
            } else {
                let at = self.staged(stage, &(&self.place[0] * rows + row), &span) + step * HOLDERS + &self.lane;
                let words = shared.load(cx.index(&at)).components();
                tile.unit.matrix(Role::Left).with_words(interleaved([words[0], words[1], words[2], words[3]]))
            };
            for (result, column) in iproduct!(0..tile.results, 0..columns) {
                let right = self.held_rights[(result * spans + number) * columns + column][step].get();
                let sum = self.sum(row, result, column);
                sum.set(multiply_add(left, right, sum.get()));
            }
        }
    }

    fn sum(&self, row: usize, result: usize, column: usize) -> Var {
        let tile = self.work.tile;
        self.sums[(row * tile.results + result) * tile.fragments()[1] + column]
    }

    /// The four sums in a line of a fragment.
    fn four(&self, line: usize, result: usize, column: usize) -> Vec<Val> {
        self.sum(line / 2, result, column).get().elements()[4 * (line % 2)..][..4].to_vec()
    }

    /// This invocation's results in one of its lines, from a fragment on.
    fn output(&self, line: &Dim, fragment: &Dim, lanes: usize) -> Output {
        let row = &self.place[0] * self.work.tile.each[0] + line * HALF + self.quad();
        self.work.output(&row, &(self.column(fragment, &self.member()) / lanes), lanes)
    }

    fn store_own(&self) {
        let tile = self.work.tile;
        let [rows, columns] = tile.fragments();
        let together =
            if crate::context::divisible(&self.work.problem.columns, 4 * tile.bundle()) { tile.bundle() } else { 1 };
        let all = iproduct!((0..columns).step_by(together), 0..2 * rows).collect_vec();
        for some in all.chunks(TOGETHER) {
            let outputs = some
                .iter()
                .map(|&(column, line)| self.output(&line.into(), &column.into(), 4 * together))
                .collect_vec();
            self.work.prefetch(&outputs);
            for (&(column, line), output) in some.iter().zip(&outputs) {
                let sums = |result| (column..column + together).flat_map(|at| self.four(line, result, at)).collect();
                when(output.wanted, || self.work.finish(output, (0..tile.results).map(sums).collect()));
            }
        }
    }

    /// The lines of fragments whose slices this subgroup joins, each with its number.
    fn shares(&self) -> Vec<(Dim, Output)> {
        let Work { cx, tile, .. } = *self.work;
        let [rows, columns] = tile.fragments();
        let count = 2 * rows * columns;
        let share = |turn: usize| {
            let (number, is_own) = cx.clamp(&(&self.slice + turn * tile.k_slices), &count.into());
            let at = unflatten(number.clone(), &[2 * rows, columns].map(Dim::from));
            let output = self.output(&at[0], &cx.pin(&at[1], &columns.into()), 4);
            (number, Output { wanted: output.wanted & is_own, ..output })
        };
        (0..count.div_ceil(tile.k_slices)).map(share).collect()
    }

    fn store_joined(&self) {
        let Work { cx, tile, shared, .. } = *self.work;
        let [rows, columns] = tile.fragments();
        let workers: usize = tile.workers().iter().product();
        let at = |slice: Dim, result: usize, number: Dim| {
            let owner = (slice * workers + &self.number) * tile.results + result;
            cx.index(&((owner * (2 * rows * columns) + number) * HOLDERS + &self.lane))
        };
        if tile.feed == Feed::Staged {
            barrier();
        }
        for (result, line, column) in iproduct!(0..tile.results, 0..2 * rows, 0..columns) {
            shared.store_all(
                at(self.slice.clone(), result, (line * columns + column).into()),
                &self.four(line, result, column),
            );
        }
        barrier();
        for (number, output) in self.shares() {
            let joined = |result: usize| {
                let slices =
                    (0..tile.k_slices).map(|slice| shared.load_as(Ty::F32, at(slice.into(), result, number.clone())));
                slices.reduce(|sums, more| sums.into_iter().zip(more).map(|(a, b)| a + b).collect()).unwrap_or_default()
            };
            when(output.wanted, || self.work.finish(&output, (0..tile.results).map(joined).collect()));
        }
    }
}

const _: () = assert!(LANES * 2 == Shared::CHUNK_BYTES, "a chunk holds numbers of 16 bits");
