//! TOSA's elementwise operators as methods, with broadcasting at any rank, and the casts between any two dtypes.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Nan, Op, Rounding};

use super::emit::{MAX_RANK, Settings, Val};
use super::moves::{is_small, product};
use crate::lower::elementwise::plain_op;
use crate::module::Setting;
use crate::table::Operator;

/// The other operand of a method: a tensor, a size, or a number that takes the dtype of the first.
pub trait Other<'e> {
    fn beside(self, first: &Val<'e>) -> Val<'e>;
}

impl<'e> Other<'e> for &Val<'e> {
    fn beside(self, _: &Val<'e>) -> Val<'e> {
        self.clone()
    }
}

impl<'e> Other<'e> for f64 {
    fn beside(self, first: &Val<'e>) -> Val<'e> {
        first.like(self)
    }
}

impl<'e> Other<'e> for &Dim {
    fn beside(self, first: &Val<'e>) -> Val<'e> {
        first.e.tabulate(self, &[])
    }
}

/// The input that an operator gives back unchanged, because another is a number that does nothing.
fn unchanged<'a, 'e>(operator: Operator, inputs: &'a [Val<'e>]) -> Option<&'a Val<'e>> {
    let beside = |number: f64| (0..2).find(|&own| inputs[own].as_number() == Some(number)).map(|own| &inputs[1 - own]);
    match operator {
        Operator::Add | Operator::LogicalOr => beside(0.0),
        Operator::Mul | Operator::LogicalAnd => beside(1.0),
        Operator::Sub => (inputs[1].as_number() == Some(0.0)).then(|| &inputs[0]),
        Operator::Select => inputs[0].as_number().map(|holds| &inputs[if holds == 0.0 { 2 } else { 1 }]),
        _ => None,
    }
}

pub fn nan_setting(nan: Nan) -> (&'static str, Setting) {
    ("nan_mode", Setting::Choice(if nan == Nan::Ignore { "IGNORE" } else { "PROPAGATE" }))
}

macro_rules! methods {
    (unary $($unary:ident $u:ident),+; binary $($binary:ident $b:ident),+) => {
        $(pub fn $unary(&self) -> Self {
            self.map(Operator::$u, &[], &[])
        })+
        $(pub fn $binary(&self, other: impl Other<'e>) -> Self {
            self.map(Operator::$b, &[&other.beside(self)], &[])
        })+
    };
}

impl<'e> Val<'e> {
    methods! {
        unary abs Abs, floor Floor, ceil Ceil, reciprocal Reciprocal, rsqrt Rsqrt, exp Exp, log Log, not LogicalNot;
        binary plus Add, minus Sub, times Mul, equals Equal, above Greater, at_least GreaterEqual, and LogicalAnd,
            or LogicalOr, mask BitwiseAnd
    }

    /// An elementwise operator with this as its first input.
    pub fn map(&self, operator: Operator, others: &[&Self], settings: Settings) -> Self {
        let rank = others.iter().map(|other| other.rank()).fold(self.rank(), usize::max);
        let mut inputs = [&[self], others].concat().into_iter().map(|input| input.with_rank(rank)).collect_vec();
        let size = |axis: usize| inputs.iter().map(|input| &input.shape[axis]).find(|size| **size != 1).cloned();
        let shape = (0..rank).map(|axis| size(axis).unwrap_or(Dim::ONE)).collect_vec();
        if let Some(same) = unchanged(operator, &inputs) {
            return same.expand(&shape);
        }
        let nan = if settings.contains(&nan_setting(Nan::Ignore)) { Nan::Ignore } else { Nan::Propagate };
        let op =
            plain_op(operator, nan).filter(|_| is_small(&shape) || inputs.iter().any(|input| input.shape == shape));
        if let Some(folded) = op.and_then(|op| self.e.fold(op, &inputs.iter().collect_vec())) {
            return folded;
        }
        if rank > MAX_RANK {
            let flat = |x: &Self| {
                if x.len() == 1 { x.reshape(&[]) } else { x.expand(&shape).reshape(&[product(&shape)]) }
            };
            let inputs = inputs.iter().map(flat).collect_vec();
            return inputs[0].map(operator, &inputs[1..].iter().collect_vec(), settings).reshape(&shape);
        }
        let dtype = match operator {
            Operator::Equal | Operator::Greater | Operator::GreaterEqual => DType::Bool,
            _ => inputs[inputs.len() - 1].dtype,
        };
        match operator {
            Operator::Mul => inputs.push(self.e.number(DType::I8, 0)),
            Operator::Negate => inputs.extend([self.e.number(dtype, 0), self.e.number(dtype, 0)]),
            _ => {}
        }
        self.e.op(operator, &inputs.iter().collect_vec(), settings, dtype, &shape)
    }

    pub fn negated(&self) -> Self {
        self.map(Operator::Negate, &[], &[])
    }

    pub fn below(&self, other: impl Other<'e>) -> Self {
        other.beside(self).above(self)
    }

    /// This is the condition.
    pub fn select(&self, yes: &Self, no: impl Other<'e>) -> Self {
        self.map(Operator::Select, &[yes, &no.beside(yes)], &[])
    }

    /// TOSA has no division of floats.
    pub fn over(&self, divisor: &Self) -> Self {
        self.times(&divisor.reciprocal())
    }

    /// Converts as CAST does, by way of other dtypes where it has no row for these two.
    pub fn cast(&self, to: DType) -> Self {
        let has_row = |from| Operator::Cast.signature().rows().any(|row| row.types == [from, to]);
        if self.dtype == to {
            return self.clone();
        }
        if let Some(folded) = self.e.fold(Op::Cast(to, Rounding::Nearest), &[self]) {
            return folded;
        }
        match (self.dtype, to) {
            (from, _) if has_row(from) => {
                let x = if self.rank() > MAX_RANK { self.flattened() } else { self.clone() };
                self.e.op(Operator::Cast, &[&x], &[], to, &x.shape).reshape(&self.shape)
            }
            (DType::Bool, DType::F16 | DType::BF16 | DType::F32) => {
                self.select(&self.e.constant(vitric_ir::Tensor::scalar(to, 1)), 0.0)
            }
            (_, DType::Bool) => self.computable().equals(0.0).not(),
            _ => self.cast(DType::F32).cast(to),
        }
    }

    /// In a dtype that TOSA has arithmetic and comparisons for.
    pub fn computable(&self) -> Self {
        match self.dtype {
            DType::F16 | DType::BF16 => self.clone(),
            _ => self.widened(),
        }
    }

    /// As `f32` or `i32`.
    pub fn widened(&self) -> Self {
        self.cast(if self.dtype.is_float() { DType::F32 } else { DType::I32 })
    }
}
