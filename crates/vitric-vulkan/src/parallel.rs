//! Spreads the work of loading a model over the host's processors.

use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use itertools::{Either, Itertools};

/// `work` of each item, in the items' order.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || std::iter::from_fn(next).map(|(position, item)| (position, work(item))).collect_vec();
    let done = thread::scope(|scope| {
        // This thread works too, so it does not matter if no other can be started.
        let helpers = (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, drain).ok()).collect_vec();
        let mut done = drain();
        done.extend(
            helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause))),
        );
        done
    });
    done.into_iter().sorted_by_key(|(position, _)| *position).map(|(_, result)| result).collect()
}

/// The results of two jobs, which run side by side if there is a processor for each.
pub fn both<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    let jobs = vec![Either::Left(first), Either::Right(second)];
    let done = map(jobs, |job| job.map_either(|first| first(), |second| second()));
    let Some((Either::Left(first), Either::Right(second))) = done.into_iter().collect_tuple() else {
        unreachable!("results come in the jobs' order");
    };
    (first, second)
}
