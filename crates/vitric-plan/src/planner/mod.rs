//! The planner walks the graph once, in order.
//!
//! A node that needs an anchor starts a kernel. An elementwise node, reshape or transpose of a kernel's result
//! joins that kernel as a *member*. Everything else stays *lazy*: it is computed inside whichever kernel reads it.
//! Nothing is stored until a later kernel asks for it, and then in a layout that suits the one who asks.

mod access;
mod accumulate;
mod chain;
mod control;
mod draft;
mod evaluate;
mod fuse;
mod long_scans;
mod margins;
mod plain_attention;
mod products;
mod projections;
mod recurrence;
mod reductions;
mod reuse;
mod scalar;
mod scaled;
mod selection;
mod spread;
mod state;
mod tidy;
mod undo;
mod waves;

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Composite, DType, Dim, Graph, Node, Op, Region, Result, Rules, Type, Value};

use self::access::Storage;
use self::draft::Draft;
use self::fuse::Member;
use self::plain_attention::PlainAttention;
use crate::{Buffer, BufferId, Home, Plan, Segment, Step, Target};

pub use products::untuned_products;

/// Orders kernels. Each kernel with an anchor, and each start of a segment, has a time of its own.
type Time = usize;

/// What the planner knows of one value.
#[derive(Clone, Default)]
struct Facts<'a> {
    producer: Option<&'a Node>,
    /// The time of the last kernel that the value depends on.
    ready: Time,
    member: Option<Member>,
    stored: Vec<Storage>,
    /// For a lazy value: roughly the operations that one element takes.
    cost: u32,
    /// For a lazy value: the longest chain of lazy nodes that ends in it.
    depth: u32,
    /// The length of the chain of views and widening casts that ends in it.
    views: u32,
}

struct Planner<'a> {
    graph: &'a Graph,
    target: &'a dyn Target,
    plain_attention: PlainAttention,
    plan: Plan,
    facts: Vec<Facts<'a>>,
    /// Whether each value is used by nodes that may end up in different kernels.
    shared: Vec<bool>,
    reuse: reuse::Reuse,
    /// The values whose buffers are theirs alone, so that a scatter may overwrite them.
    owned: HashMap<Value, BufferId>,
    /// The part of each row that is read, for the sorts that are not read whole.
    wanted: HashMap<Value, [vitric_ir::Dim; 2]>,
    variables: Vec<state::Variable>,
    saves: Vec<undo::Save<'a>>,
    /// Constants by the address and length of their bytes, so that tied weights share a buffer.
    constants: HashMap<(usize, usize, DType), BufferId>,
    drafts: Vec<Draft>,
    /// The last kernel that each kind of projection has started, which others of the kind may join.
    projections: HashMap<projections::Kind, usize>,
    /// Where the margins of each mask are, in each segment that has found them.
    margins: HashMap<(Value, usize), BufferId>,
    /// The values that have gained a storage, in order, so that a region's can be forgotten after it.
    storage_log: Vec<Value>,
    steps: Vec<Step>,
    now: Time,
    segment_start: Time,
}

/// Plans a verified graph.
pub fn plan(graph: &Graph, target: &dyn Target) -> Result<Plan> {
    let graph = graph.expand_recurrences(0, &|node| node.regions[0].is_straight())?;
    // Only the reference device tests TOSA's REQUIREs.
    let is_require = |node: &Node| matches!(node.op, Op::Check(_)) && node.origin.rules == Rules::Tosa;
    let graph = graph.rewrite(&mut |rewriter, node| match is_require(node) {
        true => Ok(Some(Vec::new())),
        false => scaled::prepare(rewriter, node, target),
    })?;
    let graph = accumulate::prepare(&graph, target)?;
    let graph = if target.is_wide() { selection::shorten_sorts(&graph)? } else { graph };
    let graph = match target.rows_to_fill() {
        Some(rows) => long_scans::spread_scans(&spread::spread_rows(&graph, rows)?, rows)?,
        None => graph,
    };
    let mut plain_attention = PlainAttention::default();
    let graph = &plain_attention.take_from(&graph)?.expand_composites(&|graph, node| match &node.op {
        Op::Composite(Composite::Softmax { .. } | Composite::Norm { .. } | Composite::RoundBlocks { .. }) => true,
        _ => products::has_anchor(graph, node, target),
    })?;
    let mut planner = Planner {
        graph,
        target,
        plain_attention,
        projections: HashMap::new(),
        margins: HashMap::new(),
        plan: Plan { symbols: graph.symbols.clone(), ..Plan::default() },
        facts: vec![Facts::default(); graph.types.len()],
        shared: fuse::shared_values(graph),
        reuse: reuse::Reuse::of(graph),
        owned: HashMap::new(),
        wanted: selection::wanted_parts(graph),
        variables: Vec::new(),
        saves: Vec::new(),
        constants: HashMap::new(),
        drafts: Vec::new(),
        storage_log: Vec::new(),
        steps: Vec::new(),
        now: 0,
        segment_start: 0,
    };
    planner.declare_variables();
    planner.declare_inputs();
    planner.visit_all(&graph.main);
    for (index, &output) in graph.main.results.iter().enumerate() {
        let updated = graph.outputs[index].updates.filter(|&input| planner.plan.updates(input));
        let buffer =
            updated.map(|input| planner.plan.inputs[input]).unwrap_or_else(|| planner.output_buffer(output, index));
        planner.plan.outputs.push(buffer);
    }
    planner.run_segment();
    planner.plan_undo();
    Ok(planner.finish())
}

