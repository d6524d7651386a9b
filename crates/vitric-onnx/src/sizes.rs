//! Symbolic evaluation of small tensors, which is how ONNX computes sizes.
//!
//! Rules add their nodes to the graph as for any tensor. Where one needs the elements of an operand as sizes, they are
//! worked out from those nodes, which are then unused. Only an element that depends on data is read during a call.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::{
    Atom, Binary, Compare, Coordinate, DType, Dim, Node, Op, Result, Rounding, Scalar, Unary, Value, bail, ensure,
};

use crate::call::Call;
use crate::graph::Reader;

/// The most elements of a tensor that is evaluated.
const SMALL: usize = 64;
/// No size is greater. Numbers beyond it, such as the end of a slice to the end, act as it does.
const HUGE: i64 = 1 << 31;

#[derive(Clone)]
enum Element {
    Number(Scalar),
    /// A size over a power of two. That is 1 for an integer, and for a float the quotient is exact.
    Ratio(Dim, i64),
    /// Only a call knows it: it is so far into this value. `is_given` says that the caller's small inputs decide it.
    Data {
        value: Value,
        position: usize,
        is_given: bool,
    },
}

/// What a symbol is read from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Element(Value, usize),
    Expression(Dim),
}

/// What is known of the graph's small values.
#[derive(Default)]
pub struct Knowledge {
    elements: HashMap<Value, Rc<[Element]>>,
    /// The sizes that have been read from data, in the regions that are open.
    pub read: HashMap<Source, Dim>,
    /// The symbols that are read from the caller's small inputs, such as a shape or a list of axes.
    given: HashSet<u32>,
}

impl Element {
    fn of(size: Dim) -> Self {
        size.known().map_or(Self::Ratio(size, 1), |known| Self::Number(known.into()))
    }

    fn ratio(&self) -> Option<(Dim, i64)> {
        const FINEST: i64 = 256;
        match self {
            Self::Ratio(size, scale) => Some((size.clone(), *scale)),
            Self::Number(number) => {
                let scaled = |scale: i64| number.float() * scale as f64;
                let scale = (0..=FINEST.ilog2()).map(|bits| 1 << bits).find(|&scale| scaled(scale).fract() == 0.0)?;
                (scaled(scale).abs() <= HUGE as f64).then(|| (Dim::new(scaled(scale) as i64), scale))
            }
            Self::Data { .. } => None,
        }
    }
}

/// A quotient that is rounded towards zero.
fn truncated(size: &Dim, divisor: &Dim) -> Dim {
    size.greater(&Dim::ZERO) / divisor - (-size).greater(&Dim::ZERO) / divisor
}

fn on_numbers(op: &Op, operands: &[Scalar], is_float: bool) -> Option<Scalar> {
    macro_rules! either {
        (|$a:ident, $b:ident| $float:expr, $int:expr) => {
            if is_float {
                let ($a, $b) = (operands[0].float(), operands.last()?.float());
                Scalar::from($float)
            } else {
                let ($a, $b) = (operands[0].int(), operands.last()?.int());
                Scalar::from($int)
            }
        };
    }
    let first = operands[0];
    Some(match op {
        Op::Binary(Binary::Add) => either!(|a, b| a + b, a.wrapping_add(b)),
        Op::Binary(Binary::Sub) => either!(|a, b| a - b, a.wrapping_sub(b)),
        Op::Binary(Binary::Mul) => either!(|a, b| a * b, a.wrapping_mul(b)),
        Op::Binary(Binary::Div) => either!(|a, b| a / b, a.checked_div(b)?),
        Op::Binary(Binary::Rem) => either!(|a, b| a % b, a.checked_rem(b)?),
        Op::Binary(Binary::Max(_) | Binary::Min(_)) if operands.iter().any(|it| it.float().is_nan()) => return None,
        Op::Binary(Binary::Max(_)) => either!(|a, b| a.max(b), a.max(b)),
        Op::Binary(Binary::Min(_)) => either!(|a, b| a.min(b), a.min(b)),
        Op::Binary(Binary::And) => (first.int() & operands[1].int()).into(),
        Op::Binary(Binary::Or) => (first.int() | operands[1].int()).into(),
        Op::Binary(Binary::Xor) => (first.int() ^ operands[1].int()).into(),
        Op::Compare(Compare::Equal) => either!(|a, b| a == b, a == b),
        Op::Compare(Compare::Greater) => either!(|a, b| a > b, a > b),
        Op::Compare(Compare::GreaterEqual) => either!(|a, b| a >= b, a >= b),
        Op::Unary(Unary::Neg) => either!(|a, _b| -a, a.wrapping_neg()),
        Op::Unary(Unary::Abs) => either!(|a, _b| a.abs(), a.wrapping_abs()),
        Op::Unary(Unary::Floor) => first.float().floor().into(),
        Op::Unary(Unary::Ceil) => first.float().ceil().into(),
        Op::Unary(Unary::Sqrt) => first.float().sqrt().into(),
        Op::Unary(Unary::Rsqrt) => first.float().sqrt().recip().into(),
        Op::Unary(Unary::Reciprocal) => first.float().recip().into(),
        Op::Cast(_, Rounding::Truncate) => first,
        _ => return None,
    })
}

