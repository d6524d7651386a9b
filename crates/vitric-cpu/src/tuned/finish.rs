//! What a microkernel does with its sums before it stores them. It is little, since a shallow product would otherwise
//! spend more time here than on its sums, and it is the whole epilogue of most layers.
//!
//! ```text
//! output = requantise(clamp(f32(sums + carry) * scale + bias + residual))        each part is optional
//! ```

use super::requantise::Requantise;
use crate::checked::{Check, Footprint, Mode};
use crate::simd::{MAX_LANES, Routine, Vector, replace_each};
use crate::vm::View;

/// An `f32` for each column, which is the same in every row.
#[derive(Clone, Copy)]
pub struct PerColumn {
    pub start: *const f32,
    /// 0 if all columns are equal, and `start` leads to a panel's worth of them.
    pub step: usize,
}

impl PerColumn {
    pub const NONE: Self = Self { start: std::ptr::null(), step: 0 };

    #[inline(always)]
    fn at(self, column: usize) -> *const f32 {
        self.start.wrapping_add(column * self.step)
    }
}

/// The operands of a block of rows and columns. To be valid, each that is there must cover the block, and bytes must
/// be as [`Requantise`] wants them.
#[derive(Clone, Copy)]
pub struct Finish {
    /// Sums so far. They are integers if the new ones are.
    pub carry: View,
    /// Whether integer sums become floats.
    pub to_float: bool,
    pub scales: PerColumn,
    pub biases: PerColumn,
    pub residual: View,
    /// NaN stays.
    pub bounds: Option<[f32; 2]>,
    pub requantise: Option<Requantise<View>>,
    pub output: View,
}

/// Where a tile lies in a block: its first row and column, and how many it has of each.
#[derive(Clone, Copy)]
pub struct Spot {
    pub corner: [usize; 2],
    pub rows: usize,
    pub columns: usize,
}

impl Spot {
    /// The lanes that the tile has of one of its `W` vectors.
    #[inline(always)]
    fn lanes<V: Vector, const W: usize>(self, vector: usize) -> usize {
        if vector + 1 < W { V::LANES } else { self.columns - vector * V::LANES }
    }

    /// One of the `W` vectors of a row.
    ///
    /// # Safety
    /// `row` must have the tile's columns, which must end in the last of `W` vectors.
    #[inline(always)]
    pub unsafe fn load<V: Vector, const W: usize>(self, row: *const f32, vector: usize) -> V {
        // SAFETY: every vector but the last lies wholly within the columns, and the last is masked.
        unsafe { V::load_first(row.add(vector * V::LANES), self.lanes::<V, W>(vector)) }
    }

    /// Joins each row of the tile with the same `operands`.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    pub unsafe fn join_row<V: Vector, const R: usize, const W: usize>(
        self,
        tile: &mut [[V; W]; R],
        operands: *const f32,
        join: impl Fn(V, V) -> V,
    ) {
        for vector in 0..W {
            // SAFETY: this function's own contract.
            let operand = unsafe { self.load::<V, W>(operands, vector) };
            for row in tile.iter_mut() {
                row[vector] = join(row[vector], operand);
            }
        }
    }

    /// Joins each row of the tile with its own row of a block.
    ///
    /// # Safety
    /// `block` must cover the tile, whose columns must end in the last of `W` vectors.
    #[inline(always)]
    pub unsafe fn join<V: Vector, const R: usize, const W: usize>(
        self,
        tile: &mut [[V; W]; R],
        block: View,
        join: impl Fn(V, V) -> V,
    ) {
        self.update(
            tile,
            block,
            #[inline(always)]
            // SAFETY: the block has these lanes.
            |vector, from, count| join(vector, unsafe { V::load_first(from, count) }),
        );
    }

    /// Replaces each vector of the tile by a function of it, its place in a block of `T`, and how many lanes it has. Rows
    /// beyond the tile's get the places of its last.
    #[inline(always)]
    pub fn update<V: Vector, const R: usize, const W: usize, T>(
        self,
        tile: &mut [[V; W]; R],
        block: View,
        update: impl Fn(V, *const T, usize) -> V,
    ) {
        let own = block.from::<T>(self.corner[0], self.corner[1]);
        for (row, vectors) in tile.iter_mut().enumerate() {
            let start = own.row::<T>(row.min(self.rows - 1));
            for (number, vector) in vectors.iter_mut().enumerate() {
                *vector = update(*vector, start.wrapping_add(number * V::LANES), self.lanes::<V, W>(number));
            }
        }
    }

    /// Calls `store` with each vector of the tile's rows, its place in a block of `T`, and how many lanes it has.
    #[inline(always)]
    pub fn store<V: Vector, const R: usize, const W: usize, T>(
        self,
        tile: &[[V; W]; R],
        block: View,
        store: impl Fn(V, *mut T, usize),
    ) {
        let own = block.from::<T>(self.corner[0], self.corner[1]);
        // Rows beyond the tile's go to its last, which then overwrites them. That costs less than a branch for each.
        for (row, vectors) in tile.iter().enumerate().rev() {
            let start = own.row::<T>(row.min(self.rows - 1));
            for (number, &vector) in vectors.iter().enumerate() {
                store(vector, start.wrapping_add(number * V::LANES), self.lanes::<V, W>(number));
            }
        }
    }
}