impl<'a> Planner<'a> {
    fn ty(&self, value: Value) -> &'a Type {
        self.graph.ty(value)
    }

    fn shape(&self, value: Value) -> &'a [Dim] {
        &self.ty(value).shape
    }

    fn facts(&self, value: Value) -> &Facts<'a> {
        &self.facts[value.index()]
    }

    fn facts_mut(&mut self, value: Value) -> &mut Facts<'a> {
        &mut self.facts[value.index()]
    }

    fn buffer(&mut self, ty: &Type, home: Home) -> BufferId {
        self.plan.buffers.push(Buffer { dtype: ty.dtype, elements: ty.elements(), home });
        self.plan.buffers.len() - 1
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    fn visit_all(&mut self, region: &'a Region) {
        for node in &region.nodes {
            let ready = node.operands.iter().map(|&operand| self.facts(operand).ready).max().unwrap_or(0);
            for &result in &node.results {
                *self.facts_mut(result) = Facts { producer: Some(node), ready, ..Facts::default() };
            }
            self.visit(node);
            if let Some(&part) = node.results.first().filter(|result| self.reuse.copied.contains(result)) {
                self.detach(part);
            }
        }
    }

    fn visit(&mut self, node: &'a Node) {
        match &node.op {
            Op::Const(tensor) => {
                let key = (tensor.bytes().as_ptr().addr(), tensor.len(), tensor.dtype());
                let known = self.constants.get(&key).copied();
                let buffer = known.unwrap_or_else(|| self.buffer(&tensor.ty(), Home::Constant(tensor.clone())));
                self.constants.insert(key, buffer);
                self.remember(node.results[0], Storage::dense(buffer, self.shape(node.results[0])));
            }
            // The same bytes, read as another dtype.
            Op::Bitcast(_) => {
                let buffer = self.dense(node.operands[0]);
                self.assign(node.results[0], buffer);
            }
            Op::Size(_) | Op::Iota(_) => {}
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(..) => self.fuse(node),
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice { .. } | Op::Expand(_) | Op::Reverse(_) => self.fuse(node),
            Op::Tile(_) | Op::Pad(_) | Op::Concat(_) | Op::Gather { .. } => self.fuse(node),
            Op::Scatter { coordinates, combine } => self.scatter(node, coordinates, *combine),
            Op::Reduce { combine, axes } => self.reduce(node, *combine, axes),
            Op::ArgReduce { axis, greatest, nan } => self.arg_reduce(node, *axis, *greatest, *nan),
            Op::Scan { combine, axis } => self.scan(node, *combine, *axis),
            Op::ArgSort { axis, descending } => self.sort(node, *axis, *descending),
            Op::MatMul(product) => self.mat_mul(node, *product),
            Op::Conv { window, groups, product } => self.conv(node, window, *groups, *product),
            Op::Pool { window, combine } => self.pool(node, window, *combine),
            Op::Composite(Composite::Softmax { axis, log, safe }) => self.softmax(node, *axis, *log, *safe),
            Op::Composite(Composite::Norm { epsilon, centred }) => self.norm(node, *epsilon, *centred),
            Op::Composite(Composite::Attention { scale, causal }) => self.attention(node, *scale, *causal),
            Op::Composite(Composite::ScaledMatMul) => self.scaled_mat_mul(node),
            Op::Composite(Composite::Fourier { inverse, .. }) => self.fourier(node, *inverse),
            Op::Composite(Composite::Segments { combine }) => self.segments(node, *combine),
            // The product that follows it does the rounding.
            Op::Composite(Composite::RoundBlocks { .. }) => {}
            Op::Composite(other) => unreachable!("{other:?} has no anchor, so it was expanded"),
            Op::If => self.branch(node),
            Op::Recurrence { states } => self.recur(node, *states),
            Op::Custom(custom) => self.call_host(node, custom),
            Op::While => self.repeat(node),
            Op::VariableRead(variable) => self.read_variable(node, *variable),
            Op::VariableWrite(variable) => self.write_variable(node, *variable),
            Op::ReadSize(symbol) => self.read_size(node, *symbol),
            Op::Guard { holds, message } => {
                self.steps.push(Step::Guard {
                    holds: holds.clone(),
                    message: message.clone(),
                    origin: node.origin.clone(),
                });
            }
            Op::Check(message) => self.check(node, message),
        }
    }

    /// Ends the current segment, and adds the step that runs it.
    fn run_segment(&mut self) {
        self.steps.push(Step::Run(self.plan.segments.len()));
        self.plan.segments.push(Segment::default());
        self.segment_start = self.tick();
    }

    /// Ends the current segment, unless it has no kernel.
    fn flush(&mut self) {
        if self.drafts.last().is_some_and(|draft| draft.segment == self.plan.segments.len()) {
            self.run_segment();
        }
    }

    fn finish(self) -> Plan {
        let mut plan = Plan { steps: self.steps, ..self.plan };
        let mut first_segment = vec![None; plan.buffers.len()];
        // The sort is stable, and a kernel is added only after those that it caused, so this order is a valid one.
        for draft in self.drafts.into_iter().sorted_by_key(|draft| draft.time) {
            let segment = draft.segment;
            let Some(kernel) = tidy::finish(draft) else { continue };
            for &buffer in &kernel.buffers {
                let home = &mut plan.buffers[buffer].home;
                if matches!(home, Home::Arena) && *first_segment[buffer].get_or_insert(segment) != segment {
                    *home = Home::Carried;
                }
            }
            chain::append(&mut plan.segments[segment].kernels, kernel);
        }
        plan.segments.iter_mut().for_each(|segment| waves::arrange(&mut segment.kernels, self.target.overlaps()));
        crate::find_owners(std::slice::from_mut(&mut plan));
        plan
    }
}
