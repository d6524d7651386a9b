//! Brings the scatters that combine into a form that a device runs quickly, with the same bits in every run.
//!
//! They work in a register type. A GPU does those of integers with atomics, whose order does not matter, so there a long
//! one of floats becomes integers too:
//!
//! ```text
//! maximum, minimum:  on integers that are ordered as the floats are
//! sum:  find the greatest magnitude that reaches each element, which fixes its unit
//!       add the terms as whole numbers of that unit, in 64 bits, and round the total once
//! ```

use itertools::Itertools;
use vitric_ir::{
    Binary, Builder, Combine, Compare, Coordinate, DType, Dim, Graph, Nan, Numeric, Op, Result, Scalar, Unary, Value,
};

use crate::Target;

/// Up to so many steps, one invocation does better to take them in turn.
const FEW_STEPS: i64 = 32;
/// The layout of an `f32`.
const FRACTION: i32 = 23;
const BIAS: i32 = 127;
const INFINITY: i32 = 0x7f80_0000;

/// Whether the updates along an axis go to different elements, since that axis maps straight to the data.
pub fn is_apart(coordinates: &[Coordinate], axis: usize) -> bool {
    coordinates.iter().any(|coordinate| matches!(coordinate, Coordinate::Mapped(map) if map.uses_var(axis)))
}

/// The places of a scatter.
struct Places<'a> {
    coordinates: &'a [Coordinate],
    indices: &'a [Value],
    /// Of the data.
    shape: Vec<Dim>,
}

fn select(b: &mut Builder, condition: Value, number: impl Into<Scalar>, otherwise: Value) -> Result<Value> {
    let number = b.scalar_like(otherwise, number);
    b.map(Op::Select, &[condition, number, otherwise])
}

/// Flips the magnitude of negative floats, or back. As integers they are then in their own order.
fn ordered(b: &mut Builder, bits: Value) -> Result<Value> {
    let signs = b.map_scalar(Binary::ShiftRight, bits, 31)?;
    let flips = b.map_scalar(Binary::And, signs, i32::MAX)?;
    b.map(Binary::Xor, &[bits, flips])
}

/// `x * 2^power`, in two steps, since the power of two itself may not be an `f32`.
fn times_power(b: &mut Builder, x: Value, [first, second]: [Value; 2]) -> Result<Value> {
    let partly = b.map(Binary::Mul, &[x, first])?;
    b.map(Binary::Mul, &[partly, second])
}

/// Two floats whose product is `2^power`.
fn power_of_two(b: &mut Builder, power: Value) -> Result<[Value; 2]> {
    let half = b.map_scalar(Binary::ShiftRight, power, 1)?;
    let rest = b.map(Binary::Sub, &[power, half])?;
    let mut float = |power: Value| {
        let biased = b.map_scalar(Binary::Add, power, BIAS)?;
        let bits = b.map_scalar(Binary::ShiftLeft, biased, FRACTION)?;
        b.op(Op::Bitcast(DType::F32), &[bits])
    };
    Ok([float(half)?, float(rest)?])
}

