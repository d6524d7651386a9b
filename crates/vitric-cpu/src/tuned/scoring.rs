//! From attention's dot products to its scores: the scale, the masks and any bias.

use std::ops::Range;

use vitric_plan::{Attention, ExprId};

use crate::frame::{Binder, Frame, chunks, extent};
use crate::grid::Grid;
use crate::simd::MAX_LANES;
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

pub struct Scoring(Option<Program>);

impl Scoring {
    /// A row for each query of each head, and a column for each key.
    pub fn grid(binder: &Binder, attention: &Attention) -> Grid {
        Grid::new(&[binder.space(), vec![extent(&attention.keys)]].concat(), 0..3, 4..5)
    }

    /// What leads from the expression that is `given` to the score.
    pub fn bind(binder: &mut Binder, grid: &Grid, given: Option<ExprId>, score: ExprId) -> Self {
        Self((given != Some(score)).then(|| Compiler::new(binder, grid, FULL).given(given).value(score)))
    }

    /// # Safety
    /// The rows and the keys must lie in the grid, and `scores`, which is changed in place, must cover them.
    pub unsafe fn apply(&self, frame: &Frame, rows: Range<usize>, keys: Range<usize>, scores: View) {
        let Some(program) = &self.0 else { return };
        // Whole vectors are read in place, so the few columns that are left over get blocks of their own.
        let whole = keys.end - keys.len() % MAX_LANES;
        for columns in chunks(keys.start..whole, BLOCK / 4).chain(chunks(whole..keys.end, MAX_LANES)) {
            for some in chunks(rows.clone(), BLOCK / columns.len()) {
                let products = scores.from::<f32>(some.start - rows.start, columns.start - keys.start);
                // SAFETY: the block lies in the grid and in the scores.
                unsafe { program.replace(frame, &[some, columns.clone()], products) };
            }
        }
    }
}
