//! Arithmetic that the graph has no operator for.

use vitric_ir::{DType, Numeric, Result};

use crate::{MAX, Tensor, op_math};

/// Applies a formula to two operands in their promoted type.
pub fn join<'a>(operands: [Tensor<'a>; 2], formula: impl FnOnce(Tensor<'a>, Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
    let [a, b] = op_math(operands);
    formula(a, b)
}

/// As [`join`], for a formula that makes floats of integers.
pub fn join_floats<'a>(
    operands: [Tensor<'a>; 2],
    formula: impl FnOnce(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Tensor<'a> {
    let floats = operands.iter().any(|operand| operand.is_float());
    join(if floats { operands } else { operands.map(Tensor::float) }, formula)
}

/// Integers are whole already.
pub fn rounded<'a>(x: Tensor<'a>, round: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
    if x.is_float() { round(x) } else { x }
}

/// -1, 0 or 1, and 0 for NaN.
pub fn sign(x: Tensor) -> Tensor {
    x.gt(0).cast(x.dtype()) - x.lt(0)
}

/// Whether C's remainder has the other sign than Python's.
fn overshoots<'a>(rest: Tensor<'a>, divisor: Tensor<'a>) -> Tensor<'a> {
    rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
}

/// Python's `%`.
pub fn remainder<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Tensor<'a> {
    let rest = a % b;
    rest.unless(overshoots(rest, b), rest + b)
}

/// Python's `//`. For floats it starts from the exact remainder, since the floor of a rounded quotient can be too high.
pub fn floor_divide<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Tensor<'a> {
    let rest = a % b;
    if !a.is_float() {
        return a / b - overshoots(rest, b);
    }
    let quotient = (a - rest) / b - overshoots(rest, b);
    let whole = quotient.floor();
    (whole + (quotient - whole).gt(0.5)).unless(b.eq(0), a / b)
}

/// A power, for operands of one type. Small whole exponents are products, which are exact and cheap.
pub fn power<'a>(x: Tensor<'a>, exponent: Tensor<'a>) -> Result<Tensor<'a>> {
    Ok(match exponent.known().map(|known| known.float()) {
        Some(1.0) => x,
        Some(2.0) => x.square(),
        Some(3.0) => x.square() * x,
        _ if !x.is_float() => integer_power(x, exponent)?,
        Some(0.0) => x.cx.full(x.dtype(), x.shape(), 1),
        Some(0.5) => x.sqrt(),
        Some(-0.5) => x.rsqrt(),
        Some(-1.0) => x.recip(),
        Some(-2.0) => x.square().recip(),
        _ => x.pow(exponent),
    })
}

/// By repeated squaring. A negative exponent gives 0, unless the base is 1 or -1.
fn integer_power<'a>(base: Tensor<'a>, exponent: Tensor<'a>) -> Result<Tensor<'a>> {
    let shape = (base + exponent).shape();
    let count = exponent.unless(exponent.lt(0), exponent & 1);
    let start = [base.cx.scalar(base.dtype(), 1), base, count].map(|part| part.expand(shape.clone()));
    let step = |state: &[Tensor<'a>]| {
        vec![state[0].unless((state[2] & 1).truth(), state[0] * state[1]), state[1].square(), state[2] / 2]
    };
    let result = match count_of_steps(exponent) {
        Some(steps) => (0..steps).fold(start.to_vec(), |state, _| step(&state)),
        None => base.cx.repeat(&start, &|state| state[2].truth().reduce_all(MAX), &mut |state| Ok(step(state)))?,
    };
    Ok(result[0].unless(exponent.lt(0) & base.abs().ne(1), 0))
}

fn count_of_steps(exponent: Tensor) -> Option<u32> {
    exponent.known().map(|known| (DType::I64.bits() - known.int().max(1).leading_zeros()).max(1))
}

/// Euclid's algorithm.
pub fn gcd<'a>([a, b]: [Tensor<'a>; 2]) -> Result<Tensor<'a>> {
    let shape = (a + b).shape();
    let start = [a, b].map(|part| part.expand(shape.clone()));
    let mut step = |pair: &[Tensor<'a>]| Ok(vec![pair[1].only(pair[1].truth(), pair[0]), pair[0] % pair[1]]);
    Ok(a.cx.repeat(&start, &|pair| pair[1].truth().reduce_all(MAX), &mut step)?[0].abs())
}
