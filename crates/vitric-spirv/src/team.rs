//! Teams: invocations of a workgroup that work on one item together, and combine what they find.

use std::cell::OnceCell;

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
    exchange: OnceCell<Shared>,
}

fn to_words(values: &[Val]) -> Vec<Val> {
    values.iter().flat_map(|value| value.to_words()).collect()
}

fn from_words(mut words: &[Val], like: &[Val]) -> Vec<Val> {
    let next = |like: &Val| {
        let (own, rest) = words.split_at(like.ty.size() / 4);
        words = rest;
        Val::vector(own).bitcast(like.ty)
    };
    like.iter().map(next).collect()
}

impl<'a> Team<'a> {
    pub fn new(cx: &'a Context<'a>, size: usize, spacing: usize) -> Self {
        let member = &cx.thread / spacing % size;
        let number = &cx.thread / (spacing * size) * spacing + &cx.thread % spacing;
        Self { cx, size, spacing, member, number, exchange: OnceCell::new() }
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

    /// Shows up to four words to the workgroup. It gives a way to read those of any thread.
    pub fn publish(&self, values: &[Val]) -> impl Fn(Val) -> Vec<Val> + use<> {
        if self.exchange.get().is_some() {
            barrier();
        }
        let exchange = *self.exchange.get_or_init(|| Shared::new(self.cx.threads));
        exchange.store_all(
            self.cx.index(&self.cx.thread),
            &to_words(values).into_iter().pad_using(4, |_| int(0)).collect_vec(),
        );
        barrier();
        let like = values.to_vec();
        move |thread| from_words(&exchange.load(thread).parts(), &like)
    }

    /// Joins the values of all members, up to four words in all. Every member gets the same result.
    pub fn join(&self, mut values: Vec<Val>, join: impl Fn(Vec<Val>, Vec<Val>) -> Vec<Val>) -> Vec<Val> {
        let (mut step, end) = (self.spacing, self.spacing * self.size);
        while step < end.min(self.cx.hardware.subgroup.unwrap_or(1)) {
            let theirs = to_words(&values).into_iter().map(|word| word.shuffle_xor(step)).collect_vec();
            let theirs = from_words(&theirs, &values);
            values = join(values, theirs);
            step *= 2;
        }
        while step < end {
            let (count, read) = (RADIX.min(end / step), self.publish(&values));
            let first = self.cx.index(&self.cx.thread) & !((count - 1) * step);
            values = (1..count).fold(read(first), |joined, other| join(joined, read(first + other * step)));
            step *= count;
        }
        values
    }

    /// Combines each of up to four words over all members.
    pub fn combine(&self, combine: Combine, values: Vec<Val>) -> Vec<Val> {
        self.join(values, |a, b| a.into_iter().zip(b).map(|(a, b)| math::binary(combine.binary(), a, b)).collect())
    }
}
