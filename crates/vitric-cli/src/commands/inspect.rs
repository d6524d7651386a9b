//! `vitric inspect`.

use std::fmt::Display;

use clap::Args;
use itertools::Itertools;
use vitric::Result;

use crate::options::ModelOptions;
use crate::print;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelOptions,
    /// Print the lowered graph instead
    #[arg(long)]
    graph: bool,
}

fn section(heading: &str, lines: &[impl Display]) -> Result<()> {
    if lines.is_empty() { Ok(()) } else { print(format_args!("{heading}:\n  {}", lines.iter().format("\n  "))) }
}

impl Inspect {
    pub fn execute(&self) -> Result<()> {
        let model = self.model.load()?;
        if self.graph {
            return print(model.graph_text()?.trim_end());
        }
        model.properties().try_for_each(|(heading, text)| print(format_args!("{heading}: {text}")))?;
        let signature = model.signature();
        section("inputs", signature.inputs())?;
        section("outputs", signature.outputs())?;
        section("inputs changed in place", signature.updated_inputs())?;
        section("dynamic sizes", signature.dynamic_sizes())?;
        let operators = model.operators().sorted_by_key(|&(_, count)| std::cmp::Reverse(count));
        section("operators", &operators.map(|(name, count)| format!("{count:5}  {name}")).collect_vec())?;
        model.check_supported()
    }
}
