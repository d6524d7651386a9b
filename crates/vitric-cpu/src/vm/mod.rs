//! Fused expressions as short vector programs, each instruction of which works on a cache-sized block of a grid.
//!
//! A value that is the same in every row or every column is computed only once for them. Indices are values too:
//! what is affine in them becomes strides, and the rest becomes tables of offsets for the rows and for the columns,
//! so that nearly every load is a set of runs, and a contiguous one is not even copied.

mod compile;
mod convert;
mod floats;
mod lanes;
mod moves;
mod scalars;

use std::ops::Range;

pub use compile::Compiler;
use lanes::{Arithmetic, Lanes};
use moves::{Place, Transfer};
use vitric_ir::DType;

use crate::frame::{Address, Failure, Frame};
use crate::grid::{COLUMNS, ROWS, Walk};
use crate::simd::MAX_LANES;

/// The most elements in a block. A few registers of this size fit the first-level cache.
pub const BLOCK: usize = 2048;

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
    /// Repeats a value along the sides that it does not vary on.
    Spread,
    Arithmetic(Arithmetic),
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

/// Every value is dense, with room after it up to a whole vector, unless its rows are whole vectors.
pub struct Program {
    instructions: Vec<Instruction>,
    /// The instructions that run, each with the offset of its register in the scratch memory.
    steps: Vec<(Value, usize)>,
    /// For each value, a store whose elements it may be computed into.
    homes: Vec<Option<Access>>,
    /// The offset of the views of all values.
    views: usize,
    result: Option<Value>,
}

fn shape(varies: Varies, block: &Block) -> [usize; 2] {
    [ROWS, COLUMNS].map(|side| if varies[side] { block[side].len() } else { 1 })
}

impl Program {
    /// Whether some load or store does not run along the columns, so that blocks should not be too flat.
    pub fn scatters(&self) -> bool {
        self.instructions.iter().any(|instruction| match &instruction.op {
            Op::Load { access, .. } | Op::Store(access) => {
                access.strides[COLUMNS].abs() > 1 || access.tables[COLUMNS].is_some()
            }
            _ => false,
        })
    }

    /// Runs the program on a block of at most [`BLOCK`] elements, and gives its result.
    ///
    /// # Safety
    /// The frame must fit the binder that the program was compiled with, the block must lie in the grid and not be
    /// empty, and each input must cover the block.
    pub unsafe fn run(&self, frame: &Frame, block: &Block, inputs: &[View]) -> View {
        // SAFETY: the compiler reserved this many views.
        let views = unsafe { std::slice::from_raw_parts_mut(frame.own(self.views), self.instructions.len()) };
        for &(value, register) in &self.steps {
            let instruction = &self.instructions[value];
            let (shape, size) = (shape(instruction.varies, block), instruction.dtype.size());
            let register = View { start: frame.own(register), stride: (shape[COLUMNS] * size) as isize };
            let step = Step { frame, block, views, instruction, shape, register };
            // SAFETY: the register holds a block, and the caller vouches for the rest.
            views[value] = unsafe { step.execute(self, self.homes[value].as_ref(), inputs) };
        }
        self.result.map_or(View::NONE, |value| views[value])
    }
}

/// One instruction on one block.
struct Step<'a> {
    frame: &'a Frame<'a>,
    block: &'a Block,
    views: &'a [View],
    instruction: &'a Instruction,
    shape: [usize; 2],
    register: View,
}

