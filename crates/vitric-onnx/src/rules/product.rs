//! Matrix products of floats and of wide integers.

use vitric_build::Tensor;
use vitric_build::formulas::einsum::einsum;
use vitric_build::formulas::linalg::determinant;
use vitric_build::formulas::product::product_in;
use vitric_ir::{Result, bail};

use super::Maybe;
use crate::broadcast::same_dtype;
use crate::call::Call;

rules! { call;
    "MatMul"(a: Tensor, b: Tensor) => matmul(call, a, b)?.cast(a.dtype());
    "Gemm"(a: Tensor, b: Tensor, c: Maybe; alpha: f64 = 1.0, beta: f64 = 1.0, transA: bool, transB: bool) => {
        let product = times(matmul(call, transposed(a, transA), transposed(b.ranked(2..=2)?, transB))?, alpha);
        match c.filter(|_| beta != 0.0) {
            Some(c) => call.operands([product, times(c.wide(), beta)]).map(|[product, c]| product + c)?,
            None => product,
        }
        .cast(a.dtype())
    };
    "ms:FusedMatMul"(a: Tensor, b: Tensor; alpha: f64 = 1.0, transA: bool, transB: bool, transBatchA: bool, transBatchB: bool) => {
        let arranged = |x, batch_last: bool, flag| transposed(if batch_last { Tensor::move_axis(x, 0, x.last().saturating_sub(1)) } else { x }, flag);
        times(matmul(call, arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))?, alpha).cast(a.dtype())
    };
    "GroupedMatMul"(x: Tensor, weights: Tensor, groups: Tensor, bias: Maybe; transB: bool) => {
        let chosen = transposed(weights.ranked(3..=3)?, transB).take(0, groups.ranked(2..=2)?).float();
        let product = (x.ranked(2..=2)?.float().unsqueeze(1).unsqueeze(3) * chosen).sum(&[2]).squeeze(&[2]);
        bias.map_or(product, |bias| product + bias.take(0, groups)).cast(x.dtype())
    };
    "Einsum"(operands: Vec<Tensor>; equation: &str) => {
        same_dtype(&operands)?;
        let Some(dtype) = operands.first().map(|first| first.dtype()) else { bail!(Invalid, "there is no operand") };
        call.cx.expect_result(Some(dtype));
        einsum(equation, &operands)?.cast(dtype)
    };
    "Det"(x: Tensor) => determinant(x.ranked(2..)?.float())?.cast(x.dtype());
}

/// Swaps the last two axes, if there are two.
pub fn transposed(x: Tensor, flag: bool) -> Tensor {
    if flag && x.rank() >= 2 { x.transpose(x.last() - 1, x.last()) } else { x }
}

fn times(x: Tensor, factor: f64) -> Tensor {
    if factor == 1.0 { x } else { (x.float() * factor).cast(x.dtype()) }
}

/// Not yet rounded.
pub fn matmul<'a>(call: &Call<'a, '_>, a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    let mut operands = [a, b];
    same_dtype(&operands)?;
    call.agree(&mut operands, 2);
    product_in(a.dtype(), operands[0], operands[1])
}
