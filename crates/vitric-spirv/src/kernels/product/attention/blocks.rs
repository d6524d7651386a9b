//! Flash attention as two tiled GEMMs for each block of keys, whose results pass through shared memory. That suits
//! cooperative matrices, of which an invocation cannot know which elements it holds.
//!
//! ```text
//! queries -> shared memory
//! for each block:
//!     keys -> shared memory;  GEMM;  dot products -> shared memory
//!     a team for each row:  online softmax;  weights -> shared memory
//!     values -> shared memory;  GEMM;  products -> shared memory
//!     the same team:  sums = sums * decay + products
//! ```

use std::cmp::Reverse;

use itertools::{Itertools, iproduct};
use vitric_ir::{Combine, DType, Dim, Nan, Result};
use vitric_plan::Attention;

use super::{Band, Group, each_band, weight};
use crate::builder::{Operand, Shared, Ty, Val, Var, barrier};
use crate::context::divisible;
use crate::kernels::product::accumulator::Accumulator;
use crate::kernels::product::panel::Panel;
use crate::kernels::product::pressure::within_budget;
use crate::kernels::product::tile::{Layout, Tile, Unit};
use crate::math::narrow::pack;
use crate::team::Team;
use crate::{Frugality, Hardware, Shader, Source};

/// The two products of one block.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blocking {
    /// Queries times keys.
    scores: Tile,
    /// The softmax's weights times values.
    output: Tile,
    /// Whether the values are in flight, and so in registers, during the first.
    loads_ahead: bool,
}

/// The regions of shared memory, in order.
#[derive(Clone, Copy)]
enum Region {
    Queries,
    Weights,
    /// First the keys of a block, and then its values.
    Block,
    /// Those of either GEMM.
    Sums,
}

/// The most even way for `threads` to share a tile, whose depth is padded as far as that needs. An invocation reads less
/// shared memory if it holds more sums, which is worth a few `free_slices` of K.
fn arrange(unit: Unit, size: [usize; 2], shape: Shape, depth: usize) -> Option<Tile> {
    let shares = unit.shares().iter().filter(|each| each[0] * each[1] <= 64 * unit.threads());
    let all = shares.filter_map(|&each| Tile::new(unit, size, each, shape.threads, depth));
    all.min_by_key(|tile| (tile.k_slices.max(shape.free_slices), Reverse(tile.each[0] * tile.each[1])))
}

/// What a [`Blocking`] is made from.
#[derive(Clone, Copy)]
struct Shape {
    /// The queries of a workgroup.
    rows: usize,
    /// The keys of a block.
    block: usize,
    threads: usize,
    free_slices: usize,
    loads_ahead: bool,
}

impl Blocking {
    /// The blocks of up to so many queries and keys that suit the device, the best first.
    pub fn ranked(source: Source, dtype: DType, depths: [usize; 2], most: [usize; 2]) -> Vec<Self> {
        let hardware = source.hardware;
        let all = Self::all(hardware, dtype, depths, most);
        // On that GPU the largest blocks were found to be the fastest.
        if hardware.fitted && source.frugality == Frugality::default() {
            return all.take(1).collect();
        }
        let fitting = within_budget(all, |way| way.registers(hardware) / source.registers(way.scores.threads()));
        let by_cost = fitting.into_iter().sorted_by_key(|way| (way.cost(hardware), !way.loads_ahead));
        // The cost is least sure of occupancy, so the ways that are timed should differ in that.
        by_cost.unique_by(|way| (way.scores.size[0], way.scores.threads())).collect()
    }

    /// The blocks that fit the device's shared memory, for heads of these two depths. The largest come first.
    pub fn all(
        hardware: &Hardware,
        dtype: DType,
        depths: [usize; 2],
        [queries, keys]: [usize; 2],
    ) -> impl Iterator<Item = Self> {
        let unit = Unit::of(hardware, dtype);
        let fitting = move |shape: Shape| {
            let Shape { rows, block, threads, loads_ahead, .. } = shape;
            let blocking = Self {
                scores: arrange(unit, [rows, block], shape, depths[0].max(1))?,
                output: Tile {
                    layouts: [Layout::Along, Layout::Across],
                    ..arrange(unit, [rows, depths[1].next_power_of_two().max(16)], shape, block)?
                },
                loads_ahead,
            };
            let team = threads / rows;
            let exchange = if team > hardware.subgroup.unwrap_or(1) { threads } else { 0 };
            let chunks = blocking.regions().iter().sum::<usize>() + exchange;
            let divides = blocking.output.depth == block && team * unit.lanes() <= block;
            let is_allowed = (hardware.subgroup.unwrap_or(1)..=hardware.threads).contains(&threads);
            (chunks * Shared::CHUNK_BYTES <= hardware.shared_bytes && divides && is_allowed).then_some(blocking)
        };
        // Fewer slices and threads leave more room in shared memory. Where the fitted GPU lacks that, it is not fused.
        let slices: &[usize] = match (unit.has_matrices(), hardware.fitted) {
            (true, _) => &[1],
            (false, true) => &[4],
            (false, false) => &[4, 2, 1],
        };
        let threads: &[usize] = if hardware.fitted { &[256, 128] } else { &[256, 128, 64] };
        iproduct!([64, 32, 16], [128, 64, 32, 16], threads, slices, [true, false])
            .map(|(rows, block, &threads, &free_slices, loads_ahead)| Shape {
                rows,
                block,
                threads,
                free_slices,
                loads_ahead,
            })
            .filter(move |shape| shape.rows <= queries.max(16) && shape.block < 2 * keys.max(64))
            .filter_map(fitting)
    }

