//! Decides, for each node without an anchor, whether it joins a kernel, stays lazy or is stored.

use itertools::Itertools;
use vitric_ir::{Binary, Dim, Graph, Node, Op, Unary, Value, view};

use super::Planner;
use super::draft::Draft;
use crate::{Anchor, ExprId};

/// A lazy value of at most this cost is computed again wherever it is needed.
const CHEAP: u32 = 2;
/// A longer chain of lazy nodes or of views is cut by a store, which bounds both recursion and kernel size.
pub const MOST_DEPTH: u32 = 48;
/// A lazy value of a higher cost is stored.
const MOST_COST: u32 = 2000;
/// No node joins a kernel that has this many expressions.
const MOST_EXPRS: usize = 256;
/// No node joins a kernel that has this many buffers, and no more pieces than this are concatenated lazily.
pub const MOST_SLOTS: usize = 16;

/// A value of which a kernel computes exactly one element at each point of its space.
#[derive(Clone)]
pub struct Member {
    pub draft: usize,
    pub expr: ExprId,
    /// The element's coordinates, in the kernel's variables.
    pub at: Vec<Dim>,
    /// The row-major position of the point in the kernel's space, in the value's variables.
    pub point: Dim,
}

/// Whether each value is used more than once, other than within one elementwise expression.
pub fn shared_values(graph: &Graph) -> Vec<bool> {
    let uses = graph.use_counts();
    // The root of the expression that holds all uses seen so far, and how many of the uses are in it.
    let mut roots: Vec<(Option<Value>, usize)> = vec![(None, 0); uses.len()];
    for node in graph.main.all_nodes().into_iter().rev().filter(|node| node.op.is_elementwise()) {
        let result = node.results[0];
        let root =
            roots[result.index()].0.filter(|_| roots[result.index()].1 == uses[result.index()]).unwrap_or(result);
        for operand in &node.operands {
            let (known, count) = &mut roots[operand.index()];
            *count += usize::from(*known.get_or_insert(root) == root);
        }
    }
    uses.iter().zip(roots).map(|(&uses, (_, together))| uses > 1 && together < uses).collect()
}

/// For a view that shows each element of an operand of this `shape` once: where it shows the element `at`.
pub fn destination(op: &Op, shape: &[Dim], at: &[Dim]) -> Option<Vec<Dim>> {
    match op {
        Op::Reshape(result) => Some(view::reshape(at, shape, result)),
        Op::Transpose(order) => Some(order.iter().map(|&axis| at[axis].clone()).collect()),
        Op::Reverse(_) => op.source(shape, at),
        _ => None,
    }
}

fn cost(op: &Op) -> u32 {
    match op {
        _ if op.is_view() => 0,
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round) => 1,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Div | Binary::Rem) => 8,
        Op::Pad(_) | Op::Concat(_) | Op::Gather { .. } => 4,
        _ => 1,
    }
}

impl<'a> Planner<'a> {
    /// Adds a kernel whose result is `expr`. The kernel's space is the result with its axes in `order`, reshaped.
    pub(super) fn add_kernel(&mut self, mut draft: Draft, anchor: Anchor, node: &Node, order: &[usize], expr: ExprId) {
        draft.kernel.body.anchor = anchor;
        self.add_result(&mut draft, self.drafts.len(), node, order, expr);
        self.drafts.push(draft);
    }

    /// Makes a node's result a member of `draft`, whose place is `number`.
    pub(super) fn add_result(&mut self, draft: &mut Draft, number: usize, node: &Node, order: &[usize], expr: ExprId) {
        let result = node.results[0];
        let space = &draft.kernel.body.space;
        let shape = self.shape(result);
        let vars = Dim::vars(self.shape(result));
        let ordered = |list: &[Dim]| order.iter().map(|&axis| list[axis].clone()).collect_vec();
        let at = view::reshape(&draft.vars(), space, &ordered(shape));
        let at = Op::Transpose(order.to_vec()).source(shape, &at).unwrap_or_default();
        let point = view::flatten(&ordered(&vars), &ordered(shape));
        let expr = draft.wrap(expr, self.ty(result).dtype);
        self.facts_mut(result).member = Some(Member { draft: number, expr, at, point });
        self.facts_mut(result).ready = draft.time;
    }

