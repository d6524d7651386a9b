//! The cost model of the GEMM: the estimated time of one product with one tile.
//!
//! The estimate follows the busiest multiprocessor. It does the work of all its workgroups, and bears each wait once for
//! each *cohort* of them, which is as many as its registers let it hold at a time.
//!
//! ```text
//! stage = hypot(loads and multiply-adds of all workgroups, load latency) + waits at barriers and for chunks
//! time  = stages * stage + storing the sums + (the epilogue, or the second pass of split-K)
//! ```
//!
//! A [`Workload`] holds what is counted and [`Prices`] what is fitted, so stored timings can be fitted without a GPU.

use serde::{Deserialize, Serialize};

use crate::Hardware;

/// What the steps of a tile cost one multiprocessor. Only the proportions matter.
///
/// The constants are nanoseconds, from a least-squares fit to the times of some 5,000 pairs of a tile and a product, taken
/// within whole models on an NVIDIA H200. `scripts/fit_cost_model.py` fits them anew. Other GPUs get [`Prices::typical`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prices {
    /// To bring a chunk to shared memory.
    chunk: f64,
    /// For each row of a stage, since short rows waste memory transactions.
    row: f64,
    /// The share by which the left operand costs more for each further load that a chunk of it takes.
    extra_load: f64,
    /// The share by which it costs more if it is read through the window of a convolution.
    window: f64,
    /// For a worker to read a chunk from shared memory.
    read: f64,
    /// For one multiply-add.
    multiply_add: f64,
    /// To store one result.
    store_result: f64,
    /// To add one slice of K to a result.
    add_slice: f64,
    /// One instruction of an epilogue, as its share of a multiprocessor's time.
    instruction: f64,
    /// How long an invocation waits for such an instruction.
    instruction_latency: f64,
    /// With this few invocations at work, everything takes twice as long.
    half_speed: f64,
    /// The share by which a workgroup takes longer if no other on its multiprocessor fills its gaps.
    alone: f64,
    /// How long a stage's loads take, which its work hides.
    load_latency: f64,
    /// The wait at a barrier. Only other workgroups can fill this wait and the next three.
    barrier_wait: f64,
    /// The wait for each chunk that an invocation has in flight.
    chunk_wait: f64,
    /// The wait in each round in which the sums pass through shared memory.
    round_wait: f64,
    /// The wait for each slice of K.
    slice_wait: f64,
    /// To start the second pass of split-K.
    second_pass: f64,
    /// For each partial sum that the second pass adds.
    partial_sum: f64,
}

/// For invocations that multiply single numbers.
const NUMBERS: Prices = Prices {
    chunk: 0.0,
    row: 0.0458,
    extra_load: 0.3,
    window: 0.239,
    read: 0.0131,
    multiply_add: 0.00386,
    store_result: 0.157,
    add_slice: 0.00296,
    instruction: 0.00171,
    instruction_latency: 3.88,
    half_speed: 40.6,
    alone: 0.136,
    load_latency: 187.0,
    barrier_wait: 18.5,
    chunk_wait: 42.5,
    round_wait: 590.0,
    slice_wait: 25.9,
    second_pass: 2820.0,
    partial_sum: 0.000495,
};

/// For those whose operands are transposed on their way to shared memory.
const TURNED: Prices = Prices { chunk: 0.0219, read: 0.0153, multiply_add: 0.00329, chunk_wait: 66.7, ..NUMBERS };

/// For subgroups that multiply cooperative matrices.
const MATRICES: Prices = Prices {
    chunk: 0.0988,
    row: 0.628,
    extra_load: 0.178,
    window: 0.204,
    read: 0.0492,
    multiply_add: 4.43e-05,
    store_result: 0.0676,
    add_slice: 0.0476,
    instruction: 0.00935,
    instruction_latency: 0.0875,
    half_speed: 0.0,
    alone: 0.0,
    load_latency: 342.0,
    barrier_wait: 77.4,
    chunk_wait: 7.45,
    round_wait: 60.6,
    slice_wait: 11.6,
    second_pass: 3430.0,
    partial_sum: 0.00107,
};

