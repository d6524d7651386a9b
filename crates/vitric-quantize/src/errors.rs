//! Measures, on the calibration inputs, what each layer and each output has lost.

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Binary, Builder, Combine, DType, Graph, Result, Tensor, Value};

use crate::Runner;
use crate::rewrite::{Recipe, Rounded};
use crate::strided::Key;

#[derive(Default)]
pub struct Measured {
    /// The error that the layers with these weights make by themselves, given exact operands.
    pub by_weights: HashMap<Key, f64>,
    pub outputs: Vec<(String, f64)>,
}

/// From the sums of the squares of the errors, and of the right values.
pub fn relative([errors, values]: [f64; 2]) -> f64 {
    if errors == 0.0 { 0.0 } else { (errors / values).sqrt() }
}

/// Makes those two sums the next outputs of the graph.
fn report(b: &mut Builder, exact: Value, rounded: Value) -> Result<()> {
    let [exact, rounded] = [b.cast(exact, DType::F32)?, b.cast(rounded, DType::F32)?];
    for values in [b.map(Binary::Sub, &[rounded, exact])?, exact] {
        let squares = b.map(Binary::Mul, &[values, values])?;
        let sum = b.reduce(Combine::Sum, squares, &(0..b.rank(squares)).collect_vec())?;
        b.output(format!("squares{}", b.graph().outputs.len()).as_str(), sum);
    }
    Ok(())
}

fn add_squares(sums: &mut [f64; 2], exact: &Tensor, rounded: &Tensor) {
    if exact.shape() != rounded.shape() {
        sums[0] = f64::INFINITY;
    }
    for (exact, rounded) in exact.iter().zip(rounded.iter()).map(|(a, b)| (a.float(), b.float())) {
        sums[0] += if exact == rounded { 0.0 } else { (exact - rounded).powi(2) };
        sums[1] += if exact.is_finite() { exact.powi(2) } else { 0.0 };
    }
}

pub fn measure(graph: &Graph, quantised: &Graph, recipe: &Recipe, runner: &dyn Runner) -> Result<Measured> {
    // The float graph, with each layer computed a second time beside it.
    let (mut keys, mut done) = (Vec::new(), Rounded::new());
    let probe = graph.rewrite(&mut |rewriter, node| {
        let layer = node.results.first().and_then(|result| recipe.layers.get(result));
        let Some((layer, _)) = layer.filter(|(layer, _)| layer.is_in_main) else { return Ok(None) };
        let exact = rewriter.new.op(node.op.clone(), &rewriter.operands(node))?;
        let rounded = recipe.result(rewriter, &mut done, node)?;
        keys.push(layer.weights.key());
        report(&mut rewriter.new, exact, rounded).map(|()| Some(vec![exact]))
    })?;
    let mut layers: HashMap<Key, [f64; 2]> = HashMap::new();
    let mut expected = std::collections::VecDeque::new();
    runner.run(probe, &mut |mut tensors| {
        expected.push_back(tensors.split_off(2 * keys.len()));
        for (key, pair) in keys.iter().zip(tensors.chunks(2)) {
            layers
                .entry(key.clone())
                .or_default()
                .iter_mut()
                .zip(pair)
                .for_each(|(sum, own)| *sum += own.get(0).float());
        }
        Ok(())
    })?;
    let mut outputs = vec![[0.0; 2]; graph.outputs.len()];
    runner.run(quantised.clone(), &mut |tensors| {
        for (sums, exact, rounded) in itertools::izip!(&mut outputs, expected.pop_front().unwrap_or_default(), tensors)
        {
            add_squares(sums, &exact, &rounded);
        }
        Ok(())
    })?;
    let named = graph.outputs.iter().zip(outputs).filter(|(output, _)| output.updates.is_none());
    Ok(Measured {
        by_weights: layers.into_iter().map(|(key, sums)| (key, relative(sums))).collect(),
        outputs: named.map(|(output, sums)| (output.name.clone(), relative(sums))).collect(),
    })
}
