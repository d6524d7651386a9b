//! Rounds weights to integers, with a search for the scale of each group.
//!
//! ```text
//! for each trial of what the extreme weight becomes:
//!     levels = clamp(round(weights * multiplier));  scale = least squares fit of the levels to the weights
//! keep the scale with the least error, round it to its dtype, and take the nearest levels for it
//! ```
//!
//! Errors count by the size of the weight and, after calibration, by the size of the activations that it meets.

use std::fmt;

use half::f16;
use itertools::{Itertools, izip};
use vitric_ir::{DType, Result, Tensor, ensure};

use crate::calibrate::relative_squares;
use crate::layers::{Kind, Layer};
use crate::smoothing::Multipliers;
use crate::strided::{Strided, tensor_of};
use crate::{Activations, BLOCK, Settings};

/// What is added to a weight of 4 bits, so that it is not negative.
pub const NIBBLE_ZERO: i32 = 8;

/// Without VNNI, x86 adds two products of bytes in an `i16`. That is exact if two neighbours add up to at most this.
const GREATEST_PAIR: f32 = 128.0;
/// How many scales are tried for each group.
const TRIALS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub four_bits: bool,
    /// How many neighbours in a row share a scale, unless all do.
    pub group: Option<usize>,
    /// Whether each pair of levels keeps its sum within [`GREATEST_PAIR`].
    pub paired: bool,
}

impl Format {
    /// For the weights that these layers share. Tables and filters lose too much in 4 bits.
    pub fn of(users: &[&Layer], settings: &Settings) -> Self {
        let is_linear = users.iter().all(|layer| layer.kind == Kind::Linear);
        let group = settings.group.or(settings.four_bits.then_some(BLOCK));
        let has_rows = users.iter().all(|layer| layer.kind != Kind::Convolution);
        let group = group.filter(|&group| has_rows && users[0].weights.row_length().is_multiple_of(group));
        // In other layers, no kernel would take neighbours together.
        let is_multiplied = users.iter().any(|layer| layer.kind != Kind::Embedding);
        let has_pairs =
            is_multiplied && users[0].weights.axes.last().is_some_and(|&(channels, _)| channels.is_multiple_of(2));
        let paired = settings.activations == Activations::Static && group.is_none() && has_pairs;
        Self { four_bits: settings.four_bits && is_linear && group.is_some(), group, paired }
    }

    /// The least and the greatest level.
    pub fn levels(self) -> [f32; 2] {
        if self.four_bits { [-8.0, 7.0] } else { [-127.0, 127.0] }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.four_bits { "int4" } else { "int8" })?;
        self.group.map_or(Ok(()), |group| write!(f, " in groups of {group}"))
    }
}

pub struct Quantised {
    pub format: Format,
    /// `i8` in the shape of the weights, or `u8` with two weights in each.
    pub levels: Tensor,
    /// `[rows, groups]`.
    pub scales: Tensor,
    /// For each column: what its activations must be multiplied by, if the layer has been [smoothed](crate::smoothing).
    pub multipliers: Option<Tensor>,
    /// Relative to the weights.
    pub error: f64,
}

/// To nearest even, in a way that every processor has vectors for.
#[inline]
fn level(steps: f32, [least, greatest]: [f32; 2]) -> f32 {
    const LOSES_FRACTIONS: f32 = 1.5 * (1 << 23) as f32;
    let bounded = if steps < least {
        least
    } else if steps > greatest {
        greatest
    } else {
        steps
    };
    (bounded + LOSES_FRACTIONS) - LOSES_FRACTIONS
}

/// The nearest levels of two neighbours whose sum is within [`GREATEST_PAIR`].
#[inline]
fn paired_levels([first, second]: [f32; 2], [least, greatest]: [f32; 2]) -> [f32; 2] {
    let excess = (first + second) - (first + second).clamp(-GREATEST_PAIR, GREATEST_PAIR);
    let first = level(first - excess / 2.0, [least, greatest]);
    [first, level(level(second, [-GREATEST_PAIR - first, GREATEST_PAIR - first]), [least, greatest])]
}

