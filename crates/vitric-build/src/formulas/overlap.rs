//! Adds up windows where they overlap, as `fold` and the inverse short-time transform do. Each element gathers from the
//! few windows that cover it, so nothing is scattered.

use vitric_ir::{Dim, WindowAxis};

use crate::Tensor;

/// Up to so many terms are written out, which lets them fuse with what follows.
const FEW: usize = 4;

/// Takes the axis of the windows and that of their taps, and leaves one of `length` in place of the first.
pub fn overlap_add<'a>(x: Tensor<'a>, [windows, taps]: [usize; 2], window: &WindowAxis, length: &Dim) -> Tensor<'a> {
    let cx = x.cx;
    let WindowAxis { stride, dilation, before, .. } = *window;
    // A term is one of the windows that may cover an element or, with dilation, one of the taps.
    let terms = if dilation == 1 { window.taps.div_ceil(stride) } else { window.taps };
    let mut shape = x.shape_with(windows, length);
    shape[taps] = terms.into();
    if x.size(windows) == 0 {
        return cx.full(x.dtype(), shape, 0).sum(&[taps]).squeeze(&[taps]);
    }
    let terms_from = |first: usize, count: usize| {
        let mut shape = shape.clone();
        shape[taps] = count.into();
        let values = x.view(shape, |at| {
            let (place, term) = (&at[windows] + before, if count == 1 { first.into() } else { &at[taps] + first });
            let (number, tap) = match dilation {
                1 => (&place / stride - &term, &place % stride + term * stride),
                _ => ((place - &term * dilation) / stride, term),
            };
            let mut source = at.to_vec();
            source[windows] = number.lesser(&(x.size(windows) - 1)).greater(&Dim::ZERO);
            source[taps] = tap.lesser(&(window.taps - 1).into());
            source
        });
        let [stride, dilation] = [stride, dilation].map(|step| step as i64);
        let (place, term) = (values.positions(windows) + before as i64, values.positions(taps) + first as i64);
        let tap = if dilation == 1 { place % stride + term * stride } else { term };
        let start = place - tap * dilation;
        let covers =
            start.ge(0) & start.lt(&(x.size(windows) * stride)) & (start % stride).eq(0) & tap.lt(window.taps as i64);
        values.only(covers, 0)
    };
    let written_out = || (1..terms).fold(terms_from(0, 1), |sum, term| sum + terms_from(term, 1));
    if terms <= FEW { written_out() } else { terms_from(0, terms).sum(&[taps]) }.squeeze(&[taps])
}

/// From `[.., C * taps, windows]` to `[.., C, image..]`.
pub fn columns_to_image<'a>(x: Tensor<'a>, window: &[WindowAxis], image: &[Dim]) -> Tensor<'a> {
    let (channel, axes) = (x.rank() - 2, window.len());
    let taps = window.iter().map(|axis| Dim::from(axis.taps));
    let channels = x.size(channel) / taps.clone().product::<Dim>();
    let sizes: Vec<Dim> =
        [channels].into_iter().chain(taps).chain(window.iter().map(|axis| axis.output.clone())).collect();
    let split = x.reshape(x.shape_splicing(channel..channel + 2, &sizes));
    // Each step removes the first axis of taps that is left, so its windows are always as far behind it.
    window
        .iter()
        .zip(image)
        .fold(split, |x, (axis, size)| overlap_add(x, [channel + 1 + axes, channel + 1], axis, size))
}
