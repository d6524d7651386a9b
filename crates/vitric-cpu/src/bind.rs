//! A segment's kernels, prepared for one set of sizes.

use std::mem::take;
use std::ops::Range;

use itertools::Itertools;
use vitric_ir::Result;
use vitric_plan::{Anchor, BufferId, Home, Segment};

use crate::checked::{self, Bounds};
use crate::fourier::Fourier;
use crate::frame::{Binder, Launch};
use crate::loops::{self, Accumulate, ArgReduce, Map, Reduce, Rows, Scan, Segments, Sort};
use crate::memory::{ALIGNMENT, Reservations};
use crate::program::Compiled;
use crate::tuned::{self, Attention, Bands, Decode, Stage, Weights};

pub struct Bound {
    pub sizes: Vec<i64>,
    /// Each kernel, or chain of them, that has anything to do, with its positions in the segment.
    pub launches: Vec<(Range<usize>, Box<dyn Launch>)>,
    /// The memory that each launch may touch, in the checked mode.
    pub bounds: Vec<Bounds>,
    /// The launches that have a [`Launch::first_read`], in order.
    pub first_reads: Vec<(usize, Vec<Range<usize>>)>,
    pub offsets: Vec<(BufferId, usize)>,
    /// The buffers that move with each step.
    pub rows: Vec<BufferId>,
    pub arena_bytes: usize,
    pub shared_bytes: usize,
    /// For each thread.
    pub scratch_bytes: usize,
    /// All the memory that it runs in, apart from weights and variables.
    pub demand: u64,
}

fn launch(binder: &mut Binder, packed: Option<&Weights>) -> Box<dyn Launch> {
    match &binder.body.anchor {
        Anchor::Map => Box::new(Map::bind(binder)),
        Anchor::Accumulate { over, combine } => Box::new(Accumulate::bind(binder, over, *combine)),
        Anchor::Reduce { over, reduction } => Box::new(Reduce::bind(binder, over, reduction)),
        Anchor::Segments { rows, bounds, reduction } => Box::new(Segments::bind(binder, rows, *bounds, reduction)),
        Anchor::ArgReduce { length, value, greatest, nan } => {
            Box::new(ArgReduce::bind(binder, length, *value, *greatest, *nan))
        }
        Anchor::Rows(reductions) => Box::new(Rows::bind(binder, reductions)),
        Anchor::Scan(reduction) => Box::new(Scan::bind(binder, reduction)),
        Anchor::Sort { key, descending, wanted } => Box::new(Sort::bind(binder, *key, *descending, wanted)),
        Anchor::Fourier { points, real, imaginary, inverse } => {
            Box::new(Fourier::bind(binder, points, *real, *imaginary, *inverse))
        }
        Anchor::MatMul(_) | Anchor::Conv(_) | Anchor::Depthwise(_) | Anchor::Pool { .. } => tuned::bind(binder, packed),
        Anchor::Attention(attention) if Decode::suits(binder, attention) => Box::new(Decode::bind(binder, attention)),
        Anchor::Attention(attention) => Box::new(Attention::bind(binder, attention)),
    }
}

/// A segment as the memory plan must see it. The kernels of a chain run at once, so all of their buffers are alive
/// together, except those between them, which need no memory.
fn as_chained(segment: &Segment, chains: &[Range<usize>]) -> Segment {
    let mut chained = segment.clone();
    for position in chains.iter().flat_map(|chain| chain.start..chain.end - 1) {
        let kernel = &segment.kernels[position];
        let between = kernel.buffers[kernel.body.stores[0].slot];
        let buffers = take(&mut chained.kernels[position].buffers);
        chained.kernels[position + 1].buffers.extend(buffers);
        chained.kernels[position + 1].buffers.retain(|&buffer| buffer != between);
    }
    chained
}

/// The memory that the kernels of one launch have reserved so far.
struct Reserved {
    /// For each thread.
    scratch: Reservations,
    shared: Reservations,
    /// Only in the checked mode.
    bounds: Option<Bounds>,
}

impl Reserved {
    fn new(is_checked: bool) -> Self {
        Self {
            scratch: Reservations::new(is_checked),
            shared: Reservations::new(is_checked),
            bounds: is_checked.then(Bounds::default),
        }
    }
}

struct Context<'a> {
    program: &'a Compiled,
    segment: usize,
    sizes: &'a [i64],
}

