//! Register pressure and occupancy: the registers that a tile takes, and the workgroups that then run side by side.
//!
//! A tile that takes more than the device has is spilled to memory. It then runs many times more slowly, and Intel's
//! compiler takes minutes over it.

use itertools::Itertools;

use super::cost::Family;
use super::tile::{Feed, Layout, Tile, Unit};
use crate::builder::Shared;
use crate::{Frugality, Hardware};

/// What an invocation's registers are taken by.
struct Pressure {
    /// Those that every invocation takes.
    base: f64,
    /// Those for each sum that it holds.
    per_sum: f64,
    /// Those for each column of these sums, whose factors it holds while it goes over the rows.
    per_column: f64,
    /// Those for each chunk that it has in flight.
    per_chunk: f64,
    /// Those that a chunk takes besides if it is read through a window.
    per_window_chunk: f64,
}

impl Pressure {
    /// What NVIDIA's compiler takes on an H100, where it uses spare registers to load ahead.
    fn fitted(family: Family) -> Self {
        let per_column = 0.0;
        match family {
            Family::Numbers => Self { base: 50.0, per_sum: 2.63, per_column, per_chunk: 5.84, per_window_chunk: 0.0 },
            Family::Turned => Self { base: 30.0, per_sum: 1.3, per_column, per_chunk: 6.0, per_window_chunk: 0.0 },
            Family::Matrices => Self { base: 33.0, per_sum: 1.2, per_column, per_chunk: 4.0, per_window_chunk: 0.5 },
            Family::Staged | Family::Direct => {
                Self { base: 28.0, per_sum: 1.0, per_column, per_chunk: 4.0, per_window_chunk: 0.5 }
            }
        }
    }

    /// What Mesa's compilers for Intel, Apple and Adreno need so as not to spill.
    fn typical(family: Family) -> Self {
        let numbers = Self { base: 20.0, per_sum: 1.0, per_column: 4.0, per_chunk: 6.0, per_window_chunk: 2.0 };
        match family {
            Family::Numbers => numbers,
            Family::Turned => Self { per_column: 2.0, ..numbers },
            Family::Matrices => Self { base: 48.0, per_sum: 1.5, ..numbers },
            Family::Staged | Family::Direct => Self::fitted(family),
        }
    }
}

/// The loads that each invocation has on their way to shared memory.
pub struct InFlight {
    /// Of the left operand.
    pub left: usize,
    /// Of all operands.
    pub all: usize,
}

impl Tile {
    pub fn family(&self) -> Family {
        match (self.unit, self.layouts[0]) {
            _ if self.feed == Feed::Staged => Family::Staged,
            _ if self.feed == Feed::Direct => Family::Direct,
            (Unit::Subgroup { .. }, _) => Family::Matrices,
            (_, Layout::Along) => Family::Numbers,
            (_, Layout::Across) => Family::Turned,
        }
    }

    pub fn in_flight(&self) -> InFlight {
        if self.feed != Feed::Panels {
            let own = |side: usize| self.each[side] * self.width() / self.k_slices / self.unit.threads();
            let staged = 2 * (self.size[0] / 2 * self.width()).div_ceil(self.threads());
            let left = if self.feed == Feed::Direct { own(0) } else { staged };
            return InFlight { left, all: left + self.results * own(1) };
        }
        let together = if self.layouts[0] == Layout::Across { 4 } else { 1 };
        let [left, right] = [0, 1].map(|side| {
            let loads = self.size[side] * self.width() / self.chunks_per_load[side];
            loads.div_ceil(together * self.threads()) * together
        });
        InFlight { left, all: left + self.results * right }
    }

    /// The registers of an invocation, if the left operand `slides` through a window or not, and if the product is
    /// `pipelined`, which means that it has more than one stage.
    pub fn registers(&self, hardware: &Hardware, slides: bool, pipelined: bool) -> f64 {
        let mut chunks = self.in_flight();
        // One stage is multiplied from the registers while the next arrives in others.
        chunks.all += match self.feed {
            Feed::Staged if pipelined => chunks.all - chunks.left,
            Feed::Direct if pipelined => chunks.all,
            _ => 0,
        };
        let window_chunks = if slides { chunks.left } else { 0 };
        self.registers_with(hardware, chunks.all) + self.pressure(hardware).per_window_chunk * window_chunks as f64
    }

    /// The same for an invocation that has so many `chunks` in flight, none of them through a window.
    pub fn registers_with(&self, hardware: &Hardware, chunks: usize) -> f64 {
        let pressure = self.pressure(hardware);
        // Dot products have a row of sums for the zero point.
        let columns = self.fragments()[1] * self.results;
        let sums = self.sums() + self.unit.byte_dot().map_or(0, |_| columns);
        pressure.base
            + pressure.per_sum * sums as f64
            + pressure.per_column * columns as f64
            + pressure.per_chunk * chunks as f64
    }

    /// Whether the steps of a stage may be unrolled. If the factors of them all are then read first, they must have room.
    pub fn may_unroll(&self, hardware: &Hardware, frugality: Frugality) -> bool {
        let [rows, columns] = self.fragments();
        let factors = (rows + columns * self.results) * self.width() * 4 / self.k_slices;
        let has_room =
            self.registers(hardware, true, true) + factors as f64 <= hardware.register_budget(self.threads()) as f64;
        (has_room || !hardware.hoists_loads) && frugality == Frugality::default() && !hardware.software
    }

    fn pressure(&self, hardware: &Hardware) -> Pressure {
        if hardware.fitted { Pressure::fitted(self.family()) } else { Pressure::typical(self.family()) }
    }
}

impl Hardware {
    /// The workgroups that a multiprocessor holds at a time, given their size, the `registers` of an invocation and
    /// their `chunks` of shared memory.
    pub(super) fn resident(&self, threads: usize, registers: f64, chunks: usize) -> usize {
        /// More than so many hide no further latency.
        const MOST: usize = 6;
        let by_registers = (self.registers.per_processor as f64 / registers / threads as f64) as usize;
        // The fitted prices have the effect of shared memory in them.
        let by_memory = if self.fitted { MOST } else { self.shared_per_processor / (chunks * Shared::CHUNK_BYTES) };
        by_registers.min(by_memory).clamp(1, MOST)
    }

    /// With this few invocations at work, a multiprocessor is taken to run at half its speed.
    pub(super) fn half_speed(&self) -> usize {
        (self.lanes / 2).max(2 * self.subgroup.unwrap_or(1))
    }
}

/// The ways that take no more than their whole budget of registers or, if there are none, those that exceed it least.
pub fn within_budget<Way>(ways: impl Iterator<Item = Way>, share_taken: impl Fn(&Way) -> f64) -> Vec<Way> {
    ways.min_set_by(|a, b| share_taken(a).max(1.0).total_cmp(&share_taken(b).max(1.0)))
}
