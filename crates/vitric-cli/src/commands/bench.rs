//! `vitric bench`.

use std::time::{Duration, Instant};

use clap::Args;
use vitric::{DeviceId, Result};

use crate::files::inputs;
use crate::options::{ExampleOptions, ModelOptions, TargetOptions};
use crate::print;

/// How long calls are made before any is timed, so that clocks and caches settle.
const WARM_UP: Duration = Duration::from_millis(100);
const LEAST_TIME: Duration = Duration::from_millis(500);
const LEAST_RUNS: usize = 5;

#[derive(Args)]
#[command(after_help = "Without inputs, floats are random and integers are 0.")]
pub struct Bench {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    inputs: ExampleOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The sorted times of repeated calls, in milliseconds.
fn measure(mut call: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        call()?;
    }
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < LEAST_RUNS || start.elapsed() < LEAST_TIME {
        let start = Instant::now();
        call()?;
        times.push(milliseconds(start.elapsed()));
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

impl Bench {
    pub fn execute(&self) -> Result<()> {
        let start = Instant::now();
        let (whole, model) = self.model.load_whole_and_function()?;
        let read = start.elapsed();
        let device = self.target.open_quietly()?;
        let open_ms = milliseconds(start.elapsed() - read);
        let mut function = self.target.compile(&model, &device)?.instantiate()?;
        let device = function.device().clone();
        let load_ms = milliseconds(start.elapsed());

        let arrays = self.inputs.read_or_make_up(&whole, &model)?;
        let arguments = inputs::arguments(&arrays)?;
        let start = Instant::now();
        function.call(&arguments)?;
        let first_call_ms = milliseconds(start.elapsed());
        let calls = measure(|| function.call(&arguments).map(drop))?;
        let resident =
            if matches!(device.id(), DeviceId::Vulkan(_)) { measure(|| function.repeat())? } else { calls.clone() };
        let (runs, min_ms, median_ms, device_ms) =
            (calls.len(), calls[0], calls[calls.len() / 2], resident[resident.len() / 2]);

        if self.json {
            return print(serde_json::json!({
                "device": device.to_string(), "runs": runs, "median_ms": median_ms, "min_ms": min_ms,
                "device_ms": device_ms, "load_ms": load_ms, "open_device_ms": open_ms, "first_call_ms": first_call_ms,
            }));
        }
        print(format_args!("device         {device}"))?;
        print(format_args!("load           {load_ms:.1} ms, of which {open_ms:.1} ms to open the device"))?;
        print(format_args!("first call     {first_call_ms:.3} ms"))?;
        print(format_args!("whole call     {median_ms:.3} ms (median of {runs}, least {min_ms:.3} ms)"))?;
        print(format_args!("on the device  {device_ms:.3} ms"))
    }
}
