//! Depth-first fusion of convolutions and pools whose images are too large for the cache. They run together, a band of
//! lines at a time, and the images between them exist only as a few lines in each thread's own memory.
//!
//! ```text
//! for each image and part of the last output's lines, in parallel
//!     for each band
//!         backwards:  find the lines that each stage must hold
//!         forwards:   keep those that it already has, and compute the others
//! ```

use std::ops::Range;

use itertools::Itertools;
use vitric_ir::{DType, Dim, view};
use vitric_plan::{Anchor, Conv, Expr, Home, Image, Kernel, Plan};

use super::pack::Form;
use super::weights::Weights;
use super::{cache, depthwise, product};
use crate::frame::{Binder, FIRST_BUFFER, Frame, Launch, chunks, extent, part};
use crate::memory::Reservations;

/// The most kernels in a chain. Each adds to the lines that neighbouring tasks both compute.
const LONGEST: usize = 6;

/// A kernel that can compute any range of its output's pixels by itself.
pub trait Pixels: Send {
    /// Converts and packs the operands.
    ///
    /// # Safety
    /// It must be called before the tasks, and not from one of them.
    unsafe fn prepare(&self, frame: &Frame);

    /// Computes some pixels on this thread, once the operands are prepared.
    ///
    /// # Safety
    /// The pixels must exist, the image must hold the lines of their windows, and no other task may touch them.
    unsafe fn compute(&self, frame: &Frame, pixels: Range<usize>);
}

/// The image of such a kernel.
fn image<'a>(kernel: &'a Kernel, weights: Option<&Weights>) -> Option<&'a Image> {
    let direct =
        weights.is_some_and(|weights| !matches!(weights.matrices.form, Form::Winograd(_) | Form::WinogradLine));
    match &kernel.body.anchor {
        _ if !kernel.checks.is_empty() => None,
        Anchor::Conv(conv) if direct && conv.groups == 1 => Some(&conv.image),
        Anchor::Depthwise(conv) if direct => Some(&conv.image),
        Anchor::Pool { image, .. } => Some(image),
        _ => None,
    }
}

/// Whether the one thing that a kernel stores is the whole of the next kernel's image, and nothing else to that.
fn feeds(first: &Kernel, second: &Kernel, image: &Image) -> bool {
    let ([store], space) = (&first.body.stores[..], &first.body.space) else { return false };
    let buffer = first.buffers[store.slot];
    let dense = view::flatten(&Dim::vars(space), space);
    let read: Dim = Dim::vars(space).iter().zip(&image.pixels.strides).map(|(at, stride)| at * stride).sum();
    let loads = |kernel: &Kernel| {
        let mut exprs = kernel.body.exprs.iter();
        exprs.any(|typed| matches!(typed.expr, Expr::Load { slot, .. } if kernel.buffers[slot] == buffer))
    };
    let shape = [second.body.space[0].clone(), image.size[0].clone(), image.size[1].clone(), image.channels.into()];
    (store.index == dense && store.guard.is_none() && first.body.slots[store.slot] == DType::F32)
        && (second.buffers[image.pixels.slot] == buffer && second.body.slots[image.pixels.slot] == DType::F32)
        && (*space == shape && read + &image.pixels.offset == dense)
        && !(loads(first) || loads(second) || second.body.stores.iter().any(|s| second.buffers[s.slot] == buffer))
}

/// Cuts a segment's kernels into chains, most of which are a single kernel.
pub fn chains(
    plan: &Plan,
    kernels: &[Kernel],
    weights: &[Option<Weights>],
    sizes: &[i64],
    threads: usize,
) -> Vec<Range<usize>> {
    let users = kernels.iter().flat_map(|kernel| kernel.buffers.iter().unique()).counts();
    let joins = |position: usize| {
        let first = &kernels[position - 1];
        let second = &kernels[position];
        let window = image(first, weights[position - 1].as_ref()).and(image(second, weights[position].as_ref()))?;
        let between = &second.buffers[window.pixels.slot];
        let private = users[between] == 2 && matches!(plan.buffers[*between].home, Home::Arena);
        // Every band reads all of the weights again.
        let light = weights[position - 1..=position]
            .iter()
            .flatten()
            .all(|w| w.matrices.depth.count() * w.matrices.columns < cache() / 32);
        let large = plan.buffers[*between].bytes(sizes) as usize > threads * cache();
        let has_bands = window.size[0].evaluate(sizes) > 1;
        let exists = second.body.space.iter().all(|size| size.evaluate(sizes) > 0);
        let transient = second.body.stores.iter().all(|s| !plan.buffers[second.buffers[s.slot]].home.outlasts_call());
        Some(private && light && large && has_bands && exists && transient && feeds(first, second, window))
    };
    let mut chains: Vec<Range<usize>> = Vec::new();
    for position in 0..kernels.len() {
        match chains.last_mut() {
            Some(chain) if chain.len() < LONGEST && joins(position) == Some(true) => chain.end += 1,
            _ => chains.push(position..position + 1),
        }
    }
    chains
}

/// One kernel of a chain.
pub struct Stage {
    kernel: Box<dyn Pixels>,
    /// The images, lines, pixels and channels of its output.
    shape: [usize; 4],
    /// How its window meets the lines of its input.
    stride: usize,
    reach: usize,
    before: usize,
    /// The position in [`Frame::buffers`] of its output.
    output: usize,
}

