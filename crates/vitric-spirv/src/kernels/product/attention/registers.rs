//! Flash attention in the manner of FlashAttention-2, for matrix units whose layout is known: each subgroup takes
//! queries of its own, whose scores, weights and sums all stay in its registers.
//!
//! ```text
//! queries -> matrices
//! for each block, while the next is on its way to shared memory:
//!     dots = queries . keys
//!     in a block on the diagonal or at the end:  hide the keys that a query does not see
//!     online softmax, for which a quad joins the maxima of its two rows
//!     sums += weights . values;  total += weights . ones
//! store sums / total
//! ```
//!
//! The keys of a block are dealt out so that an invocation has runs of 8 neighbours, and reads a mask in wide loads.

use std::f64::consts::LOG2_E;

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, DType, Dim, Result, Scalar};
use vitric_plan::{Attention, Body, Expr};

use super::{Band, Group, each_band};
use crate::builder::fragment::{HOLDERS, QUAD, SIDE};
use crate::builder::{Operand, Role, Shared, Ty, Val, Var, barrier, multiply_add, when};
use crate::context::divisible;
use crate::evaluate::Lanes;
use crate::kernels::product::matrix::Matrix;
use crate::kernels::product::panel::Panel;
use crate::kernels::product::tile::Unit;
use crate::{Hardware, Shader, Source};

/// The keys of a block, and the fragments that they make.
const BLOCK: usize = 64;
const STEPS: usize = BLOCK / SIDE;
/// The neighbouring keys that an invocation has in two fragments.
const RUN: usize = 8;
/// The keys of a block that it has for each of its rows.
const OWN_KEYS: usize = BLOCK / QUAD;
/// The most fragments of queries and of sums that a subgroup has registers for.
const MOST_FRAGMENTS: usize = 16;

/// The sizes of a workgroup's work.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bands {
    unit: Unit,
    subgroups: usize,
    /// The fragments of rows that a subgroup takes.
    fragments: usize,
    /// Those along a key, and along a value.
    depths: [usize; 2],
    /// How many blocks shared memory holds.
    buffers: usize,
}

impl Bands {
    /// The sizes for heads of these two depths, if the device can run them this way.
    pub fn new(
        hardware: &Hardware,
        dtype: DType,
        depths: [usize; 2],
        [subgroups, fragments]: [usize; 2],
    ) -> Option<Self> {
        let unit = Unit::of(hardware, dtype);
        let depths = depths.map(|depth| depth.div_ceil(SIDE));
        let able = unit.has_fragments(hardware) && subgroups * HOLDERS <= hardware.threads;
        let mut ways = [2, 1].into_iter().map(|buffers| Self { unit, subgroups, fragments, depths, buffers });
        let fits = |bands: &Self| bands.buffers * bands.block_chunks() * Shared::CHUNK_BYTES <= hardware.shared_bytes;
        (able && fragments * (depths[0] + depths[1]) <= MOST_FRAGMENTS).then(|| ways.find(fits))?
    }

    fn height(&self) -> usize {
        self.subgroups * self.fragments * SIDE
    }

    /// The chunks in a row of the keys (0) or the values (1).
    fn width(&self, side: usize) -> usize {
        self.depths[side] * SIDE / self.unit.lanes()
    }

    fn block_chunks(&self) -> usize {
        Panel::chunks(BLOCK, self.width(0)) + Panel::chunks(BLOCK, self.width(1))
    }
}

/// One of an invocation's rows, and its softmax over the keys so far.
struct Row {
    /// Its number in the band.
    number: Dim,
    query: Vec<Dim>,
    greatest: Var,
    /// Of the weights, which like the sums are relative to `greatest`.
    total: Var,
}

/// One fragment of rows.
struct Strip {
    rows: [Row; 2],
    queries: Vec<Val>,
    sums: Vec<Var>,
}

