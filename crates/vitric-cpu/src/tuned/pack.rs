//! The layout of right operands: panels as wide as a tile, each a contiguous run of rows.

use std::ops::Range;

use half::{bf16, f16};
use vitric_ir::DType;

use super::blocks::{self, Dot};
use super::scaling::Scaling;
use super::tile::Word;
use super::winograd::{Variant, line};
use crate::checked::Check;
use crate::frame::chunks;
use crate::grid::Walk;
use crate::simd::{Isa, MAX_LANES, Routine, Vector, transposed};

/// What a panel holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Words that a microkernel reads as they are. Quads follow one row of sums that undo the left zero point.
    Words(Word),
    /// `F16` or `BF16`, which are widened a block at a time, as are the next.
    Halves,
    /// The [`Scaling`] of every group, and then bytes. `I4` and `U8` have two rows in a byte.
    Scaled(Scaling),
    /// As [`super::blocks`] wants them. The last panel is as wide as the others.
    Blocks(Scaling, Dot),
    /// Floats: one matrix for each point of a transformed 3x3 window.
    Winograd(Variant),
    /// Floats, as [`super::winograd::line`] wants them.
    WinogradLine,
    /// Integers less their zero point, as floats. They follow one row of sums that undo the left zero point.
    Levels,
    /// After such a row, quads whose taps are from [`LINES_IN_QUAD`] lines of a window that has so many `across`.
    Triples { across: usize },
}

/// Most windows have three lines, and a fourth byte would only cost another load.
pub const LINES_IN_QUAD: usize = 3;

/// Equal matrices in a buffer, and how they are packed. Strides count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    pub dtype: DType,
    pub offset: isize,
    pub batches: Walk,
    pub depth: Walk,
    pub columns: usize,
    pub column_stride: isize,
    /// The depth is this many equal runs, each of which starts on a new word.
    pub segments: usize,
    pub zero_points: [i32; 2],
    pub form: Form,
}

/// The start of the buffer that holds the matrices, and of their scales and zeros if they have them.
pub type Sources = [*const u8; 3];

impl Matrices {
    pub fn word(&self) -> Word {
        if let Form::Words(word) = self.form { word } else { Word::Float }
    }

    /// The words in each segment.
    pub fn run(&self) -> usize {
        let weights = self.depth.count() * if self.dtype == DType::U8 { 2 } else { 1 };
        (weights / self.segments).div_ceil(self.word().holds())
    }

    /// Whether they are quads, and none of those of a left operand reaches past its own elements.
    pub fn has_whole_quads(&self) -> bool {
        match self.form {
            Form::Words(Word::Quad) => (self.depth.count() / self.segments).is_multiple_of(Word::Quad.holds()),
            form => matches!(form, Form::Triples { .. }),
        }
    }

    /// Whether a weight has four bits.
    pub fn has_nibbles(&self) -> bool {
        matches!(self.dtype, DType::I4 | DType::U8)
    }

    /// For one column, the bytes of a panel that come before this row.
    pub fn bytes_before(&self, row: usize) -> usize {
        match self.form {
            Form::Words(Word::Quad) | Form::Levels | Form::Triples { .. } => 4 + 4 * row,
            Form::Words(_) | Form::Winograd(_) | Form::WinogradLine => 4 * row,
            Form::Halves => 2 * row,
            Form::Scaled(scaling) | Form::Blocks(scaling, _) => {
                scaling.bytes() * (self.run() / scaling.group) + if self.has_nibbles() { row / 2 } else { row }
            }
        }
    }

    pub fn column_bytes(&self) -> usize {
        match self.form {
            Form::Winograd(variant) => self.bytes_before(variant.points() * self.run()),
            Form::WinogradLine => self.bytes_before(line::planes(self.segments) * self.run()),
            Form::Triples { across } => self.bytes_before((self.segments / across).div_ceil(LINES_IN_QUAD) * across),
            Form::Scaled { .. } => self.bytes_before(self.run().next_multiple_of(2)),
            _ => self.bytes_before(self.segments * self.run()),
        }
    }

