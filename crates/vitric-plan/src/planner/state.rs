//! Writes that change a buffer: scatters and variables.

use itertools::Itertools;
use vitric_ir::{Combine, Coordinate, Dim, Node, Op, Value, view};

use super::Planner;
use super::access::Storage;
use crate::{Anchor, BufferId, Home, data_in};

/// How the graph uses one of its variables.
pub struct Variable {
    buffer: BufferId,
    written: bool,
    /// The value read, if all that happens to the variable is one scatter into it, which can then work in place.
    scattered: Option<Value>,
}

impl Planner<'_> {
    pub(super) fn declare_variables(&mut self) {
        let (nodes, uses) = (self.graph.main.all_nodes(), self.graph.use_counts());
        let mut accesses = vec![Vec::new(); self.graph.variables.len()];
        for &node in &nodes {
            if let Op::VariableRead(id) | Op::VariableWrite(id) = node.op {
                accesses[id].push(node);
            }
        }
        // Inside a region, a scatter could run a different number of times than the write.
        let main = &self.graph.main.nodes;
        let in_main = |node: &Node| main.as_ptr_range().contains(&std::ptr::from_ref(node));
        let scatters = main.iter().filter(|node| matches!(node.op, Op::Scatter { .. }));
        let scatters: std::collections::HashMap<_, _> =
            scatters.map(|node| (node.operands[0], node.results[0])).collect();
        for (variable, accesses) in self.graph.variables.iter().zip(accesses) {
            let scattered = match accesses[..] {
                [read @ Node { op: Op::VariableRead(_), .. }, write] if in_main(write) => {
                    Some(read.results[0]).filter(|old| {
                        uses[old.index()] == 1 && write.operands.first().is_some_and(|x| scatters.get(old) == Some(x))
                    })
                }
                _ => None,
            };
            let buffer = self.buffer(&variable.initial.ty(), Home::Variable(variable.initial.clone()));
            let written = accesses.iter().any(|node| matches!(node.op, Op::VariableWrite(_)));
            self.variables.push(Variable { buffer, written, scattered });
        }
    }

    pub(super) fn read_variable(&mut self, node: &Node, id: usize) {
        let (value, &Variable { buffer, written, scattered }) = (node.results[0], &self.variables[id]);
        self.assign(value, buffer);
        if written && scattered.is_none() {
            // Lazy values may read it after the write, so they read a copy.
            let copy = Storage::dense(self.buffer(self.ty(value), Home::Arena), self.shape(value));
            self.copy(value, &copy, self.now);
            self.facts_mut(value).stored = vec![copy];
        }
    }

    pub(super) fn write_variable(&mut self, node: &Node, id: usize) {
        if let Variable { buffer, scattered: None, .. } = self.variables[id] {
            let time = self.tick();
            self.copy(node.operands[0], &Storage::dense(buffer, self.shape(node.operands[0])), time);
        }
    }

    pub(super) fn scatter(&mut self, node: &Node, coordinates: &[Coordinate], combine: Option<Combine>) {
        let (data, updates, ty) = (node.operands[0], node.operands[1], self.ty(node.results[0]));
        let in_place =
            self.variables.iter().find(|variable| variable.scattered == Some(data)).map(|found| found.buffer);
        let buffer = in_place.unwrap_or_else(|| {
            let fresh = self.buffer(ty, Home::Arena);
            self.write(data, &Storage::dense(fresh, &ty.shape));
            fresh
        });

        // Updates that are combined may meet, unless they differ along an axis that maps straight to the data.
        let shape = self.shape(updates);
        let apart = |&axis: &usize| {
            combine.is_none() || coordinates.iter().any(|c| matches!(c, Coordinate::Mapped(map) if map.uses_var(axis)))
        };
        let (parallel, serial): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(apart);
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| shape[axis].clone()).collect_vec();
        let mut draft = self.draft(&sizes(&parallel), &node.origin);
        let mut at = vec![Dim::ZERO; shape.len()];
        parallel.iter().chain(&serial).enumerate().for_each(|(var, &axis)| at[axis] = Dim::var(var, &shape[axis]));

        let target = self.indexed(&mut draft, node, coordinates, &node.operands[2..], &at);
        let index = view::flatten(&target.at, &ty.shape) * ty.elements().lesser(&Dim::ONE);
        let mut value = self.element(&mut draft, updates, &at);
        if let Some(combine) = combine {
            let old = draft.load(buffer, ty.dtype, index.clone());
            value = draft.binary(combine.binary(), old, value);
            draft.kernel.body.anchor = Anchor::Serial { over: sizes(&serial) };
        }
        let checked = target.keep_checks(&mut draft, data_in(&index));
        let guard = draft.both(target.valid, checked);
        draft.store(buffer, ty.dtype, index, value, guard);
        self.drafts.push(draft);
        self.assign(node.results[0], buffer);
    }
}