/// The work of one workgroup.
struct Work<'a> {
    band: &'a Band<'a>,
    bands: &'a Bands,
    shared: Shared,
    /// This invocation's quad in its subgroup, and its number in that.
    quad: Dim,
    member: Dim,
    /// If scores are only the dot products times a positive number: that number, which joins the exponential's own.
    scale: Option<f64>,
}

fn plain_scale(body: &Body, attention: &Attention) -> Option<f64> {
    let Expr::Binary(Binary::Mul, dot, scale) = body.exprs[attention.open_score].expr else { return None };
    let (Expr::Result(_), Expr::Const(scale)) = (&body.exprs[dot].expr, &body.exprs[scale].expr) else { return None };
    Some(scale.float()).filter(|scale| (f32::MIN_POSITIVE.into()..=1.0).contains(scale))
}

/// Whether the scores take nothing but the dot products.
pub fn is_plain(body: &Body, attention: &Attention) -> bool {
    plain_scale(body, attention).is_some()
}

pub fn shader(source: Source, attention: &Attention, bands: &Bands) -> Result<Shader> {
    let height = bands.height();
    let method = format!("{height} queries in the registers of {} subgroups", bands.subgroups);
    let group = Group { height, threads: bands.subgroups * HOLDERS, splits: 1, unit: bands.unit, method };
    each_band(source, attention, group, |band| {
        let lane = band.cx.remainder(&band.cx.thread, HOLDERS);
        let (quad, member) = (band.cx.pin(&(&lane / QUAD), &8.into()), band.cx.remainder(&lane, QUAD));
        let shared = Shared::new(bands.buffers * bands.block_chunks());
        Work { band, bands, shared, quad, member, scale: plain_scale(source.body, attention) }.run();
    })
}

/// The key of a block that a row of its panels holds.
fn key_of(row: &Dim) -> Dim {
    let (step, pair, member) = (row / SIDE, row / 8 % 2, row / 2 % QUAD);
    (&step / 2 * QUAD + member) * RUN + step % 2 * 4 + pair * 2 + row % 2
}

