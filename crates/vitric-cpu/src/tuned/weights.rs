//! Right operands: packed once if they are constant, and otherwise at each call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use vitric_ir::{DType, Dim, Result, Rules, Tensor};
use vitric_plan::{Anchor, Body, BufferId, Conv, Home, Kernel, Plan, Slot, Strided};
use vitric_runtime::{Identity, WeightStore};

use super::blocking::Part;
use super::blocks::Dot;
use super::depthwise::Depthwise;
use super::pack::{Form, Matrices};
use super::scaling::Scaling;
use super::tile::{GREATEST_PAIR, Word};
use super::winograd::{self, Variant};
use crate::frame::{Address, Binder, Frame, PACKED};
use crate::grid::Walk;
use crate::memory::{Memory, Reservations};
use crate::packed::{Packed, TRAILER};
use crate::pool::Pool;
use crate::simd::Isa;

#[derive(Clone)]
pub struct Weights {
    pub matrices: Matrices,
    packed: Address,
    /// The buffer to pack from at each call.
    source: Option<Address>,
}

impl Weights {
    pub fn each_call(binder: &mut Binder, slot: Slot, matrices: Matrices) -> Self {
        let packed = binder.share::<u8>(matrices.bytes(binder.isa));
        Self { matrices, packed, source: Some(binder.address(slot, 0)) }
    }

    /// # Safety
    /// As for [`crate::frame::Launch::launch`].
    pub unsafe fn prepare(&self, frame: &Frame) {
        let Some(source) = self.source else { return };
        let isa = frame.isa;
        let matrices = &self.matrices;
        frame.check(|check| matrices.footprint(check, frame.at(source), frame.at(self.packed)));
        // SAFETY: each task packs its own panels, into the room that `each_call` reserved.
        unsafe {
            frame.ranges(matrices.panels(isa), matrices.depth.count() * isa.panel(), &|frame, panels| {
                panels.for_each(|panel| matrices.pack(isa, panel, [frame.at(source); 3], frame.at(self.packed)));
            });
        }
    }

    /// Where they start among the packed weights, if they are constant.
    pub fn lasting(&self) -> Option<usize> {
        self.source.is_none().then_some(self.packed.offset as usize)
    }

    /// For each thread, the bytes of the packed weights that its share of the `parts` reads first.
    pub fn first_read(&self, isa: Isa, parts: &[Part], threads: usize) -> Option<Vec<Range<usize>>> {
        let start = self.lasting()?;
        let bytes = self.matrices.bytes(isa);
        let offset = |panel: usize| start + bytes.min(self.matrices.panel_start(isa, 0, panel * isa.panel()));
        let share = |thread: usize| {
            let own = &parts[(parts.len() * thread).div_ceil(threads)..(parts.len() * (thread + 1)).div_ceil(threads)];
            let first = offset(own.first().map_or(0, |[_, panels]| panels.start));
            first..offset(own.iter().map(|[_, panels]| panels.end).max().unwrap_or(0)).min(first + super::cache() / 2)
        };
        Some((0..threads).map(share).collect())
    }

    /// The panel that starts at a column of one of the matrices.
    pub fn panel(&self, frame: &Frame, batch: usize, column: usize) -> *const u8 {
        frame.at::<u8>(self.packed).wrapping_add(self.matrices.panel_start(frame.isa, batch, column))
    }
}

/// The loops over some axes of an operand, unless one of them is symbolic.
fn walk<'a>(extents: impl IntoIterator<Item = &'a Dim>, strides: &[Dim]) -> Option<Walk> {
    let loops =
        extents.into_iter().zip(strides).map(|(extent, stride)| Some((extent.size()?, stride.known()? as isize)));
    loops.collect::<Option<Vec<_>>>().map(Walk::new)
}

