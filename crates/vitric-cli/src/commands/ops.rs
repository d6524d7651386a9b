//! `vitric ops`.

use clap::Subcommand;
use vitric::Result;

use crate::print;

#[derive(Subcommand)]
pub enum Ops {
    /// List them, one overload a line
    List,
}

impl Ops {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::List => vitric::supported_operators().iter().try_for_each(print),
        }
    }
}
