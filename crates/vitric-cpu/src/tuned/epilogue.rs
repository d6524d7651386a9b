//! What happens to an anchor's result. The common first steps are applied to a tile while it is in registers. If
//! they are all there is, the tile goes straight to its buffer; otherwise a vector program takes over.

use std::ops::Range;

use vitric_ir::DType;

use super::requantise::Requantise;
use super::steps::{Operand, Plane, Step, steps};
use super::tile::{HEIGHT, Tile, Tiles, WIDEST};
use crate::checked::{Check, Footprint, Mode};
use crate::frame::{Binder, Frame, chunks};
use crate::grid::Grid;
use crate::simd::{MAX_LANES, Vector};
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

/// The end of one tile. To be valid, the carry and the output must cover it, and it must lie in the steps' grid.
pub struct Finish<'a> {
    pub frame: &'a Frame<'a>,
    /// The tile's first row and column in the grid.
    pub corner: [usize; 2],
    pub rows: usize,
    pub columns: usize,
    /// Sums that are added first, unless this is [`View::NONE`].
    pub carry: View,
    pub steps: &'a [Step],
    pub output: View,
    /// Whether the output takes only the low byte of each integer.
    pub bytes: bool,
}

impl Footprint for Finish<'_> {
    fn footprint(&self, check: &Check) {
        let Self { rows, columns, carry, output, .. } = *self;
        let row_bytes = columns * size_of::<f32>();
        if !carry.start.is_null() {
            check.rows("the carried sums of a tile", Mode::Read, carry, rows, row_bytes);
        }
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
                Step::AddBytes { bytes, .. } => reads(bytes),
                _ => {}
            }
        }
        check.rows("the output of a tile", Mode::Write, output, rows, if self.bytes { columns } else { row_bytes });
    }
}

