//! `vitric profile`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use vitric::{KernelTime, Result};

use crate::files::inputs;
use crate::files::outputs::Staged;
use crate::options::{InputOptions, ModelOptions, TargetOptions};
use crate::print;

/// Each kernel is shown with its least time in this many runs.
const RUNS: usize = 7;

#[derive(Args)]
#[command(after_help = "Kernels of one kind and size share a row, and the slowest row comes first.")]
pub struct Profile {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    inputs: InputOptions,
    /// Give each kernel its own row, in the order they run
    #[arg(long)]
    in_order: bool,
    /// Also write the kernels, laid end to end, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
}

/// The kernels in Chrome's trace format, whose times are microseconds.
fn trace(kernels: &[KernelTime]) -> serde_json::Value {
    let events = kernels.iter().scan(0.0, |now, KernelTime { kernel, operator, place, time, flops, bytes, .. }| {
        let (start, length) = (*now, time.as_secs_f64() * 1e6);
        *now += length;
        Some(serde_json::json!({
            "name": kernel, "cat": operator, "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length,
            "args": { "place": place, "flops": flops, "bytes": bytes },
        }))
    });
    serde_json::json!({ "traceEvents": events.collect_vec() })
}

fn time_of(kernels: &[&KernelTime]) -> Duration {
    kernels.iter().map(|kernel| kernel.time).sum()
}

impl Profile {
    pub fn execute(&self) -> Result<()> {
        let model = self.model.load_supported()?;
        let arrays = self.inputs.read_or_make_up(model.signature())?;
        let mut function = self.target.prepare(&model, &self.target.open()?)?;
        function.call(&inputs::arguments(&arrays)?)?;
        let mut kernels = function.profile()?;
        for _ in 1..RUNS {
            // A model with state may take another way through its branches.
            let same =
                kernels.iter_mut().zip(function.profile()?).take_while(|(first, again)| first.kernel == again.kernel);
            same.for_each(|(first, again)| first.time = first.time.min(again.time));
        }

        if let Some(path) = &self.trace {
            Staged::write(path, |file| writeln!(file, "{}", trace(&kernels)))?.publish()?;
        }

        let rows = if self.in_order {
            kernels.iter().map(|kernel| vec![kernel]).collect_vec()
        } else {
            let groups = kernels.iter().into_group_map_by(|kernel| (&kernel.kernel, &kernel.operator)).into_values();
            groups.sorted_by_key(|group| std::cmp::Reverse(time_of(group))).collect()
        };
        let total = time_of(&kernels.iter().collect_vec()).as_secs_f64();
        print(format_args!(
            "{:>10} {:>6} {:>5} {:>9} {:>8}  {:<36} source",
            "µs", "share", "count", "GFLOP/s", "GB/s", "kernel"
        ))?;
        for row in rows {
            let (time, KernelTime { kernel, operator, place, .. }) = (time_of(&row).as_secs_f64().max(1e-9), row[0]);
            let rate =
                |amount: fn(&KernelTime) -> u64| row.iter().copied().map(amount).sum::<u64>() as f64 / time / 1e9;
            print(format_args!(
                "{:10.1} {:5.1}% {:5} {:9.1} {:8.1}  {kernel:<36} {operator} {place}",
                time * 1e6,
                100.0 * time / total.max(time),
                row.len(),
                rate(|kernel| kernel.flops),
                rate(|kernel| kernel.bytes),
            ))?;
        }
        print(format_args!("{:10.1} µs in {} kernels", total * 1e6, kernels.len()))
    }
}
