//! The operators that combine or order the elements along some axes.

use std::cmp::Ordering;

use vitric_ir::{Combine, Compare, Nan, Result, Scalar, Tensor, WindowAxis, ensure};

use crate::element::compare;
use crate::grid;
use crate::product::Windows;
use crate::step::{Step, floats};

fn is_nan(x: Scalar) -> bool {
    x.float().is_nan()
}

/// NaN is the greatest value, and equal to itself.
fn order(a: Scalar, b: Scalar) -> Ordering {
    let greater = |a, b| compare(Compare::Greater, a, b) || (is_nan(a) && !is_nan(b));
    greater(a, b).cmp(&greater(b, a))
}

impl Step<'_> {
    pub fn reduce(&self, x: &Tensor, combine: Combine) -> Result<Tensor> {
        if combine == Combine::Sum && self.dtype.is_float() {
            return self.compensated_sum(x);
        }
        let mut totals = vec![combine.identity(self.dtype); self.elements()];
        for (value, total) in x.iter().zip(grid::broadcast(&self.shape, x.shape())) {
            totals[total] = self.binary(combine.binary(), totals[total], value)?;
        }
        self.fill(|position| Ok(totals[position]))
    }

    /// Neumaier's sum: what each addition loses is summed apart, and added back in the end.
    fn compensated_sum(&self, x: &Tensor) -> Result<Tensor> {
        let mut totals = vec![(0.0, 0.0); self.elements()];
        for (value, position) in floats(x).into_iter().zip(grid::broadcast(&self.shape, x.shape())) {
            let (sum, lost): &mut (f64, f64) = &mut totals[position];
            let (larger, smaller) = if sum.abs() >= value.abs() { (*sum, value) } else { (value, *sum) };
            *sum += value;
            *lost += (larger - *sum) + smaller;
        }
        self.fill(|position| {
            let (sum, lost) = totals[position];
            Ok(if sum.is_finite() { sum + lost } else { sum }.into())
        })
    }

    pub fn segments(&self, rows: &Tensor, bounds: &Tensor, combine: Combine) -> Result<Tensor> {
        let (length, columns) = (rows.shape()[0], self.shape[1]);
        let bound = |segment: usize| bounds.get(segment).int().clamp(0, length as i64) as usize;
        let one = Step { shape: vec![1], ..*self };
        self.fill(|position| {
            let (segment, column) = (position / columns, position % columns);
            let count = bound(segment + 1).saturating_sub(bound(segment));
            let own =
                Tensor::from_fn(self.dtype, vec![count], |row| rows.get((bound(segment) + row) * columns + column));
            Ok(one.reduce(&own, combine)?.get(0))
        })
    }

    pub fn arg_reduce(&self, x: &Tensor, axis: usize, greatest: bool, nan: Nan) -> Result<Tensor> {
        ensure!(!x.is_empty(), Argument, "{}: an empty axis has no greatest or least element", self.origin);
        let beats = |a: Scalar, b: Scalar| match (is_nan(a), is_nan(b)) {
            (false, false) => order(a, b) == if greatest { Ordering::Greater } else { Ordering::Less },
            (true, true) => false,
            (a_is_nan, _) => a_is_nan == (nan == Nan::Propagate),
        };
        let best = |line: Vec<usize>| {
            (0..line.len()).fold(0, |best, at| if beats(x.get(line[at]), x.get(line[best])) { at } else { best })
        };
        let found: Vec<usize> = grid::lines(x.shape(), axis).map(best).collect();
        self.fill(|position| Ok(Scalar::Int(found[position] as i64)))
    }

    /// The result in which `change` has been applied to each line of `x` along `axis`.
    pub fn along(&self, x: &Tensor, axis: usize, change: &dyn Fn(&mut [Scalar]) -> Result<()>) -> Result<Tensor> {
        let mut values: Vec<Scalar> = x.iter().collect();
        for positions in grid::lines(x.shape(), axis) {
            let mut line: Vec<Scalar> = positions.iter().map(|&position| values[position]).collect();
            change(&mut line)?;
            positions.into_iter().zip(line).for_each(|(position, value)| values[position] = value);
        }
        self.fill(|position| Ok(values[position]))
    }

    pub fn scan(&self, x: &Tensor, combine: Combine, axis: usize) -> Result<Tensor> {
        self.along(x, axis, &|line| {
            for at in 1..line.len() {
                line[at] = self.binary(combine.binary(), line[at - 1], line[at])?;
            }
            Ok(())
        })
    }

    pub fn arg_sort(&self, x: &Tensor, axis: usize, descending: bool) -> Result<Tensor> {
        self.along(x, axis, &|line| {
            let mut sorted: Vec<usize> = (0..line.len()).collect();
            sorted.sort_by(|&a, &b| if descending { order(line[b], line[a]) } else { order(line[a], line[b]) });
            line.iter_mut().zip(sorted).for_each(|(slot, at)| *slot = Scalar::Int(at as i64));
            Ok(())
        })
    }

    pub fn pool(&self, x: &Tensor, window: &[WindowAxis], combine: Combine) -> Result<Tensor> {
        let channels = self.shape[window.len() + 1];
        let mut windows = Windows::new(window, x.shape(), &self.shape, false);
        self.fill(|position| {
            let taps = windows.at(position / channels).iter();
            let mut values = taps.map(|tap| x.get(tap.pixel * channels + position % channels));
            values.try_fold(combine.identity(self.dtype), |total, value| self.binary(combine.binary(), total, value))
        })
    }
}
