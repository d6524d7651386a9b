//! Saves the kernels around a product with weights: those of its siblings, and that of a norm before it.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Node, Op, Type, Value, view};

use super::Planner;
use super::draft::Draft;
use super::fuse::MOST_DEPTH;
use crate::{Anchor, Expr, Home, MatMul, Prologue, Reduction, Scales, Sibling, Strided};

/// No sibling joins a kernel that has this many expressions, since its own are still to come.
const MOST_EXPRS: usize = 128;

/// What products must have in common to share a kernel.
#[derive(PartialEq, Eq, Hash)]
pub struct Kind {
    left: Value,
    /// Of the operands.
    types: Vec<Type>,
    zero_points: [i32; 2],
}

/// A product that has a tuned anchor.
pub struct Projection<'s> {
    pub space: &'s [Dim],
    pub left: Value,
    /// The shape in which the anchor reads the left operand.
    pub left_shape: &'s [Dim],
    pub zero_points: [i32; 2],
    pub accumulator: DType,
}

impl Planner<'_> {
    /// Where a chain of operators that pass `test` starts, or the furthest value in it that is worth looking for.
    fn behind(&self, value: Value, test: fn(&Op) -> bool) -> Value {
        let operand = |&value: &Value| Some(self.facts(value).producer.filter(|node| test(&node.op))?.operands[0]);
        std::iter::successors(Some(value), operand).take(MOST_DEPTH as usize).last().unwrap_or(value)
    }

    /// What `value` is a reshape of, or else itself.
    fn unshaped(&self, value: Value) -> Value {
        self.behind(value, |op| matches!(op, Op::Reshape(_)))
    }

    /// Whether a value is a constant, or a view of one.
    fn is_weight(&self, value: Value) -> bool {
        matches!(self.facts(self.behind(value, Op::is_view)).producer, Some(Node { op: Op::Const(_), .. }))
    }

    /// Plans a product, for which `right` adds the right operand to a kernel.
    pub(super) fn project(
        &mut self,
        node: &Node,
        Projection { space, left, left_shape, zero_points, accumulator }: Projection,
        right: impl Fn(&mut Self, &mut Draft) -> (Strided, Option<Scales>),
    ) {
        let types = node.operands.iter().map(|&x| self.ty(x).clone()).collect();
        let kind = self.is_weight(node.operands[1]).then(|| Kind { left: self.unshaped(left), types, zero_points });
        if let Some(&host) = kind.as_ref().and_then(|kind| self.projections.get(kind))
            && self.join_sibling(node, host, accumulator, &right)
        {
            return;
        }
        let mut draft = self.draft(space, &node.origin);
        let prologue = self.prologue(&mut draft, left, left_shape);
        let a = if prologue.is_some() && space[space.len() - 2].known().is_some() {
            let unused = self.buffer(&Type::new(self.ty(left).dtype, Vec::new()), Home::Arena);
            let slot = draft.slot(unused, self.ty(left).dtype);
            Strided { slot, offset: Dim::ZERO, strides: vec![Dim::ZERO; space.len()] }
        } else {
            self.strided(&mut draft, left, left_shape, 1, false)
        };
        let ((b, scales), depth) = (right(self, &mut draft), left_shape[left_shape.len() - 1].clone());
        if let Some(kind) = kind.filter(|_| self.is_packed(&draft, &b)) {
            self.projections.insert(kind, self.drafts.len());
        }
        let product = MatMul { a, b, depth, zero_points, scales, siblings: Vec::new(), prologue };
        self.add_plain_kernel(draft, Anchor::MatMul(product), node, accumulator);
    }

    /// Whether a device can rearrange an operand at load.
    fn is_packed(&self, draft: &Draft, operand: &Strided) -> bool {
        let fixed = operand.strides.iter().chain([&operand.offset]).all(|size| size.known().is_some());
        fixed && matches!(self.plan.buffers[draft.kernel.buffers[operand.slot]].home, Home::Constant(_))
    }

    /// Makes a product one more result of the kernel `host`, if that has room.
    fn join_sibling(
        &mut self,
        node: &Node,
        host: usize,
        accumulator: DType,
        right: &impl Fn(&mut Self, &mut Draft) -> (Strided, Option<Scales>),
    ) -> bool {
        let Draft { kernel, segment, .. } = &self.drafts[host];
        let Anchor::MatMul(MatMul { b: first, siblings, .. }) = &kernel.body.anchor else { return false };
        let has_room = siblings.len() < self.target.siblings() && kernel.body.exprs.len() < MOST_EXPRS;
        if !has_room || *segment != self.plan.segments.len() {
            return false;
        }
        let repeats = |b: &Strided| b.strides.iter().map(|stride| *stride == 0).collect_vec();
        let like_first = repeats(first);
        let mut draft = std::mem::take(&mut self.drafts[host]);
        let (b, scales) = right(self, &mut draft);
        let joins = self.is_packed(&draft, &b) && repeats(&b) == like_first;
        if joins && let Anchor::MatMul(MatMul { siblings, .. }) = &mut draft.kernel.body.anchor {
            siblings.push(Sibling { b, scales });
            let result = Expr::Result(siblings.len());
            let result = draft.push(result, accumulator);
            let order = (0..self.ty(node.results[0]).rank()).collect_vec();
            self.add_result(&mut draft, host, node, &order, result);
        }
        self.drafts[host] = draft;
        joins
    }

    /// Copies into `draft` the kernel that computes a few rows, which are its left operand in this `shape`.
    fn prologue(&mut self, draft: &mut Draft, left: Value, shape: &[Dim]) -> Option<Prologue> {
        let ((batch, [rows, depth]), ty) = (shape.split_last_chunk()?, self.ty(left));
        let member = self.facts(left).member.as_ref()?;
        let Draft { kernel, segment, .. } = &self.drafts[member.draft];
        let Anchor::Rows(reductions) = &kernel.body.anchor else { return None };
        let (body, (length, outer)) = (&kernel.body, kernel.body.space.split_last()?);
        let in_order = length == depth && member.point == view::flatten(&Dim::vars(&ty.shape), &ty.shape);
        let suits = ty.dtype.is_float()
            && batch.iter().all(|size| *size == 1)
            && self.target.prologue(rows.size().or((rows.interval().0 <= 1).then_some(1))?, depth.size()?);
        let needed = body.reachable(reductions.iter().map(|reduction| reduction.value).chain([member.expr]));
        let has_checks = needed.iter().any(|&id| matches!(body.exprs[id].expr, Expr::Checked { .. }));
        if !in_order || !suits || has_checks || *segment != self.plan.segments.len() {
            return None;
        }
        let mut at = view::unflatten(draft.vars().remove(batch.len()), outer);
        at.extend(draft.inner_vars(std::slice::from_ref(depth)));
        let mut copies = vec![0; body.exprs.len()];
        for id in needed {
            let mut expr = body.exprs[id].expr.clone();
            expr.arguments().into_iter().for_each(|operand| *operand = copies[*operand]);
            copies[id] = match expr {
                Expr::Load { slot, index } => draft.load(kernel.buffers[slot], body.slots[slot], index.at(&at)),
                Expr::Index(index) => draft.push(Expr::Index(index.at(&at)), body.exprs[id].dtype),
                expr => draft.push(expr, body.exprs[id].dtype),
            };
        }
        let value = copies[member.expr];
        let is_rounded = matches!(*draft.expr(value), Expr::Narrow(dtype, _) if dtype == ty.dtype);
        Some(Prologue {
            reductions: reductions.iter().map(|own| Reduction { value: copies[own.value], ..*own }).collect(),
            value: if is_rounded { value } else { draft.narrow(value, ty.dtype) },
        })
    }
}
