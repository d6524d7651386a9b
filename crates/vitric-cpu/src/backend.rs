//! The processor as a device.

use std::sync::Arc;

use bytes::Bytes;
use vitric_ir::{Graph, Result, Tensor};
use vitric_runtime::{Backend, Executable, Loading, Memory, Passes};

use crate::Cpu;
use crate::program::Compiled;
use crate::variable::Variable;

impl Backend for Cpu {
    fn description(&self) -> String {
        self.describe()
    }

    fn passes(&self) -> Passes {
        Passes::Cpu
    }

    fn target(&self) -> Option<&dyn vitric_plan::Target> {
        Some(self)
    }

    /// If what was prepared has the layout that this instruction set and number of threads want, it is used in place
    /// and nothing is packed.
    fn load_functions(&self, graphs: &[Graph], loading: Loading<'_>) -> Result<Vec<Arc<dyn Executable>>> {
        let programs = Compiled::together(self, graphs, loading.prepared, loading.release)?;
        Ok(programs.into_iter().map(|program| Arc::new(program) as _).collect())
    }

    /// The packed weights of all the functions.
    fn prepare(&self, graphs: &[Graph], loading: Loading<'_>) -> Result<Bytes> {
        let mut programs = Compiled::together(self, graphs, &Bytes::new(), loading.release)?;
        Ok(programs.pop().map(|program| program.packed.0).unwrap_or_default())
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Ok(Arc::new(Variable::new(bytes)?))
    }

    fn write(&self, writes: &[(&Memory, &Tensor)]) -> Result<()> {
        for (memory, tensor) in writes {
            Variable::of(memory, tensor.bytes().len())?.write(tensor.bytes());
        }
        Ok(())
    }

    fn copy(&self, pairs: &[(&Memory, &Memory)]) -> Result<()> {
        for (from, to) in pairs {
            Variable::of(to, from.size())?.write(Variable::of(from, to.size())?.bytes());
        }
        Ok(())
    }
}
