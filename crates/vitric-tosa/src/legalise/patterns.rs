//! Chains of nodes that TOSA has a shorter way for, or the only way.

use vitric_ir::{Binary, Compare, DType, Nan, Node, Numeric, Op, Scalar, Unary, Value};

use super::arithmetic::nan_setting;
use super::emit::Val;
use super::{Legaliser, settled};
use crate::module::Setting;
use crate::table::Operator;

impl<'e> Legaliser<'e> {
    /// The only use of a value, if that combines it with one number. Gives the result and the number.
    fn with_number(&self, value: Value, is_wanted: impl Fn(&Op) -> bool) -> Option<(Value, f64)> {
        let user = self.only_users.get(&value).filter(|user| is_wanted(&user.op))?;
        let constant = user.operands.iter().find_map(|operand| self.exact.get(operand))?;
        (constant.len() == 1).then(|| (user.results[0], constant.get(0).float()))
    }

    /// Gives the last value of a chain its result. Nothing else reads the others, so they only need to count as done.
    pub(super) fn finish(&mut self, chain: &[Value], result: &Val<'e>) {
        self.values.extend(chain.iter().map(|&value| (value, result.clone())));
    }

    /// Writes the chain that starts at `node`, if one does.
    pub(super) fn pattern(&mut self, node: &Node) -> Option<()> {
        match node.op {
            Op::Bitcast(_) => self.sign_bit(node),
            Op::Cast(..) => self.requantise(node),
            Op::Unary(Unary::Round) => self.quantise(node),
            Op::Binary(Binary::Max(nan)) => self.bounds(node, nan),
            _ => None,
        }
    }

    /// `0 > bits(x)`. The reciprocal tells the two zeros apart.
    fn sign_bit(&mut self, node: &Node) -> Option<()> {
        let (x, bits) = (node.operands[0], node.results[0]);
        let (sign, zero) = self.with_number(bits, |op| *op == Compare::Greater.into())?;
        (zero == 0.0 && self.only_users[&bits].operands[1] == bits && self.dtype(x).is_float()).then(|| {
            let x = self.value(x).computable();
            self.finish(&[bits, sign], &x.below(0.0).or(&x.reciprocal().below(0.0)));
        })
    }

    /// The values from a rounded one on, if a zero point, two bounds and a cast follow it, and those three numbers.
    pub(super) fn quantiser(&self, rounded: Value) -> Option<([Value; 5], [f64; 3])> {
        let (moved, zero) = self.with_number(rounded, |op| *op == Binary::Add.into()).unwrap_or((rounded, 0.0));
        let (raised, least) = self.with_number(moved, |op| matches!(op, Op::Binary(Binary::Max(_))))?;
        let (lowered, greatest) = self.with_number(raised, |op| matches!(op, Op::Binary(Binary::Min(_))))?;
        let cast = self.only_users.get(&lowered).filter(|user| matches!(user.op, Op::Cast(..)))?.results[0];
        let (numbers, to) = ([zero, least, greatest], self.dtype(cast));
        let whole = numbers.iter().all(|number| number.fract() == 0.0 && number.abs() <= 65536.0);
        let fits = whole && least <= greatest && self.dtype(rounded) == DType::F32 && to.is_integer() && to.bits() >= 8;
        fits.then_some(([rounded, moved, raised, lowered, cast], numbers))
    }

    /// CAST rounds by itself, which else takes a dozen operators.
    fn quantise(&mut self, node: &Node) -> Option<()> {
        let (chain @ [.., cast], [zero, least, greatest]) = self.quantiser(node.results[0])?;
        let whole = self.value(node.operands[0]).clamped([least - zero, greatest - zero], Nan::Ignore).cast(DType::I32);
        let whole = if zero == 0.0 { whole } else { whole.plus(zero) };
        self.finish(&chain, &settled(&whole, self.dtype(cast)));
        Some(())
    }

    /// A lower bound, and the upper one that may follow it.
    fn bounds(&mut self, node: &Node, nan: Nan) -> Option<()> {
        let (x, raised) = (*node.operands.iter().find(|operand| !self.exact.contains_key(operand))?, node.results[0]);
        let (least, dtype) = (node.operands.iter().find_map(|operand| self.exact.get(operand))?, self.dtype(x));
        let least = (least.len() == 1).then(|| least.get(0).float())?;
        let upper = self.with_number(raised, |op| *op == Binary::Min(nan).into());
        let (lowered, greatest) = upper.unwrap_or((raised, dtype.limits().1.float()));
        let has_row = Operator::Clamp.signature().rows().any(|row| row.types == [dtype]);
        (has_row && least <= greatest)
            .then(|| self.finish(&[raised, lowered], &self.value(x).clamped([least, greatest], nan)))
    }
}

impl Val<'_> {
    pub fn clamped(&self, bounds: [f64; 2], nan: Nan) -> Self {
        let [least, greatest] = bounds.map(|bound| Setting::Element(Scalar::Float(bound).to(self.dtype)));
        self.map(Operator::Clamp, &[], &[("min_val", least), ("max_val", greatest), nan_setting(nan)])
    }
}