impl Finish<'_> {
    /// One of the `W` vectors of a row. The last has only the lanes that the tile has.
    ///
    /// # Safety
    /// `row` must have the tile's columns, which must end in the last of `W` vectors.
    #[inline(always)]
    pub unsafe fn load<V: Vector, const W: usize>(&self, row: *const f32, column: usize) -> V {
        let first = column * V::LANES;
        // SAFETY: the row has the tile's columns. Every vector but the last lies wholly within them, and the last is
        // masked.
        unsafe {
            if column + 1 < W { V::load(row.add(first)) } else { V::load_first(row.add(first), self.columns - first) }
        }
    }

    /// # Safety
    /// `view` must cover the tile, whose columns must end in the last of `W` vectors.
    #[inline(always)]
    unsafe fn join<V: Vector, const R: usize, const W: usize>(
        &self,
        tile: &mut [[V; W]; R],
        view: View,
        join: impl Fn(V, V) -> V,
    ) {
        // Biases and scales are the same for every row, and a shallow product spends much of its time on them.
        if R > 1 && view.stride == 0 {
            for column in 0..W {
                // SAFETY: the view has the tile's columns, and all its rows are the first.
                let operand = unsafe { self.load::<V, W>(view.row(0), column) };
                for vectors in tile.iter_mut() {
                    vectors[column] = join(vectors[column], operand);
                }
            }
            return;
        }
        for (row, vectors) in tile.iter_mut().enumerate() {
            let start = view.row(row.min(self.rows - 1));
            for (column, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: the view has the tile's rows and columns, and rows beyond those repeat the last.
                *vector = join(*vector, unsafe { self.load::<V, W>(start, column) });
            }
        }
    }

    #[inline(always)]
    fn view(&self, plane: &Plane) -> View {
        plane.view(self.frame, self.corner[0], self.corner[1])
    }

    /// # Safety
    /// The plane must have an element for each of the tile's rows.
    #[inline(always)]
    unsafe fn of_row<V: Vector>(&self, plane: &Plane, row: usize) -> V {
        // SAFETY: rows beyond the tile's repeat the last.
        V::splat(unsafe { *self.view(plane).row(row.min(self.rows - 1)) })
    }

    /// # Safety
    /// As for [`Self::apply`], with an operand of one of its steps.
    #[inline(always)]
    unsafe fn join_operand<V: Vector, const R: usize, const W: usize>(
        &self,
        tile: &mut [[V; W]; R],
        operand: &Operand,
        join: impl Fn(V, V) -> V,
    ) {
        // SAFETY: a constant has `WIDEST` elements, and a plane has those of the grid, in which the tile lies.
        unsafe {
            let view = match operand {
                Operand::Plane(plane) => self.view(plane),
                Operand::Constant(row) => View::new(row.as_ptr().cast_mut(), 0),
                Operand::Column(plane) => {
                    for (row, vectors) in tile.iter_mut().enumerate() {
                        let operand = self.of_row(plane, row);
                        for vector in vectors {
                            *vector = join(*vector, operand);
                        }
                    }
                    return;
                }
                Operand::Outer { by_row, by_column, of_integers } => {
                    for column in 0..W {
                        let factor = self.load::<V, W>(self.view(by_column).row(0), column);
                        for (row, vectors) in tile.iter_mut().enumerate() {
                            let own = self.of_row::<V>(by_row, row);
                            vectors[column] =
                                join(vectors[column], if *of_integers { own.mul_int(factor) } else { own * factor });
                        }
                    }
                    return;
                }
            };
            self.join(tile, view, join);
        }
    }

    /// # Safety
    /// The finish must be valid, and its columns must end in the last of `W` vectors. No other task may touch its
    /// output.
    #[inline(always)]
    pub unsafe fn apply<V: Vector, const R: usize, const W: usize>(&self, mut tile: [[V; W]; R], integers: bool) {
        /// Replaces each vector of the tile.
        macro_rules! each {
            (|$x:ident| $value:expr) => {
                for row in 0..R {
                    for column in 0..W {
                        let $x = tile[row][column];
                        tile[row][column] = $value;
                    }
                }
            };
        }
        // SAFETY: the carry and the output cover the tile. A step's operand is a constant of `WIDEST` elements, or a
        // plane that has an element for each point of the grid, in which the tile lies.
        unsafe {
            match (self.carry.start.is_null(), integers) {
                (true, _) => {}
                (false, true) => self.join(&mut tile, self.carry, V::add_int),
                (false, false) => self.join(&mut tile, self.carry, V::add),
            }
            for step in self.steps {
                match step {
                    Step::Add(operand) => self.join_operand(&mut tile, operand, V::add),
                    Step::AddInt(operand) => self.join_operand(&mut tile, operand, V::add_int),
                    Step::Mul(operand) => self.join_operand(&mut tile, operand, V::mul),
                    &Step::AddBytes { ref bytes, zero, scale } => {
                        for (row, vectors) in tile.iter_mut().enumerate() {
                            let start = self.view(bytes).row::<i8>(row.min(self.rows - 1));
                            for (column, vector) in vectors.iter_mut().enumerate() {
                                let level = V::load_i8(start.add(column * V::LANES)).to_float();
                                *vector = *vector + (level - V::splat(zero)) * V::splat(scale);
                            }
                        }
                    }
                    &Step::Clamp(low, high) => each!(|x| V::splat(high).min(V::splat(low).max(x))),
                    Step::Round => each!(|x| x.round()),
                    Step::ToFloat => each!(|x| x.to_float()),
                    Step::ToInt => each!(|x| V::select(x.equals(x), x.to_int(), V::bits(0))),
                }
            }
            if self.bytes {
                self.store(
                    &tile,
                    #[inline(always)]
                    |vector, to, count| vector.store_bytes(to, count),
                );
            } else {
                self.store(
                    &tile,
                    #[inline(always)]
                    |vector, to, count| vector.store_first(to, count),
                );
            }
        }
    }

    /// Calls `store` with each vector, where it goes, and how many of its lanes the tile has.
    #[inline(always)]
    fn store<V: Vector, const R: usize, const W: usize, T>(
        &self,
        tile: &[[V; W]; R],
        store: impl Fn(V, *mut T, usize),
    ) {
        let Self { output, rows, columns, .. } = *self;
        for (row, vectors) in tile.iter().enumerate() {
            let start = output.row::<T>(row.min(rows - 1));
            for (column, &vector) in vectors.iter().enumerate() {
                let first = column * V::LANES;
                store(vector, start.wrapping_add(first), if column + 1 < W { V::LANES } else { columns - first });
            }
        }
    }
}