/// `from` is the dtype of the operands.
fn on_sizes(op: &Op, operands: &[Element], from: DType) -> Option<Element> {
    let is_wide = |dtype| matches!(dtype, DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64);
    let ((a, a_scale), (b, b_scale)) = (operands[0].ratio()?, operands.last()?.ratio()?);
    let scale = a_scale.max(b_scale);
    let (left, right) = (&a * (scale / a_scale), &b * (scale / b_scale));
    let is_bool = from == DType::Bool;
    let (size, scale) = match op {
        _ if !is_wide(from) => return None,
        Op::Binary(Binary::Add) => (left + right, scale),
        Op::Binary(Binary::Sub) => (left - right, scale),
        Op::Binary(Binary::Mul) => (a * b, a_scale * b_scale),
        Op::Binary(Binary::Div) if from.is_float() => {
            (a * b_scale, a_scale * b.known().filter(|&divisor| divisor > 0 && divisor.count_ones() == 1)?)
        }
        Op::Binary(Binary::Div) if Dim::ZERO.at_most(&b) => (truncated(&a, &b), 1),
        Op::Binary(Binary::Rem) if !from.is_float() && Dim::ONE.at_most(&b) => (&a - truncated(&a, &b) * &b, 1),
        Op::Binary(Binary::Max(_)) => (left.greater(&right), scale),
        Op::Binary(Binary::Min(_)) => (left.lesser(&right), scale),
        Op::Binary(Binary::And) if is_bool => (a.lesser(&b), 1),
        Op::Binary(Binary::Or) if is_bool => (a.greater(&b), 1),
        Op::Binary(Binary::Xor) if is_bool => (Dim::ONE - a.is_equal(&b), 1),
        Op::Compare(Compare::Equal) => (left.is_equal(&right), 1),
        Op::Compare(Compare::Greater) => (left.is_at_least(right + 1), 1),
        Op::Compare(Compare::GreaterEqual) => (left.is_at_least(right), 1),
        Op::Unary(Unary::Neg) => (-a, scale),
        Op::Unary(Unary::Abs) => (a.greater(&-&a), scale),
        Op::Unary(Unary::Floor) => (a / scale, 1),
        Op::Unary(Unary::Ceil) => (a.div_ceil(scale), 1),
        Op::Cast(DType::Bool, _) => (Dim::ONE - a.is_equal(&Dim::ZERO), 1),
        Op::Cast(to, _) if is_wide(*to) && to.is_float() => (a, scale),
        Op::Cast(to, Rounding::Truncate) if is_wide(*to) => {
            (if scale == 1 { a } else { truncated(&a, &scale.into()) }, 1)
        }
        _ => return None,
    };
    match scale {
        1 => Some(Element::of(size)),
        _ => (scale <= HUGE).then_some(Element::Ratio(size, scale)),
    }
}

