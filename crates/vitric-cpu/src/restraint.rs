//! How many threads take part in a job, when other programs want the processors too.
//!
//! A worker that loses its processor in the middle of a task holds up the whole job for a time slice, which is longer
//! than many kernels. Once such stalls cost more than the workers save, half of the threads rest for a while.

use std::time::{Duration, Instant};

/// A shorter wait is an uneven share of the work, and not a worker without a processor.
const STALL: Duration = Duration::from_micros(700);
/// The most time that workers are credited with having saved, so that a change of the load shows soon.
const MOST_CREDIT: Duration = Duration::from_millis(12);
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(1600);

pub struct Restraint {
    all: usize,
    active: usize,
    /// What the workers have lately saved, less what waiting for them has cost.
    credit: Duration,
    rest: Duration,
    changed: Instant,
}

impl Restraint {
    pub fn new(threads: usize, now: Instant) -> Self {
        Self { all: threads, active: threads, credit: MOST_CREDIT, rest: SHORTEST_REST, changed: now }
    }

    /// The threads for a job that starts now.
    pub fn threads(&mut self, now: Instant) -> usize {
        if self.active < self.all && now - self.changed >= self.rest {
            (self.active, self.changed) = (self.all.min(2 * self.active), now);
        }
        self.active
    }

    /// Notes that the caller `worked` on `own` of a job's `tasks`, and then `waited` for the others to end theirs.
    pub fn record(&mut self, [own, tasks]: [usize; 2], [worked, waited]: [Duration; 2], now: Instant) {
        let saved = worked.mul_f32((tasks - own) as f32 / own.max(1) as f32);
        let lost = if waited > STALL { waited } else { Duration::ZERO };
        let Some(credit) = (self.credit + saved).checked_sub(lost) else {
            let is_still_busy = now - self.changed < LONGEST_REST;
            self.rest = if is_still_busy { LONGEST_REST.min(2 * self.rest) } else { SHORTEST_REST };
            (self.active, self.credit, self.changed) = (self.active.div_ceil(2), Duration::ZERO, now);
            return;
        };
        self.credit = credit.min(MOST_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_micros(100);
    const SLICE: Duration = Duration::from_millis(4);

    #[test]
    fn repeated_stalls_halve_the_threads_until_a_rest_is_over() {
        let now = Instant::now();
        let mut restraint = Restraint::new(8, now);
        (0..4).for_each(|_| restraint.record([4, 8], [SHORT, SLICE], now));
        assert_eq!(restraint.threads(now), 4);
        assert_eq!(restraint.threads(now + LONGEST_REST), 8);
    }

    #[test]
    fn stalls_that_the_workers_make_up_for_change_nothing() {
        let now = Instant::now();
        let mut restraint = Restraint::new(2, now);
        for job in 0..1000 {
            restraint.record([4, 8], [SHORT, if job % 50 == 0 { SLICE } else { SHORT }], now);
            assert_eq!(restraint.threads(now), 2);
        }
    }
}
