//! The conversions between floats and quantised bytes. Each is found among a kernel's expressions, and runs as one step.
//!
//! ```text
//! quantise:    level = i32(clamp(round(clamp(x) * multiplier) + zero))
//! dequantise:  x = (f32(level) - zero) * scale
//! ```
//!
//! Every rounding is that of the expressions. Only the clamps move, which changes nothing since all that they pass is
//! monotonic.

use vitric_ir::{Binary, DType, Nan, Numeric, Scalar, Unary};
use vitric_plan::{Expr, ExprId};

use crate::frame::Binder;
use crate::simd::{Vector, replace_each};

/// A sum with this is rounded to a whole number, which its low bits then hold.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// With a byte in its low bits, this float is so much greater.
const CARRIER: f32 = (1 << 23) as f32;
/// What turns an `i8` into a `u8` of the same order.
const SIGN_BIT: i32 = 128;

/// Takes operations off an expression, from the outside in.
struct Peeler<'a> {
    binder: &'a Binder<'a>,
    rest: ExprId,
    /// An expression that must stay whole.
    given: Option<ExprId>,
}

impl Peeler<'_> {
    fn take<T>(&mut self, recognise: impl FnOnce(&Expr) -> Option<(T, ExprId)>) -> Option<T> {
        let (found, rest) =
            recognise(&self.binder.body.exprs[self.rest].expr).filter(|_| self.given != Some(self.rest))?;
        self.rest = rest;
        Some(found)
    }

    fn conversion(&mut self, from: DType, to: DType) -> Option<()> {
        let exprs = &self.binder.body.exprs;
        (exprs[self.rest].dtype == to).then_some(())?;
        self.take(|expr| if let &Expr::Convert(x) = expr { (exprs[x].dtype == from).then_some(((), x)) } else { None })
    }

    /// The second operand of this function, if that is a constant `f32` which `suits`.
    fn constant(&mut self, function: Binary, suits: impl Fn(f32) -> bool) -> Option<f32> {
        let exprs = &self.binder.body.exprs;
        self.take(|expr| {
            let &Expr::Binary(own, x, constant) = expr else { return None };
            let Expr::Const(Scalar::Float(number)) = exprs[constant].expr else { return None };
            (own == function && exprs[x].dtype == DType::F32 && suits(number as f32)).then_some((number as f32, x))
        })
    }

    fn added_level(&mut self) -> f32 {
        let added = self.constant(Binary::Add, is_level);
        added.or_else(|| self.constant(Binary::Sub, is_level).map(|level| -level)).unwrap_or(0.0)
    }
}

