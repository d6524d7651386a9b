//! Matrix products.

use vitric_build::formulas::arithmetic::join;
use vitric_build::formulas::product::{linear, matmul, product_in};
use vitric_build::{Number, Tensor, broadcast, op_math, widened};
use vitric_ir::{Combine, DType, Dim, Op, Result, bail};

rules! { cx;
    "linear"(x: Tensor, weight: Tensor, bias: Option<Tensor>) => linear(x, weight, bias)?;
    "matmul linalg_matmul vdot"(x: Tensor, other: Tensor) => matmul(x, other)?;
    "mm bmm"(x: Tensor, mat2: Tensor) => matmul(x, mat2)?;
    "_int_mm"(x: Tensor, mat2: Tensor) => x.apply(Op::MatMul(DType::I32.into()), &[mat2]);
    "mv"(x: Tensor, vec: Tensor) => matmul(x, vec)?;
    "dot"(x: Tensor, tensor: Tensor) => matmul(x, tensor)?;
    "addmm{,_}"(x: Tensor, mat1: Tensor, mat2: Tensor, beta: Number = 1, alpha: Number = 1) => {
        added(x, matmul(mat1, mat2)?, beta, alpha)
    };
    "addmv{,_}"(x: Tensor, mat: Tensor, vec: Tensor, beta: Number = 1, alpha: Number = 1) => {
        added(x, matmul(mat, vec)?, beta, alpha)
    };
    "baddbmm{,_}"(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Number = 1, alpha: Number = 1) => {
        added(x, matmul(batch1, batch2)?, beta, alpha)
    };
    "addbmm{,_}"(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Number = 1, alpha: Number = 1) => {
        added(x, matmul(batch1.transpose(0, 1).merge(1..3), batch2.merge(0..2))?, beta, alpha)
    };
    "addr{,_}"(x: Tensor, vec1: Tensor, vec2: Tensor, beta: Number = 1, alpha: Number = 1) => {
        added(x, vec1.cast(widened(cx.result_dtype())).unsqueeze(1) * vec2, beta, alpha)
    };
    "outer ger"(x: Tensor, vec2: Tensor) => join([x.unsqueeze(1), vec2], |a, b| a * b);
    "chain_matmul"(matrices: Vec<Tensor>) => chain(matrices)?;
    "linalg_multi_dot"(tensors: Vec<Tensor>) => {
        chain(tensors)?
    };
    "linalg_matrix_power matrix_power"(x: Tensor, n: i64) => {
        let identity = super::linalg::identity(x.ranked(2..)?.wide());
        let mut square = if n < 0 { super::linalg::inverse(x)? } else { x.wide() };
        let mut product = None;
        for bit in 0..i64::BITS - n.unsigned_abs().leading_zeros() {
            if n.unsigned_abs() >> bit & 1 == 1 {
                product = Some(product.map_or(Ok(square), |product| product_in(square.dtype(), product, square))?);
            }
            square = product_in(square.dtype(), square, square)?;
        }
        product.unwrap_or(identity)
    };
    "linalg_vecdot"(x: Tensor, y: Tensor, dim: i64 = -1) => {
        let products = join([x, y], |a, b| a * b);
        products.reduce(Combine::Sum, &products.axes(&[dim])?).squeeze(&[products.axis(dim)?])
    };
    "linalg_cross"(x: Tensor, other: Tensor, dim: i64 = -1) => cross(x, other, x.axis(dim)?);
    "cross"(x: Tensor, other: Tensor, dim: Option<i64>) => {
        cross(x, other, dim.map_or(Ok(x.shape().iter().position(|size| *size == 3).unwrap_or(0)), |dim| x.axis(dim))?)
    };
    "kron"(x: Tensor, other: Tensor) => {
        let [a, b] = op_math([x, other]).map(|operand| operand.with_rank(x.rank().max(other.rank())));
        let left = a.reshape(a.shape().into_iter().flat_map(|size| [size, Dim::ONE]).collect());
        let right = b.reshape(b.shape().into_iter().flat_map(|size| [Dim::ONE, size]).collect());
        (left * right).reshape(a.shape().iter().zip(b.shape()).map(|(a, b)| a * b).collect())
    };
}

/// The product of a chain of matrices, in the order that takes the fewest multiplications.
fn chain<'a>(matrices: Vec<Tensor<'a>>) -> Result<Tensor<'a>> {
    /// Finding that order takes the cube of their number.
    const LONGEST: usize = 256;
    let (Some(first), count @ ..=LONGEST) = (matrices.first(), matrices.len()) else {
        bail!(Unsupported, "a chain of no matrices, or of more than {LONGEST}")
    };
    let columns = matrices.iter().enumerate().map(|(at, x)| x.size(if at == 0 { x.last() } else { 1 }));
    let rows = if first.rank() == 1 { Dim::ONE } else { first.size(0) };
    let sizes: Vec<f64> = [rows].into_iter().chain(columns).map(|size| size.typical() as f64).collect();
    // For each run of matrices: its least cost, and the last matrix of its left factor.
    let mut best = vec![vec![(0.0, 0); count]; count];
    for (start, end) in (1..count).flat_map(|length| (0..count - length).map(move |start| (start, start + length))) {
        let cost =
            |cut: usize| best[start][cut].0 + best[cut + 1][end].0 + sizes[start] * sizes[cut + 1] * sizes[end + 1];
        best[start][end] =
            (start..end).rev().map(|cut| (cost(cut), cut)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    }
    fn multiply<'a>(
        matrices: &[Tensor<'a>],
        best: &[Vec<(f64, usize)>],
        [start, end]: [usize; 2],
    ) -> Result<Tensor<'a>> {
        if start == end {
            return Ok(matrices[start]);
        }
        let [left, right] =
            [[start, best[start][end].1], [best[start][end].1 + 1, end]].map(|run| multiply(matrices, best, run));
        product_in(widened(matrices[0].dtype()), left?, right?)
    }
    multiply(&matrices, &best, [0, count - 1])
}

/// `beta * x + alpha * product`. With a beta of 0, not even a NaN in `x` counts.
fn added<'a>(x: Tensor<'a>, product: Tensor<'a>, beta: Number<'a>, alpha: Number<'a>) -> Tensor<'a> {
    if beta.is(0.0) { product.scaled(alpha) } else { product.scaled(alpha) + x.cast(product.dtype()).scaled(beta) }
}

fn cross<'a>(a: Tensor<'a>, b: Tensor<'a>, axis: usize) -> Tensor<'a> {
    let shape = broadcast([a.shape(), b.shape()]);
    a.cx.guard_equal(shape.get(axis).unwrap_or(&Dim::ONE), &3.into());
    let [a, b] = op_math([a, b]).map(|operand| operand.expand(shape.clone()));
    let turned = |x: Tensor<'a>, by: usize| x.view_axis(axis, &[3.into()], |at| (&at[0] + by) % 3);
    turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)
}
