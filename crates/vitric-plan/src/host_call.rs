//! The step that runs a custom operator.
#![allow(missing_docs, reason = "the fields are those of the node")]

use std::sync::Arc;
use std::time::Instant;

use vitric_ir::custom::shape_at;
use vitric_ir::{Custom, Origin, Result, Tensor, Timing, Type};

use crate::{BufferId, Machine};

/// A call of the application's function, on buffers that are [`crate::Home::Signal`].
#[derive(Clone, Debug)]
pub struct HostCall {
    pub custom: Custom,
    pub operands: Vec<(BufferId, Type)>,
    pub results: Vec<BufferId>,
    pub origin: Arc<Origin>,
}

impl HostCall {
    pub(crate) fn run(&self, machine: &mut dyn Machine, sizes: &[i64]) -> Result<()> {
        let start = Instant::now();
        let mut operands = Vec::new();
        for (buffer, ty) in &self.operands {
            let mut outcome = Ok(());
            let shape = shape_at(&ty.shape, sizes);
            let read =
                |bytes: &mut [u8]| outcome = if bytes.is_empty() { Ok(()) } else { machine.read(*buffer, bytes) };
            operands.push(Tensor::filled(ty.dtype, shape, read));
            outcome?;
        }
        let results = self.custom.call(&operands, sizes, &self.origin)?;
        self.results.iter().zip(&results).try_for_each(|(&buffer, result)| machine.write(buffer, result.bytes()))?;
        if let Some(timings) = machine.timings() {
            timings.push(Timing {
                kernel: format!("{} (on the host)", self.custom.name),
                origin: self.origin.clone(),
                time: start.elapsed(),
                flops: 0,
                bytes: operands.iter().chain(&results).map(|tensor| tensor.bytes().len() as u64).sum(),
                registers: None,
                spills: None,
            });
        }
        Ok(())
    }
}
