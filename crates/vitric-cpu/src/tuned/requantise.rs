//! The end of a statically quantised layer's epilogue, which a [`Finish`](super::finish::Finish) does in registers.
//!
//! ```text
//! output = quantise(dequantise(quantise(x)) + dequantise(residual))        each of the three is optional
//! ```
//!
//! Such layers are often so shallow that a second pass over their sums would cost more than their products.

use vitric_ir::{Binary, DType};
use vitric_plan::{Anchor, Expr, ExprId, Store};

use super::finish::Spot;
use super::steps::Plane;
use crate::frame::Binder;
use crate::grid::{COLUMNS, Grid};
use crate::quantised::{Dequantiser, Quantiser, RoundTrip};
use crate::simd::{MAX_LANES, Vector};
use crate::vm::View;

/// `Bytes` says where the residual is: a [`Plane`] for the whole grid, and a [`View`] for one block. Bytes are moved in
/// whole vectors, unless those are the widest.
#[derive(Clone, Copy)]
pub struct Requantise<Bytes> {
    round_trip: Option<RoundTrip>,
    pub residual: Option<(Bytes, Dequantiser)>,
    /// Without one, the output has floats.
    pub quantiser: Option<Quantiser>,
}

/// The bytes that an expression adds, and what it adds them to.
fn residual(binder: &Binder, grid: &Grid, sum: ExprId) -> Option<((Plane, Dequantiser), ExprId)> {
    let exprs = &binder.body.exprs;
    let Expr::Binary(Binary::Add, a, b) = exprs[sum].expr else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(own, added)| {
        let (dequantiser, levels) = Dequantiser::of(binder, added)?;
        let Expr::Load { slot, ref index } = exprs[levels].expr else { return None };
        Some(((Plane::of(binder, grid, slot, index, &[DType::I8, DType::U8])?, dequantiser), own))
    })
}

impl Requantise<Plane> {
    /// The one that ends in a store, where that goes, and the expression that it starts from.
    pub fn of(binder: &Binder, grid: &Grid, store: &Store) -> Option<(Self, Plane, ExprId)> {
        let groups = if let Anchor::Conv(conv) = &binder.body.anchor { conv.groups } else { 1 };
        let lanes = binder.isa.lanes();
        (lanes == MAX_LANES || (grid.count(COLUMNS) / groups).is_multiple_of(lanes)).then_some(())?;
        let output = Plane::of(binder, grid, store.slot, &store.index, &[DType::F32, DType::I8, DType::U8])?;
        let mut rest = store.value;
        let quantiser = match output.size {
            1 => Some(peel(Quantiser::of(binder, rest, None, binder.bias(store.slot)), &mut rest)?),
            _ => None,
        };
        let residual = peel(residual(binder, grid, rest), &mut rest);
        let round_trip = peel(RoundTrip::of(binder, rest), &mut rest);
        (rest != store.value).then_some((Self { round_trip, residual, quantiser }, output, rest))
    }

    #[inline(always)]
    pub fn of_block(&self, view: impl FnOnce(Plane) -> View) -> Requantise<View> {
        let residual = self.residual.map(|(plane, dequantiser)| (view(plane), dequantiser));
        Requantise { round_trip: self.round_trip, residual, quantiser: self.quantiser }
    }
}

/// If a part was found, `rest` becomes the expression inside it.
fn peel<T>(found: Option<(T, ExprId)>, rest: &mut ExprId) -> Option<T> {
    let (part, inside) = found?;
    *rest = inside;
    Some(part)
}

impl Requantise<View> {
    /// With a quantiser, it leaves the bytes to store in the low bits of the tile.
    ///
    /// # Safety
    /// The residual must cover the tile, whose columns must end in the last of `W` vectors.
    #[inline(always)]
    pub unsafe fn apply<V: Vector, const R: usize, const W: usize>(&self, tile: &mut [[V; W]; R], spot: Spot) {
        if let Some(round_trip) = &self.round_trip {
            round_trip.apply(tile);
        }
        if let Some((bytes, dequantiser)) = self.residual {
            spot.update(
                tile,
                bytes,
                #[inline(always)]
                // SAFETY: the residual has these lanes, and the last vector is whole or masked.
                |vector, from, count| vector + dequantiser.floats(unsafe { V::load_bytes(from, count) }),
            );
        }
        if let Some(quantiser) = &self.quantiser {
            quantiser.apply(tile);
        }
    }
}
