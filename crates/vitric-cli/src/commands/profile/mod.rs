//! `vitric profile`.

mod page;
pub mod roof;

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use vitric::{Function, KernelTime, Result};

use crate::files::inputs;
use crate::files::outputs::Staged;
use crate::options::{ExampleOptions, ModelOptions, TargetOptions};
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
    inputs: ExampleOptions,
    /// Give each kernel its own row, in the order they run
    #[arg(long)]
    in_order: bool,
    /// Also write the kernels, laid end to end, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Also write one self-contained page, with the kernels on a time line and on a roofline
    #[arg(long, value_name = "FILE.html")]
    html: Option<PathBuf>,
}

/// The kernels in Chrome's trace format, whose times are microseconds.
fn trace(kernels: &[KernelTime]) -> serde_json::Value {
    let events = kernels.iter().scan(
        0.0,
        |now, KernelTime { kernel, operator, place, time, flops, bytes, registers, spills, .. }| {
            let start = *now;
            let length = time.as_secs_f64() * 1e6;
            *now += length;
            Some(serde_json::json!({
                "name": kernel, "cat": operator, "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length,
                "args": { "place": place, "flops": flops, "bytes": bytes, "registers": registers, "spills": spills },
            }))
        },
    );
    serde_json::json!({ "traceEvents": events.collect_vec() })
}

/// Kernels that are shown together.
struct Row<'a>(Vec<&'a KernelTime>);

impl Row<'_> {
    fn first(&self) -> &KernelTime {
        self.0[0]
    }

    fn seconds(&self) -> f64 {
        self.0.iter().map(|kernel| kernel.time.as_secs_f64()).sum::<f64>().max(1e-9)
    }

    fn rate(&self, amount: fn(&KernelTime) -> u64) -> f64 {
        self.0.iter().copied().map(amount).sum::<u64>() as f64 / self.seconds() / 1e9
    }

    fn gigaflops(&self) -> f64 {
        self.rate(|kernel| kernel.flops)
    }

    fn gigabytes(&self) -> f64 {
        self.rate(|kernel| kernel.bytes)
    }

    /// The most registers and the most spills of its kernels.
    fn statistics(&self) -> [String; 2] {
        let figures: [fn(&&KernelTime) -> Option<u64>; 2] = [|kernel| kernel.registers, |kernel| kernel.spills];
        figures.map(|figure| self.0.iter().filter_map(figure).max().map_or("-".into(), |most| most.to_string()))
    }

    /// Its microseconds, its share of `total` seconds, its count and its rates.
    fn figures(&self, total: f64) -> [String; 5] {
        let [time, share, gigaflops, gigabytes] =
            [self.seconds() * 1e6, 100.0 * self.seconds() / total, self.gigaflops(), self.gigabytes()]
                .map(|x| format!("{x:.1}"));
        [time, share + "%", self.0.len().to_string(), gigaflops, gigabytes]
    }
}

/// A row for each kind and size of kernel, the slowest first.
fn grouped(kernels: &[KernelTime]) -> Vec<Row<'_>> {
    let groups = kernels.iter().into_group_map_by(|kernel| (&kernel.kernel, &kernel.operator)).into_values();
    groups.map(Row).sorted_by(|a, b| b.seconds().total_cmp(&a.seconds())).collect()
}

/// The kernels of the last call, each with its least time in some runs.
fn least_times(function: &mut Function, runs: usize) -> Result<Vec<KernelTime>> {
    let mut kernels = function.profile()?;
    for _ in 1..runs {
        // A model with state may take another way through its branches.
        let same =
            kernels.iter_mut().zip(function.profile()?).take_while(|(first, again)| first.kernel == again.kernel);
        same.for_each(|(first, again)| first.time = first.time.min(again.time));
    }
    Ok(kernels)
}

impl Profile {
    pub fn execute(&self) -> Result<()> {
        let (whole, model) = self.model.load_whole_and_function()?;
        let read = self.inputs.given.files(model.signature()).chain([self.model.file()]);
        vitric_io::check_apart(read, self.trace.iter().chain(&self.html))?;
        let arrays = self.inputs.read_or_make_up(&whole, &model)?;
        let mut function = self.target.compile(&model, &self.target.open_quietly()?)?.instantiate()?;
        let device = function.device().clone();
        function.call(&inputs::arguments(&arrays)?)?;
        let kernels = least_times(&mut function, RUNS)?;
        drop(function);

        if let Some(path) = &self.trace {
            Staged::write(path, |file| writeln!(file, "{}", trace(&kernels)))?.publish()?;
        }
        if let Some(path) = &self.html {
            let name = self.model.model.file_name().unwrap_or_default().to_string_lossy();
            let page = page::page(&name, &device.to_string(), &kernels, &roof::Roof::measure(&device)?);
            Staged::write(path, |file| writeln!(file, "{page}"))?.publish()?;
        }

        let rows =
            if self.in_order { kernels.iter().map(|kernel| Row(vec![kernel])).collect() } else { grouped(&kernels) };
        let total = Row(kernels.iter().collect()).seconds();
        let has_statistics = kernels.iter().any(|kernel| kernel.registers.or(kernel.spills).is_some());
        let line = |figures: [String; 5], [registers, spills]: [String; 2], kernel: &str, source: &str| {
            let [time, share, count, gigaflops, gigabytes] = figures;
            let statistics = if has_statistics { format!(" {registers:>9} {spills:>6}") } else { String::new() };
            print(format_args!(
                "{time:>10} {share:>6} {count:>5} {gigaflops:>9} {gigabytes:>8}{statistics}  {kernel:<36} {source}"
            ))
        };
        let headings = ["µs", "share", "count", "GFLOP/s", "GB/s"].map(String::from);
        line(headings, ["registers", "spills"].map(String::from), "kernel", "source")?;
        for row in rows {
            let KernelTime { kernel, operator, place, .. } = row.first();
            line(row.figures(total), row.statistics(), kernel, &format!("{operator} {place}"))?;
        }
        for product in model.untuned_products()? {
            print(format_args!("no tuned kernel for {product}"))?;
        }
        print(format_args!("{:10.1} µs in {} kernels", total * 1e6, kernels.len()))
    }
}
