//! Arithmetic that is written one element at a time: on integers and `f64`. The compiler vectorises what it can.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::marker::PhantomData;

use vitric_ir::{Binary, Compare, Nan, Unary};

use super::lanes::{CHUNK, Function, Lanes};
use crate::number::Number;
use crate::simd::{Routine, Vector};

pub struct Scalars<'a, T>(Function, &'a Lanes, PhantomData<T>);

impl<'a, T: Number> Scalars<'a, T> {
    pub fn new(function: Function, lanes: &'a Lanes) -> Self {
        Self(function, lanes, PhantomData)
    }

    /// # Safety
    /// As for [`Lanes`], with two inputs of `T` and an output of `i32`.
    #[inline(always)]
    unsafe fn compare(&self, relation: Compare) {
        // SAFETY: both inputs hold `T`, and a bool in a register is an `i32`.
        unsafe {
            match relation {
                Compare::Equal => self.1.zip(|a: T, b| i32::from(a == b)),
                Compare::Greater => self.1.zip(|a: T, b| i32::from(a > b)),
                Compare::GreaterEqual => self.1.zip(|a: T, b| i32::from(a >= b)),
            }
        }
    }
}

impl Routine for Scalars<'_, f64> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self(function, lanes, _) = self;
        // SAFETY: the lanes have the rows and chunks that `Lanes` requires, and hold `f64` apart from bools. Each arm
        // touches only the inputs that its function has.
        unsafe {
            match function {
                Function::Binary(Binary::Add) => lanes.zip(|a: f64, b| a + b),
                Function::Binary(Binary::Sub) => lanes.zip(|a: f64, b| a - b),
                Function::Binary(Binary::Mul) => lanes.zip(|a: f64, b| a * b),
                Function::Binary(Binary::Div) => lanes.zip(|a: f64, b| a / b),
                Function::Unary(Unary::Sqrt) => lanes.map(f64::sqrt),
                Function::Compare(relation) => self.compare(relation),
                Function::Select => lanes.select::<f64>(),
                _ => self.one_by_one(),
            }
        }
    }
}

impl Scalars<'_, f64> {
    /// # Safety
    /// As for [`Lanes`], with an input of `f64` for each operand of the function, and an output of `f64`.
    #[inline(never)]
    unsafe fn one_by_one(&self) {
        // SAFETY: this function's own contract.
        unsafe {
            match self.0 {
                Function::Unary(function) => self.1.map(|x| unary(function, x)),
                Function::Binary(function) => self.1.zip(|a, b| binary(function, a, b)),
                other => unreachable!("{other:?} is for other types"),
            }
        }
    }
}

#[inline(never)]
fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::Round => x.round_ties_even(),
        Unary::Reciprocal => x.recip(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Atan => x.atan(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => ((-x).exp() + 1.0).recip(),
        Unary::Erf => libm::erf(x),
        Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => x * unary(Unary::Sigmoid, 2.0 * FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))),
        Unary::Not | Unary::Clz | Unary::Sqrt => unreachable!("{function:?} is not computed here"),
    }
}

#[inline(never)]
fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Rem => a % b,
        Binary::Pow => a.powf(b),
        Binary::Max(nan) => a.greater(b, nan),
        Binary::Min(nan) => a.lesser(b, nan),
        _ => unreachable!("{function:?} is not computed here"),
    }
}

