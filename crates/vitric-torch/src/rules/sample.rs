//! Sampling images at coordinates that are data.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Result, bail, ensure};

use super::product::matmul;
use super::resize::cubic_weight;
use crate::tensor::{At, Tensor, stack};

rules! { cx;
    "grid_sampler{,_2d,_3d}"(
        x: Tensor, grid: Tensor, interpolation_mode: i64, padding_mode: i64, align_corners: bool
    ) => {
        ensure!((0..3).contains(&padding_mode), Unsupported, "padding mode {padding_mode}");
        let grid = grid.ranked(x.ranked(4..=5)?.rank()..=x.rank())?.float();
        // The grid lists its coordinates from the last axis to the first.
        let taps = (2..x.rank()).map(|axis| {
            let axis_of = Axis { size: x.size(axis), padding: padding_mode, corners: align_corners };
            axis_of.taps(grid.select(grid.last(), x.last() - axis).unsqueeze(1), interpolation_mode)
        });
        let shape = [&x.shape()[..2], &grid.shape()[1..grid.last()]].concat();
        sample(x, Dim::vars(&shape[..2]).into_iter().map(At::Mapped).collect(), taps.try_collect()?, shape)
    };
    "affine_grid_generator"(theta: Tensor, size: Vec<Dim>, align_corners: bool) => {
        let image = size.get(2..).unwrap_or_default().to_vec();
        let coordinates = image.iter().enumerate().rev().map(|(axis, size)| {
            let span = if align_corners { (size - 1).greater(&Dim::ONE) } else { size.clone() };
            ((cx.iota(size) * 2 - &(size - 1)).cast(theta.float().dtype()) / &span).along(axis, image.len())
        });
        let points =
            coordinates.chain([cx.scalar(theta.float().dtype(), 1)]).map(|part| part.expand(image.clone()).flatten());
        matmul(stack(&points.collect_vec(), 1)?, theta.transpose(1, 2))?.split_axis(1, &image)
    };
}

/// One of the neighbours of each point along one axis.
#[derive(Clone, Copy)]
pub struct Tap<'a> {
    index: Tensor<'a>,
    weight: Tensor<'a>,
    inside: Tensor<'a>,
}

/// An axis of the image, and what lies beyond its ends.
pub struct Axis {
    size: Dim,
    /// 0 for zeros, 1 for the border and 2 for reflection.
    padding: i64,
    corners: bool,
}

impl Axis {
    pub fn zeros(size: Dim) -> Self {
        Self { size, padding: 0, corners: false }
    }

    pub fn border(size: Dim) -> Self {
        Self { size, padding: 1, corners: false }
    }

    /// The two neighbours of a place that is counted in elements.
    pub fn linear<'a>(&self, place: Tensor<'a>) -> Vec<Tap<'a>> {
        let place = self.bounded(place);
        let (left, part) = (place.floor(), place - place.floor());
        vec![self.tap(left, 1.0 - part), self.tap(left + 1, part)]
    }

    /// Brings a coordinate into the image, unless the padding is zeros.
    fn bounded<'a>(&self, place: Tensor<'a>) -> Tensor<'a> {
        let (low, span) =
            if self.corners { (0.0, (&self.size - 1).greater(&Dim::ONE)) } else { (-0.5, self.size.clone()) };
        let reflected = || {
            let phase = (place - low).abs() % &(&span * 2);
            phase.min(-phase + &(&span * 2)) + low
        };
        match self.padding {
            0 => place,
            1 => place.max(0).min(&(&self.size - 1)),
            _ => reflected().max(0).min(&(&self.size - 1)),
        }
    }

    fn tap<'a>(&self, place: Tensor<'a>, weight: Tensor<'a>) -> Tap<'a> {
        let inside = place.ge(0) & place.lt(&self.size);
        Tap { index: place.only(inside, 0).cast(DType::I32), weight, inside }
    }

    /// Mode 0 is linear, 1 nearest and 2 cubic.
    fn taps<'a>(&self, coordinate: Tensor<'a>, mode: i64) -> Result<Vec<Tap<'a>>> {
        let place = if self.corners {
            (coordinate + 1) * 0.5 * &(&self.size - 1)
        } else {
            ((coordinate + 1) * &self.size - 1) * 0.5
        };

        let (left, part) = (place.floor(), place - place.floor());
        Ok(match mode {
            0 => self.linear(place),
            1 => vec![self.tap(self.bounded(place).round(), place.cx.scalar(place.dtype(), 1))],
            2 => {
                (-1..3).map(|tap| self.tap(self.bounded(left + tap), cubic_weight((part - tap).abs(), -0.75))).collect()
            }
            _ => bail!(Unsupported, "interpolation mode {mode}"),
        })
    }
}

/// Adds up every combination of one tap for each of the last axes. `leading` has the places along the others.
pub fn sample<'a>(x: Tensor<'a>, leading: Vec<At<'a>>, taps: Vec<Vec<Tap<'a>>>, shape: Vec<Dim>) -> Tensor<'a> {
    let corner = |taps: Vec<Tap<'a>>| {
        let values = x.gather(
            shape.clone(),
            leading.iter().cloned().chain(taps.iter().map(|tap| At::Index(tap.index))).collect(),
        );
        let (weight, inside) =
            taps[1..].iter().fold((taps[0].weight, taps[0].inside), |(w, i), tap| (w * tap.weight, i & tap.inside));
        (values.float() * weight).only(inside, 0)
    };
    taps.into_iter().multi_cartesian_product().map(corner).reduce(|sum, next| sum + next).unwrap_or(x)
}
