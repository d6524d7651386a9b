//! An operand of a product, seen as rows that run along the axis that is summed.

use itertools::Itertools;
use vitric_ir::{DType, Dim};
use vitric_plan::Scales;

use super::packed::repeated;
use crate::builder::{Operand, Ty, Val};
use crate::context::{Context, divisible};
use crate::math::narrow::pack;
use crate::storage::{Fetched, Place, Storage};

/// Finds the element at a row and a depth.
pub type Locate<'a> = Box<dyn Fn(&Dim, &Dim) -> Place + 'a>;

/// A matrix in device memory, of `rows` by `depth`. Beyond its depth, and where it is padding, it reads as zeros.
pub struct Matrix<'a> {
    pub storage: Storage<'a>,
    pub rows: Dim,
    pub depth: Dim,
    pub locate: Locate<'a>,

    /// Whether it is the rows that are summed, so that those past the end read as zeros too.
    pub sums_rows: bool,
    /// Whether it has padding all through, which is stored as zeros would be.
    pub is_padded: bool,
    /// Taken from each integer element.
    pub zero_point: i32,
    /// The bits that are flipped in each word of [`Piece::factors`].
    pub flipped_bits: u32,
    /// With the number of groups in a row.
    pub scales: Option<(&'a Scales, Dim)>,
}

/// A few elements of one row, on their way from memory.
pub struct Piece {
    elements: Fetched,
    dtype: DType,
    zero_point: i32,
    flipped_bits: u32,
    scaling: Option<Scaling>,
}

/// What turns the integers of a piece into floats.
struct Scaling {
    /// One for each element.
    scales: Vec<Val>,
    /// Likewise, unless they are all the piece's zero point.
    zeros: Option<Vec<Val>>,
}

impl<'a> Matrix<'a> {
    pub fn new(storage: Storage<'a>, [rows, depth]: [Dim; 2], locate: impl Fn(&Dim, &Dim) -> Place + 'a) -> Self {
        Self {
            storage,
            rows,
            depth,
            locate: Box::new(locate),
            sums_rows: false,
            is_padded: false,
            zero_point: 0,
            flipped_bits: 0,
            scales: None,
        }
    }

    /// The transpose, which has a row for each step in depth.
    pub fn flipped(self) -> Self {
        let Self { storage, rows, depth, locate, zero_point, .. } = self;
        Self { sums_rows: true, zero_point, ..Self::new(storage, [depth, rows], move |depth, row| locate(row, depth)) }
    }

    /// Starts to load a row's piece of this `number`, where each piece has `lanes` elements. Unless they are summed,
    /// rows past the end repeat the first, and their results are never stored.
    pub fn fetch(&self, cx: &Context, row: &Dim, number: &Dim, lanes: usize) -> Piece {
        let (ref row, has_row) = cx.clamp(row, &self.rows);
        let (number, has_piece) = cx.clamp(number, &self.depth.div_ceil(lanes));
        let inside = if self.sums_rows { has_piece & has_row } else { has_piece };
        let depths = (0..lanes).map(|lane| &number * lanes + lane).collect_vec();
        // Lanes that are inside or outside together are tested together, so that they can share a load.
        let together =
            (0..=lanes.ilog2()).map(|power| 1 << power).rfind(|&run| divisible(&self.depth, run)).unwrap_or(1);
        let place = |lane: usize| {
            let Place { index, valid } = (self.locate)(row, &depths[lane]);
            Place { index, valid: valid & inside & cx.inside(&depths[lane / together * together], &self.depth) }
        };
        let fetch = if self.is_padded { Storage::fetch_or_zeros } else { Storage::fetch };
        let elements = fetch(&self.storage, &(0..lanes).map(place).collect_vec());
        let scaling = self.scales.as_ref().map(|(scales, groups)| {
            let is_one_group = scales.group.is_multiple_of(lanes);
            let group =
                |lane: usize| (&depths[if is_one_group { 0 } else { lane }] / scales.group).lesser(&(groups - 1));
            let groups = || (0..lanes).map(|lane| row * groups + group(lane));
            let table = |slot| cx.storage(slot).load(groups());
            Scaling { scales: table(scales.scales), zeros: scales.zeros.slot().map(table) }
        });
        Piece {
            elements,
            dtype: self.storage.dtype,
            zero_point: self.zero_point,
            flipped_bits: self.flipped_bits,
            scaling,
        }
    }
}

impl Piece {
    /// The elements as a chunk of `dtype`, for a matrix unit or a dot product. Integers keep their zero point.
    pub fn factors(&self, dtype: DType) -> Val {
        let chunk = match self.scaling {
            Some(_) => Val::vector(&pack(dtype, &self.values())),
            None if self.dtype == DType::I4 => self.elements.widened_nibbles(),
            None => self.elements.raw(repeated(self.zero_point)),
        };
        if self.flipped_bits == 0 {
            return chunk;
        }
        Val::vector(&chunk.components().into_iter().map(|word| word ^ self.flipped_bits).collect_vec())
    }

    /// Scaled weights less their zeros, and whether each is valid.
    fn steps(&self, scaling: &Scaling) -> Vec<(Val, Val)> {
        let converted = || self.elements.unpack().map(|(it, valid)| ((it - self.zero_point).convert(Ty::F32), valid));
        let mut steps = self.elements.nibbles_as_floats(self.zero_point).unwrap_or_else(|| converted().collect());
        steps.iter_mut().zip(scaling.zeros.iter().flatten()).for_each(|((step, _), &zero)| *step = *step - zero);
        steps
    }

    /// If all its elements have one scale: what that multiplies, and the scale, which is 0 if they are not valid.
    pub fn factored(&self) -> Option<(Vec<Val>, Val)> {
        let scaling = self.scaling.as_ref()?;
        let (steps, valid): (Vec<Val>, Vec<Val>) = self.steps(scaling).into_iter().unzip();
        let is_uniform = |values: &[Val]| values.iter().all(|&value| value == values[0]);
        (is_uniform(&scaling.scales) && is_uniform(&valid)).then(|| (steps, valid[0].select(scaling.scales[0], 0)))
    }

    /// Whole words of scaled weights that have one scale: the words as they are stored, their zero, and the scale.
    pub fn stored(&self) -> (Vec<Val>, Val, Val) {
        let scaling = self.scaling.as_ref().expect("the weights have scales");
        let zero = scaling.zeros.as_ref().map_or(f64::from(self.zero_point).of(Ty::F32), |zeros| zeros[0]);
        (self.elements.words(), zero, scaling.scales[0])
    }

    /// The numbers to multiply, as `F32` or `I32`.
    pub fn values(&self) -> Vec<Val> {
        if let Some((steps, scale)) = self.factored() {
            return steps.into_iter().map(|step| step * scale).collect();
        }
        if let Some(scaling) = &self.scaling {
            let steps = self.steps(scaling).into_iter().zip(&scaling.scales);
            return steps.map(|((step, valid), &scale)| valid.select(step * scale, 0)).collect();
        }
        let number = |element: Val| if element.ty.is_float() { element } else { element - self.zero_point };
        self.elements.unpack().map(|(element, valid)| valid.select(number(element), 0)).collect()
    }
}