/// Divides indices. No processor divides vectors of integers, but those of `f64` are exact for the usual ones.
///
/// # Safety
/// As for [`Lanes`], with two inputs and an output of `i64`.
#[inline(always)]
unsafe fn floor_divide(lanes: &Lanes) {
    /// A whole number below this is the low bits of its sum with it.
    const SHIFT: f64 = (1u64 << 52) as f64;
    const EXACT_BITS: u32 = 51;
    let float = |x: i64| f64::from_bits(SHIFT.to_bits() | x as u64) - SHIFT;
    lanes.each::<i64, i64, i64>(
        CHUNK,
        #[inline(always)]
        |output, a, b, _| {
            // SAFETY: each pointer leads to a chunk. The inputs are read before the output is written.
            let (a, b): ([i64; CHUNK], [i64; CHUNK]) = unsafe { (*a.cast(), *b.cast()) };
            let (mut quotients, mut all_bits) = ([0; CHUNK], 0);
            for lane in 0..CHUNK {
                quotients[lane] =
                    (((float(a[lane]) / float(b[lane])).floor() + SHIFT).to_bits() ^ SHIFT.to_bits()) as i64;
                all_bits |= a[lane] | b[lane].wrapping_sub(1);
            }
            if all_bits >> EXACT_BITS != 0 {
                quotients = std::array::from_fn(|lane| a[lane].checked_div_euclid(b[lane]).unwrap_or(0));
            }
            // SAFETY: as above.
            unsafe { output.cast::<[i64; CHUNK]>().write(quotients) };
        },
    );
}

macro_rules! integers {
    ($($type:ty, $unsigned:ty;)+) => {$(
        impl Routine for Scalars<'_, $type> {
            #[inline(always)]
            unsafe fn run<V: Vector>(&self) {
                type T = $type;
                const BITS: $unsigned = T::BITS as $unsigned;
                let &Self(function, lanes, _) = self;
                let within = |count: T, shifted: T| if (count as $unsigned) < BITS { shifted } else { 0 };
                // SAFETY: the lanes have the rows and chunks that `Lanes` requires, and hold `T` apart from bools. Each
                // arm touches only the inputs that its function has.
                unsafe {
                    match function {
                        Function::Unary(Unary::Neg) => lanes.map(T::wrapping_neg),
                        Function::Unary(Unary::Abs) => lanes.map(T::wrapping_abs),
                        Function::Unary(Unary::Not) => lanes.map(|x: T| !x),
                        Function::Unary(Unary::Clz) => lanes.map(|x: T| x.leading_zeros() as T),
                        Function::Binary(Binary::Add) => lanes.zip(T::wrapping_add),
                        Function::Binary(Binary::Sub) => lanes.zip(T::wrapping_sub),
                        Function::Binary(Binary::Mul) => lanes.zip(T::wrapping_mul),
                        Function::Binary(Binary::Div) => lanes.zip(|a: T, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                        Function::Binary(Binary::Rem) => lanes.zip(|a: T, b| a.checked_rem(b).unwrap_or(0)),
                        Function::Binary(Binary::Max(_)) => lanes.zip(|a: T, b| a.greater(b, Nan::Ignore)),
                        Function::Binary(Binary::Min(_)) => lanes.zip(|a: T, b| a.lesser(b, Nan::Ignore)),
                        Function::Binary(Binary::And) => lanes.zip(|a: T, b| a & b),
                        Function::Binary(Binary::Or) => lanes.zip(|a: T, b| a | b),
                        Function::Binary(Binary::Xor) => lanes.zip(|a: T, b| a ^ b),
                        Function::Binary(Binary::ShiftLeft) => lanes.zip(|a: T, b| within(b, a.wrapping_shl(b as u32))),
                        Function::Binary(Binary::ShiftRight) => lanes.zip(|a: T, b| a >> (b as $unsigned).min(BITS - 1)),
                        Function::Binary(Binary::ShiftRightLogical) => {
                            lanes.zip(|a: T, b| within(b, (a as $unsigned).wrapping_shr(b as u32) as T));
                        }
                        Function::Compare(relation) => self.compare(relation),
                        Function::Select => lanes.select::<T>(),
                        Function::FloorDiv if BITS == 64 => floor_divide(lanes),
                        Function::Unary(_) | Function::Binary(Binary::Pow) | Function::Silu | Function::Exp2 | Function::FloorDiv => {
                            unreachable!("{function:?} takes no such integers")
                        }
                    }
                }
            }
        }
    )+};
}
integers!(i32, u32; i64, u64;);
