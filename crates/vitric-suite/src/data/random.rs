//! Pseudo-random data.
//!
//! Arm's library draws with C++'s Mersenne Twisters, through the distributions of libstdc++. The standard leaves their
//! algorithms open, so each step here, and each rounding, is there to give the same numbers.

use rand_mt::{Mt, Mt64};
use vitric_ir::{DType, Result, Scalar, Tensor, ensure, error};

use super::{Blank, Recipe};

const WORDS: f64 = 18_446_744_073_709_551_616.0;

/// A source of random words.
pub trait Twister {
    const BITS: u32;

    fn word(&mut self) -> u64;

    /// From 0 up to, but not including, 1.
    fn fraction(&mut self) -> f64 {
        let bits = if Self::BITS == 64 { self.word() } else { self.word() | self.word() << 32 };
        (bits as f64 / WORDS).min(1f64.next_down())
    }

    /// From 0 to `most`, all equally likely.
    #[inline]
    fn up_to(&mut self, most: u64) -> u64 {
        let greatest = u64::MAX >> (64 - Self::BITS);
        if most >= greatest {
            return if most == greatest { self.word() } else { self.beyond_a_word(most) };
        }
        // The high half of a product. A few low halves would make it uneven, and are drawn again.
        let count = most + 1;
        loop {
            let product = u128::from(self.word()) * u128::from(count);
            let low = product as u64 & greatest;
            if low >= count || low >= (count.wrapping_neg() & greatest) % count {
                return (product >> Self::BITS) as u64;
            }
        }
    }

    #[cold]
    fn beyond_a_word(&mut self, most: u64) -> u64 {
        loop {
            let value = self.up_to(most >> 32) << 32 | self.word();
            if value <= most {
                return value;
            }
        }
    }

    fn between(&mut self, least: i64, greatest: i64) -> i64 {
        least.wrapping_add_unsigned(self.up_to(greatest.abs_diff(least)))
    }
}

impl Twister for Mt {
    const BITS: u32 = 32;

    fn word(&mut self) -> u64 {
        self.next_u32().into()
    }
}

impl Twister for Mt64 {
    const BITS: u32 = 64;

    #[inline]
    fn word(&mut self) -> u64 {
        self.next_u64()
    }
}

pub fn make(recipe: &Recipe, blank: Blank, seed: u64, range: &Option<[String; 2]>, round: bool) -> Result<Tensor> {
    let number = |text: &String| text.parse::<f64>().map_err(|_| error!(File, "`{text}` is no end of a range"));
    let range = range.as_ref().map(|[low, high]| Result::<_>::Ok((number(low)?, number(high)?))).transpose()?;
    let mut rng = Mt64::new(seed);
    // So that a comparison meets equal operands, every fourth element of both is 0.
    let compares = matches!(&*recipe.op, "EQUAL" | "GREATER" | "GREATER_EQUAL");
    let kept = |position: usize| !compares || !position.is_multiple_of(4);
    if blank.dtype.is_float() {
        let (low, high) = range.map_or((f32::MIN / 2.0, f32::MAX / 2.0), |(low, high)| (low as f32, high as f32));
        let (spread, dtype) = (Spread::new(low, high), blank.dtype);
        let stored = if dtype == DType::F16 { dtype } else { DType::F32 };
        let whole = |value: f32| Scalar::from(value).to(stored).float().round() as f32;
        return Ok(blank.floats(|position| match spread.draw(&mut rng) {
            _ if !kept(position) => 0.0,
            value if round => whole(value),
            value => value,
        }));
    }
    let (least, greatest) = recipe.integers(blank.dtype);
    let inside = |end: f64| (end as i64).clamp(least, greatest);
    let (low, high) = range.map_or((least, greatest), |(low, high)| (inside(low.min(high)), inside(low.max(high))));
    if recipe.op == "SCATTER" && recipe.input_pos == 1 {
        return distinct(blank, rng, low, high);
    }
    Ok(blank.bits(|position| rng.between(low, high) as u64 * u64::from(kept(position))))
}

/// Rows in which no index is repeated.
fn distinct(blank: Blank, mut rng: Mt64, low: i64, high: i64) -> Result<Tensor> {
    const MOST: i64 = 1 << 24;
    let width = blank.shape.last().copied().unwrap_or(1);
    let possible = low == 0 && high < MOST && width as i64 <= high + 1;
    ensure!(possible, File, "{width} different indices cannot be drawn from {low} to {high}");
    let mut row = Vec::new();
    Ok(blank.bits(|position| {
        if position % width == 0 {
            row = (0..=high as u64).collect();
            (0..row.len()).for_each(|place| row.swap(place, rng.between(low, high) as usize));
        }
        row[position % width]
    }))
}

/// A narrow range is drawn from evenly. A wide one would then give only huge numbers, so it is cut into six pieces
/// that are equally likely, at 1 and at 1000 from its middle.
enum Spread {
    Even { low: f64, width: f64 },
    Pieces { starts: [f64; 6], shares: [f64; 6], densities: [f64; 6] },
}

impl Spread {
    fn new(low: f32, high: f32) -> Self {
        if (high - low).abs() < 4000.0 {
            return Self::Even { low: low.into(), width: f64::from(high) - f64::from(low) };
        }
        let middle = high / 2.0 + low / 2.0;
        let cuts = [low, middle - 1000.0, middle - 1.0, middle, middle + 1.0, middle + 1000.0, high];
        let share = 1.0 / 6.0;
        Self::Pieces {
            starts: std::array::from_fn(|piece| cuts[piece].into()),
            shares: std::array::from_fn(|piece| (0..piece).fold(0.0, |sum, _| sum + share)),
            densities: std::array::from_fn(|piece| share / f64::from(cuts[piece + 1] - cuts[piece])),
        }
    }

    #[inline]
    fn draw(&self, rng: &mut Mt64) -> f32 {
        match self {
            Self::Even { low, width } => (rng.fraction() * width + low) as f32,
            Self::Pieces { starts, shares, densities } => {
                let fraction = rng.fraction();
                let piece = shares[1..].iter().filter(|&&share| share < fraction).count();
                (starts[piece] + (fraction - shares[piece]) / densities[piece]) as f32
            }
        }
    }
}
