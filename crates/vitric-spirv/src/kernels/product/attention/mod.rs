//! Flash attention: one kernel that takes the keys block by block, so that the scores never reach device memory.
//!
//! ```text
//! for each band of queries, a workgroup:
//!     for each block of keys that the band can see:
//!         scores   = mask(scale(queries . keys))
//!         greatest = max(greatest, scores)                    the online softmax
//!         weights  = exp(scores - greatest)
//!         total    = total * decay + sum(weights)             decay = exp(the former greatest - greatest)
//!         sums     = sums * decay + weights . values
//!     store sums / total
//! ```
//!
//! A band skips the blocks past the diagonal of a causal mask, and those in the margins that the planner has found.
//! Each submodule is one way to divide that work among a workgroup.

mod blocks;
mod registers;
mod single;

use std::cell::Cell;
use std::f64::consts::LOG2_E;

use blocks::Blocking;
use itertools::Itertools;
use registers::Bands;
use vitric_ir::{DType, Dim, Result};
use vitric_plan::{Attention, MARGIN_QUERIES, Strided};

use super::matrix::Matrix;
use super::tile::Unit;
use crate::builder::{Val, for_range, hidden, when};
use crate::context::{Context, Launch, divisible, typical};
use crate::kernels::variants::for_sizes;
use crate::storage::locate;
use crate::{Code, Hardware, Shader, Source, math};

/// How many ways there are to divide the work.
pub const CANDIDATES: usize = 8;

/// From so many keys on, the bands of causal attention differ so much in work that the longest should start first.
const UNEVEN_KEYS: usize = 1024;

/// How the work is divided.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Way {
    /// So many workgroups of so many threads for each query.
    Single {
        splits: usize,
        threads: usize,
    },
    Blocks(Box<Blocking>),
    Registers(Bands),
}

/// Whether the device can run heads of these two depths.
pub fn fits(hardware: &Hardware, dtype: DType, depths: [usize; 2]) -> bool {
    Blocking::all(hardware, dtype, depths, [1, 1]).next().is_some()
}

/// The ways for so many `queries` in all heads together, with the one that is expected to be fastest first.
fn ways(source: Source, attention: &Attention, queries: usize) -> Vec<Way> {
    let Source { body, hardware, .. } = source;
    let space = &body.space;
    let dtype = body.slots[attention.query.slot];
    let at_most = |size: &Dim| typical(&size.interval().1.into());
    let depths = [attention.depth, typical(&space[3])];
    let keys = at_most(&attention.keys);
    let rows = at_most(&space[2]) * attention.sharing;
    let per_processor = queries.div_ceil(hardware.processors);
    let most = if hardware.software { [1, 1] } else { [(per_processor / 2).min(rows), keys] };
    let mut blockings = Blocking::ranked(source, dtype, depths, most).into_iter().map(Box::new).map(Way::Blocks);
    let single = single::threads(hardware, dtype, depths, keys)
        .map(|threads| Way::Single { splits: single::splits(source, attention, threads), threads });
    let [narrow, wide, tall] =
        [[4, 1], [4, 2], [8, 1]].map(|shape| Bands::new(hardware, dtype, depths, shape).map(Way::Registers));
    let expected = match per_processor {
        _ if per_processor <= 1 || rows == 1 => single.clone(),
        // Two fragments share the reads of a block, but leave too few registers for a bias.
        512.. if rows >= 1024 && depths[0] >= 64 && wide.is_some() && registers::is_plain(body, attention) => {
            wide.clone()
        }
        256.. if rows >= 1024 && tall.is_some() => tall.clone(),
        32.. if rows >= 32 => narrow.clone(),
        _ => None,
    };
    [expected, blockings.next(), narrow, wide, tall, single]
        .into_iter()
        .flatten()
        .chain(blockings.take(CANDIDATES))
        .unique()
        .collect()
}