enum Outlet {
    Direct(Plane),
    Program { stores: Program, block: usize },
    Bytes { requantise: Requantise, block: usize },
}

pub struct Epilogue {
    steps: Vec<Step>,
    outlet: Outlet,
}

impl Epilogue {
    pub fn bind(binder: &mut Binder, grid: &Grid) -> Self {
        let body = binder.body;
        let (steps, last) = steps(binder, grid, 0, &body.stored().collect::<Vec<_>>());
        let direct = match &body.stores[..] {
            [store] if Some(store.value) == last && store.guard.is_none() => {
                Plane::of(binder, grid, store.slot, &store.index, &[DType::F32, DType::I32, DType::I8, DType::U8])
            }
            _ => None,
        };
        if let Some(requantise) = direct.and_then(|output| Requantise::of(&steps, output)) {
            return Self {
                steps: Vec::new(),
                outlet: Outlet::Bytes { requantise, block: binder.scratch.take::<i32>(BLOCK) },
            };
        }
        let outlet = direct.map(Outlet::Direct).unwrap_or_else(|| Outlet::Program {
            stores: Compiler::new(binder, grid, FULL).given(last).stores(),
            block: binder.scratch.take::<f32>(BLOCK),
        });
        Self { steps, outlet }
    }

    /// Stores `f32` results, within one panel, that are already in memory.
    ///
    /// # Safety
    /// The rows and columns must lie in the grid, and the results must cover them.
    pub unsafe fn finish(&self, frame: &Frame, rows: Range<usize>, columns: &Range<usize>, results: View) {
        let mut tile = Tile::new(frame, columns.len());
        tile.finish.carry = results;
        let aim = |tile: &mut Tile, _, row| tile.finish.carry.start = results.row(row);
        // SAFETY: the tiles have no segments, so they read only their carry, which is their rows of the results.
        unsafe { self.sweep(&mut tile, rows.start, Tiles::new(rows.len()), columns, aim) }
    }

    /// Computes and stores the tiles of the rows from `first` on, within one panel. `aim` is as for [`Tile::sweep`].
    ///
    /// # Safety
    /// The tiles must lie in the grid, and be safe to compute once they are aimed.
    #[inline(always)]
    pub unsafe fn sweep<'a>(
        &'a self,
        tile: &mut Tile<'a>,
        first: usize,
        tiles: Tiles,
        columns: &Range<usize>,
        aim: impl Fn(&mut Tile<'a>, usize, usize),
    ) {
        let frame = tile.finish.frame;
        (tile.finish.steps, tile.finish.columns, tile.finish.corner[1]) = (&self.steps, columns.len(), columns.start);
        // SAFETY: the plane has an element for each point of the grid, in which the tiles lie. Otherwise a group of
        // tiles has at most `BLOCK` elements, which is what was reserved and what the program can take.
        unsafe {
            match self.outlet {
                Outlet::Direct(ref plane) => {
                    tile.finish.bytes = plane.size == 1;
                    tile.sweep(first, tiles, 0..tiles.count, plane.view(frame, first, columns.start), &aim);
                }
                Outlet::Bytes { ref requantise, block } => {
                    let block = View::new(frame.own::<i32>(block), columns.len().next_multiple_of(MAX_LANES));
                    for group in chunks(0..tiles.count, BLOCK / WIDEST / HEIGHT) {
                        let rows = first + tiles.rows(group.start).start..first + tiles.rows(group.end - 1).end;
                        tile.sweep(first, tiles, group, block, &aim);
                        requantise.run(frame, [rows, columns.clone()], block);
                    }
                }
                Outlet::Program { ref stores, block } => {
                    let block = View::new(frame.own::<f32>(block), columns.len());
                    for group in chunks(0..tiles.count, BLOCK / WIDEST / HEIGHT) {
                        let rows = first + tiles.rows(group.start).start..first + tiles.rows(group.end - 1).end;
                        tile.sweep(first, tiles, group, block, &aim);
                        stores.run(frame, &[rows, columns.clone()], &[block]);
                    }
                }
            }
        }
    }
}