impl Places<'_> {
    fn scatter(&self, b: &mut Builder, data: Value, updates: Value, combine: Combine) -> Result<Value> {
        let op = Op::Scatter { coordinates: self.coordinates.to_vec(), combine: Some(combine) };
        b.op(op, &[&[data, updates], self.indices].concat())
    }

    fn onto_zeros(&self, b: &mut Builder, updates: Value, combine: Combine) -> Result<Value> {
        let zeros = b.full(b.dtype(updates), self.shape.clone(), 0)?;
        self.scatter(b, zeros, updates, combine)
    }

    /// For each update, the element that it goes to.
    fn gather(&self, b: &mut Builder, data: Value, updates: Value) -> Result<Value> {
        let op = Op::Gather { shape: b.shape(updates), coordinates: self.coordinates.to_vec() };
        b.op(op, &[&[data], self.indices].concat())
    }

    fn extreme(&self, b: &mut Builder, floats: [Value; 2], combine: Combine, nan: Nan) -> Result<Value> {
        // Both ends of the integers stand for NaN.
        let nan_is_greatest = matches!(combine, Combine::Max(_)) == (nan == Nan::Propagate);
        let mut key = |x: Value| {
            let bits = b.op(Op::Bitcast(DType::I32), &[x])?;
            let (key, is_number) = (ordered(b, bits)?, b.map(Compare::Equal, &[x, x])?);
            let is_nan = b.map(Unary::Not, &[is_number])?;
            select(b, is_nan, if nan_is_greatest { i32::MAX } else { i32::MIN }, key)
        };
        let (data, updates) = (key(floats[0])?, key(floats[1])?);
        let keys = self.scatter(b, data, updates, combine)?;
        let bits = ordered(b, keys)?;
        b.op(Op::Bitcast(DType::F32), &[bits])
    }

    /// The sum of at most `terms` updates for each element.
    fn sum(&self, b: &mut Builder, updates: Value, terms: i64) -> Result<Value> {
        /// Where a term is not finite, the total counts the negative infinities in this, and the positive ones in 1.
        const NEGATIVE: i64 = 1 << 32;
        let bits = b.op(Op::Bitcast(DType::I32), &[updates])?;
        let magnitudes = b.map_scalar(Binary::And, bits, i32::MAX)?;
        let greatest = self.onto_zeros(b, magnitudes, Combine::Max(Nan::Propagate))?;
        // The greatest term is below 2^(exponent - BIAS + 1), and becomes a whole number of so many bits.
        let width = terms.clamp(1, i32::MAX.into()).leading_zeros() as i32 - 2;
        let exponents = b.map_scalar(Binary::ShiftRight, greatest, FRACTION)?;
        let unit = b.map_scalar(Binary::Sub, exponents, BIAS - 1 + width)?;
        let inverse = b.map(Unary::Neg, &[unit])?;
        let [first, second] = power_of_two(b, inverse)?;
        let factors = [self.gather(b, first, updates)?, self.gather(b, second, updates)?];
        let steps = times_power(b, updates, factors)?;
        let steps = b.map(Unary::Round, &[steps])?;
        let mut steps = b.cast(steps, DType::I64)?;
        let reaching = self.gather(b, greatest, updates)?;
        let is_special = b.map_scalar(Compare::GreaterEqual, reaching, INFINITY)?;
        steps = select(b, is_special, 0, steps)?;
        for (infinity, count) in [(f64::INFINITY, 1), (f64::NEG_INFINITY, NEGATIVE)] {
            let is_it = b.map_scalar(Compare::Equal, updates, infinity)?;
            steps = select(b, is_it, count, steps)?;
        }
        let totals = self.onto_zeros(b, steps, Combine::Sum)?;
        let (floats, factors) = (b.cast(totals, DType::F32)?, power_of_two(b, unit)?);
        let finite = times_power(b, floats, factors)?;
        let mut special = b.scalar(DType::F32, 0);
        for (infinity, counted) in [(f64::INFINITY, NEGATIVE - 1), (f64::NEG_INFINITY, -NEGATIVE)] {
            let count = b.map_scalar(Binary::And, totals, counted)?;
            let (has_none, infinity) = (b.map_scalar(Compare::Equal, count, 0)?, b.scalar(DType::F32, infinity));
            let term = select(b, has_none, 0, infinity)?;
            special = b.map(Binary::Add, &[special, term])?;
        }
        let is_special = b.map_scalar(Compare::GreaterEqual, greatest, INFINITY)?;
        let total = b.map(Op::Select, &[is_special, special, finite])?;
        let has_nan = b.map_scalar(Compare::Greater, greatest, INFINITY)?;
        select(b, has_nan, f64::NAN, total)
    }
}

/// A copy in which every scatter that combines has the form that the device wants.
pub fn prepare(graph: &Graph, target: &dyn Target) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        let Op::Scatter { coordinates, combine: Some(combine) } = &node.op else { return Ok(None) };
        let operands = rewriter.operands(node);
        let b = &mut rewriter.new;
        let dtype = b.dtype(operands[0]);
        let register = if dtype == DType::Bool { DType::I32 } else { dtype.register() };
        let [data, updates] = [b.cast(operands[0], register)?, b.cast(operands[1], register)?];
        let places = Places { coordinates, indices: &operands[2..], shape: b.shape(data) };
        let serial =
            b.shape(updates).into_iter().enumerate().filter(|&(axis, _)| !is_apart(coordinates, axis)).collect_vec();
        let steps: Dim = serial.into_iter().map(|(_, size)| size).product();
        let in_integers = target.is_wide() && register == DType::F32 && !steps.at_most(FEW_STEPS);
        let result = match *combine {
            Combine::Sum if in_integers => {
                let sum = places.sum(b, updates, steps.interval().1)?;
                // Adding a positive zero would turn a negative one into it.
                let (total, is_zero) = (b.map(Binary::Add, &[data, sum])?, b.map_scalar(Compare::Equal, sum, 0)?);
                b.map(Op::Select, &[is_zero, data, total])?
            }
            Combine::Max(nan) | Combine::Min(nan) if in_integers => {
                places.extreme(b, [data, updates], *combine, nan)?
            }
            _ => places.scatter(b, data, updates, *combine)?,
        };
        Ok(Some(vec![b.cast(result, dtype)?]))
    })
}
