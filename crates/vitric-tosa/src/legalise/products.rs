//! Matrix products and convolutions.

use itertools::Itertools;
use vitric_ir::{Combine, DType};

use super::emit::{Val, ints};
use crate::module::Setting;
use crate::table::Operator;

/// A [`vitric_ir::WindowAxis`] whose size is fixed.
#[derive(Clone, Copy)]
pub struct Window {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub output: usize,
}

/// An operand of a product, with its zero point.
#[derive(Clone)]
pub struct Factor<'e> {
    pub values: Val<'e>,
    pub zero: i64,
}

impl<'e> Factor<'e> {
    /// `dtype` is that in the graph. Unsigned bytes are moved into the range of `i8`, and their zero point with them.
    pub fn new(values: Val<'e>, dtype: DType, zero: i64) -> Self {
        match dtype {
            DType::U8 => Self { values: values.widened().minus(128.0).cast(DType::I8), zero: zero - 128 },
            _ => Self { values, zero },
        }
    }

    /// Whether TOSA's products take it.
    pub fn is_native(&self) -> bool {
        self.values.dtype.is_float() || (self.values.dtype == DType::I8 && i8::try_from(self.zero).is_ok())
    }

    fn zero_point(&self) -> Val<'e> {
        self.values.e.number(self.values.dtype, self.zero)
    }

    fn centred(&self) -> Val<'e> {
        if self.zero == 0 { self.values.widened() } else { self.values.widened().minus(self.zero as f64) }
    }

    /// The dtype that TOSA sums its products in.
    pub fn accumulator(&self) -> DType {
        if self.values.dtype.is_float() { DType::F32 } else { DType::I32 }
    }

    fn map(&self, change: impl FnOnce(&Val<'e>) -> Val<'e>) -> Self {
        Self { values: change(&self.values), zero: self.zero }
    }
}

/// The result is `f32` or `i32`.
pub fn mat_mul<'e>(a: &Factor<'e>, b: &Factor<'e>, shape: &[usize]) -> Val<'e> {
    let (batch, depth, columns) = (&shape[..shape.len() - 2], a.values.shape[shape.len() - 1], shape[shape.len() - 1]);
    // One matrix on the right serves all of the left as further rows.
    let shared = b.values.len() == depth * columns;
    let count = if shared { 1 } else { batch.iter().product() };
    let rows = shape.iter().product::<usize>() / count / columns;
    let stacked = |x: &Val<'e>, rows, columns| {
        let x = if shared { x.clone() } else { x.expand(&[batch, &x.shape[batch.len()..]].concat()) };
        (if x.dtype.is_float() { x.computable() } else { x }).reshape(&[count, rows, columns])
    };
    let (a, b) = (a.map(|a| stacked(a, rows, depth)), b.map(|b| stacked(b, depth, columns)));
    if !a.is_native() || !b.is_native() {
        let products =
            a.centred().reshape(&[count, rows, depth, 1]).times(&b.centred().reshape(&[count, 1, depth, columns]));
        return products.reduce(Combine::Sum, 2).reshape(shape);
    }
    let inputs = [&a.values, &b.values, &a.zero_point(), &b.zero_point()];
    a.values.e.op(Operator::MatMul, &inputs, &[], a.accumulator(), &[count, rows, columns]).reshape(shape)
}

impl<'e> Val<'e> {
    /// TOSA's windows must end exactly at the end of the padding. This cuts off what no window reaches, and gives the
    /// padding before and after each axis.
    pub fn fitted(&self, windows: &[Window]) -> (Self, Vec<usize>) {
        let (mut x, mut pads) = (self.clone(), Vec::new());
        for (window, axis) in windows.iter().zip(1..) {
            let reach = (window.output - 1) * window.stride + (window.taps - 1) * window.dilation + 1;
            let reach = reach.saturating_sub(window.before);
            x = x.slice(axis, 0, reach.min(x.shape[axis]));
            pads.extend([window.before, reach - x.shape[axis]]);
        }
        (x, pads)
    }
}

/// `bias` has an element for each filter, and the dtype of the result.
pub fn convolution<'e>(
    x: &Factor<'e>,
    weights: &Factor<'e>,
    bias: &Val<'e>,
    windows: &[Window],
    groups: usize,
) -> Val<'e> {
    let (last, filters) = (windows.len() + 1, bias.len());
    let shape = [&x.values.shape[..1], &windows.iter().map(|window| window.output).collect_vec(), &[filters]].concat();
    if windows.len() < 2 {
        let row = Window { taps: 1, stride: 1, dilation: 1, before: 0, output: 1 };
        let [x, weights] =
            [x, weights].map(|factor| factor.map(|x| x.reshape(&[&[x.shape[0], 1], &x.shape[1..]].concat())));
        return convolution(&x, &weights, bias, &[&[row], windows].concat(), groups).reshape(&shape);
    }
    let (depth, per_group) = (weights.values.shape[last], filters / groups);
    let (operator, weights) = match windows {
        [_, _] if groups == 1 => (Operator::Conv2d, weights.clone()),
        _ if groups == 1 => (Operator::Conv3d, weights.clone()),
        [rows, columns] if depth == 1 => {
            let taps_first =
                |w: &Val<'e>| w.transpose(&[1, 2, 0, 3]).reshape(&[rows.taps, columns.taps, groups, per_group]);
            (Operator::DepthwiseConv2d, weights.map(taps_first))
        }
        _ => {
            let group = |group: usize| {
                let own = |x: &Val<'e>| x.slice(0, group * per_group, per_group);
                convolution(&x.map(|x| x.slice(last, group * depth, depth)), &weights.map(own), &own(bias), windows, 1)
            };
            return Val::concat(&(0..groups).map(group).collect_vec(), last);
        }
    };
    let (input, pads) = x.values.fitted(windows);
    let (strides, dilations): (Vec<_>, Vec<_>) = windows.iter().map(|window| (window.stride, window.dilation)).unzip();
    let accumulator = ("acc_type", Setting::Type(x.accumulator()));
    let settings = [("pad", ints(pads)), ("stride", ints(strides)), ("dilation", ints(dilations)), accumulator];
    input.e.op(
        operator,
        &[&input, &weights.values, bias, &x.zero_point(), &weights.zero_point()],
        &settings,
        bias.dtype,
        &shape,
    )
}