    /// The offset of the panel that starts at this column.
    pub fn panel_start(&self, isa: Isa, batch: usize, column: usize) -> usize {
        let unit = if let Form::Blocks(..) = self.form { isa.panel() } else { isa.lanes() };
        (batch * self.columns.next_multiple_of(unit) + column) * self.column_bytes()
    }

    pub fn bytes(&self, isa: Isa) -> usize {
        self.panel_start(isa, self.batches.count(), 0)
    }

    /// The positions from their first element to their last, unless they have none.
    fn span(&self) -> Option<Range<i128>> {
        let columns = Walk::new([(self.columns, self.column_stride)]);
        let walks = [&self.batches, &self.depth, &columns];
        let start = self.offset as i128;
        let (low, high) = walks.iter().map(|walk| walk.reach()).fold((start, start), |a, b| (a.0 + b.0, a.1 + b.1));
        walks.iter().all(|walk| walk.count() > 0).then_some(low..high + 1)
    }

    /// Whether a buffer of so many elements holds them all.
    pub fn lie_within(&self, elements: usize) -> bool {
        self.span().is_none_or(|span| span.start >= 0 && span.end <= elements as i128)
    }

    /// Names what packing all panels touches, if they have no scales.
    pub fn footprint(&self, check: &Check, source: *const u8, packed: *mut u8) {
        if let Some(Range { start, end }) = self.span() {
            let first = source.wrapping_offset(start as isize * self.dtype.size() as isize);
            check.reads("an operand that is packed", first, (end - start) as usize * self.dtype.size());
        }
        check.writes("its packed copy", packed, self.bytes(check.frame.isa));
    }

    /// The panels in all of the matrices.
    pub fn panels(&self, isa: Isa) -> usize {
        self.batches.count() * self.columns.div_ceil(isa.panel())
    }

    /// # Safety
    /// The sources must hold the matrices, `number` must be below [`Self::panels`], and `packed` must have room for
    /// [`Self::bytes`]. No other thread may pack the same panel.
    pub unsafe fn pack(&self, isa: Isa, number: usize, sources: Sources, packed: *mut u8) {
        let across = self.columns.div_ceil(isa.panel());
        let batch = number / across;
        let first = number % across * isa.panel();
        let columns = isa.panel().min(self.columns - first);
        let start = self.offset + self.batches.offset(batch) + first as isize * self.column_stride;
        if let Form::Blocks(scaling, dot) = self.form {
            let to = packed.wrapping_add(self.panel_start(isa, 0, first));
            // SAFETY: these are columns of the one matrix, and `to` is their panel.
            return unsafe { blocks::pack(isa, self, (scaling, dot), first..first + columns, sources, to) };
        }
        let panel = Panel {
            matrices: self,
            byte_bias: isa.byte_bias(),
            from: sources[0].wrapping_offset(start * self.dtype.size() as isize),
            to: packed.wrapping_add(self.panel_start(isa, batch, first)),
            columns,
            width: columns.next_multiple_of(isa.lanes()),
        };
        // SAFETY: the panel's elements are among the matrices', which the sources hold. It takes `width * column_bytes`
        // from its start, which ends where the next panel starts.
        unsafe {
            if columns < panel.width || self.dtype.is_integer() {
                panel.to.write_bytes(0, panel.width * self.column_bytes());
            }
            if let Form::Scaled(scaling) = self.form {
                panel.copy_scales(scaling, first, sources);
            }
            isa.run(&panel);
        }
    }
}

/// Packs one panel. To be safe, `from` must lead to its first element in the source, and `to` to room for all of it.
struct Panel<'a> {
    matrices: &'a Matrices,
    byte_bias: i32,
    from: *const u8,
    to: *mut u8,
    columns: usize,
    width: usize,
}