/// For those that take the right operands straight into their registers.
const STAGED: Prices = Prices {
    chunk: 0.0263,
    row: 0.0,
    extra_load: 5.47,
    window: 3.31,
    read: 0.0448,
    multiply_add: 0.000189,
    store_result: 0.0,
    add_slice: 0.057,
    instruction: 0.00633,
    instruction_latency: 2.65,
    half_speed: 46.4,
    alone: 0.0,
    load_latency: 195.0,
    barrier_wait: 96.4,
    chunk_wait: 16.4,
    round_wait: 0.0,
    slice_wait: 0.0,
    second_pass: 2930.0,
    partial_sum: 0.00308,
};

/// For those that take the left one so too.
const DIRECT: Prices = Prices {
    chunk: 0.0561,
    row: 0.0,
    extra_load: 0.986,
    window: 0.474,
    read: 0.0283,
    multiply_add: 0.000108,
    store_result: 0.00678,
    add_slice: 0.0,
    instruction: 0.00638,
    instruction_latency: 2.89,
    half_speed: 286.0,
    alone: 0.844,
    load_latency: 222.0,
    barrier_wait: 45.1,
    chunk_wait: 0.0,
    round_wait: 110.0,
    slice_wait: 0.0,
    second_pass: 3110.0,
    partial_sum: 0.00344,
};

impl Prices {
    /// Round figures in cycles, for a multiprocessor that moves 64 bytes a cycle from its cache and 128 within shared
    /// memory. They only have to put a good tile among the first few, which are then timed.
    fn typical(family: Family, hardware: &Hardware) -> Self {
        /// How many times as fast matrix units are taken to be.
        const MATRIX_SPEED: f64 = 8.0;
        let instruction = 1.0 / hardware.lanes as f64;
        let shared_chunk = 16.0 / 128.0;
        let has_matrices = !matches!(family, Family::Numbers | Family::Turned);
        Self {
            chunk: 16.0 / 64.0 + shared_chunk,
            row: 0.5,
            extra_load: 0.5,
            window: 0.25,
            // Two neighbouring invocations read the same chunk.
            read: if has_matrices { shared_chunk } else { shared_chunk / 2.0 },
            multiply_add: if has_matrices { instruction / MATRIX_SPEED } else { instruction },
            store_result: 4.0 / 64.0,
            add_slice: 2.0 * shared_chunk / 4.0,
            instruction,
            instruction_latency: 4.0,
            half_speed: hardware.half_speed() as f64,
            alone: 0.1,
            load_latency: 600.0,
            barrier_wait: 50.0,
            chunk_wait: 20.0,
            round_wait: 200.0,
            slice_wait: 30.0,
            second_pass: 4000.0,
            partial_sum: 0.25 / hardware.processors as f64,
        }
    }
}

/// What a device's prices are taken to be.
#[derive(Clone, Copy)]
pub(super) enum Guess {
    Fitted,
    Typical,
    /// Typical, but shared memory serves a chunk to many invocations at once. That favours fewer sums in each.
    Broadcasting,
}

impl Guess {
    pub fn prices(self, family: Family, hardware: &Hardware) -> Prices {
        let typical = Prices::typical(family, hardware);
        match self {
            Self::Fitted => *family.prices(),
            Self::Typical => typical,
            Self::Broadcasting => Prices { read: typical.read / 4.0, ..typical },
        }
    }
}

/// The share of an idle multiprocessor that is not lost, since an independent kernel may be running.
const IDLE_REGAINED: f64 = 0.2;

/// Tiles that have the same prices. Each is stored under the name of its constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Family {
    /// Invocations multiply single numbers.
    Numbers,
    /// They do, and the operands are transposed on their way to shared memory.
    Turned,
    /// Subgroups multiply cooperative matrices.
    Matrices,
    /// They do, and only the left operand passes through shared memory.
    Staged,
    /// They do, and no operand does.
    Direct,
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 5] = [Self::Numbers, Self::Turned, Self::Matrices, Self::Staged, Self::Direct];

    /// The fitted prices.
    pub fn prices(self) -> &'static Prices {
        match self {
            Self::Numbers => &NUMBERS,
            Self::Turned => &TURNED,
            Self::Matrices => &MATRICES,
            Self::Staged => &STAGED,
            Self::Direct => &DIRECT,
        }
    }
}

