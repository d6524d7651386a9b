//! Operands that are views into larger tensors.

use itertools::Itertools;
use vitric_ir::{Dim, Tensor};

use crate::call::{row_major, spread};

/// A slice `1:-1:step` of one axis of a storage, which may first be transposed.
#[derive(Clone, Copy)]
pub struct View {
    pub transposed: bool,
    pub axis: usize,
    pub step: usize,
}

impl View {
    /// Operands take turns: transposed and with gaps, or with whole rows that start at odd addresses.
    pub fn of(position: usize, rank: usize) -> Option<Self> {
        let last = rank.checked_sub(1)?;
        Some(match position % 2 {
            0 => Self { transposed: true, axis: 0, step: 2 },
            _ => Self { transposed: false, axis: last, step: 1 },
        })
    }

    /// The shape that the slice is taken from.
    pub fn widened(self, shape: &[Dim]) -> Vec<Dim> {
        let mut shape = shape.to_vec();
        shape[self.axis] = &shape[self.axis] * self.step + 2;
        shape
    }

    /// Turns the axes of the view into those of the storage, or back.
    pub fn turned<T>(self, mut axes: Vec<T>) -> Vec<T> {
        if self.transposed {
            axes.reverse();
        }
        axes
    }

    /// The storage whose view is `contents`. It has poison everywhere else.
    pub fn storage(self, contents: &Tensor) -> Tensor {
        let shape = self.turned(self.widened(&contents.ty().shape)).iter().filter_map(Dim::size).collect_vec();
        let mut strides = self.turned(row_major(&shape));
        let offset = strides[self.axis];
        strides[self.axis] *= self.step;
        spread(contents, shape, &strides, offset)
    }
}
