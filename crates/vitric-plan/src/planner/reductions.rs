//! Kernels that work along axes: reductions, scans, sorts, softmax and norms.

use itertools::Itertools;
use vitric_ir::{Binary, Combine, Compare, DType, Dim, Nan, Node, Scalar, Unary};

use super::Planner;
use super::draft::Draft;
use crate::{Anchor, Expr, ExprId, Reduction};

/// A kernel whose last axis is one axis of a node's operand, and the operand's element at each point.
struct Rows {
    draft: Draft,
    order: Vec<usize>,
    x: ExprId,
    reductions: Vec<Reduction>,
}

impl Rows {
    /// The result of one more pass over the row.
    fn reduce(&mut self, combine: Combine, value: ExprId) -> ExprId {
        self.reductions.push(Reduction { combine, value });
        self.draft.push(Expr::Result(self.reductions.len() - 1), self.draft.dtype(value))
    }

    fn mean(&mut self, value: ExprId) -> ExprId {
        let sum = self.reduce(Combine::Sum, value);
        let count = self.draft.index(self.draft.kernel.body.space[self.order.len() - 1].clone());
        let count = self.draft.convert(count, self.draft.dtype(sum));
        self.draft.binary(Binary::Div, sum, count)
    }
}

impl Planner<'_> {
    /// Adds a kernel whose space is the node's result, in row-major order.
    pub(super) fn add_plain_kernel(&mut self, draft: Draft, anchor: Anchor, node: &Node, dtype: DType) {
        let mut draft = draft;
        let result = draft.push(Expr::Result(0), dtype);
        self.add_kernel(draft, anchor, node, &(0..self.ty(node.results[0]).rank()).collect_vec(), result);
    }

    /// Adds a kernel that combines `value` over the variables that follow its space.
    pub(super) fn add_reduction(
        &mut self,
        mut draft: Draft,
        node: &Node,
        over: Vec<Dim>,
        combine: Combine,
        value: ExprId,
    ) {
        let is_bool = draft.dtype(value) == DType::Bool;
        let value = draft.numeric(value);
        let mut result = draft.push(Expr::Result(0), draft.dtype(value));
        if is_bool {
            result = draft.compare_number(Compare::Greater, result, 0);
        }
        let anchor = Anchor::Reduce { over, reduction: Reduction { combine, value } };
        self.add_kernel(draft, anchor, node, &(0..self.ty(node.results[0]).rank()).collect_vec(), result);
    }

    /// A kernel over the node's result, the sizes of the reduced `axes`, and the operand's element.
    fn across(&mut self, node: &Node, axes: &[usize]) -> (Draft, Vec<Dim>, ExprId) {
        let mut draft = self.draft(self.shape(node.results[0]), &node.origin);
        let over = axes.iter().map(|&axis| self.shape(node.operands[0])[axis].clone()).collect_vec();
        let mut at = draft.vars();
        axes.iter().zip(draft.inner_vars(&over)).for_each(|(&axis, var)| at[axis] = var);
        let x = self.element(&mut draft, node.operands[0], &at);
        (draft, over, x)
    }

    pub(super) fn reduce(&mut self, node: &Node, combine: Combine, axes: &[usize]) {
        let (draft, over, x) = self.across(node, axes);
        self.add_reduction(draft, node, over, combine, x);
    }

    pub(super) fn segments(&mut self, node: &Node, combine: Combine) {
        let rows = self.shape(node.operands[0])[0].clone();
        let mut draft = self.draft(self.shape(node.results[0]), &node.origin);
        let (at, row) = (draft.vars(), draft.inner_vars(std::slice::from_ref(&rows)).remove(0));
        let [start, end] = [0, 1].map(|next| self.element(&mut draft, node.operands[1], &[&at[0] + next]));
        let (zero, all) = (draft.number(start, 0), draft.index(rows.clone()));
        let all = draft.convert(all, DType::I64);
        let mut clamp = |bound: ExprId, least: ExprId| {
            let bound = draft.binary(Binary::Max(Nan::Propagate), bound, least);
            draft.binary(Binary::Min(Nan::Propagate), bound, all)
        };
        let start = clamp(start, zero);
        let bounds = [start, clamp(end, start)];
        let value = self.element(&mut draft, node.operands[0], &[row, at[1].clone()]);
        let dtype = draft.dtype(value);
        let anchor = Anchor::Segments { rows, bounds, reduction: Reduction { combine, value } };
        self.add_plain_kernel(draft, anchor, node, dtype);
    }

    pub(super) fn arg_reduce(&mut self, node: &Node, axis: usize, greatest: bool, nan: Nan) {
        let (mut draft, mut over, x) = self.across(node, &[axis]);
        let x = draft.rounded(x, self.ty(node.operands[0]).dtype);
        let anchor = Anchor::ArgReduce { length: over.remove(0), value: draft.numeric(x), greatest, nan };
        self.add_plain_kernel(draft, anchor, node, DType::I32);
    }

    fn rows(&mut self, node: &Node, axis: usize) -> Rows {
        let shape = self.shape(node.operands[0]);
        let order = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect_vec();
        let mut draft = self.draft(&order.iter().map(|&axis| shape[axis].clone()).collect_vec(), &node.origin);
        let mut at = draft.vars();
        at[axis..].rotate_right(1);
        let x = self.element(&mut draft, node.operands[0], &at);
        Rows { x: draft.numeric(x), draft, order, reductions: Vec::new() }
    }

    pub(super) fn scan(&mut self, node: &Node, combine: Combine, axis: usize) {
        let Rows { mut draft, order, x, .. } = self.rows(node, axis);
        let result = draft.push(Expr::Result(0), draft.dtype(x));
        self.add_kernel(draft, Anchor::Scan(Reduction { combine, value: x }), node, &order, result);
    }

    pub(super) fn sort(&mut self, node: &Node, axis: usize, descending: bool) {
        self.materialise_if_costly(node.operands[0]);
        let Rows { mut draft, order, x, .. } = self.rows(node, axis);
        let result = draft.push(Expr::Result(0), DType::I32);
        let key = draft.rounded(x, self.ty(node.operands[0]).dtype);
        let whole = || [Dim::ZERO, self.shape(node.operands[0])[axis].clone()];
        let wanted = self.wanted.get(&node.results[0]).cloned().unwrap_or_else(whole);
        self.add_kernel(draft, Anchor::Sort { key, descending, wanted }, node, &order, result);
    }

    pub(super) fn fourier(&mut self, node: &Node, inverse: bool) {
        let (points, rows) = self.shape(node.operands[0]).split_last().expect("a transform has points");
        let mut draft = self.draft(self.shape(node.results[0]), &node.origin);
        let at = [&draft.vars()[..rows.len()], &draft.inner_vars(std::slice::from_ref(points))].concat();
        let real = self.element(&mut draft, node.operands[0], &at);
        let imaginary = node.operands.get(1).map(|&part| self.element(&mut draft, part, &at));
        self.add_plain_kernel(
            draft,
            Anchor::Fourier { points: points.clone(), real, imaginary, inverse },
            node,
            DType::F32,
        );
    }

    pub(super) fn softmax(&mut self, node: &Node, axis: usize, log: bool, safe: bool) {
        let mut rows = self.rows(node, axis);
        let greatest = rows.reduce(Combine::Max(Nan::Propagate), rows.x);
        let shifted = rows.draft.binary(Binary::Sub, rows.x, greatest);
        let power = rows.draft.unary(Unary::Exp, shifted);
        let total = rows.reduce(Combine::Sum, power);
        let Rows { mut draft, order, reductions, .. } = rows;
        let (of_total, function, x) =
            if log { (Unary::Log, Binary::Sub, shifted) } else { (Unary::Reciprocal, Binary::Mul, power) };
        let total = draft.unary(of_total, total);
        let mut result = draft.binary(function, x, total);
        if safe && self.plain_attention.is_safe(node) {
            let masked = draft.compare_number(Compare::Equal, greatest, f64::NEG_INFINITY);
            let zero = draft.number(x, 0);
            result = draft.select(masked, zero, result);
        }
        self.add_kernel(draft, Anchor::Rows(reductions), node, &order, result);
    }

    pub(super) fn norm(&mut self, node: &Node, epsilon: Scalar, centred: bool) {
        let mut rows = self.rows(node, self.ty(node.operands[0]).rank() - 1);
        let mut x = rows.x;
        if centred {
            // Summed as distances from its first element, a constant row has exactly that element for its mean.
            let mut at = rows.draft.vars();
            at[rows.order.len() - 1] = Dim::ZERO;
            let first = self.element(&mut rows.draft, node.operands[0], &at);
            let distance = rows.draft.binary(Binary::Sub, x, first);
            let mean_distance = rows.mean(distance);
            let mean = rows.draft.binary(Binary::Add, first, mean_distance);
            x = rows.draft.binary(Binary::Sub, x, mean);
        }
        let square = rows.draft.binary(Binary::Mul, x, x);
        let variance = rows.mean(square);
        let Rows { mut draft, order, reductions, .. } = rows;
        let variance = draft.binary_number(Binary::Add, variance, epsilon);
        let scale = draft.unary(Unary::Rsqrt, variance);
        let result = draft.binary(Binary::Mul, x, scale);
        self.add_kernel(draft, Anchor::Rows(reductions), node, &order, result);
    }
}
