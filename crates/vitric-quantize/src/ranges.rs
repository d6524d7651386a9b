//! The range of an activation: the one with the least squared error, over a histogram of its values.

const BINS: usize = 2048;
/// The steps between the least `i8` and the greatest.
const STEPS: f32 = 255.0;

/// What the `i8` of an activation stand for.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub scale: f32,
    pub zero_point: f32,
}

/// The values other than 0, which is exact in any range.
pub struct Histogram {
    low: f32,
    high: f32,
    counts: Vec<u64>,
}

impl Histogram {
    /// For values between these extremes, which must enclose 0.
    pub fn new([low, high]: [f32; 2]) -> Self {
        Self { low, high, counts: vec![0; BINS] }
    }

    pub fn add(&mut self, values: &[f32]) {
        let per_unit = BINS as f32 / (self.high - self.low);
        for value in values.iter().filter(|&&value| value != 0.0) {
            self.counts[(((value - self.low) * per_unit) as usize).min(BINS - 1)] += 1;
        }
    }

    /// That of clipping what lies outside, and of rounding the rest.
    fn error(&self, [low, high]: [f32; 2]) -> f64 {
        let rounding = f64::from((high - low) / STEPS).powi(2) / 12.0;
        let of_bin = |(bin, &count): (usize, &u64)| {
            let value = self.low + (bin as f32 + 0.5) * (self.high - self.low) / BINS as f32;
            count as f64 * (f64::from(value - value.clamp(low, high)).powi(2) + rounding)
        };
        self.counts.iter().enumerate().map(of_bin).sum()
    }

    /// Draws in each end in turn. Inputs that were not calibrated on reach further, so no end loses more than half.
    pub fn best_range(&self) -> Range {
        const TRIALS: u8 = 32;
        let extremes = [self.low, self.high];
        let mut ends = extremes;
        for side in [1, 0, 1] {
            let trials = (0..=TRIALS).map(|trial| {
                let mut tried = ends;
                tried[side] = extremes[side] * (1.0 - 0.5 * f32::from(trial) / f32::from(TRIALS));
                (self.error(tried), tried)
            });
            ends = trials.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(ends, |(_, best)| best);
        }
        let scale = Some((ends[1] - ends[0]) / STEPS).filter(|scale| scale.is_normal()).unwrap_or(1.0);
        Range { scale, zero_point: (f32::from(i8::MIN) - ends[0] / scale).round().min(i8::MAX.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_outlier_among_many_values_is_clipped_and_an_even_spread_is_not() {
        let even: Vec<f32> = (0..2_000_000).map(|at| (at % 1000) as f32 / 1000.0).collect();
        let range = |high: f32| {
            let mut histogram = Histogram::new([0.0, high]);
            histogram.add(&even);
            histogram.add(&[high]);
            histogram.best_range()
        };
        assert_eq!((range(1.0).scale, range(1.0).zero_point), (1.0 / 255.0, -128.0));
        assert!(range(2.0).scale < 1.4 / 255.0);
    }
}