/// NaN stays.
#[inline(always)]
pub fn clamp<V: Vector, const R: usize, const W: usize>(tile: &mut [[V; W]; R], [low, high]: [f32; 2]) {
    replace_each(
        tile,
        #[inline(always)]
        |x| V::splat(high).min(V::splat(low).max(x)),
    );
}

impl Finish {
    /// It stores the sums as they are.
    #[inline(always)]
    pub fn plain(output: View) -> Self {
        let (carry, residual) = (View::NONE, View::NONE);
        Self {
            carry,
            to_float: false,
            scales: PerColumn::NONE,
            biases: PerColumn::NONE,
            residual,
            bounds: None,
            requantise: None,
            output,
        }
    }

    pub fn footprint(&self, check: &Check, rows: usize, columns: usize) {
        let row_bytes = columns * size_of::<f32>();
        for view in [self.carry, self.residual].into_iter().filter(|view| !view.start.is_null()) {
            check.rows("what is added to a tile", Mode::Read, view, rows, row_bytes);
        }
        for operand in [self.scales, self.biases].into_iter().filter(|operand| operand.step > 0) {
            check.reads("the scales or biases of a tile", operand.start, columns);
        }
        let is_masked = check.lanes() == MAX_LANES;
        let whole = if is_masked { columns } else { columns.next_multiple_of(check.lanes()) };
        if let Some(Requantise { residual: Some((bytes, _)), .. }) = self.requantise {
            check.rows("the bytes that are added to a tile", Mode::Read, bytes, rows, whole);
        }
        let row_bytes = if self.stores_bytes() { whole } else { row_bytes };
        check.rows("the output of a tile", Mode::Write, self.output, rows, row_bytes);
    }

    #[inline(always)]
    fn stores_bytes(&self) -> bool {
        matches!(self.requantise, Some(Requantise { quantiser: Some(_), .. }))
    }

    /// # Safety
    /// The finish must be valid, and the tile must lie in its block, with at most `R` rows and with columns that end in
    /// the last of `W` vectors. No other task may touch its output.
    #[inline(always)]
    pub unsafe fn apply<V: Vector, const R: usize, const W: usize>(
        &self,
        mut tile: [[V; W]; R],
        spot: Spot,
        are_integers: bool,
    ) {
        // SAFETY: each operand that is there covers the block.
        unsafe {
            match (self.carry.start.is_null(), are_integers) {
                (true, _) => {}
                (false, true) => spot.join(&mut tile, self.carry, V::add_int),
                (false, false) => spot.join(&mut tile, self.carry, V::add),
            }
            if are_integers && self.to_float {
                replace_each(&mut tile, V::to_float);
            }
            if !self.scales.start.is_null() {
                spot.join_row(&mut tile, self.scales.at(spot.corner[1]), V::mul);
            }
            if !self.biases.start.is_null() {
                spot.join_row(&mut tile, self.biases.at(spot.corner[1]), V::add);
            }
            if !self.residual.start.is_null() {
                spot.join(&mut tile, self.residual, V::add);
            }
            if let Some(bounds) = self.bounds {
                clamp(&mut tile, bounds);
            }
            if let Some(requantise) = &self.requantise {
                requantise.apply(&mut tile, spot);
            }
            if self.stores_bytes() {
                return spot.store(
                    &tile,
                    self.output,
                    #[inline(always)]
                    |vector, to, count| vector.store_bytes(to, count),
                );
            }
            spot.store(
                &tile,
                self.output,
                #[inline(always)]
                |vector, to, count| vector.store_first(to, count),
            );
        }
    }
}

/// Finishes so many results of one row. To be safe, they must be there, and the finish must be valid for them.
pub struct Row {
    pub finish: Finish,
    pub results: *const f32,
    pub count: usize,
}

impl Footprint for Row {
    fn footprint(&self, check: &Check) {
        check.reads("the results of a row", self.results, self.count);
        self.finish.footprint(check, 1, self.count);
    }
}

impl Routine for Row {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        for first in (0..self.count).step_by(V::LANES) {
            let spot = Spot { corner: [0, first], rows: 1, columns: V::LANES.min(self.count - first) };
            // SAFETY: the tile is one vector of the row, masked at its end.
            unsafe { self.finish.apply([[V::load_first(self.results.add(first), spot.columns)]], spot, false) };
        }
    }
}
