//! A plan with its weights packed.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use vitric_ir::{DType, Dim, Executor, Graph, Program, Result, Tensor};
use vitric_plan::{Anchor, Body, Expr, Home, Plan, Slot, Target};
use vitric_runtime::{Executable, Memory, initialised};

use crate::instance::Instance;
use crate::packed::Packed;
use crate::tuned::{Packer, Weights, packed_slots};
use crate::{Cpu, unsigned};

pub struct Compiled {
    pub cpu: Cpu,
    /// Constants that are only read packed have been emptied.
    pub plan: Plan,
    /// All functions of the model share it.
    pub packed: Packed,
    /// For each kernel of each segment, its right operand if that is in `packed`.
    pub weights: Vec<Vec<Option<Weights>>>,
    /// For each buffer, what its bytes are above its elements.
    pub biases: Vec<i32>,
    /// The symbols that each segment depends on.
    pub symbols: Vec<Vec<usize>>,
}

impl Target for Cpu {
    fn attention(&self, _dtype: DType, _depth: usize, _value_depth: usize) -> bool {
        true
    }

    fn scaled_weights(&self, group: usize) -> bool {
        group > 0
    }

    fn doubles(&self) -> bool {
        true
    }

    fn fourier(&self) -> bool {
        true
    }

    fn integer_blocks(&self, _dtype: DType, _rows: &Dim, _depth: usize) -> bool {
        true
    }
}

/// The slots that are read as they are, given that of the packed operand.
fn read_in_place(body: &Body, packed: Option<Slot>) -> impl Iterator<Item = Slot> {
    let left = match &body.anchor {
        Anchor::MatMul(product) => Some(product.a.slot),
        Anchor::Conv(conv) | Anchor::Depthwise(conv) => Some(conv.image.pixels.slot),
        _ => None,
    };
    let loads =
        move |wanted| body.exprs.iter().any(|each| matches!(each.expr, Expr::Load { slot, .. } if slot == wanted));
    let is_packed = move |slot| packed.is_some_and(|packed| packed_slots(body, packed).contains(&slot));
    (0..body.slots.len()).filter(move |&slot| !is_packed(slot) || left == Some(slot) || loads(slot))
}

fn filter_size(body: &Body) -> Option<usize> {
    if let Anchor::Conv(conv) = &body.anchor { Some(conv.image.channels * body.space[3].size()?) } else { None }
}

impl Compiled {
    /// Plans the functions of a model, and packs their weights into one block unless `saved` is that block already.
    pub fn together(cpu: &Cpu, graphs: &[Graph], saved: &Bytes, release: &dyn Fn(&[u8])) -> Result<Vec<Self>> {
        let plans: Vec<Plan> = graphs.iter().map(|graph| vitric_plan::plan(graph, cpu)).try_collect()?;
        let mut packer = Packer::new(cpu.isa, cpu.pool.threads(), &plans);
        let no_weights = |plan: &Plan| plan.segments.iter().map(|it| vec![None; it.kernels.len()]).collect_vec();
        let mut weights = plans.iter().map(no_weights).collect_vec();
        let mut needed = plans.iter().map(|plan| vec![false; plan.buffers.len()]).collect_vec();
        let kernels = plans.iter().enumerate().flat_map(|(function, plan)| {
            plan.segments.iter().flat_map(|segment| &segment.kernels).map(move |kernel| (function, kernel))
        });
        let kernels = kernels.zip(weights.iter_mut().flatten().flatten());
        // Small weights go first, since transforming them gains the most for the memory that it takes.
        for ((function, kernel), weights) in kernels.sorted_by_key(|((_, kernel), _)| filter_size(&kernel.body)) {
            let slot;
            (slot, *weights) = packer.add(&plans[function], kernel).unzip();
            read_in_place(&kernel.body, slot).for_each(|slot| needed[function][kernel.buffers[slot]] = true);
        }
        let packed = packer.pack(&cpu.pool, saved, release)?;
        let programs = itertools::izip!(plans, weights, needed).map(|(mut plan, weights, needed)| {
            for (buffer, _) in plan.buffers.iter_mut().zip(needed).filter(|&(_, needed)| !needed) {
                if let Home::Constant(tensor) = &mut buffer.home {
                    *tensor = Tensor::filled(tensor.dtype(), vec![0], |_| {});
                }
            }
            let symbols = plan.segments.iter().map(|segment| segment.symbols(&plan, &[])).collect();
            let biases = unsigned::biases(cpu.isa, &plan, &weights);
            Self { cpu: cpu.clone(), plan, packed: packed.clone(), weights, biases, symbols }
        });
        Ok(programs.collect())
    }
}

impl Program for Compiled {
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        let variables = initialised(&self.cpu, self.plan.variables().map(|(_, initial)| initial))?;
        self.attach(&variables)
    }
}

impl Executable for Compiled {
    fn attach(self: Arc<Self>, variables: &[Memory]) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Instance::new(self, variables)?))
    }
}
