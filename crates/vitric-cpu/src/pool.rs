//! Threads that share out numbered tasks. They spin briefly between jobs, and then sleep.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use vitric_fork::Process;
use vitric_ir::{Result, error};

use crate::fetch::{Fetcher, Wanted};
use crate::restraint::Restraint;

/// How long a thread waits for the next job before it sleeps. Waking it takes longer than many a kernel.
const PATIENCE: Duration = Duration::from_micros(500);

// The state word: the number of workers inside the job, whether more may join, and the job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const JOB: u64 = OPEN << 1;

/// Called with the number of a thread and that of a task.
type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
    wanted: Wanted,
}

struct Shared {
    state: AtomicU64,
    work: UnsafeCell<&'static Work<'static>>,
    shares: Vec<Share>,
    /// How many threads take part in jobs.
    active: AtomicUsize,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `work` is written only while the job is closed and empty, and read only by workers inside it.
unsafe impl Sync for Shared {}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Whoever holds it has the workers.
    busy: Mutex<Restraint>,
    /// The workers exist only in this process, and not in one that is forked from it.
    process: Process,
}

impl Shared {
    /// A thread starts on its own share, so that successive kernels find their data in the same core's cache.
    /// The result is how many tasks it did.
    fn drain(&self, thread: usize, work: &Work) -> usize {
        let mut done = 0;
        let tasks = || {
            for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
                let end = share.end.load(Relaxed);
                while share.next.load(Relaxed) < end {
                    let task = share.next.fetch_add(1, Relaxed);
                    if task < end {
                        work(thread, task);
                        done += 1;
                    }
                }
            }
        };
        if catch_unwind(AssertUnwindSafe(tasks)).is_err() {
            self.panicked.store(true, Relaxed);
        }
        done
    }

    fn serve(&self, thread: usize) {
        let mut done = 0;
        let mut idle_since = Instant::now();
        let mut fetcher = Fetcher::default();
        while !self.closing.load(Acquire) {
            if thread >= self.active.load(Relaxed) {
                thread::park();
                continue;
            }
            let state = self.state.load(Relaxed);
            if state / JOB == done {
                if idle_since.elapsed() < PATIENCE {
                    fetcher.spin(&self.shares[thread].wanted)
                } else {
                    thread::park()
                }
                continue;
            }
            if state & OPEN != 0 {
                if self.state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_err() {
                    continue;
                }
                // SAFETY: this worker is inside the job, so `run` has set `work` and has not returned.
                self.drain(thread, unsafe { *self.work.get() });
                self.state.fetch_sub(1, Release);
            }
            (done, idle_since) = (state / JOB, Instant::now());
        }
    }
}

impl Pool {
    /// The caller of [`Self::run`] is one of the `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            work: UnsafeCell::new(&|_, _| {}),
            shares: (0..threads).map(|_| Share::default()).collect(),
            active: AtomicUsize::new(threads),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self {
            shared,
            workers: Vec::new(),
            busy: Mutex::new(Restraint::new(threads, Instant::now())),
            process: Process::current(),
        };
        for number in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread::Builder::new().name(format!("vitric-{number}")).spawn(move || shared.serve(number));
            pool.workers.push(worker.map_err(|cause| error!(Device, "cannot start {threads} threads: {cause}"))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// What each thread fetches while it waits.
    pub fn wanted(&self) -> impl Iterator<Item = &Wanted> {
        self.shared.shares.iter().map(|share| &share.wanted)
    }

    /// Runs every task, and returns when all are done. No two run at once with the same thread number.
    /// While another caller has the workers, and after a fork, this one does its tasks alone.
    pub fn run(&self, tasks: usize, work: &Work) {
        let has_workers = !self.workers.is_empty() && self.process.is_current();
        let turn = if tasks > 1 && has_workers { self.busy.try_lock().ok() } else { None };
        let alone = || (0..tasks).for_each(|task| work(0, task));
        let Some(mut turn) = turn else { return alone() };
        let shared = &*self.shared;
        let started = Instant::now();
        let active = turn.threads(started);
        if shared.active.load(Relaxed) != active {
            shared.active.store(active, Relaxed);
        }
        if active == 1 {
            drop(turn);
            return alone();
        }
        for (thread, share) in shared.shares.iter().enumerate() {
            share.next.store((tasks * thread.min(active)).div_ceil(active), Relaxed);
            share.end.store((tasks * (thread + 1).min(active)).div_ceil(active), Relaxed);
        }
        // SAFETY: no worker is inside a job, and this call does not return until that is so again.
        unsafe { *shared.work.get() = std::mem::transmute::<&Work, &'static Work<'static>>(work) };
        shared.state.fetch_add(JOB + OPEN, Release);
        self.workers[..active - 1].iter().for_each(|worker| worker.thread().unpark());
        let own = shared.drain(0, work);

        // Workers that have not yet joined are not waited for.
        shared.state.fetch_and(!OPEN, Relaxed);
        let closed = Instant::now();
        let mut fetcher = Fetcher::default();
        while shared.state.load(Acquire) & INSIDE != 0 {
            if closed.elapsed() < PATIENCE { fetcher.spin(&shared.shares[0].wanted) } else { thread::yield_now() }
        }
        let ended = Instant::now();
        turn.record([own, tasks], [closed - started, ended - closed], ended);
        let panicked = shared.panicked.swap(false, Relaxed);
        drop(turn);
        assert!(!panicked, "a CPU kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // The handles may name other threads by now, which must be neither joined nor detached.
            return self.workers.drain(..).for_each(std::mem::forget);
        }
        self.shared.closing.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}
