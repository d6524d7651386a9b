//! A segment's kernels, prepared for one set of sizes.

use vitric_ir::Result;
use vitric_plan::{Anchor, BufferId};

use crate::frame::{Binder, Launch};
use crate::loops::{ArgReduce, Map, Reduce, Rows, Scan, Serial, Sort};
use crate::memory::{ALIGNMENT, Reservations};
use crate::program::Compiled;
use crate::tuned::{self, Attention, Weights};

pub struct Bound {
    pub sizes: Vec<i64>,
    /// Each kernel that has anything to do, with its position in the segment.
    pub launches: Vec<(usize, Box<dyn Launch>)>,
    pub offsets: Vec<(BufferId, usize)>,
    pub arena_bytes: usize,
    pub shared_bytes: usize,
    /// For each thread.
    pub scratch_bytes: usize,
}

fn launch(binder: &mut Binder, packed: Option<&Weights>) -> Box<dyn Launch> {
    match &binder.body.anchor {
        Anchor::Map => Box::new(Map::bind(binder)),
        Anchor::Serial { over } => Box::new(Serial::bind(binder, over)),
        Anchor::Reduce { over, reduction } => Box::new(Reduce::bind(binder, over, reduction)),
        Anchor::ArgReduce { length, value, greatest, nan } => {
            Box::new(ArgReduce::bind(binder, length, *value, *greatest, *nan))
        }
        Anchor::Rows(reductions) => Box::new(Rows::bind(binder, reductions)),
        Anchor::Scan(reduction) => Box::new(Scan::bind(binder, reduction)),
        Anchor::Sort { key, descending } => Box::new(Sort::bind(binder, *key, *descending)),
        Anchor::MatMul(product) => tuned::matmul(binder, product, packed),
        Anchor::Conv(conv) | Anchor::Depthwise(conv) => tuned::convolution(binder, conv, packed),
        Anchor::Pool { image, combine } => tuned::pool(binder, image, *combine),
        Anchor::Attention(attention) => Box::new(Attention::bind(binder, attention)),
    }
}

impl Bound {
    pub fn new(program: &Compiled, segment: usize, sizes: &[i64]) -> Result<Self> {
        let (plan, cpu) = (&program.plan, &program.cpu);
        let placement = plan.segments[segment].place(plan, sizes, ALIGNMENT as u64, isize::MAX as u64)?;
        let mut bound = Self {
            sizes: sizes.to_vec(),
            launches: Vec::new(),
            offsets: placement.offsets.iter().map(|(&buffer, &offset)| (buffer, offset as usize)).collect(),
            arena_bytes: placement.bytes as usize,
            shared_bytes: 0,
            scratch_bytes: 0,
        };
        for (position, kernel) in plan.segments[segment].kernels.iter().enumerate() {
            if kernel.body.space.iter().any(|size| size.evaluate(sizes) == 0) {
                continue;
            }
            let body = (!sizes.is_empty()).then(|| kernel.body.map_dims(|size| size.bind(sizes)));
            let mut binder = Binder {
                isa: cpu.isa,
                threads: cpu.pool.threads(),
                body: body.as_ref().unwrap_or(&kernel.body),
                buffers: &kernel.buffers,
                empty: kernel.buffers.iter().map(|&buffer| plan.buffers[buffer].bytes(sizes) == 0).collect(),
                scratch: Reservations::default(),
                shared: Reservations::default(),
            };
            bound.launches.push((position, launch(&mut binder, program.weights[segment][position].as_ref())));
            bound.shared_bytes = bound.shared_bytes.max(binder.shared.bytes);
            bound.scratch_bytes = bound.scratch_bytes.max(binder.scratch.bytes);
        }
        Ok(bound)
    }
}
