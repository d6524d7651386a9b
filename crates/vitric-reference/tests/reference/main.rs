//! The interpreter against results that were worked out on paper, and the expansions against the interpreter.

mod control;
mod expansions;
mod operators;

use vitric_ir::{Builder, DType, Executor, Graph, Op, Origin, Result, Rules, Scalar, Tensor, Transfer};

fn tensor<T: Into<Scalar> + Copy>(dtype: DType, shape: &[usize], values: &[T]) -> Tensor {
    assert_eq!(shape.iter().product::<usize>(), values.len());
    Tensor::from_fn(dtype, shape.to_vec(), |position| values[position].into())
}

fn ints(shape: &[usize], values: &[i32]) -> Tensor {
    tensor(DType::I32, shape, values)
}

/// A graph of one node, whose operands are constants.
fn single(rules: Rules, op: Op, operands: &[Tensor]) -> Graph {
    let mut b = Builder::new();
    b.origin = Origin { rules, ..Origin::default() }.into();
    let operands: Vec<_> = operands.iter().map(|operand| b.constant(operand.clone())).collect();
    let result = b.op(op, &operands).unwrap();
    b.output("y", result);
    b.finish()
}

fn instance(graph: &Graph) -> Box<dyn Executor> {
    vitric_reference::compile(graph.clone()).unwrap().instantiate().unwrap()
}

/// Runs once, and gives the first output.
fn call(graph: &Graph, executor: &mut dyn Executor, inputs: &[Tensor]) -> Result<Tensor> {
    for (index, input) in inputs.iter().enumerate() {
        executor.input(index, input.bytes().len())?.copy_from_slice(input.bytes());
    }
    let mut sizes = vec![0; graph.symbols.len()];
    executor.run(&mut sizes, Transfer::Host)?;
    let ty = graph.ty(graph.main.results[0]);
    let shape = ty.shape.iter().map(|size| size.evaluate(&sizes) as usize).collect();
    Ok(Tensor::filled(ty.dtype, shape, |bytes| bytes.copy_from_slice(executor.output(0, bytes.len()))))
}

fn run(graph: &Graph) -> Result<Tensor> {
    call(graph, &mut *instance(graph), &[])
}