/// As [`search`], for paired levels. A finer step has to clip more pairs, and the coarsest clips none.
fn search_paired(weights: &[f32], emphasis: &[f32], format: Format) -> f32 {
    let multipliers: [f32; TRIALS] =
        std::array::from_fn(|trial| GREATEST_PAIR / 2.0 * (trial as f32 / (TRIALS - 1) as f32).exp2());
    let mut errors = [0f32; TRIALS];
    for (pair, emphasis) in izip!(weights.as_chunks::<2>().0, emphasis.as_chunks::<2>().0) {
        for (error, multiplier) in errors.iter_mut().zip(multipliers) {
            let steps = [pair[0] * multiplier, pair[1] * multiplier];
            let levels = paired_levels(steps, format.levels());
            *error += emphasis[0] * (steps[0] - levels[0]).powi(2) + emphasis[1] * (steps[1] - levels[1]).powi(2);
        }
    }
    let trials = izip!(errors, multipliers).map(|(error, multiplier)| (error / multiplier.powi(2), multiplier.recip()));
    trials.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, scale)| scale)
}

/// The scale for a group whose extreme weight is 1. All trials go side by side, which the compiler turns into vectors.
fn search(weights: &[f32], emphasis: &[f32], format: Format) -> f32 {
    // In 4 bits the extreme goes to the end that has one more level, so the scale is negative.
    let multipliers: [f32; TRIALS] = std::array::from_fn(|trial| match format.four_bits {
        true => -(7.1 + 0.12 * trial as f32),
        false => 127.0 + 0.5 * trial as f32,
    });
    let (mut crossed, mut squared) = ([0f32; TRIALS], [0f32; TRIALS]);
    for (&weight, &emphasis) in weights.iter().zip(emphasis) {
        for trial in 0..TRIALS {
            let level = level(weight * multipliers[trial], format.levels());
            crossed[trial] += emphasis * level * weight;
            squared[trial] += emphasis * level * level;
        }
    }
    let scale = |trial: usize| crossed[trial] / squared[trial];
    // The fits of 8 bits differ by too little for the difference of two large sums to tell.
    let error = |trial: usize| match format.four_bits {
        true => -scale(trial) * crossed[trial],
        false => {
            let (scale, multiplier) = (scale(trial), multipliers[trial]);
            izip!(weights, emphasis)
                .map(|(&w, &e)| e * (w - scale * level(w * multiplier, format.levels())).powi(2))
                .sum()
        }
    };
    (0..TRIALS)
        .map(|trial| (error(trial), trial))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(0.0, |(_, best)| scale(best))
}

/// Some rows, quantised.
#[derive(Default)]
struct Part {
    levels: Vec<u8>,
    scales: Vec<f32>,
    /// The sums of the squares of the errors, and of the weights.
    squares: [f64; 2],
}

fn read_smoothed(weights: &Strided, factors: &[f32], number: usize, row: &mut Vec<f32>) {
    weights.read_row(number, row);
    row.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor);
}

struct Job<'a> {
    weights: &'a Strided<'a>,
    factors: Vec<f32>,
    format: Format,
    importance: Vec<f32>,
    scale_dtype: DType,
}

impl Job<'_> {
    fn scale(&self, group: &[f32], importance: &[f32], typical: f32, room: &mut [Vec<f32>; 2]) -> f32 {
        let extreme =
            group.iter().fold(0f32, |extreme, &weight| if weight.abs() > extreme.abs() { weight } else { extreme });
        if !extreme.is_normal() {
            // Whatever multiplies zeros will do, but an integer target wants a scale like the others.
            return if self.format.group.is_some() { 0.0 } else { f32::EPSILON };
        }
        let extreme = if self.format.four_bits { extreme } else { extreme.abs() };
        let [relative, emphasis] = room;
        relative.splice(.., group.iter().map(|weight| weight / extreme));
        emphasis
            .splice(.., izip!(group, importance).map(|(weight, it)| it * (1.0 + (weight / typical).powi(2)).sqrt()));
        let search = if self.format.paired { search_paired } else { search };
        let scale = search(relative, emphasis, self.format) * extreme;
        if self.scale_dtype == DType::F16 { f16::from_f32(scale).to_f32() } else { scale }
    }

    fn rows(&self, rows: std::ops::Range<usize>) -> Part {
        let (mut part, mut row, mut room) = (Part::default(), Vec::new(), Default::default());
        let (mut levels, bounds) = (Vec::new(), self.format.levels());
        let length = self.format.group.unwrap_or(self.weights.row_length());
        for number in rows {
            read_smoothed(self.weights, &self.factors, number, &mut row);
            let squares: f64 = row.iter().map(|&weight| f64::from(weight).powi(2)).sum();
            let typical = (squares / row.len() as f64).sqrt() as f32;
            part.squares[1] += squares;
            levels.clear();
            for (group, importance) in row.chunks(length).zip(self.importance.chunks(length)) {
                let scale = self.scale(group, importance, typical.max(f32::MIN_POSITIVE), &mut room);
                part.scales.push(scale);
                let first = levels.len();
                let steps = group.iter().map(|weight| if scale == 0.0 { 0.0 } else { weight / scale });
                match self.format.paired {
                    true => levels.extend(steps.tuples().flat_map(|(a, b)| paired_levels([a, b], bounds))),
                    false => levels.extend(steps.map(|steps| level(steps, bounds))),
                }
                let errors = izip!(group, &levels[first..]).map(|(weight, level)| weight - level * scale);
                part.squares[0] += errors.map(|error| f64::from(error).powi(2)).sum::<f64>();
            }
            let nibble = |level: f32| (level as i32 + NIBBLE_ZERO) as u8;
            match self.format.four_bits {
                true => part.levels.extend(levels.chunks(2).map(|pair| nibble(pair[0]) | nibble(pair[1]) << 4)),
                false => part.levels.extend(levels.iter().map(|&level| level as i8 as u8)),
            }
        }
        part
    }
}