impl Work<'_> {
    /// The panels of a block's keys and values.
    fn panels(&self, block: &Dim) -> [Panel; 2] {
        let bands = self.bands;
        let start = self.band.cx.pin(&(block % bands.buffers), &bands.buffers.into()) * bands.block_chunks();
        let keys = Panel { shared: self.shared, start, rows: BLOCK, width: bands.width(0) };
        [keys.clone(), keys.followed_by(BLOCK, bands.width(1))]
    }

    /// The right factor in a panel for the keys of one `step`, which is the one of this number along them.
    fn fragment(&self, panel: &Panel, by_rows: bool, step: usize, along: usize) -> Val {
        let at = panel.at(self.band.cx, &(step * SIDE).into(), &(along * SIDE / self.bands.unit.lanes()).into());
        self.shared.load_matrix(self.bands.unit.matrix(Role::Right), at, Panel::pitch(panel.width), by_rows)
    }

    fn run(&self) {
        let Self { band, bands, .. } = *self;
        let cx = band.cx;
        let [queries, keys, values] = band.operands();
        let load_during = |block: &Dim, meanwhile: &mut dyn FnMut()| {
            let panels = self.panels(block);
            let key = |row: &Dim| block * BLOCK + cx.pin(&key_of(row), &BLOCK.into());
            let fetch = |(panel, operand): (&Panel, _)| panel.fetch(cx, operand, bands.unit, &key, &Dim::ZERO);
            let deliveries = panels.iter().zip([&keys, &values]).map(fetch).collect_vec();
            meanwhile();
            panels.iter().zip(&deliveries).for_each(|(panel, delivery)| panel.receive(cx, delivery));
            barrier();
        };
        let mut strips = Vec::new();
        load_during(&band.first_block(BLOCK), &mut || {
            strips.extend((0..bands.fragments).map(|fragment| self.strip(&queries, fragment)));
        });
        band.for_blocks(BLOCK, |block| {
            load_during(&(&block + 1), &mut || {
                self.add_block(&strips, &block);
                if bands.buffers == 1 {
                    barrier();
                }
            });
        });
        for (strip, half) in iproduct!(&strips, 0..2) {
            let row = &strip.rows[half];
            let total = row.total.get();
            for ((along, sums), pair) in iproduct!(strip.sums.iter().enumerate(), 0..2) {
                let number = &self.member + (2 * along + pair) * QUAD;
                band.store(&row.number, &number, &sums.get().elements()[4 * half + 2 * pair..][..2], total);
            }
        }
    }

    fn strip(&self, queries: &Matrix, fragment: usize) -> Strip {
        let Self { band, bands, .. } = *self;
        let rows = [0, SIDE / 2].map(|half| {
            let number = (&band.cx.thread / HOLDERS * bands.fragments + fragment) * SIDE + &self.quad + half;
            let greatest = Var::new(f64::NEG_INFINITY.of(Ty::F32));
            Row { query: band.own_query(&number).0, number, greatest, total: Var::new(Ty::F32.zero()) }
        });
        let dtype = band.cx.body.slots[band.attention.query.slot];
        let factor = |along: usize| {
            let word = |at: usize| {
                let number = &self.member + (2 * along + at % 2) * QUAD;
                queries.fetch(band.cx, &(&band.first + &rows[at / 2].number), &number, 2).factors(dtype)
            };
            bands.unit.matrix(Role::Left).with_words([0, 1, 2, 3].map(word))
        };
        Strip {
            queries: (0..bands.depths[0]).map(factor).collect(),
            sums: (0..bands.depths[1]).map(|_| Var::new(bands.unit.matrix(Role::Sum).zero())).collect(),
            rows,
        }
    }

    /// The key of this number among the invocation's own in a block. It may be past the end.
    fn key(&self, block: &Dim, number: usize) -> Dim {
        block * BLOCK + (&self.member + number / RUN * QUAD) * RUN + number % RUN
    }

    /// The points where a row meets the invocation's keys, with their loads started. Keys past the end repeat others.
    fn meetings(&self, row: &Row, block: &Dim) -> Lanes<'_> {
        let Band { cx, attention, .. } = self.band;
        let together = [RUN, 4, 2].into_iter().find(|&run| divisible(&attention.keys, run)).unwrap_or(1);
        let point = |number: usize| {
            let mut key = self.key(block, number);
            if !key.at_most(&attention.keys - 1) {
                key = cx.clamp(&(key / together), &(&attention.keys / together)).0 * together + number % together;
            }
            [&row.query[..], &[Dim::ZERO, key]].concat()
        };
        let meetings = cx.at((0..OWN_KEYS).map(point).collect());
        meetings.prefetch_for([attention.open_score]);
        meetings
    }

    fn add_block(&self, strips: &[Strip], block: &Dim) {
        let unit = self.bands.unit;
        let [keys, values] = self.panels(block);
        let rows = strips.iter().flat_map(|strip| &strip.rows).collect_vec();
        let meetings = rows.iter().map(|row| self.meetings(row, block)).collect_vec();
        let mut dots = vec![[unit.matrix(Role::Sum).zero(); STEPS]; strips.len()];
        for (along, step) in iproduct!(0..self.bands.depths[0], 0..STEPS) {
            let keys = self.fragment(&keys, false, step, along);
            for (strip, dots) in strips.iter().zip(&mut dots) {
                dots[step] = multiply_add(strip.queries[along], keys, dots[step]);
            }
        }
        let scores = |(row, meetings): (usize, Lanes)| {
            let dots = dots[row / 2].iter().flat_map(|dots| dots.elements()[4 * (row % 2)..][..4].to_vec()).collect();
            match self.scale {
                Some(_) => dots,
                None => meetings.with(Vec::new()).with(dots).value(self.band.attention.open_score),
            }
        };
        let scores = self.hide(&rows, block, meetings.into_iter().enumerate().map(scores).collect());
        let weights =
            strips.iter().zip(scores.chunks(2)).map(|(strip, scores)| self.weigh(strip, scores)).collect_vec();
        for (step, along) in iproduct!(0..STEPS, 0..self.bands.depths[1]) {
            let values = self.fragment(&values, true, step, along);
            for (strip, weights) in strips.iter().zip(&weights) {
                strip.sums[along].set(multiply_add(weights[step], values, strip.sums[along].get()));
            }
        }
    }

    /// The scores of each row, with negative infinity for the keys past the end or past the diagonal.
    fn hide(&self, rows: &[&Row], block: &Dim, scores: Vec<Vec<Val>>) -> Vec<Vec<Val>> {
        let Band { cx, attention, .. } = self.band;
        if !attention.causal && divisible(&attention.keys, BLOCK) {
            return scores;
        }
        let seen_by = |position: &Dim| {
            cx.index(&if attention.causal { attention.keys.lesser(&(position + 1)) } else { attention.keys.clone() })
        };
        let scores = scores.into_iter().map(|row| row.into_iter().map(Var::new).collect_vec()).collect_vec();
        when(seen_by(&(&self.band.first / attention.sharing)).lt(cx.index(&((block + 1) * BLOCK))), || {
            for (row, scores) in rows.iter().zip(&scores) {
                let seen = seen_by(&row.query[2]) - cx.index(&self.key(block, 0));
                for (number, score) in scores.iter().enumerate() {
                    let distance = cx.index(&(self.key(block, number) - self.key(block, 0)));
                    score.set(distance.lt(seen).select(score.get(), f64::NEG_INFINITY));
                }
            }
        });
        scores.iter().map(|row| row.iter().map(|score| score.get()).collect()).collect()
    }

    /// Turns the scores of a strip's two rows into a factor for each step, and shrinks the earlier sums to match them.
    fn weigh(&self, strip: &Strip, scores: &[Vec<Val>]) -> Vec<Val> {
        let unit = self.bands.unit;
        let factor = self.scale.unwrap_or(1.0) * LOG2_E;
        let [(first, first_decay), (second, second_decay)] = [0, 1].map(|half| {
            let before = strip.rows[half].greatest.get();
            let own = scores[half].iter().fold(before, |greatest, &score| greatest.rough_max(score));
            let joined = |own: Val, lane: usize| own.rough_max(own.bitcast(Ty::I32).shuffle_xor(lane).bitcast(Ty::F32));
            let now = [1, 2].into_iter().fold(own, joined);
            strip.rows[half].greatest.set(now);
            // These devices give 0 for the exponential of negative infinity, so only the greatest needs care.
            let base = (!now.equals(f64::NEG_INFINITY)).select(now, 0);
            let weight = |score: Val| ((score - base) * factor).rough_exp2();
            (scores[half].iter().map(|&score| weight(score)).collect_vec(), weight(before))
        });
        let decays = [first_decay, second_decay];
        for sum in &strip.sums {
            let shrunk = sum.get().elements().into_iter().enumerate().map(|(at, sum)| sum * decays[at / 4]);
            sum.set(unit.matrix(Role::Sum).with_elements(&shrunk.collect_vec()));
        }
        let steps = first.chunks(4).zip(second.chunks(4));
        let weights = steps.map(|(a, b)| unit.matrix(Role::Left).with_numbers(&[a, b].concat())).collect_vec();
        // The total is that of the weights as they were rounded.
        let one = Scalar::Float(1.0).encode(self.band.cx.body.slots[self.band.attention.value.slot]);
        let ones = unit.matrix(Role::Right).filled(one as u32);
        let totals =
            weights.iter().fold(unit.matrix(Role::Sum).zero(), |sum, &weights| multiply_add(weights, ones, sum));
        for (half, row) in strip.rows.iter().enumerate() {
            row.total.set(row.total.get().mul_add(decays[half], totals.elements()[4 * half]));
        }
        weights
    }
}
