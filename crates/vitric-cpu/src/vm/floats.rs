//! Arithmetic on `f32`.

use vitric_ir::{Binary, Compare, Nan, Unary};

use super::lanes::{Function, Lanes, vectors};
use super::wide::Wide;
use crate::simd::{Routine, Vector, math};

/// The lanes must have an input for each operand of the function. All elements have 32 bits.
pub struct Floats<'a>(pub Function, pub &'a Lanes);

impl Routine for Floats<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self(function, lanes) = self;
        let (yes, no) = (V::bits(1), V::bits(0));
        // SAFETY: the lanes have the rows and chunks that `Lanes` requires. Each arm touches only the inputs that its
        // function has, and all elements have 32 bits.
        unsafe {
            match function {
                Function::Unary(Unary::Sin) => Wide::Sin.apply::<V>(lanes),
                Function::Unary(Unary::Cos) => Wide::Cos.apply::<V>(lanes),
                Function::Unary(Unary::Atan) => Wide::Atan.apply::<V>(lanes),
                Function::Binary(Binary::Pow) => Wide::Pow.apply::<V>(lanes),
                Function::Binary(Binary::Rem) => Wide::Rem.apply::<V>(lanes),
                Function::Unary(function) => unary::<V>(function, lanes),
                Function::Binary(function) => binary::<V>(function, lanes),
                Function::Compare(Compare::Equal) => vectors!(lanes, |a, b| V::select(a.equals(b), yes, no)),
                Function::Compare(Compare::Greater) => vectors!(lanes, |a, b| V::select(b.less(a), yes, no)),
                Function::Compare(Compare::GreaterEqual) => vectors!(lanes, |a, b| V::select(b.at_most(a), yes, no)),
                Function::Select => lanes.each::<f32, f32, f32>(
                    V::LANES,
                    #[inline(always)]
                    |output, condition, a, b| {
                        V::select(V::load(condition).to_float().equals(no), V::load(b), V::load(a)).store(output);
                    },
                ),
                Function::Exp2 => vectors!(lanes, |x| math::exp2(x)),
                Function::Silu => vectors!(lanes, |x| math::silu(x)),
                Function::FloorDiv => unreachable!("indices are integers"),
            }
        }
    }
}

/// # Safety
/// As for [`Lanes`], whose inputs and output must have 32 bits.
#[inline(always)]
unsafe fn unary<V: Vector>(function: Unary, lanes: &Lanes) {
    // SAFETY: this reads one input and writes the output, a vector of 32 bits at a time. A chunk is whole vectors.
    unsafe {
        match function {
            Unary::Neg => vectors!(lanes, |x| x.negate()),
            Unary::Abs => vectors!(lanes, |x| x.abs()),
            Unary::Floor => vectors!(lanes, |x| x.floor()),
            Unary::Ceil => vectors!(lanes, |x| x.negate().floor().negate()),
            Unary::Trunc => vectors!(lanes, |x| x.abs().floor() | x.sign()),
            Unary::Round => vectors!(lanes, |x| x.round()),
            Unary::Reciprocal => vectors!(lanes, |x| V::splat(1.0) / x),
            Unary::Sqrt => vectors!(lanes, |x| x.sqrt()),
            Unary::Rsqrt => vectors!(lanes, |x| V::splat(1.0) / x.sqrt()),
            Unary::Exp => vectors!(lanes, |x| math::exp(x)),
            Unary::Expm1 => vectors!(lanes, |x| math::expm1(x)),
            Unary::Log => vectors!(lanes, |x| math::log(x)),
            Unary::Log1p => vectors!(lanes, |x| math::log1p(x)),
            Unary::Tanh => vectors!(lanes, |x| math::tanh(x)),
            Unary::Sigmoid => vectors!(lanes, |x| math::sigmoid(x)),
            Unary::Erf => vectors!(lanes, |x| math::erf(x)),
            Unary::Gelu => vectors!(lanes, |x| math::gelu(x)),
            Unary::GeluTanh => vectors!(lanes, |x| math::gelu_tanh(x)),
            Unary::Not | Unary::Clz | Unary::Sin | Unary::Cos | Unary::Atan => {
                unreachable!("{function:?} is not a function of vectors")
            }
        }
    }
}

/// # Safety
/// As for [`Lanes`], whose inputs and output must have 32 bits.
#[inline(always)]
unsafe fn binary<V: Vector>(function: Binary, lanes: &Lanes) {
    // SAFETY: this reads two inputs and writes the output, a vector of 32 bits at a time. A chunk is whole vectors.
    unsafe {
        match function {
            Binary::Add => vectors!(lanes, |a, b| a + b),
            Binary::Sub => vectors!(lanes, |a, b| a - b),
            Binary::Mul => vectors!(lanes, |a, b| a * b),
            Binary::Div => vectors!(lanes, |a, b| a / b),
            Binary::Max(Nan::Propagate) => vectors!(lanes, |a, b| V::select(b.equals(b), b.max(a), b)),
            Binary::Min(Nan::Propagate) => vectors!(lanes, |a, b| V::select(b.equals(b), b.min(a), b)),
            Binary::Max(Nan::Ignore) => vectors!(lanes, |a, b| V::select(a.equals(a), b.max(a), b)),
            Binary::Min(Nan::Ignore) => vectors!(lanes, |a, b| V::select(a.equals(a), b.min(a), b)),
            _ => unreachable!("{function:?} is not a function of float vectors"),
        }
    }
}
