//! Combining the values of blocks into running totals.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use vitric_ir::{Combine, DType, Nan};
use vitric_plan::{Anchor, Reduction};

use super::sums;
use crate::checked::{Check, Footprint, Mode};
use crate::frame::{Binder, Frame};
use crate::grid::Grid;
use crate::number::{Number, with_number};
use crate::simd::{MAX_LANES, Routine, Vector};
use crate::vm::{BLOCK, Block, Compiler, Program, Varies, View};

/// Those of a block, and the rest of a vector that starts at the last.
const TOTALS: usize = BLOCK + MAX_LANES;

#[derive(Clone, Copy)]
pub enum Direction {
    /// A total for each row.
    Along,
    /// A total for each column.
    Across,
    /// A total for each row, which is also written out at each element.
    Running,
}

/// A reduction, with room for the totals and results of one strip.
pub struct Fold {
    value: Program,
    combine: Combine,
    dtype: DType,
    direction: Direction,
    /// Whether a sum of floats is taken in twice their precision. Those inside a norm or a softmax need not be.
    precise: bool,
    totals: usize,
    /// What the totals of a precise sum of `f64` lack.
    errors: Option<usize>,
    results: usize,
}

impl Fold {
    pub fn bind(binder: &mut Binder, grid: &Grid, reduction: &Reduction, direction: Direction, inputs: Varies) -> Self {
        let dtype = binder.body.exprs[reduction.value].dtype;
        let precise = reduction.combine == Combine::Sum
            && matches!(binder.body.anchor, Anchor::Reduce { .. } | Anchor::Segments { .. });
        Self {
            value: Compiler::new(binder, grid, inputs).value(reduction.value),
            combine: reduction.combine,
            dtype,
            direction,
            precise,
            errors: (precise && dtype == DType::F64).then(|| binder.scratch.take::<f64>(TOTALS)),
            totals: binder.scratch.take::<u64>(TOTALS),
            results: binder.scratch.take::<u64>(BLOCK),
        }
    }

    /// Starts `count` totals, at most a block's worth.
    ///
    /// # Safety
    /// `count` must be at most [`BLOCK`].
    pub unsafe fn start(&self, frame: &Frame, count: usize) {
        let wide = if self.dtype.is_float() { DType::F64 } else { DType::I64 };
        let identity = self.combine.identity(self.dtype).encode(wide);
        // SAFETY: `bind` reserved the totals and the errors.
        unsafe {
            frame.slice_mut(frame.own(self.totals), count).fill(identity);
            self.errors.inspect(|&errors| frame.slice_mut(frame.own::<f64>(errors), count).fill(0.0));
        }
    }

    /// Computes the values of a block, and adds them to the totals.
    ///
    /// # Safety
    /// As for [`Program::run`].
    pub unsafe fn absorb(&self, frame: &Frame, block: &Block, inputs: &[View]) {
        // SAFETY: the block lies in the grid and the inputs cover it, as the program needs. Its result then covers the
        // block, whose sides are no longer than the `BLOCK` totals and results that `bind` reserved.
        unsafe {
            let values = self.value.run(frame, block, inputs);
            let [rows, columns] = [block[0].len(), block[1].len()];
            frame.run(&Absorb { fold: self, frame, values, rows, columns, first: 0 });
        }
    }

    /// Computes the values of a block, for [`Self::absorb_part`].
    ///
    /// # Safety
    /// As for [`Program::run`], without inputs.
    pub unsafe fn values(&self, frame: &Frame, block: &Block) -> View {
        // SAFETY: the contract is the same.
        unsafe { self.value.run(frame, block, &[]) }
    }

    /// Adds so many rows and columns of values to the totals from the `first` on.
    ///
    /// # Safety
    /// The fold must run across. The values must be there, and their totals must be among the first [`BLOCK`].
    pub unsafe fn absorb_part(&self, frame: &Frame, values: View, [rows, columns]: [usize; 2], first: usize) {
        // SAFETY: the totals have room for a whole vector after the last.
        unsafe { frame.run(&Absorb { fold: self, frame, values, rows, columns, first }) }
    }

