//! Attention in one kernel. A workgroup takes a few queries through the keys block by block, with a running
//! softmax, so the scores never reach device memory.

use std::cmp::Reverse;
use std::f64::consts::LOG2_E;

use itertools::{Itertools, iproduct};
use vitric_ir::{Combine, DType, Dim, Nan, Result, error};
use vitric_plan::{Attention, Strided};

use super::accumulator::{Accumulator, Right};
use super::matrix::Matrix;
use super::panel::Panel;
use super::tile::{Tile, Unit};
use crate::builder::{Operand, Shared, Ty, Val, Var, barrier, for_range, when};
use crate::context::{Context, Launch, divisible, typical};
use crate::evaluate::{LANES, lanes_for};
use crate::math::{self, narrow::pack};
use crate::storage::locate;
use crate::team::Team;
use crate::{Hardware, Shader, Source};

/// The two products of one block.
pub struct Blocking {
    /// Queries times keys.
    scores: Tile,
    /// The softmax's weights times values.
    output: Tile,
}

/// The most even way for `threads` to share a tile, whose depth is padded as far as that needs.
fn arrange(unit: Unit, size: [usize; 2], threads: usize, depth: usize) -> Option<Tile> {
    // An invocation reads less shared memory if it holds more sums, which is worth a few splits.
    let free_splits = if unit == Unit::Invocation { 4 } else { 1 };
    let all = unit.shares().iter().filter_map(|&each| Tile::new(unit, size, each, threads, depth));
    all.min_by_key(|tile| (tile.splits.max(free_splits), Reverse(tile.each[0] * tile.each[1])))
}

impl Blocking {
    /// The largest blocks that fit the device, of up to so many queries and keys, for heads of these two depths.
    pub fn new(hardware: &Hardware, dtype: DType, depths: [usize; 2], [queries, keys]: [usize; 2]) -> Option<Self> {
        let unit = Unit::of(hardware, [dtype; 2]);
        let fitting = |(rows, block, threads): (usize, usize, usize)| {
            let blocking = Self {
                scores: arrange(unit, [rows, block], threads, depths[0].max(1))?,
                output: arrange(unit, [rows, depths[1].next_power_of_two().max(16)], threads, block)?,
            };
            let fits = blocking.regions().iter().sum::<usize>() * Shared::CHUNK_BYTES <= hardware.shared_bytes;
            // No shared memory is left for teams, so each must be within a subgroup.
            let shuffles = hardware.subgroup.is_some_and(|size| (threads / rows..=threads).contains(&size));
            let divides = blocking.output.depth == block && threads / rows * unit.lanes() <= block;
            (fits && shuffles && divides && threads <= hardware.threads).then_some(blocking)
        };
        let wanted = |&(rows, block, _): &(usize, usize, usize)| rows <= queries.max(16) && block < 2 * keys.max(64);
        iproduct!([64, 32, 16], [128, 64, 32], [256, 128]).filter(wanted).find_map(fitting)
    }

    /// The chunks of shared memory for the queries, the weights, the keys or values, and the sums of either product.
    fn regions(&self) -> [usize; 4] {
        let Self { scores, output } = self;
        let ([rows, block], lanes) = (scores.size, scores.unit.lanes());
        [
            Panel::chunks(rows, scores.width()),
            Panel::chunks(rows, output.width()),
            Panel::chunks(block, scores.width().max(output.size[1] / lanes)),
            scores.sum_chunks().max(output.sum_chunks()),
        ]
    }
}

/// The work of one workgroup. Its rows are the queries of all heads that share one key head.
struct Work<'a> {
    cx: &'a Context<'a>,
    attention: &'a Attention,
    blocking: &'a Blocking,
    /// A team looks after each row.
    team: Team<'a>,
    shared: Shared,
    /// The batch and the key head.
    head: [Dim; 2],
    rows: Dim,
    first_row: Dim,
}

/// One member's share of a row's softmax over the keys so far.
struct Running {
    greatest: Var,
    /// Of the weights, which like the output are relative to `greatest`.
    total: Var,
    /// Chunks of the output.
    output: Vec<[Var; 4]>,
}