/// Matrices of floats, from an operand with the axes `[batch.., depth, columns]`. A batch axis that it is broadcast
/// along is left out.
pub fn matrices(dtype: DType, operand: &Strided, extents: &[Dim]) -> Option<Matrices> {
    let strides = &operand.strides;
    let depth = extents.len() - 2;
    let one = Dim::ONE;
    let batch = extents[..depth].iter().zip(strides).map(|(extent, stride)| if *stride == 0 { &one } else { extent });
    Some(Matrices {
        dtype,
        offset: operand.offset.known()? as isize,
        batches: walk(batch, strides)?,
        depth: walk([&extents[depth]], &strides[depth..])?,
        columns: extents[depth + 1].size()?,
        column_stride: strides[depth + 1].known()? as isize,
        segments: 1,
        zero_points: [0; 2],
        form: Form::Words(Word::Float),
    })
}

/// With few channels a single tap is too short a segment, so the taps of one row of the window are taken together.
fn merges_taps(conv: &Conv) -> bool {
    let image = &conv.image;
    conv.groups == 1
        && image.channels < 16
        && image.window[1].dilation == 1
        && image.pixels.strides[2] == image.channels as i64
}

fn filters(body: &Body, conv: &Conv, depthwise: bool) -> Option<Matrices> {
    let (strides, [down, across]) = (&conv.weights.strides, conv.image.window.each_ref().map(|axis| axis.taps));
    let groups = if depthwise { 1 } else { conv.groups };
    let columns = body.space[3].size()? / groups;
    let column_stride = strides[0].known()? as isize;
    Some(Matrices {
        dtype: body.slots[conv.weights.slot],
        offset: conv.weights.offset.known()? as isize,
        batches: Walk::new([(groups, columns as isize * column_stride)]),
        depth: walk(&[down, across, conv.image.channels / conv.groups].map(Dim::from), &strides[1..])?,
        columns,
        column_stride,
        segments: if !depthwise && merges_taps(conv) { down } else { down * across },
        zero_points: conv.zero_points,
        form: Form::Words(Word::Float),
    })
}

/// The slot and the layout of a product's or a convolution's right operand, unless something in it is symbolic.
pub fn describe(isa: Isa, body: &Body) -> Option<(Slot, Matrices)> {
    let (slot, mut matrices) = match &body.anchor {
        Anchor::MatMul(product) if body.slots[product.b.slot] == DType::F64 => return None,
        Anchor::MatMul(product) => {
            let mut extents = body.space.clone();
            let dtype = body.slots[product.b.slot];
            extents[body.space.len() - 2] = &product.depth / if dtype == DType::U8 { 2 } else { 1 };
            let matrices = matrices(dtype, &product.b, &extents)?;
            let form = match &product.scales {
                Some(scales) if scales.in_integers => {
                    Form::Blocks(Scaling::of(body, scales), Dot::of(isa, matrices.has_nibbles()))
                }
                Some(scales) => Form::Scaled(Scaling::of(body, scales)),
                None => matrices.form,
            };
            (product.b.slot, Matrices { zero_points: product.zero_points, form, ..matrices })
        }
        Anchor::Conv(conv) => (conv.weights.slot, filters(body, conv, false)?),
        Anchor::Depthwise(conv) => {
            let matrices = filters(body, conv, true)?;
            let form = match matrices.dtype.is_integer() && Depthwise::suits(isa, conv, matrices.dtype) {
                true if isa.has_quads() && conv.zero_points[1] == 0 => {
                    Form::Triples { across: conv.image.window[1].taps }
                }
                true => Form::Levels,
                false => matrices.form,
            };
            (conv.weights.slot, Matrices { form, ..matrices })
        }
        _ => return None,
    };
    if matrices.dtype.is_integer() && matrices.form == Form::Words(Word::Float) {
        let quads = isa.has_quads() && matrices.zero_points[1] == 0;
        matrices.form = Form::Words(if quads { Word::Quad } else { Word::Pair });
    }
    // A word must not reach past its segment, where it could meet a NaN.
    let is_even = (matrices.depth.count() / matrices.segments).is_multiple_of(2);
    if matrices.dtype == DType::BF16 && isa.has_bf16() && is_even && !matches!(body.anchor, Anchor::Depthwise(_)) {
        matrices.form = Form::Words(Word::Brain);
    }
    Some((slot, matrices))
}

