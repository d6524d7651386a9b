//! Runs a plan on the CPU, with SIMD and threads, and without generating code.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod backend;
mod bind;
#[allow(unsafe_code)]
mod checked;
#[allow(unsafe_code)]
mod cores;
mod fetch;
#[allow(unsafe_code)]
mod fourier;
#[allow(unsafe_code)]
mod frame;
mod grid;
#[allow(unsafe_code)]
mod instance;
#[allow(unsafe_code)]
mod loops;
#[allow(unsafe_code)]
mod memory;
mod number;
mod packed;
#[allow(unsafe_code)]
mod pool;
mod program;
mod quantised;
mod restraint;
#[allow(unsafe_code)]
mod simd;
#[allow(unsafe_code)]
mod tuned;
mod unsigned;
#[allow(unsafe_code)]
mod variable;
#[allow(unsafe_code)]
mod vm;

use std::sync::Arc;

use bytes::Bytes;
#[cfg(feature = "checked")]
pub use checked::RegionKind;
use pool::Pool;
use program::Compiled;
pub use simd::Isa;
use vitric_ir::{Graph, Program, Result, ensure};

/// The most threads that a device may have.
const MAX_THREADS: usize = 1024;

/// The processor, with a pool of threads. Clones share the pool.
#[derive(Clone)]
pub struct Cpu {
    isa: Isa,
    pool: Arc<Pool>,
    /// Only in the checked mode.
    lengths: Option<checked::Lengths>,
}

fn available_threads() -> usize {
    cores::fast_processors().min(MAX_THREADS)
}

impl Cpu {
    /// About how many multiply-adds of `f32` [`Self::new`] would do in a cycle. A core has two units, and two threads.
    pub fn lanes(threads: Option<usize>) -> usize {
        threads.unwrap_or_else(available_threads) * Isa::available().last().map_or(1, |isa| isa.lanes())
    }

    /// Uses the fastest instruction set, and by default every fast processor that the process may run on.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(available_threads);
        ensure!((1..=MAX_THREADS).contains(&threads), Argument, "expected 1 to {MAX_THREADS} threads, got {threads}");
        Ok(Self { isa: Isa::chosen()?, pool: Arc::new(Pool::new(threads)?), lengths: None })
    }

    /// The same threads with another of [`Isa::available`], so that tests can reach each.
    #[must_use]
    pub fn with_isa(&self, isa: Isa) -> Self {
        Self { isa, ..self.clone() }
    }

    /// The same device in the checked mode: a kernel panics before it would touch memory that it was not given.
    #[cfg(feature = "checked")]
    #[must_use]
    pub fn checked(&self) -> Self {
        self.checked_with(|_, _, bytes| bytes)
    }

    /// As [`Self::checked`], but each region of a kernel's memory is taken to be only as long as `lengths` says, given
    /// its kind, its number among those of that kind, and its true length. That lets a test provoke an overrun.
    #[cfg(feature = "checked")]
    #[must_use]
    pub fn checked_with(&self, lengths: impl Fn(RegionKind, usize, usize) -> usize + Send + Sync + 'static) -> Self {
        Self { lengths: Some(Arc::new(lengths)), ..self.clone() }
    }

    /// The instruction set and the number of threads.
    pub fn describe(&self) -> String {
        let threads = self.pool.threads();
        format!("{}, {threads} thread{}", self.isa, if threads == 1 { "" } else { "s" })
    }

    /// Plans a verified graph, and packs its weights.
    pub fn compile(&self, graph: &Graph) -> Result<Arc<dyn Program>> {
        let mut programs = Compiled::together(self, std::slice::from_ref(graph), &Bytes::new(), &|_| {})?;
        Ok(Arc::new(programs.remove(0)))
    }
}
