//! Cooperative matrices: products of `f16` with sums in `f32`, done by a whole subgroup.

use rspirv::spirv::{CooperativeMatrixLayout as Layout, CooperativeMatrixUse as Use, Op};

use super::module::with;
use super::{Shared, Ty, Val, int};

/// A matrix's place in `left * right + sum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Left = Use::MatrixAKHR as isize,
    Right = Use::MatrixBKHR as isize,
    Sum = Use::MatrixAccumulatorKHR as isize,
}

impl Role {
    pub(super) fn element(self) -> Ty {
        if self == Self::Sum { Ty::F32 } else { Ty::F16 }
    }
}

impl Shared {
    /// The matrix whose rows, or else its columns, start at the chunk `start` and lie `pitch` chunks apart.
    pub fn load_matrix(self, ty: Ty, start: Val, pitch: usize, by_rows: bool) -> Val {
        let layout = if by_rows { Layout::RowMajorKHR } else { Layout::ColumnMajorKHR };
        let (pointer, layout, pitch) = (self.element(start), int(layout as u32), int(pitch));
        Val::new(ty, |module, ty| {
            module.effect(Op::CooperativeMatrixLoadKHR, ty, &[pointer, layout.id, pitch.id, module.shared_access()])
        })
    }

    /// Stores a matrix by rows.
    pub fn store_matrix(self, start: Val, pitch: usize, matrix: Val) {
        let (pointer, layout, pitch) = (self.element(start), int(Layout::RowMajorKHR as u32), int(pitch));
        with(|module| {
            let operands = [pointer, matrix.id, layout.id, pitch.id, module.shared_access()];
            module.statement(Op::CooperativeMatrixStoreKHR, &operands);
        });
    }
}

/// `left * right + sum`.
pub fn multiply_add(left: Val, right: Val, sum: Val) -> Val {
    Val::new(sum.ty, |module, ty| module.effect(Op::CooperativeMatrixMulAddKHR, ty, &[left.id, right.id, sum.id]))
}
