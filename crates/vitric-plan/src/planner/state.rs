//! Writes that change a buffer: scatters, variables, and inputs that are updated.

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Combine, Coordinate, Dim, Node, Op, Rules, Value, view};

use super::Planner;
use super::access::Storage;
use super::draft::Draft;
use super::fuse::Member;
use crate::{Anchor, BufferId, ExprId, Home, data_in};

/// How the graph uses one of its variables.
pub struct Variable {
    buffer: BufferId,
    written: bool,
    /// The value read, if all that happens to the variable is a chain of scatters into it, which then work in place.
    scattered: Option<Value>,
    /// Whether nothing but the first of those reads that value.
    is_unread: bool,
    /// Otherwise, the value that is read before any write, and the buffer in which it is saved at the start of a call.
    saved: Option<(Value, BufferId)>,
}

impl<'a> Planner<'a> {
    pub(super) fn declare_variables(&mut self) {
        let nodes = self.graph.main.all_nodes();
        let uses = self.graph.use_counts();
        let mut accesses = vec![Vec::new(); self.graph.variables.len()];
        for &node in &nodes {
            if let Op::VariableRead(id) | Op::VariableWrite(id) = node.op {
                accesses[id].push(node);
            }
        }
        // Inside a region, a scatter could run a different number of times than the write.
        let main = &self.graph.main.nodes;
        let in_main = |node: &Node| main.as_ptr_range().contains(&std::ptr::from_ref(node));
        for (variable, accesses) in self.graph.variables.iter().zip(accesses) {
            let scattered = match accesses[..] {
                [read @ Node { op: Op::VariableRead(_), .. }, write] if in_main(write) => {
                    let is_overwritten = |old: &Value| self.reuse.next.contains_key(old);
                    Some(read.results[0]).filter(is_overwritten).filter(|&old| write.operands == [self.reuse.last(old)])
                }
                _ => None,
            };
            let buffer = self.buffer(&variable.initial.ty(), Home::Variable(variable.initial.clone()));
            let written = accesses.iter().any(|node| matches!(node.op, Op::VariableWrite(_)));
            let saved = (written && scattered.is_none()).then(|| {
                let old = accesses[0].results.first().filter(|_| in_main(accesses[0]));
                let copy = self.save_whole(buffer, &accesses[0].origin, old.is_some());
                old.map(|&old| (old, copy))
            });
            self.owned.extend(scattered.map(|old| (old, buffer)));
            let is_unread = scattered.is_some_and(|old| uses[old.index()] == 1);
            self.variables.push(Variable { buffer, written, scattered, is_unread, saved: saved.flatten() });
        }
    }

    /// Gives each input its buffer. If all that happens to one is a chain of scatters into it, they work in place.
    pub(super) fn declare_inputs(&mut self) {
        let graph = self.graph;
        let new_values: HashMap<usize, Value> =
            graph.outputs.iter().zip(&graph.main.results).filter_map(|(it, &new)| Some((it.updates?, new))).collect();
        for (index, &input) in graph.main.parameters.iter().enumerate() {
            let is_scattered = new_values.get(&index).is_some_and(|&new| new != input && new == self.reuse.last(input));
            let buffer =
                self.buffer(graph.ty(input), if is_scattered { Home::Updated(index) } else { Home::Input(index) });
            self.owned.extend(is_scattered.then_some((input, buffer)));
            self.plan.inputs.push(buffer);
            self.assign(input, buffer);
        }
    }

    pub(super) fn read_variable(&mut self, node: &Node, id: usize) {
        let (value, &Variable { buffer, written, scattered, saved, .. }) = (node.results[0], &self.variables[id]);
        if let Some((_, copy)) = saved.filter(|&(old, _)| old == value) {
            return self.assign(value, copy);
        }
        self.assign(value, buffer);
        if written && scattered.is_none() {
            // Lazy values may read it after the write, so they read a copy.
            let copy = Storage::dense(self.buffer(self.ty(value), Home::Arena), self.shape(value));
            self.copy(value, &copy, self.now);
            self.facts_mut(value).stored = vec![copy];
        }
    }

    /// Copies a value now, and forgets where it came from, since that is going to be overwritten.
    pub(super) fn detach(&mut self, value: Value) {
        let copy = Storage::dense(self.buffer(self.ty(value), Home::Arena), self.shape(value));
        let ready = self.tick();
        self.copy(value, &copy, ready);
        *self.facts_mut(value) = super::Facts { ready, stored: vec![copy], ..Default::default() };
    }

    pub(super) fn write_variable(&mut self, node: &Node, id: usize) {
        if let Variable { buffer, scattered: None, .. } = self.variables[id] {
            let time = self.tick();
            self.copy(node.operands[0], &Storage::dense(buffer, self.shape(node.operands[0])), time);
        }
    }

