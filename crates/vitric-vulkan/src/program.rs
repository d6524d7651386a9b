//! A plan with its pipelines and weights: all that the instances of a model share.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Executor, Program, Result};
use vitric_plan::{BufferId, Home, Kernel, Plan};
use vitric_spirv::{Code, Packing, Parameter, Source};

use crate::driver::{Buffer, Device, Pipeline};
use crate::upload::{Contents, upload_together};
use crate::{Runner, parallel};

/// A constant as one kernel reads it: as it is, or packed.
type Weight = (BufferId, Option<Packing>);

/// The code of equal kernels, and a pipeline for each of its shaders.
pub(crate) struct Routine {
    pub code: Code,
    pub pipelines: Vec<Pipeline>,
}

/// A model, compiled for a device.
pub struct Compiled {
    pub(crate) device: Arc<Device>,
    pub(crate) plan: Plan,
    routines: Vec<Routine>,
    /// For each kernel of each segment, its position in `routines`.
    routine_of: Vec<Vec<usize>>,
    addresses: HashMap<Weight, u64>,
    _weights: Vec<Buffer>,
}

/// The constant that a parameter of a kernel stands for, if it does.
fn weight(plan: &Plan, kernel: &Kernel, parameter: &Parameter) -> Option<Weight> {
    let (slot, packing) = match parameter {
        Parameter::Buffer(slot) => (*slot, None),
        Parameter::Packed(slot, packing) => (*slot, Some(packing.clone())),
        _ => return None,
    };
    matches!(plan.buffers[kernel.buffers[slot]].home, Home::Constant(_)).then_some((kernel.buffers[slot], packing))
}

/// The code for each different kernel, and which of it each kernel runs.
fn generate(device: &Device, plan: &Plan) -> Result<(Vec<Code>, Vec<Vec<usize>>)> {
    let (mut seen, mut different) = (HashMap::new(), Vec::new());
    let mut number = |kernel| {
        let Kernel { body, buffers, origin, .. }: &Kernel = kernel;
        let constant =
            buffers.iter().map(|&buffer| matches!(plan.buffers[buffer].home, Home::Constant(_))).collect_vec();
        *seen.entry((body, constant.clone())).or_insert_with(|| {
            different.push((body, constant, origin));
            different.len() - 1
        })
    };
    let numbers = plan.segments.iter().map(|segment| segment.kernels.iter().map(&mut number).collect()).collect();
    let code = parallel::map(different, |(body, constant, origin)| {
        Source { body, constant: &constant, textures: &[], hardware: &device.physical.hardware, candidate: 0 }
            .generate()
            .map_err(|error| error.at(origin))
    });
    Ok((code.into_iter().try_collect()?, numbers))
}

fn compile(device: &Arc<Device>, code: Vec<Code>) -> Result<Vec<Routine>> {
    let shaders = code.iter().flat_map(|code| &code.shaders).collect();
    let mut pipelines = parallel::map(shaders, |shader| Pipeline::new(device, &shader.words)).into_iter();
    let routine = |mut code: Code| {
        code.shaders.iter_mut().for_each(|shader| shader.words = Vec::new());
        Ok(Routine { pipelines: pipelines.by_ref().take(code.shaders.len()).try_collect()?, code })
    };
    code.into_iter().map(routine).collect()
}

impl Compiled {
    pub(crate) fn new(device: Arc<Device>, plan: Plan) -> Result<Self> {
        let (code, routine_of) = generate(&device, &plan)?;
        let kernels = plan.segments.iter().flat_map(|segment| &segment.kernels).zip(routine_of.iter().flatten());
        let used = kernels.flat_map(|(kernel, &routine)| {
            code[routine].shaders.iter().flat_map(|shader| &shader.parameters).filter_map(|p| weight(&plan, kernel, p))
        });
        let used = used.unique().collect_vec();
        let contents = used.iter().map(|(buffer, packing)| {
            let Home::Constant(tensor) = &plan.buffers[*buffer].home else { unreachable!("a weight is a constant") };
            Contents { tensor, packing: packing.as_ref() }
        });
        let (weights, addresses) = upload_together(&device, &contents.collect_vec())?;
        let (routines, addresses) = (compile(&device, code)?, used.into_iter().zip(addresses).collect());
        Ok(Self { device, plan, routines, routine_of, addresses, _weights: weights })
    }

    /// What a kernel of a segment runs.
    pub(crate) fn routine(&self, segment: usize, kernel: usize) -> &Routine {
        &self.routines[self.routine_of[segment][kernel]]
    }

    /// The address for a parameter that stands for a constant.
    pub(crate) fn address(&self, kernel: &Kernel, parameter: &Parameter) -> Option<u64> {
        weight(&self.plan, kernel, parameter).map(|weight| self.addresses[&weight])
    }
}

impl Program for Compiled {
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Runner::new(self)?))
    }
}