impl Routine for Panel<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let matrices = self.matrices;
        let (to, width) = (self.to.wrapping_add(self.width * matrices.bytes_before(0)), self.width);
        // SAFETY: every position that is written is one of the panel's.
        unsafe {
            match matrices.dtype {
                DType::F32 if matrices.column_stride == 1 && matrices.depth.stride().is_some() => self.copy_rows::<V>(),
                DType::F32 if matrices.depth.is_dense() => self.transpose::<V>(),
                DType::F16 if matrices.form != Form::Halves => self.floats(f16::to_f32),
                _ => self.by_elements(),
            }
            match matrices.form {
                Form::Winograd(variant) => variant.transform_weights::<V>(to.cast(), matrices.run() * width),
                Form::WinogradLine => {
                    line::transform_weights::<V>(to.cast(), matrices.segments, matrices.run() * width)
                }
                _ => {}
            }
        }
    }
}

impl Panel<'_> {
    /// Packs in the other forms, with code that all instruction sets share.
    ///
    /// # Safety
    /// As for the routine.
    #[inline(never)]
    unsafe fn by_elements(&self) {
        let matrices = self.matrices;
        let [left_zero, right_zero] = matrices.zero_points;
        let to = self.to.wrapping_add(self.width * matrices.bytes_before(0));
        let width = self.width;
        // SAFETY: every position that is written is one of the panel's.
        unsafe {
            match (matrices.form, matrices.dtype) {
                (Form::Halves, _) => self.floats(|bits: u16| bits),
                (Form::Scaled { .. }, DType::I4) => self.each(|row, column, x: u8| {
                    *to.add(row / 2 * width + column) |= (x & 0xf) << (row % 2 * 4);
                }),
                (Form::Scaled { .. }, _) => self.each(|row, column, x: u8| *to.add(row * width + column) = x),
                (Form::Words(Word::Pair), _) => self.each(|row, column, x: i8| {
                    *to.cast::<i16>().add((row / 2 * width + column) * 2 + row % 2) = i16::from(x) - right_zero as i16;
                }),
                (Form::Words(Word::Quad), _) => self.quads(|row| [row / 4, row % 4]),
                (Form::Triples { across }, _) => self.quads(|tap| {
                    let line = tap / across;
                    [line / LINES_IN_QUAD * across + tap % across, line % LINES_IN_QUAD]
                }),
                (Form::Levels, _) => self.each(|row, column, x: i8| {
                    let level = (i32::from(x) - right_zero) as f32;
                    *to.cast::<f32>().add(row * width + column) = level;
                    *self.to.cast::<f32>().add(column) -= level * left_zero as f32;
                }),
                (Form::Words(Word::Brain), _) => self.each(|row, column, bits: u16| {
                    *to.cast::<u16>().add((row / 2 * width + column) * 2 + row % 2) = bits;
                }),
                (_, DType::BF16) => self.floats(bf16::to_f32),
                _ => self.floats(|x: f32| x),
            }
        }
    }

    /// Packs `i8`, each into the row of words and the byte that `place` gives for its step of the depth.
    ///
    /// # Safety
    /// As for the routine. The panel must be zeros, and have those rows after that of its sums.
    #[inline(always)]
    unsafe fn quads(&self, place: impl Fn(usize) -> [usize; 2]) {
        let (sums, zero) = (self.to.cast::<i32>(), self.matrices.zero_points[0] + self.byte_bias);
        // SAFETY: every position that is written is one of the panel's.
        unsafe {
            self.each(|step, column, x: i8| {
                let [row, byte] = place(step);
                *sums.add((1 + row) * self.width + column).cast::<i8>().add(byte) = x;
                *sums.add(column) = (*sums.add(column)).wrapping_sub(i32::from(x) * zero);
            });
        }
    }

    /// Packs `f32` whose rows are contiguous and evenly spaced.
    ///
    /// # Safety
    /// As for the routine, with a source that lies so.
    #[inline(always)]
    unsafe fn copy_rows<V: Vector>(&self) {
        let depth = &self.matrices.depth;
        let mut from = self.from.cast::<f32>();
        let mut to = self.to.cast::<f32>();
        let stride = depth.stride().unwrap_or(0);
        for _ in 0..depth.count() {
            for vector in 0..self.width / V::LANES {
                let first = vector * V::LANES;
                // SAFETY: the source's row has `columns` elements, of which the last vector is masked, and the panel's
                // has whole vectors.
                unsafe { V::load_first(from.add(first), V::LANES.min(self.columns - first)).store(to.add(first)) };
            }
            (from, to) = (from.wrapping_offset(stride), to.wrapping_add(self.width));
        }
    }

    /// Packs `f32` whose columns are each contiguous, in whatever order, a square of vectors at a time.
    ///
    /// # Safety
    /// As for the routine, with a source that lies so.
    #[inline(always)]
    unsafe fn transpose<V: Vector>(&self) {
        let Matrices { ref depth, column_stride, .. } = *self.matrices;
        let from = self.from.cast::<f32>();
        let to = self.to.cast::<f32>();
        let length = depth.count();
        for steps in chunks(0..length, V::LANES) {
            let mut rows = [0; MAX_LANES];
            rows.iter_mut().zip(steps.clone()).for_each(|(row, offset)| *row = depth.position(offset));
            for first in (0..self.width).step_by(V::LANES) {
                let mut square = [V::splat(0.0); MAX_LANES];
                // SAFETY: columns past the last repeat it, and the steps are within one contiguous column. Each of
                // `rows` is a position in the depth, and the panel's rows have whole vectors.
                unsafe {
                    for (lane, vector) in square[..V::LANES].iter_mut().enumerate() {
                        let column = (first + lane).min(self.columns - 1) as isize;
                        *vector = V::load_first(from.offset(column * column_stride).add(steps.start), steps.len());
                    }
                    for (step, vector) in transposed(square)[..V::LANES].iter().enumerate() {
                        if step < steps.len() {
                            vector.store(to.add(rows[step] * self.width + first));
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for the routine, with a source of `A` and a panel of `R`.
    #[inline(always)]
    unsafe fn floats<A: Copy, R>(&self, convert: impl Fn(A) -> R) {
        let to = self.to.cast::<R>();
        let width = self.width;
        // SAFETY: the panel has a row for each step of the depth.
        unsafe {
            self.each(
                #[inline(always)]
                |row, column, x| to.add(row * width + column).write(convert(x)),
            )
        }
    }

    /// Visits each element with its row, counted so that segments start on words, and its column.
    ///
    /// # Safety
    /// The source must have elements of `A`.
    #[inline(always)]
    unsafe fn each<A: Copy>(&self, visit: impl Fn(usize, usize, A)) {
        let Matrices { ref depth, segments, column_stride, .. } = *self.matrices;
        let length = depth.count() / segments;
        let padded = self.matrices.run() * self.matrices.word().holds();
        let from = self.from.cast::<A>();
        let columns = self.columns;
        let mut offsets = [0; 64];
        for segment in 0..segments {
            for steps in chunks(0..length, offsets.len()) {
                let offsets = &mut offsets[..steps.len()];
                depth.fill(segment * length + steps.start, offsets);
                let rows = || (segment * padded + steps.start..).zip(offsets.iter().map(|&offset| offset as isize));
                // SAFETY: the offsets are those of the depth, and each column is one of the panel's, so each element is
                // one of the matrices'.
                unsafe {
                    if column_stride == 1 {
                        for (row, offset) in rows() {
                            (0..columns).for_each(|column| visit(row, column, *from.offset(offset).add(column)));
                        }
                    } else {
                        for column in 0..columns {
                            let start = from.wrapping_offset(column as isize * column_stride);
                            rows().for_each(|(row, offset)| visit(row, column, *start.wrapping_offset(offset)));
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    /// The sources must have a scale and a zero for each column and group, and the panel's columns must start at
    /// `first`.
    unsafe fn copy_scales(&self, scaling: Scaling, first: usize, sources: Sources) {
        let groups = self.matrices.run() / scaling.group;
        for column in 0..self.columns {
            for group in 0..groups {
                let rows = self.to.wrapping_add(group * scaling.bytes() * self.width);
                // SAFETY: the tables have an entry for each column and group, and so has the panel.
                unsafe { scaling.copy(sources, (first + column) * groups + group, rows, self.width, column) };
            }
        }
    }
}
