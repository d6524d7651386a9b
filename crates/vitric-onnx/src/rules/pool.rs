//! Pooling.

use itertools::Itertools;
use vitric_build::formulas::arithmetic::power;
use vitric_build::formulas::norm::p_norm;
use vitric_build::formulas::pool::{pool, sliding, winners};
use vitric_build::{At, MAX, Tensor};
use vitric_ir::{Combine, DType, Numeric, Result, ensure};

use super::Maybe;
use super::convolution::Geometry;
use crate::call::{Call, Unused};

rules! { call;
    "MaxPool"(
        x: Tensor; kernel_shape: Vec<usize>, storage_order: bool,
        _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused, _ceil_mode: Unused
    ) => {
        let (padded, window) = Geometry::of(call, kernel_shape)?.over(x, x.dtype().limits().0)?;
        let mut outputs = vec![pool(padded, &window, MAX)];
        if call.wants(1) {
            ensure!(padded.shape() == x.shape(), Unsupported, "indices with `auto_pad` and dynamic sizes");
            let places = winners(x, window.len(), &|x, fill| sliding(x, &window, fill));
            outputs.push(flat_places(x, places, storage_order));
        }
        outputs
    };
    "AveragePool"(
        x: Tensor; kernel_shape: Vec<usize>, count_include_pad: bool,
        _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused, _ceil_mode: Unused
    ) => average(call, x.float(), kernel_shape, count_include_pad)?.cast(x.dtype());
    "LpPool"(
        x: Tensor; kernel_shape: Vec<usize>, p: usize = 2,
        _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused, _ceil_mode: Unused
    ) => {
        let exponent = |value: f64| call.cx.scalar(x.float().dtype(), value);
        let (powers, window) = Geometry::of(call, kernel_shape)?.over(power(x.float().abs(), exponent(p as f64))?, 0)?;
        power(pool(powers, &window, Combine::Sum), exponent((p as f64).recip()))?.cast(x.dtype())
    };
    "GlobalAveragePool"(x: Tensor) => x.float().mean(&image_axes(x)?).cast(x.dtype());
    "GlobalMaxPool"(x: Tensor) => x.reduce(MAX, &image_axes(x)?);
    "GlobalLpPool"(x: Tensor; p: usize = 2) => p_norm(x.float(), p as f64, &image_axes(x)?)?.cast(x.dtype());
    "MaxUnpool"(x: Tensor, places: Tensor, shape: Maybe; kernel_shape: Vec<usize>, _strides: Unused, _pads: Unused) => {
        let window = Geometry::of(call, kernel_shape)?.backwards(x, Vec::new(), &[])?;
        let inferred = x.shape_splicing(2..x.rank(), &window.into_iter().map(|axis| axis.output).collect_vec());
        let shape = shape.map_or(Ok(inferred), |shape| call.extents(shape))?;
        let zeros = call.cx.full(x.dtype(), vec![shape.iter().product()], 0);
        zeros.scatter(x.flatten(), vec![At::Index(places.flatten())], None).reshape(shape)
    };
}

pub fn image_axes(x: Tensor) -> Result<Vec<usize>> {
    Ok((2..x.ranked(2..)?.rank()).collect())
}

/// From places in each image to places in the whole tensor, perhaps with the axes of an image in reverse.
fn flat_places<'a>(x: Tensor<'a>, places: Tensor<'a>, column_major: bool) -> Tensor<'a> {
    let image = &x.shape()[2..];
    let reversed = || {
        let coordinates = places.unravel(image).into_iter().zip(image).rev();
        coordinates.fold(x.cx.scalar(DType::I64, 0), |later, (coordinate, size)| later * size + coordinate)
    };
    (x.positions(0) * &x.size(1) + x.positions(1)) * &image.iter().product()
        + if column_major { reversed() } else { places }
}

/// What lies beyond the padding, where `ceil_mode` adds a window, is never counted.
pub fn average<'a>(call: &Call<'a, '_>, x: Tensor<'a>, taps: Vec<usize>, counts_padding: bool) -> Result<Tensor<'a>> {
    let (cx, geometry) = (call.cx, Geometry::of(call, taps)?);
    let (padded, window) = geometry.over(x, 0)?;
    let is_disputed =
        counts_padding && call.attribute("ceil_mode", None)? && window.iter().any(|axis| axis.dilation > 1);
    ensure!(
        !is_disputed,
        Unsupported,
        "`ceil_mode` with dilation and counted padding, on which ONNX and its runtime disagree"
    );
    let counts = window.iter().enumerate().map(|(own, axis)| {
        let size = x.size(2 + own);
        let [before, after] = geometry.pads(own, &size);
        let (least, limit) =
            if counts_padding { (0.into(), &before + size + after) } else { (before.clone(), before + size) };
        let last = (&axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation;
        if least == 0 && (last + 1).at_most(&limit) {
            return cx.scalar(DType::I64, axis.taps as i64);
        }
        let places =
            cx.iota(&axis.output).unsqueeze(1) * axis.stride as i64 + cx.iota(&axis.taps.into()) * axis.dilation as i64;
        (places.ge(&least) & places.lt(&limit)).cast(DType::I64).sum(&[1]).flatten().along(own, window.len())
    });
    let counts = counts.fold(cx.scalar(DType::I64, 1), |product, count| product * count);
    Ok(pool(padded, &window, Combine::Sum) / call.reader.folded(counts))
}
