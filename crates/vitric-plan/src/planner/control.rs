//! The places where the host looks at a result: branches, loops, sizes that depend on data, and checks.

use itertools::izip;
use vitric_ir::{Custom, DType, Dim, Message, Node, Region, Type, Unary, Value};

use super::Planner;
use super::access::Storage;
use crate::{BufferId, Check, Expr, Home, HostCall, Step};

impl<'a> Planner<'a> {
    /// Ends the current segment with a value of one element, where the host can read it.
    fn signal(&mut self, value: Value) -> BufferId {
        let buffer = self.buffer(self.ty(value), Home::Signal);
        self.write(value, &Storage::dense(buffer, self.shape(value)));
        self.run_segment();
        buffer
    }

    /// The steps that run a region and then `finish`.
    pub(super) fn region<T>(&mut self, region: &'a Region, finish: impl FnOnce(&mut Self) -> T) -> (Vec<Step>, T) {
        let outer = std::mem::take(&mut self.steps);
        let stored = self.storage_log.len();
        self.visit_all(region);
        let result = finish(self);
        self.flush();
        // The region may not run, so what it stored cannot be relied on.
        for value in self.storage_log.split_off(stored) {
            self.facts_mut(value).stored.pop();
        }
        (std::mem::replace(&mut self.steps, outer), result)
    }

    fn buffers_for(&mut self, values: &[Value], home: &Home) -> Vec<BufferId> {
        values.iter().map(|&value| self.buffer(self.ty(value), home.clone())).collect()
    }

    fn write_all(&mut self, values: &[Value], buffers: &[BufferId]) {
        izip!(values, buffers)
            .for_each(|(&value, &buffer)| self.write(value, &Storage::dense(buffer, self.shape(value))));
    }

    fn assign_all(&mut self, values: &[Value], buffers: &[BufferId]) {
        izip!(values, buffers).for_each(|(&value, &buffer)| self.assign(value, buffer));
    }

    pub(super) fn branch(&mut self, node: &'a Node) {
        let signal = self.signal(node.operands[0]);
        let results = self.buffers_for(&node.results, &Home::Carried);
        let [then, otherwise] = [0, 1].map(|side| {
            let region = &node.regions[side];
            self.region(region, |planner| planner.write_all(&region.results, &results)).0
        });
        self.steps.push(Step::If { signal, then, otherwise });
        self.assign_all(&node.results, &results);
    }

    pub(super) fn repeat(&mut self, node: &'a Node) {
        let (condition, body) = (&node.regions[0], &node.regions[1]);
        let carried = self.buffers_for(&node.results, &Home::Carried);
        self.write_all(&node.operands, &carried);
        self.flush();
        self.assign_all(&condition.parameters, &carried);
        let (condition, signal) = self.region(condition, |planner| planner.signal(condition.results[0]));
        self.assign_all(&body.parameters, &carried);
        for (&old, &new, &buffer) in izip!(&body.parameters, &body.results, &carried) {
            if self.reuse.last(old) == new {
                self.owned.insert(old, buffer);
            }
        }
        let (body, ()) = self.region(body, |planner| planner.carry(body, &carried, node));
        self.steps.push(Step::While { condition, signal, body });
        self.assign_all(&node.results, &carried);
    }

    /// Replaces the carried values by the body's results, but only once all of those are complete.
    fn carry(&mut self, body: &Region, carried: &[BufferId], node: &Node) {
        let changed =
            izip!(&body.results, &body.parameters, carried).filter(|(new, old, _)| self.reuse.last(**old) != **new);
        let (values, targets): (Vec<Value>, Vec<BufferId>) = changed.map(|(&new, _, &buffer)| (new, buffer)).unzip();
        let next = self.buffers_for(&values, &Home::Arena);
        self.write_all(&values, &next);
        for (value, from, to) in izip!(values, next, targets) {
            let dtype = self.ty(value).dtype;
            let space = [self.ty(value).elements()];
            let mut draft = self.draft(&space, &node.origin);
            let index = Dim::var(0, &space[0]);
            let element = draft.load(from, dtype, index.clone());
            draft.store(to, dtype, index, element, None);
            self.drafts.push(draft);
        }
    }

    /// The host's memory is slow for a device to read, so the results are copied from it once.
    pub(super) fn call_host(&mut self, node: &Node, custom: &Custom) {
        let buffers = self.buffers_for(&node.operands, &Home::Signal);
        self.write_all(&node.operands, &buffers);
        self.flush();
        let operands = izip!(buffers, &node.operands).map(|(id, &operand)| (id, self.ty(operand).clone())).collect();
        let results = self.buffers_for(&node.results, &Home::Signal);
        self.assign_all(&node.results, &results);
        self.steps.push(Step::Call(HostCall {
            custom: custom.clone(),
            operands,
            results,
            origin: node.origin.clone(),
        }));
        for &result in &node.results {
            let copy = Storage::dense(self.buffer(self.ty(result), Home::Arena), self.shape(result));
            self.copy(result, &copy, self.now);
            self.facts_mut(result).stored = vec![copy];
            self.facts_mut(result).ready = self.now;
        }
    }

    pub(super) fn read_size(&mut self, node: &Node, symbol: u32) {
        let signal = self.signal(node.operands[0]);
        self.steps.push(Step::ReadSize { signal, symbol, origin: node.origin.clone() });
    }

    /// A condition is checked as an index into one element: 0 where it holds, and 1 where it does not.
    pub(super) fn check(&mut self, node: &Node, message: &Message) {
        let condition = node.operands[0];
        let shape = self.shape(node.operands[0]);
        let mut draft = self.draft(shape, &node.origin);
        let holds = self.element(&mut draft, condition, &Dim::vars(shape));
        let fails = draft.unary(Unary::Not, holds);
        let index = draft.numeric(fails);
        let check = Some(draft.add_check(Check::Condition { origin: node.origin.clone(), message: message.clone() }));
        let checked = draft.push(Expr::Checked { index, size: Dim::ONE, wrap: false, check }, DType::I32);
        let unread = self.buffer(&Type::new(DType::I32, shape.to_vec()), Home::Arena);
        draft.store(unread, DType::I32, Storage::dense(unread, shape).index, checked, None);
        self.drafts.push(draft);
    }
}
