//! Sampling images at coordinates that are data.

use itertools::Itertools;
use vitric_ir::{DType, Dim};

use super::resize::cubic_weight;
use crate::{At, Tensor};

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy)]
pub enum Padding {
    /// Zeros.
    Zeros,
    /// The element at the edge.
    Border,
    /// The mirror image.
    Reflection,
}

/// How a point between elements gets its value.
#[derive(Clone, Copy)]
pub enum Interpolation {
    /// From two neighbours.
    Linear,
    /// From the nearest one, ties to even.
    Nearest,
    /// From four, by Keys's kernel.
    Cubic,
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
    /// How many elements it has.
    pub size: Dim,
    /// What lies beyond them.
    pub padding: Padding,
    /// Whether -1 and 1 are the centres of the outermost elements, and not their outer edges.
    pub corners: bool,
}

impl Axis {
    /// With zeros beyond its ends.
    pub fn zeros(size: Dim) -> Self {
        Self { size, padding: Padding::Zeros, corners: false }
    }

    /// With its edges repeated.
    pub fn border(size: Dim) -> Self {
        Self { size, padding: Padding::Border, corners: false }
    }

    /// The two neighbours of a place that is counted in elements.
    pub fn linear<'a>(&self, place: Tensor<'a>) -> Vec<Tap<'a>> {
        let place = self.bounded(place);
        let left = place.floor();
        let part = place - place.floor();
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
            Padding::Zeros => place,
            Padding::Border => place.max(0).min(&(&self.size - 1)),
            Padding::Reflection => reflected().max(0).min(&(&self.size - 1)),
        }
    }

    fn tap<'a>(&self, place: Tensor<'a>, weight: Tensor<'a>) -> Tap<'a> {
        let inside = place.ge(0) & place.lt(&self.size);
        Tap { index: place.only(inside, 0).cast(DType::I32), weight, inside }
    }

    /// The neighbours of a coordinate that runs from -1 to 1.
    pub fn taps<'a>(&self, coordinate: Tensor<'a>, mode: Interpolation) -> Vec<Tap<'a>> {
        let place = if self.corners {
            (coordinate + 1) * 0.5 * &(&self.size - 1)
        } else {
            ((coordinate + 1) * &self.size - 1) * 0.5
        };

        let left = place.floor();
        let part = place - place.floor();
        match mode {
            Interpolation::Linear => self.linear(place),
            Interpolation::Nearest => vec![self.tap(self.bounded(place).round(), place.cx.scalar(place.dtype(), 1))],
            Interpolation::Cubic => {
                (-1..3).map(|tap| self.tap(self.bounded(left + tap), cubic_weight((part - tap).abs(), -0.75))).collect()
            }
        }
    }
}

/// Adds up every combination of one tap for each of the last axes. `leading` has the places along the others.
pub fn sample<'a>(x: Tensor<'a>, leading: Vec<At<'a>>, taps: Vec<Vec<Tap<'a>>>, shape: Vec<Dim>) -> Tensor<'a> {
    sample_between(x, [leading, Vec::new()], taps, shape, std::ops::Add::add)
}

/// As [`sample`], with axes on both sides of those of the taps, and any way to `join` the weighted corners.
pub fn sample_between<'a>(
    x: Tensor<'a>,
    [leading, trailing]: [Vec<At<'a>>; 2],
    taps: Vec<Vec<Tap<'a>>>,
    shape: Vec<Dim>,
    join: fn(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Tensor<'a> {
    let corner = |taps: Vec<Tap<'a>>| {
        let values = x.gather(
            shape.clone(),
            leading
                .iter()
                .cloned()
                .chain(taps.iter().map(|tap| At::Index(tap.index)))
                .chain(trailing.clone())
                .collect(),
        );
        let (weight, inside) =
            taps[1..].iter().fold((taps[0].weight, taps[0].inside), |(w, i), tap| (w * tap.weight, i & tap.inside));
        (values.float() * weight).only(inside, 0)
    };
    taps.into_iter().multi_cartesian_product().map(corner).reduce(join).unwrap_or(x)
}
