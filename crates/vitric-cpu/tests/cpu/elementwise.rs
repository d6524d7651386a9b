//! Every function and conversion, in every dtype, at the corners of its range.

use vitric_ir::{Binary, Compare, DType, Nan, Numeric, Op, Result, Rounding, Scalar, Tensor, Unary, Value};

use crate::support::Case;

const DTYPES: [DType; 14] = {
    use DType::*;
    [Bool, I4, I8, U8, I16, I32, I48, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64]
};

/// The corners of a dtype, along one axis of a matrix.
fn corners(case: &mut Case, dtype: DType, axis: usize) -> Value {
    let floats =
        [0.0, 0.3, 0.5, 1.0, 1.5, 2.5, 3.0, 127.5, 300.7, 65_520.0, 2.1e9, 3e9, 1e19, 1e-6, f64::INFINITY, f64::NAN];
    let integers = [0, 1, 2, 3, 7, 8, 15, 31, 32, 63, 64, 100, 70_001, (1 << 40) + 1];
    let mut values: Vec<Scalar> = if dtype.is_float() {
        floats.into_iter().flat_map(|x| [x.into(), (-x).into()]).collect()
    } else {
        integers.into_iter().flat_map(|x: i64| [x.into(), (-x).into()]).collect()
    };
    values.extend(<[Scalar; 2]>::from(dtype.limits()));
    let mut shape = vec![1, 1];
    shape[axis] = values.len();
    case.given(Tensor::from_fn(dtype, shape, |at| values[at]))
}

#[test]
fn functions_agree_with_the_reference() -> Result<()> {
    use {Binary::*, Unary::*};
    let unary = [
        Neg, Abs, Not, Clz, Floor, Ceil, Trunc, Round, Reciprocal, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Atan,
        Tanh, Sigmoid, Erf, Gelu, GeluTanh,
    ];
    let extremes = [Nan::Propagate, Nan::Ignore].into_iter().flat_map(|nan| [Max(nan), Min(nan)]);
    let binary = [Add, Sub, Mul, Div, Rem, Pow, And, Or, Xor, ShiftLeft, ShiftRight, ShiftRightLogical];
    let relations = [Compare::Equal, Compare::Greater, Compare::GreaterEqual].map(Op::from);
    let of_two: Vec<Op> = binary.into_iter().chain(extremes).map(Op::from).chain(relations).collect();
    for dtype in DTYPES {
        let mut case = Case::new(0);
        let [a, b] = [0, 1].map(|axis| corners(&mut case, dtype, axis));
        // The builder refuses the functions that a dtype does not have.
        let mut outputs: Vec<Value> = unary.iter().filter_map(|&function| case.map(function, &[a]).ok()).collect();
        outputs.extend(of_two.iter().filter_map(|op| case.map(op.clone(), &[a, b]).ok()));
        if dtype == DType::F32 {
            let gate = case.map(Sigmoid, &[a])?;
            outputs.push(case.map(Mul, &[a, gate])?);
        }
        let condition = case.map(Compare::Greater, &[a, b])?;
        outputs.push(case.map(Op::Select, &[condition, b, a])?);
        case.check(&outputs, if dtype == DType::F64 { 1e-14 } else { 4e-7 })?;
    }
    Ok(())
}

#[test]
fn casts_agree_with_the_reference() -> Result<()> {
    for from in DTYPES {
        let mut case = Case::new(0);
        let x = corners(&mut case, from, 1);
        let casts =
            DTYPES.into_iter().flat_map(|to| [Rounding::Truncate, Rounding::Nearest].map(|how| Op::Cast(to, how)));
        let outputs = casts.map(|cast| case.op(cast, &[x])).collect::<Result<Vec<_>>>()?;
        case.check(&outputs, 0.0)?;
    }
    Ok(())
}

#[test]
fn operands_broadcast_along_any_axes() -> Result<()> {
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let dtype = case.pick(&[DType::F32, DType::F16, DType::I8, DType::I64]);
        let shape = [case.pick(&[1, 2, 5]), case.pick(&[1, 3, 40]), case.pick(&[1, 2, 16, 37, 64, 4200])];
        let [a, b, c] = [(); 3].map(|()| {
            let shape = shape.map(|size| case.pick(&[1, size]));
            case.exact_input(dtype, &shape)
        });
        let product = case.map(Binary::Mul, &[a, b])?;
        let difference = case.map(Binary::Sub, &[c, product])?;
        let greatest = case.map(Binary::Max(Nan::Propagate), &[difference, a])?;
        case.check(&[greatest, product], 0.0)?;
    }
    Ok(())
}