pub fn shader(source: Source, attention: &Attention) -> Result<Shader> {
    let (space, hardware) = (&source.body.space, source.hardware);
    let (rows, heads) = (&space[2] * attention.sharing, &space[1] / attention.sharing);
    let per_processor = typical(&space[..3].iter().product()) / (2 * hardware.processors);
    let keys = typical(&attention.keys.size().unwrap_or(usize::MAX).into());
    let most = if hardware.software { [1, 1] } else { [per_processor.min(typical(&rows)), keys] };
    let blocking =
        Blocking::new(hardware, source.body.slots[attention.query.slot], [attention.depth, typical(&space[3])], most)
            .ok_or_else(|| error!(Unsupported, "these attention heads do not fit in shared memory"))?;
    let Tile { unit, size: [queries, block], .. } = blocking.scores;
    let grid = [space[0].clone(), heads, rows.div_ceil(queries)];
    let launch = Launch {
        threads: blocking.scores.threads(),
        groups: grid.iter().product(),
        matrices: unit != Unit::Invocation,
        method: format!("blocks of {queries}x{block}"),
    };
    source.shader(launch, |cx| {
        let [batch, head, band] = cx.place_in(&grid);
        let (team, shared) = (Team::new(cx, cx.threads / queries, 1), Shared::new(blocking.regions().iter().sum()));
        let (head, first_row) = ([batch, head], band * queries);
        Work { cx, attention, blocking: &blocking, team, shared, head, rows, first_row }.run();
    })
}

/// `exp(x - greatest)`, where negative infinity gives 0 even if it is the greatest.
fn weight(x: Val, greatest: Val) -> Val {
    (!x.equals(f64::NEG_INFINITY)).select(((x - greatest) * LOG2_E).rough_exp2(), 0)
}

impl<'a> Work<'a> {
    fn panel(&self, region: usize, rows: usize, width: usize) -> Panel {
        Panel {
            shared: self.shared,
            start: self.blocking.regions()[..region].iter().sum::<usize>().into(),
            rows,
            width,
        }
    }

    /// The batch, head and position of a row's query.
    fn query(&self, row: &Dim) -> Vec<Dim> {
        let sharing = self.attention.sharing;
        vec![self.head[0].clone(), &self.head[1] * sharing + row % sharing, row / sharing]
    }

