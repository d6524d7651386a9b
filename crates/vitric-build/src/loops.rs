//! Branches and loops in the graph.

use itertools::Itertools;
use vitric_ir::{Atom, Dim, Op, Region, Result, Type, ensure};

use crate::context::Context;
use crate::tensor::Tensor;

/// Builds the inside of a region: takes its parameters, and gives its results.
pub type Body<'b, 'a> = &'b mut dyn FnMut(&[Tensor<'a>]) -> Result<Vec<Tensor<'a>>>;

impl Context {
    /// Builds a region whose parameters are like the given tensors.
    pub fn region<'a>(&'a self, like: &[Tensor<'a>], body: Body<'_, 'a>) -> Result<Region> {
        self.region_of(like.iter().map(|tensor| tensor.ty()).collect(), body)
    }

    /// Builds a region whose parameters have these types.
    pub fn region_of<'a>(&'a self, types: Vec<Type>, body: Body<'_, 'a>) -> Result<Region> {
        let parameters = self.build(|b| b.open_region(types));
        let results = body(&parameters.into_iter().map(|value| self.tensor(value)).collect_vec());
        let region = self.build(|b| b.close_region(results.iter().flatten().map(|tensor| tensor.value).collect()));
        results.map(|_| region)
    }

    /// Adds a node that has any number of regions and of results.
    pub fn control<'a>(
        &'a self,
        op: Op,
        operands: &[Tensor<'a>],
        regions: impl Into<Vec<Region>>,
    ) -> Result<Vec<Tensor<'a>>> {
        self.status()?;
        let operands = operands.iter().map(|tensor| tensor.value).collect_vec();
        let results = self.build(|b| b.node(op, &operands, regions.into()))?;
        Ok(results.into_iter().map(|value| self.tensor(value)).collect())
    }

    /// Runs `body(true)` or `body(false)`. Results whose sizes differ are padded inside the branches, and cut after.
    pub fn branch<'a>(
        &'a self,
        condition: Tensor<'a>,
        body: &mut dyn FnMut(bool) -> Result<Vec<Tensor<'a>>>,
    ) -> Result<Vec<Tensor<'a>>> {
        let outer = self.build(|b| b.graph().symbols.len());
        let mut regions = [self.region(&[], &mut |_| body(true))?, self.region(&[], &mut |_| body(false))?];
        let [first, second] = regions
            .each_ref()
            .map(|region| region.results.iter().map(|&value| self.tensor(value).shape()).collect_vec());
        let inner = |size: &Dim| size.any(&mut |atom| matches!(atom, Atom::Symbol { id, .. } if *id as usize >= outer));
        ensure!(
            !first.iter().chain(&second).flatten().any(inner),
            Unsupported,
            "a branch whose result's size depends on data"
        );
        let sizes = first.into_iter().zip(second).map(|(a, b)| a.into_iter().zip(b).collect_vec()).collect_vec();
        for region in &mut regions {
            let padded = region.results.iter().zip(&sizes).map(|(&value, sizes)| {
                let x = self.tensor(value);
                let room = |x: Tensor<'a>, (axis, (a, b)): (usize, &(Dim, Dim))| {
                    x.pad_axis(axis, [Dim::ZERO, a.greater(b) - x.size(axis)], 0)
                };
                sizes.iter().enumerate().fold(x, room)
            });
            let end = self.region(&[], &mut |_| Ok(padded.clone().collect()))?;
            region.nodes.extend(end.nodes);
            region.results = end.results;
        }
        let cut = |x: Tensor<'a>, (axis, (a, b)): (usize, &(Dim, Dim))| {
            if a == b {
                x
            } else {
                x.narrow(axis, 0, self.size(a).only(condition, b).read_size(0, a.greater(b).interval().1))
            }
        };
        let results = self.control(Op::If, &[condition], regions)?;
        Ok(results.into_iter().zip(&sizes).map(|(x, sizes)| sizes.iter().enumerate().fold(x, cut)).collect())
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
        step: Body<'_, 'a>,
    ) -> Result<Vec<Tensor<'a>>> {
        let row = |input: &Tensor| Type::new(input.dtype(), input.shape_splicing(0..1, &[]));
        let types = carried.iter().map(|tensor| tensor.ty()).chain(inputs.iter().map(row)).collect();
        let body = self.region_of(types, step)?;
        self.control(Op::Recurrence { states: carried.len() }, &[carried, inputs].concat(), [body])
    }
}
