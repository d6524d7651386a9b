//! A segment at one set of sizes: its dispatches, and the barriers between them.

use std::ops::Range;

use vitric_ir::{Result, bail, ensure};
use vitric_plan::{Kernel, Placement};
use vitric_spirv::{Binding, CHECK_WORDS, COUNTERS, Parameter};

use crate::driver::View;
use crate::memory::Memory;
use crate::{Compiled, watchdog};

/// The bytes that each check has for its report.
pub const CHECK_BYTES: usize = 4 * CHECK_WORDS;

/// The bytes that each kernel has at [`Parameter::Counters`].
pub const COUNTER_BYTES: usize = 4 * COUNTERS;

/// The most kernels in all steps of a loop together. Their commands take memory.
const MOST_REPEATED: usize = 1 << 22;

/// The most accesses between two barriers. So many fill any device, and finding conflicts among more would be slow.
const MOST_ACCESSES: usize = 512;

/// Images have no addresses. For finding conflicts, each gets one from here on, which no buffer has.
const FIRST_IMAGE: u64 = u64::MAX - u32::MAX as u64;

/// Device addresses that a dispatch uses.
#[derive(Clone, Debug)]
pub struct Access {
    /// The addresses.
    pub range: Range<u64>,
    /// Whether it writes there.
    pub writes: bool,
}

/// One run of a shader.
#[derive(Clone, Debug)]
pub struct Dispatch {
    /// Whether a barrier comes before it.
    pub waits: bool,
    /// All that it reads and writes, apart from constants.
    pub accesses: Vec<Access>,
    /// The step of its segment.
    pub(crate) step: usize,
    /// The kernel's position in its segment, and which of its shaders runs.
    pub(crate) kernel: usize,
    pub(crate) shader: usize,
    pub(crate) parameters: Vec<u64>,
    pub(crate) images: Vec<(u32, View)>,
    pub(crate) groups: u32,
    /// An estimate, in multiply-adds.
    pub(crate) work: u64,
}

impl Dispatch {
    /// How many images it reads and writes.
    pub fn image_count(&self) -> usize {
        self.images.len()
    }
}

/// All that decides the dispatches of a segment.
pub struct Scheduler<'a> {
    pub compiled: &'a Compiled,
    pub segment: usize,
    pub sizes: &'a [i64],
    pub memory: &'a Memory,
    pub placement: &'a Placement,
    /// The address from which kernels report cut loops, in turn.
    pub cut_loops: u64,
    /// The address from which they have their counters, likewise.
    pub counters: u64,
}

