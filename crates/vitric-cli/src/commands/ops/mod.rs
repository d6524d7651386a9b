//! `vitric ops`.

mod bench;
mod cases;
mod test;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use vitric::{DType, Error, ErrorKind, Result};
use vitric_selftest::ops::{self, Case, DTYPES, Test};

use crate::print;

#[derive(Subcommand)]
pub enum Ops {
    /// List them, one overload a line
    List,
    /// Test them on this machine's devices, against the reference
    Test(test::Run),
    /// Time them on one device
    Bench(bench::Bench),
    /// Print their tests as JSON, with the reference's results, to compare with PyTorch
    Cases(cases::Cases),
}

impl Ops {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::List => vitric::supported_operators().iter().try_for_each(print),
            Self::Test(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Cases(command) => command.execute(),
        }
    }
}

/// Which tests.
#[derive(Args)]
struct Selection {
    /// Take only the cases whose names hold one of these texts, such as `aten.add.` or `conv2d`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Take only these dtypes
    #[arg(long, value_delimiter = ',', value_parser = dtype_parser())]
    dtype: Vec<DType>,
    /// Take only every Nth case, from the Ith
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),
}

fn dtype_parser() -> impl TypedValueParser<Value = DType> {
    const NAMES: [&str; DTYPES.len()] = ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"];
    PossibleValuesParser::new(NAMES)
        .try_map(|name| DTYPES.into_iter().find(|dtype| dtype.to_string() == name).ok_or(name))
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers = text.split_once('/').and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
    numbers.filter(|&(part, parts)| (1..=parts).contains(&part)).ok_or("expected I/N, with I from 1 to N")
}

impl Selection {
    /// For each chosen case, those of its `tests` that have a chosen dtype. It is an error if there are none at all.
    fn by_case<T: Iterator<Item = Test>>(&self, tests: impl Fn(&'static Case) -> T) -> Result<Vec<Vec<Test>>> {
        let is_named =
            |case: &&Case| self.filters.is_empty() || self.filters.iter().any(|text| case.to_string().contains(text));
        let has_dtype = |test: &Test| self.dtype.is_empty() || self.dtype.contains(&test.dtype);
        let cases = ops::cases()?.iter().filter(is_named).map(|case| tests(case).filter(has_dtype).collect::<Vec<_>>());
        let (part, parts) = self.shard;
        let chosen: Vec<_> = cases.filter(|tests| !tests.is_empty()).skip(part - 1).step_by(parts).collect();
        if chosen.is_empty() { Err(Error::new(ErrorKind::Argument, "no case fits these filters")) } else { Ok(chosen) }
    }
}