    /// The keys or the values.
    fn per_key(&self, view: &'a Strided, depth: Dim) -> Matrix<'_> {
        Matrix::new(self.cx.storage(view.slot), [self.attention.keys.clone(), depth], move |key, at| {
            locate(view, &[self.head[0].clone(), self.head[1].clone(), key.clone(), at.clone()]).into()
        })
    }

    fn run(&self) {
        let Self { cx, attention, blocking: Blocking { scores, output }, .. } = *self;
        let ([rows, block], lanes) = (scores.size, scores.unit.lanes());
        let queries =
            Matrix::new(cx.storage(attention.query.slot), [self.rows.clone(), attention.depth.into()], |row, at| {
                locate(&attention.query, &[self.query(row), vec![at.clone()]].concat()).into()
            });
        let keys = self.per_key(&attention.key, attention.depth.into());
        let values = self.per_key(&attention.value, cx.body.space[3].clone());
        let first = [self.panel(0, rows, scores.width()), self.panel(2, block, scores.width())];
        let second = [self.panel(1, rows, output.width()), self.panel(2, block, output.size[1] / lanes)];
        first[0].receive(cx, &first[0].fetch(cx, &queries, lanes, &|row| &self.first_row + row, &Dim::ZERO));

        let zero = || Var::new(Ty::F32.zero());
        let chunks = (0..(output.size[1] / 4).div_ceil(self.team.size)).map(|_| [(); 4].map(|()| zero())).collect();
        let running = Running { greatest: Var::new(f64::NEG_INFINITY.of(Ty::F32)), total: zero(), output: chunks };
        let seen = (&self.first_row + rows).div_ceil(attention.sharing).lesser(&attention.keys);
        let blocks = attention.keys.div_ceil(block);
        let visited = if attention.causal { seen.div_ceil(block) } else { blocks.clone() };
        for_range(0, cx.index(&visited), 1, |number| {
            let start = cx.variable(number, &blocks) * block;
            let fetched_keys = first[1].fetch(cx, &keys, lanes, &|row| &start + scores.column_of(row), &Dim::ZERO);
            let fetched_values = second[1].fetch(cx, &values, lanes, &|row| &start + row, &Dim::ZERO);
            first[1].receive(cx, &fetched_keys);
            let dots = self.multiply(scores, &first, Right::Transposed);
            second[1].receive(cx, &fetched_values);
            let decay = self.weigh(&running, &dots, &start, &second[0]);
            let sums = self.multiply(output, &second, Right::Plain);
            for (turn, chunk) in running.output.iter().enumerate() {
                let (at, _) = cx.clamp(&(&self.team.member + turn * self.team.size), &sums.width.into());
                let added = output.read(cx, &sums, Ty::F32, &self.team.number, &at);
                chunk.iter().zip(added).for_each(|(sum, added)| sum.set(sum.get().mul_add(decay, added)));
            }
        });
        self.store(&running);
    }

    /// Waits for two panels to be written, and gives the panel of their product.
    fn multiply(&self, tile: &Tile, operands: &[Panel; 2], right: Right) -> Panel {
        let (sums, panel) =
            (Accumulator::new(self.cx, tile, Ty::F32), self.panel(3, tile.size[0] * tile.splits, tile.size[1] / 4));
        barrier();
        sums.add(operands, right);
        sums.write(&panel, 0, 1);
        barrier();
        panel
    }

    /// The scores of this team's row for one chunk of the block of keys from `start`.
    fn scores(&self, dots: &Panel, start: &Dim, chunk: &Dim) -> Vec<Val> {
        let Self { cx, attention, blocking: Blocking { scores: tile, .. }, .. } = *self;
        let (lanes, query) =
            (tile.unit.lanes(), self.query(&cx.clamp(&(&self.first_row + &self.team.number), &self.rows).0));
        let together = if divisible(&attention.keys, lanes) { lanes } else { 1 };
        let key = |lane: usize| {
            let (run, inside) = cx.clamp(&((start + chunk * lanes + lane) / together), &(&attention.keys / together));
            ([query.clone(), vec![Dim::ZERO, run * together + lane % together]].concat(), inside)
        };
        let (points, inside): (Vec<_>, Vec<Val>) = (0..lanes).map(key).unzip();
        let read = |part| tile.read(cx, dots, Ty::F32, &self.team.number, &(chunk * (lanes / 4) + part));
        let scores =
            cx.at(points).with(Vec::new()).with((0..lanes / 4).flat_map(read).collect()).value(attention.score);
        scores.into_iter().zip(inside).map(|(score, inside)| inside.select(score, f64::NEG_INFINITY)).collect()
    }

    /// Turns the dot products of a block into `weights`. It gives the factor by which the earlier ones shrink.
    fn weigh(&self, running: &Running, dots: &Panel, start: &Dim, weights: &Panel) -> Val {
        let (cx, team, before) = (self.cx, &self.team, running.greatest.get());
        let chunks = (0..weights.width / team.size).map(|turn| &team.member + turn * team.size).collect_vec();
        let scores = chunks.iter().map(|chunk| self.scores(dots, start, chunk)).collect_vec();
        let own = scores.iter().flatten().fold(before, |greatest, &score| greatest.max(score));
        let greatest = team.combine(Combine::Max(Nan::Ignore), vec![own])[0];
        let decay = weight(before, greatest);
        let mut total = running.total.get() * decay;
        for (chunk, scores) in chunks.iter().zip(scores) {
            let these = scores.into_iter().map(|score| weight(score, greatest)).collect_vec();
            total = these.iter().fold(total, |total, &weight| total + weight);
            let dtype = if these.len() == 4 { DType::F32 } else { DType::F16 };
            self.shared.store_all(weights.at(cx, &team.number, chunk), &pack(dtype, &these));
        }
        running.greatest.set(greatest);
        running.total.set(total);
        decay
    }

    fn store(&self, running: &Running) {
        let (cx, team, depth) = (self.cx, &self.team, &self.cx.body.space[3]);
        let total = team.combine(Combine::Sum, vec![running.total.get()])[0];
        let factor = (!total.equals(0)).select(math::divide(total.like(1), total), 0);
        let ((row, is_own), lanes) = (cx.clamp(&(&self.first_row + &team.number), &self.rows), lanes_for(depth));
        for (turn, chunk) in running.output.iter().enumerate() {
            for (part, sums) in chunk.chunks(lanes).enumerate() {
                let (run, inside) =
                    cx.clamp(&((&team.member + turn * team.size) * (LANES / lanes) + part), &(depth / lanes));
                when(is_own & inside, || {
                    let points = (0..lanes).map(|lane| [self.query(&row), vec![&run * lanes + lane]].concat());
                    cx.at(points.collect()).with(sums.iter().map(|sum| sum.get() * factor).collect()).store();
                });
            }
        }
    }
}