impl Step<'_> {
    fn operand(&self, position: usize) -> View {
        self.instruction.operands.get(position).map_or(View::NONE, |&value| self.views[value])
    }

    #[inline(always)]
    unsafe fn execute(&self, program: &Program, home: Option<&Access>, inputs: &[View]) -> View {
        let Self { instruction, shape: [rows, columns], register, .. } = *self;
        let size = instruction.dtype.size();
        // SAFETY: operands have the instruction's shape, and the plan keeps every index within its buffer.
        unsafe {
            match &instruction.op {
                Op::Const(bits) => register.row::<u64>(0).write(*bits),
                Op::Positions(side, walk) => {
                    let offsets = std::slice::from_raw_parts_mut(register.row(0), rows * columns);
                    walk.fill(self.block[*side].start, offsets);
                }
                Op::Input(input) => return self.fetch(Place::of(inputs[*input], size), true),
                Op::Load { access, borrow } => return self.fetch(self.place(access), *borrow),
                Op::Store(access) => {
                    let (place, value) = (self.place(access), self.operand(0));
                    if place.start != value.start {
                        self.transfer(place, value).store(self.frame.isa, size, self.operand(1));
                    }
                }
                Op::Spread => return self.spread(program.instructions[instruction.operands[0]].varies),
                Op::Arithmetic(arithmetic) => {
                    let inputs = [self.operand(0), self.operand(1), self.operand(2)];
                    let dense = |&value: &Value| {
                        self.views[value].stride == (columns * program.instructions[value].dtype.size()) as isize
                    };
                    let output = home.and_then(|home| self.in_place(&self.place(home))).unwrap_or(register);
                    let flat = output.stride == register.stride && instruction.operands.iter().all(dense);
                    let (rows, count) = if flat { (1, rows * columns) } else { (rows, columns) };
                    arithmetic.apply(self.frame.isa, &Lanes { output, inputs, rows, count });
                    return output;
                }
                &Op::Checked { size, wrap, check } => self.check(size, wrap, check),
            }
        }
        register
    }

    #[inline(always)]
    fn place(&self, access: &Access) -> Place {
        let [row, column] = [ROWS, COLUMNS].map(|side| self.block[side].start as isize * access.strides[side]);
        let offset = (row + column) * self.instruction.dtype.size() as isize;
        Place {
            start: self.frame.at::<u8>(access.address).wrapping_offset(offset),
            strides: access.strides,
            tables: access.tables.map(|table| table.map(|value| self.views[value])),
        }
    }

    fn transfer(&self, place: Place, register: View) -> Transfer {
        Transfer { place, register, shape: self.shape }
    }

    /// The elements at a place, if they can be a value where they are.
    #[inline(always)]
    fn in_place(&self, place: &Place) -> Option<View> {
        let runs = place.strides[COLUMNS] == 1 && place.tables.iter().all(Option::is_none);
        let view = View { start: place.start, stride: place.strides[ROWS] * self.instruction.dtype.size() as isize };
        (runs && self.shape[COLUMNS].is_multiple_of(MAX_LANES)).then_some(view)
    }

    /// The elements at a place: where they are if that is allowed, and otherwise in the register.
    #[inline(always)]
    unsafe fn fetch(&self, place: Place, borrow: bool) -> View {
        let size = self.instruction.dtype.size();
        if let Some(view) = self.in_place(&place).filter(|_| borrow) {
            return view;
        }
        // SAFETY: the caller vouches for the place.
        unsafe { self.transfer(place, self.register).load(self.frame.isa, size) };
        self.register
    }

    unsafe fn spread(&self, from: Varies) -> View {
        let (source, size) = (self.operand(0), self.instruction.dtype.size());
        let place = Place { start: source.start, strides: from.map(isize::from), tables: [None; 3] };
        // Equal rows need not be written out.
        let one_row = !from[ROWS] && self.shape[COLUMNS].is_multiple_of(MAX_LANES);
        if one_row && from[COLUMNS] {
            return View { stride: 0, ..source };
        }
        let shape = [if one_row { 1 } else { self.shape[ROWS] }, self.shape[COLUMNS]];
        // SAFETY: the source is contiguous along the one side that it may vary on.
        unsafe { Transfer { place, register: self.register, shape }.load(self.frame.isa, size) };
        View { stride: if one_row { 0 } else { self.register.stride }, ..self.register }
    }

    unsafe fn check(&self, size: i64, wrap: bool, check: Option<usize>) {
        let mut unreported = check;
        for row in 0..self.shape[ROWS] {
            let (given, safe) = (self.operand(0).row::<i64>(row), self.register.row::<i64>(row));
            for column in 0..self.shape[COLUMNS] {
                // SAFETY: the operand and the register have the instruction's shape.
                let (index, safe) = unsafe { (*given.add(column), &mut *safe.add(column)) };
                *safe = if wrap && index < 0 { index + size } else { index };
                if !(0..size).contains(safe) {
                    *safe = 0;
                    if let Some(check) = unreported.take() {
                        let position = [self.block[ROWS].start + row, self.block[COLUMNS].start + column];
                        self.frame.fail(Failure { check, position, index });
                    }
                }
            }
        }
    }
}
