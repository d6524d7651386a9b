//! Reductions, scans, sorting and pools.

use itertools::Itertools;
use vitric_ir::{Combine, DType, Nan, Tensor};

use super::arithmetic::nan_setting;
use super::emit::{Val, ints};
use super::moves::{axis_setting, with};
use super::products::Window;
use crate::module::Setting;
use crate::table::Operator;

impl<'e> Val<'e> {
    /// In the dtype that partial results are kept in.
    pub fn combinable(&self, combine: Combine) -> Self {
        match combine {
            Combine::Max(_) | Combine::Min(_) if self.dtype == DType::Bool => self.clone(),
            Combine::Max(_) | Combine::Min(_) => self.computable(),
            Combine::Sum | Combine::Product => self.widened(),
        }
    }

    pub fn joined(&self, combine: Combine, other: &Self) -> Self {
        self.binary(combine.binary(), other, self.dtype)
    }

    pub fn reduce(&self, combine: Combine, axis: usize) -> Self {
        let (x, length) = (self.combinable(combine), self.shape[axis]);
        let (operator, settings) = match (combine, x.dtype) {
            _ if length == 1 => return x,
            // There is no product of integers, so the two halves are multiplied until one element is left.
            (Combine::Product, DType::I32) => {
                let (x, half) = (x.pad(axis, [0, length % 2], 1.into()), length.div_ceil(2));
                return x.slice(axis, 0, half).times(&x.slice(axis, half, half)).reduce(combine, axis);
            }
            (Combine::Product, _) => (Operator::ReduceProduct, None),
            (Combine::Sum, _) => (Operator::ReduceSum, None),
            (Combine::Max(_), DType::Bool) => (Operator::ReduceAny, None),
            (Combine::Min(_), DType::Bool) => (Operator::ReduceAll, None),
            (Combine::Max(nan), _) => (Operator::ReduceMax, Some(nan_setting(nan))),
            (Combine::Min(nan), _) => (Operator::ReduceMin, Some(nan_setting(nan))),
        };
        x.along(axis, |x, axis| {
            let settings = settings.into_iter().chain([axis_setting(axis)]).collect_vec();
            x.e.op(operator, &[x], &settings, x.dtype, &with(&x.shape, axis, 1))
        })
    }

    pub fn arg_reduce(&self, axis: usize, greatest: bool, nan: Nan) -> Self {
        let x = match self.dtype {
            dtype if dtype.is_float() && !greatest => self.computable().negated(),
            dtype if dtype.is_float() || (dtype == DType::I8 && greatest) => self.clone(),
            // ARGMAX takes neither `i32` nor bools, but it finds the first element that equals the extreme one.
            _ => {
                let (x, extreme) = (self.widened(), if greatest { Combine::Max(nan) } else { Combine::Min(nan) });
                x.equals(&x.reduce(extreme, axis)).cast(DType::I8)
            }
        };
        x.along(axis, |x, axis| {
            let (settings, rest) = ([axis_setting(axis), nan_setting(nan)], [&x.shape[..axis], &x.shape[axis + 1..]]);
            x.e.op(Operator::ArgMax, &[x], &settings, DType::I32, &rest.concat()).reshape(&with(&x.shape, axis, 1))
        })
    }

    /// Each step doubles how many elements every result covers.
    pub fn scan(&self, combine: Combine, axis: usize) -> Self {
        let (x, length) = (self.combinable(combine), self.shape[axis]);
        let distances = (0..usize::BITS).map(|step| 1 << step).take_while(|&distance| distance < length);
        distances.fold(x, |x, distance| {
            x.slice(axis, 0, length - distance).pad(axis, [distance, 0], combine.identity(x.dtype)).joined(combine, &x)
        })
    }

    /// 0, 1, 2 and so on, in the given shape.
    pub fn counting(&self, shape: &[usize]) -> Self {
        self.e.constant(Tensor::from_fn(DType::I32, shape.to_vec(), |position| (position as i64).into()))
    }

    /// The place of each element is the number of those that come before it, so every pair is compared.
    pub fn arg_sort(&self, axis: usize, descending: bool) -> Self {
        let lines = self.computable().around(axis).transpose(&[0, 2, 1]);
        let (count, length) = (lines.shape[0] * lines.shape[1], lines.shape[2]);
        let (own, other) = (lines.reshape(&[count, length, 1]), lines.reshape(&[count, 1, length]));
        let exceeds = |a: &Self, b: &Self| match a.dtype.is_float() {
            // This also holds where only `a` is NaN.
            true => b.at_least(a).not().and(&b.equals(b)),
            false => a.above(b),
        };
        let (later, sooner) = (exceeds(&own, &other), exceeds(&other, &own));
        let (later, sooner) = if descending { (sooner, later) } else { (later, sooner) };
        let positions = self.counting(&[length, 1]);
        let follows = later.or(&sooner.not().and(&positions.above(&self.counting(&[length]))));
        let places = follows.cast(DType::I32).reduce(Combine::Sum, 2).reshape(&[count, length]);
        let positions = positions.expand(&own.shape);
        let sorted = self.e.op(Operator::Scatter, &[&positions, &places, &positions], &[], DType::I32, &own.shape);
        sorted.reshape(&lines.shape).transpose(&[0, 2, 1]).reshape(&self.shape)
    }

    pub fn pool(&self, windows: &[Window], combine: Combine) -> Self {
        let dense = windows.len() == 2 && windows.iter().all(|window| window.dilation == 1);
        let shape = [&self.shape[..1], &windows.iter().map(|w| w.output).collect_vec(), &self.shape[self.rank() - 1..]]
            .concat();
        let pool = |operator, x: &Self, pads: Vec<usize>, more: &[&Self], last| {
            let (kernel, stride) = (windows.iter().map(|w| w.taps), windows.iter().map(|w| w.stride));
            let settings = [("kernel", ints(kernel)), ("stride", ints(stride)), ("pad", ints(pads)), last];
            self.e.op(operator, &[&[x], more].concat(), &settings, x.dtype, &shape)
        };
        match combine {
            Combine::Max(nan) if dense && (self.dtype.is_float() || self.dtype == DType::I8) => {
                let (x, pads) = self.fitted(windows);
                if pads.iter().enumerate().all(|(side, &pad)| pad < windows[side / 2].taps) {
                    return pool(Operator::MaxPool2d, &x, pads, &[], nan_setting(nan));
                }
            }
            // AVG_POOL2D would not count its own padding.
            Combine::Sum if dense && self.dtype.is_float() => {
                let ((x, pads), zero) = (self.widened().fitted(windows), self.e.number(DType::F32, 0));
                let x = x.pad(1, [pads[0], pads[1]], 0.into()).pad(2, [pads[2], pads[3]], 0.into());
                let mean =
                    pool(Operator::AvgPool2d, &x, vec![0; 4], &[&zero, &zero], ("acc_type", Setting::Type(DType::F32)));
                return mean.times((windows[0].taps * windows[1].taps) as f64);
            }
            _ => {}
        }
        let (x, pads) = self.combinable(combine).fitted(windows);
        windows.iter().zip(1..).fold(x, |x, (window, axis)| {
            let x = x.pad(axis, [pads[2 * axis - 2], pads[2 * axis - 1]], combine.identity(x.dtype));
            let tap = |tap: usize| x.strided(axis, tap * window.dilation, window.stride, window.output);
            (1..window.taps).fold(tap(0), |total, next| total.joined(combine, &tap(next)))
        })
    }
}
