//! Reductions over runs of rows, whose bounds are data. The bounds are `i64` of shape `[batch.., segments + 1]`.

use vitric_ir::{Combine, Composite, Dim};

use crate::Tensor;

/// The rows in each segment. The call fails unless the bounds rise from 0 or more to at most `rows`.
pub fn segment_lengths<'a>(bounds: Tensor<'a>, rows: &Dim) -> Tensor<'a> {
    let (axis, count) = (bounds.last(), bounds.size(bounds.last()) - 1);
    let [starts, ends] = [0, 1].map(|first| bounds.narrow(axis, first, &count));
    (starts.ge(0) & ends.ge(starts) & ends.le(rows)).check("the offsets decrease, or lie outside the data");
    ends - starts
}

/// `[batch.., rows, rest..]` gives `[batch.., segments, rest..]`.
pub fn reduce_segments<'a>(data: Tensor<'a>, bounds: Tensor<'a>, combine: Combine) -> Tensor<'a> {
    let (axis, shape) = (bounds.last(), data.shape());
    let [batches, columns] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<Dim>());
    let (rows, marks) = (data.reshape(vec![&batches * &shape[axis], columns]), bounds.size(axis));
    let reduce = |bounds: Tensor<'a>| rows.apply(Composite::Segments { combine }, &[bounds]);
    if axis == 0 {
        return reduce(bounds).reshape(data.shape_with(0, marks - 1));
    }
    // The batches follow each other, with one more segment after each.
    let firsts = data.cx.iota(&batches).unsqueeze(1) * &shape[axis];
    let all = (bounds.reshape(vec![batches, marks.clone()]).max(0).min(&shape[axis]) + firsts).flatten();
    let totals = reduce(all.pad_axis(0, [Dim::ZERO, Dim::ONE], &rows.size(0)));
    totals.reshape(data.shape_with(axis, marks.clone())).narrow(axis, 0, marks - 1)
}
