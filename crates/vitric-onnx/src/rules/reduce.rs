//! Reductions and running totals.

use itertools::Itertools;
use vitric_build::formulas::transcendental::log_running_sum;
use vitric_build::{MAX, MIN, Tensor};
use vitric_ir::{Combine, DType, Dim, Op, ensure};

use super::Maybe;
use crate::axes::Axes;
use crate::call::Call;

rules! { call;
    "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"(
        x: Tensor, axes: Maybe; keepdims: bool = true, noop_with_empty_axes: bool
    ) => {
        let otherwise = if noop_with_empty_axes { 0 } else { x.rank() };
        let axes = call.axes(axes.filter(|axes| axes.elements() != 0), otherwise, x.rank())?;
        let (spread, reduced) = axes.known().map_or_else(|| paired(call, x, &axes), |known| (x, known));
        let result = reduction(call.operator(), spread, &reduced).cast(x.dtype());
        let kept = (0..x.rank()).map(|axis| axes.size_if(axis, false, &x.size(axis)));
        result.reshape(call.plain(if keepdims { kept.collect() } else { axes.removed_from(&x.shape()) }))
    };
    "ArgMax ArgMin"(x: Tensor; axis: i64 = 0, keepdims: bool = true, select_last_index: bool) => {
        let (axis, greatest) = (x.ranked(1..)?.axis(axis)?, call.operator() == "ArgMax");
        let found = match select_last_index {
            true => -x.apply(Op::Reverse(axis), &[]).arg_extreme(axis, greatest) + &(x.size(axis) - 1),
            false => x.arg_extreme(axis, greatest),
        };
        found.keeping(keepdims, &[axis])
    };
    "CumSum CumProd"(x: Tensor, axis: Tensor; exclusive: bool, reverse: bool) => {
        ensure!(axis.elements() == 1, Invalid, "expected one axis, got {}", axis.ty());
        let (combine, start) = if call.operator() == "CumSum" { (Combine::Sum, 0) } else { (Combine::Product, 1) };
        let (rows, axis) = call.axes(Some(axis), 0, x.rank())?.isolated(call, x.wide());
        let flip = |x| if reverse { Tensor::apply(x, Op::Reverse(axis), &[]) } else { x };
        let shifted = flip(rows).pad_axis(axis, [usize::from(exclusive).into(), Dim::ZERO], start);
        flip(shifted.narrow(axis, 0, rows.size(axis)).scan(combine, axis)).cast(x.dtype()).reshape(x.shape())
    };
    "LogCumSumExp"(x: Tensor; axis: i64 = 0) => log_running_sum(x.float(), x.ranked(1..)?.axis(axis)?)?.cast(x.dtype());
}

/// For axes that only a call knows. Each axis becomes two, of which one has size 1, and the second ones are reduced.
fn paired<'a>(call: &Call, x: Tensor<'a>, axes: &Axes) -> (Tensor<'a>, Vec<usize>) {
    let sizes = [false, true]
        .into_iter()
        .cartesian_product(0..x.rank())
        .map(|(listed, axis)| axes.size_if(axis, listed, &x.size(axis)));
    let source = |at: &[Dim]| (0..x.rank()).map(|axis| &at[axis] + &at[x.rank() + axis]).collect();
    (x.view(call.plain(sizes.collect()), source), (x.rank()..2 * x.rank()).collect())
}

fn reduction<'a>(operator: &str, x: Tensor<'a>, axes: &[usize]) -> Tensor<'a> {
    let real = || if x.is_float() { x.float() } else { x.cast(DType::F64) };
    match operator {
        "ReduceMax" => x.reduce(MAX, axes),
        "ReduceMin" => x.reduce(MIN, axes),
        "ReduceProd" => x.wide().reduce(Combine::Product, axes),
        "ReduceMean" => x.wide().mean(axes),
        "ReduceL1" => x.wide().abs().sum(axes),
        "ReduceL2" => real().square().sum(axes).sqrt(),
        "ReduceSumSquare" => x.wide().square().sum(axes),
        "ReduceLogSum" => real().sum(axes).log(),
        "ReduceLogSumExp" => {
            let greatest = real().reduce(MAX, axes);
            let shift = greatest.only(greatest.is_finite(), 0);
            (real() - shift).exp().sum(axes).log() + shift
        }
        _ => x.wide().sum(axes),
    }
}
