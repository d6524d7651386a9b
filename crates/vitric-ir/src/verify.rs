//! Checks a whole graph: every value defined once and in scope, and every node true to its type rule.

use itertools::Itertools;

use crate::infer::Inference;
use crate::{Graph, Node, Region, Result, Value, ensure};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    InScope,
    OutOfScope,
}

struct Verifier<'a> {
    graph: &'a Graph,
    states: Vec<State>,
}

impl Graph {
    /// Fails, naming the first node at fault, unless the graph is well formed.
    pub fn verify(&self) -> Result<()> {
        let described =
            self.inputs.len() == self.main.parameters.len() && self.outputs.len() == self.main.results.len();
        ensure!(described, Invalid, "the inputs and outputs do not match the main region");
        Verifier { graph: self, states: vec![State::Undefined; self.types.len()] }.region(&self.main)
    }
}

impl Verifier<'_> {
    fn require(&self, values: &[Value], state: State, fault: &str) -> Result<()> {
        for value in values {
            ensure!(self.states.get(value.index()) == Some(&state), Invalid, "%{} {fault}", value.0);
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value]) -> Result<()> {
        self.require(values, State::Undefined, "is defined twice, or has no type")?;
        values.iter().for_each(|value| self.states[value.index()] = State::InScope);
        Ok(())
    }

    fn region(&mut self, region: &Region) -> Result<()> {
        self.define(&region.parameters)?;
        for node in &region.nodes {
            self.node(node).map_err(|error| error.at(&node.origin))?;
        }
        self.require(&region.results, State::InScope, "is returned where it is not defined")?;
        for value in region.nodes.iter().flat_map(|node| &node.results).chain(&region.parameters) {
            self.states[value.index()] = State::OutOfScope;
        }
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.require(&node.operands, State::InScope, "is used where it is not defined")?;
        node.regions.iter().try_for_each(|region| self.region(region))?;
        self.define(&node.results)?;
        let types = |values: &[Value]| values.iter().map(|&value| self.graph.ty(value)).collect_vec();
        let mut inference = Inference::new(self.graph);
        let expected = inference.results(&node.op, &types(&node.operands), &node.regions)?;
        inference.same_types(&types(&node.results), &expected.iter().collect_vec())
    }
}
