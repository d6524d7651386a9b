//! A kernel that can still gain expressions and stores.

use std::collections::HashMap;
use std::sync::Arc;

use vitric_ir::{DType, Dim, Numeric, Origin, Value};

use super::{Planner, Time};
use crate::{Body, BufferId, Check, Expr, ExprId, Kernel, Slot, Store, Typed};

pub struct Draft {
    pub kernel: Kernel,
    pub segment: usize,
    pub time: Time,
    /// The elements of graph values that the kernel has computed, by value and coordinates.
    pub elements: HashMap<(Value, Vec<Dim>), ExprId>,
    interned: HashMap<Typed, ExprId>,
}

impl Default for Draft {
    fn default() -> Self {
        let body = Body::default();
        let kernel = Kernel { body, buffers: Vec::new(), checks: Vec::new(), origin: Arc::default(), wave: 0 };
        Self { kernel, segment: 0, time: 0, elements: HashMap::new(), interned: HashMap::new() }
    }
}

impl Planner<'_> {
    /// A kernel of the current segment that runs at `time`, or at the start of the segment if that is later.
    pub(super) fn draft_at(&self, time: Time, space: &[Dim], origin: &Arc<Origin>) -> Draft {
        let mut draft =
            Draft { segment: self.plan.segments.len(), time: time.max(self.segment_start), ..Draft::default() };
        draft.kernel.body.space = space.to_vec();
        draft.kernel.origin = origin.clone();
        draft
    }

    /// A kernel that runs after all that there are.
    pub(super) fn draft(&mut self, space: &[Dim], origin: &Arc<Origin>) -> Draft {
        let time = self.tick();
        self.draft_at(time, space, origin)
    }
}

impl Draft {
    /// The variables of the space.
    pub fn vars(&self) -> Vec<Dim> {
        Dim::vars(&self.kernel.body.space)
    }

    /// The variables that follow those of the space, for an anchor that loops over `sizes`.
    pub fn inner_vars(&self, sizes: &[Dim]) -> Vec<Dim> {
        sizes.iter().enumerate().map(|(axis, size)| Dim::var(self.kernel.body.space.len() + axis, size)).collect()
    }

    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.kernel.body.exprs[id].expr
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.kernel.body.exprs[id].dtype
    }

    /// Adds an expression, unless the kernel has an equal one.
    pub fn push(&mut self, expr: Expr, dtype: DType) -> ExprId {
        let exprs = &mut self.kernel.body.exprs;
        *self.interned.entry(Typed { expr, dtype }).or_insert_with_key(|typed| {
            exprs.push(typed.clone());
            exprs.len() - 1
        })
    }

    pub fn slot(&mut self, buffer: BufferId, dtype: DType) -> Slot {
        let Kernel { body, buffers, .. } = &mut self.kernel;
        (0..buffers.len()).find(|&slot| buffers[slot] == buffer && body.slots[slot] == dtype).unwrap_or_else(|| {
            buffers.push(buffer);
            body.slots.push(dtype);
            buffers.len() - 1
        })
    }

    pub fn load(&mut self, buffer: BufferId, dtype: DType, index: Dim) -> ExprId {
        let slot = self.slot(buffer, dtype);
        self.push(Expr::Load { slot, index }, dtype.register())
    }

    pub fn store(&mut self, buffer: BufferId, dtype: DType, index: Dim, value: ExprId, guard: Option<ExprId>) {
        let slot = self.slot(buffer, dtype);
        // A store rounds by itself.
        let value = match *self.expr(value) {
            Expr::Narrow(narrow, wide) if narrow == dtype => wide,
            _ => value,
        };
        self.kernel.body.stores.push(Store { slot, index, value, guard });
    }

    pub fn add_check(&mut self, check: Check) -> usize {
        self.kernel.checks.push(check);
        self.kernel.checks.len() - 1
    }

    /// Lets the indices so far be out of range without failing the run.
    pub fn drop_checks(&mut self) {
        self.kernel.checks.clear();
        self.interned.retain(|typed, _| !matches!(typed.expr, Expr::Checked { .. }));
        for typed in &mut self.kernel.body.exprs {
            if let Expr::Checked { check, .. } = &mut typed.expr {
                *check = None;
            }
        }
    }
}
