//! Takes a block of an anchor's results through the [`Step`]s of its epilogue.
//!
//! ```text
//! for each tile of the block:  load it;  for each step:  apply it in registers;  store it
//! ```

use super::finish::{Spot, clamp};
use super::steps::{Operand, Plane, Step};
use super::tile::HEIGHT;
use crate::checked::{Check, Footprint, Mode};
use crate::frame::{Frame, chunks};
use crate::simd::{Routine, Vector, replace_each};
use crate::vm::{Block, View};

/// To be safe, the block must lie in the steps' grid, and both views must cover it. They may be the same.
pub struct Stepper<'a> {
    pub frame: &'a Frame<'a>,
    pub steps: &'a [Step],
    pub block: &'a Block,
    pub input: View,
    pub output: View,
}

impl Footprint for Stepper<'_> {
    fn footprint(&self, check: &Check) {
        let [rows, columns] = self.block.clone().map(|side| side.len());
        let row_bytes = columns * size_of::<f32>();
        check.rows("the input of an epilogue", Mode::Read, self.input, rows, row_bytes);
        let reads = |plane: &Plane| {
            let bytes = if plane.size == 0 { size_of::<f32>() } else { columns * plane.size };
            check.rows("an operand of an epilogue", Mode::Read, self.view(plane), rows, bytes);
        };
        for step in self.steps {
            match step {
                Step::Add(operand) | Step::AddInt(operand) | Step::Mul(operand) => match operand {
                    Operand::Plane(plane) | Operand::Column(plane) => reads(plane),
                    Operand::Outer { by_row, by_column, .. } => [by_row, by_column].into_iter().for_each(reads),
                    Operand::Constant(_) => {}
                },
                _ => {}
            }
        }
        check.rows("the output of an epilogue", Mode::Write, self.output, rows, row_bytes);
    }
}

impl Routine for Stepper<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let width = self.block[1].len();
        let whole = width - width % (V::WIDE * V::LANES);
        // SAFETY: the strips are the block's columns, each of which ends in the last of its vectors.
        unsafe {
            for columns in chunks(0..whole, V::WIDE * V::LANES) {
                if const { V::WIDE == 4 } { self.strip::<V, 4>(columns) } else { self.strip::<V, 2>(columns) }
            }
            for columns in chunks(whole..width, V::LANES) {
                self.strip::<V, 1>(columns);
            }
        }
    }
}

impl Stepper<'_> {
    #[inline(always)]
    fn view(&self, plane: &Plane) -> View {
        plane.view(self.frame, self.block[0].start, self.block[1].start)
    }

    /// # Safety
    /// As for the routine. The columns must be the block's, and end in the last of `W` vectors.
    #[inline(always)]
    unsafe fn strip<V: Vector, const W: usize>(&self, columns: std::ops::Range<usize>) {
        let width = if W == 1 { columns.len() } else { W * V::LANES };
        for rows in chunks(0..self.block[0].len(), HEIGHT) {
            let spot = Spot { corner: [rows.start, columns.start], rows: rows.len(), columns: width };
            let mut tile = [[V::splat(0.0); W]; HEIGHT];
            // SAFETY: the tile lies in the block, which the views and the operands of the steps cover.
            unsafe {
                spot.join(
                    &mut tile,
                    self.input,
                    #[inline(always)]
                    |_, loaded| loaded,
                );
                for step in self.steps {
                    self.take(step, &mut tile, spot);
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

    /// # Safety
    /// As for the routine, with one of its steps and a tile of its block.
    #[inline(always)]
    unsafe fn take<V: Vector, const W: usize>(&self, step: &Step, tile: &mut [[V; W]; HEIGHT], spot: Spot) {
        // SAFETY: a step's operand has an element for each point of the grid.
        unsafe {
            match step {
                Step::Add(operand) => self.join(tile, spot, operand, V::add),
                Step::AddInt(operand) => self.join(tile, spot, operand, V::add_int),
                Step::Mul(operand) => self.join(tile, spot, operand, V::mul),
                &Step::Clamp(low, high) => clamp(tile, [low, high]),
                Step::ToFloat => replace_each(tile, V::to_float),
            }
        }
    }

    /// # Safety
    /// The plane must have an element for each of the tile's rows.
    #[inline(always)]
    unsafe fn of_row<V: Vector>(&self, plane: &Plane, spot: Spot, row: usize) -> V {
        // SAFETY: rows beyond the tile's repeat its last.
        V::splat(unsafe { *self.view(plane).row(spot.corner[0] + row.min(spot.rows - 1)) })
    }

    /// # Safety
    /// As for [`Self::take`], with the operand of its step.
    #[inline(always)]
    unsafe fn join<V: Vector, const W: usize>(
        &self,
        tile: &mut [[V; W]; HEIGHT],
        spot: Spot,
        operand: &Operand,
        join: impl Fn(V, V) -> V,
    ) {
        let first_row = |plane: &Plane| self.view(plane).row::<f32>(0).wrapping_add(spot.corner[1]);
        // SAFETY: a constant has `WIDEST` elements, and a plane has those of the grid, in which the tile lies.
        unsafe {
            match operand {
                Operand::Plane(plane) if plane.stride == 0 => spot.join_row(tile, first_row(plane), join),
                Operand::Plane(plane) => spot.join(tile, self.view(plane), join),
                Operand::Constant(row) => spot.join_row(tile, row.as_ptr().cast(), join),
                Operand::Column(plane) => {
                    for (row, vectors) in tile.iter_mut().enumerate() {
                        let operand = self.of_row(plane, spot, row);
                        for vector in vectors {
                            *vector = join(*vector, operand);
                        }
                    }
                }
                Operand::Outer { by_row, by_column, of_integers } => {
                    for column in 0..W {
                        let factor = spot.load::<V, W>(first_row(by_column), column);
                        for (row, vectors) in tile.iter_mut().enumerate() {
                            let own = self.of_row::<V>(by_row, spot, row);
                            vectors[column] =
                                join(vectors[column], if *of_integers { own.mul_int(factor) } else { own * factor });
                        }
                    }
                }
            }
        }
    }
}