impl Stage {
    pub fn bind(binder: &mut Binder, packed: Option<&Weights>) -> Self {
        let (Anchor::Conv(Conv { image, .. }) | Anchor::Depthwise(Conv { image, .. }) | Anchor::Pool { image, .. }) =
            &binder.body.anchor
        else {
            unreachable!("a chain has only kernels with images")
        };
        let down = &image.window[0];
        Self {
            shape: [0, 1, 2, 3].map(|axis| extent(&binder.body.space[axis])),
            stride: down.stride,
            reach: (down.taps - 1) * down.dilation + 1,
            before: down.before,
            output: FIRST_BUFFER + binder.buffers[binder.body.stores[0].slot],
            kernel: match depthwise(binder, packed) {
                Some(kernel) => Box::new(kernel),
                None => Box::new(product(binder, packed)),
            },
        }
    }

    fn line_bytes(&self) -> usize {
        self.shape[2] * self.shape[3] * size_of::<f32>()
    }

    /// The lines that some of its own need, of an input that has `height`.
    fn needs(&self, lines: &Range<usize>, height: usize) -> Range<usize> {
        let clip = |line: usize| line.saturating_sub(self.before).min(height);
        if lines.is_empty() {
            0..0
        } else {
            clip(lines.start * self.stride)..clip((lines.end - 1) * self.stride + self.reach)
        }
    }
}

pub struct Bands {
    stages: Vec<Stage>,
    /// The lines of the last output in one band, and the tasks in one image.
    height: usize,
    parts: usize,
    /// Offsets in the scratch memory: of the lines between the stages, and of a copy of [`Frame::buffers`].
    lines: Vec<usize>,
    buffers: usize,
}

impl Bands {
    pub fn new(stages: Vec<Stage>, threads: usize, buffers: usize, scratch: &mut Reservations) -> Self {
        let between = |height: usize| {
            let backwards = stages.windows(2).rev().scan(height, |lines, pair| {
                *lines = pair[0].shape[1].min((*lines - 1) * pair[1].stride + pair[1].reach);
                Some(*lines * pair[0].line_bytes())
            });
            backwards.collect_vec()
        };
        let [images, lines, ..] = stages[stages.len() - 1].shape;
        let height =
            (2..=lines).take_while(|&height| between(height).iter().sum::<usize>() <= cache()).last().unwrap_or(1);
        Self {
            lines: between(height).into_iter().rev().map(|bytes| scratch.take::<u8>(bytes)).collect(),
            buffers: scratch.take::<*mut u8>(FIRST_BUFFER + buffers),
            parts: if threads == 1 { 1 } else { (2 * threads).div_ceil(images).min(lines) },
            height,
            stages,
        }
    }

    /// # Safety
    /// The first stage must be prepared, and the lines of the last output must exist and be those of no other task.
    unsafe fn task(&self, frame: &Frame, image: usize, lines: Range<usize>) {
        // SAFETY: `new` reserved room for a copy of the list.
        let buffers = unsafe { frame.slice_mut(frame.own(self.buffers), frame.buffers.len()) };
        buffers.copy_from_slice(frame.buffers);
        let last = self.stages.len() - 1;
        // The lines that each stage's memory holds, and those that this band needs there.
        let (mut held, mut needed) = ([const { 0..0 }; LONGEST], [const { 0..0 }; LONGEST]);
        let missing = |held: &Range<usize>, needed: &Range<usize>| needed.start.max(held.end)..needed.end;
        for band in chunks(lines, self.height) {
            needed[last] = band;
            for (number, pair) in self.stages.windows(2).enumerate().rev() {
                needed[number] = pair[1].needs(&missing(&held[number + 1], &needed[number + 1]), pair[0].shape[1]);
            }
            for (number, stage) in self.stages.iter().enumerate().filter(|&(number, _)| !needed[number].is_empty()) {
                let held = &mut held[number];
                let needed = &needed[number];
                let bytes = stage.line_bytes();
                let ([_, height, width, _], new) = (stage.shape, missing(held, needed));
                // SAFETY: the memory has room for the needed lines, which are all that this band writes or reads.
                unsafe {
                    if let Some(memory) = self.lines.get(number).map(|&offset| frame.own::<u8>(offset)) {
                        if needed.start < held.end {
                            frame
                                .slice_mut(memory, held.len() * bytes)
                                .copy_within((needed.start - held.start) * bytes.., 0);
                        }
                        buffers[stage.output] = memory.wrapping_sub((image * height + needed.start) * bytes);
                    }
                    let pixels = (image * height + new.start) * width..(image * height + new.end) * width;
                    stage.kernel.compute(&Frame { buffers, ..*frame }, pixels);
                }
                *held = needed.clone();
            }
        }
    }
}

impl Launch for Bands {
    unsafe fn launch(&self, frame: &Frame) {
        let [images, lines, ..] = self.stages[self.stages.len() - 1].shape;
        // SAFETY: each task has its own lines of the last output, and its own memory for the others.
        unsafe {
            self.stages[0].kernel.prepare(frame);
            frame.tasks(images * self.parts, &|frame, number| {
                self.task(frame, number / self.parts, part(lines, self.parts, number % self.parts));
            });
        }
    }
}
