//! Attention for decoding, by flash decoding: teams split the keys of one query, and meet in shared memory.
//!
//! ```text
//! each team, whose members hold 16 bytes of the query, a key or a value each:
//!     for its keys, a few in flight:  score = all-reduce(query . key); online softmax; sums += weight * value
//! the teams rescale their sums to the greatest score of all, and add them
//! if several workgroups had keys of this query:  each leaves its sums, and the last to finish joins them in order
//! ```
//!
//! So no workgroup waits for another, and a cache that is nearly empty costs no second step.

use itertools::Itertools;
use vitric_ir::{Combine, DType, Dim, Nan, Result, view};
use vitric_plan::{Attention, Body};

use super::{Band, Group, each_band, weight};
use crate::builder::{Operand, Pointer, Shared, Ty, Val, Var, barrier, fence, for_range, int, return_if, when};
use crate::context::typical;
use crate::kernels::THREADS;
use crate::kernels::product::tile::Unit;
use crate::storage::WIDEST;
use crate::team::Team;
use crate::{COUNTERS, Hardware, Parameter, Shader, Source};

/// The keys that a team has in flight.
const IN_FLIGHT: usize = 4;

/// The chunks of shared memory that each thread takes when the teams meet. A team that is larger than a
/// subgroup takes one more.
const EXCHANGED: usize = 4;

/// With more members than this, too few keys are in flight in a workgroup.
const LARGEST_TEAM: usize = 32;

/// The most workgroups that share a query. The last of them reads the sums of all.
const MOST_SPLITS: usize = 8;

/// The members that hold a key or a value between them, with one access each.
fn team_size(dtype: DType, depths: [usize; 2]) -> usize {
    (depths[0].max(depths[1]) * dtype.size()).div_ceil(WIDEST).next_power_of_two()
}

/// The size of a workgroup for so many keys, if it can hold a team.
pub fn threads(hardware: &Hardware, dtype: DType, depths: [usize; 2], keys: usize) -> Option<usize> {
    let size = team_size(dtype, depths);
    let subgroup = hardware.subgroup.unwrap_or(1);
    let exchanged = EXCHANGED + usize::from(size > subgroup);
    let room = 1 << (hardware.shared_bytes / (exchanged * Shared::CHUNK_BYTES)).min(hardware.threads).min(512).ilog2();
    let threads = (keys.div_ceil(IN_FLIGHT) * size).next_power_of_two().max(THREADS).min(room).max(subgroup);
    (size <= LARGEST_TEAM).then_some(threads)
}

/// How many workgroups of so many threads share each query, so that the device is full.
pub fn splits(source: Source, attention: &Attention, threads: usize) -> usize {
    let space = &source.body.space;
    let (_, queries) = space[..3].iter().product::<Dim>().interval();
    let block = threads / members(source.body, attention) * IN_FLIGHT;
    let blocks = typical(&attention.keys.interval().1.into()) / block;
    let idle = source.hardware.processors.min(COUNTERS) / typical(&queries.into());
    idle.min(blocks / 2).clamp(1, MOST_SPLITS)
}

fn members(body: &Body, attention: &Attention) -> usize {
    team_size(body.slots[attention.query.slot], [attention.depth, typical(&body.space[3])])
}

/// The words that a member leaves: its sums, the total of the weights, and the greatest score.
fn partial_words(body: &Body, attention: &Attention) -> usize {
    WIDEST / body.slots[attention.query.slot].size() + 2
}

/// The memory in which the splits meet.
pub fn scratch_bytes(source: Source, attention: &Attention, splits: usize) -> usize {
    let words = COUNTERS * members(source.body, attention) * partial_words(source.body, attention);
    if splits > 1 { words * size_of::<u32>() } else { 0 }
}

pub fn shader(source: Source, attention: &Attention, threads: usize, splits: usize) -> Result<Shader> {
    let method = if splits > 1 { format!("by query, in up to {splits} splits") } else { "by query".into() };
    each_band(source, attention, Group { height: 1, threads, splits, unit: Unit::Invocation, method }, run)
}

