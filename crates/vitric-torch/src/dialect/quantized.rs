//! Tensors with elements such as `!torch.qint8`, rewritten to the operators of `quantized_decomposed`.

use vitric_ir::{DType, Numeric, Result, bail};

use super::types::Kind;
use super::{Item, Reader};
use crate::argument::Argument;

/// How integers stand for real numbers: the scale, the zero point and, if those are vectors, their axis.
#[derive(Clone)]
pub struct Scheme(Vec<Argument>);

/// The operators that only move a tensor's elements, and so keep its scheme.
const MOVES: [&str; 8] = ["transpose", "permute", "view", "reshape", "slice", "squeeze", "unsqueeze", "broadcast_to"];

impl Reader<'_> {
    /// The result of an operation that makes or takes a quantised tensor, or `None` for any other.
    pub(super) fn quantized(&self, operator: &str, operands: &[Item], kinds: &[Kind]) -> Result<Option<Item>> {
        let (Some((x, rest)), &[Kind::Tensor { dtype, quantized, .. }]) = (operands.split_first(), kinds) else {
            return Ok(None);
        };
        let arguments = |items: &[Item]| items.iter().map(|item| item.argument.clone()).collect::<Vec<_>>();
        let with = |argument, scheme| Item { argument, scheme: Some(Scheme(scheme)) };
        Ok(Some(match (operator.split('.').nth(1).unwrap_or_default(), &x.scheme) {
            ("_make_per_tensor_quantized_tensor" | "_make_per_channel_quantized_tensor", None) => {
                with(x.argument.clone(), arguments(rest))
            }
            ("quantize_per_tensor" | "quantize_per_channel", None) if quantized => {
                let scheme = arguments(&rest[..rest.len().saturating_sub(1)]);
                with(self.convert("quantize", &x.argument, &scheme, dtype, kinds)?, scheme)
            }
            ("dequantize", Some(Scheme(scheme))) => {
                self.convert("dequantize", &x.argument, scheme, self.tensor(&x.argument)?.dtype(), kinds)?.into()
            }
            ("int_repr", _) => self.only("aten._to_copy", vec![x.argument.clone()], kinds)?.into(),
            (name, Some(Scheme(scheme))) if MOVES.contains(&name) && scheme.len() == 2 => {
                with(self.only(operator, arguments(operands), kinds)?, scheme.clone())
            }
            // The result is the integer sum, and the model gives that its scale.
            ("mm" | "bmm" | "matmul" | "convolution" | "linear", Some(_)) if dtype == DType::I32 => self
                .only(operator, operands.iter().map(|item| self.centred(item)).collect::<Result<_>>()?, kinds)?
                .into(),
            _ if quantized || operands.iter().any(|item| item.scheme.is_some()) => {
                bail!(Unsupported, "quantised operands")
            }
            _ => return Ok(None),
        }))
    }

    /// The one result of a call.
    fn only(&self, name: &str, arguments: Vec<Argument>, kinds: &[Kind]) -> Result<Argument> {
        Ok(self.call(name, arguments, kinds)?.pop().unwrap_or(Argument::None))
    }

    /// Quantises to, or dequantises from, integers of the given type.
    fn convert(
        &self,
        direction: &str,
        x: &Argument,
        scheme: &[Argument],
        integers: DType,
        kinds: &[Kind],
    ) -> Result<Argument> {
        let (least, most) = integers.limits();
        let arguments = [std::slice::from_ref(x), scheme, &[least.int().into(), most.int().into()]].concat();
        let unit = if scheme.len() == 2 { "tensor" } else { "channel" };
        self.only(&format!("quantized_decomposed.{direction}_per_{unit}"), arguments, kinds)
    }

    /// A quantised operand as 32-bit integers without a zero point, and any other as it is.
    fn centred(&self, item: &Item) -> Result<Argument> {
        match item.scheme.as_ref().map(|Scheme(scheme)| &scheme[..]) {
            None => Ok(item.argument.clone()),
            Some([_, zero]) => Ok(self.argument(self.tensor(&item.argument)?.cast(DType::I32) - self.tensor(zero)?)),
            Some(_) => bail!(Unsupported, "an operand that is quantised per channel"),
        }
    }
}