    /// Plans a node that has no anchor.
    pub(super) fn fuse(&mut self, node: &'a Node) {
        let result = node.results[0];
        for &operand in &node.operands {
            let repeats = !matches!(node.op, Op::Pad(_) | Op::Concat(_) | Op::Slice { .. } | Op::Reshape(_));
            if repeats && !self.ty(result).elements().at_most(self.ty(operand).elements()) {
                self.materialise_if_costly(operand);
            }
        }
        // A gather that reads a transposed tensor many times over wants whole runs of it.
        if let (Op::Gather { .. }, [data, _, ..]) = (&node.op, &node.operands[..])
            && matches!(self.facts(*data).producer, Some(Node { op: Op::Transpose(_), .. }))
            && self.ty(result).elements().typical() >= 2 * self.ty(*data).elements().typical()
            && self.facts(*data).stored.is_empty()
        {
            self.dense(*data);
        }
        let views = if self.adds_nothing(node) { self.facts(node.operands[0]).views + 1 } else { 0 };
        self.facts_mut(result).views = views;
        if let Some(member) = self.join(node) {
            self.facts_mut(result).member = Some(member);
            return;
        }
        let lazy = node.operands.iter().unique().filter(|&&operand| self.is_lazy(operand)).map(|&x| self.facts(x));
        let (cost, depth) = lazy.fold((cost(&node.op), 1), |(cost, depth), x| (cost + x.cost, depth.max(x.depth + 1)));
        (self.facts_mut(result).cost, self.facts_mut(result).depth) = (cost, depth);
        if depth > MOST_DEPTH || cost > MOST_COST || node.operands.len() > MOST_SLOTS {
            self.store_anyhow(result);
        } else if self.shared[result.index()] {
            self.materialise_if_costly(result);
        }
    }

    /// Whether reading the value computes it.
    fn is_lazy(&self, value: Value) -> bool {
        let facts = self.facts(value);
        facts.stored.is_empty() && facts.member.is_none()
    }

    /// Stores a value whose elements are about to be read more than once, unless computing them is cheap.
    pub(super) fn materialise_if_costly(&mut self, value: Value) {
        if !self.is_lazy(value) || self.facts(value).cost <= CHEAP {
            return;
        }
        match self.facts(value).producer {
            Some(node) if node.op.is_view() => self.materialise_if_costly(node.operands[0]),
            _ => self.store_anyhow(value),
        }
        self.facts_mut(value).cost = 0;
    }

    /// Makes a node a member of the last kernel that it depends on, if it can be one.
    fn join(&mut self, node: &Node) -> Option<Member> {
        let (result, ready) = (self.ty(node.results[0]), self.facts(node.results[0]).ready);
        let latest = node.operands.iter().filter(|&&operand| self.facts(operand).ready == ready).collect_vec();
        let first = self.facts(**latest.first()?).member.clone()?;
        if self.facts(node.results[0]).views > MOST_DEPTH {
            return None;
        }
        if node.op.is_elementwise() {
            let aligned = |&&operand: &&Value| {
                self.shape(operand) == result.shape
                    && self.facts(operand).member.as_ref().is_some_and(|m| m.at == first.at)
            };
            return latest.iter().all(aligned).then(|| self.extend(node, first))?;
        }
        let at = destination(&node.op, self.shape(node.operands[0]), &first.at)?;
        let source = node.op.source(self.shape(node.operands[0]), &Dim::vars(&result.shape))?;
        let point = first.point.at(&source);
        let is_tangled = view::is_tangled(&at) || view::is_tangled(std::slice::from_ref(&point));
        (!is_tangled).then_some(Member { at, point, ..first })
    }

    /// Adds an elementwise node to the kernel of `member`.
    fn extend(&mut self, node: &Node, member: Member) -> Option<Member> {
        let Draft { kernel, segment, .. } = &self.drafts[member.draft];
        let has_room = kernel.body.exprs.len() < MOST_EXPRS && kernel.buffers.len() < MOST_SLOTS;
        if !has_room || *segment != self.plan.segments.len() {
            return None;
        }
        let mut draft = std::mem::take(&mut self.drafts[member.draft]);
        for &operand in &node.operands {
            if let Some(own) = self.facts(operand).member.as_ref().filter(|own| own.draft == member.draft) {
                draft.elements.insert((operand, view::broadcast(&member.at, self.shape(operand))), own.expr);
            }
        }
        let expr = self.compute(&mut draft, node, &member.at);
        self.drafts[member.draft] = draft;
        Some(Member { expr, ..member })
    }
}
