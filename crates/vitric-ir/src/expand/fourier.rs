//! The FFT as matrix products, which suits a GPU and is all that TOSA can express.
//!
//! A short transform is one product. A longer one is Cooley and Tukey's, with a product for each of a few large radices.
//! A length that has no such factors, or is known only in a call, goes through Bluestein's convolution.
//!
//! ```text
//! x[first * rest] as [first, rest]:  transform along `first`;  turn each by its twiddle;  transform along `rest`
//! ```

use std::f64::consts::TAU;

use crate::{Binary, Builder, Compare, Composite, DType, Dim, Formula, Function, Nan, Op, Result, Unary, Value};

/// Up to so many points, one product does more arithmetic but is no slower than several.
const SHORT: usize = 256;
/// The radix that products run well at.
const USUAL_RADIX: f64 = 64.0;

pub fn expand(b: &mut Builder, operands: &[Value], inverse: bool, half: bool) -> Result<Value> {
    let x = Complex { re: operands[0], im: operands.get(1).copied() };
    let (last, dtype) = (b.rank(x.re) - 1, b.dtype(x.re));
    let points = b.shape(x.re).remove(last);
    let [parts, wanted] = Composite::spectrum(&points, inverse, half);
    let x = x.map(|part| b.with_rank(part, 2))?;
    let mut transform = Transform { b, dtype, inverse };
    let result = match points.size().map(radices) {
        _ if points.at_most(SHORT) => transform.by_matrix(x, &points, &wanted)?,
        Some(Some(radices)) => transform.by_radices(x, &radices, &wanted)?,
        _ => transform.by_convolution(x, &points, &wanted)?,
    };
    let shape = [&b.shape(operands[0])[..last], &[Dim::ONE, wanted]].concat();
    match result.map(|part| b.reshape(part, shape.clone()))? {
        Complex { re, im: Some(im) } if parts != 1 => b.op(Op::Concat(last), &[re, im]),
        Complex { re, .. } => Ok(re),
    }
}

/// Factors of about equal size, none longer than a short transform.
fn radices(mut points: usize) -> Option<Vec<Dim>> {
    let mut radices = Vec::new();
    while points > if radices.is_empty() { SHORT } else { USUAL_RADIX as usize } {
        let wanted = (points as f64).powf((points as f64).log(USUAL_RADIX).ceil().recip());
        let distance = |radix: &usize| (*radix as f64 / wanted).ln().abs();
        let factors = (2..=SHORT).filter(|&radix| points.is_multiple_of(radix));
        let radix = factors.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        radices.push(radix.into());
        points /= radix;
    }
    radices.extend((points > 1 || radices.is_empty()).then(|| points.into()));
    Some(radices)
}

#[derive(Clone, Copy)]
struct Complex {
    re: Value,
    /// Absent for a real tensor.
    im: Option<Value>,
}

impl Complex {
    fn map(self, mut function: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { re: function(self.re)?, im: self.im.map(function).transpose()? })
    }
}

struct Transform<'b> {
    b: &'b mut Builder,
    dtype: DType,
    inverse: bool,
}

