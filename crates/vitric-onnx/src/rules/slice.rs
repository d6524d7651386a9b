//! Slicing, splitting and padding.

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_build::formulas::pad;
use vitric_ir::{Dim, Result, bail, ensure};

use super::{Maybe, expect_length};
use crate::call::Call;
use crate::sizes::single;

rules! { call;
    "Slice"(x: Tensor, starts: Tensor, ends: Tensor, axes: Maybe, steps: Maybe) => {
        let (starts, ends) = (call.sizes(starts)?, call.sizes(ends)?);
        let steps = steps.map_or(Ok(vec![Dim::ONE; starts.len()]), |steps| call.sizes(steps))?;
        let axes = call.axes(axes, starts.len(), x.rank())?;
        [("starts", &starts), ("ends", &ends), ("steps", &steps)].iter().try_for_each(|(name, list)| expect_length(name, list, axes.len()))?;
        (0..x.rank()).filter(|&axis| axes.has(axis) != 0).try_fold(x, |x, axis| {
            let [start, end, step] = [(&starts, Dim::ZERO), (&ends, x.size(axis)), (&steps, Dim::ONE)];
            slice(call, x, axis, [start, end, step].map(|(values, whole)| axes.value_for(axis, values, &whole)))
        })?
    };
    "Split"(x: Tensor, split: Maybe; axis: i64 = 0, num_outputs: Option<usize>) => {
        let (axis, count) = (x.ranked(1..)?.axis(axis)?, call.node.output.len());
        ensure!(num_outputs.is_none_or(|stated| stated == count), Invalid, "`num_outputs` is not the number of outputs");
        let lengths = match split {
            Some(split) => call.extents(split)?,
            None if num_outputs.is_some() => even_lengths(&x.size(axis), &x.size(axis).div_ceil(count), count),
            None => vec![x.size(axis) / count; count],
        };
        expect_length("split", &lengths, count)?;
        pieces(x, axis, &lengths)
    };
    "Pad"(x: Tensor, pads: Tensor, value: Maybe, axes: Maybe; mode: &str = "constant") => {
        let (pads, axes) = (call.sizes(pads)?, call.axes(axes, x.rank(), x.rank())?);
        expect_length("pads", &pads, 2 * axes.len())?;
        let value = value.filter(|value| value.elements() != 0).map_or(Ok(call.cx.scalar(x.dtype(), 0)), single)?;
        (0..x.rank()).try_fold(x, |x, axis| {
            let amounts = <[_; 2]>::from(pads.split_at(axes.len())).map(|side| axes.value_for(axis, side, &Dim::ZERO));
            padded(x, axis, amounts, mode, value)
        })?
    };
    "CenterCropPad"(x: Tensor, shape: Tensor; axes: Vec<i64>) => {
        let axes = if axes.is_empty() { (0..x.rank()).collect() } else { x.ranked(1..)?.axes(&axes)? };
        let sizes = call.extents(shape)?;
        expect_length("shape", &sizes, axes.len())?;
        axes.into_iter().zip(sizes).fold(x, |x, (axis, size)| {
            let [extra, missing] = [x.size(axis) - &size, &size - x.size(axis)].map(|more| more.greater(&Dim::ZERO));
            x.pad_axis(axis, [&missing / 2, missing.div_ceil(2)], 0).narrow(axis, extra / 2, size)
        })
    };
    "ReverseSequence"(x: Tensor, lengths: Tensor; batch_axis: i64 = 1, time_axis: i64 = 0) => {
        let [batch, time] = x.ranked(2..)?.axes(&[batch_axis, time_axis])?[..] else { bail!(Invalid, "expected two axes") };
        reversed(x, time, lengths.ranked(1..=1)?.along(batch, x.rank()))
    };
}

/// The first `lengths` along an axis in reverse, and the rest as it is.
pub fn reversed<'a>(x: Tensor<'a>, axis: usize, lengths: Tensor<'a>) -> Tensor<'a> {
    let places = x.positions(axis);
    x.take_along(axis, places.unless(places.lt(lengths), -places - 1 + lengths).expand(x.shape()))
}

