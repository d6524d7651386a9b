//! Depthwise convolutions and pooling: each invocation slides over a few neighbouring channels of one pixel.

use itertools::{Itertools, iproduct, izip};
use vitric_ir::{Combine, DType, Dim, Result};
use vitric_plan::{Conv, Image};

use super::map::each_run;
use crate::builder::{Val, Var, for_count};
use crate::context::Context;
use crate::evaluate::lanes_for;
use crate::storage::{Fetched, Place, locate};
use crate::{Shader, Source, math};

/// Up to this many taps are unrolled, so that their loads are in flight together. With more, a compiler runs out of
/// registers and waits for each load in turn, so it is kept from unrolling them.
const UNROLLED: usize = 25;

/// The element of `image` that a tap meets, for the output pixel `[n, y, x]`. Padding is not valid.
pub fn pixel(cx: &Context, image: &Image, output: &[Dim], tap: &[Dim], channel: &Dim) -> Place {
    let [y, x] = [0, 1].map(|axis| image.window[axis].position(&output[axis + 1], &tap[axis]));
    let valid = cx.inside(&y, &image.size[0]) & cx.inside(&x, &image.size[1]);
    Place { index: locate(&image.pixels, &[output[0].clone(), y, x, channel.clone()]), valid }
}

/// Runs `body` for all of `0..taps` at once, or in a loop for each alone.
fn over_taps(cx: &Context, taps: usize, unroll: bool, body: &dyn Fn(Vec<Dim>)) {
    if unroll {
        body((0..taps).map(Dim::from).collect());
    } else {
        for_count(taps, false, |tap| body(vec![cx.variable(tap, taps)]));
    }
}

/// A shader whose sums begin at `start`. For each tap, `prepare` is given the tap and the channels, and `add` what
/// that made, the pixels there and the sums so far.
fn slide<T>(
    source: Source,
    image: &Image,
    start: impl Fn() -> Val,
    prepare: impl Fn(&Context, &[Dim], &[Dim]) -> T,
    add: impl Fn(T, Fetched, Vec<Val>) -> Vec<Val>,
) -> Result<Shader> {
    let [rows, columns] = [0, 1].map(|axis| image.window[axis].taps);
    let unrolled = if source.hardware.software { 3 } else { UNROLLED };
    each_run(source, lanes_for(&image.channels.into()), |cx, points| {
        let channels = points.iter().map(|point| point[3].clone()).collect_vec();
        cx.at(points.clone()).prefetch();
        let sums = points.iter().map(|_| Var::new(start())).collect_vec();
        let read = || sums.iter().map(|sum| sum.get()).collect_vec();
        let fetch = |tap: [Dim; 2]| {
            let places = channels.iter().map(|channel| pixel(cx, image, &points[0], &tap, channel)).collect_vec();
            (prepare(cx, &tap, &channels), cx.storage(image.pixels.slot).fetch(&places))
        };
        over_taps(cx, rows, rows * columns <= unrolled, &|some_rows| {
            over_taps(cx, columns, columns <= unrolled, &|some_columns| {
                let taps = iproduct!(some_rows.clone(), some_columns).map(|tap| fetch(tap.into())).collect_vec();
                let added = taps.into_iter().fold(read(), |sums, (prepared, pixels)| add(prepared, pixels, sums));
                sums.iter().zip(added).for_each(|(sum, next)| sum.set(next));
            });
        });
        cx.at(points).with(read()).store();
    })
}

pub fn pool(source: Source, image: &Image, combine: Combine) -> Result<Shader> {
    let start = || math::constant(combine.identity(DType::F32), DType::F32);
    slide(
        source,
        image,
        start,
        |_, _, _| (),
        |(), pixels, sums| {
            let add = |((value, valid), sum): ((Val, Val), Val)| {
                valid.select(math::binary(combine.binary(), sum, value), sum)
            };
            pixels.unpack().zip(sums).map(add).collect()
        },
    )
}

pub fn depthwise(source: Source, conv: &Conv) -> Result<Shader> {
    let Conv { image, weights, zero_points, .. } = conv;
    let shape = [image.channels, image.window[0].taps, image.window[1].taps, 1].map(Dim::from);
    let start = || math::register(source.body.slots[weights.slot]).zero();
    let fetch_weights = |cx: &Context, tap: &[Dim], channels: &[Dim]| {
        let (storage, view) = match cx.packed(weights, &shape, &[1, 2, 3, 0], 1) {
            Some((storage, view, _)) => (storage, view),
            None => (cx.storage(weights.slot), weights.clone()),
        };
        let place = |channel: &Dim| locate(&view, &[channel.clone(), tap[0].clone(), tap[1].clone()]).into();
        storage.fetch(&channels.iter().map(place).collect_vec())
    };
    slide(source, image, start, fetch_weights, |weights, pixels, sums| {
        let centred =
            |value: Val, operand: usize| if value.ty.is_float() { value } else { value - zero_points[operand] };
        // Padding is a factor of 0. Choosing between sums instead would let a compiler put each load behind a branch.
        let add = |((value, valid), weight, sum): ((Val, Val), Val, Val)| {
            valid.select(centred(value, 0), 0).mul_add(centred(weight, 1), sum)
        };
        izip!(pixels.unpack(), weights.unpack().map(|(weight, _)| weight), sums).map(add).collect()
    })
}