fn run(band: &Band) {
    let Band { cx, attention, .. } = *band;
    let dtype = cx.body.slots[attention.query.slot];
    let [queries, keys, values] = band.operands();
    let team = Team::new(cx, members(cx.body, attention), 1);
    let lanes = WIDEST / dtype.size();
    let teams = cx.threads / team.size;
    let (query, _) = band.own_query(&Dim::ZERO);
    let own = queries.fetch(cx, &band.first, &team.member, lanes);
    // The last sum is that of the weights. All are relative to the greatest score so far.
    let sums = (0..=lanes).map(|_| Var::new(Ty::F32.zero())).collect_vec();
    let greatest = Var::new(f64::NEG_INFINITY.of(Ty::F32));
    let in_flight = cx.frugality.of(IN_FLIGHT);
    let blocks = cx.index(&band.end_block(teams * in_flight)) - cx.index(&band.first_block(teams * in_flight));
    let at_work = if band.splits == 1 { int(1) } else { blocks.max(1).min(band.splits) };
    return_if(cx.index(&band.split).ge(at_work));
    band.for_blocks(teams * in_flight, |block| {
        let these = (0..in_flight).map(|turn| (&block * in_flight + turn) * teams + &team.number).collect_vec();
        let [keys, values] =
            [&keys, &values].map(|all| these.iter().map(|key| all.fetch(cx, key, &team.member, lanes)).collect_vec());
        let meetings = these.iter().map(|key| band.meeting(&query, key)).collect_vec();
        cx.at(meetings.iter().map(|(point, _)| point.clone()).collect()).prefetch_for([attention.score]);
        let dots = keys.iter().map(|key| {
            key.values().into_iter().zip(own.values()).fold(Ty::F32.zero(), |sum, (a, b)| a.mul_add(b, sum))
        });
        let scores = band.scores(meetings.into_iter(), team.combine(Combine::Sum, dots.collect()));
        let before = greatest.get();
        greatest.set(scores.iter().fold(before, |greatest, &score| greatest.max(score)));
        let now = greatest.get();
        sums.iter().for_each(|sum| sum.set(sum.get() * weight(before, now)));
        for (score, value) in scores.into_iter().zip(values) {
            let terms = value.values().into_iter().chain([now.like(1)]);
            sums.iter().zip(terms).for_each(|(sum, term)| sum.set(term.mul_add(weight(score, now), sum.get())));
        }
        team.finish_turn();
    });
    // The members that hold the same 16 bytes in their teams.
    let alike = Team::new(cx, teams, team.size);
    let own = greatest.get();
    let greatest = alike.combine(Combine::Max(Nan::Ignore), vec![own])[0];
    let decay = weight(own, greatest);
    let sums = alike.combine(Combine::Sum, sums.iter().map(|sum| sum.get() * decay).collect());
    let store = |sums: &[Val]| band.store(&Dim::ZERO, &team.member, &sums[..lanes], sums[lanes]);
    when(at_work.equals(1) & alike.leads(), || store(&sums));
    when(at_work.gt(1), || join_splits(band, &team, at_work, &[sums, vec![greatest]].concat(), store));
}

/// Has the first team leave its `partial` result. In the last of the workgroups that are `at_work` on the query, it
/// then joins those of all, and gives `store` the sums.
fn join_splits(band: &Band, team: &Team, at_work: Val, partial: &[Val], store: impl FnOnce(&[Val])) {
    let cx = band.cx;
    let query = cx.index(&view::flatten(&band.own_query(&Dim::ZERO).0, &cx.body.space[..3]));
    let [scratch, counters] =
        [Parameter::Next, Parameter::Counters].map(|it| Pointer { address: cx.parameter(it), writable: true });
    let start = |split: Val| ((query * band.splits + split) * team.size + cx.index(&team.member)) * partial.len();
    let is_first_team = cx.index(&team.number).equals(0);
    when(is_first_team, || {
        for (at, number) in partial.iter().enumerate() {
            scratch.store_atomic(start(cx.index(&band.split)) + at, number.bitcast(Ty::I32));
        }
        fence();
    });
    barrier();
    let finished = Shared::new(1);
    when(cx.index(&cx.thread).equals(0), || {
        fence();
        finished.store_all(int(0), &[counters.increment(query) + 1; 4]);
        fence();
    });
    barrier();
    when(is_first_team & finished.load_as(Ty::I32, int(0))[0].equals(at_work), || {
        fence();
        counters.store_atomic(query, int(0));
        let greatest = Var::new(f64::NEG_INFINITY.of(Ty::F32));
        let sums = partial[1..].iter().map(|_| Var::new(Ty::F32.zero())).collect_vec();
        for_range(0, at_work, 1, |split| {
            let theirs = (0..partial.len()).map(|at| scratch.load_atomic(start(split) + at).bitcast(Ty::F32));
            let theirs = theirs.collect_vec();
            let (before, other) = (greatest.get(), theirs[sums.len()]);
            let now = before.max(other);
            greatest.set(now);
            for (sum, &more) in sums.iter().zip(&theirs) {
                sum.set(more.mul_add(weight(other, now), sum.get() * weight(before, now)));
            }
        });
        store(&sums.iter().map(|sum| sum.get()).collect_vec());
    });
}
