//! The float arithmetic between integers and their next quantisation, as one RESCALE.

use itertools::Itertools;
use vitric_ir::{Binary, DType, Nan, Node, Op, Scalar, Tensor, Unary, Value};

use super::Legaliser;
use super::emit::{MAX_RANK, Val};
use crate::module::Setting;
use crate::table::Operator;

/// Takes the sums of each channel to `round(sums * scale + offset)`, bounds them, and adds a zero point.
pub struct Requantiser {
    /// The values that it stands for, in order.
    pub chain: Vec<Value>,
    scales: Vec<f64>,
    offsets: Vec<f64>,
    bounds: [f64; 2],
    zero: f64,
}

impl Requantiser {
    /// Follows one more step, unless a RESCALE cannot.
    fn follow(&mut self, function: Binary, numbers: &[f64]) -> Option<()> {
        let same = numbers.iter().all_equal_value().ok().copied();
        let unbounded = self.bounds.iter().all(|bound| bound.is_infinite());
        let channels = self.scales.iter_mut().zip(&mut self.offsets).zip(numbers);
        match function {
            Binary::Max(_) => self.bounds = [self.bounds[0].max(same?), self.bounds[1].max(same?)],
            Binary::Min(_) => self.bounds = [self.bounds[0].min(same?), self.bounds[1].min(same?)],
            Binary::Add if unbounded => channels.for_each(|((_, offset), number)| *offset += number),
            Binary::Sub if unbounded => channels.for_each(|((_, offset), number)| *offset -= number),
            Binary::Mul if numbers.iter().all(|&number| number > 0.0) && (unbounded || same.is_some()) => {
                channels.for_each(|((scale, offset), number)| (*scale, *offset) = (*scale * number, *offset * number));
                self.bounds = self.bounds.map(|bound| bound * numbers[0]);
            }
            _ => return None,
        }
        Some(())
    }

    fn per_channel<'e>(&self, like: &Val<'e>, dtype: DType, element: impl Fn(f64, f64) -> f64) -> Val<'e> {
        let element = |channel: usize| Scalar::Float(element(self.scales[channel], self.offsets[channel]));
        like.e.constant(Tensor::from_fn(dtype, vec![self.scales.len()], element))
    }

    /// The offsets in the units of the sums.
    pub fn bias<'e>(&self, like: &Val<'e>) -> Val<'e> {
        self.per_channel(like, DType::I32, |scale, offset| (offset / scale).round())
    }

    /// `sums` must hold the bias already, or else have it as the negative of their zero `point`.
    pub fn apply<'e>(&self, sums: &Val<'e>, point: i64) -> Val<'e> {
        // The shift leaves a multiplier of 31 bits.
        let shift = |scale: f64| 30.0 - scale.log2().floor();
        let multiplier = |scale: f64, _| (scale * shift(scale).exp2()).round().min(i32::MAX.into());
        let (e, multipliers) = (sums.e, self.per_channel(sums, DType::I32, multiplier));
        let shifts = self.per_channel(sums, DType::I8, |scale, _| shift(scale));
        let inputs = [sums, &multipliers, &shifts, &e.number(sums.dtype, point), &e.number(DType::I8, self.zero)];
        let flags = ["scale32", "per_channel"].map(|name| (name, Setting::Bool(true)));
        let settings = [&flags[..], &[("rounding_mode", Setting::Choice("SINGLE_ROUND"))]].concat();
        let same_steps = sums.dtype == DType::I8 && self.scales.iter().all(|scale| (scale - 1.0).abs() < 1e-4);
        let result = match same_steps && point as f64 == self.zero {
            true => sums.clone(),
            false => e.op(Operator::Rescale, &inputs, &settings, DType::I8, &sums.shape),
        };
        if self.bounds == [-128.0, 127.0] { result } else { result.clamped(self.bounds, Nan::Propagate) }
    }
}

impl Legaliser<'_> {
    /// What follows the `i32` result of a convolution, if that is all it is used for.
    pub(super) fn after_convolution(&self, sums: Value) -> Option<Requantiser> {
        let small = self.ranges.get(&sums).is_some_and(|range| range.is_within(500_000_000));
        // RESCALE requires the sums to fit in as many bits as it shifts out, and a scale below 1 shifts out 31 or more.
        self.requantiser(self.only_users.get(&sums).filter(|_| small)?, 1.0)
    }

    /// Bytes that are dequantised only to be quantised again.
    pub(super) fn requantise(&mut self, cast: &Node) -> Option<()> {
        let found = self.requantiser(cast, 65536.0).filter(|_| self.dtype(cast.operands[0]) == DType::I8)?;
        let x = self.value(cast.operands[0]);
        let points = found.scales.iter().zip(&found.offsets).map(|(scale, offset)| -offset / scale).collect_vec();
        let point = points[0].round();
        let fits = (-128.0..128.0).contains(&point) && points.iter().all(|other| (other - point).abs() < 1e-6);
        (fits && x.rank() <= MAX_RANK).then(|| self.finish(&found.chain, &found.apply(&x, point as i64)))
    }

    /// The chain from a cast to `f32`, if it ends in `i8` and all its scales are below `limit`.
    fn requantiser(&self, cast: &Node, limit: f64) -> Option<Requantiser> {
        let mut value = *cast.results.first().filter(|_| matches!(cast.op, Op::Cast(DType::F32, _)))?;
        let channels = *self.shape(value).last()?;
        let (scales, offsets, bounds) = (vec![1.0; channels], vec![0.0; channels], [f64::NEG_INFINITY, f64::INFINITY]);
        let mut found = Requantiser { chain: vec![value], scales, offsets, bounds, zero: 0.0 };
        while let Some((function, constant, next)) = self.per_channel(value) {
            found.follow(function, &constant.as_constant()?.iter().map(Scalar::float).collect_vec())?;
            found.chain.push(next);
            value = next;
        }
        let round = self.only_users.get(&value).filter(|user| user.op == Unary::Round.into())?;
        let (chain, [zero, least, greatest]) = self.quantiser(round.results[0])?;
        let bounds = found.bounds.map(|bound| (bound.round_ties_even() + zero).clamp(least, greatest));
        let in_range = |(&scale, offset): (&f64, &f64)| (1e-9..limit).contains(&scale) && (offset / scale).abs() < 5e8;
        let fits = found.scales.iter().zip(&found.offsets).all(in_range)
            && [zero, least, greatest].iter().all(|number| (-128.0..128.0).contains(number))
            && self.dtype(*chain.last()?) == DType::I8;
        fits.then(|| Requantiser { chain: [&found.chain[..], &chain].concat(), bounds, zero, ..found })
    }
}