impl Context<'_> {
    fn bind<T>(&self, position: usize, reserved: &mut Reserved, bind: fn(&mut Binder, Option<&Weights>) -> T) -> T {
        let Self { program: Compiled { cpu, plan, weights, biases, .. }, segment, sizes } = *self;
        let kernel = &plan.segments[segment].kernels[position];
        let body = (!sizes.is_empty()).then(|| kernel.body.map_dims(|size| size.bind(sizes)));
        let body = loops::unrolled(body.as_ref().unwrap_or(&kernel.body)).or(body);
        let mut binder = Binder {
            isa: cpu.isa,
            threads: cpu.pool.threads(),
            is_step: plan.segments[segment].steps.is_some(),
            body: body.as_ref().unwrap_or(&kernel.body),
            buffers: &kernel.buffers,
            biases,
            empty: kernel.buffers.iter().map(|&buffer| plan.buffers[buffer].bytes(sizes) == 0).collect(),
            scratch: take(&mut reserved.scratch),
            shared: take(&mut reserved.shared),
            bounds: reserved.bounds.take(),
        };
        let bound = bind(&mut binder, weights[segment][position].as_ref());
        *reserved = Reserved { scratch: binder.scratch, shared: binder.shared, bounds: binder.bounds };
        bound
    }

    fn launch(&self, chain: Range<usize>, reserved: &mut Reserved) -> Box<dyn Launch> {
        if chain.len() == 1 {
            return self.bind(chain.start, reserved, launch);
        }
        let stages = chain.map(|position| self.bind(position, reserved, Stage::bind)).collect();
        Box::new(Bands::new(
            stages,
            self.program.cpu.pool.threads(),
            self.program.plan.buffers.len(),
            &mut reserved.scratch,
        ))
    }
}

impl Bound {
    pub fn new(program: &Compiled, segment: usize, sizes: &[i64]) -> Result<Self> {
        let plan = &program.plan;
        let context = Context { program, segment, sizes };
        let whole = &plan.segments[segment];
        let weights = &program.weights[segment];
        let chains = tuned::chains(plan, &whole.kernels, weights, sizes, program.cpu.pool.threads());
        let chained = (chains.len() < whole.kernels.len()).then(|| as_chained(whole, &chains));
        let placement = chained.as_ref().unwrap_or(whole).place(plan, sizes, ALIGNMENT as u64, isize::MAX as u64)?;
        let lengths = program.cpu.lengths.as_ref().filter(|_| checked::ENABLED);
        // The checked mode stretches the arena, which leaves a gap of its own size after each buffer.
        let stretched = |bytes: u64| (bytes as usize).saturating_mul(if lengths.is_some() { 2 } else { 1 });
        let buffers = whole.kernels.iter().flat_map(|kernel| &kernel.buffers).copied();
        let mut bound = Self {
            sizes: sizes.to_vec(),
            launches: Vec::new(),
            bounds: Vec::new(),
            first_reads: Vec::new(),
            offsets: placement.offsets.iter().map(|(&buffer, &offset)| (buffer, stretched(offset))).collect(),
            rows: buffers.filter(|&id| matches!(plan.buffers[id].home, Home::Row(_))).unique().collect(),
            arena_bytes: stretched(placement.bytes),
            shared_bytes: 0,
            scratch_bytes: 0,
            demand: 0,
        };
        for chain in chains {
            if whole.kernels[chain.start].body.space.iter().all(|size| size.evaluate(sizes) > 0) {
                let mut reserved = Reserved::new(lengths.is_some());
                let launch = context.launch(chain.clone(), &mut reserved);
                let first_read = launch.first_read(program.cpu.isa, program.cpu.pool.threads());
                bound.first_reads.extend(first_read.map(|ranges| (bound.launches.len(), ranges)));
                if let Some((mut bounds, lengths)) = reserved.bounds.zip(lengths) {
                    bounds.add_tensors(plan, &whole.kernels[chain.clone()], sizes);
                    weights[chain.clone()]
                        .iter()
                        .flatten()
                        .for_each(|weights| bounds.add_weights(program.cpu.isa, weights));
                    bounds.add_reservations(&reserved.scratch, &reserved.shared);
                    bound.bounds.push(bounds.limited(lengths));
                }
                bound.launches.push((chain, launch));
                bound.scratch_bytes = bound.scratch_bytes.max(reserved.scratch.bytes);
                bound.shared_bytes = bound.shared_bytes.max(reserved.shared.bytes);
            }
        }
        let own = whole.whole_buffers(plan).into_iter().filter(|&id| plan.buffers[id].home.is_transient());
        let own = own.map(|id| plan.buffers[id].bytes(sizes));
        let scratch = bound.scratch_bytes.saturating_mul(program.cpu.pool.threads());
        let working = [bound.arena_bytes, bound.shared_bytes, scratch].map(|bytes| bytes as u64);
        bound.demand = own.chain(working).fold(0, u64::saturating_add);
        Ok(bound)
    }
}