pub fn generate(source: Source, attention: &Attention) -> Result<Code> {
    let pick = |queries: usize, _: &[Way]| {
        let mut ways = ways(source, attention, queries);
        ways.swap_remove(source.candidate % ways.len())
    };
    let scratch = Cell::new(0);
    let code = for_sizes(&source.body.space[..3].iter().product(), pick, |way| match way {
        &Way::Single { splits, threads } => {
            scratch.set(single::scratch_bytes(source, attention, splits));
            single::shader(source, attention, threads, splits)
        }
        Way::Blocks(blocking) => blocks::shader(source, attention, blocking),
        Way::Registers(bands) => registers::shader(source, attention, bands),
    })?;
    Ok(Code { scratch: scratch.get().into(), ..code })
}

/// The rows that one workgroup takes. They are numbered over the queries of all heads that share one key head.
struct Band<'a> {
    cx: &'a Context<'a>,
    attention: &'a Attention,
    /// The batch and the key head.
    head: [Dim; 2],
    /// How many rows the key head has.
    rows: Dim,
    first: Dim,
    height: usize,
    /// Which of how many workgroups this is that share the band, and take its blocks in turn.
    split: Dim,
    splits: usize,
    /// How many keys at the start, and how many at the end, none of its queries sees.
    margins: Option<[Val; 2]>,
}

/// The shape of a workgroup.
struct Group {
    /// Its rows.
    height: usize,
    threads: usize,
    /// How many workgroups share them.
    splits: usize,
    unit: Unit,
    method: String,
}

/// A shader in which each workgroup runs `main` on its band.
fn each_band(source: Source, attention: &Attention, group: Group, main: impl FnOnce(&Band)) -> Result<Shader> {
    let Group { height, threads, splits, unit, method } = group;
    let space = &source.body.space;
    let rows = &space[2] * attention.sharing;
    let grid = [space[0].clone(), &space[1] / attention.sharing, rows.div_ceil(height) * splits];
    // A device with matrices has Vulkan's memory model turned on, and splits must then meet by its rules.
    let matrices = unit.has_matrices() || (splits > 1 && source.hardware.matrix.is_some());
    source.shader(Launch { threads, groups: grid.iter().product(), matrices, method }, |cx| {
        let [batch, head, band] = if attention.causal && typical(&attention.keys) >= UNEVEN_KEYS {
            let [batches, heads, bands] = grid.clone();
            let [from_last, batch, head] = cx.place_in(&[bands.clone(), batches, heads]);
            [batch, head, cx.pin(&(&bands - 1 - from_last), &bands)]
        } else {
            cx.place_in(&grid)
        };
        let (first, split) = (&band / splits * height, cx.remainder(&band, splits));
        let band = Band { cx, attention, head: [batch, head], rows, first, height, split, splits, margins: None };
        main(&Band { margins: band.least_margins(), ..band });
    })
}

impl<'a> Band<'a> {
    /// The least margins of the band's queries. Every invocation finds the same.
    fn least_margins(&self) -> Option<[Val; 2]> {
        let ends = self.attention.margins?;
        let rows = (0..self.height).step_by(MARGIN_QUERIES * self.attention.sharing).chain([self.height - 1]).dedup();
        let point = |row: usize| {
            let row = self.cx.pin(&(&self.first + row).lesser(&(&self.rows - 1)), &self.rows);
            [self.query(&row), vec![Dim::ZERO; 2]].concat()
        };
        let mut points = self.cx.at(rows.map(point).collect());
        let all = self.cx.index(&self.attention.keys);
        Some(ends.map(|end| points.value(end).into_iter().fold(all, |least, margin| least.min(margin))))
    }

    /// The batch, head and position of a row's query.
    fn query(&self, row: &Dim) -> Vec<Dim> {
        let sharing = self.attention.sharing;
        vec![self.head[0].clone(), &self.head[1] * sharing + row % sharing, row / sharing]
    }

    /// The query of a row of the band, and whether it has one.
    fn own_query(&self, row: &Dim) -> (Vec<Dim>, Val) {
        let (row, inside) = self.cx.clamp(&(&self.first + row), &self.rows);
        (self.query(&row), inside)
    }

