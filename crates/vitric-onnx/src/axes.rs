//! Axes that a node takes as a tensor, so that only a call may know them.
//!
//! The rank of a result follows from their number. Its sizes are sums over all axes, in which each term is multiplied
//! by a flag of 0 or 1. For axes that are constants, all that reduces to the plain sizes.

use itertools::Itertools;
use vitric_build::{Tensor, position};
use vitric_ir::{Dim, Result};

use crate::call::Call;

/// Some different axes of a tensor.
pub struct Axes {
    /// None is negative.
    listed: Vec<Dim>,
    rank: usize,
}

impl<'a> Call<'a, '_> {
    /// The axes that a tensor lists, or without it the first `count`.
    pub fn axes(&self, listed: Option<Tensor<'a>>, count: usize, rank: usize) -> Result<Axes> {
        let listed = listed.map_or_else(|| Ok((0..count).map(Dim::from).collect()), |listed| self.sizes(listed))?;
        let from_start = |axis: &Dim| -> Result<Dim> {
            if let Some(known) = axis.known() {
                return Ok(position(known, rank)?.into());
            }
            let within = (axis + rank).lesser(&(Dim::from(rank) - 1 - axis));
            self.cx.guard(within, "the axis {} is out of range for rank {}", &[axis, &rank.into()]);
            Ok((axis + rank) % rank)
        };
        let listed: Vec<Dim> = listed.iter().map(from_start).try_collect()?;
        for (a, b) in listed.iter().tuple_combinations() {
            self.cx.guard(-a.is_equal(b), "the axis {} is given twice", &[a]);
        }
        self.cx.status().map(|()| Axes { listed, rank })
    }
}

impl Axes {
    pub fn len(&self) -> usize {
        self.listed.len()
    }

    /// In ascending order, if they are the same in every call.
    pub fn known(&self) -> Option<Vec<usize>> {
        self.listed.iter().map(Dim::size).collect::<Option<Vec<_>>>().map(|axes| axes.into_iter().sorted().collect())
    }

    /// 1 if the axis is among them, and otherwise 0.
    pub fn has(&self, axis: usize) -> Dim {
        self.listed.iter().fold(Dim::ZERO, |found, own| found.greater(&own.is_equal(&axis.into())))
    }

    /// Of one value for each listed axis, that of this one, or else `otherwise`.
    pub fn value_for(&self, axis: usize, values: &[Dim], otherwise: &Dim) -> Dim {
        let own: Dim = self.listed.iter().zip(values).map(|(own, value)| own.is_equal(&axis.into()) * value).sum();
        own + (Dim::ONE - self.has(axis)) * otherwise
    }

    /// The size where the axis is listed, and 1 elsewhere. With `!listed` it is the other way round.
    pub fn size_if(&self, axis: usize, listed: bool, size: &Dim) -> Dim {
        let flag = if listed { self.has(axis) } else { Dim::ONE - self.has(axis) };
        &flag * size + (Dim::ONE - flag)
    }

    /// 1 if the axis is not listed, and has so many others before it that are not.
    fn is_kept_as(&self, axis: usize, place: usize) -> Dim {
        let before: Dim = (0..axis).map(|earlier| Dim::ONE - self.has(earlier)).sum();
        before.is_equal(&place.into()).lesser(&(Dim::ONE - self.has(axis)))
    }

    /// A shape without these axes.
    pub fn removed_from(&self, shape: &[Dim]) -> Vec<Dim> {
        let size = |place| (place..=place + self.len()).map(|axis| self.is_kept_as(axis, place) * &shape[axis]).sum();
        (0..self.rank.saturating_sub(self.len())).map(size).collect()
    }

    /// A shape with a 1 added at each of these axes.
    pub fn inserted_in(&self, shape: &[Dim]) -> Vec<Dim> {
        let own = |axis| shape.iter().enumerate().map(|(place, size)| self.is_kept_as(axis, place) * size).sum::<Dim>();
        (0..self.rank).map(|axis| own(axis) + self.has(axis)).collect()
    }

    /// For one axis: `x` with an axis that stands for it, and which that is. Any axes beyond the rank stay as they are.
    pub fn isolated<'a>(&self, call: &Call, x: Tensor<'a>) -> (Tensor<'a>, usize) {
        let chosen = &self.listed[0];
        if let Some(axis) = chosen.size() {
            return (x, axis);
        }
        let product = |flag: &dyn Fn(usize) -> Dim| {
            (0..self.rank).map(|axis| flag(axis) * x.size(axis) + (Dim::ONE - flag(axis))).product::<Dim>()
        };
        let before = product(&|axis| chosen.is_at_least(axis + 1));
        let after = product(&|axis| Dim::from(axis).is_at_least(chosen + 1));
        (
            x.reshape(
                x.shape_splicing(0..self.rank, &call.plain(vec![before, product(&|axis| self.has(axis)), after])),
            ),
            1,
        )
    }
}
