//! Fetching the next kernel's weights while a thread would otherwise only wait.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::memory::ALIGNMENT;
use crate::simd::{STREAMS, prefetch};

const PAGE: usize = 4096;

/// Memory that a thread will soon read. It is only ever prefetched, so a stale or torn value does no harm.
#[derive(Default)]
pub struct Wanted {
    start: AtomicPtr<u8>,
    bytes: AtomicUsize,
}

impl Wanted {
    pub fn set(&self, memory: *mut u8, range: &Range<usize>) {
        self.start.store(memory.wrapping_add(range.start), Relaxed);
        self.bytes.store(range.len(), Relaxed);
    }
}

/// How far a thread has got with what it wants.
#[derive(Default)]
pub struct Fetcher {
    start: usize,
    done: usize,
}

impl Fetcher {
    /// One turn of a waiting loop.
    pub fn spin(&mut self, wanted: &Wanted) {
        const LINES: usize = 4 * STREAMS;
        let start = wanted.start.load(Relaxed);
        if start.addr() != self.start {
            *self = Self { start: start.addr(), done: 0 };
        }
        let block = self.done - self.done % (STREAMS * PAGE);
        if block >= wanted.bytes.load(Relaxed) {
            return std::hint::spin_loop();
        }
        let within = block + (self.done - block) / STREAMS;
        for line in 0..LINES {
            prefetch(start.wrapping_add(within + line % STREAMS * PAGE + line / STREAMS * ALIGNMENT));
        }
        self.done += LINES * ALIGNMENT;
    }
}
