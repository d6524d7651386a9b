//! Runs a graph node by node: regions, variables and sizes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use vitric_ir::{Executor, Graph, Node, Op, Program, Region, Result, Tensor, Timing, Transfer, Value, ensure, error};
use vitric_runtime::{Executable, Memory, initialised};

use crate::backend::{Cell, Reference};
use crate::step::{Step, resolve};

pub struct Interpreter {
    graph: Graph,
    /// For each node of the main region, the values that nothing needs after it.
    dying: Vec<Vec<Value>>,
}

impl Interpreter {
    pub fn new(graph: Graph) -> Self {
        let mut needed = vec![false; graph.types.len()];
        graph.main.results.iter().for_each(|result| needed[result.index()] = true);
        let mut dying: Vec<Vec<Value>> = graph.main.nodes.iter().map(Node::reads).collect();
        for values in dying.iter_mut().rev() {
            values.retain(|value| !std::mem::replace(&mut needed[value.index()], true));
        }
        Self { graph, dying }
    }
}

impl Program for Interpreter {
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        let variables = initialised(&Reference, self.graph.variables.iter().map(|variable| &variable.initial))?;
        self.attach(&variables)
    }
}

impl Executable for Interpreter {
    fn attach(self: Arc<Self>, variables: &[Memory]) -> Result<Box<dyn Executor>> {
        ensure!(variables.len() == self.graph.variables.len(), Argument, "the state is of another model");
        let cells = variables.iter().zip(&self.graph.variables);
        let cells = cells.map(|(memory, variable)| Cell::of(memory, variable.initial.bytes().len()));
        let variables = cells.collect::<Result<_>>()?;
        let inputs = vec![Vec::new(); self.graph.inputs.len()];
        Ok(Box::new(Instance { program: self, inputs, outputs: Vec::new(), variables, previous: Vec::new() }))
    }
}

/// Gives each buffer of bytes the alignment of the widest dtype.
type Words = Vec<u64>;

struct Instance {
    program: Arc<Interpreter>,
    inputs: Vec<Words>,
    outputs: Vec<Tensor>,
    variables: Vec<Arc<Cell>>,
    /// The variables as they were before the last run.
    previous: Vec<Tensor>,
}

impl Instance {
    fn store_variables<'a>(&self, values: impl IntoIterator<Item = &'a Tensor>) {
        self.variables.iter().zip(values).for_each(|(cell, value)| *cell.bytes.lock() = value.bytes().clone());
    }

    fn call(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>> {
        let Interpreter { graph, dying } = &*self.program;
        let values = self.variables.iter().zip(&graph.variables).map(|(cell, variable)| {
            Tensor::new(variable.initial.dtype(), variable.initial.shape().to_vec(), cell.bytes.lock().clone())
        });
        self.previous = values.collect::<Result<_>>()?;
        // The state is replaced only at the end, so a call that fails leaves it as it was.
        let mut call = Call { graph, sizes, values: HashMap::new(), variables: self.previous.clone() };
        for (&parameter, words) in graph.main.parameters.iter().zip(&self.inputs) {
            let ty = graph.ty(parameter);
            let copy = |bytes: &mut [u8]| bytes.copy_from_slice(&bytemuck::cast_slice(words)[..bytes.len()]);
            call.values.insert(parameter, Tensor::filled(ty.dtype, resolve(&ty.shape, call.sizes)?, copy));
        }
        let mut timings = Vec::new();
        for (node, dying) in graph.main.nodes.iter().zip(dying) {
            let start = Instant::now();
            call.node(node)?;
            if !matches!(node.op, Op::Const(_)) {
                timings.push(call.timing(node, start));
            }
            dying.iter().for_each(|value| drop(call.values.remove(value)));
        }
        self.outputs = call.tensors(&graph.main.results);
        self.store_variables(&call.variables);
        Ok(timings)
    }
}

impl Executor for Instance {
    fn input(&mut self, index: usize, bytes: usize) -> Result<&mut [u8]> {
        let words = &mut self.inputs[index];
        let length = bytes.div_ceil(8);
        let more = length.saturating_sub(words.len());
        words.try_reserve(more).map_err(|_| error!(Device, "no memory for an input of {bytes} bytes"))?;
        words.resize(length, 0);
        words.shrink_to_fit();
        Ok(&mut bytemuck::cast_slice_mut(words)[..bytes])
    }

    fn run(&mut self, sizes: &mut [i64], _: Transfer) -> Result<()> {
        self.call(sizes).map(drop)
    }

    fn output(&self, index: usize, bytes: usize) -> &[u8] {
        &self.outputs[index].bytes()[..bytes]
    }

