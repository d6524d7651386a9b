//! A kernel's scalar expressions and stores, at a few points side by side.

use itertools::Itertools;
use vitric_ir::view::unflatten;
use vitric_ir::{Atom, Binary, DType, Dim, Unary};
use vitric_plan::{Body, Expr, ExprId, Typed, data_in};

use crate::Parameter;
use crate::builder::{Operand, Pointer, Ty, Val, hidden, int, when};
use crate::context::{Context, divisible};
use crate::math::{self, narrow::narrow};
use crate::storage::{Place, WIDEST};

/// How many points an invocation takes at once, where it can.
pub const LANES: usize = 4;

/// [`LANES`] if `size` is a multiple of that, and 1 otherwise.
pub fn lanes_for(size: &Dim) -> usize {
    if divisible(size, LANES) { LANES } else { 1 }
}

/// As [`lanes_for`], but twice as many if that still makes one access of each of a kernel's stores.
pub fn most_lanes(body: &Body, size: &Dim) -> usize {
    let is_narrow = body.stores.iter().all(|store| 2 * LANES * body.slots[store.slot].size() <= WIDEST);
    if is_narrow && divisible(size, 2 * LANES) { 2 * LANES } else { lanes_for(size) }
}

/// Whether all that a kernel stores is rounded to 16 bits, and nothing in it magnifies a small error.
pub fn may_be_rough(body: &Body) -> bool {
    use Unary::{Ceil, Cos, Floor, Round, Sin, Trunc};
    let magnifies = |typed: &Typed| match typed.expr {
        Expr::Unary(Sin | Cos | Floor | Ceil | Trunc | Round, _) | Expr::Binary(Binary::Rem | Binary::Pow, ..) => true,
        Expr::Convert(x) => body.exprs[x].dtype.is_float(),
        _ => false,
    };
    body.stores.iter().all(|store| matches!(body.slots[store.slot], DType::F16 | DType::BF16))
        && !body.exprs.iter().any(magnifies)
}

/// The coordinates in `shape` of the `lanes` positions that make up the run of this `number`.
pub fn run_of(number: &Dim, lanes: usize, shape: &[Dim]) -> Vec<Vec<Dim>> {
    (0..lanes).map(|lane| unflatten(number * lanes + lane, shape)).collect()
}

/// The same `outer` coordinates in front of each of `inner`.
pub fn nested(outer: &[Dim], inner: Vec<Vec<Dim>>) -> Vec<Vec<Dim>> {
    inner.into_iter().map(|inner| [outer, &inner].concat()).collect()
}

/// Whether a driver might find an expression to be a constant float that is zero, infinite or NaN, or a count of
/// nothing that becomes one.
fn may_be_special_constant(body: &Body, Typed { expr, dtype }: &Typed) -> bool {
    match *expr {
        Expr::Const(value) => dtype.is_float() && !value.float().is_normal(),
        Expr::Result(_) => *dtype != DType::Bool && body.anchor.depth() == 0,
        Expr::Convert(x) => dtype.is_float() && matches!(body.exprs[x].expr, Expr::Const(_) | Expr::Index(_)),
        _ => false,
    }
}

/// Gives the value that an earlier expression has in one lane.
type Operands<'a> = &'a dyn Fn(ExprId) -> Val;

/// The expressions at some points, one in each lane. Lanes that read or write neighbouring elements share an access.
pub struct Lanes<'a> {
    cx: &'a Context<'a>,
    /// For each lane, the values of the kernel's variables.
    points: Vec<Vec<Dim>>,
    /// The anchor's results, each for all lanes.
    results: Vec<Vec<Val>>,
    /// Each expression for all lanes, or nothing if it has not been needed.
    values: Vec<Vec<Val>>,
}

impl Context<'_> {
    /// The expressions at these points, which must be in range.
    pub fn at(&self, points: Vec<Vec<Dim>>) -> Lanes<'_> {
        Lanes { cx: self, points, results: Vec::new(), values: vec![Vec::new(); self.body.exprs.len()] }
    }

    fn checked(&self, index: Val, size: &Dim, wrap: bool, check: Option<usize>) -> Val {
        let size = self.integer(size, index.ty);
        let wrapped = if wrap { index.lt(0).select(index + size, index) } else { index };
        let inside = wrapped.within(size);
        if let Some(check) = check {
            when(!inside, || {
                let mut record = [vec![int(1), int(0)], index.to_words()].concat();
                if index.ty == Ty::I32 {
                    record.push(index.shift_signed(31));
                }
                let reports = Pointer { address: self.parameter(Parameter::Checks), writable: true };
                reports.store(int(check), Val::vector(&record));
            });
        }
        inside.select(wrapped, 0)
    }
}

