//! What sorting makes quick: searches, membership and distinct values.

use vitric_ir::{Combine, DType, Dim, Result};

use crate::{At, MAX, Tensor, common};

/// Whether each element starts a run along an axis.
pub fn differs_from_previous(x: Tensor, axis: usize) -> Tensor {
    let previous = x.view_axis(axis, &[x.size(axis)], |at| (&at[0] - 1).greater(&Dim::ZERO));
    x.ne(previous) | x.positions(axis).eq(0)
}

/// A binary search, which settles one bit of each position at a time.
pub fn search<'a>(sequence: Tensor<'a>, values: Tensor<'a>, right: bool) -> Tensor<'a> {
    let ([sequence, values], axis) = (common([sequence, values]), sequence.last());
    let length = sequence.size(axis);
    let bits = i64::BITS - length.interval().1.clamp(0, i32::MAX.into()).leading_zeros();
    (0..bits).rev().fold(values.cx.full(DType::I64, values.shape(), 0), |passed, bit| {
        let further = passed + (1i64 << bit);
        let probe = further.min(&length) - 1;
        let element = if axis == 0 { sequence.take(0, probe) } else { sequence.take_along(axis, probe) };
        let stops = if right { element.gt(values) } else { element.ge(values) };
        passed.only(stops | further.gt(&length), further)
    })
}

/// Whether each element is among the tests.
pub fn is_in<'a>(elements: Tensor<'a>, tests: Tensor<'a>) -> Tensor<'a> {
    /// Comparing with so many costs no more than a search.
    const FEW: usize = 128;
    let ([elements, tests], axis) = (common([elements, tests]), elements.rank());
    let tests = tests.flatten();
    if tests.size(0).at_most(FEW) || elements.elements().at_most(FEW) {
        return elements.unsqueeze(axis).eq(tests).reduce(MAX, &[axis]).squeeze(&[axis]);
    }
    // NaN sorts last and would derail the search, so it becomes the greatest number for that.
    let sorted = tests.take(0, tests.arg_sort(0, false));
    let places =
        search(if tests.is_float() { sorted.unless(sorted.is_nan(), f64::INFINITY) } else { sorted }, elements, false);
    sorted.pad_axis(0, [Dim::ZERO, Dim::ONE], 0).take(0, places).eq(elements) & places.lt(&tests.size(0))
}

/// The order that sorts the rows of a matrix as words: a stable sort by each column, from the last.
fn dictionary_order<'a>(rows: Tensor<'a>) -> Result<Tensor<'a>> {
    const FEW_COLUMNS: usize = 8;
    let by = |order: Tensor<'a>, column: Tensor<'a>| order.take(0, column.take(0, order).arg_sort(0, false));
    let start = rows.cx.iota(&rows.size(0));
    if let Some(columns) = rows.size(1).size().filter(|&columns| columns <= FEW_COLUMNS) {
        return Ok((0..columns).rev().fold(start, |order, column| by(order, rows.select(1, column))));
    }
    let columns = rows.transpose(0, 1).apply(vitric_ir::Op::Reverse(0), &[]);
    Ok(rows.cx.scan(&[start], &[columns], &mut |given| Ok(vec![by(given[0], given[1])]))?[0])
}

/// The distinct slices along an axis.
pub struct Distinct<'a> {
    /// Where each first occurs.
    pub firsts: Tensor<'a>,
    /// For each slice, which of them it is.
    pub inverse: Tensor<'a>,
    /// How often each occurs.
    pub counts: Tensor<'a>,
}

/// In ascending order or, without `sort`, one for each run of equal slices.
pub fn distinct(x: Tensor, axis: usize, sort: bool) -> Result<Distinct> {
    let cx = x.cx;
    let slices = x.move_axis(axis, 0).merge(1..x.rank());
    let order = if sort && slices.elements() != 0 { dictionary_order(slices)? } else { cx.iota(&x.size(axis)) };
    let starts = differs_from_previous(slices.take(0, order), 0).reduce(MAX, &[1]).flatten();
    let count = starts.count_true();
    let runs = starts.cast(DType::I64).scan(Combine::Sum, 0) - 1;
    let ones = cx.full(DType::I64, runs.shape(), 1);
    Ok(Distinct {
        firsts: order.take(0, starts.true_positions(&count)),
        inverse: runs.scatter(runs, vec![At::Index(order)], None),
        counts: cx.full(DType::I64, vec![count], 0).scatter(ones, vec![At::Index(runs)], Some(Combine::Sum)),
    })
}