fn elementwise(op: &Op, operands: &[Element], from: DType) -> Option<Element> {
    let number = |element: &Element| if let Element::Number(number) = element { Some(*number) } else { None };
    match (op, operands) {
        (Op::Select, [Element::Number(truth), a, b]) => Some(if truth.int() != 0 { a } else { b }.clone()),
        (Op::Select, [truth, a, b]) => {
            let ((truth, _), (a, 1), (b, 1)) = (truth.ratio()?, a.ratio()?, b.ratio()?) else { return None };
            Some(Element::of(&truth * a + (Dim::ONE - truth) * b))
        }
        (Op::Unary(Unary::Not), [truth]) if from == DType::Bool => Some(Element::of(Dim::ONE - truth.ratio()?.0)),
        (Op::Cast(DType::I64, _), [data @ Element::Data { .. }]) if from == DType::I32 => Some(data.clone()),
        _ => match operands.iter().map(number).collect::<Option<Vec<_>>>() {
            Some(numbers) => on_numbers(op, &numbers, from.is_float()).map(Element::Number),
            None => on_sizes(op, operands, from),
        },
    }
}

/// An operand of the node that is evaluated.
struct Known {
    dtype: DType,
    shape: Vec<usize>,
    elements: Rc<[Element]>,
}

impl Known {
    fn at(&self, coordinates: impl IntoIterator<Item = i64>) -> Option<Element> {
        let mut places = coordinates.into_iter().zip(&self.shape);
        let position = places
            .try_fold(0, |before, (at, &size)| (0..size as i64).contains(&at).then(|| before * size + at as usize));
        self.elements.get(position?).cloned()
    }

    fn broadcast_at(&self, at: &[i64]) -> Option<Element> {
        self.at(at.iter().zip(&self.shape).map(|(&at, &size)| if size == 1 { 0 } else { at }))
    }
}

fn coordinates(position: usize, shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| (position / shape[axis + 1..].iter().product::<usize>() % shape[axis]) as i64).collect()
}

fn element(op: &Op, operands: &[Known], at: &[i64]) -> Option<Element> {
    let place = at.iter().copied().map(Dim::new).collect_vec();
    match op {
        Op::Size(size) => Some(Element::of(size.clone())),
        Op::Iota(_) => Some(Element::Number(at[0].into())),
        Op::Concat(axis) => {
            let mut at = at.to_vec();
            operands.iter().find_map(|part| {
                let found = part.at(at.iter().copied());
                at[*axis] -= part.shape[*axis] as i64;
                found
            })
        }
        Op::Gather { coordinates, .. } => {
            let mut indices = operands[1..].iter();
            let source = coordinates.iter().zip(&operands[0].shape).map(|(coordinate, &size)| match coordinate {
                Coordinate::Mapped(map) => map.at(&place).known(),
                Coordinate::Indexed { wrap } => {
                    let index = indices.next()?.broadcast_at(at)?.ratio()?.0.known()?;
                    Some(if *wrap && index < 0 { index + size as i64 } else { index })
                }
            });
            operands[0].at(source.collect::<Option<Vec<_>>>()?)
        }
        Op::Reduce { combine, axes } if operands[0].dtype.is_integer() || operands[0].dtype == DType::Bool => {
            let Known { dtype, shape, elements } = &operands[0];
            let is_among = |position: &usize| {
                coordinates(*position, shape)
                    .iter()
                    .enumerate()
                    .all(|(axis, own)| axes.contains(&axis) || *own == at[axis])
            };
            let mut terms = (0..elements.len()).filter(is_among).map(|position| elements[position].clone());
            let first = terms.next()?;
            terms.try_fold(first, |joined, next| elementwise(&combine.binary().into(), &[joined, next], *dtype))
        }
        _ if op.is_view() => {
            let shape = operands[0].shape.iter().map(|&size| size.into()).collect_vec();
            operands[0].at(op.source(&shape, &place)?.iter().map(Dim::known).collect::<Option<Vec<_>>>()?)
        }
        _ if op.is_elementwise() => {
            let elements: Option<Vec<_>> = operands.iter().map(|operand| operand.broadcast_at(at)).collect();
            elementwise(op, &elements?, operands[0].dtype)
        }
        _ => None,
    }
}

