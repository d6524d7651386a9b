//! `vitric ops bench`.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde_json::{Value, json};
use vitric::{DType, Error, ErrorKind, Result};
use vitric_selftest::ops::{Case, Measurement, Test};

use super::Selection;
use crate::files::failure;
use crate::trials::Targets;
use crate::{note, print};

#[derive(Args)]
#[command(after_help = "Without --dtype, each case is timed at f32 or, if it has none, at its widest dtype.")]
pub struct Bench {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    target: Targets,
    /// Scale each case until its largest tensor has up to this many elements
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 28))]
    elements: usize,
    /// Time each case for this long
    #[arg(long, value_name = "MS", default_value_t = 20)]
    time: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Compare with what an earlier run printed with --json
    #[arg(long, value_name = "FILE.json")]
    baseline: Option<PathBuf>,
    /// For scripts/operators_against_eager.py: print each call as a line of JSON and its operands' bytes, and wait for a line
    #[arg(long, hide = true, requires = "json")]
    take_turns: bool,
}

/// The time of each benchmark of an earlier run, by its name and size.
fn read_baseline(path: &Path) -> Result<HashMap<(String, i64), f64>> {
    let text = std::fs::read(path).map_err(|cause| failure(path.display(), cause))?;
    let results =
        serde_json::from_slice(&text).and_then(|report: Value| serde_json::from_value(report["results"].clone()));
    let results: Vec<Measurement> = results
        .map_err(|cause| failure(path.display(), format_args!("not a report of `vitric ops bench --json`: {cause}")))?;
    Ok(results.into_iter().map(|result| ((result.name, result.size), result.time_us)).collect())
}

fn row(result: &Measurement, speedup: Option<f64>) -> String {
    let Measurement { name, size, kernels, time_us, flops_per_second, bytes_per_second, .. } = result;
    let speedup = speedup.map_or(String::new(), |speedup| format!("{speedup:.2}x"));
    let [flops, bytes] = [flops_per_second, bytes_per_second].map(|rate| rate / 1e9);
    format!("{time_us:10.1} {speedup:>8} {flops:9.1} {bytes:8.1} {kernels:7} {size:7}  {name}")
}

/// Lets another program time the same call, while this one does nothing.
fn take_turn(test: &Test, result: &Measurement) -> std::io::Result<()> {
    let (mut call, operands) = test.describe_benchmark(result.size);
    call["time_us"] = result.time_us.into();
    let mut output = std::io::stdout().lock();
    writeln!(output, "{call}")?;
    operands.iter().try_for_each(|operand| output.write_all(operand.bytes()))?;
    output.flush()?;
    std::io::stdin().read_line(&mut String::new()).map(drop)
}

impl Bench {
    fn tests(&self) -> Result<Vec<Test>> {
        let cases = self.selection.by_case(|case: &'static Case| case.tests().filter(Test::is_benchmark))?;
        let usual = |tests: &Vec<Test>| tests.iter().copied().max_by_key(|test| (test.dtype == DType::F32, test.dtype));
        Ok(if self.selection.dtype.is_empty() { cases.iter().filter_map(usual).collect() } else { cases.concat() })
    }

    pub fn execute(&self) -> Result<()> {
        let earlier = self.baseline.as_deref().map(read_baseline).transpose()?.unwrap_or_default();
        let tests = self.tests()?;
        let target = self.target.open_one()?;
        let show = |line: &str| if self.json { Ok(()) } else { print(line) };
        show("        µs  speedup   GFLOP/s     GB/s kernels    size  case")?;
        let mut results = Vec::new();
        let mut skipped = Vec::new();
        let mut failed = 0;
        let mut speedups = Vec::new();
        for test in tests {
            match test.measure(&target, self.elements, Duration::from_millis(self.time)) {
                Ok(result) => {
                    if self.take_turns {
                        take_turn(&test, &result).map_err(|cause| failure("standard output", cause))?;
                    }
                    let before = earlier.get(&(result.name.clone(), result.size));
                    let speedup = before.map(|before| before / result.time_us).filter(|ratio| ratio.is_normal());
                    show(&row(&result, speedup))?;
                    speedups.extend(speedup);
                    let mut result = json!(result);
                    result["speedup"] = json!(speedup);
                    results.push(result);
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    show(&format!("skipped {test}: {error}"))?;
                    skipped.push(json!({"name": test.to_string(), "reason": error.to_string()}));
                }
                Err(error) => {
                    note(format_args!("FAILED {test}: {error}"));
                    failed += 1;
                }
            }
        }
        let logarithms = speedups.iter().map(|speedup| speedup.ln());
        let mean = (!speedups.is_empty()).then(|| (logarithms.sum::<f64>() / speedups.len() as f64).exp());
        show(&format!("{}: {} timed, {} skipped", target.name, results.len(), skipped.len()))?;
        match mean {
            Some(mean) => {
                show(&format!("speedup over the baseline: {mean:.3}x (geometric mean of {})", speedups.len()))?
            }
            None if self.baseline.is_some() => note("the baseline has none of these cases at these sizes"),
            None => {}
        }
        if self.json {
            let device = target.device.to_string();
            print(
                json!({"device": device, "elements": self.elements, "results": results, "skipped": skipped, "speedup": mean}),
            )?;
        }
        if failed == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Device, format!("{failed} benchmarks failed"))) }
    }
}
