//! Blocks of a matrix in shared memory, and their way there.

use vitric_ir::Dim;

use super::matrix::{Matrix, Piece};
use crate::builder::{Shared, Val, when};
use crate::context::Context;

/// A block in shared memory, row after row.
#[derive(Clone)]
pub struct Panel {
    pub shared: Shared,
    /// Its first chunk.
    pub start: Dim,
    pub rows: usize,
    /// The chunks in a row.
    pub width: usize,
}

/// This invocation's share of a block, on its way to shared memory.
pub struct Delivery {
    /// Each piece with its row and chunk in the block, and whether the block has such a place.
    pieces: Vec<(Piece, [Dim; 2], Val)>,
    lanes: usize,
}

impl Panel {
    /// The chunks from row to row. An odd number puts the same chunk of neighbouring rows in different banks.
    pub fn pitch(width: usize) -> usize {
        width | 1
    }

    /// The chunks that a panel takes.
    pub fn chunks(rows: usize, width: usize) -> usize {
        rows * Self::pitch(width)
    }

    /// A panel of this size that starts where this one ends.
    pub fn followed_by(&self, rows: usize, width: usize) -> Self {
        Self { shared: self.shared, start: &self.start + Self::chunks(self.rows, self.width), rows, width }
    }

    /// The position of a chunk.
    pub fn at(&self, cx: &Context, row: &Dim, chunk: &Dim) -> Val {
        cx.index(&(&self.start + row * Self::pitch(self.width) + chunk))
    }

    /// Starts to load a block of this size, with `lanes` elements in a chunk: 8 that stay `f16`, or 4 numbers.
    /// Its rows are `source_row` of theirs here, and it begins at their chunk `first`.
    pub fn fetch(
        &self,
        cx: &Context,
        matrix: &Matrix,
        lanes: usize,
        source_row: &dyn Fn(&Dim) -> Dim,
        first: &Dim,
    ) -> Delivery {
        let total = self.rows * self.width;
        let piece = |turn: usize| {
            let number = &cx.thread + turn * cx.threads;
            let (row, chunk) = match matrix.transposed {
                true => (&number % self.rows, &number / self.rows),
                false => (&number / self.width, &number % self.width),
            };
            // Rows past the end repeat the first. Their results are never stored.
            let (source, _) = cx.clamp(&source_row(&row), &matrix.rows);
            (matrix.fetch(cx, &source, &(first + &chunk), lanes), [row, chunk], cx.inside(&number, &total.into()))
        };
        Delivery { pieces: (0..total.div_ceil(cx.threads)).map(piece).collect(), lanes }
    }

    /// Waits for a block, and writes it here.
    pub fn receive(&self, cx: &Context, delivery: &Delivery) {
        for (piece, [row, chunk], wanted) in &delivery.pieces {
            when(*wanted, || match delivery.lanes {
                4 => self.shared.store_all(self.at(cx, row, chunk), &piece.values()),
                _ => self.shared.store(self.at(cx, row, chunk), piece.elements.raw()),
            });
        }
    }
}