/// All that the estimate knows of a product, a tile and a device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// Which prices apply.
    pub family: Family,
    /// The multiprocessors of the device.
    pub(super) processors: usize,
    /// The workgroups that one of them holds at a time.
    pub(super) resident: usize,
    /// The invocations of a workgroup.
    pub(super) threads: usize,
    /// The tiles that cover the result.
    pub(super) tiles: usize,
    /// The rows and columns of a tile.
    pub(super) size: [usize; 2],
    /// Those of one worker.
    pub(super) each: [usize; 2],
    /// The right operands.
    pub(super) results: usize,
    /// The workers that share the depth of a sum.
    pub(super) k_slices: usize,
    /// The workgroups that do.
    pub(super) k_splits: usize,
    /// The turns of a workgroup's main loop.
    pub(super) stages: usize,
    /// The depth of a stage, in multiply-adds or in dot products of bytes.
    pub(super) depth: usize,
    /// The same in chunks.
    pub(super) width: usize,
    /// The barriers in a stage.
    pub(super) barriers: usize,
    /// The chunks that each invocation holds on their way to shared memory.
    pub(super) in_flight: usize,
    /// The loads that a chunk of the left operand takes after the first.
    pub(super) extra_loads: usize,
    /// Whether that operand is read through the window of a convolution.
    pub(super) slides: bool,
    /// The rounds in which the sums pass through shared memory.
    pub(super) rounds: usize,
    /// The instructions of the epilogue at each point.
    pub(super) epilogue: f64,
}

impl Workload {
    /// The estimated time, in the unit of the prices.
    pub fn time(&self, prices: &Prices) -> f64 {
        let rows = self.size[0] as f64;
        let columns = self.size[1] as f64 * self.results as f64;
        let width = self.width as f64;
        let k_slices = self.k_slices as f64;
        let k_splits = self.k_splits as f64;

        // Occupancy: the workgroups of the average multiprocessor and of the busiest, and how many of them run at once.
        let average_groups = self.tiles as f64 * k_splits / self.processors as f64;
        let groups = average_groups.ceil();
        let charged_groups = groups + IDLE_REGAINED * (average_groups - groups);
        let resident = self.resident as f64;
        let cohorts = (groups / resident).ceil();
        let at_work = groups.min(resident) * self.threads as f64;
        let slowness = 1.0 + prices.half_speed / at_work + prices.alone / groups.min(resident);
        let waited = |wait: f64| cohorts * wait;

        // The main loop.
        let gathered = prices.extra_load * self.extra_loads as f64 + prices.window * f64::from(self.slides);
        let reads = width * (1.0 / self.each[0] as f64 + 1.0 / (self.each[1] as f64 * self.results as f64));
        let work = (rows * (1.0 + gathered) + columns) * (width * prices.chunk + prices.row)
            + rows * columns * (reads * prices.read + self.depth as f64 * prices.multiply_add);
        let stage = (charged_groups * work * slowness).hypot(waited(prices.load_latency))
            + self.barriers as f64 * waited(prices.barrier_wait)
            + self.in_flight as f64 * waited(prices.chunk_wait);

        // What follows it.
        let results = charged_groups * rows * columns * (prices.store_result + k_slices * prices.add_slice) * slowness;
        let epilogue = if self.k_splits == 1 {
            let instruction = prices.instruction + prices.instruction_latency / at_work;
            charged_groups * rows * self.size[1] as f64 * self.epilogue * instruction
        } else {
            prices.second_pass + prices.partial_sum * self.tiles as f64 * rows * columns * k_splits
        };
        self.stages as f64 * stage
            + results
            + self.rounds as f64 * waited(prices.round_wait)
            + k_slices * waited(prices.slice_wait)
            + epilogue
    }
}
