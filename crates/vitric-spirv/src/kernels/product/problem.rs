//! Products and convolutions in one form: batches of `rows x depth` times `depth x columns`.

use itertools::Itertools;
use vitric_ir::view::unflatten;
use vitric_ir::{DType, Dim};
use vitric_plan::{Conv, MatMul, Prologue, Scales, Strided};

use super::fragments::SPAN;
use super::matrix::Matrix;
use super::packed::ByteDot;
use super::tile::Unit;
use crate::builder::fragment::{QUAD, SIDE};
use crate::context::{Context, divisible};
use crate::kernels::window::pixel;
use crate::storage::{Place, locate};
use crate::{Hardware, Source};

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
    /// If the batches share their left operand, and so are just more columns: the columns of each.
    joined: Option<Dim>,
    pub batches: Dim,
    pub rows: Dim,
    pub columns: Dim,
    pub depth: Dim,
    /// Of the left operand, and of the right.
    pub dtypes: [DType; 2],
    /// Likewise.
    pub zero_points: [i32; 2],
    /// How many right operands there are.
    pub results: usize,
    /// Whether the right operand is read as it lies, with its columns side by side.
    pub right_is_plain: bool,
    pub prologue: Option<&'a Prologue>,
    /// See [`Scales::in_integers`].
    pub in_integers: bool,
    /// What the GEMM multiplies with.
    pub unit: Unit,
    /// What the GEMV multiplies with, unless that is single numbers.
    pub byte_dot: Option<ByteDot>,
}

impl<'a> Problem<'a> {
    pub fn new(source: Source<'a>, contraction: Contraction<'a>) -> Self {
        let space = &source.body.space;
        let last = space.len() - 1;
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
        let product = if let Contraction::MatMul(product) = contraction { Some(product) } else { None };
        let dtypes = slots.map(|slot| source.body.slots[slot]);
        let (Contraction::MatMul(&MatMul { zero_points, .. }) | Contraction::Conv(&Conv { zero_points, .. })) =
            contraction;
        let is_scaled = product.is_some_and(|product| product.scales.is_some());
        // Scaled weights, and those of four bits, become the left operand's dtype on their way to shared memory.
        let is_alike = dtypes[0] == dtypes[1] || is_scaled || dtypes == [DType::I8, DType::I4];
        let right_is_plain = product.is_some_and(|MatMul { b, .. }| !source.constant[b.slot] && b.strides[last] == 1);
        let byte_dot = ByteDot::of(source.hardware, dtypes, zero_points).filter(|_| !is_scaled);
        let unit = match Unit::of(source.hardware, dtypes[0]) {
            matrices @ Unit::Subgroup { .. } if is_alike && zero_points[1] == 0 => matrices,
            // The bytes of a word must be neighbours in depth.
            _ => byte_dot.filter(|_| !right_is_plain).map_or(Unit::Invocation, Unit::Bytes),
        };
        let shares_left = product.is_some_and(|it| it.a.strides[..batch_rank].iter().all(|stride| *stride == 0));
        let joins = batch_rank > 0 && shares_left && !right_is_plain && divisible(&space[last], 8);
        let (batches, columns) = (batch_axes.iter().product::<Dim>() * groups, &space[last] / groups);
        let (batches, columns) = if joins { (Dim::ONE, batches * columns) } else { (batches, columns) };
        Self {
            joined: joins.then(|| space[last].clone()),
            unit,
            byte_dot,
            results: 1 + product.map_or(0, |product| product.siblings.len()),
            right_is_plain,
            prologue: product.and_then(|product| product.prologue.as_ref()),
            in_integers: product.and_then(|product| product.scales.as_ref()).is_some_and(|scales| scales.in_integers),
            zero_points,
            contraction,
            batch_axes,
            row_axes,
            batches,
            rows: row_axes.iter().product(),
            columns,
            depth: source.body.anchor.depth(),
            dtypes,
        }
    }

    /// Whether the right operands have two weights in each byte.
    pub fn has_nibbles(&self) -> bool {
        self.dtypes[1] == DType::U8
    }

    /// Whether no size is symbolic.
    pub fn is_fixed(&self) -> bool {
        [&self.batches, &self.rows, &self.columns, &self.depth].iter().all(|size| size.known().is_some())
    }

    /// Whether a sum of floats may be [`super::DEEP`], when the depth is cut into so many `k_splits`.
    pub fn may_be_deep(&self, k_splits: usize) -> bool {
        self.dtypes[0].is_float() && !self.depth.at_most(super::DEEP * k_splits)
    }

