//! Scans and sorts along the last axis.

use vitric_ir::view::unflatten;
use vitric_ir::{Dim, Result};
use vitric_plan::{ExprId, Reduction};

use super::map::each_run;
use super::{THREADS, fold};
use crate::builder::{Ty, Val, Var, for_range, int, when};
use crate::context::{Launch, typical};
use crate::evaluate::nested;
use crate::team::Team;
use crate::{Shader, Source};

/// Each member of a team combines one stretch of a row, learns what comes before it, and goes over it again.
pub fn scan(source: Source, reduction: &Reduction) -> Result<Shader> {
    let (outer, rows, length) = source.rows();
    let size = typical(&length).isqrt().next_power_of_two().min(source.threads(256));
    let threads = source.threads(THREADS.max(size));
    source.shader(Launch::covering(&rows, threads / size, threads), |cx| {
        let team = Team::new(cx, size, 1);
        let (row, is_own) = team.item(&rows);
        let (row, member, stretch) = (unflatten(row, outer), cx.index(&team.member), cx.index(&length.div_ceil(size)));
        let (start, sum) = (member * stretch, Var::new(cx.identity(reduction)));
        let over_stretch = |stores: bool| {
            for_range(start, (start + stretch).min(cx.index(&length)), 1, |at| {
                let mut lanes = cx.at(nested(&row, vec![vec![cx.variable(at, &length)]]));
                sum.set(fold(reduction, sum.get(), lanes.value(reduction.value)));
                if stores {
                    lanes.with(vec![sum.get()]).store();
                }
            });
        };
        over_stretch(false);
        let (total_of, thread) = (team.publish(&[sum.get()]), cx.index(&cx.thread));
        sum.set(cx.identity(reduction));
        for_range(thread - member, thread, 1, |earlier| sum.set(fold(reduction, sum.get(), total_of(earlier))));
        when(is_own, || over_stretch(true));
    })
}

/// Each invocation counts the keys that go before its own, and stores at that rank. This needs neither scratch
/// memory nor a second dispatch, but its work grows with the square of the length.
pub fn sort(source: Source, key: ExprId, descending: bool) -> Result<Shader> {
    let (outer, _, length) = source.rows();
    let before = |a: Val, b: Val| {
        let (lower, higher) = if descending { (b, a) } else { (a, b) };
        lower.lt(higher) | (higher.is_nan() & !lower.is_nan())
    };
    each_run(source, 1, |cx, points| {
        let (row, own) = (&points[0][..outer.len()], points[0].last().cloned().unwrap_or_default());
        let at = |position: &Dim| cx.at(nested(row, vec![vec![position.clone()]]));
        let (own_key, own, rank) = (at(&own).value(key)[0], cx.index(&own), Var::new(int(0)));
        cx.for_range(&Dim::ZERO, &length, 1, |other| {
            let other_key = at(&other).value(key)[0];
            let goes_first = before(other_key, own_key) | (!before(own_key, other_key) & cx.index(&other).lt(own));
            rank.set(rank.get() + goes_first.convert(Ty::I32));
        });
        at(&cx.variable(rank.get(), &length)).with(vec![own]).store();
    })
}
