//! The GEMM of `f64`, in plain loops over short arrays, which the compiler turns into vectors.
//!
//! ```text
//! for each batch, block of rows and panel of columns, in parallel
//!     for each stretch of the depth:  copy it out of the right operand
//!         for each tile of rows:  sums[row][..] += left[row][step] * panel[step][..]
//!     the sums go through the epilogue
//! ```

use vitric_plan::{MatMul, Strided};

use crate::checked::{Check, Footprint, Mode};
use crate::frame::{Address, Binder, Frame, Launch, chunks, extent};
use crate::grid::{Grid, Walk};
use crate::simd::{Routine, Vector};
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

const WIDTH: usize = 16;
/// The rows of a task.
const ROWS: usize = BLOCK / WIDTH;
const STRETCH: usize = 128;

type Line = [f64; WIDTH];

struct Matrices {
    origin: Address,
    /// In elements, as are the strides of its two axes.
    batches: Walk,
    strides: [isize; 2],
}

impl Matrices {
    fn bind(binder: &Binder, operand: &Strided, batches: &[usize]) -> Self {
        let stride = |axis: usize| operand.strides[axis].offset() as isize;
        Self {
            origin: binder.address(operand.slot, operand.offset.offset() as isize),
            batches: Walk::new(batches.iter().enumerate().map(|(axis, &size)| (size, stride(axis)))),
            strides: [stride(batches.len()), stride(batches.len() + 1)],
        }
    }

    fn at(&self, frame: &Frame, batch: usize, [row, column]: [usize; 2]) -> *mut f64 {
        let offset = self.batches.offset(batch) + row as isize * self.strides[0] + column as isize * self.strides[1];
        frame.at::<f64>(self.origin).wrapping_offset(offset)
    }
}

pub struct Doubles {
    left: Matrices,
    right: Matrices,
    /// The rows, the depth and the columns.
    shape: [usize; 3],
    /// Offsets in the scratch memory.
    panel: usize,
    sums: usize,
    stores: Program,
}

impl Doubles {
    pub fn bind(binder: &mut Binder, product: &MatMul) -> Self {
        let space = binder.space();
        let (batches, [rows, columns]) = space.split_last_chunk().expect("a product has rows and columns");
        Self {
            left: Matrices::bind(binder, &product.a, batches),
            right: Matrices::bind(binder, &product.b, batches),
            shape: [*rows, extent(&product.depth), *columns],
            panel: binder.scratch.take::<Line>(STRETCH),
            sums: binder.scratch.take::<Line>(ROWS),
            stores: Compiler::new(binder, &Grid::of_rows(&space), FULL).stores(),
        }
    }
}

impl Launch for Doubles {
    unsafe fn launch(&self, frame: &Frame) {
        let [height, depth, width] = self.shape;
        let (down, across) = (height.div_ceil(ROWS), width.div_ceil(WIDTH));
        let task = |frame: &Frame, number: usize| {
            let (batch, row, column) =
                (number / (down * across), number / across % down * ROWS, number % across * WIDTH);
            let (rows, columns) = (ROWS.min(height - row), WIDTH.min(width - column));
            // SAFETY: `bind` reserved the panel and the sums. These rows, steps and columns are the operands' own, and no
            // other task has these points of the grid.
            unsafe {
                let sums = frame.slice_mut(frame.own::<Line>(self.sums), rows);
                sums.fill([0.0; WIDTH]);
                for steps in chunks(0..depth, STRETCH) {
                    let panel = frame.slice_mut(frame.own::<Line>(self.panel), steps.len());
                    for (line, step) in panel.iter_mut().zip(steps.clone()) {
                        let (first, stride) = (self.right.at(frame, batch, [step, column]), self.right.strides[1]);
                        let elements = frame.slice(first, (columns - 1) * stride as usize + 1);
                        *line = std::array::from_fn(|lane| elements[lane.min(columns - 1) * stride as usize]);
                    }
                    let start = self.left.at(frame, batch, [row, steps.start]).cast();
                    let left = View { start, stride: self.left.strides[0] * size_of::<f64>() as isize };
                    frame.run(&Multiply { left, rows, panel, sums: sums.as_mut_ptr() });
                }
                let block = [batch * height + row..batch * height + row + rows, column..column + columns];
                self.stores.run(frame, &block, &[View::new(sums.as_mut_ptr(), 1)]);
            }
        };
        // SAFETY: each task has its own points.
        unsafe {
            frame.ranges(self.left.batches.count() * down * across, height.min(ROWS) * depth, &|frame, numbers| {
                numbers.for_each(|number| task(frame, number));
            });
        }
    }
}

/// To be safe, each row of `left` must have an element for each line of the panel, and `sums` a line for each row.
struct Multiply<'a> {
    left: View,
    rows: usize,
    panel: &'a [Line],
    sums: *mut Line,
}

impl Footprint for Multiply<'_> {
    fn footprint(&self, check: &Check) {
        check.rows("a left operand of f64", Mode::Read, self.left, self.rows, self.panel.len() * size_of::<f64>());
        check.reads("their panel", self.panel.as_ptr(), self.panel.len());
        check.writes("their sums", self.sums, self.rows);
    }
}

impl Routine for Multiply<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the height of a tile changes only the order of the accesses.
        unsafe { if const { V::LANES == WIDTH } { self.tiles::<V, 6>() } else { self.tiles::<V, 2>() } }
    }
}

impl Multiply<'_> {
    /// # Safety
    /// As for the routine.
    #[inline(always)]
    unsafe fn tiles<V: Vector, const R: usize>(&self) {
        for rows in chunks(0..self.rows, R) {
            let starts: [*mut f64; R] = std::array::from_fn(|row| self.left.row((rows.start + row).min(rows.end - 1)));
            let mut tile = [[0.0; WIDTH]; R];
            // SAFETY: rows past the last repeat it, and are not stored.
            unsafe {
                for (step, line) in self.panel.iter().enumerate() {
                    for row in 0..R {
                        let factor = *starts[row].add(step);
                        for lane in 0..WIDTH {
                            let sum = &mut tile[row][lane];
                            *sum =
                                if V::IS_FUSED { factor.mul_add(line[lane], *sum) } else { factor * line[lane] + *sum };
                        }
                    }
                }
                for (row, line) in rows.zip(tile) {
                    (*self.sums.add(row)).iter_mut().zip(line).for_each(|(sum, part)| *sum += part);
                }
            }
        }
    }
}
