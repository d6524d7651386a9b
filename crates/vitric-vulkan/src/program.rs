//! A plan with its pipelines and weights: all that the instances of a model share.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Executor, Program, Result};
use vitric_plan::Plan;
use vitric_spirv::Code;

use crate::driver::{Device, Pipeline};
use crate::generate::{generate, kernels};
use crate::pack::Release;
use crate::pipelines::Module;
use crate::textures::Textures;
use crate::upload::Weights;
use crate::{Gpu, Runner, parallel, watchdog};

/// The code of equal kernels, and a pipeline for each of its shaders.
pub(crate) struct Routine {
    pub code: Code,
    pub pipelines: Vec<Arc<Pipeline>>,
}

/// A model, compiled for a device.
pub struct Compiled {
    pub(crate) gpu: Gpu,
    pub(crate) plan: Plan,
    pub(crate) textures: Textures,
    pub(crate) weights: Weights,
    routines: Vec<Routine>,
    /// For each kernel of each segment, its position in `routines`.
    routine_of: Vec<Vec<usize>>,
}

/// Takes the words out of all shaders.
fn modules(device: &Device, plan: &Plan, code: &mut [Code], numbers: &[usize]) -> Vec<Module> {
    let bodies = kernels(plan).zip(numbers).unique_by(|(_, number)| **number).map(|(kernel, _)| &kernel.body);
    let mut modules = Vec::new();
    for (code, body) in code.iter_mut().zip(bodies) {
        let divisible = watchdog::work(body, |size| size.interval().1) > device.physical.submission_work;
        modules.extend(
            code.shaders.iter_mut().map(|shader| Module { words: std::mem::take(&mut shader.words), divisible }),
        );
    }
    modules
}

impl Compiled {
    /// `candidates` says which way to generate each kernel, where that is not the first.
    pub(crate) fn new(gpu: &Gpu, mut plan: Plan, candidates: &[usize], release: Release) -> Result<Self> {
        let device = gpu.device();
        let mut textures = Textures::candidates(&device.physical, &plan);
        let (mut code, numbers) = generate(gpu.hardware(), &plan, &mut textures, candidates)?;
        textures.assign(&mut plan);
        let modules = modules(device, &plan, &mut code, &numbers);
        // Compiling waits for its longest shader, and uploading for memory, so each fills the other's gaps.
        let (pipelines, weights) = parallel::both(
            || gpu.0.pipelines.get(device, modules),
            || Weights::upload(device, &plan, &textures, numbers.iter().map(|&number| &code[number]), release),
        );
        let (mut pipelines, mut numbers) = (pipelines?.into_iter(), numbers.into_iter());
        let routine = |code: Code| Routine { pipelines: pipelines.by_ref().take(code.shaders.len()).collect(), code };
        let routines = code.into_iter().map(routine).collect();
        let routine_of = plan.segments.iter().map(|it| numbers.by_ref().take(it.kernels.len()).collect()).collect();
        Ok(Self { gpu: gpu.clone(), plan, textures, weights: weights?, routines, routine_of })
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        self.gpu.device()
    }

    /// What a kernel of a segment runs.
    pub(crate) fn routine(&self, segment: usize, kernel: usize) -> &Routine {
        &self.routines[self.routine_of[segment][kernel]]
    }
}

impl Program for Compiled {
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Runner::new(self)?))
    }
}
