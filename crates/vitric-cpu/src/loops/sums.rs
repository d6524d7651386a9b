//! Sums of floats in about twice their precision: `f32` in `f64`, and `f64` with the rounding errors kept apart.
//!
//! A sum of equal numbers is then rounded only once, so their mean is that number wherever any sum could give it.

use std::slice::from_raw_parts_mut;

use crate::checked::{Check, Footprint};
use crate::frame::chunks;
use crate::memory::ALIGNMENT;
use crate::simd::{MAX_LANES, Routine, Vector, prefetch_near};
use crate::vm::View;

/// Adds each lane of a vector to its own total.
#[inline(always)]
fn add_widened<V: Vector>(totals: &mut [f64; MAX_LANES], values: V) {
    let mut narrow = [0.0; MAX_LANES];
    values.write(&mut narrow);
    for lane in 0..V::LANES {
        totals[lane] += f64::from(narrow[lane]);
    }
}

/// The sum of a row.
#[inline(always)]
pub fn of_row<V: Vector>(values: &[f32]) -> f64 {
    let (mut even, mut odd) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
    let mut pairs = values.chunks_exact(2 * V::LANES);
    for pair in &mut pairs {
        add_widened(&mut even, V::read(pair));
        add_widened(&mut odd, V::read(&pair[V::LANES..]));
    }
    for rest in pairs.remainder().chunks(V::LANES) {
        add_widened(&mut even, V::read_first(rest));
    }
    (0..V::LANES).for_each(|lane| even[lane] += odd[lane]);
    // If the compiler sees the lanes being folded, it shuffles them in the loop above.
    let mut lanes = std::hint::black_box(even);
    for half in [8, 4, 2, 1].into_iter().filter(|&half| half < V::LANES) {
        (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
    }
    lanes[0]
}

/// Adds each column of a block of `f32` to its total.
///
/// # Safety
/// `values` must have these rows and columns. There must be a total for each column, rounded up to whole vectors.
#[inline(always)]
pub unsafe fn add_columns<V: Vector>(values: View, [rows, columns]: [usize; 2], totals: *mut f64) {
    const TOGETHER: usize = 16;
    for some in chunks(0..rows, TOGETHER) {
        for vector in chunks(0..columns, V::LANES) {
            let mut lanes = [0.0; MAX_LANES];
            // SAFETY: each row has the columns of this vector, and the totals are whole vectors that only this call
            // uses.
            unsafe {
                for row in some.clone() {
                    add_widened(&mut lanes, V::load_first(values.row::<f32>(row).add(vector.start), vector.len()));
                }
                let totals = from_raw_parts_mut(totals.add(vector.start), V::LANES);
                totals.iter_mut().zip(lanes).for_each(|(total, sum)| *total += sum);
            }
        }
    }
}

/// Adds the first so many `rows` of a table, at these `offsets`, to the totals of their columns. It fetches the rows that
/// follow meanwhile. To be safe, those rows must have the columns, and the totals must cover them in whole vectors.
pub struct GatheredRows<'a> {
    pub table: *const f32,
    pub offsets: &'a [i64],
    pub rows: usize,
    pub columns: usize,
    pub totals: *mut f64,
}

impl GatheredRows<'_> {
    #[inline(always)]
    fn row(&self, number: usize) -> *const f32 {
        self.table.wrapping_offset(self.offsets[number] as isize)
    }

    /// # Safety
    /// As for the routine, whose rows must include so many from the `first` on.
    #[inline(always)]
    unsafe fn add<V: Vector, const ROWS: usize>(&self, first: usize) {
        const ROWS_AHEAD: usize = 16;
        const COLUMNS_AHEAD: usize = 128;
        for ahead in first + ROWS_AHEAD..self.offsets.len().min(first + ROWS_AHEAD + ROWS) {
            let lines = (0..self.columns.min(COLUMNS_AHEAD)).step_by(ALIGNMENT / size_of::<f32>());
            lines.for_each(|column| prefetch_near(self.row(ahead).wrapping_add(column).cast()));
        }
        let rows: [*const f32; ROWS] = std::array::from_fn(|row| self.row(first + row));
        for column in (0..self.columns).step_by(V::LANES) {
            let mut lanes = [0.0; MAX_LANES];
            // SAFETY: each row has the columns of this vector, and the totals are whole vectors.
            unsafe {
                lanes[..V::LANES].copy_from_slice(from_raw_parts_mut(self.totals.add(column), V::LANES));
                for row in rows {
                    add_widened(&mut lanes, V::load_first(row.add(column), V::LANES.min(self.columns - column)));
                }
                from_raw_parts_mut(self.totals.add(column), V::LANES).copy_from_slice(&lanes[..V::LANES]);
            }
        }
    }
}

impl Footprint for GatheredRows<'_> {
    fn footprint(&self, check: &Check) {
        (0..self.rows).for_each(|row| check.reads("a gathered row", self.row(row), self.columns));
        check.writes("the totals of gathered rows", self.totals, self.columns.next_multiple_of(check.lanes()));
    }
}

impl Routine for GatheredRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        const TOGETHER: usize = 4;
        let whole = self.rows - self.rows % TOGETHER;
        // SAFETY: each row is taken once.
        unsafe {
            for first in (0..whole).step_by(TOGETHER) {
                self.add::<V, TOGETHER>(first);
            }
            for row in whole..self.rows {
                self.add::<V, 1>(row);
            }
        }
    }
}

/// Knuth's TwoSum: adds a value to `sum`, and exactly what that rounds away to `error`.
#[inline(always)]
fn add_compensated(sum: &mut f64, error: &mut f64, value: f64) {
    let rounded = *sum + value;
    let share_of_value = rounded - *sum;
    *error += (*sum - (rounded - share_of_value)) + (value - share_of_value);
    *sum = rounded;
}

/// Adds each value to its own sum.
#[inline(always)]
pub fn add_each_compensated(sums: &mut [f64], errors: &mut [f64], values: &[f64]) {
    for ((sum, error), &value) in sums.iter_mut().zip(errors).zip(values) {
        add_compensated(sum, error, value);
    }
}

/// Adds all values to one sum.
#[inline(always)]
pub fn add_all_compensated(sum: &mut f64, error: &mut f64, values: &[f64]) {
    let (vectors, rest) = values.as_chunks::<MAX_LANES>();
    let (mut sums, mut errors) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
    for vector in vectors {
        add_each_compensated(&mut sums, &mut errors, vector);
    }
    let lanes = if vectors.is_empty() { 0 } else { MAX_LANES };
    for &value in sums[..lanes].iter().chain(rest) {
        add_compensated(sum, error, value);
    }
    *error += errors[..lanes].iter().sum::<f64>();
}