    /// A guess at the time for each pair of a query and a key, in multiply-adds. Apart from occupancy, it ranks blocks as
    /// the machine code for Radeon 7900, Iris Xe and M1 does by its instructions for each pair.
    fn cost(&self, hardware: &Hardware) -> usize {
        /// For an invocation to read or write a chunk of shared memory, and to bring one there.
        const SHARED: usize = 8;
        const GLOBAL: usize = 48;
        /// For its barriers and its share of a softmax, in each block.
        const BLOCK: usize = 200;
        let threads = self.scores.threads();
        let gemm = |tile: &Tile| {
            let [rows, columns] = tile.each;
            let reads = tile.width() * (rows + columns) * tile.workers().iter().product::<usize>();
            let loads: usize = tile.panel(1).iter().product();
            let multiply_adds = if tile.unit.has_matrices() { 0 } else { tile.size[0] * tile.size[1] * tile.depth };
            multiply_adds + SHARED * (reads + 2 * tile.sum_chunks()) + GLOBAL * loads
        };
        let all = gemm(&self.scores) + gemm(&self.output) + BLOCK * threads;
        let at_work = threads * hardware.resident(threads, self.registers(hardware), self.regions().iter().sum());
        all * (at_work + hardware.half_speed()) / at_work / self.scores.size.iter().product::<usize>()
    }

    /// The registers that an invocation takes, in the GEMM that takes more.
    fn registers(&self, hardware: &Hardware) -> f64 {
        /// For the running softmax, and the row that it belongs to.
        const SOFTMAX: f64 = 10.0;
        let Self { scores, output, loads_ahead } = self;
        let threads = scores.threads();
        let [keys, values] = [scores, output].map(|tile| tile.panel(1).iter().product::<usize>().div_ceil(threads));
        let running = (output.size[0] * output.size[1]).div_ceil(threads);
        let first = scores.registers_with(hardware, if *loads_ahead { keys + values } else { keys.max(values) });
        first.max(output.registers_with(hardware, 0)) + running as f64 + SOFTMAX
    }

    /// The chunks of shared memory for each [`Region`].
    fn regions(&self) -> [usize; 4] {
        let Self { scores, output, .. } = self;
        let [rows, block] = scores.size;
        let lanes = scores.unit.lanes();
        [
            Panel::chunks(rows, scores.width()),
            Panel::chunks(rows, output.width()),
            Panel::chunks(block, scores.width().max(output.size[1] / lanes)),
            scores.sum_chunks().max(output.sum_chunks()),
        ]
    }
}

/// The work of one workgroup.
struct Work<'a> {
    band: &'a Band<'a>,
    blocking: &'a Blocking,
    /// A team looks after each row.
    team: Team<'a>,
    shared: Shared,
}

/// One member's share of a row's softmax over the keys so far.
struct Running {
    greatest: Var,
    /// Of the weights, which like the output are relative to `greatest`.
    total: Var,
    /// Chunks of the output.
    output: Vec<[Var; 4]>,
}

pub fn shader(source: Source, attention: &Attention, blocking: &Blocking) -> Result<Shader> {
    let Tile { unit, size: [height, block], .. } = blocking.scores;
    let group = Group {
        height,
        threads: blocking.scores.threads(),
        splits: 1,
        unit,
        method: format!("blocks of {height}x{block}"),
    };
    each_band(source, attention, group, |band| {
        let team = Team::new(band.cx, band.cx.threads / height, 1);
        let shared = Shared::new(blocking.regions().iter().sum());
        Work { band, blocking, team, shared }.run();
    })
}

