//! Complex tensors, each kept as two real ones.

use std::ops::{Add, Mul, Sub};

use vitric_ir::Result;

use crate::{Operand, Tensor};

/// A complex tensor, as formulas compute with it.
#[derive(Clone, Copy)]
pub struct Complex<'a> {
    /// The real part.
    pub re: Tensor<'a>,
    /// Absent for a real tensor.
    pub im: Option<Tensor<'a>>,
}

impl<'a> Complex<'a> {
    /// From its two parts.
    pub fn new(re: Tensor<'a>, im: Tensor<'a>) -> Self {
        Self { re, im: Some(im) }
    }

    /// From its length and its angle.
    pub fn polar(length: Tensor<'a>, angle: Tensor<'a>) -> Self {
        Self::new(length * angle.cos(), length * angle.sin())
    }

    /// The imaginary part, which is zeros for a real tensor.
    pub fn imaginary(self) -> Tensor<'a> {
        self.im.unwrap_or_else(|| 0.like(self.re).expand(self.re.shape()))
    }

    /// Applies a real linear function.
    pub fn map(self, function: impl Fn(Tensor<'a>) -> Tensor<'a>) -> Self {
        Self { re: function(self.re), im: self.im.map(function) }
    }

    /// With the other sign of its imaginary part.
    pub fn conjugate(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    /// The sum of the squares of its parts.
    pub fn length_squared(self) -> Tensor<'a> {
        self.re.square() + self.imaginary().square()
    }

    /// Applies a real bilinear function.
    pub fn product(self, other: Self, times: impl Fn(Tensor<'a>, Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Self> {
        let part = |a: Option<Tensor<'a>>, b: Option<Tensor<'a>>| a.zip(b).map(|(a, b)| times(a, b)).transpose();
        let re = times(self.re, other.re)?;
        let crossed = [part(Some(self.re), other.im)?, part(self.im, Some(other.re))?];
        Ok(Self {
            re: part(self.im, other.im)?.map_or(re, |both| re - both),
            im: crossed.into_iter().flatten().reduce(Add::add),
        })
    }
}

impl Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.imaginary() + other.imaginary())
    }
}

impl Sub for Complex<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.re - other.re, self.imaginary() - other.imaginary())
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.product(other, |a, b| Ok(a * b)).unwrap_or(self)
    }
}