/// Half precision for groups, unless their scales would be near its limits.
fn scale_dtype(weights: &Strided, factors: &[f32], format: Format) -> Result<DType> {
    let (mut row, mut greatest) = (Vec::new(), 0f32);
    for number in 0..weights.rows() {
        read_smoothed(weights, factors, number, &mut row);
        ensure!(row.iter().all(|x| x.is_finite()), Argument, "its weights have NaN or an infinity; leave it out");
        greatest = row.iter().fold(greatest, |greatest, weight| greatest.max(weight.abs()));
    }
    let fits = (5e-4..3e4).contains(&(greatest / format.levels()[1]));
    Ok(if format.group.is_some() && fits { DType::F16 } else { DType::F32 })
}

/// `importance` has the sum of the squares of what each column has met.
pub fn quantise(
    weights: &Strided,
    format: Format,
    importance: Option<&[f32]>,
    multipliers: Option<Multipliers>,
) -> Result<Quantised> {
    let (rows, length) = (weights.rows(), weights.row_length());
    let factors = multipliers.as_ref().map_or(vec![1.0; length], |all| all.iter().map(|it| it.recip()).collect());
    let importance = importance.map_or(vec![1.0; length], relative_squares);
    let importance = izip!(importance, &factors).map(|(importance, factor)| importance / (factor * factor)).collect();
    let scale_dtype = scale_dtype(weights, &factors, format)?;
    let job = &Job { weights, factors, format, importance, scale_dtype };
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get()).min(rows);
    let parts = std::thread::scope(|scope| {
        let start =
            |thread: usize| scope.spawn(move || job.rows(rows * thread / threads..rows * (thread + 1) / threads));
        let running = (0..threads).map(start).collect_vec();
        running.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect_vec()
    });
    let (dtype, shape) =
        if format.four_bits { (DType::U8, vec![rows, length / 2]) } else { (DType::I8, weights.shape()) };
    let scales = parts.iter().flat_map(|part| &part.scales).collect_vec();
    let squares = [0, 1].map(|which| parts.iter().map(|part| part.squares[which]).sum());
    Ok(Quantised {
        format,
        levels: Tensor::filled(dtype, shape, |bytes| {
            bytes.iter_mut().zip(parts.iter().flat_map(|part| &part.levels)).for_each(|(byte, level)| *byte = *level);
        }),
        scales: Tensor::from_fn(job.scale_dtype, vec![rows, scales.len() / rows], |at| (*scales[at]).into()),
        multipliers: multipliers.map(|all| tensor_of(vec![length], &all)),
        error: crate::errors::relative(squares),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paired_levels_fit_an_i16_and_are_the_nearest_where_those_fit() {
        let bounds = [-127.0, 127.0];
        let steps = (-520..=520).map(|quarters| quarters as f32 / 4.0);
        for pair in steps.clone().cartesian_product(steps).map(<[f32; 2]>::from) {
            let (levels, nearest) = (paired_levels(pair, bounds), pair.map(|steps| level(steps, bounds)));
            assert!((levels[0] + levels[1]).abs() <= GREATEST_PAIR, "{pair:?}");
            assert!(levels.iter().all(|level| level.fract() == 0.0 && level.abs() <= 127.0), "{pair:?}");
            assert!(levels == nearest || (pair[0] + pair[1]).abs() >= GREATEST_PAIR, "{pair:?}");
        }
    }
}
