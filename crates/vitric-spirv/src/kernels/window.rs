//! Depthwise convolutions and pooling: each invocation slides over a few neighbouring channels of one pixel.

use itertools::{Itertools, izip};
use vitric_ir::{Combine, DType, Dim, Result};
use vitric_plan::{Conv, Image};

use super::map::each_run;
use crate::builder::{Val, Var};
use crate::context::Context;
use crate::evaluate::lanes_for;
use crate::storage::{Fetched, Place, locate};
use crate::{Shader, Source, math};

/// Up to this many taps are unrolled, so that their loads are in flight together.
const UNROLLED: usize = 25;

/// The element of `image` that a tap meets, for the output pixel `[n, y, x]`. Padding is not valid.
pub fn pixel(cx: &Context, image: &Image, output: &[Dim], tap: &[Dim], channel: &Dim) -> Place {
    let [y, x] = [0, 1].map(|axis| image.window[axis].position(&output[axis + 1], &tap[axis]));
    let valid = cx.inside(&y, &image.size[0]) & cx.inside(&x, &image.size[1]);
    Place { index: locate(&image.pixels, &[output[0].clone(), y, x, channel.clone()]), valid }
}

/// Runs `body` for `0..taps`.
fn over_taps(cx: &Context, taps: usize, unroll: bool, body: &dyn Fn(Dim)) {
    if unroll { (0..taps).for_each(|tap| body(tap.into())) } else { cx.for_range(&Dim::ZERO, &taps.into(), 1, body) }
}

/// A shader whose sums begin at `start`, and take in each tap by `add`: given the tap, the channels, the pixels
/// there and the sums so far.
fn slide(
    source: Source,
    image: &Image,
    start: impl Fn() -> Val,
    add: impl Fn(&Context, &[Dim], &[Dim], Fetched, Vec<Val>) -> Vec<Val>,
) -> Result<Shader> {
    let [rows, columns] = [0, 1].map(|axis| image.window[axis].taps);
    each_run(source, lanes_for(&image.channels.into()), |cx, points| {
        let channels = points.iter().map(|point| point[3].clone()).collect_vec();
        cx.at(points.clone()).prefetch();
        let sums = points.iter().map(|_| Var::new(start())).collect_vec();
        let read = || sums.iter().map(|sum| sum.get()).collect_vec();
        over_taps(cx, rows, rows * columns <= UNROLLED, &|row| {
            over_taps(cx, columns, columns <= UNROLLED, &|column| {
                let tap = [row.clone(), column];
                let places = channels.iter().map(|channel| pixel(cx, image, &points[0], &tap, channel)).collect_vec();
                let pixels = cx.storage(image.pixels.slot).fetch(&places);
                sums.iter().zip(add(cx, &tap, &channels, pixels, read())).for_each(|(sum, next)| sum.set(next));
            });
        });
        cx.at(points).with(read()).store();
    })
}

pub fn pool(source: Source, image: &Image, combine: Combine) -> Result<Shader> {
    let start = || math::constant(combine.identity(DType::F32), DType::F32);
    slide(source, image, start, |_, _, _, pixels, sums| {
        let add =
            |((value, valid), sum): ((Val, Val), Val)| valid.select(math::binary(combine.binary(), sum, value), sum);
        pixels.unpack().zip(sums).map(add).collect()
    })
}

pub fn depthwise(source: Source, conv: &Conv) -> Result<Shader> {
    let Conv { image, weights, zero_points, .. } = conv;
    let shape = [image.channels, image.window[0].taps, image.window[1].taps, 1].map(Dim::from);
    let start = || math::register(source.body.slots[weights.slot]).zero();
    slide(source, image, start, |cx, tap, channels, pixels, sums| {
        let (storage, view) = match cx.packed(weights, &shape, &[1, 2, 3, 0], 1) {
            Some((storage, view, _)) => (storage, view),
            None => (cx.storage(weights.slot), weights.clone()),
        };
        let weights =
            storage.load(channels.iter().map(|at| locate(&view, &[at.clone(), tap[0].clone(), tap[1].clone()])));
        let centred =
            |value: Val, operand: usize| if value.ty.is_float() { value } else { value - zero_points[operand] };
        // Padding is a factor of 0. Choosing between sums instead would let a compiler put each load behind a branch.
        let add = |((value, valid), weight, sum): ((Val, Val), Val, Val)| {
            valid.select(centred(value, 0), 0).mul_add(centred(weight, 1), sum)
        };
        izip!(pixels.unpack(), weights, sums).map(add).collect()
    })
}
