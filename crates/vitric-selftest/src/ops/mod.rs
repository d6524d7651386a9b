//! A test and a benchmark for every PyTorch operator.
//!
//! The tables in `cases/` give each operator's arguments, and its ATen schema gives the rest. A case becomes a whole
//! `.pt2` file, so it takes the way that a user's model takes.

mod bench;
mod check;
mod data;
mod eager;
mod notation;
mod program;
mod schema;
mod table;
mod view;

use std::fmt;

use vitric_ir::DType;

pub use bench::Measurement;
pub use check::{Form, Outcome};
pub use table::{Case, DTYPES, cases};

/// One case at one dtype.
#[derive(Clone, Copy)]
pub struct Test {
    /// The operator and its arguments.
    pub case: &'static Case,
    /// What `T` stands for.
    pub dtype: DType,
}

impl Case {
    /// A test for each dtype that PyTorch accepts.
    pub fn tests(&'static self) -> impl Iterator<Item = Test> {
        self.results.iter().flatten().map(move |&(dtype, _)| Test { case: self, dtype })
    }

    /// A test for each dtype that the table allows, whether PyTorch accepts it or not.
    pub fn candidates(&'static self) -> impl Iterator<Item = Test> {
        self.dtypes.iter().map(move |&dtype| Test { case: self, dtype })
    }

    /// A number that depends on the seed and on this case alone, so that a filter changes no test's data.
    pub fn seed(&self, seed: u64) -> u64 {
        let name = self.operator.bytes().chain(self.text.bytes());
        name.fold(seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.operator, self.text)
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.case.is_generic() { write!(f, "{} T={}", self.case, self.dtype) } else { self.case.fmt(f) }
    }
}
