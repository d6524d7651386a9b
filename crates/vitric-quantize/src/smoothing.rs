//! Evens out the channels of a linear layer before it is rounded, as SmoothQuant and AWQ do.
//!
//! `(x / s) · (s * w)` is the same product for any factors `s`. One large channel of `x` coarsens the steps of its whole
//! block, and magnifies the errors of the weights that it meets, so it hands some of its size to those weights.
//!
//! ```text
//! for each operand of linear layers, and each trial of the strength:
//!     s = (size of each channel of x / size of its column of weights) ^ strength
//!     estimate the errors of rounding both sides
//! keep the factors with the least error, if they gain enough to be worth a multiplication
//! ```

use std::collections::HashMap;

use half::bf16;
use itertools::{Itertools, izip};
use vitric_ir::{Composite, Graph, Op, Value};

use crate::calibrate::{Statistics, relative_squares};
use crate::layers::{Kind, Layer};
use crate::scales::Format;
use crate::strided::{Key, Producers, producers};
use crate::{Activations, BLOCK};

const STRENGTHS: [f32; 3] = [0.25, 0.375, 0.5];
/// The share of the squared error that may be left.
const WORTHWHILE: f32 = 0.9;
/// No factor is greater, so that activations of `f16` stay far from its least numbers.
const GREATEST_FACTOR: f32 = 128.0;
/// How many rows of a layer stand for all of them.
const SAMPLED_ROWS: usize = 128;

/// What multiplies each channel of the activations: `1 / s`. It is at most 1, so it makes nothing overflow, and every
/// float dtype holds it exactly.
pub type Multipliers = Vec<f32>;

/// What the estimate needs of one layer.
struct Sample {
    format: Format,
    rows: Vec<Vec<f32>>,
    /// The mean square of each column.
    columns: Vec<f32>,
}

impl Sample {
    fn of(layer: &Layer, format: Format) -> Self {
        let weights = &layer.weights;
        let (mut row, mut rows, mut columns) = (Vec::new(), Vec::new(), vec![0.0; weights.row_length()]);
        for number in 0..weights.rows() {
            weights.read_row(number, &mut row);
            columns.iter_mut().zip(&row).for_each(|(mean, weight)| *mean += weight * weight / weights.rows() as f32);
            if number.is_multiple_of(weights.rows().div_ceil(SAMPLED_ROWS)) {
                rows.push(row.clone());
            }
        }
        Self { format, rows, columns }
    }

    /// The squared error of the result, relative to its size, if `channels` has the mean squares of the activations.
    ///
    /// A group's rounding errors go with the square of its step, and each counts by the other operand's square.
    fn error(&self, channels: &[f32], multipliers: &[f32], activations: Activations) -> f32 {
        let size: f32 = izip!(channels, &self.columns).map(|(channel, column)| channel * column).sum();
        let channels = izip!(channels, multipliers).map(|(channel, it)| channel * it * it).collect_vec();
        let group = self.format.group.unwrap_or(channels.len());
        let of_row = |row: &Vec<f32>| -> f32 {
            let of_group = |(weights, multipliers, channels): (&[f32], &[f32], &[f32])| {
                let extreme = izip!(weights, multipliers).map(|(weight, it)| weight.abs() / it).fold(0.0, f32::max);
                (extreme / self.format.levels()[0]).powi(2) * channels.iter().sum::<f32>()
            };
            izip!(row.chunks(group), multipliers.chunks(group), channels.chunks(group)).map(of_group).sum()
        };
        let mut error = self.rows.iter().map(of_row).sum::<f32>() / self.rows.len() as f32;
        if activations == Activations::Dynamic {
            for (channels, multipliers, columns) in
                izip!(channels.chunks(BLOCK), multipliers.chunks(BLOCK), self.columns.chunks(BLOCK))
            {
                // This is near a block's greatest square, whether its channels are alike or one of them stands out.
                let greatest = channels.iter().map(|channel| channel * channel).sum::<f32>().sqrt();
                let met: f32 = izip!(columns, multipliers).map(|(column, it)| column / (it * it)).sum();
                error += greatest / f32::from(i8::MAX).powi(2) * met;
            }
        }
        error / size
    }
}

/// For the layers that read one operand. They all get the same, so that they can still run as one product.
fn search(samples: &[Sample], channels: &[f32], activations: Activations) -> Option<Multipliers> {
    let columns = samples.iter().map(|sample| relative_squares(&sample.columns));
    let columns = columns.reduce(|sums, own| izip!(sums, own).map(|(sum, own)| sum + own).collect())?;
    let ratios = izip!(channels, &columns).map(|(channel, column)| (channel / column).sqrt()).collect_vec();
    let least = ratios.iter().copied().fold(f32::INFINITY, f32::min);
    let multiplier = |ratio: f32, strength: f32| (least / ratio).powf(strength).max(GREATEST_FACTOR.recip());
    let trial =
        |strength| ratios.iter().map(|&ratio| bf16::from_f32(multiplier(ratio, strength)).to_f32()).collect_vec();
    let error =
        |multipliers: &[f32]| samples.iter().map(|it| it.error(channels, multipliers, activations)).sum::<f32>();
    let trials = STRENGTHS.map(trial).map(|multipliers| (error(&multipliers), multipliers));
    let (least_error, best) = trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    (least_error < WORTHWHILE * error(&vec![1.0; channels.len()])).then_some(best)
}

/// Whether the kernel that computes a value could multiply it too. After attention that would take another.
fn takes_a_factor(producers: &Producers, mut value: Value) -> bool {
    while let Some(view) = producers.get(&value).filter(|node| node.op.is_view() || matches!(node.op, Op::Cast(..))) {
        value = view.operands[0];
    }
    !producers.get(&value).is_some_and(|node| matches!(node.op, Op::Composite(Composite::Attention { .. })))
}

/// The multipliers for those weights of a calibrated graph that gain by them.
pub fn choose(
    graph: &Graph,
    layers: &[Layer],
    formats: &HashMap<Key, Format>,
    statistics: &Statistics,
    activations: Activations,
) -> HashMap<Key, Multipliers> {
    let producers = producers(graph);
    let suits = |layer: &&Layer| layer.kind == Kind::Linear && layer.is_in_main;
    // Weights that meet several operands have the statistics of the last.
    let by_operand =
        layers.iter().rev().filter(suits).unique_by(|it| it.weights.key()).into_group_map_by(|it| it.node.operands[0]);
    let mut chosen = HashMap::new();
    for (_, readers) in by_operand.into_iter().filter(|&(operand, _)| takes_a_factor(&producers, operand)) {
        let samples = readers.iter().map(|layer| Sample::of(layer, formats[&layer.weights.key()])).collect_vec();
        let channels = relative_squares(&statistics.importance[&readers[0].weights.key()]);
        if let Some(multipliers) = search(&samples, &channels, activations) {
            chosen.extend(readers.iter().map(|layer| (layer.weights.key(), multipliers.clone())));
        }
    }
    chosen
}