    /// The totals of a fold of floats, with room for a whole vector after the last.
    pub fn totals(&self, frame: &Frame) -> *mut f64 {
        frame.own(self.totals)
    }

    /// Rounds `count` totals into the results.
    ///
    /// # Safety
    /// `count` must be at most [`BLOCK`], and no earlier view of the results may be in use.
    pub unsafe fn finish(&self, frame: &Frame, count: usize) {
        // SAFETY: `bind` reserved the totals, the errors and the results.
        unsafe {
            if let Some(errors) = self.errors {
                let totals = frame.slice_mut(frame.own::<f64>(self.totals), count);
                let pairs = totals.iter_mut().zip(frame.slice(frame.own::<f64>(errors), count));
                // The error of a sum that is infinite or NaN means nothing.
                pairs.filter(|(_, error)| error.is_finite()).for_each(|(total, error)| *total += error);
            }
            with_number!(self.dtype, T => {
                let totals = frame.slice(frame.own(self.totals), count);
                let results = frame.slice_mut(frame.own::<T>(self.results), count);
                results.iter_mut().zip(totals).for_each(|(result, &total)| *result = T::narrow(total));
            });
        }
    }

    /// The results, in rows of this many.
    pub fn results(&self, frame: &Frame, columns: usize) -> View {
        View { start: frame.own(self.results), stride: (columns * self.dtype.size()) as isize }
    }
}

/// Adds a block of `values`, which have the fold's type, to the totals that the fold reserved in this thread's memory.
struct Absorb<'a> {
    fold: &'a Fold,
    frame: &'a Frame<'a>,
    values: View,
    rows: usize,
    columns: usize,
    /// The total of the first column. It is 0 unless the fold runs across.
    first: usize,
}

impl Footprint for Absorb<'_> {
    fn footprint(&self, check: &Check) {
        let &Self { fold, frame, values, rows, columns, first } = self;
        let row_bytes = columns * with_number!(fold.dtype, T => size_of::<T>());
        check.rows("the values of a reduction", Mode::Read, values, rows, row_bytes);
        let totals =
            if let Direction::Across = fold.direction { columns.next_multiple_of(check.lanes()) } else { rows };
        for offset in [fold.totals].into_iter().chain(fold.errors) {
            check.writes("the totals of a reduction", frame.own::<u64>(offset).wrapping_add(first), totals);
        }
        if let Direction::Running = fold.direction {
            check.rows("the results of a scan", Mode::Write, fold.results(frame, columns), rows, row_bytes);
        }
    }
}

impl Routine for Absorb<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the values have the fold's type.
        unsafe {
            match (self.fold.dtype, self.fold.combine, self.fold.direction) {
                (DType::F32, Combine::Sum, Direction::Along) => return self.sum_rows::<V>(),
                (DType::F32, Combine::Max(_) | Combine::Min(_), Direction::Along) if self.columns >= V::LANES => {
                    return self.extreme_rows::<V>();
                }
                (DType::F32, Combine::Sum, Direction::Across) => {
                    let totals = self.frame.own::<f64>(self.fold.totals).add(self.first);
                    return sums::add_columns::<V>(self.values, [self.rows, self.columns], totals);
                }
                _ => {}
            }
            if let Some(errors) = self.fold.errors {
                return self.sum_compensated(errors);
            }
            if let Direction::Running = self.fold.direction {
                return self.without_vectors();
            }
            let is_exact = self.fold.dtype.is_integer();
            with_number!(self.fold.dtype, T => match self.fold.combine {
                Combine::Sum if self.fold.dtype != DType::F32 => self.join::<T>(Number::plus),
                Combine::Max(nan) if is_exact || nan == Nan::Propagate => self.join::<T>(|a, b| a.greater(b, Nan::Propagate)),
                Combine::Min(nan) if is_exact || nan == Nan::Propagate => self.join::<T>(|a, b| a.lesser(b, Nan::Propagate)),
                _ => self.without_vectors(),
            });
        }
    }
}

