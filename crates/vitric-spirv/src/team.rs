//! Teams: invocations of a workgroup that work on one item together, and combine what they find.
//!
//! Combining is an all-reduce in two phases. It is the only place where kernels shuffle.
//!
//! ```text
//! while the members' distance is within a subgroup:   join with the lane at that distance, and double it (a butterfly)
//! while it is within the team:                        write to shared memory; barrier; join up to 8 members' values
//! ```

use std::cell::Cell;

use itertools::Itertools;
use vitric_ir::{Combine, Dim};

use crate::builder::{Shared, Val, barrier, int};
use crate::context::Context;
use crate::math;

/// The most partial results that an invocation reads from shared memory in one round.
const RADIX: usize = 8;

/// One of the equal teams that a workgroup is divided into.
pub struct Team<'a> {
    cx: &'a Context<'a>,
    /// The number of members, a power of two.
    pub size: usize,
    /// How far apart their thread numbers are, a power of two.
    spacing: usize,
    /// This invocation's number in the team.
    pub member: Dim,
    /// The team's number in the workgroup.
    pub number: Dim,
    /// Where members show their values, and the chunks that each has there.
    exchange: Cell<Option<(Shared, usize)>>,
}

fn to_words(values: &[Val]) -> Vec<Val> {
    values.iter().flat_map(|value| value.to_words()).collect()
}

fn with_words(mut words: &[Val], like: &[Val]) -> Vec<Val> {
    let next = |like: &Val| {
        let (own, rest) = words.split_at(like.ty.size() / 4);
        words = rest;
        Val::vector(own).bitcast(like.ty)
    };
    like.iter().map(next).collect()
}

impl<'a> Team<'a> {
    pub fn new(cx: &'a Context<'a>, size: usize, spacing: usize) -> Self {
        let member = cx.remainder(&(&cx.thread / spacing), size);
        let number = &cx.thread / (spacing * size) * spacing + cx.remainder(&cx.thread, spacing);
        Self { cx, size, spacing, member, number, exchange: Cell::new(None) }
    }

    /// The item of this team, if the grid's teams take `count` in turn, and whether it has one. One that has none
    /// works on another's, because all must reach the barriers.
    pub fn item(&self, count: &Dim) -> (Dim, Val) {
        self.cx.clamp(&(&self.cx.group * (self.cx.threads / self.size) + &self.number), count)
    }

    /// Whether this is the team's first member.
    pub fn leads(&self) -> Val {
        self.cx.index(&self.member).equals(0)
    }

    /// Shows values to the workgroup. It gives a way to read those of any thread.
    pub fn publish(&self, values: &[Val]) -> impl Fn(Val) -> Vec<Val> + use<> {
        let threads = self.cx.threads;
        let mut words = to_words(values);
        words.resize(words.len().next_multiple_of(4), int(0));
        let chunks = words.len() / 4;
        let used = self.exchange.get().filter(|&(_, room)| room >= chunks).inspect(|_| barrier());
        let (exchange, room) = used.unwrap_or_else(|| (Shared::new(threads * chunks), chunks));
        self.exchange.set(Some((exchange, room)));
        for (chunk, four) in words.chunks(4).enumerate() {
            exchange.store_all(self.cx.index(&self.cx.thread) + chunk * threads, four);
        }
        barrier();
        let like = values.to_vec();
        move |thread| {
            with_words(
                &(0..chunks).flat_map(|chunk| exchange.load(thread + chunk * threads).components()).collect_vec(),
                &like,
            )
        }
    }

    /// Ends a turn of a loop that has no barrier of its own, so that the next does not overwrite what is being read.
    pub fn finish_turn(&self) {
        if self.exchange.get().is_some() {
            barrier();
        }
    }

    /// Joins the values of all members. Every member gets the same result.
    pub fn join(&self, mut values: Vec<Val>, join: impl Fn(Vec<Val>, Vec<Val>) -> Vec<Val>) -> Vec<Val> {
        let mut step = self.spacing;
        let end = self.spacing * self.size;
        while step < end.min(self.cx.hardware.subgroup.unwrap_or(1)) {
            let theirs = to_words(&values).into_iter().map(|word| word.shuffle_xor(step)).collect_vec();
            let theirs = with_words(&theirs, &values);
            values = join(values, theirs);
            step *= 2;
        }
        while step < end {
            let count = RADIX.min(end / step);
            let read = self.publish(&values);
            let first = self.cx.index(&self.cx.thread) & !((count - 1) * step);
            values = (1..count).fold(read(first), |joined, other| join(joined, read(first + other * step)));
            step *= count;
        }
        values
    }

    /// Combines each value over all members.
    pub fn combine(&self, combine: Combine, values: Vec<Val>) -> Vec<Val> {
        self.join(values, |a, b| a.into_iter().zip(b).map(|(a, b)| math::binary(combine.binary(), a, b)).collect())
    }
}
