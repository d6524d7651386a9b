//! Fused expressions as short vector programs, each instruction of which works on a cache-sized block of a grid.
//!
//! A value that is the same in every row or every column is computed only once for them. Indices are values too:
//! what is affine in them becomes strides, and the rest becomes tables of offsets for the rows and for the columns,
//! so that nearly every load is a set of runs, and a contiguous one is not even copied.

mod accumulate;
mod compile;
mod convert;
mod floats;
mod indices;
mod lanes;
mod moves;
mod scalars;
mod schedule;
mod step;
mod wide;

use std::ops::Range;

pub use compile::Compiler;
use lanes::{Arithmetic, Held};
use schedule::Scheduled;
use step::Step;
use vitric_ir::DType;

use crate::frame::{Address, Frame};
use crate::grid::{COLUMNS, ROWS, Walk};

/// The most elements in a block. A few registers of this size fit the first-level cache.
pub const BLOCK: usize = 4096;

/// Rows of contiguous elements.
#[derive(Clone, Copy)]
pub struct View {
    pub start: *mut u8,
    /// In bytes.
    pub stride: isize,
}

impl View {
    pub const NONE: Self = Self { start: std::ptr::null_mut(), stride: 0 };

    #[inline(always)]
    pub fn new<T>(start: *mut T, stride: usize) -> Self {
        Self { start: start.cast(), stride: (stride * size_of::<T>()) as isize }
    }

    #[inline(always)]
    pub fn row<T>(self, row: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.stride).cast()
    }

    /// The view from a row and a column of `T` on.
    #[inline(always)]
    pub fn from<T>(self, row: usize, column: usize) -> Self {
        Self { start: self.row::<T>(row).wrapping_add(column).cast(), ..self }
    }
}

/// Rows and columns of a grid.
pub type Block = [Range<usize>; 2];

/// Whether a value differs between rows, and between columns.
pub type Varies = [bool; 2];
pub const FULL: Varies = [true, true];

/// The position of the instruction that computes a value.
type Value = usize;

/// Elements of a buffer. Beyond its strides, an element's offset has one part from each table that is there.
#[derive(Clone, Debug, PartialEq)]
struct Access {
    address: Address,
    strides: [isize; 2],
    /// Offsets for each row, each column and each element.
    tables: [Option<Value>; 3],
}

#[derive(Clone, Debug, PartialEq)]
enum Op {
    /// One chunk of these bits, which arithmetic can use at any shape.
    Const(u64),
    Positions(usize, Walk),
    /// One of the views that the program is run with.
    Input(usize),
    /// With `borrow`, the value may be the buffer's own memory.
    Load {
        access: Access,
        borrow: bool,
    },
    /// Writes the first operand where the second, if there is one, is true.
    Store(Access),
    /// As a store that combines with what is there, a row at a time. With `by_rows`, its guard has only one column.
    Accumulate {
        access: Access,
        combine: vitric_ir::Combine,
        by_rows: bool,
    },
    /// Repeats a value along the sides that it does not vary on. With `briefly`, one chunk may stand for a row.
    Spread {
        briefly: bool,
    },
    Arithmetic(Arithmetic),
    /// It may be its operand's memory.
    Checked {
        size: i64,
        wrap: bool,
        check: Option<usize>,
    },
}

#[derive(Clone, Debug, PartialEq)]
struct Instruction {
    op: Op,
    operands: Vec<Value>,
    dtype: DType,
    varies: Varies,
}

impl Instruction {
    fn access(&self) -> Option<&Access> {
        if let Op::Load { access, .. } | Op::Store(access) | Op::Accumulate { access, .. } = &self.op {
            Some(access)
        } else {
            None
        }
    }
}

/// Every value is dense, with room after it up to a whole chunk, unless its rows are whole chunks.
pub struct Program {
    steps: Vec<Scheduled>,
    /// The number of values, and the offset in the scratch memory of the list of where they are held.
    values: usize,
    held: usize,
    result: Option<Value>,
}

impl Program {
    /// Whether some load or store does not run along the columns, so that blocks should not be too flat.
    pub fn scatters(&self) -> bool {
        let mut accesses = self.steps.iter().filter_map(|step| step.instruction.access());
        accesses.any(|access| access.strides[COLUMNS].abs() > 1 || access.tables[COLUMNS].is_some())
    }

    /// Runs the program on a block of at most [`BLOCK`] elements, and gives its result.
    ///
    /// # Safety
    /// The frame must fit the binder that the program was compiled with, the block must lie in the grid and not be
    /// empty, and each input must cover the block.
    pub unsafe fn run(&self, frame: &Frame, block: &Block, inputs: &[View]) -> View {
        // SAFETY: the contract is the same, and there is no target.
        unsafe { self.run_into(frame, block, inputs, None) }
    }

    /// As [`Self::run`], with `values` for every input, and then overwrites those `f32` with the result.
    ///
    /// # Safety
    /// As for [`Self::run`]. `values` must cover the block, and only this task may use it.
    pub unsafe fn replace(&self, frame: &Frame, block: &Block, values: View) {
        // SAFETY: `values` covers the block, so it will do as each input and as the target. The result covers the block
        // too, and is either `values` itself or a register, which does not overlap it.
        unsafe {
            let result = self.run_into(frame, block, &[values; 2], Some(values));
            let columns = block[COLUMNS].len();
            for row in (0..block[ROWS].len()).filter(|_| result.start != values.start) {
                frame.slice_mut(values.row::<f32>(row), columns).copy_from_slice(frame.slice(result.row(row), columns));
            }
        }
    }

    /// The result may be computed into `target`.
    ///
    /// # Safety
    /// As for [`Self::run`]. `target` must cover the block, and only this task may use it.
    unsafe fn run_into(&self, frame: &Frame, block: &Block, inputs: &[View], target: Option<View>) -> View {
        // SAFETY: the list was reserved with this length.
        let held = unsafe { frame.slice_mut(frame.own::<Held>(self.held), self.values) };
        for scheduled in &self.steps {
            let target = target.filter(|_| self.result == Some(scheduled.value));
            // SAFETY: the steps run in order, so each finds its operands held. Each register has room for a block, the
            // block lies in the grid, and the inputs and the target cover it.
            held[scheduled.value] = unsafe { Step::new(frame, block, held, scheduled).execute(inputs, target) };
        }
        self.result.map_or(View::NONE, |value| held[value].view)
    }
}
