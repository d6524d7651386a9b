//! Boxes in pictures: non-maximum suppression, and pooling within each. A box is its left, top, right and bottom.

use vitric_ir::{Binary, Combine, DType, Dim, Result};

use super::sample::{Axis, sample_between};
use crate::{At, MAX, Operand, Tensor};

/// The boxes whose clashes with one other fit a word.
const WORD: usize = 32;

/// `[lists, words, WORD, ..]` of bools as `[lists, words, ..]` of bits.
fn packed(bools: Tensor) -> Tensor {
    let bits = bools.cx.scalar(DType::I32, 1).binary(Binary::ShiftLeft, bools.positions(2));
    bits.only(bools, 0).reduce(Combine::Sum, &[2]).squeeze(&[2])
}

/// For lists of boxes in order of merit, `[lists, boxes, 4]`: which of them overlap no earlier survivor by more than the
/// threshold. Each round settles at least one more, and usually nearly all.
pub fn survivors<'a>(boxes: Tensor<'a>, threshold: Tensor<'a>) -> Result<Tensor<'a>> {
    let (cx, count) = (boxes.cx, boxes.size(1));
    let words = [count.div_ceil(WORD), WORD.into()];
    let in_words = |x: Tensor<'a>| x.pad_axis(1, [Dim::ZERO, &words[0] * WORD - &count], 0).split_axis(1, &words);
    let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| boxes.select(2, side));
    // The earlier box runs along the words and their bits, and the later one along the last axis.
    let pair = |x: Tensor<'a>| (in_words(x).unsqueeze(3), x.unsqueeze(1).unsqueeze(1));
    let shared = |start: Tensor<'a>, end: Tensor<'a>| {
        let (starts, ends) = (pair(start), pair(end));
        (ends.0.min(ends.1) - starts.0.max(starts.1)).max(0)
    };
    let (areas, places) = (pair((right - left) * (bottom - top)), pair(left.positions(1)));
    let intersection = shared(left, right) * shared(top, bottom);
    let clashes = packed((intersection / (areas.0 + areas.1 - intersection)).gt(threshold) & places.0.lt(places.1));
    let start = [true, false].map(|value| cx.full(DType::Bool, left.shape(), value));
    let mut round = |state: &[Tensor<'a>]| {
        let is_beaten = (clashes & packed(in_words(state[0])).unsqueeze(2)).ne(0).reduce(MAX, &[1]);
        Ok(vec![!is_beaten.squeeze(&[1]), state[0]])
    };
    Ok(cx.repeat(&start, &|state| state[0].ne(state[1]).reduce_all(MAX), &mut round)?[0])
}

/// How each box is divided.
pub struct Bins {
    /// From a box's coordinates to the image's.
    pub scale: f64,
    /// Down and across.
    pub counts: [Dim; 2],
}

/// How [`roi_align`] gets the value of a bin.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// Along each side of a bin. If it is not positive, there is about one for each pixel.
    pub points: i64,
    /// Whether a pixel's centre is half a pixel from its corner.
    pub is_aligned: bool,
    /// In place of their mean: the greatest of the points' weighted corners, as ONNX has it.
    pub takes_greatest: bool,
}

/// From `[images, C, H, W]`, the image of each box, and the boxes, to `[boxes, C, rows, columns]`.
pub fn roi_align<'a>(
    x: Tensor<'a>,
    images: Tensor<'a>,
    boxes: Tensor<'a>,
    bins: &Bins,
    sampling: Sampling,
) -> Tensor<'a> {
    // The axes are box, the bin's row and column, the point's row and column in it, and channel.
    const RANK: usize = 6;
    let cx = x.cx;
    let shift = if sampling.is_aligned { 0.5 } else { 0.0 };
    let [(rows, row_count), (columns, column_count)] = [0, 1].map(|side| {
        let [start, end] =
            [1 - side, 3 - side].map(|corner| boxes.float().select(1, corner).along(0, RANK) * bins.scale - shift);
        let width = if sampling.is_aligned { end - start } else { (end - start).max(1) } / &bins.counts[side];
        let (count, most) = match sampling.points {
            points @ 1.. => (points.like(width), points.into()),
            _ => (width.ceil(), width.ceil().reduce_all(MAX).max(1).read_size(1, i64::MAX)),
        };
        let point = cx.iota(&most).along(3 + side, RANK).like(width);
        let place = start + width * cx.iota(&bins.counts[side]).along(1 + side, RANK) + (point + 0.5) * width / count;
        ((place, point.lt(count), place.ge(-1) & place.le(&x.size(2 + side))), count.max(1))
    });
    let taps = [(2, rows.0), (3, columns.0)].map(|(axis, place)| Axis::border(x.size(axis)).linear(place));
    let shape = (rows.0 + columns.0).shape_with(RANK - 1, x.size(1));
    let image = At::Index(images.cast(DType::I64).along(0, RANK));
    let join = if sampling.takes_greatest { Tensor::max } else { std::ops::Add::add };
    let around = [vec![image], vec![At::Mapped(Dim::var(RANK - 1, &x.size(1)))]];
    let points = sample_between(x.move_axis(1, 3), around, taps.into(), shape, join).only(rows.2 & columns.2, 0);
    let pooled = match sampling.takes_greatest {
        true => points.only(rows.1 & columns.1, f64::NEG_INFINITY).reduce(MAX, &[3, 4]),
        false => points.only(rows.1 & columns.1, 0).sum(&[3, 4]) / (row_count * column_count),
    };
    pooled.squeeze(&[3, 4]).move_axis(3, 1)
}

/// The greatest pixel in each bin, and 0 for an empty bin. Each of `rois` is the number of its image, and a box.
pub fn roi_pool<'a>(x: Tensor<'a>, rois: Tensor<'a>, bins: &Bins) -> Tensor<'a> {
    // The axes are as in `roi_align`.
    const RANK: usize = 6;
    let cx = x.cx;
    let column = |column: usize| rois.float().select(1, column).along(0, RANK);
    let [(rows, in_rows), (columns, in_columns)] = [0, 1].map(|side| {
        let [start, end] = [2 - side, 4 - side].map(|corner| {
            let scaled = column(corner) * bins.scale;
            scaled.trunc() + ((scaled - scaled.trunc()) * 2).trunc()
        });
        let (size, width) = (x.size(2 + side), (end - start + 1).max(1) / &bins.counts[side]);
        let bin = cx.iota(&bins.counts[side]).along(1 + side, RANK).like(width);
        let [first, after] =
            [(bin * width).floor(), ((bin + 1) * width).ceil()].map(|it| (it + start).max(0).min(&size));
        let most = (after - first).reduce_all(MAX).max(1).read_size(1, i64::MAX);
        let place = first + cx.iota(&most).along(3 + side, RANK);
        (place.only(place.lt(after), 0).cast(DType::I32), place.lt(after))
    });
    let shape = (rows + columns).shape_with(RANK - 1, x.size(1));
    let channel = At::Mapped(Dim::var(RANK - 1, &x.size(1)));
    let places = vec![At::Index(column(0).cast(DType::I64)), At::Index(rows), At::Index(columns), channel];
    let pixels = x.move_axis(1, 3).gather(shape, places).float();
    let inside = in_rows & in_columns;
    let greatest = pixels.only(inside, f64::NEG_INFINITY).reduce(Combine::Max(vitric_ir::Nan::Ignore), &[3, 4]);
    greatest.only(inside.reduce(MAX, &[3, 4]), 0).squeeze(&[3, 4]).move_axis(3, 1)
}
