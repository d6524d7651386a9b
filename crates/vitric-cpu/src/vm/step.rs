//! One instruction on one block.

use super::indices::IndexRange;
use super::lanes::{Arithmetic, CHUNK, Held, Lanes};
use super::moves::{Place, Transfer};
use super::schedule::Scheduled;
use super::{Access, Block, Op, View};
use crate::checked::Mode;
use crate::frame::{Failure, Frame};
use crate::grid::{COLUMNS, ROWS};

pub struct Step<'a> {
    frame: &'a Frame<'a>,
    block: &'a Block,
    held: &'a [Held],
    scheduled: &'a Scheduled,
    rows: usize,
    columns: usize,
    register: View,
}

fn plain(view: View) -> Held {
    Held { view, step: CHUNK }
}

/// Writes a chunk of the element at `from`, which has `size` bytes.
///
/// # Safety
/// `size` must be 4 or 8, `from` must lead to such an element, and `to` must have room for a chunk of them.
#[inline(always)]
unsafe fn splat(from: *const u8, size: usize, to: *mut u8) {
    // SAFETY: the element has `size` bytes, and the chunk that is written has elements of that size.
    unsafe {
        match size {
            4 => to.cast::<[u32; CHUNK]>().write([*from.cast(); CHUNK]),
            _ => to.cast::<[u64; CHUNK]>().write([*from.cast(); CHUNK]),
        }
    }
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn new(frame: &'a Frame, block: &'a Block, held: &'a [Held], scheduled: &'a Scheduled) -> Self {
        let count = |side: usize| if scheduled.instruction.varies[side] { block[side].len() } else { 1 };
        let (rows, columns) = (count(ROWS), count(COLUMNS));
        let register = View { start: frame.own(scheduled.register), stride: (columns * scheduled.size) as isize };
        Self { frame, block, held, scheduled, rows, columns, register }
    }

    #[inline(always)]
    fn operand(&self, position: usize) -> Held {
        self.scheduled.instruction.operands.get(position).map_or(plain(View::NONE), |&value| self.held[value])
    }

    /// Gives where the value is held. Arithmetic may put it in `target`.
    ///
    /// # Safety
    /// As for [`super::Program::run`]. The steps before this one must have run on the same block.
    #[inline(always)]
    pub unsafe fn execute(&self, inputs: &[View], target: Option<View>) -> Held {
        let &Self { scheduled: &Scheduled { ref instruction, size, .. }, register, .. } = self;
        // SAFETY: operands have the instruction's shape, and the plan keeps every index within its buffer.
        unsafe {
            match &instruction.op {
                Op::Const(bits) => {
                    self.frame.check(|check| check.writes("a constant", register.start, CHUNK * size));
                    splat((&raw const *bits).cast(), size, register.start);
                    return Held { view: View { stride: 0, ..register }, step: 0 };
                }
                Op::Positions(side, walk) => {
                    walk.fill(self.block[*side].start, self.frame.slice_mut(register.row(0), self.rows * self.columns));
                }
                Op::Input(input) => return plain(self.fetch(Place::of(inputs[*input], size), true)),
                Op::Load { access, borrow } => return plain(self.fetch(self.place(access), *borrow)),
                Op::Store(access) => {
                    let place = self.place(access);
                    let value = self.operand(0).view;
                    if place.start != value.start {
                        self.transfer(place, value).store(self.frame, size, self.operand(1).view);
                    }
                }
                &Op::Accumulate { ref access, combine, by_rows } => self.frame.run(&super::accumulate::Accumulation {
                    transfer: self.transfer(self.place(access), self.operand(0).view),
                    guard: self.operand(1).view,
                    by_rows,
                    dtype: instruction.dtype,
                    combine,
                }),
                &Op::Spread { briefly } => return self.spread(briefly),
                &Op::Arithmetic(arithmetic) => return plain(self.compute(arithmetic, target)),
                &Op::Checked { size, wrap, check } => return plain(self.check(IndexRange { size, wrap }, check)),
            }
        }
        plain(register)
    }

    /// # Safety
    /// As for [`Self::execute`].
    #[inline(always)]
    unsafe fn compute(&self, arithmetic: Arithmetic, target: Option<View>) -> View {
        let &Self { scheduled, rows, columns, register, .. } = self;
        let home = scheduled.home.as_ref().and_then(|home| self.in_place(&self.place(home)));
        let output = home.or(target.filter(|_| self.is_chunked())).unwrap_or(register);
        let inputs = [self.operand(0), self.operand(1), self.operand(2)];
        let continues = |position: usize| {
            let Held { view, step } = inputs[position];
            view.start.is_null()
                || view.stride as usize == if step == 0 { 0 } else { columns * scheduled.operand_sizes[position] }
        };
        let flat = output.stride == register.stride && continues(0) && continues(1) && continues(2);
        let (rows, count) = if flat { (1, rows * columns) } else { (rows, columns) };
        let lanes = Lanes { output, inputs, rows, chunks: count.div_ceil(CHUNK) };
        self.frame.check(|check| lanes.footprint(check, scheduled.size, scheduled.operand_sizes));
        // SAFETY: each operand has the instruction's shape, in whole chunks or with room up to one. So has the output:
        // a buffer or the target is used only if its rows are whole chunks.
        unsafe { arithmetic.apply(self.frame.isa, &lanes) };
        output
    }

    #[inline(always)]
    fn is_chunked(&self) -> bool {
        self.columns.is_multiple_of(CHUNK)
    }

    #[inline(always)]
    fn place(&self, access: &Access) -> Place {
        let offset =
            |side: usize| self.block[side].start as isize * access.strides[side] * self.scheduled.size as isize;
        let table = |number: usize| access.tables[number].map(|value| self.held[value].view);
        let start = self.frame.at::<u8>(access.address).wrapping_offset(offset(ROWS) + offset(COLUMNS));
        let mut place = Place { start, strides: access.strides, tables: [table(0), table(1), table(2)] };
        if let Some(table) = place.tables[ROWS] {
            // SAFETY: the table has an entry for each row.
            let offsets = unsafe { self.frame.slice(table.row::<i64>(0), self.rows) };
            // Rows that are irregular over the whole grid are mostly evenly spaced within one block.
            let step = offsets[1.min(self.rows - 1)] - offsets[0];
            if offsets.windows(2).all(|pair| pair[1] - pair[0] == step) {
                place.start = start.wrapping_offset(offsets[0] as isize * self.scheduled.size as isize);
                (place.strides[ROWS], place.tables[ROWS]) = (access.strides[ROWS] + step as isize, None);
            }
        }
        place
    }

    #[inline(always)]
    fn transfer(&self, place: Place, register: View) -> Transfer {
        Transfer { place, register, shape: [self.rows, self.columns] }
    }

    /// The elements at a place, if they can be a value where they are.
    #[inline(always)]
    fn in_place(&self, place: &Place) -> Option<View> {
        let runs = place.strides[COLUMNS] == 1 && place.tables.iter().all(Option::is_none);
        let view = View { start: place.start, stride: place.strides[ROWS] * self.scheduled.size as isize };
        (runs && self.is_chunked()).then_some(view)
    }

    /// The elements at a place: where they are if that is allowed, and otherwise in the register.
    ///
    /// # Safety
    /// Each element of the place, at the instruction's shape, must lie in its buffer.
    #[inline(always)]
    unsafe fn fetch(&self, place: Place, borrow: bool) -> View {
        let is_one_run = self.columns == 1
            && self.rows.is_multiple_of(CHUNK)
            && place.strides[ROWS] == 1
            && place.tables.iter().all(Option::is_none);
        let column = is_one_run.then_some(View { start: place.start, ..self.register });
        let borrowed = self.in_place(&place).or(column).filter(|_| borrow);
        if let Some(view) = borrowed {
            self.frame
                .check(|check| check.rows("a load", Mode::Read, view, self.rows, self.columns * self.scheduled.size));
        }
        borrowed.unwrap_or_else(|| {
            // SAFETY: the place has the instruction's shape, and the register has room for a block.
            unsafe { self.transfer(place, self.register).load(self.frame, self.scheduled.size) };
            self.register
        })
    }

    /// # Safety
    /// As for [`Self::execute`].
    #[inline(always)]
    unsafe fn spread(&self, briefly: bool) -> Held {
        let source = self.operand(0).view;
        let from = self.scheduled.source;
        let size = self.scheduled.size;
        // Equal rows need not be written out, nor equal chunks.
        let rows = if from[ROWS] { self.rows } else { 1 };
        let stride = |elements: usize| if rows > 1 { (elements * size) as isize } else { 0 };
        // SAFETY: the source is contiguous along the one side that it may vary on, and no more than a block is written.
        unsafe {
            if briefly && !from[COLUMNS] && (rows == 1 || self.is_chunked()) {
                let view = View { stride: stride(CHUNK), ..self.register };
                self.frame.check(|check| {
                    check.reads("a value that is repeated", source.start, rows * size);
                    check.rows("its repetitions", Mode::Write, view, rows, CHUNK * size);
                });
                (0..rows).for_each(|row| splat(source.start.add(row * size), size, view.row(row)));
                return Held { view, step: 0 };
            }
            if from[COLUMNS] && self.is_chunked() {
                return plain(View { stride: 0, ..source });
            }
            let place = Place { start: source.start, strides: from.map(isize::from), tables: [None; 3] };
            let mut transfer = self.transfer(place, self.register);
            if self.is_chunked() {
                (transfer.shape[ROWS], transfer.register.stride) = (rows, stride(self.columns));
            }
            transfer.load(self.frame, size);
            plain(transfer.register)
        }
    }

    /// # Safety
    /// As for [`Self::execute`].
    unsafe fn check(&self, range: IndexRange, mut unreported: Option<usize>) -> View {
        let given = self.operand(0).view;
        let is_flat = given.stride == self.register.stride;
        let (rows, count) = if is_flat { (1, self.rows * self.columns) } else { (self.rows, self.columns) };
        // SAFETY: the operand has the instruction's shape.
        let indices = |row: usize| unsafe { self.frame.slice(given.row::<i64>(row), count) };
        if (0..rows).all(|row| range.holds_as_given(self.frame.isa, indices(row))) {
            return given;
        }
        for row in 0..rows {
            // SAFETY: so has the register, which is other memory.
            let safe = unsafe { self.frame.slice_mut(self.register.row::<i64>(row), count) };
            safe.iter_mut().zip(indices(row)).for_each(|(safe, &index)| *safe = range.position(index).unwrap_or(0));
            if let Some(check) = unreported
                && let Some(at) = indices(row).iter().position(|&index| range.position(index).is_none())
            {
                let within = [row + at / self.columns, at % self.columns];
                let position = [ROWS, COLUMNS].map(|side| self.block[side].start + within[side]);
                self.frame.fail(Failure { check, position, index: indices(row)[at] });
                unreported = None;
            }
        }
        self.register
    }
}
