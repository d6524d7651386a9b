//! Times a model's products with many tiles, which is what the cost model of the GEMM is fitted to.
//!
//! Each round compiles the whole model with a random tile for every product, and profiles it. So a product finds the
//! caches as the rest of its model leaves them, and not warm from its own last run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::{Itertools, izip};
use vitric_ir::{Executor, Graph, Result, Tensor, Timing, Transfer, ensure};
use vitric_plan::Plan;
use vitric_spirv::cost::Workload;

use crate::generate::{Variant, variants};
use crate::picks::Pick;
use crate::race::noise;
use crate::textures::Textures;
use crate::{Compiled, Gpu, Runner};

/// A tile's rank by the present estimate is drawn up to this, evenly in its logarithm. So most tiles are near the best,
/// where the choice is made.
const GREATEST_RANK: f64 = 1024.0;
/// How long a model runs before it is timed.
const WARM_UP: Duration = Duration::from_millis(20);

/// The profiles in a round.
const REPEATS: usize = 5;

/// The time of one product with one tile.
pub struct TileTime {
    /// Tells the model's different products apart, in every round.
    pub product: usize,
    /// The kernel and its tile, as a profile names them.
    pub kernel: String,
    /// What the cost model counts in it.
    pub workload: Workload,
    /// The median over the repeats and over equal kernels. It includes the second pass of split-K.
    pub time: Duration,
}

/// Times the products of one model, round after round.
pub struct TileTimer {
    gpu: Gpu,
    plan: Plan,
    inputs: Vec<Tensor>,
    /// For each kernel, whether it has a tile to choose.
    is_tiled: Vec<bool>,
    random: fastrand::Rng,
    /// The first round's model. It keeps the pipelines of the other kernels from being compiled in every round, and
    /// runs while the host compiles: an idle H200 lowers its clocks to a quarter, and takes seconds to raise them.
    first: Option<Runner>,
}

impl TileTimer {
    /// For an optimised graph, which must have fixed sizes, no branch or loop, and a tiled product.
    pub fn new(gpu: &Gpu, graph: &Graph, seed: u64) -> Result<Self> {
        let plan = vitric_plan::plan(graph, gpu.hardware())?;
        let is_straight = plan.symbols.is_empty() && plan.segments.len() == 1;
        ensure!(is_straight, Unsupported, "tiles are timed only in a model with fixed sizes, and no branch or loop");
        let (different, numbers) = variants(&plan, &Textures::default(), &[]);
        let has_tile =
            different.iter().map(|variant| variant.source(gpu.hardware()).workload().is_some()).collect_vec();
        ensure!(has_tile.contains(&true), Unsupported, "the model has no product that is large enough for a tile");
        Ok(Self {
            gpu: gpu.clone(),
            inputs: plan.inputs.iter().map(|&id| noise(&plan.buffers[id], &[])).collect(),
            is_tiled: numbers.into_iter().map(|number| has_tile[number]).collect(),
            plan,
            random: fastrand::Rng::with_seed(seed),
            first: None,
        })
    }

    /// A time for each different product. The first round has the tiles that the cost model chooses.
    pub fn round(&mut self) -> Result<Vec<TileTime>> {
        let draws = self.first.is_some();
        let rank = |&is_tiled| if is_tiled && draws { GREATEST_RANK.powf(self.random.f64()) as usize } else { 0 };
        let candidates = self.is_tiled.iter().map(rank).map(Pick::exactly).collect_vec();
        let (compiled, ran) = std::thread::scope(|scope| {
            let compiler = scope.spawn(|| Compiled::new(&self.gpu, self.plan.clone(), candidates.clone()));
            let mut ran = Ok(());
            while let Some(first) = self.first.as_mut().filter(|_| ran.is_ok() && !compiler.is_finished()) {
                ran = first.run(&mut [], Transfer::Resident);
            }
            (compiler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), ran)
        });
        let compiled = Arc::new(ran.and(compiled)?);
        let mut runner = self.warmed_up(&compiled)?;
        let (different, numbers) = variants(&compiled.plan, &compiled.textures, &candidates);
        let mut timings = vec![Vec::new(); different.len()];
        for _ in 0..REPEATS {
            for (kernel, timing) in profile_by_kernel(&mut runner)? {
                timings[numbers[kernel]].push(timing);
            }
        }
        self.first.get_or_insert(runner);
        let median = |(product, (variant, mut timings)): (usize, (&Variant, Vec<Timing>))| {
            let workload = variant.source(self.gpu.hardware()).workload()?;
            timings.sort_by_key(|timing| timing.time);
            let Timing { kernel, time, .. } = timings.get(timings.len() / 2)?;
            Some(TileTime { product, kernel: kernel.clone(), workload, time: *time })
        };
        Ok(izip!(&different, timings).enumerate().filter_map(median).collect())
    }

    fn warmed_up(&self, compiled: &Arc<Compiled>) -> Result<Runner> {
        let mut runner = Runner::new(compiled.clone())?;
        for (index, input) in self.inputs.iter().enumerate() {
            runner.input(index, input.bytes().len())?.copy_from_slice(input.bytes());
        }
        runner.run(&mut [], Transfer::Host)?;
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            runner.run(&mut [], Transfer::Resident)?;
        }
        Ok(runner)
    }
}

/// The position and the time of each kernel that ran.
fn profile_by_kernel(runner: &mut Runner) -> Result<Vec<(usize, Timing)>> {
    let timings = runner.profile(&mut [])?;
    let kernels = runner.recorded().flatten().map(|dispatch| dispatch.kernel).dedup();
    Ok(kernels.zip_eq(timings).collect())
}
