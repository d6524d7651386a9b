//! Products and convolutions in one form: batches of `rows x depth` times `depth x columns`.

use itertools::Itertools;
use vitric_ir::view::unflatten;
use vitric_ir::{DType, Dim};
use vitric_plan::{Conv, MatMul, Strided};

use super::matrix::Matrix;
use crate::Source;
use crate::context::Context;
use crate::kernels::window::pixel;
use crate::storage::{Place, locate};

/// An anchor that sums products.
#[derive(Clone, Copy)]
pub enum Contraction<'a> {
    MatMul(&'a MatMul),
    Conv(&'a Conv),
}

impl<'a> From<&'a MatMul> for Contraction<'a> {
    fn from(product: &'a MatMul) -> Self {
        Self::MatMul(product)
    }
}

impl<'a> From<&'a Conv> for Contraction<'a> {
    fn from(conv: &'a Conv) -> Self {
        Self::Conv(conv)
    }
}

/// A contraction as a batch of matrix products. The batches of a convolution are its groups, its rows are the output
/// pixels, and its depth is the taps and channels of a window.
pub struct Problem<'a> {
    contraction: Contraction<'a>,
    /// The axes of the space that the batches make.
    batch_axes: &'a [Dim],
    /// Those that the rows make.
    row_axes: &'a [Dim],
    pub batches: Dim,
    pub rows: Dim,
    pub columns: Dim,
    pub depth: Dim,
    /// Of the left operand, and of the right.
    pub dtypes: [DType; 2],
}

impl<'a> Problem<'a> {
    pub fn new(source: Source<'a>, contraction: Contraction<'a>) -> Self {
        let (last, space) = (source.body.space.len() - 1, &source.body.space);
        let (batch_rank, groups, slots) = match contraction {
            // Batches that share their right operand are just more rows.
            Contraction::MatMul(MatMul { a, b, .. }) => (
                b.strides[..last - 1].iter().rposition(|stride| *stride != 0).map_or(0, |axis| axis + 1),
                1,
                [a.slot, b.slot],
            ),
            Contraction::Conv(conv) => (0, conv.groups, [conv.image.pixels.slot, conv.weights.slot]),
        };
        let (batch_axes, row_axes) = space[..last].split_at(batch_rank);
        Self {
            contraction,
            batch_axes,
            row_axes,
            batches: batch_axes.iter().product::<Dim>() * groups,
            rows: row_axes.iter().product(),
            columns: &space[last] / groups,
            depth: source.body.anchor.depth(),
            dtypes: slots.map(|slot| source.body.slots[slot]),
        }
    }

    /// How many steps in depth are neighbours in the left operand's memory.
    pub fn contiguous_depth(&self) -> Dim {
        match self.contraction {
            Contraction::MatMul(product) => product.depth.clone(),
            Contraction::Conv(conv) => (conv.image.channels / conv.groups).into(),
        }
    }

    /// The coordinates of a row in the kernel's space, all but the last.
    fn row_point(&self, batch: &Dim, row: &Dim) -> Vec<Dim> {
        [unflatten(batch.clone(), self.batch_axes), unflatten(row.clone(), self.row_axes)].concat()
    }

    /// The point of the kernel's space that an element of the result belongs to.
    pub fn point(&self, batch: &Dim, row: &Dim, column: &Dim) -> Vec<Dim> {
        let mut point = self.row_point(batch, row);
        point.push(match self.contraction {
            Contraction::MatMul(_) => column.clone(),
            Contraction::Conv(_) => batch * &self.columns + column,
        });
        point
    }

    /// The left operand, and the transpose of the right.
    pub fn operands<'c>(&'c self, cx: &'c Context, batch: &'c Dim) -> [Matrix<'c>; 2] {
        let (mut operands, zero_points) = match self.contraction {
            Contraction::MatMul(product) => (self.factors(cx, product, batch), product.zero_points),
            Contraction::Conv(conv) => (self.windows_and_filters(cx, conv, batch), conv.zero_points),
        };
        operands.iter_mut().zip(zero_points).for_each(|(operand, zero_point)| operand.zero_point = zero_point);
        operands
    }

    fn factors<'c>(&'c self, cx: &'c Context, product: &'c MatMul, batch: &'c Dim) -> [Matrix<'c>; 2] {
        let MatMul { a, b, depth, scales, .. } = product;
        let left = Matrix::new(cx.storage(a.slot), [self.rows.clone(), depth.clone()], move |row, depth| {
            locate(a, &[self.row_point(batch, row), vec![depth.clone()]].concat()).into()
        });
        let (batch_rank, rank) = (self.batch_axes.len(), b.strides.len());
        let strides = [&b.strides[..batch_rank], &[b.strides[rank - 1].clone(), b.strides[rank - 2].clone()]].concat();
        let shape = [self.batch_axes, &[self.columns.clone(), depth.clone()]].concat();
        let outer = move |column: &Dim| [unflatten(batch.clone(), self.batch_axes), vec![column.clone()]].concat();
        let mut right = self.weights(cx, Strided { strides, ..b.clone() }, &shape, 1, outer);
        right.scales = scales.as_ref().map(|scales| (scales, depth / scales.group));
        [left, right]
    }

    fn windows_and_filters<'c>(&'c self, cx: &'c Context, conv: &'c Conv, group: &'c Dim) -> [Matrix<'c>; 2] {
        let Conv { image, weights, groups, .. } = conv;
        let window = [image.window[0].taps, image.window[1].taps, image.channels / groups].map(Dim::from);
        let shape = [&[&self.columns * *groups], &window[..]].concat();
        let size = [self.rows.clone(), self.depth.clone()];
        let left = Matrix::new(cx.storage(image.pixels.slot), size, move |row, depth| {
            let tap = unflatten(depth.clone(), &window);
            pixel(cx, image, &self.row_point(group, row), &tap, &(group * &window[2] + &tap[2]))
        });
        [left, self.weights(cx, weights.clone(), &shape, 3, move |column| vec![group * &self.columns + column])]
    }

    /// The transposed right operand, from a view whose last `depth_axes` are summed. `outer` gives the coordinates
    /// of a column along the other axes.
    fn weights<'c>(
        &self,
        cx: &'c Context,
        view: Strided,
        shape: &[Dim],
        depth_axes: usize,
        outer: impl Fn(&Dim) -> Vec<Dim> + 'c,
    ) -> Matrix<'c> {
        let (columns, first) = (self.columns.clone(), shape.len() - depth_axes);
        if let Some((storage, view, pitch)) = cx.packed(&view, shape, &(0..shape.len()).collect_vec(), depth_axes) {
            let find = move |column: &Dim, depth: &Dim| Place::from(locate(&view, &outer(column)) + depth);
            return Matrix::new(storage, [columns, pitch.into()], find);
        }
        let (storage, inner) = (cx.storage(view.slot), shape[first..].to_vec());
        let transposed = view.strides[first - 1] == 1;
        let find = move |column: &Dim, depth: &Dim| {
            Place::from(locate(&view, &[outer(column), unflatten(depth.clone(), &inner)].concat()))
        };
        Matrix { transposed, ..Matrix::new(storage, [columns, self.depth.clone()], find) }
    }
}
