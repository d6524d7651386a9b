//! Adds to a kernel the expression for one element of any value.

use itertools::{Itertools, izip};
use vitric_ir::{Atom, Binary, Compare, Coordinate, DType, Dim, Node, Numeric, Op, Rules, Value, view};

use super::Planner;
use super::draft::Draft;
use crate::{Check, Expr, ExprId};

/// Where a gather reads or a scatter writes.
pub struct Indexed {
    pub at: Vec<Dim>,
    /// Whether every index was in range, unless that is certain.
    pub valid: Option<ExprId>,
    /// The expressions that report an index out of range.
    checks: Vec<ExprId>,
}

impl Indexed {
    /// A condition that always holds, and needs each check that `roots` do not. An address can lose an index, as
    /// one into a broadcast does, and the index must be checked all the same.
    pub fn keep_checks(&self, draft: &mut Draft, roots: impl IntoIterator<Item = ExprId>) -> Option<ExprId> {
        let needed = draft.kernel.body.reachable(roots);
        self.checks.iter().filter(|check| !needed.contains(check)).fold(None, |all, &check| {
            let holds = draft.compare_number(Compare::GreaterEqual, check, 0);
            draft.both(all, Some(holds))
        })
    }
}

impl Planner<'_> {
    /// The element of `value` at coordinates that are in range.
    pub(super) fn element(&mut self, draft: &mut Draft, value: Value, at: &[Dim]) -> ExprId {
        let key = (value, at.to_vec());
        if let Some(&known) = draft.elements.get(&key) {
            return known;
        }
        let (facts, ty) = (self.facts(value), self.ty(value));
        let expr = match (facts.producer, facts.stored.first()) {
            _ if ty.elements() == 0 => draft.constant(ty.dtype, 0),
            (Some(Node { op: Op::Const(tensor), .. }), _) if tensor.len() == 1 => {
                draft.constant(ty.dtype, tensor.get(0))
            }
            (_, Some(storage)) => draft.load(storage.buffer, ty.dtype, storage.index.at(at)),
            (Some(node), None) if self.is_recomputed(value, node) && !view::is_tangled(at) => {
                self.compute(draft, node, at)
            }
            _ => {
                self.store_anyhow(value);
                self.element(draft, value, at)
            }
        };
        draft.elements.insert(key, expr);
        expr
    }

    fn is_recomputed(&self, value: Value, producer: &Node) -> bool {
        self.facts(value).member.is_none() || self.adds_nothing(producer) || self.dequantises(producer)
    }

    /// Whether a node is, or ends, the conversion of bytes to floats and its zero point and scale. Reading the bytes
    /// again moves a quarter of the memory.
    fn dequantises(&self, node: &Node) -> bool {
        let mut node = Some(node);
        for function in [Binary::Mul, Binary::Sub] {
            let applies = |node: &&Node| node.op == function.into() && self.ty(node.operands[1]).elements() == 1;
            node = node.filter(applies).map_or(node, |step| self.facts(step.operands[0]).producer);
        }
        node.is_some_and(|node| {
            matches!(node.op, Op::Cast(DType::F32, _))
                && matches!(self.ty(node.operands[0]).dtype, DType::I8 | DType::U8)
        })
    }

    /// Whether a node's result is better read from its operand than stored.
    pub(super) fn adds_nothing(&self, node: &Node) -> bool {
        node.op.is_view() || matches!(node.op, Op::Cast(to, _) if to.holds(self.ty(node.operands[0]).dtype))
    }

    /// The element of an operand that broadcasts to the coordinates `at`.
    pub(super) fn broadcast_element(&mut self, draft: &mut Draft, value: Value, at: &[Dim]) -> ExprId {
        self.element(draft, value, &view::broadcast(at, self.shape(value)))
    }

    /// Computes the element of a node's result from those of its operands.
    pub(super) fn compute(&mut self, draft: &mut Draft, node: &Node, at: &[Dim]) -> ExprId {
        let operands = &node.operands;
        match &node.op {
            Op::Size(index) => index_value(draft, index),
            Op::Iota(_) => index_value(draft, &at[0]),
            Op::Pad(padding) => {
                let inner = izip!(at, padding).map(|(at, [before, _])| at - before).collect_vec();
                let (element, inside) = self.element_near(draft, operands[0], &inner);
                let fill = self.element(draft, operands[1], &[]);
                draft.select(inside, element, fill)
            }
            Op::Concat(axis) => self.concat_element(draft, operands, *axis, at),
            op => {
                if let Some(source) = op.source(self.shape(operands[0]), at) {
                    return self.element(draft, operands[0], &source);
                }
                if let Op::Gather { coordinates, .. } = op {
                    let source = self.indexed(draft, node, coordinates, &operands[1..], at);
                    let indexed = coordinates.iter().positions(|c| matches!(c, Coordinate::Indexed { .. }));
                    let element = self.element_if_any(draft, operands[0], &source.at, indexed);
                    let checked = source.keep_checks(draft, [element]);
                    let zero = draft.number(element, 0);
                    let nothing = if element == zero { draft.number(element, 1) } else { zero };
                    return draft.select(checked, element, nothing);
                }
                let elements = operands.iter().map(|&operand| self.broadcast_element(draft, operand, at)).collect_vec();
                draft.elementwise(op, self.ty(operands[operands.len() - 1]).dtype, &elements)
            }
        }
    }

    fn concat_element(&mut self, draft: &mut Draft, pieces: &[Value], axis: usize, at: &[Dim]) -> ExprId {
        let mut within = at.to_vec();
        let mut result = None;
        for &piece in pieces {
            let size = &self.shape(piece)[axis];
            if !(size.at_most(&within[axis]) || within[axis].at_most(-1) || *size == 0) {
                let (element, _) = self.element_near(draft, piece, &within);
                let reached = draft.at_most(&Dim::ZERO, &within[axis]);
                result = Some(result.map_or(element, |earlier| draft.select(reached, element, earlier)));
            }
            within[axis] = &within[axis] - size;
        }
        result.unwrap_or_else(|| draft.constant(self.ty(pieces[0]).dtype, 0))
    }

    /// The element nearest to coordinates that may be out of range, and the condition that they are not.
    pub(super) fn element_near(&mut self, draft: &mut Draft, value: Value, at: &[Dim]) -> (ExprId, Option<ExprId>) {
        let mut nearest = at.to_vec();
        let mut clamped = Vec::new();
        let mut inside = None;
        for (axis, (at, size)) in izip!(at, self.shape(value)).enumerate() {
            let last = size - 1;
            let above = draft.at_most(&Dim::ZERO, at);
            let below = draft.at_most(at, &last);
            if let Some(between) = draft.both(above, below) {
                nearest[axis] = at.lesser(&last).greater(&Dim::ZERO);
                clamped.push(axis);
                inside = draft.both(inside, Some(between));
            }
        }
        (self.element_if_any(draft, value, &nearest, clamped), inside)
    }

    /// As [`Self::element`], but any of `axes` may turn out to be empty, and the result then means nothing.
    fn element_if_any(
        &mut self,
        draft: &mut Draft,
        value: Value,
        at: &[Dim],
        axes: impl IntoIterator<Item = usize>,
    ) -> ExprId {
        let ty = self.ty(value);
        if axes.into_iter().all(|axis| Dim::ONE.at_most(&ty.shape[axis])) {
            return self.element(draft, value, at);
        }
        let buffer = self.dense(value);
        draft.load(buffer, ty.dtype, view::flatten(at, &ty.shape) * ty.elements().lesser(&Dim::ONE))
    }

    /// The coordinates in a node's first operand that its indices give for the position `at`.
    pub(super) fn indexed(
        &mut self,
        draft: &mut Draft,
        node: &Node,
        coordinates: &[Coordinate],
        indices: &[Value],
        at: &[Dim],
    ) -> Indexed {
        let mut indices = indices.iter();
        let mut result = Indexed { at: Vec::new(), valid: None, checks: Vec::new() };
        for (axis, (coordinate, size)) in izip!(coordinates, self.shape(node.operands[0])).enumerate() {
            let (wrap, &index) = match coordinate {
                Coordinate::Mapped(map) => {
                    result.at.push(map.at(at));
                    continue;
                }
                Coordinate::Indexed { wrap } => (*wrap, indices.next().expect("the graph is verified")),
            };
            let index = self.broadcast_element(draft, index, at);
            if let Some(position) = position_of(draft, index).filter(|p| Dim::ZERO.at_most(p) && p.at_most(size - 1)) {
                result.at.push(position);
                continue;
            }
            let check = (node.origin.rules == Rules::Torch)
                .then(|| draft.add_check(Check::Index { origin: node.origin.clone(), axis, size: size.clone() }));
            let checked = draft.push(Expr::Checked { index, size: size.clone(), wrap, check }, draft.dtype(index));
            result.at.push(Dim::atom(Atom::Data { id: checked as u32, extent: size.clone() }));
            result.checks.extend(check.map(|_| checked));
            let valid = in_range(draft, index, size, wrap);
            result.valid = draft.both(result.valid, valid);
        }
        result
    }
}

fn index_value(draft: &mut Draft, index: &Dim) -> ExprId {
    let value = draft.index(index.clone());
    draft.convert(value, DType::I64)
}

/// The index expression that an integer equals, if it does not come from data.
fn position_of(draft: &Draft, integer: ExprId) -> Option<Dim> {
    match draft.expr(integer) {
        Expr::Const(number) => Some(number.int().into()),
        Expr::Index(index) => Some(index.clone()),
        &Expr::Convert(narrow) if draft.dtype(integer) == DType::I64 => position_of(draft, narrow),
        _ => None,
    }
}

fn in_range(draft: &mut Draft, index: ExprId, size: &Dim, wrap: bool) -> Option<ExprId> {
    let mut bound = |value: Dim| {
        let value = draft.index(value);
        draft.convert(value, draft.dtype(index))
    };
    let least = bound(if wrap { -size } else { Dim::ZERO });
    let end = bound(size.clone());
    let (above, below) =
        (draft.compare(Compare::GreaterEqual, index, least), draft.compare(Compare::Greater, end, index));
    draft.both(Some(above), Some(below))
}