    pub(super) fn scatter(&mut self, node: &'a Node, coordinates: &[Coordinate], combine: Option<Combine>) {
        let data = node.operands[0];
        let updates = node.operands[1];
        let ty = self.ty(node.results[0]);
        let in_place = self.owned.get(&data).copied().filter(|_| self.reuse.next.get(&data) == Some(&node.results[0]));
        let buffer = in_place.unwrap_or_else(|| {
            let fresh = self.buffer(ty, Home::Arena);
            self.write(data, &Storage::dense(fresh, &ty.shape));
            fresh
        });

        self.owned.insert(node.results[0], buffer);
        if self.plan.buffers[buffer].home.outlasts_call() {
            self.save_scattered(node, buffer);
        }
        let is_unread = self.variables.iter().any(|variable| variable.is_unread && variable.scattered == Some(data));
        let pieces = if is_unread && combine.is_none() { self.pieces(updates) } else { None };
        let indices_ready = node.operands[2..].iter().map(|&index| self.facts(index).ready).max().unwrap_or(0);
        match pieces.filter(|all| all.iter().all(|piece| self.drafts[piece.draft].time > indices_ready)) {
            // Nothing else reads the old state, so the kernels that compute the updates can put them in place.
            Some(pieces) => {
                for Piece { draft: number, expr, at } in pieces {
                    let mut draft = std::mem::take(&mut self.drafts[number]);
                    self.update(&mut draft, node, buffer, &at, expr);
                    self.drafts[number] = draft;
                }
            }
            None => self.add_scatter(node, buffer, coordinates, combine),
        }
        self.assign(node.results[0], buffer);
    }

    /// Adds a kernel for a scatter into `buffer`.
    fn add_scatter(&mut self, node: &Node, buffer: BufferId, coordinates: &[Coordinate], combine: Option<Combine>) {
        // Updates that are combined may meet, unless they differ along an axis that maps straight to the data.
        let shape = self.shape(node.operands[1]);
        let apart = |&axis: &usize| combine.is_none() || super::accumulate::is_apart(coordinates, axis);
        let (parallel, serial): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(apart);
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| shape[axis].clone()).collect_vec();
        let mut draft = self.draft(&sizes(&parallel), &node.origin);
        let mut at = vec![Dim::ZERO; shape.len()];
        parallel.iter().chain(&serial).enumerate().for_each(|(var, &axis)| at[axis] = Dim::var(var, &shape[axis]));
        if let Some(combine) = combine {
            draft.kernel.body.anchor = Anchor::Accumulate { over: sizes(&serial), combine };
        }
        let value = self.element(&mut draft, node.operands[1], &at);
        self.update(&mut draft, node, buffer, &at, value);
        self.drafts.push(draft);
    }

    /// Has a kernel put the `value` of a scatter's update `at` these coordinates into `buffer`.
    fn update(&mut self, draft: &mut Draft, node: &Node, buffer: BufferId, at: &[Dim], value: ExprId) {
        let Op::Scatter { coordinates, .. } = &node.op else { unreachable!("only a scatter has updates") };
        let ty = self.ty(node.results[0]);
        let target = self.indexed(draft, node, coordinates, &node.operands[2..], at);
        let index = view::flatten(&target.at, &ty.shape) * ty.elements().lesser(&Dim::ONE);
        let checked = target.keep_checks(draft, data_in(&index));
        // A bad index fails the call and stands for 0, so it can spoil only a result that nobody sees.
        let is_discarded = node.origin.rules == Rules::Torch
            && matches!(draft.kernel.body.anchor, Anchor::Accumulate { .. })
            && !self.plan.buffers[buffer].home.outlasts_call()
            && Dim::ONE.at_most(ty.elements());
        let guard = draft.both(target.valid.filter(|_| !is_discarded), checked);
        draft.store(buffer, ty.dtype, index, value, guard);
    }

    /// The parts of a value, if products of the current segment compute them all and the device gains by saving a kernel.
    fn pieces(&self, value: Value) -> Option<Vec<Piece>> {
        if let Some(Member { draft, expr, at, .. }) = self.facts(value).member.clone() {
            let Draft { kernel, segment, .. } = &self.drafts[draft];
            let is_open = *segment == self.plan.segments.len() && matches!(kernel.body.anchor, Anchor::MatMul(_));
            return (is_open && self.target.overlaps()).then(|| vec![Piece { draft, expr, at }]);
        }
        let Node { op: Op::Concat(axis), operands, .. } = self.facts(value).producer? else { return None };
        let mut all = Vec::new();
        let mut start = Dim::ZERO;
        for &operand in operands {
            for mut piece in self.pieces(operand)? {
                piece.at[*axis] = &piece.at[*axis] + &start;
                all.push(piece);
            }
            start = start + &self.shape(operand)[*axis];
        }
        Some(all)
    }
}

/// Elements of a value that one kernel computes.
struct Piece {
    draft: usize,
    expr: ExprId,
    /// Their coordinates in the value, in the kernel's variables.
    at: Vec<Dim>,
}
