//! Measures the most that a device gives: of arithmetic in a large product, and of memory in a large copy.

use std::time::Duration;

use vitric::{Device, KernelTime, LoadOptions, Model, Result};

use crate::files::{inputs, made_up};

/// A size that takes this long is not doubled again.
const ENOUGH: Duration = Duration::from_millis(10);

pub struct Roof {
    /// For each dtype that was measured, its name and its FLOP/s.
    pub arithmetic: Vec<(&'static str, f64)>,
    /// Bytes a second.
    pub bandwidth: f64,
}

/// The work of a model in all, and its least time in a few runs.
fn time(device: &Device, mlir: String, work: fn(&KernelTime) -> u64) -> Result<(u64, Duration)> {
    let model = Model::from_mlir(mlir, &LoadOptions::default())?;
    let mut function = model.compile(&device.named())?.instantiate()?;
    function.call(&inputs::arguments(&made_up::inputs(&model, &[])?)?)?;
    let kernels = super::least_times(&mut function, 3)?;
    Ok((kernels.iter().map(work).sum(), kernels.iter().map(|kernel| kernel.time).sum()))
}

/// The rate at the first of the sizes that takes long enough, or at the last.
fn rate(device: &Device, sizes: &[usize], mlir: impl Fn(usize) -> String, work: fn(&KernelTime) -> u64) -> Result<f64> {
    let mut rate = 0.0;
    for &size in sizes {
        let (work, time) = time(device, mlir(size), work)?;
        rate = work as f64 / time.as_secs_f64().max(1e-9);
        if time >= ENOUGH {
            break;
        }
    }
    Ok(rate)
}

/// A function of one square matrix.
fn function(size: usize, dtype: &str, operator: &str, operands: usize) -> String {
    let ty = format!("!torch.vtensor<[{size},{size}],{dtype}>");
    let values = vec!["%x"; operands].join(", ");
    let types = vec![ty.as_str(); operands].join(", ");
    format!(
        "func.func @main(%x: {ty}) -> {ty} {{\n%y = torch.aten.{operator} {values} : {types} -> {ty}\nreturn %y : {ty}\n}}"
    )
}

impl Roof {
    pub fn measure(device: &Device) -> Result<Self> {
        let product = |dtype| {
            rate(device, &[256, 512, 1024, 2048, 4096], |size| function(size, dtype, "mm", 2), |kernel| kernel.flops)
        };
        let mut arithmetic = vec![("f32", product("f32")?)];
        // Only matrix units make half precision worth a line of its own.
        let half = product("f16")?;
        arithmetic.extend((half > 1.5 * arithmetic[0].1).then_some(("f16", half)));
        let bandwidth =
            rate(device, &[1024, 2048, 4096, 6144], |size| function(size, "f32", "neg", 1), |kernel| kernel.bytes)?;
        Ok(Self { arithmetic, bandwidth })
    }
}