/// Short branches are summed in `f32`, as trees that are so shallow that little is lost.
#[inline(always)]
fn sum<V: Vector>(values: &[f32]) -> f64 {
    const BRANCH: usize = 32;
    let mut total = 0.0;
    for branch in values.chunks(BRANCH * V::LANES) {
        let mut sums = [V::splat(0.0); 4];
        let mut fours = branch.chunks_exact(4 * V::LANES);
        for four in &mut fours {
            for (number, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + V::read(&four[number * V::LANES..]);
            }
        }
        for rest in fours.remainder().chunks(V::LANES) {
            sums[0] = sums[0] + V::read_first(rest);
        }
        total += f64::from(((sums[0] + sums[1]) + (sums[2] + sums[3])).fold(
            #[inline(always)]
            |a, b| a + b,
        ));
    }
    total
}

/// The extreme of at least one vector of values, unless one of them is NaN.
#[inline(always)]
fn extreme<V: Vector>(values: &[f32], join: impl Fn(V, V) -> V + Copy) -> Option<f32> {
    // The last vector may overlap the one before it, which changes no extreme.
    let last = V::read(&values[values.len() - V::LANES..]);
    let (mut extremes, mut nans) = ([last; 2], [last; 2]);
    for pair in values.chunks(2 * V::LANES) {
        for chain in 0..2 {
            if pair.len() >= (chain + 1) * V::LANES {
                let x = V::read(&pair[chain * V::LANES..]);
                extremes[chain] = join(extremes[chain], x);
                nans[chain] = V::select(x.equals(x), nans[chain], x);
            }
        }
    }
    let has_numbers = V::all(nans[0].equals(nans[0])) && V::all(nans[1].equals(nans[1]));
    if has_numbers { Some(join(extremes[0], extremes[1]).fold(join)) } else { None }
}

/// Joins values in independent lanes, which become vectors.
#[inline(always)]
fn along<T: Number>(mut total: T::Wide, values: &[T], join: impl Fn(T::Wide, T::Wide) -> T::Wide) -> T::Wide {
    let (vectors, rest) = values.as_chunks::<MAX_LANES>();
    if let [first, others @ ..] = vectors {
        let mut lanes = first.map(T::Wide::from);
        for vector in others {
            lanes.iter_mut().zip(vector).for_each(|(lane, &value)| *lane = join(*lane, value.into()));
        }
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| lanes[lane] = join(lanes[lane], lanes[lane + half]));
        }
        total = join(total, lanes[0]);
    }
    rest.iter().fold(total, |total, &value| join(total, value.into()))
}

