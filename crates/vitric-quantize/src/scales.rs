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

use crate::layers::{Kind, Layer};
use crate::strided::Strided;
use crate::{BLOCK, Settings};

/// What is added to a weight of 4 bits, so that it is not negative.
pub const NIBBLE_ZERO: i32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub four_bits: bool,
    /// How many neighbours in a row share a scale, unless all do.
    pub group: Option<usize>,
}

impl Format {
    /// For the weights that these layers share. Tables and filters lose too much in 4 bits.
    pub fn of(users: &[&Layer], settings: &Settings) -> Self {
        let is_linear = users.iter().all(|layer| layer.kind == Kind::Linear);
        let group = settings.group.or(settings.four_bits.then_some(BLOCK));
        let has_rows = users.iter().all(|layer| layer.kind != Kind::Convolution);
        let group = group.filter(|&group| has_rows && users[0].weights.row_length().is_multiple_of(group));
        Self { four_bits: settings.four_bits && is_linear && group.is_some(), group }
    }

    /// The least and the greatest level.
    fn levels(self) -> [f32; 2] {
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

/// The scale for a group whose extreme weight is 1. All trials go side by side, which the compiler turns into vectors.
fn search(weights: &[f32], emphasis: &[f32], format: Format) -> f32 {
    const TRIALS: usize = 16;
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

struct Job<'a> {
    weights: &'a Strided<'a>,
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
        let scale = search(relative, emphasis, self.format) * extreme;
        if self.scale_dtype == DType::F16 { f16::from_f32(scale).to_f32() } else { scale }
    }

    fn rows(&self, rows: std::ops::Range<usize>) -> Part {
        let (mut part, mut row, mut room) = (Part::default(), Vec::new(), Default::default());
        let length = self.format.group.unwrap_or(self.weights.row_length());
        for number in rows {
            self.weights.read_row(number, &mut row);
            let squares: f64 = row.iter().map(|&weight| f64::from(weight).powi(2)).sum();
            let typical = (squares / row.len() as f64).sqrt() as f32;
            part.squares[1] += squares;
            for (group, importance) in row.chunks_mut(length).zip(self.importance.chunks(length)) {
                let scale = self.scale(group, importance, typical.max(f32::MIN_POSITIVE), &mut room);
                part.scales.push(scale);
                for weight in group {
                    let level = if scale == 0.0 { 0.0 } else { level(*weight / scale, self.format.levels()) };
                    part.squares[0] += f64::from(*weight - level * scale).powi(2);
                    *weight = level;
                }
            }
            let nibble = |level: f32| (level as i32 + NIBBLE_ZERO) as u8;
            match self.format.four_bits {
                true => part.levels.extend(row.chunks(2).map(|pair| nibble(pair[0]) | nibble(pair[1]) << 4)),
                false => part.levels.extend(row.iter().map(|&level| level as i8 as u8)),
            }
        }
        part
    }
}

/// Half precision for groups, unless their scales would be near its limits.
fn scale_dtype(weights: &Strided, format: Format) -> Result<DType> {
    let (mut row, mut greatest) = (Vec::new(), 0f32);
    for number in 0..weights.rows() {
        weights.read_row(number, &mut row);
        ensure!(row.iter().all(|x| x.is_finite()), Argument, "its weights have NaN or an infinity; leave it out");
        greatest = row.iter().fold(greatest, |greatest, weight| greatest.max(weight.abs()));
    }
    let fits = (5e-4..3e4).contains(&(greatest / format.levels()[1]));
    Ok(if format.group.is_some() && fits { DType::F16 } else { DType::F32 })
}

/// How much each column counts. None counts for nothing, since the calibration inputs may just have missed it.
fn relative_importance(squares: Option<&[f32]>, columns: usize) -> Vec<f32> {
    const FLOOR: f32 = 0.01;
    let mean = squares.map(|squares| squares.iter().sum::<f32>() / columns as f32).filter(|mean| mean.is_normal());
    match squares.zip(mean) {
        Some((squares, mean)) => squares.iter().map(|square| square / mean + FLOOR).collect(),
        None => vec![1.0; columns],
    }
}

pub fn quantise(weights: &Strided, format: Format, importance: Option<&[f32]>) -> Result<Quantised> {
    let (rows, length) = (weights.rows(), weights.row_length());
    let importance = relative_importance(importance, length);
    let job = &Job { weights, format, importance, scale_dtype: scale_dtype(weights, format)? };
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
        error: crate::errors::relative(squares),
    })
}
