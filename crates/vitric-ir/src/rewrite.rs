//! Copies a graph node by node, letting a rule replace any of them.

use itertools::Itertools;

use crate::infer::Inference;
use crate::{Builder, Graph, Node, Op, Region, Result, Value};

/// The old graph, and the new one as far as it has come.
pub struct Rewriter<'a> {
    /// The graph that is being copied.
    pub old: &'a Graph,
    /// The copy.
    pub new: Builder,
    copies: Vec<Option<Value>>,
    producers: Vec<Option<&'a Node>>,
}

/// Gives the new values that stand for a node's results, or `None` to have the node copied.
pub type Rule<'r, 'a> = dyn FnMut(&mut Rewriter<'a>, &'a Node) -> Result<Option<Vec<Value>>> + 'r;

impl<'a> Rewriter<'a> {
    /// The new value that stands for an old one, which must have been defined already.
    pub fn copy_of(&self, old: Value) -> Value {
        self.copies[old.index()].expect("a verified graph defines each value before its uses")
    }

    /// The new values that stand for a node's operands.
    pub fn operands(&self, node: &Node) -> Vec<Value> {
        node.operands.iter().map(|&operand| self.copy_of(operand)).collect()
    }

    /// The old node that defines an old value, unless it is a parameter.
    pub fn producer(&self, old: Value) -> Option<&'a Node> {
        self.producers[old.index()]
    }

    /// Copies the nodes of an old region to where the new graph has come, and gives its results for these `arguments`.
    pub fn inline(&mut self, region: &'a Region, arguments: &[Value]) -> Result<Vec<Value>> {
        let origin = self.new.origin.clone();
        self.bind(&region.parameters, arguments);
        let results = self.nodes(region, &mut |_, _| Ok(None));
        self.new.origin = origin;
        results
    }

    fn bind(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(old, &new)| self.copies[old.index()] = Some(new));
    }

    fn nodes(&mut self, region: &'a Region, rule: &mut Rule<'_, 'a>) -> Result<Vec<Value>> {
        for node in &region.nodes {
            self.new.origin = node.origin.clone();
            let results = match rule(self, node).map_err(|error| error.at(&node.origin))? {
                Some(results) => self.retyped(node, results)?,
                None => self.copy(node, rule)?,
            };
            self.bind(&node.results, &results);
            node.results.iter().for_each(|result| self.producers[result.index()] = Some(node));
        }
        Ok(region.results.iter().map(|&result| self.copy_of(result)).collect())
    }

    /// Checks a rule's results against the node's, and spells their sizes as the node does.
    fn retyped(&mut self, node: &Node, results: Vec<Value>) -> Result<Vec<Value>> {
        let expected = node.results.iter().map(|&result| self.old.ty(result)).collect_vec();
        let got = results.iter().map(|&result| self.new.ty(result)).collect_vec();
        Inference::new(self.old).same_types(&got, &expected).map_err(|error| error.at(&node.origin))?;
        results.into_iter().zip(expected).map(|(result, ty)| self.new.reshape(result, ty.shape.clone())).collect()
    }

    fn copy(&mut self, node: &'a Node, rule: &mut Rule<'_, 'a>) -> Result<Vec<Value>> {
        let mut regions = Vec::new();
        for region in &node.regions {
            let parameters = self.new.open_region(region.parameters.iter().map(|&p| self.old.ty(p).clone()).collect());
            self.bind(&region.parameters, &parameters);
            let results = self.nodes(region, rule)?;
            regions.push(self.new.close_region(results));
        }
        self.new.origin = node.origin.clone();
        let types = node.results.iter().map(|&result| self.old.ty(result).clone()).collect();
        Ok(self.new.push(node.op.clone(), &self.operands(node), regions, types))
    }
}

impl Graph {
    /// A copy in which `rule` has replaced what it wished, and from which unused nodes are then removed.
    pub fn rewrite<'a>(&'a self, rule: &mut Rule<'_, 'a>) -> Result<Graph> {
        let values = self.types.len();
        let mut rewriter =
            Rewriter { old: self, new: Builder::new(), copies: vec![None; values], producers: vec![None; values] };
        for symbol in &self.symbols {
            rewriter.new.symbol(symbol.min, symbol.max);
        }
        for variable in &self.variables {
            rewriter.new.variable(&variable.name, variable.initial.clone());
        }
        for (input, &parameter) in self.inputs.iter().zip(&self.main.parameters) {
            let copy = rewriter.new.input(input.clone(), self.ty(parameter).clone())?;
            rewriter.bind(&[parameter], &[copy]);
        }
        let results = rewriter.nodes(&self.main, rule)?;
        self.outputs.iter().zip(results).for_each(|(output, result)| rewriter.new.output(output.clone(), result));
        let mut graph = rewriter.new.finish();
        graph.remove_unused();
        Ok(graph)
    }

    /// Removes the nodes that neither an output nor an effect depends on.
    pub fn remove_unused(&mut self) {
        sweep(&mut self.main, &mut vec![false; self.types.len()]);
    }
}

fn sweep(region: &mut Region, used: &mut [bool]) {
    let acts = |node: &Node| {
        node.op.has_effect() || node.regions.iter().flat_map(Region::all_nodes).map(|node| &node.op).any(Op::has_effect)
    };
    region.results.iter().for_each(|result| used[result.index()] = true);
    region.nodes.reverse();
    region.nodes.retain_mut(|node| {
        let needed = node.results.iter().any(|result| used[result.index()]) || acts(node);
        if needed {
            node.operands.iter().for_each(|operand| used[operand.index()] = true);
            node.regions.iter_mut().for_each(|inner| sweep(inner, used));
        }
        needed
    });
    region.nodes.reverse();
}