fn is_level(number: f32) -> bool {
    number.fract() == 0.0 && number.abs() < 256.0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantiser {
    multiplier: f32,
    /// Of the steps from the zero.
    bounds: [f32; 2],
    /// [`ROUNDER`] less the zero.
    rounded_nan: f32,
    /// What is stored for the zero.
    zero_byte: u32,
}

impl Quantiser {
    /// What computes an expression, and from which other one. It does not look inside the one that is `given`.
    /// Its bytes are `bias` above their levels.
    pub fn of(binder: &Binder, level: ExprId, given: Option<ExprId>, bias: i32) -> Option<(Self, ExprId)> {
        let (min, max) = (Binary::Min(Nan::Propagate), Binary::Max(Nan::Propagate));
        let mut peeler = Peeler { binder, rest: level, given };
        peeler.conversion(DType::F32, DType::I32)?;
        let greatest = peeler.constant(min, is_level)?;
        let least = peeler.constant(max, |least| is_level(least) && least <= greatest)?;
        let zero = peeler.added_level();
        peeler.take(|expr| if let &Expr::Unary(Unary::Round, x) = expr { Some(((), x)) } else { None })?;
        let multiplier = peeler.constant(Binary::Mul, |factor| factor > 0.0 && factor.is_finite()).unwrap_or(1.0);
        let mut bounds = [least - zero, greatest - zero];
        for (side, function) in [(1, min), (0, max)] {
            if let Some(limit) = peeler.constant(function, |limit| !limit.is_nan()) {
                bounds[side] = (limit * multiplier).round_ties_even().clamp(bounds[0], bounds[1]);
            }
        }
        let zero_byte = (zero as i32 + bias).cast_unsigned();
        Some((Self { multiplier, bounds, rounded_nan: ROUNDER - zero, zero_byte }, peeler.rest))
    }

    /// Leaves [`ROUNDER`] more than the steps. NaN has level 0. Each pass needs few constants, so a tile stays in registers.
    #[inline(always)]
    fn round<V: Vector, const R: usize, const W: usize>(&self, tile: &mut [[V; W]; R]) {
        let [low, high] = self.bounds;
        replace_each(
            tile,
            #[inline(always)]
            |x| V::splat(high).min(V::splat(low).max(x * V::splat(self.multiplier))),
        );
        replace_each(
            tile,
            #[inline(always)]
            |x| V::select(x.equals(x), x + V::splat(ROUNDER), V::splat(self.rounded_nan)),
        );
    }

    /// Leaves the bytes to store in the low bits of the lanes.
    #[inline(always)]
    pub fn apply<V: Vector, const R: usize, const W: usize>(&self, tile: &mut [[V; W]; R]) {
        self.round(tile);
        replace_each(
            tile,
            #[inline(always)]
            |x| x.add_int(V::bits(self.zero_byte)),
        );
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dequantiser {
    /// The bits that turn a byte into a float, which is `origin` for the zero point.
    key: u32,
    origin: f32,
    scale: f32,
}

/// The zero point and the scale of an expression that dequantises, and its levels.
fn dequantisation(binder: &Binder, value: ExprId) -> Option<(f32, f32, ExprId)> {
    let mut peeler = Peeler { binder, rest: value, given: None };
    let scale = peeler.constant(Binary::Mul, |scale| scale > 0.0).unwrap_or(1.0);
    let zero = -peeler.added_level();
    peeler.conversion(DType::I32, DType::F32)?;
    Some((zero, scale, peeler.rest))
}

impl Dequantiser {
    /// What computes an expression from bytes, and the [`Expr::Load`] or [`Expr::Narrow`] that has those.
    pub fn of(binder: &Binder, value: ExprId) -> Option<(Self, ExprId)> {
        let (zero, scale, levels) = dequantisation(binder, value)?;
        let (dtype, bias) = match binder.body.exprs[levels].expr {
            Expr::Load { slot, .. } => (binder.dtype(slot), binder.bias(slot)),
            Expr::Narrow(dtype, _) => (dtype, 0),
            _ => return None,
        };
        let above = match dtype {
            DType::I8 => SIGN_BIT,
            DType::U8 => 0,
            _ => return None,
        };
        let key = CARRIER.to_bits() | (above ^ bias).cast_unsigned();
        Some((Self { key, origin: CARRIER + above as f32 + zero, scale }, levels))
    }

    /// The floats of what [`Vector::load_bytes`] gives.
    #[inline(always)]
    pub fn floats<V: Vector>(self, bytes: V) -> V {
        ((bytes ^ V::bits(self.key)) - V::splat(self.origin)) * V::splat(self.scale)
    }
}

/// Quantises and dequantises, with no bytes between.
#[derive(Clone, Copy)]
pub struct RoundTrip {
    quantiser: Quantiser,
    scale: f32,
}

impl RoundTrip {
    /// What computes an expression, and from which other one.
    pub fn of(binder: &Binder, value: ExprId) -> Option<(Self, ExprId)> {
        let (zero, scale, levels) = dequantisation(binder, value)?;
        let Expr::Narrow(dtype @ (DType::I8 | DType::U8), level) = binder.body.exprs[levels].expr else { return None };
        let (quantiser, source) = Quantiser::of(binder, level, None, 0)?;
        let (least, greatest) = dtype.limits();
        let fits = |steps: &f32| (least.float()..=greatest.float()).contains(&(steps + zero).into());
        (quantiser.rounded_nan == ROUNDER - zero && quantiser.bounds.iter().all(fits))
            .then_some((Self { quantiser, scale }, source))
    }

    #[inline(always)]
    pub fn apply<V: Vector, const R: usize, const W: usize>(&self, tile: &mut [[V; W]; R]) {
        self.quantiser.round(tile);
        replace_each(
            tile,
            #[inline(always)]
            |x| (x - V::splat(ROUNDER)) * V::splat(self.scale),
        );
    }
}