impl Work<'_> {
    fn panel(&self, region: Region, rows: usize, width: usize) -> Panel {
        Panel {
            shared: self.shared,
            start: self.blocking.regions()[..region as usize].iter().sum::<usize>().into(),
            rows,
            width,
        }
    }

    fn run(&self) {
        let Self { band, blocking: Blocking { scores, output, loads_ahead }, .. } = *self;
        let cx = band.cx;
        let Tile { unit, size: [rows, block], .. } = *scores;
        let lanes = unit.lanes();
        let [queries, keys, values] = band.operands();
        let first =
            [self.panel(Region::Queries, rows, scores.width()), self.panel(Region::Block, block, scores.width())];
        let second = [
            self.panel(Region::Weights, rows, output.width()),
            self.panel(Region::Block, block, output.size[1] / lanes),
        ];
        first[0].receive(cx, &first[0].fetch(cx, &queries, unit, &|row| &band.first + row, &Dim::ZERO));

        let zero = || Var::new(Ty::F32.zero());
        let chunks = (0..(output.size[1] / 4).div_ceil(self.team.size)).map(|_| [(); 4].map(|()| zero())).collect();
        let running = Running { greatest: Var::new(f64::NEG_INFINITY.of(Ty::F32)), total: zero(), output: chunks };
        band.for_blocks(block, |number| {
            let start = number * block;
            let fetched_keys = first[1].fetch(cx, &keys, unit, &|row| &start + scores.column_of(row), &Dim::ZERO);
            let fetch_values = || second[1].fetch(cx, &values, unit, &|row| &start + row, &Dim::ZERO);
            let early_values = loads_ahead.then(fetch_values);
            first[1].receive(cx, &fetched_keys);
            let dots = self.multiply(scores, &first);
            second[1].receive(cx, &early_values.unwrap_or_else(fetch_values));
            let decay = self.weigh(&running, &dots, &start, &second[0]);
            let sums = self.multiply(output, &second);
            for (turn, chunk) in running.output.iter().enumerate() {
                let (at, _) = cx.clamp(&(&self.team.member + turn * self.team.size), &sums.width.into());
                let added = output.read(cx, &sums, Ty::F32, &self.team.number, &at);
                chunk.iter().zip(added).for_each(|(sum, added)| sum.set(sum.get().mul_add(decay, added)));
            }
        });
        let total = self.team.combine(Combine::Sum, vec![running.total.get()])[0];
        for (turn, chunk) in running.output.iter().enumerate() {
            band.store(&self.team.number, &(&self.team.member + turn * self.team.size), &chunk.map(Var::get), total);
        }
    }

    /// Waits for two panels to be written, and gives the panel of their product.
    fn multiply(&self, tile: &Tile, operands: &[Panel; 2]) -> Panel {
        let sums = Accumulator::new(self.band.cx, tile, Ty::F32, 0);
        let panel = self.panel(Region::Sums, tile.size[0] * tile.k_slices, tile.size[1] / 4);
        barrier();
        sums.add(operands);
        sums.write(std::slice::from_ref(&panel), 0, 1);
        barrier();
        panel
    }

    /// The scores of this team's row for one chunk of the block of keys from `start`.
    fn scores(&self, dots: &Panel, start: &Dim, chunk: &Dim) -> Vec<Val> {
        let Band { cx, attention, .. } = self.band;
        let tile = &self.blocking.scores;
        let lanes = tile.unit.lanes();
        let (query, _) = self.band.own_query(&self.team.number);
        let together = if divisible(&attention.keys, lanes) { lanes } else { 1 };
        let key = |lane: usize| {
            let (run, inside) = cx.clamp(&((start + chunk * lanes + lane) / together), &(&attention.keys / together));
            ([query.clone(), vec![Dim::ZERO, run * together + lane % together]].concat(), inside)
        };

        let read = |quad| tile.read(cx, dots, Ty::F32, &self.team.number, &(chunk * (lanes / 4) + quad));
        self.band.scores((0..lanes).map(key), (0..lanes / 4).flat_map(read).collect())
    }

    /// Turns the dot products of a block into `weights`. It gives the factor by which the earlier ones shrink.
    fn weigh(&self, running: &Running, dots: &Panel, start: &Dim, weights: &Panel) -> Val {
        let Self { band: Band { cx, .. }, team, .. } = self;
        let before = running.greatest.get();
        let chunks = (0..weights.width / team.size).map(|turn| &team.member + turn * team.size).collect_vec();
        let scores = chunks.iter().map(|chunk| self.scores(dots, start, chunk)).collect_vec();
        let own = scores.iter().flatten().fold(before, |greatest, &score| greatest.max(score));
        let greatest = team.combine(Combine::Max(Nan::Ignore), vec![own])[0];
        let decay = weight(before, greatest);
        let mut total = running.total.get() * decay;
        for (chunk, scores) in chunks.iter().zip(scores) {
            let these = scores.into_iter().map(|score| weight(score, greatest)).collect_vec();
            total = these.iter().fold(total, |total, &weight| total + weight);
            let dtype = self.blocking.scores.unit.packed_dtype().unwrap_or(DType::F32);
            self.shared.store_all(weights.at(cx, &team.number, chunk), &pack(dtype, &these));
        }
        running.greatest.set(greatest);
        running.total.set(total);
        decay
    }
}