impl Scheduler<'_> {
    /// The dispatches of each kernel that has anything to do. Checks report in turn, from the address `reports`.
    pub fn dispatches(&self, reports: u64) -> Result<Vec<Dispatch>> {
        let segment = &self.compiled.plan.segments[self.segment];
        let steps = segment.step_count(self.sizes);
        let fits = steps.saturating_mul(segment.kernels.len()) <= MOST_REPEATED;
        if let (Some(kernel), false) = (segment.kernels.first(), fits || segment.steps.is_none()) {
            bail!(Unsupported, "{}: {steps} steps of a loop are too many for Vulkan; use the CPU", kernel.origin);
        }
        let mut dispatches = Vec::new();
        (0..steps).try_for_each(|step| self.add_step(step, reports, &mut dispatches))?;
        place_barriers(&mut dispatches);
        Ok(dispatches)
    }

    fn add_step(&self, step: usize, mut reports: u64, dispatches: &mut Vec<Dispatch>) -> Result<()> {
        for (position, kernel) in self.compiled.plan.segments[self.segment].kernels.iter().enumerate() {
            let points = kernel.body.space.iter().map(|size| size.evaluate(self.sizes)).fold(1, i64::saturating_mul);
            let most = points.max(kernel.body.anchor.depth().evaluate(self.sizes));
            let limit = i32::MAX.into();
            ensure!(
                most <= limit,
                Unsupported,
                "{}: {most} elements are above the limit of {limit} on Vulkan",
                kernel.origin
            );
            if points > 0 {
                let code = &self.compiled.routine(self.segment, position).code;
                let passes = code.passes(self.sizes);
                let suits = passes.iter().all(|&shader| code.shaders[shader].suits(self.sizes));
                ensure!(suits, Unsupported, "{}: at these sizes an index may outgrow 32 bits on Vulkan", kernel.origin);
                dispatches.extend(
                    passes.into_iter().enumerate().map(|pass| self.dispatch((step, position), kernel, pass, reports)),
                );
            }
            reports += (kernel.checks.len() * CHECK_BYTES) as u64;
        }
        Ok(())
    }

    fn dispatch(
        &self,
        (step, position): (usize, usize),
        kernel: &Kernel,
        (pass, shader): (usize, usize),
        reports: u64,
    ) -> Dispatch {
        let code = &self.compiled.routine(self.segment, position).code;
        let mut accesses = Vec::new();
        let value = |parameter: &Parameter| match *parameter {
            Parameter::Size(ref size) => size.evaluate(self.sizes) as u64,
            Parameter::Reciprocal(ref divisor) => vitric_spirv::reciprocal(divisor.evaluate(self.sizes)),
            Parameter::CutLoops => self.cut_loops + (position * CHECK_BYTES) as u64,
            Parameter::Counters => self.counters + (position * COUNTER_BYTES) as u64,
            Parameter::Checks => reports,
            Parameter::Pass => pass as u64,
            Parameter::Previous | Parameter::Next => {
                let writes = *parameter == Parameter::Next;
                let start = self.memory.scratch[(pass + usize::from(writes)) % 2].address();
                accesses.push(Access { range: start..start + code.scratch.evaluate(self.sizes) as u64, writes });
                start
            }
            Parameter::Buffer(slot) | Parameter::Packed(slot, _) => {
                self.compiled.weights.address(&self.compiled.plan, kernel, parameter).unwrap_or_else(|| {
                    let (whole, offset) = self.compiled.plan.locate(kernel.buffers[slot], step, self.sizes);
                    let start = self.memory.address(whole, self.placement) + offset;
                    let end = start + self.compiled.plan.buffers[kernel.buffers[slot]].bytes(self.sizes);
                    accesses.push(Access { range: start..end, writes: kernel.body.writes(slot) });
                    start
                })
            }
        };
        let parameters = code.shaders[shader].parameters.iter().map(value).collect();
        let groups = code.shaders[shader].groups.evaluate(self.sizes) as u32;
        let images =
            code.shaders[shader].bindings.iter().filter_map(|it| self.image(kernel, it, &mut accesses)).collect();
        let work = watchdog::work(&kernel.body, |size| size.evaluate(self.sizes));
        Dispatch { waits: false, accesses, step, kernel: position, shader, parameters, images, groups, work }
    }

    /// The image for a binding. Unless it holds a constant, its use is added to `accesses`.
    fn image(&self, kernel: &Kernel, binding: &Binding, accesses: &mut Vec<Access>) -> Option<(u32, View)> {
        let image = self.compiled.weights.image(&self.compiled.plan, kernel, &binding.tensor).or_else(|| {
            let Parameter::Buffer(slot) = binding.tensor else { return None };
            let start = FIRST_IMAGE + self.compiled.textures.of(kernel.buffers[slot])?.image as u64;
            accesses.push(Access { range: start..start + 1, writes: kernel.body.writes(slot) });
            self.memory.image(kernel.buffers[slot])
        });
        Some((binding.number, image?.view))
    }
}

/// Makes a dispatch wait only if it conflicts with one since the last barrier. The others run side by side.
fn place_barriers(dispatches: &mut [Dispatch]) {
    let mut read = Vec::<Range<u64>>::new();
    let mut written = Vec::new();
    for dispatch in dispatches {
        let meets = |range: &Range<u64>, others: &[Range<u64>]| {
            others.iter().any(|other| range.start.max(other.start) < range.end.min(other.end))
        };
        let conflicts = |Access { range, writes }: &Access| meets(range, &written) || (*writes && meets(range, &read));
        dispatch.waits = read.len() + written.len() > MOST_ACCESSES || dispatch.accesses.iter().any(conflicts);
        if dispatch.waits {
            read.clear();
            written.clear();
        }
        for Access { range, writes } in &dispatch.accesses {
            if *writes { &mut written } else { &mut read }.push(range.clone());
        }
    }
}
