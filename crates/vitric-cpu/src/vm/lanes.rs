//! The instructions that compute, and the loops that they share.

use std::hint::select_unpredictable;

use vitric_ir::{Binary, Compare, DType, Unary};

use super::View;
use super::convert::{Conversion, Dequantisation, Quantisation};
use super::floats::Floats;
use super::scalars::Scalars;
use crate::checked::{Check, Mode};
use crate::quantised::{Dequantiser, Quantiser};
use crate::simd::{Isa, MAX_LANES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    /// `x * sigmoid(x)`, for `F32`.
    Silu,
    /// 2 to the power of an `F32`.
    Exp2,
    /// Integer division by a positive number, rounded down.
    FloorDiv,
}

/// In a register, a bool is an `I32` that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// With the register type of the operands.
    Apply(Function, DType),
    /// Between register types, or between one and a type that it is stored as.
    Convert {
        from: DType,
        to: DType,
    },
    /// From `F32` to bytes, and back.
    Quantise(Quantiser),
    Dequantise(Dequantiser),
}

impl Arithmetic {
    /// # Safety
    /// As for [`Lanes`], which must hold this instruction's types.
    #[inline(always)]
    pub unsafe fn apply(self, isa: Isa, lanes: &Lanes) {
        // SAFETY: each routine is chosen by this instruction's types, which the lanes hold.
        unsafe {
            match self {
                Self::Apply(function, DType::F32) => isa.run(&Floats(function, lanes)),
                Self::Apply(function, DType::F64) => isa.run(&Scalars::<f64>::new(function, lanes)),
                Self::Apply(function, DType::I64) => isa.run(&Scalars::<i64>::new(function, lanes)),
                Self::Apply(function, _) => isa.run(&Scalars::<i32>::new(function, lanes)),
                Self::Convert { from, to } => isa.run(&Conversion { from, to, lanes }),
                Self::Quantise(quantiser) => isa.run(&Quantisation(quantiser, lanes)),
                Self::Dequantise(dequantiser) => isa.run(&Dequantisation(dequantiser, lanes)),
            }
        }
    }
}

/// Instructions work on whole chunks of this many elements.
pub const CHUNK: usize = MAX_LANES;

/// An operand, whose rows are either contiguous or one chunk that stands for all the others.
#[derive(Clone, Copy)]
pub struct Held {
    pub view: View,
    /// The elements from one chunk to the next: [`CHUNK`], or 0 if it repeats.
    pub step: usize,
}

/// The operands and the result of an instruction. To be safe, each view that is used must have `rows` of `chunks`,
/// and the output may overlap an input only by being the same elements.
pub struct Lanes {
    pub output: View,
    pub inputs: [Held; 3],
    pub rows: usize,
    pub chunks: usize,
}

type Chunk<T> = [T; CHUNK];

impl Lanes {
    /// Names what an instruction touches, given the bytes of an element of its output and of each input.
    pub fn footprint(&self, check: &Check, size: usize, input_sizes: [usize; 3]) {
        for (input, size) in self.inputs.iter().zip(input_sizes).filter(|(input, _)| !input.view.start.is_null()) {
            let chunks = if input.step == 0 { 1 } else { self.chunks };
            check.rows("an operand of an instruction", Mode::Read, input.view, self.rows, chunks * CHUNK * size);
        }
        check.rows("the result of an instruction", Mode::Write, self.output, self.rows, self.chunks * CHUNK * size);
    }

    /// Calls `element` with the pointers to each `step`th element of the output and the inputs.
    #[inline(always)]
    pub fn each<R, A, B>(&self, step: usize, element: impl Fn(*mut R, *const A, *const B, *const B)) {
        let &Self { output, inputs: [ref a, ref b, ref c], rows, chunks } = self;
        let steps = [a.step, b.step, c.step];
        let views = (a.view, b.view, c.view);
        for row in 0..rows {
            let mut output = output.row::<R>(row);
            let (mut a, mut b, mut c) = (views.0.row::<A>(row), views.1.row::<B>(row), views.2.row::<B>(row));
            for _ in 0..chunks {
                for part in 0..CHUNK / step {
                    let at = part * step;
                    element(output.wrapping_add(at), a.wrapping_add(at), b.wrapping_add(at), c.wrapping_add(at));
                }
                output = output.wrapping_add(CHUNK);
                (a, b, c) = (a.wrapping_add(steps[0]), b.wrapping_add(steps[1]), c.wrapping_add(steps[2]));
            }
        }
    }

    /// Reads whole chunks before it writes one, which lets the compiler turn `function` into vector instructions.
    ///
    /// # Safety
    /// As for [`Lanes`], with an output of `R`.
    #[inline(always)]
    unsafe fn chunked<R: Copy + Default, A: Copy, B: Copy>(
        &self,
        function: impl Fn(*const A, *const B, *const B) -> R,
    ) {
        self.each::<R, A, B>(
            CHUNK,
            #[inline(always)]
            |output, a, b, c| {
                let mut results: Chunk<R> = Default::default();
                for (at, result) in results.iter_mut().enumerate() {
                    *result = function(a.wrapping_add(at), b.wrapping_add(at), c.wrapping_add(at));
                }
                // SAFETY: this is the start of a chunk of the output. The inputs' chunks have been read by now, so
                // one of them may be the same memory.
                unsafe { output.cast::<Chunk<R>>().write(results) };
            },
        );
    }

    /// # Safety
    /// As for [`Lanes`], with an input of `A` and an output of `R`.
    #[inline(always)]
    pub unsafe fn map<A: Copy, R: Copy + Default>(&self, function: impl Fn(A) -> R) {
        // SAFETY: `a` is an element of the first input.
        unsafe {
            self.chunked::<R, A, A>(
                #[inline(always)]
                |a, _, _| function(*a),
            )
        }
    }

    /// # Safety
    /// As for [`Lanes`], with two inputs of `A` and an output of `R`.
    #[inline(always)]
    pub unsafe fn zip<A: Copy, R: Copy + Default>(&self, function: impl Fn(A, A) -> R) {
        // SAFETY: `a` and `b` are elements of the first two inputs.
        unsafe {
            self.chunked::<R, A, A>(
                #[inline(always)]
                |a, b, _| function(*a, *b),
            )
        }
    }

    /// # Safety
    /// As for [`Lanes`], with an input of `i32`, two of `T`, and an output of `T`.
    #[inline(always)]
    pub unsafe fn select<T: Copy + Default>(&self) {
        // SAFETY: the pointers are to elements of the three inputs.
        unsafe {
            self.chunked::<T, i32, T>(
                #[inline(always)]
                |condition, a, b| select_unpredictable(*condition != 0, *a, *b),
            )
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