    fn reset(&mut self) -> Result<()> {
        self.store_variables(self.program.graph.variables.iter().map(|variable| &variable.initial));
        Ok(())
    }

    fn undo(&mut self, _: &[i64]) -> Result<()> {
        self.store_variables(&self.previous);
        Ok(())
    }

    /// No run keeps the memory of the one before it.
    fn trim(&mut self) -> bool {
        false
    }

    fn profile(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>> {
        self.call(sizes)
    }
}

struct Call<'a> {
    graph: &'a Graph,
    sizes: &'a mut [i64],
    values: HashMap<Value, Tensor>,
    variables: Vec<Tensor>,
}

impl Call<'_> {
    fn tensors(&self, values: &[Value]) -> Vec<Tensor> {
        values.iter().map(|value| self.values[value].clone()).collect()
    }

    fn region(&mut self, region: &Region, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        self.values.extend(region.parameters.iter().copied().zip(arguments.iter().cloned()));
        region.nodes.iter().try_for_each(|node| self.node(node))?;
        Ok(self.tensors(&region.results))
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let is_true = |condition: &Tensor| condition.iter().all(|element| element.int() != 0);
        let mut operands = self.tensors(&node.operands);
        let results = match &node.op {
            Op::If => self.region(&node.regions[usize::from(!is_true(&operands[0]))], &[])?,
            Op::While => {
                while is_true(&self.region(&node.regions[0], &operands)?[0]) {
                    vitric_ir::interrupt::check()?;
                    operands = self.region(&node.regions[1], &operands)?;
                }
                operands
            }
            Op::Recurrence { states } => self.recur(node, operands, *states)?,
            Op::Custom(custom) => custom.call(&operands, self.sizes, &node.origin)?,
            Op::VariableRead(id) => vec![self.variables[*id].clone()],
            Op::VariableWrite(id) => {
                self.variables[*id] = operands.remove(0);
                Vec::new()
            }
            Op::ReadSize(id) => {
                let id = *id as usize;
                let size = operands[0].get(0).int();
                node.origin.check_size(&self.graph.symbols[id], size)?;
                self.sizes[id] = size;
                Vec::new()
            }
            Op::Guard { holds, .. } if holds.evaluate(self.sizes) >= 0 => Vec::new(),
            Op::Check(_) if is_true(&operands[0]) => Vec::new(),
            Op::Guard { message, .. } | Op::Check(message) => return Err(node.origin.failure(message, self.sizes)),
            op => vec![Step::new(self.graph, node, self.sizes)?.compute(op, &operands)?],
        };
        self.values.extend(node.results.iter().copied().zip(results));
        Ok(())
    }

    fn recur(&mut self, node: &Node, mut states: Vec<Tensor>, count: usize) -> Result<Vec<Tensor>> {
        let sequences = states.split_off(count);
        let steps = sequences[0].shape()[0];
        let mut outputs = vec![Vec::new(); node.results.len() - count];
        for step in 0..steps {
            vitric_ir::interrupt::check()?;
            for sequence in &sequences {
                let bytes = sequence.bytes().len() / steps;
                let row = sequence.bytes().slice(step * bytes..(step + 1) * bytes);
                states.push(Tensor::new(sequence.dtype(), sequence.shape()[1..].to_vec(), row)?);
            }
            states = self.region(&node.regions[0], &states)?;
            outputs.iter_mut().zip(states.split_off(count)).for_each(|(all, row)| all.extend_from_slice(row.bytes()));
        }
        for (&result, bytes) in node.results[count..].iter().zip(outputs) {
            let ty = self.graph.ty(result);
            states.push(Tensor::new(ty.dtype, resolve(&ty.shape, self.sizes)?, bytes.into())?);
        }
        Ok(states)
    }

    fn timing(&self, node: &Node, start: Instant) -> Timing {
        let time = start.elapsed();
        let (operands, results) = (self.tensors(&node.operands), self.tensors(&node.results));
        let depth = match node.op {
            Op::MatMul(_) => operands[0].shape().last().copied(),
            Op::Conv { .. } => Some(operands[1].shape()[1..].iter().product()),
            _ => None,
        };
        let flops = depth.map_or(0, |depth| 2 * depth * results[0].len()) as u64;
        let bytes = operands.iter().chain(&results).map(|tensor| tensor.bytes().len() as u64).sum();
        Timing {
            kernel: node.op.name(),
            origin: node.origin.clone(),
            time,
            flops,
            bytes,
            registers: None,
            spills: None,
        }
    }
}
