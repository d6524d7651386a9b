//! The functions of single elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use vitric_ir::{Binary, Compare, DType, Nan, Numeric, Result, Rounding, Scalar, Unary};

use crate::step::Step;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn float_unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::Round => x.round_ties_even(),
        Unary::Reciprocal => 1.0 / x,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Expm1 => libm::expm1(x),
        Unary::Log => libm::log(x),
        Unary::Log1p => libm::log1p(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Atan => libm::atan(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Sigmoid => sigmoid(x),
        Unary::Erf => libm::erf(x),
        // Both forms are arranged so that nothing cancels for negative x.
        Unary::Gelu => x * 0.5 * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)),
        Unary::Not | Unary::Clz => unreachable!("a verified graph gives {function:?} no floats"),
    }
}

fn float_binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Pow => libm::pow(a, b),
        Binary::Max(nan) | Binary::Min(nan) if a.is_nan() || b.is_nan() => {
            if a.is_nan() == (nan == Nan::Propagate) {
                a
            } else {
                b
            }
        }
        Binary::Max(_) if a >= b => a,
        Binary::Min(_) if a <= b => a,
        Binary::Max(_) | Binary::Min(_) => b,
        _ => unreachable!("a verified graph gives {function:?} no floats"),
    }
}

pub fn compare(relation: Compare, a: Scalar, b: Scalar) -> bool {
    let order = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => a.float().partial_cmp(&b.float()),
    };
    order.is_some_and(|order| match relation {
        Compare::Equal => order.is_eq(),
        Compare::Greater => order.is_gt(),
        Compare::GreaterEqual => order.is_ge(),
    })
}

impl Step<'_> {
    /// An exact integer as a value of the result's dtype.
    pub fn narrow(&self, exact: i128) -> Result<Scalar> {
        let wrapped = Scalar::Int(exact as i64).to(self.dtype);
        if self.strict() && i128::from(wrapped.int()) != exact {
            return Err(self.failure(format!("{exact} overflows {}", self.dtype)));
        }
        Ok(wrapped)
    }

    pub fn unary(&self, function: Unary, x: Scalar) -> Result<Scalar> {
        let Scalar::Int(x) = x else { return Ok(float_unary(function, x.float()).into()) };
        match function {
            Unary::Neg => self.narrow(-i128::from(x)),
            Unary::Abs => self.narrow(i128::from(x).abs()),
            Unary::Not if self.dtype == DType::Bool => Ok((x == 0).into()),
            Unary::Not => Ok((!x).into()),
            Unary::Clz => Ok(Scalar::Int((x as i32).leading_zeros().into())),
            _ => unreachable!("a verified graph gives {function:?} no integers"),
        }
    }

    /// A float result is not yet rounded, so that a reduction can go on with it.
    pub fn binary(&self, function: Binary, a: Scalar, b: Scalar) -> Result<Scalar> {
        let (Scalar::Int(a), Scalar::Int(b)) = (a, b) else {
            return Ok(float_binary(function, a.float(), b.float()).into());
        };
        let (a, b) = (i128::from(a), i128::from(b));
        self.narrow(match function {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div | Binary::Rem if b == 0 && self.strict() => {
                return Err(self.failure(format!("{a} is divided by 0")));
            }
            Binary::Div => a.checked_div(b).unwrap_or(0),
            Binary::Rem => a.checked_rem(b).unwrap_or(0),
            Binary::Max(_) => a.max(b),
            Binary::Min(_) => a.min(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightLogical => return self.shift(function, a, b),
            Binary::Pow => unreachable!("a verified graph gives Pow no integers"),
        })
    }

    fn shift(&self, function: Binary, x: i128, count: i128) -> Result<Scalar> {
        let bits = i128::from(self.dtype.bits());
        let in_range = (0..bits).contains(&count);
        if self.strict() && !in_range {
            return Err(self.failure(format!("the shift {count} is outside 0 to {}", bits - 1)));
        }
        let count = if in_range { count } else { bits };
        let shifted = match function {
            Binary::ShiftLeft => x << count,
            Binary::ShiftRight => x >> count,
            _ => (x & ((1 << bits) - 1)) >> count,
        };
        Ok(Scalar::Int(shifted as i64).to(self.dtype))
    }

    /// What storing in the result's dtype does not do by itself: the way from a float to an integer.
    pub fn cast(&self, rounding: Rounding, x: Scalar) -> Scalar {
        let (Scalar::Float(x), true) = (x, self.dtype.is_integer()) else { return x };
        let (whole, (least, greatest)) = match rounding {
            Rounding::Truncate => (x as i64, self.dtype.register().limits()),
            Rounding::Nearest => (x.round_ties_even() as i64, self.dtype.limits()),
        };
        whole.clamp(least.int(), greatest.int()).into()
    }
}
