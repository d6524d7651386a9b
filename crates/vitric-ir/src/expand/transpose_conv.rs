//! A transposed convolution as a plain one.
//!
//! Outputs that lie a whole number of strides apart, a *phase*, use the same taps. So each phase is a convolution of
//! stride 1 over the undilated input, all phases together are one with more output channels, and a view then
//! interleaves them. No multiplication is spent on zeros between the inputs.

use itertools::{Itertools, izip};

use crate::view::unflatten;
use crate::{Builder, Dim, Op, Product, Result, Value, WindowAxis};

pub fn expand(
    b: &mut Builder,
    x: Value,
    weights: Value,
    window: &[WindowAxis],
    groups: usize,
    product: Product,
) -> Result<Value> {
    let (axes, input, filter) = (window.len(), b.shape(x), b.shape(weights));
    let strides = window.iter().map(|axis| Dim::from(axis.stride)).collect_vec();
    let phases: Dim = strides.iter().product();
    let per_group = &filter[0] / groups;
    let taps = window.iter().map(|axis| ((axis.taps - 1) * axis.dilation + 1).div_ceil(axis.stride)).collect_vec();

    // One more tap on each axis holds the weights' zero, for the places that no real tap reaches.
    let mut padding = vec![[Dim::ZERO, Dim::ZERO]; axes + 2];
    for (amounts, axis, taps) in izip!(&mut padding[1..], window, &taps) {
        amounts[1] = usize::from(taps * axis.stride != axis.taps).into();
    }
    let weights = b.pad(weights, padding, product.zero_points[1])?;
    let mut shape = vec![&filter[0] * &phases];
    shape.extend(taps.iter().map(|&taps| Dim::from(taps)).chain([filter[axes + 1].clone()]));
    let channel_axes = [&[groups.into()], &strides[..], std::slice::from_ref(&per_group)].concat();
    let weights = b.view(weights, shape, |at| {
        let channel = unflatten(at[0].clone(), &channel_axes);
        let spatial = izip!(window, &taps, &channel[1..], &at[1..]).map(|(axis, &taps, phase, tap)| {
            let offset = (Dim::from(taps - 1) - tap) * axis.stride + phase;
            (&offset / axis.dilation + &offset % axis.dilation * axis.taps).lesser(&axis.taps.into())
        });
        [&channel[0] * &per_group + &channel[axes + 1]]
            .into_iter()
            .chain(spatial)
            .chain([at[axes + 1].clone()])
            .collect()
    })?;

    let lengths = window.iter().map(|axis| (&axis.output + axis.before).div_ceil(axis.stride)).collect_vec();
    let plain = izip!(&taps, &lengths).map(|(&taps, length)| WindowAxis {
        taps,
        stride: 1,
        dilation: 1,
        before: taps - 1,
        output: length.clone(),
    });
    let result = b.op(Op::Conv { window: plain.collect(), groups, product }, &[x, weights])?;

    let result = b.reshape(result, [&input[..1], &lengths, &channel_axes].concat())?;
    let interleaved = (0..axes).flat_map(|axis| [1 + axis, axes + 2 + axis]);
    let result = b.transpose(result, [0].into_iter().chain(interleaved).chain([axes + 1, 2 * axes + 2]).collect())?;
    let whole = izip!(&lengths, &strides).map(|(length, stride)| length * stride).collect_vec();
    let mut result = b.reshape(result, [&input[..1], &whole, &filter[..1]].concat())?;
    for (position, axis) in window.iter().enumerate() {
        result = b.slice(result, 1 + position, axis.before.into(), 1, axis.output.clone())?;
    }
    Ok(result)
}