/// The slots that packing a kernel's right operand reads: its own, its scales' and its zeros'.
pub fn packed_slots(body: &Body, slot: Slot) -> [Slot; 3] {
    match &body.anchor {
        Anchor::MatMul(product) => {
            product.scales.as_ref().map_or([slot; 3], |s| [slot, s.scales, s.zeros.slot().unwrap_or(s.scales)])
        }
        _ => [slot; 3],
    }
}

fn constant(plan: &Plan, buffer: BufferId) -> Option<&Tensor> {
    if let Home::Constant(tensor) = &plan.buffers[buffer].home { Some(tensor) } else { None }
}

/// Whether no two bytes that would share half of a quad exceed [`GREATEST_PAIR`] together. That holds for weights of 7 bits,
/// and for those that vitric quantises for static activations.
fn has_small_pairs(matrices: &Matrices, weights: &Tensor) -> bool {
    // Weights that are broadcast could be far more than there is time to look at.
    if matrices.depth.count().saturating_mul(matrices.columns).saturating_mul(matrices.batches.count()) > weights.len()
    {
        return false;
    }
    let mut offsets = vec![0; matrices.depth.count()];
    matrices.depth.fill(0, &mut offsets);
    let segments = offsets.chunks((offsets.len() / matrices.segments).max(1));
    let pairs = segments.flat_map(|segment| segment.as_chunks::<2>().0).copied().collect_vec();
    let bytes: &[u8] = weights.bytes();
    (0..matrices.batches.count()).cartesian_product(0..matrices.columns).all(|(batch, column)| {
        let start = matrices.offset + matrices.batches.offset(batch) + column as isize * matrices.column_stride;
        let weight = |offset: i64| i16::from(bytes[(start + offset as isize) as usize].cast_signed());
        pairs.iter().all(|&[first, second]| (weight(first) + weight(second)).unsigned_abs() <= GREATEST_PAIR)
    })
}

/// A constant right operand that is still to be packed.
struct Job<'a> {
    /// The weights, their scales and their zeros.
    sources: [&'a Tensor; 3],
    matrices: Matrices,
    offset: usize,
}

/// Gathers the constant right operands of a model's plans, and packs each of them once.
pub struct Packer<'a> {
    isa: Isa,
    /// The offset of each weight, by its layout and by its scales and zeros.
    offsets: WeightStore<(Matrices, [Identity; 2]), usize>,
    /// In the order of their offsets.
    jobs: Vec<Job<'a>>,
    room: Reservations,
    /// Stands for where each kernel's weights go, and in which form. The number of threads acts only through the forms.
    layout: DefaultHasher,
    /// The bytes by which transformed weights may still exceed the plain ones.
    allowance: usize,
}

impl<'a> Packer<'a> {
    pub fn new(isa: Isa, threads: usize, plans: &[Plan]) -> Self {
        let constants = plans.iter().flat_map(|plan| (0..plan.buffers.len()).filter_map(|id| constant(plan, id)));
        let bytes: usize = constants.unique_by(|tensor| Identity::of(tensor)).map(|it| it.bytes().len()).sum();
        // Each thread's transformed tiles come out of the same budget.
        let allowance = (30usize << 20).saturating_sub(threads * (3 << 19)) + bytes / 6;
        let mut layout = DefaultHasher::new();
        isa.to_string().hash(&mut layout);
        Self {
            isa,
            offsets: WeightStore::default(),
            jobs: Vec::new(),
            room: Reservations::default(),
            layout,
            allowance,
        }
    }