impl<'a> Reader<'a> {
    /// None unless the value is small. Each node's results are evaluated at once, so this never goes deep.
    fn evaluate(&self, value: Value) -> Option<Known> {
        let ty = self.cx.tensor(value).ty();
        let shape = ty.known_shape().filter(|shape| shape.iter().all(|&size| size <= SMALL))?;
        let count = shape.iter().try_fold(1, |count, size| Some(count * size).filter(|&count| count <= SMALL))?;
        if let Some(elements) = self.knowledge.borrow().elements.get(&value).cloned() {
            return Some(Known { dtype: ty.dtype, shape, elements });
        }
        let node = self.cx.build(|b| b.producer(value).filter(|node| node.regions.is_empty()).cloned());
        let operands =
            |node: &Node| node.operands.iter().map(|&operand| self.evaluate(operand)).collect::<Option<Vec<_>>>();
        let operands = node.as_ref().and_then(operands);
        let from_data = |element: &Element| matches!(element, Element::Data { is_given: false, .. });
        let is_given = match &operands {
            Some(operands) => !operands.iter().any(|operand| operand.elements.iter().any(from_data)),
            None => self.cx.build(|b| b.graph().main.parameters.contains(&value)),
        };
        let evaluated = |position| match (&node.as_ref()?.op, operands.as_deref()?) {
            (Op::Const(constant), _) => Some(Element::Number(constant.get(position))),
            (op, operands) => match element(op, operands, &coordinates(position, &shape))? {
                Element::Number(number) => Some(Element::Number(number.to(ty.dtype))),
                other => Some(other),
            },
        };
        let elements =
            (0..count).map(|position| evaluated(position).unwrap_or(Element::Data { value, position, is_given }));
        let elements: Rc<[Element]> = elements.collect();
        self.knowledge.borrow_mut().elements.insert(value, elements.clone());
        Some(Known { dtype: ty.dtype, shape, elements })
    }

    /// The elements of a constant, or of a small tensor that is the same in every call.
    pub fn numbers(&self, x: Tensor<'_>) -> Option<Vec<Scalar>> {
        let number = |element: &Element| if let Element::Number(number) = element { Some(*number) } else { None };
        match self.evaluate(x.value) {
            Some(known) => known.elements.iter().map(number).collect(),
            None => self.cx.build(|b| b.as_constant(x.value).map(|constant| constant.iter().collect())),
        }
    }

    /// As a constant, if it is small and the same in every call.
    pub fn folded(&self, x: Tensor<'a>) -> Tensor<'a> {
        let is_constant = self.cx.build(|b| b.as_constant(x.value).is_some());
        let known = self.evaluate(x.value).filter(|_| !is_constant && !self.is_unsigned_nibbles(x));
        let Some((numbers, known)) = known.and_then(|known| Some((self.numbers(x)?, known))) else { return x };
        let constant = vitric_ir::Tensor::from_fn(known.dtype, known.shape, |at| numbers[at]);
        self.cx.tensor(self.cx.build(|b| b.constant(constant)))
    }
}

impl<'a> Call<'a, '_> {
    /// The elements of a tensor of whole numbers, as sizes.
    pub fn sizes(&self, x: Tensor<'a>) -> Result<Vec<Dim>> {
        self.cx.status()?;
        let clamped = |number: Scalar| Dim::new(number.int().clamp(-HUGE, HUGE));
        let Some(known) = self.reader.evaluate(x.value) else {
            let Some(numbers) = self.reader.numbers(x) else {
                bail!(Unsupported, "a list of sizes or axes of type {}", x.ty())
            };
            return Ok(numbers.into_iter().map(clamped).collect());
        };
        let size = |element: &Element| match *element {
            Element::Number(number) => clamped(number),
            Element::Ratio(ref size, 1) => size.clone(),
            Element::Ratio(ref size, scale) => truncated(size, &scale.into()),
            Element::Data { value, position, is_given } => self.read(value, position, is_given, -HUGE),
        };
        Ok(known.elements.iter().map(size).collect())
    }

