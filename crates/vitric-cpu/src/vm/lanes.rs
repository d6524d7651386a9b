//! The instructions that compute, and the loops that they share.

use vitric_ir::{Binary, Compare, DType, Unary};

use super::View;
use super::convert::Conversion;
use super::floats::Floats;
use super::scalars::Scalars;
use crate::simd::Isa;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    /// Integer division by a positive number, rounded down.
    FloorDiv,
}

/// In a register, a bool is an `I32` that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// With the register type of the operands.
    Apply(Function, DType),
    /// Between register types, or between one and a type that it is stored as.
    Convert { from: DType, to: DType },
}

impl Arithmetic {
    /// # Safety
    /// The lanes must hold this instruction's types.
    pub unsafe fn apply(self, isa: Isa, lanes: &Lanes) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            match self {
                Self::Apply(function, DType::F32) => isa.run(&Floats(function, lanes)),
                Self::Apply(function, DType::F64) => Scalars::<f64>::new(function, lanes).floats(),
                Self::Apply(function, DType::I64) => isa.run(&Scalars::<i64>::new(function, lanes)),
                Self::Apply(function, _) => isa.run(&Scalars::<i32>::new(function, lanes)),
                Self::Convert { from, to } => isa.run(&Conversion { from, to, lanes }),
            }
        }
    }
}

/// The operands and the result of an instruction. To be safe, each view that is used must have `rows` of `count`
/// elements, rounded up to a whole vector, and the output must overlap no input.
pub struct Lanes {
    pub output: View,
    pub inputs: [View; 3],
    pub rows: usize,
    pub count: usize,
}

impl Lanes {
    /// Calls `element` with the pointers to each `step`th element of the output and the inputs.
    #[inline(always)]
    pub unsafe fn each<R, A, B>(&self, step: usize, element: impl Fn(*mut R, *const A, *const B, *const B)) {
        let Self { output, inputs: [a, b, c], rows, count } = *self;
        for row in 0..rows {
            let (output, a, b, c) = (output.row::<R>(row), a.row::<A>(row), b.row::<B>(row), c.row::<B>(row));
            for at in 0..count.div_ceil(step) {
                let at = at * step;
                element(output.wrapping_add(at), a.wrapping_add(at), b.wrapping_add(at), c.wrapping_add(at));
            }
        }
    }

    #[inline(always)]
    pub unsafe fn map<A: Copy, R>(&self, function: impl Fn(A) -> R) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            self.each::<R, A, A>(
                1,
                #[inline(always)]
                |output, a, _, _| output.write(function(*a)),
            )
        }
    }

    #[inline(always)]
    pub unsafe fn zip<A: Copy, R>(&self, function: impl Fn(A, A) -> R) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            self.each::<R, A, A>(
                1,
                #[inline(always)]
                |output, a, b, _| output.write(function(*a, *b)),
            )
        }
    }

    #[inline(always)]
    pub unsafe fn select<T: Copy>(&self) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            self.each::<T, i32, T>(
                1,
                #[inline(always)]
                |output, condition, a, b| {
                    output.write(std::hint::select_unpredictable(*condition != 0, *a, *b));
                },
            );
        }
    }
}

/// Applies an expression in the vector type `V` to one or two inputs of 32 bits.
macro_rules! vectors {
    ($lanes:expr, |$a:ident $(, $b:ident)?| $value:expr) => {
        $lanes.each::<f32, f32, f32>(V::LANES, #[inline(always)] |output, first, _second, _| {
            let $a = V::load(first);
            $(let $b = V::load(_second);)?
            V::store($value, output);
        })
    };
}
pub(super) use vectors;