impl Absorb<'_> {
    /// # Safety
    /// As for the routine, whose values must be `f32`.
    #[inline(always)]
    unsafe fn sum_rows<V: Vector>(&self) {
        for row in 0..self.rows {
            // SAFETY: there is a total for each row of the values.
            unsafe {
                let values = from_raw_parts(self.values.row(row), self.columns);
                *self.frame.own::<f64>(self.fold.totals).add(row) +=
                    if self.fold.precise { sums::of_row::<V>(values) } else { sum::<V>(values) };
            }
        }
    }

    /// # Safety
    /// As for the routine, whose values must be `f32`, in rows of at least one vector.
    #[inline(always)]
    unsafe fn extreme_rows<V: Vector>(&self) {
        for row in 0..self.rows {
            // SAFETY: there is a total for each row of the values.
            let (values, total) = unsafe {
                (
                    from_raw_parts(self.values.row(row), self.columns),
                    &mut *self.frame.own::<f64>(self.fold.totals).add(row),
                )
            };
            let (found, join, nan): (_, fn(f64, f64, Nan) -> f64, _) = match self.fold.combine {
                Combine::Max(nan) => (extreme(values, V::max), Number::greater, nan),
                Combine::Min(nan) => (extreme(values, V::min), Number::lesser, nan),
                _ => unreachable!("only extremes come here"),
            };
            let found = found.or((nan == Nan::Propagate).then_some(f32::NAN));
            let candidates = if found.is_some() { found.as_slice() } else { values };
            *total = candidates.iter().fold(*total, |total, &value| join(total, value.into(), nan));
        }
    }

    /// # Safety
    /// As for the routine, whose values must be `f64`. `errors` must be the fold's.
    #[inline(always)]
    unsafe fn sum_compensated(&self, errors: usize) {
        let &Self { fold, frame, values, rows, columns, first } = self;
        // SAFETY: the values cover the block, and `bind` reserved a block of totals and one of errors.
        unsafe {
            let totals = &mut from_raw_parts_mut(frame.own(fold.totals), BLOCK)[first..];
            let errors = &mut from_raw_parts_mut(frame.own(errors), BLOCK)[first..];
            for row in 0..rows {
                let values = from_raw_parts(values.row(row), columns);
                match fold.direction {
                    Direction::Across => sums::add_each_compensated(totals, errors, values),
                    _ => sums::add_all_compensated(&mut totals[row], &mut errors[row], values),
                }
            }
        }
    }

    /// # Safety
    /// As for the routine, whose values must be `T`. The fold must not be a running one.
    #[inline(always)]
    unsafe fn join<T: Number>(&self, join: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
        let &Self { fold, frame, values, rows, columns, first } = self;
        let totals = frame.own::<T::Wide>(fold.totals).wrapping_add(first);
        for row in 0..rows {
            // SAFETY: the values cover the block, and the totals cover the side that they are for.
            unsafe {
                let values = from_raw_parts(values.row::<T>(row), columns);
                if let Direction::Along = fold.direction {
                    *totals.add(row) = along(*totals.add(row), values, join);
                } else {
                    for (total, &value) in from_raw_parts_mut(totals, columns).iter_mut().zip(values) {
                        *total = join(*total, value.into());
                    }
                }
            }
        }
    }

    /// Scans gain nothing by wider vectors, and the other folds that come here are rare, so all instruction sets share
    /// this code.
    ///
    /// # Safety
    /// As for the routine.
    #[inline(never)]
    unsafe fn without_vectors(&self) {
        // SAFETY: the values have the fold's type.
        unsafe {
            with_number!(self.fold.dtype, T => match self.fold.combine {
                Combine::Sum => self.in_turn::<T>(Number::plus),
                Combine::Product => self.in_turn::<T>(Number::times),
                Combine::Max(nan) => self.in_turn::<T>(|a, b| a.greater(b, nan)),
                Combine::Min(nan) => self.in_turn::<T>(|a, b| a.lesser(b, nan)),
            });
        }
    }

    /// # Safety
    /// As for the routine, whose values must be `T`.
    #[inline(always)]
    unsafe fn in_turn<T: Number>(&self, join: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
        let &Self { fold, frame, values, rows, columns, .. } = self;
        let Direction::Running = fold.direction else {
            // SAFETY: this function's own contract.
            return unsafe { self.join::<T>(join) };
        };
        for row in 0..rows {
            // SAFETY: values and results cover the block, and there is a total for each row.
            unsafe {
                let results = from_raw_parts_mut(fold.results(frame, columns).row::<T>(row), columns);
                let place = frame.own::<T::Wide>(fold.totals).add(row);
                let mut total = *place;
                for (result, &value) in results.iter_mut().zip(from_raw_parts(values.row::<T>(row), columns)) {
                    total = join(total, value.into());
                    *result = T::narrow(total);
                }
                *place = total;
            }
        }
    }
}
