//! Control flow and state. TOSA's graphs see nothing of the graph around them, so all that they use is passed in.

use std::collections::HashSet;

use itertools::Itertools;
use vitric_ir::{Atom, Node, Op, Region, Result, Value};

use super::emit::Val;
use super::shapes::determines;
use super::{Legaliser, held_as};
use crate::module::{Block, Id, Operation};
use crate::table::Operator;

fn ids(values: &[Val]) -> Vec<Id> {
    values.iter().map(Val::id).collect()
}

impl<'e> Legaliser<'e> {
    /// The values from outside that a node's regions use, other than constants.
    fn captured(&self, node: &Node) -> Vec<Value> {
        let inner = node.regions.iter().flat_map(Region::all_nodes).collect_vec();
        let regions = || node.regions.iter().chain(inner.iter().flat_map(|node| &node.regions));
        let own: HashSet<_> =
            regions().flat_map(|r| &r.parameters).chain(inner.iter().flat_map(|n| &n.results)).collect();
        let used = inner.iter().flat_map(|node| &node.operands).chain(regions().flat_map(|region| &region.results));
        let outside = used.filter(|value| !own.contains(value) && !self.exact.contains_key(value)).copied();
        let is_dynamic = inner.iter().any(|node| self.symbols.matter_to(self.graph, node));
        outside.chain(self.measures().filter(|_| is_dynamic)).unique().collect()
    }

    /// For each dynamic size, an input that it can be read from.
    fn measures(&self) -> impl Iterator<Item = Value> {
        (0..self.graph.symbols.len() as u32).filter_map(|id| {
            let symbol: Atom = self.graph.symbol(id).as_atom()?.clone();
            let has_it = |&input: &Value| self.shape(input).iter().any(|size| determines(size, &symbol));
            self.graph.main.parameters.iter().copied().filter(|input| self.values.contains_key(input)).find(has_it)
        })
    }

    /// With `returned`, the block also gives back the captured values, as the body of a loop must.
    fn block(&mut self, region: &'e Region, captured: &[Value], returned: bool) -> Result<Block> {
        let outside = captured.iter().map(|value| (*value, self.values[value].clone())).collect_vec();
        // Nothing of the graph outside can be looked at from inside.
        let seen = (std::mem::take(&mut self.tracked), std::mem::take(&mut self.producers));
        self.e.open();
        for &value in region.parameters.iter().chain(captured) {
            self.values.insert(value, self.e.input(held_as(self.dtype(value)), &self.shape(value)));
        }
        let mut results = self.region(region)?;
        results.extend(captured.iter().filter(|_| returned).map(|&value| self.value(value)));
        // Arm's tools need each output of a graph to be a tensor of its own.
        let mut taken: HashSet<Id> = region.parameters.iter().chain(captured).map(|&x| self.value(x).id()).collect();
        let own = |x: &Val| if taken.insert(x.id()) { x.id() } else { x.copy() };
        let outputs = results.iter().map(own).collect();
        self.values.extend(outside);
        (self.tracked, self.producers) = seen;
        Ok(self.e.close(outputs))
    }

    pub(super) fn control(&mut self, node: &'e Node) -> Result<()> {
        let (captured, is_loop) = (self.captured(node), node.op == Op::While);
        let inputs = ids(&node.operands.iter().chain(&captured).map(|&value| self.value(value)).collect_vec());
        let touches_state = |node: &Node| matches!(node.op, Op::VariableRead(_) | Op::VariableWrite(_));
        if self.state.is_some() && node.regions.iter().flat_map(Region::all_nodes).any(touches_state) {
            self.e.refuse("state that is passed as inputs and outputs, inside control flow");
        }
        let blocks =
            vec![self.block(&node.regions[0], &captured, false)?, self.block(&node.regions[1], &captured, is_loop)?];
        self.e.origin.replace(node.origin.clone());
        let results = node.results.iter().chain(captured.iter().filter(|_| is_loop));
        let outputs = results.map(|&value| self.e.fresh(held_as(self.dtype(value)), &self.shape(value))).collect_vec();
        let operator = if is_loop { Operator::WhileLoop } else { Operator::CondIf };
        self.e.push(Operation { blocks, ..self.e.operation(operator, inputs, ids(&outputs), &[]) });
        self.values.extend(node.results.iter().copied().zip(outputs));
        Ok(())
    }

    /// A read of a variable, which has a result, or a write, which has an operand.
    pub(super) fn access(&mut self, node: &Node, variable: usize) {
        let written = node.operands.iter().map(|&value| self.value(value)).collect_vec();
        let read = if let Some(state) = &mut self.state {
            state[variable] = written.first().unwrap_or(&state[variable]).clone();
            vec![state[variable].clone()]
        } else {
            let read = node.results.iter().map(|&x| self.e.fresh(held_as(self.dtype(x)), &self.shape(x))).collect_vec();
            let operator = if written.is_empty() { Operator::VariableRead } else { Operator::VariableWrite };
            self.e.push(Operation { variable, ..self.e.operation(operator, ids(&written), ids(&read), &[]) });
            read
        };
        self.values.extend(node.results.iter().copied().zip(read));
    }
}
