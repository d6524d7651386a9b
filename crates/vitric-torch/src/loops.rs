//! Branches and loops in the graph.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Op, Region, Result, Type, ensure};

use crate::context::Context;
use crate::tensor::{At, Tensor};

/// Builds the inside of a region: takes its parameters, and gives its results.
pub type Body<'b, 'a> = &'b mut dyn FnMut(&[Tensor<'a>]) -> Result<Vec<Tensor<'a>>>;

impl Context {
    /// Builds a region whose parameters are like the given tensors.
    pub fn region<'a>(&'a self, like: &[Tensor<'a>], body: Body<'_, 'a>) -> Result<Region> {
        let types = like.iter().map(|tensor| tensor.ty()).collect();
        let parameters = self.build(|b| b.open_region(types));
        let results = body(&parameters.into_iter().map(|value| self.tensor(value)).collect_vec());
        let region = self.build(|b| b.close_region(results.iter().flatten().map(|tensor| tensor.value).collect()));
        results.map(|_| region)
    }

    /// Adds an [`Op::If`] or an [`Op::While`].
    pub fn control<'a>(&'a self, op: Op, operands: &[Tensor<'a>], regions: [Region; 2]) -> Result<Vec<Tensor<'a>>> {
        self.status()?;
        let operands = operands.iter().map(|tensor| tensor.value).collect_vec();
        let results = self.build(|b| b.node(op, &operands, regions.into()))?;
        Ok(results.into_iter().map(|value| self.tensor(value)).collect())
    }

    /// Replaces `state` by `step` of it for as long as `condition` of it holds.
    pub fn repeat<'a>(
        &'a self,
        state: &[Tensor<'a>],
        condition: &dyn Fn(&[Tensor<'a>]) -> Tensor<'a>,
        step: Body<'_, 'a>,
    ) -> Result<Vec<Tensor<'a>>> {
        let regions = [self.region(state, &mut |state| Ok(vec![condition(state)]))?, self.region(state, step)?];
        self.control(Op::While, state, regions)
    }

    /// Runs over the first axis of `inputs`. `step` takes the carried values and one row of each input, and gives
    /// the next carried values and one row of each output. The result is the last carried values and the outputs.
    pub fn scan<'a>(
        &'a self,
        carried: &[Tensor<'a>],
        inputs: &[Tensor<'a>],
        outputs: &[Type],
        step: Body<'_, 'a>,
    ) -> Result<Vec<Tensor<'a>>> {
        let length = inputs.first().map_or(Dim::ZERO, |input| input.size(0));
        let empty = outputs.iter().map(|ty| self.full(ty.dtype, ty.shape.clone(), 0));
        let state = [self.scalar(DType::I64, 0)].into_iter().chain(carried.iter().copied()).chain(empty).collect_vec();
        let results = self.repeat(&state, &|state| state[0].lt(&length), &mut |state| {
            let (turn, (carried, outputs)) = (state[0], state[1..].split_at(carried.len()));
            let rows = inputs.iter().map(|input| input.take(0, turn));
            let results = step(&carried.iter().copied().chain(rows).collect_vec())?;
            ensure!(results.len() + 1 == state.len(), Invalid, "the body gives {} results", results.len());
            let (carried, rows) = results.split_at(carried.len());
            let written = outputs.iter().zip(rows).map(|(output, row)| {
                let row = row.unsqueeze(0);
                output.scatter(row, At::Index(turn).on_axis(0, &row.shape()), None)
            });
            Ok([turn + 1].into_iter().chain(carried.iter().copied()).chain(written).collect())
        })?;
        Ok(results[1..].to_vec())
    }
}