    /// The queries, the keys and the values.
    fn operands(&self) -> [Matrix<'_>; 3] {
        let Self { cx, attention, .. } = *self;
        let queries =
            Matrix::new(cx.storage(attention.query.slot), [self.rows.clone(), attention.depth.into()], |row, at| {
                locate(&attention.query, &[self.query(row), vec![at.clone()]].concat()).into()
            });
        [
            queries,
            self.per_key(&attention.key, attention.depth.into()),
            self.per_key(&attention.value, cx.body.space[3].clone()),
        ]
    }

    fn per_key(&self, view: &'a Strided, depth: Dim) -> Matrix<'_> {
        Matrix::new(self.cx.storage(view.slot), [self.attention.keys.clone(), depth], move |key, at| {
            locate(view, &[self.head[0].clone(), self.head[1].clone(), key.clone(), at.clone()]).into()
        })
    }

    /// The number of the first block of so many keys that any of the band's queries can see.
    fn first_block(&self, block: usize) -> Dim {
        let keys = &self.attention.keys;
        self.margins.map_or(Dim::ZERO, |[before, _]| self.cx.variable(before, keys + 1) / block)
    }

    /// The number of the block after the last such.
    fn end_block(&self, block: usize) -> Dim {
        let Self { cx, attention, .. } = *self;
        let seen = (&self.first + self.height).div_ceil(attention.sharing).lesser(&attention.keys);
        let blocks = attention.keys.div_ceil(block);
        let mut end = if attention.causal { seen.div_ceil(block) } else { blocks };
        if let Some([_, after]) = self.margins {
            end = end.lesser(&(&attention.keys - cx.variable(after, &attention.keys + 1)).div_ceil(block));
        }
        end
    }

    /// Runs `body` with the number of each such block that this workgroup takes.
    fn for_blocks(&self, block: usize, body: impl FnOnce(Dim)) {
        let cx = self.cx;
        let [first, end] = [self.first_block(block) + &self.split, self.end_block(block)].map(|at| cx.index(&at));
        for_range(first, end, self.splits, |number| body(cx.variable(number, self.attention.keys.div_ceil(block))));
    }

    /// The scores for the dot products at some points, each with whether it has a key.
    fn scores(&self, points: impl Iterator<Item = (Vec<Dim>, Val)>, dots: Vec<Val>) -> Vec<Val> {
        let (points, inside): (Vec<_>, Vec<Val>) = points.unzip();
        let scores = self.cx.at(points).with(Vec::new()).with(dots).value(self.attention.score);
        scores.into_iter().zip(inside).map(|(score, inside)| inside.select(score, f64::NEG_INFINITY)).collect()
    }

    /// The point where a query meets a key, and whether there is such a key.
    fn meeting(&self, query: &[Dim], key: &Dim) -> (Vec<Dim>, Val) {
        let (key, inside) = self.cx.clamp(key, &self.attention.keys);
        ([query, &[Dim::ZERO, key]].concat(), inside)
    }

    /// Stores the `sums` of the run of this `number` in a row of the band, divided by the `total` of their weights.
    fn store(&self, row: &Dim, number: &Dim, sums: &[Val], total: Val) {
        let cx = self.cx;
        let depth = &cx.body.space[3];
        let (query, is_own) = self.own_query(row);
        let unseeing = if self.attention.safe { total.like(0) } else { hidden(total.like(f64::NAN)) };
        let factor = (!total.equals(0)).select(math::divide(total.like(1), total), unseeing);
        let lanes = if divisible(depth, sums.len()) { sums.len() } else { 1 };
        for (piece, these) in sums.chunks(lanes).enumerate() {
            let (run, inside) = cx.clamp(&(number * (sums.len() / lanes) + piece), &(depth / lanes));
            when(is_own & inside, || {
                let points = (0..lanes).map(|lane| [query.clone(), vec![&run * lanes + lane]].concat());
                cx.at(points.collect()).with(these.iter().map(|&sum| sum * factor).collect()).store();
            });
        }
    }
}

/// `exp(x - greatest)`, where negative infinity gives 0 even if it is the greatest.
fn weight(x: Val, greatest: Val) -> Val {
    (!x.equals(f64::NEG_INFINITY)).select(((x - greatest) * LOG2_E).rough_exp2(), 0)
}
