//! Cooperative matrices: products that a whole subgroup does together.

use rspirv::spirv::{
    Capability, CooperativeMatrixLayout as Layout, CooperativeMatrixOperands as Signs, CooperativeMatrixUse as Use,
    FPEncoding, Op, Word,
};

use super::emulated;
use super::module::{Module, with};
use super::{Shared, Ty, Val, int};

/// A matrix's place in `left * right + sum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Left = Use::MatrixAKHR as isize,
    Right = Use::MatrixBKHR as isize,
    Sum = Use::MatrixAccumulatorKHR as isize,
}

/// What matrices multiply. Floats are summed in `f32`, and integers in `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    F16,
    BF16,
    I8,
}

impl Module {
    /// The type of a matrix's elements.
    pub(super) fn matrix_element(&mut self, role: Role, factor: Factor) -> Word {
        match (role, factor) {
            (Role::Sum, Factor::I8) => self.declare(Op::TypeInt, None, &[32, 1]),
            (Role::Sum, _) => self.ty(Ty::F32),
            (_, Factor::F16) => self.ty(Ty::F16),
            (_, Factor::BF16) => {
                self.require(Capability::BFloat16TypeKHR);
                self.require(Capability::BFloat16CooperativeMatrixKHR);
                self.declare(Op::TypeFloat, None, &[16, FPEncoding::BFloat16KHR as Word])
            }
            (_, Factor::I8) => {
                self.require(Capability::Int8);
                self.declare(Op::TypeInt, None, &[8, 1])
            }
        }
    }
}

impl Ty {
    /// The constant matrix whose elements all have these bits.
    pub fn filled(self, bits: u32) -> Val {
        let Self::Matrix(role, factor, _) = self else { unreachable!("{self:?} is no matrix") };
        if emulated::is_on() {
            return emulated::filled(self, role, bits);
        }
        Val::new(self, |module, ty| {
            let element = module.matrix_element(role, factor);
            let element = module.declare(Op::Constant, Some(element), &[bits]);
            module.declare(Op::ConstantComposite, Some(ty), &[element])
        })
    }
}

impl Shared {
    /// The matrix whose rows, or else its columns, start at the chunk `start` and lie `pitch` chunks apart.
    pub fn load_matrix(self, ty: Ty, start: Val, pitch: usize, by_rows: bool) -> Val {
        if emulated::is_on() {
            return emulated::load(self, ty, start, pitch, by_rows);
        }
        let layout = if by_rows { Layout::RowMajorKHR } else { Layout::ColumnMajorKHR };
        let pointer = self.element(start);
        let layout = int(layout as u32);
        let pitch = int(pitch);
        Val::new(ty, |module, ty| {
            module.effect(Op::CooperativeMatrixLoadKHR, ty, &[pointer, layout.id, pitch.id, module.shared_access()])
        })
    }

    /// Stores a matrix by rows.
    pub fn store_matrix(self, start: Val, pitch: usize, matrix: Val) {
        if emulated::is_on() {
            return emulated::store(self, start, pitch, matrix);
        }
        let pointer = self.element(start);
        let layout = int(Layout::RowMajorKHR as u32);
        let pitch = int(pitch);
        with(|module| {
            let operands = [pointer, matrix.id, layout.id, pitch.id, module.shared_access()];
            module.statement(Op::CooperativeMatrixStoreKHR, &operands);
        });
    }
}

/// `left * right + sum`.
pub fn multiply_add(left: Val, right: Val, sum: Val) -> Val {
    if emulated::is_on() {
        return emulated::multiply_add(left, right, sum);
    }
    let mut operands = vec![left.id, right.id, sum.id];
    if let Ty::Matrix(_, Factor::I8, _) = sum.ty {
        let factors = Signs::MATRIX_A_SIGNED_COMPONENTS_KHR | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR;
        operands.push(
            (factors | Signs::MATRIX_C_SIGNED_COMPONENTS_KHR | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR).bits(),
        );
    }
    Val::new(sum.ty, |module, ty| module.effect(Op::CooperativeMatrixMulAddKHR, ty, &operands))
}