    /// Whether it can be multiplied by [`super::fragments`].
    pub fn suits_fragments(&self, hardware: &Hardware) -> bool {
        self.unit.has_fragments(hardware) && !self.right_is_plain && divisible(&self.columns, 4) && !self.may_be_deep(1)
    }

    /// Whether the left operand is read through a window, which takes more arithmetic.
    pub fn slides(&self) -> bool {
        matches!(self.contraction, Contraction::Conv(_)) && self.depth != self.contiguous_depth()
    }

    /// The chunks of a panel that one load of the left (0) or a right (1) operand fills. Numbers of 16 bits are loaded
    /// packed, eight at a time, and take twice the room once they are `f32`.
    pub fn chunks_per_load(&self, side: usize) -> usize {
        let is_half = matches!(self.dtypes[side], DType::F16 | DType::BF16);
        let is_whole = if side == 0 { divisible(&self.contiguous_depth(), 8) } else { !self.right_is_plain };
        if self.unit == Unit::Invocation && is_half && is_whole { 2 } else { 1 }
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

    /// The batch of the kernel's space that a column belongs to, and its number there.
    fn own_column(&self, batch: &Dim, column: &Dim) -> (Dim, Dim) {
        self.joined.as_ref().map_or((batch.clone(), column.clone()), |each| (column / each, column % each))
    }

    /// The point of the kernel's space that an element of the result belongs to.
    pub fn point(&self, batch: &Dim, row: &Dim, column: &Dim) -> Vec<Dim> {
        let (batch, column) = &self.own_column(batch, column);
        let mut point = self.row_point(batch, row);
        point.push(match self.contraction {
            Contraction::MatMul(_) => column.clone(),
            Contraction::Conv(_) => batch * &self.columns + column,
        });
        point
    }

    /// The left operand, as it is multiplied with a `byte_dot` or without.
    pub fn left<'c>(&'c self, cx: &'c Context, batch: &'c Dim, byte_dot: Option<ByteDot>) -> Matrix<'c> {
        let size = [self.rows.clone(), self.depth.clone()];
        let matrix = match self.contraction {
            Contraction::MatMul(MatMul { a, .. }) => Matrix::new(cx.storage(a.slot), size, move |row, depth| {
                locate(a, &[self.row_point(batch, row), vec![depth.clone()]].concat()).into()
            }),
            Contraction::Conv(conv) => Matrix::new(cx.storage(conv.image.pixels.slot), size, move |row, depth| {
                let window = window_of(conv);
                let tap = unflatten(depth.clone(), &window);
                pixel(cx, &conv.image, &self.row_point(batch, row), &tap, &(batch * &window[2] + &tap[2]), true)
            }),
        };
        Matrix {
            flipped_bits: byte_dot.map_or(0, ByteDot::flipped_bits),
            zero_point: self.zero_points[0],
            is_padded: self.slides() && self.zero_points[0] == 0,
            ..matrix
        }
    }

    /// The right operands. The axes of each are those of its batches, its columns, and those of its depth.
    fn right_views(&self) -> Vec<(Strided, Option<&'a Scales>)> {
        match self.contraction {
            Contraction::MatMul(MatMul { b, scales, siblings, .. }) => {
                let all = [(b, scales)].into_iter().chain(siblings.iter().map(|sibling| (&sibling.b, &sibling.scales)));
                let view = |(b, scales): (&Strided, &'a Option<Scales>)| {
                    let transposed = b.strides.iter().rev().take(2);
                    let strides = b.strides[..self.batch_axes.len()].iter().chain(transposed).cloned().collect();
                    (Strided { strides, ..b.clone() }, scales.as_ref())
                };
                all.map(view).collect()
            }
            Contraction::Conv(conv) => vec![(conv.weights.clone(), None)],
        }
    }

    /// The sizes of such a view's axes: those that choose a column, and those of the depth.
    fn right_shape(&self) -> [Vec<Dim>; 2] {
        match self.contraction {
            Contraction::MatMul(_) => {
                let columns = self.joined.as_ref().unwrap_or(&self.columns);
                [[self.batch_axes, std::slice::from_ref(columns)].concat(), vec![self.depth.clone()]]
            }
            Contraction::Conv(conv) => [vec![&self.columns * conv.groups], window_of(conv).into()],
        }
    }

    /// The coordinates of a column along the first of those.
    fn right_column(&self, batch: &Dim, column: &Dim) -> Vec<Dim> {
        let (batch, column) = self.own_column(batch, column);
        match self.contraction {
            Contraction::MatMul(_) => [unflatten(batch, self.batch_axes), vec![column]].concat(),
            Contraction::Conv(_) => vec![batch * &self.columns + column],
        }
    }

    /// The transpose of each right operand.
    pub fn rights<'c>(&'c self, cx: &'c Context, batch: &'c Dim) -> Vec<Matrix<'c>> {
        let [outer, inner] = self.right_shape();
        let shape = [&outer[..], &inner].concat();
        let matrix = |(view, scales): (Strided, Option<&'c Scales>)| {
            let columns = self.columns.clone();
            let packed = || cx.packed(&view, &shape, &(0..shape.len()).collect_vec(), inner.len());
            let matrix = match (!self.has_nibbles()).then(packed).flatten() {
                None if self.has_nibbles() => {
                    Matrix::new(cx.nibbles(view.slot), [columns, self.depth.clone()], move |column, depth| {
                        Place::from(column * &self.depth + depth)
                    })
                }
                Some((storage, view, pitch)) => Matrix::new(storage, [columns, pitch.into()], move |column, depth| {
                    Place::from(locate(&view, &self.right_column(batch, column)) + depth)
                }),
                None => {
                    let inner = inner.clone();
                    Matrix::new(cx.storage(view.slot), [columns, self.depth.clone()], move |column, depth| {
                        let at = [self.right_column(batch, column), unflatten(depth.clone(), &inner)].concat();
                        Place::from(locate(&view, &at))
                    })
                }
            };
            let zero_point = match scales {
                Some(&Scales { zeros: vitric_plan::Zeros::Uniform(zero), .. }) => zero.into(),
                _ => self.zero_points[1],
            };
            Matrix { scales: scales.map(|scales| (scales, &self.depth / scales.group)), zero_point, ..matrix }
        };
        self.right_views().into_iter().map(matrix).collect()
    }

    /// The right operands, packed so that each load of a subgroup reads neighbouring chunks, if no other kernel needs
    /// them in another form. A row of such a matrix is 8 lines of a fragment, with their spans side by side.
    pub fn bundled_rights<'c>(&'c self, cx: &'c Context, batch: &'c Dim, bundle: usize) -> Option<Vec<Matrix<'c>>> {
        let [outer, inner] = self.right_shape();
        let (column_axis, last) = (outer.len() - 1, outer.len() + inner.len() - 1);
        let width = bundle * SIDE;
        let is_whole =
            divisible(self.joined.as_ref().unwrap_or(&self.columns), width) && divisible(&inner[inner.len() - 1], SPAN);
        if !cx.body.owns_weights || !self.is_fixed() || !is_whole {
            return None;
        }
        let matrix = |(view, scales): (Strided, Option<&Scales>)| {
            let mut axes = outer.iter().chain(&inner).cloned().zip(view.strides.iter().cloned()).collect_vec();
            let (along, across) = (axes[last].1.clone(), axes[column_axis].1.clone());
            axes[last] = (&axes[last].0 / SPAN, &along * SPAN);
            axes[column_axis] = (&axes[column_axis].0 / width, &across * width);
            // The order of the columns is that of `Worker::column`.
            axes.splice(outer.len()..outer.len(), [(bundle.into(), &across * 4), (2.into(), &across * 2)]);
            axes.extend([(QUAD.into(), &across * (4 * bundle)), (2.into(), across), (SPAN.into(), along)]);
            let (shape, strides): (Vec<Dim>, Vec<Dim>) = axes.into_iter().unzip();
            let order = (0..shape.len()).collect_vec();
            let packed = || cx.packed(&Strided { strides, ..view }, &shape, &order, inner.len() + 3);
            let (storage, view, pitch) = scales.is_none().then(packed)??;
            Some(Matrix::new(storage, [&self.columns / 8, pitch.into()], move |line, depth| {
                let mut at = self.right_column(batch, &(line / (2 * bundle) * width));
                at[column_axis] = &at[column_axis] / width;
                at.extend([line / 2 % bundle, line % 2]);
                Place::from(locate(&view, &at) + depth)
            }))
        };
        self.right_views().into_iter().map(matrix).collect()
    }
}

/// The axes of a convolution's depth.
fn window_of(Conv { image, groups, .. }: &Conv) -> [Dim; 3] {
    [image.window[0].taps, image.window[1].taps, image.channels / groups].map(Dim::from)
}
