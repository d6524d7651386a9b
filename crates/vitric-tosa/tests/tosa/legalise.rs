use std::sync::Arc;

use itertools::Itertools;
use vitric_conform::{Case, Data, operator_cases, random_case};
use vitric_ir::{Binary, Builder, DType, Graph, Node, Op, Result, Rounding, Type, Value};
use vitric_tosa::{Output, Target, TosaForm, TosaLevel};

/// The graph as it is read back, and the warnings.
fn legalised(graph: &Graph, state_as_io: bool) -> Result<(Graph, Vec<String>)> {
    let (mut bytes, form, level) = (Vec::new(), TosaForm::Flatbuffer, TosaLevel::EightK);
    let warnings = vitric_tosa::write(
        graph,
        &[],
        state_as_io,
        Output { form, level, target: &Target::default(), writer: &mut bytes },
    )?;
    Ok((vitric_tosa::read(bytes.into(), form, level)?.graph, warnings))
}

/// Puts casts around a graph, so that it takes and gives the dtypes of the one it was made from.
fn widened(mut graph: Graph, original: &Graph) -> Graph {
    let cast = |from, to, dtype| Node {
        op: Op::Cast(dtype, Rounding::Truncate),
        operands: vec![from],
        results: vec![to],
        regions: Vec::new(),
        origin: Arc::default(),
    };
    let outer = |types: &mut Vec<Type>, like: Value| {
        types.push(original.ty(like).clone());
        Value(types.len() as u32 - 1)
    };
    for (parameter, &like) in graph.main.parameters.iter_mut().zip_eq(&original.main.parameters) {
        let inner = std::mem::replace(parameter, outer(&mut graph.types, like));
        graph.main.nodes.insert(0, cast(*parameter, inner, graph.types[inner.index()].dtype));
    }
    for (result, &like) in graph.main.results.iter_mut().zip_eq(&original.main.results) {
        let inner = std::mem::replace(result, outer(&mut graph.types, like));
        graph.main.nodes.push(cast(inner, *result, original.ty(like).dtype));
    }
    graph
}

fn is_small(graph: &Graph) -> bool {
    graph.types.iter().all(|ty| ty.elements().known().is_some_and(|elements| elements <= 40_000))
}

/// A case must agree unless it is refused, or is warned of something that its data can bring about. A call that fails
/// in the original is unpredictable in TOSA, so nothing is asked of it.
fn check(cases: impl IntoIterator<Item = Case>, least: usize) {
    let outcome = |case: Case| {
        let (graph, warnings) = legalised(&case.graph, false).ok().filter(|(graph, _)| is_small(graph))?;
        let harmless = |text: &String| case.data != Data::Extreme && text.contains("i32") || text.starts_with("u8");
        let compile = |original: &Graph| vitric_reference::compile(widened(graph.clone(), original));
        warnings.iter().all(harmless).then(|| case.check(&compile).map_err(|fault| format!("{}: {fault}", case.name)))
    };
    let outcomes = cases.into_iter().filter(|case| is_small(&case.graph)).filter_map(outcome).collect_vec();
    let faults = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    assert_eq!(faults.filter(|fault| !fault.contains("expected Err")).join("\n"), "");
    assert!(outcomes.len() >= least, "only {} cases were compared", outcomes.len());
}

#[test]
fn operators_keep_their_results() {
    check(operator_cases(), 140);
}

#[test]
fn random_graphs_keep_their_results() {
    check((0..120).map(random_case), 60);
}

fn of_inputs(dtype: DType, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(dtype, vec![4.into()])).unwrap();
    let y = build(&mut b, x).unwrap();
    b.output("y", y);
    b.finish()
}

#[test]
fn only_what_cannot_be_proved_is_warned_of() {
    let power = |factors: usize| {
        let graph = of_inputs(DType::I8, |b, x| {
            let wide = b.cast(x, DType::I64)?;
            let product = (1..factors).try_fold(wide, |product, _| b.op(Binary::Mul, &[product, wide]))?;
            b.cast(product, DType::F32)
        });
        legalised(&graph, false).unwrap().1
    };
    assert_eq!(power(4), [""; 0]);
    assert!(power(5)[0].starts_with("a value must stay within i32"));
}

#[test]
fn state_that_no_variable_can_hold_is_passed_in_and_out() {
    let graph = of_inputs(DType::I32, |b, x| {
        let state = b.variable("last", vitric_ir::Tensor::filled(DType::I32, vec![4], |_| ()));
        let last = b.op(Op::VariableRead(state), &[])?;
        b.effect(Op::VariableWrite(state), &[x]).map(|()| last)
    });
    assert!(legalised(&graph, false).unwrap_err().to_string().contains("a variable of i32"));
    let graph = legalised(&graph, true).unwrap().0;
    assert_eq!(graph.outputs.iter().map(|output| &output.name).collect_vec(), ["y", "last.next"]);
    assert!(graph.main.results.iter().rev().eq(&graph.main.parameters));
}