impl Lanes<'_> {
    /// Gives the anchor's next result, for each lane.
    #[must_use]
    pub fn with(mut self, result: Vec<Val>) -> Self {
        self.results.push(result);
        self
    }

    /// Gives the anchor's next results, which are the same in all lanes.
    #[must_use]
    pub fn with_shared(self, results: &[Val]) -> Self {
        let lanes = self.points.len();
        results.iter().fold(self, |all, &result| all.with(vec![result; lanes]))
    }

    /// An expression in each lane.
    pub fn value(&mut self, id: ExprId) -> Vec<Val> {
        self.compute([id]);
        self.values[id].clone()
    }

    /// Starts the loads that the stores will need, as far as their places are known. [`Self::store`] then finds
    /// them made, if it comes later in the same block or in one inside it.
    pub fn prefetch(&self) {
        self.prefetch_for(self.cx.body.stored());
    }

    /// As [`Self::prefetch`], for some expressions.
    pub fn prefetch_for(&self, roots: impl IntoIterator<Item = ExprId>) {
        let body = self.cx.body;
        for id in body.reachable(roots) {
            if let Expr::Load { slot, index } = &body.exprs[id].expr
                && !body.writes(*slot)
                && data_in(index).is_empty()
            {
                self.cx.storage(*slot).fetch(&self.indices(index).map(Place::from).collect_vec());
            }
        }
    }

    /// Carries out the kernel's stores. All their loads come first, so that these are in flight together.
    pub fn store(self) {
        self.each_store(|storage, places, values| storage.store(places, values));
    }

    /// Gives `write` the places and the values of each store.
    pub fn each_store(mut self, write: impl Fn(crate::storage::Storage, &[Place], &[Val])) {
        let body = self.cx.body;
        self.compute(body.stored());
        for store in &body.stores {
            let valid = |lane: usize| store.guard.map_or(true.of(Ty::Bool), |guard| self.values[guard][lane]);
            let places =
                self.indices(&store.index).enumerate().map(|(lane, index)| Place { index, valid: valid(lane) });
            write(self.cx.storage(store.slot), &places.collect_vec(), &self.values[store.value]);
        }
    }

    fn compute(&mut self, roots: impl IntoIterator<Item = ExprId>) {
        let body = self.cx.body;
        for id in body.reachable(roots) {
            if self.values[id].is_empty() {
                let typed = &body.exprs[id];
                let values = self.expression(&body.exprs[id]);
                // Whatever it is told, lavapipe simplifies operations on such constants against IEEE 754.
                self.values[id] = if may_be_special_constant(body, typed) {
                    values.into_iter().map(hidden).collect()
                } else {
                    values
                };
            }
        }
    }

    /// An index of the kernel in each lane, in terms of the shader's variables.
    fn indices(&self, index: &Dim) -> impl Iterator<Item = Dim> {
        self.points.iter().enumerate().map(move |(lane, point)| {
            index.replace(&|atom| match atom {
                Atom::Var { id, .. } => Some(point[*id as usize].clone()),
                Atom::Data { id, extent } => {
                    Some(self.cx.variable(self.values[*id as usize][lane].convert(Ty::I32), extent))
                }
                _ => None,
            })
        })
    }

    fn expression(&self, Typed { expr, dtype }: &Typed) -> Vec<Val> {
        let cx = self.cx;
        let ty = math::register(*dtype);
        let each =
            |lane: &dyn Fn(Operands) -> Val| (0..self.points.len()).map(|at| lane(&|id| self.values[id][at])).collect();
        match *expr {
            Expr::Const(value) => each(&|_| math::constant(value, *dtype)),
            Expr::Index(ref index) => self.indices(index).map(|index| cx.integer(&index, ty)).collect(),
            Expr::Load { slot, ref index } => cx.storage(slot).load(self.indices(index)),
            Expr::Result(result) => self.results[result].clone(),
            Expr::Unary(function, x) => {
                let is_rough = may_be_rough(cx.body);
                let rough = |x: Val| is_rough.then(|| math::rough::unary(function, x)).flatten();
                each(&|of| rough(of(x)).unwrap_or_else(|| math::unary(function, of(x))))
            }
            Expr::Binary(function, a, b) => each(&|of| math::binary(function, of(a), of(b))),
            Expr::Compare(relation, a, b) => each(&|of| math::compare(relation, of(a), of(b))),
            Expr::Select(condition, a, b) => each(&|of| of(condition).select(of(a), of(b))),
            Expr::Convert(x) => each(&|of| math::convert(of(x), ty)),
            Expr::Narrow(dtype, x) => narrow(dtype, &self.values[x]),
            Expr::Checked { index, ref size, wrap, check } => each(&|of| cx.checked(of(index), size, wrap, check)),
        }
    }
}
