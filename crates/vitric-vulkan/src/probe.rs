//! Checks, on the device itself, what its description only assumes.

use std::sync::Arc;

use vitric_ir::{Builder, DType, Executor, Result, Transfer};
use vitric_runtime::Loading;
use vitric_spirv::Source;

use crate::generate::variants;
use crate::program::Generated;
use crate::{Compiled, Gpu, Runner};

/// Whether the invocations of a subgroup hold the elements of a matrix that kernels take them to.
pub fn has_expected_fragments(gpu: &Gpu) -> Result<bool> {
    // The plan of a kernel that writes a number for each of them, with the probe's code in its place.
    let mut b = Builder::new();
    let verdicts = b.full(DType::I32, vec![Source::PROBED.into()], 0)?;
    b.output("verdicts", verdicts);
    let plan = vitric_plan::plan(&b.finish(), gpu.hardware())?;
    let textures = Default::default();
    let code = vec![variants(&plan, &textures, &[]).0[0].source(gpu.hardware()).probe_fragments()?];
    let generated = Generated { plan, textures, code, numbers: vec![0], picks: vec![crate::picks::Pick::exactly(0)] };
    let mut runner = Runner::new(Arc::new(Compiled::together(gpu, vec![generated], Loading::default())?.remove(0)))?;
    runner.run(&mut [], Transfer::Host)?;
    let verdicts: &[i32] = bytemuck::cast_slice(runner.output(0, Source::PROBED * size_of::<i32>()));
    Ok(verdicts.iter().all(|&verdict| verdict == 1))
}