/// A place that counts from the end if it is negative.
fn from_start(place: &Dim, size: &Dim) -> Dim {
    place + (-place).is_at_least(1) * size
}

fn slice<'a>(call: &Call, x: Tensor<'a>, axis: usize, [start, end, step]: [Dim; 3]) -> Result<Tensor<'a>> {
    let size = x.size(axis);
    x.cx.guard(-step.is_equal(&Dim::ZERO), "the step of a slice is 0", &[]);
    x.cx.status()?;
    // No size reaches the number that stands for "to the end", even if its range cannot show that.
    let is_far = |place: &Dim, sign: i64| place.known().is_some_and(|place| place * sign >= i32::MAX.into());
    let within = |place: &Dim, least: Dim, most: Dim| match () {
        _ if is_far(place, 1) => most,
        _ if is_far(place, -1) => least.lesser(&most),
        _ => from_start(place, &size).greater(&least).lesser(&most),
    };
    // Going backwards, the limits are one less.
    let back = (-&step).is_at_least(1);
    let first = within(&start, Dim::ZERO, &size - &back);
    let distance = (within(&end, -&back, &size - &back) - &first) * (Dim::ONE - back * 2);
    let length = distance.greater(&Dim::ZERO).div_ceil(step.greater(&-&step).greater(&Dim::ONE));
    let length = call.plain(vec![length]).remove(0);
    Ok(match step.size() {
        Some(step) => x.slice(axis, first, step, length),
        None => x.view_axis(axis, &[length], |at| first + &at[0] * step),
    })
}

/// So many lengths that add up to `size`, none greater than `length`.
pub fn even_lengths(size: &Dim, length: &Dim, count: usize) -> Vec<Dim> {
    (0..count).map(|piece| (size - length * piece).lesser(length).greater(&Dim::ZERO)).collect()
}

pub fn pieces<'a>(x: Tensor<'a>, axis: usize, lengths: &[Dim]) -> Vec<Tensor<'a>> {
    x.cx.guard_equal(&lengths.iter().cloned().sum(), &x.size(axis));
    let piece =
        |start: &mut Dim, length: &Dim| Some(x.narrow(axis, std::mem::replace(start, &*start + length), length));
    lengths.iter().scan(Dim::ZERO, piece).collect_vec()
}

fn padded<'a>(x: Tensor<'a>, axis: usize, amounts: [Dim; 2], mode: &str, value: Tensor<'a>) -> Result<Tensor<'a>> {
    if amounts.iter().all(|amount| *amount == 0) {
        return Ok(x);
    }
    if mode == "constant" {
        let padded = pad::constant(x, axis, amounts.each_ref().map(|amount| amount.greater(&Dim::ZERO)), value);
        return Ok(pad::constant(padded, axis, amounts.map(|amount| amount.lesser(&Dim::ZERO)), value));
    }
    let x = pad::constant(x, axis, amounts.each_ref().map(|amount| amount.lesser(&Dim::ZERO)), value);
    let (size, [before, after]) = (x.size(axis), amounts.map(|amount| amount.greater(&Dim::ZERO)));
    x.cx.guard((&size - 1).greater(&-(&before + &after)), "an empty axis cannot be padded with its own elements", &[]);
    let last = &size - 1;
    let is_short = before.greater(&after).at_most(&last);
    let source = |place: Dim| match mode {
        "edge" => place.greater(&Dim::ZERO).lesser(&last),
        "wrap" => place % &size,
        _ => {
            let distance = place.greater(&-&place);
            let phase = if is_short { distance } else { distance % (&last * 2).greater(&Dim::ONE) };
            phase.lesser(&(&last * 2 - &phase))
        }
    };
    ensure!(["edge", "wrap", "reflect"].contains(&mode), Unsupported, "mode = `{mode}`");
    Ok(x.view_axis(axis, &[&size + &before + after], |at| source(&at[0] - before)))
}
