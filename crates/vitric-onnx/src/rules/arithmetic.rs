//! Elementwise arithmetic, comparisons and conversions.

use vitric_build::Tensor;
use vitric_build::formulas::arithmetic::{power, remainder, rounded, sign};
use vitric_build::formulas::transcendental::{acos, acosh, asin, asinh, atanh, cosh, sinh};
use vitric_ir::{Binary, Compare, Composite, DType, Op, Result, Unary, error};

use super::activation::written_log_softmax;
use super::{Maybe, choice, on};
use crate::broadcast::same_dtype;
use crate::call::{Call, Item, Unused};
use crate::sizes::single;

rules! { call;
    "Add"(a: Tensor, b: Tensor) => join(call, [a, b], |a, b| a + b)?;
    "Sub"(a: Tensor, b: Tensor) => written_log_softmax(a, b).map_or_else(|| join(call, [a, b], |a, b| a - b), Ok)?;
    "Mul"(a: Tensor, b: Tensor) => join(call, [a, b], |a, b| a * b)?;
    "Div"(a: Tensor, b: Tensor) => join(call, [a, b], |a, b| a / b)?;
    "Mod"(a: Tensor, b: Tensor; fmod: bool) => join(call, [a, b], |a, b| match fmod {
        true => a % b,
        false if a.is_float() => remainder(a, b).unless((a % b).eq(0), (b * 0.0).only(b.is_finite(), b.recip())),
        false => remainder(a, b),
    })?;
    "Pow"(x: Tensor, exponent: Tensor) => {
        let base = if exponent.is_float() && !x.is_float() { x.cast(DType::F64) } else { x.wide() };
        let [base, exponent] = call.operands([base, call.reader.folded(exponent.cast(base.dtype()))])?;
        power(base, exponent)?.cast(x.dtype())
    };
    "Sum"(terms: Vec<Tensor>) => fold(call, &terms, |a, b| a + b)?.cast(terms[0].dtype());
    "Mean"(terms: Vec<Tensor>) => (fold(call, &terms, |a, b| a + b)? / terms.len() as i64).cast(terms[0].dtype());
    "Max"(terms: Vec<Tensor>) => fold(call, &terms, Tensor::max)?.cast(terms[0].dtype());
    "Min"(terms: Vec<Tensor>) => fold(call, &terms, Tensor::min)?.cast(terms[0].dtype());
    "Clip"(x: Tensor, min: Maybe, max: Maybe) => {
        let raised = min.map(single).transpose()?.map_or(x.wide(), |min| x.wide().max(min));
        max.map(single).transpose()?.map_or(raised, |max| raised.min(max)).cast(x.dtype())
    };

    "And BitwiseAnd"(a: Tensor, b: Tensor) => relate(call, [a, b], |a, b| a & b)?;
    "Or BitwiseOr"(a: Tensor, b: Tensor) => relate(call, [a, b], |a, b| a | b)?;
    "Xor BitwiseXor"(a: Tensor, b: Tensor) => relate(call, [a, b], |a, b| a ^ b)?;
    "Not BitwiseNot"(x: Tensor) => !x;
    "BitShift"(x: Tensor, count: Tensor; direction: &str) => {
        let shift = choice("direction", direction, &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?;
        let shift = if x.dtype() == DType::U8 && direction == "RIGHT" { Binary::ShiftRightLogical } else { shift };
        relate(call, [x, count], |x, count| x.binary(shift, count))?
    };
    "Equal"(a: Tensor, b: Tensor) => relate(call, [a, b], Tensor::eq)?;
    "Greater"(a: Tensor, b: Tensor) => relate(call, [a, b], Tensor::gt)?;
    "GreaterOrEqual"(a: Tensor, b: Tensor) => relate(call, [a, b], Tensor::ge)?;
    "Less"(a: Tensor, b: Tensor) => relate(call, [a, b], Tensor::lt)?;
    "LessOrEqual"(a: Tensor, b: Tensor) => relate(call, [a, b], Tensor::le)?;
    "IsNaN"(x: Tensor) => x.is_nan();
    "IsInf"(x: Tensor; detect_negative: bool = true, detect_positive: bool = true) => {
        let is = |infinity: f64, detect: bool| x.float().eq(infinity) & i32::from(detect);
        is(f64::INFINITY, detect_positive) | is(f64::NEG_INFINITY, detect_negative)
    };
    "Where"(condition: Tensor, a: Tensor, b: Tensor) => {
        same_dtype(&[a, b])?;
        let mut operands = [condition, a, b];
        call.agree(&mut operands, 0);
        guarded_softmax(call, operands).unwrap_or_else(|| operands[1].only(operands[0], operands[2]))
    };

    "Neg"(x: Tensor) => -x;
    "Abs"(x: Tensor) => x.abs();
    "Sign"(x: Tensor) => rounded(sign(x), |signs| signs.unless(x.is_nan(), x));
    "Floor"(x: Tensor) => rounded(x, Tensor::floor);
    "Ceil"(x: Tensor) => rounded(x, Tensor::ceil);
    "Round"(x: Tensor) => rounded(x, Tensor::round);
    "Reciprocal"(x: Tensor) => on(x, Tensor::recip);
    "Sqrt"(x: Tensor) => on(x, Tensor::sqrt);
    "Exp"(x: Tensor) => on(x, Tensor::exp);
    "Expm1"(x: Tensor) => on(x, Tensor::expm1);
    "Log"(x: Tensor) => on(x, Tensor::log);
    "Log1p"(x: Tensor) => on(x, Tensor::log1p);
    "Erf"(x: Tensor) => on(x, Tensor::erf);
    "Sin"(x: Tensor) => on(x, Tensor::sin);
    "Cos"(x: Tensor) => on(x, Tensor::cos);
    "Tan"(x: Tensor) => on(x, |x| x.sin() / x.cos());
    "Asin"(x: Tensor) => on(x, asin);
    "Acos"(x: Tensor) => on(x, acos);
    "Atan"(x: Tensor) => on(x, Tensor::atan);
    "Sinh"(x: Tensor) => on(x, sinh);
    "Cosh"(x: Tensor) => on(x, cosh);
    "Tanh"(x: Tensor) => on(x, Tensor::tanh);
    "Asinh"(x: Tensor) => on(x, asinh);
    "Acosh"(x: Tensor) => on(x, acosh);
    "Atanh"(x: Tensor) => on(x, atanh);

    "Identity"(x: Item) => x;
    "Cast"(x: Tensor; to: DType, saturate: bool = true, _round_mode: Unused) => convert(x, to, saturate);
    "CastLike"(x: Tensor, like: Tensor; saturate: bool = true, _round_mode: Unused) => convert(x, like.dtype(), saturate);
    "BitCast"(x: Tensor; to: DType) => if [to, x.dtype()].contains(&DType::Bool) && to.size() == x.dtype().size() { x.cast(to) } else { x.bitcast(to) };
}

type Formula<'a> = fn(Tensor<'a>, Tensor<'a>) -> Tensor<'a>;

/// Arithmetic whose result is rounded once.
fn join<'a>(
    call: &Call<'a, '_>,
    operands: [Tensor<'a>; 2],
    formula: impl FnOnce(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Result<Tensor<'a>> {
    Ok(relate(call, operands, |a, b| formula(a.wide(), b.wide()))?.cast(operands[0].dtype()))
}

fn relate<'a>(
    call: &Call<'a, '_>,
    operands: [Tensor<'a>; 2],
    formula: impl FnOnce(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Result<Tensor<'a>> {
    call.operands(operands).map(|[a, b]| formula(a, b))
}

/// Joins any number of operands, and does not round.
fn fold<'a>(call: &Call<'a, '_>, terms: &[Tensor<'a>], formula: Formula<'a>) -> Result<Tensor<'a>> {
    same_dtype(terms)?;
    let (first, rest) = terms.split_first().ok_or_else(|| error!(Invalid, "there is no operand"))?;
    rest.iter()
        .try_fold(first.wide(), |joined, term| Ok(call.reader.folded(relate(call, [joined, term.wide()], formula)?)))
}

/// PyTorch exports a softmax that gives zeros for a hidden row as `where(isnan(p), 0, p)`. This reads it back as that.
fn guarded_softmax<'a>(call: &Call<'a, '_>, [condition, fill, weights]: [Tensor<'a>; 3]) -> Option<Tensor<'a>> {
    let (Op::Unary(Unary::Not), equal) = condition.producer()? else { return None };
    let compared = call.cx.build(|b| {
        b.producer(equal.value).filter(|node| node.op == Compare::Equal.into()).map(|node| node.operands.clone())
    })?;
    let is_zero = fill.elements() == 1 && fill.rank() <= weights.rank() && call.reader.numbers(fill)?[0].float() == 0.0;
    match weights.producer()? {
        (Op::Composite(Composite::Softmax { axis, log: false, .. }), scores)
            if is_zero && compared == [weights.value; 2] =>
        {
            Some(scores.apply(Composite::Softmax { axis, log: false, safe: true }, &[]))
        }
        _ => None,
    }
}

/// With `saturate`, an 8-bit float gets its greatest value in place of an overflow.
pub fn convert(x: Tensor, to: DType, saturate: bool) -> Tensor {
    let greatest = match to {
        DType::F8E4M3 if saturate => 448.0,
        DType::F8E5M2 if saturate => 57344.0,
        _ => return x.cast(to),
    };
    x.float().max(-greatest).min(greatest).cast(to)
}
