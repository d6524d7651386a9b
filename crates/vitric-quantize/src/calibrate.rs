//! Runs the float graph on the calibration inputs, and keeps statistics of its activations.

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{DType, Graph, Result, Tensor, Value, ensure};

use crate::Runner;
use crate::layers::{Kind, Layer};
use crate::points::Points;
use crate::ranges::{Histogram, Range};
use crate::strided::{Key, producers};

#[derive(Default)]
pub struct Statistics {
    /// For the weights of a linear layer: the sum of the squares of what each column has met.
    pub importance: HashMap<Key, Vec<f32>>,
    pub ranges: HashMap<Value, Range>,
}

/// Sums of squares over their mean. None is 0, since the calibration inputs may just have missed its channel.
pub fn relative_squares(squares: &[f32]) -> Vec<f32> {
    const FLOOR: f32 = 0.01;
    let mean = squares.iter().sum::<f32>() / squares.len() as f32;
    squares.iter().map(|square| if mean.is_normal() { square / mean + FLOOR } else { 1.0 }).collect()
}

/// The same graph, with these values of its main region as its outputs.
fn observing(graph: &Graph, values: &[Value]) -> Graph {
    let mut probe = graph.clone();
    probe.outputs = (0..values.len()).map(|number| format!("observed{number}").as_str().into()).collect();
    probe.main.results = values.to_vec();
    probe.remove_unused();
    probe
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    match tensor.dtype() {
        DType::F32 => bytemuck::pod_collect_to_vec(tensor.bytes()),
        _ => tensor.iter().map(|element| element.float() as f32).collect(),
    }
}

pub fn gather(graph: &Graph, layers: &[Layer], points: &Points, runner: &dyn Runner) -> Result<Statistics> {
    let linear = layers.iter().filter(|layer| layer.is_in_main && layer.kind == Kind::Linear).collect_vec();
    let observed =
        points.values.iter().copied().chain(linear.iter().map(|it| it.node.operands[0])).unique().collect_vec();
    let producers = producers(graph);
    let mut extremes = vec![[0f32; 2]; observed.len()];
    let mut squares: HashMap<Value, Vec<f32>> =
        linear.iter().map(|layer| (layer.node.operands[0], vec![0.0; layer.weights.row_length()])).collect();
    runner.run(observing(graph, &observed), &mut |tensors| {
        for (value, tensor, [low, high]) in itertools::izip!(&observed, &tensors, &mut extremes) {
            let elements = floats(tensor);
            let place = producers.get(value).map_or_else(|| "an input".into(), |node| node.origin.to_string());
            ensure!(
                elements.iter().all(|x| x.is_finite()),
                Argument,
                "{place} has NaN or an infinity, which no scale fits"
            );
            (*low, *high) = elements.iter().fold((*low, *high), |(low, high), &x| (low.min(x), high.max(x)));
            if let Some(squares) = squares.get_mut(value) {
                for row in elements.chunks(squares.len()) {
                    squares.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
                }
            }
        }
        Ok(())
    })?;
    let mut histograms = extremes[..points.values.len()].iter().map(|&extremes| Histogram::new(extremes)).collect_vec();
    if !histograms.is_empty() {
        runner.run(observing(graph, &points.values), &mut |tensors| {
            histograms.iter_mut().zip(&tensors).for_each(|(histogram, tensor)| histogram.add(&floats(tensor)));
            Ok(())
        })?;
    }
    Ok(Statistics {
        importance: linear
            .iter()
            .map(|layer| (layer.weights.key(), squares[&layer.node.operands[0]].clone()))
            .collect(),
        ranges: points.values.iter().copied().zip(histograms.iter().map(Histogram::best_range)).collect(),
    })
}