    fn read(&self, value: Value, position: usize, is_given: bool, least: i64) -> Dim {
        let mut knowledge = self.reader.knowledge.borrow_mut();
        let read = || {
            let element = self.cx.tensor(value).flatten().select(0, position).cast(DType::I64);
            element.max(-HUGE).min(HUGE).read_size(least, HUGE)
        };
        let size = knowledge.read.entry(Source::Element(value, position)).or_insert_with(read).clone();
        if let (Some(&Atom::Symbol { id, .. }), true) = (size.as_atom(), is_given) {
            knowledge.given.insert(id);
        }
        size
    }

    /// As [`Self::sizes`], for numbers that must not be negative.
    pub fn extents(&self, x: Tensor<'a>) -> Result<Vec<Dim>> {
        self.cx.status()?;
        for element in self.reader.evaluate(x.value).iter().flat_map(|known| known.elements.iter()) {
            if let Element::Data { value, position, is_given } = *element {
                self.read(value, position, is_given, 0);
            }
        }
        let sizes = self.sizes(x)?;
        sizes.iter().for_each(|size| self.cx.guard(size.clone(), "a size of {} is negative", &[size]));
        self.cx.status().map(|()| sizes)
    }

    /// The one element of a tensor, which must not be negative.
    pub fn extent(&self, x: Tensor<'a>) -> Result<Dim> {
        Ok(self.extents(single(x)?)?.remove(0))
    }

    /// The one element of a tensor, if the sizes of the model's inputs decide it.
    pub fn decided(&self, x: Tensor<'a>) -> Option<Dim> {
        match &self.reader.evaluate(x.value)?.elements[..] {
            [element] => element.ratio().filter(|(_, scale)| *scale == 1).map(|(size, _)| size),
            _ => None,
        }
    }

    /// Sizes that depend on the caller's axes are long expressions, and those of a kernel's indices would grow with a
    /// power of that. So each becomes a symbol of its own.
    pub fn plain(&self, shape: Vec<Dim>) -> Vec<Dim> {
        let named = |size: Dim| {
            if !self.is_given(&size) || matches!(size.as_atom(), Some(Atom::Symbol { .. })) {
                return size;
            }
            let mut knowledge = self.reader.knowledge.borrow_mut();
            let read = || self.cx.size(&size).read_size(0, size.interval().1.clamp(1, HUGE));
            let symbol = knowledge.read.entry(Source::Expression(size.clone())).or_insert_with(read).clone();
            if let Some(&Atom::Symbol { id, .. }) = symbol.as_atom() {
                knowledge.given.insert(id);
            }
            symbol
        };
        shape.into_iter().map(named).collect()
    }

    /// Whether a size depends on a shape, or a list of axes, that the caller gives as an input.
    pub fn is_given(&self, size: &Dim) -> bool {
        let given = &self.reader.knowledge.borrow().given;
        size.any(&mut |atom| matches!(atom, Atom::Symbol { id, .. } if given.contains(id)))
    }
}

/// A tensor of one element, with rank 0.
pub fn single(x: Tensor) -> Result<Tensor> {
    ensure!(x.elements().known().is_none_or(|count| count == 1), Invalid, "expected one element, got {}", x.ty());
    let known = vitric_build::formulas::quantise::constant(x).map(|constant| x.cx.scalar(x.dtype(), constant.get(0)));
    Ok(known.unwrap_or_else(|| x.reshape(Vec::new())))
}