impl Transform<'_> {
    /// The product of each element or, with [`Op::MatMul`], of each matrix.
    fn times(&mut self, op: &Op, x: Complex, y: Complex) -> Result<Complex> {
        let mut term =
            |x: Option<Value>, y: Option<Value>| x.zip(y).map(|(x, y)| self.b.map(op.clone(), &[x, y])).transpose();
        let (crossed, imaginary) = ([term(Some(x.re), y.im)?, term(x.im, Some(y.re))?], term(x.im, y.im)?);
        let real = self.b.map(op.clone(), &[x.re, y.re])?;
        Ok(Complex {
            re: imaginary.map_or(Ok(real), |imaginary| self.b.map(Binary::Sub, &[real, imaginary]))?,
            im: match crossed {
                [Some(first), Some(second)] => Some(self.b.map(Binary::Add, &[first, second])?),
                [first, second] => first.or(second),
            },
        })
    }

    fn with_size(&mut self, function: impl Into<Op>, x: Value, size: &Dim) -> Result<Value> {
        let size = self.b.size(size, self.b.dtype(x))?;
        self.b.map(function, &[x, size])
    }

    fn zero_where(&mut self, condition: Value, x: Value) -> Result<Value> {
        let zero = self.b.scalar(self.dtype, 0);
        self.b.map(Op::Select, &[condition, zero, x])
    }

    /// The points on the unit circle that lie so many steps round.
    fn roots(&mut self, steps: Value, points: &Dim) -> Result<Complex> {
        let steps = self.with_size(Binary::Rem, steps, points)?;
        let turns = self.b.cast(steps, self.dtype)?;
        let turns = self.with_size(Binary::Div, turns, points)?;
        let angle = self.b.map_scalar(Binary::Mul, turns, if self.inverse { TAU } else { -TAU })?;
        // The sine and cosine of a rounded angle would not be 0 at the quarter turns.
        let mut lands = |parts: i64| {
            let multiple = self.b.map_scalar(Binary::Mul, steps, parts)?;
            let rest = self.with_size(Binary::Rem, multiple, points)?;
            self.b.map_scalar(Compare::Equal, rest, 0)
        };
        let (on_an_axis, is_real) = (lands(4)?, lands(2)?);
        let is_imaginary = self.b.map(Binary::Xor, &[on_an_axis, is_real])?;
        let (cosine, sine) = (self.b.map(Unary::Cos, &[angle])?, self.b.map(Unary::Sin, &[angle])?);
        Ok(Complex { re: self.zero_where(is_imaginary, cosine)?, im: Some(self.zero_where(is_real, sine)?) })
    }

    /// The matrix of the roots whose steps are the products of its rows and columns.
    fn table(&mut self, shape: [Dim; 2], points: &Dim) -> Result<Complex> {
        let factors = [self.b.iota(&shape, 0)?, self.b.iota(&shape, 1)?];
        let steps = self.b.map(Binary::Mul, &factors)?;
        self.roots(steps, points)
    }

    /// The last axis, and its size.
    fn last(&self, x: Complex) -> (usize, Dim) {
        let last = self.b.rank(x.re) - 1;
        (last, self.b.shape(x.re).remove(last))
    }

    /// Here and below, `x` may be shorter than the points, and only the first results are `wanted`.
    fn by_matrix(&mut self, x: Complex, points: &Dim, wanted: &Dim) -> Result<Complex> {
        let table = self.table([self.last(x).1, wanted.clone()], points)?;
        self.times(&Op::MatMul(self.dtype.into()), x, table)
    }

    fn by_radices(&mut self, x: Complex, radices: &[Dim], wanted: &Dim) -> Result<Complex> {
        let [first, others @ ..] = radices else { return Ok(x) };
        if others.is_empty() {
            return self.by_matrix(x, first, wanted);
        }
        let ((last, given), rest) = (self.last(x), others.iter().product::<Dim>());
        let (outer, rows) = (self.b.shape(x.re)[..last].to_vec(), given.div_ceil(&rest));
        let mut padding = vec![[Dim::ZERO; 2]; last + 1];
        padding[last][1] = &rows * &rest - &given;
        let columns = x.map(|part| {
            let whole = self.b.pad(part, padding.clone(), 0)?;
            let split = self.b.reshape(whole, [&outer[..], &[rows.clone(), rest.clone()]].concat())?;
            self.b.move_axis(split, last, last + 1)
        })?;
        let twiddles = self.table([rest.clone(), first.clone()], &(first * &rest))?;
        let partly = self.by_matrix(columns, first, first)?;
        let turned = self.times(&Binary::Mul.into(), partly, twiddles)?;
        let turned = turned.map(|part| self.b.move_axis(part, last, last + 1))?;
        let count = wanted.div_ceil(first);
        self.by_radices(turned, others, &count)?.map(|part| {
            let in_order = self.b.move_axis(part, last, last + 1)?;
            let merged = self.b.reshape(in_order, [&outer[..], &[&count * first]].concat())?;
            self.b.slice(merged, last, Dim::ZERO, 1, wanted.clone())
        })
    }

    fn chirp(&mut self, at: Value, points: &Dim) -> Result<Complex> {
        let squares = self.b.map(Binary::Mul, &[at, at])?;
        self.roots(squares, &(points * 2))
    }

    fn times_chirp(&mut self, x: Complex, points: &Dim) -> Result<Complex> {
        let at = self.b.op(Op::Iota(self.last(x).1), &[])?;
        let chirp = self.chirp(at, points)?;
        self.times(&Binary::Mul.into(), x, chirp)
    }

    /// `n * k` is `(n^2 + k^2 - (k - n)^2) / 2`, which makes the transform a convolution with a chirp.
    fn by_convolution(&mut self, x: Complex, points: &Dim, wanted: &Dim) -> Result<Complex> {
        let radices = points.size().and_then(|points| radices((2 * points).next_power_of_two())).unwrap_or_else(|| {
            let root = Formula::call(Function::Pow, [(&(points * 2)).into(), (1.0 / 3.0).into()]);
            vec![Formula::call(Function::Ceil, [root]).to_dim().greater(&Dim::ONE); 3]
        });
        let (length, dtype, inverse) = (radices.iter().product::<Dim>(), self.dtype, self.inverse);
        let at = self.b.iota(&[Dim::ONE, length.clone()], 1)?;
        let end = self.b.size(&length, DType::I64)?;
        let from_end = self.b.map(Binary::Sub, &[end, at])?;
        let distance = self.b.map(Binary::Min(Nan::Ignore), &[at, from_end])?;
        let is_far = self.with_size(Compare::GreaterEqual, distance, points)?;
        let filter = Transform { b: self.b, dtype, inverse: !inverse }.chirp(distance, points)?.map(|part| {
            let near = self.zero_where(is_far, part)?;
            self.with_size(Binary::Div, near, &length)
        })?;
        let signal = self.times_chirp(x, points)?;
        let mut forward = Transform { b: self.b, dtype, inverse: false };
        let (signal, filter) =
            (forward.by_radices(signal, &radices, &length)?, forward.by_radices(filter, &radices, &length)?);
        let product = forward.times(&Binary::Mul.into(), signal, filter)?;
        let convolved = Transform { inverse: true, ..forward }.by_radices(product, &radices, wanted)?;
        self.times_chirp(convolved, points)
    }
}