    /// The form for weights that are packed once, which can take more work and had better take less room.
    fn lasting_form(&mut self, weights: &Tensor, kernel: &Kernel, matrices: &Matrices) -> Form {
        let body = &kernel.body;
        if matches!(body.anchor, Anchor::Depthwise(_)) {
            return matrices.form;
        }
        let may_be_quads = matrices.zero_points[1] == 0 && self.isa.has_short_dot();
        if matrices.form == Form::Words(Word::Pair) && may_be_quads && has_small_pairs(matrices, weights) {
            return Form::Words(Word::Quad);
        }
        if matrices.form != Form::Words(Word::Float) {
            return matrices.form;
        }
        // TOSA bounds the error of each output by its own inputs, which the transforms do not keep to.
        if let (Anchor::Conv(conv), Rules::Torch) = (&body.anchor, kernel.origin.rules) {
            for form in winograd::worthwhile(self.isa, body, conv) {
                let plain = matrices.depth.count() * matrices.columns;
                let extra = Matrices { form, ..matrices.clone() }.bytes(self.isa) - plain * matrices.dtype.size();
                // The smaller variant gains far more for each byte, so the larger must leave room for it elsewhere.
                let share = if form == Form::Winograd(Variant::Four) { 4 } else { 1 };
                if extra <= self.allowance / share && winograd::suits(weights) {
                    self.allowance -= extra;
                    return form;
                }
            }
        }
        if matrices.dtype == DType::F32 { matrices.form } else { Form::Halves }
    }

    /// The slot of a kernel's right operand and where it will be packed, if it is constant.
    pub fn add(&mut self, plan: &'a Plan, kernel: &Kernel) -> Option<(Slot, Weights)> {
        let (slot, mut matrices) = describe(self.isa, &kernel.body)?;
        let [weights, scales, zeros] =
            packed_slots(&kernel.body, slot).map(|slot| constant(plan, kernel.buffers[slot]));
        // A view can leave its constant if a guard on the way always fails, and no guard has run yet.
        let sources = [weights.filter(|weights| matrices.lie_within(weights.len()))?, scales?, zeros?];
        matrices.form = self.lasting_form(sources[0], kernel, &matrices);
        let form = (matrices.clone(), [sources[1], sources[2]].map(Identity::of));
        let offset = *self.offsets.place(sources[0], form, || {
            let offset = self.room.take::<u8>(matrices.bytes(self.isa));
            self.jobs.push(Job { sources, matrices: matrices.clone(), offset });
            offset
        });
        (&matrices, offset).hash(&mut self.layout);
        Some((slot, Weights { matrices, packed: Address { buffer: PACKED, offset: offset as isize }, source: None }))
    }

    /// Packs the weights, unless `saved` has them already.
    pub fn pack(self, pool: &Pool, saved: &Bytes, release: &dyn Fn(&[u8])) -> Result<Packed> {
        /// The packed bytes after which the sources so far are released.
        const ROUND: usize = 8 << 20;
        let bytes = self.room.bytes;
        let layout = self.layout.finish();
        if let Some(packed) = Packed::saved(saved, bytes, layout) {
            return Ok(packed);
        }
        let memory = Memory::new(bytes.saturating_add(TRAILER))?;
        let panels = self.jobs.iter().flat_map(|job| (0..job.matrices.panels(self.isa)).map(move |panel| (job, panel)));
        let round = |&(Job { matrices, offset, .. }, panel): &(&Job, usize)| {
            (offset + matrices.bytes(self.isa) / matrices.panels(self.isa) * panel) / ROUND
        };
        for panels in panels.collect_vec().chunk_by(|a, b| round(a) == round(b)) {
            pool.run(panels.len(), &|_, number| {
                let (Job { sources, matrices, offset }, panel) = panels[number];
                let sources = sources.map(|source| source.bytes().as_ptr());
                // SAFETY: the plan's strides stay within its constants, and each panel has its own room.
                unsafe { matrices.pack(self.isa, panel, sources, memory.start().add(*offset)) };
            });
            let sources = panels.iter().map(|(job, _)| job.sources[0]);
            sources.dedup_by(|a, b| std::ptr::eq(*a, *b)).for_each(|source| release(source.bytes()));
        }
        Ok(Packed::new(memory, bytes, layout))
    }
}
