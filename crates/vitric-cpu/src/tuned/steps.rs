//! The first steps of an epilogue, as far as they can be applied to a tile while it is in registers.

use vitric_ir::{Binary, DType, Dim, Nan, Scalar};
use vitric_plan::{Expr, ExprId, Slot};

use super::tile::WIDEST;
use crate::frame::{Address, Binder, Frame};
use crate::grid::Grid;
use crate::vm::View;

/// Elements that are contiguous along the columns of a grid.
#[derive(Clone, Copy)]
pub struct Plane {
    address: Address,
    /// The bytes between rows, and between columns.
    pub stride: isize,
    pub size: usize,
}

impl Plane {
    pub fn of(binder: &Binder, grid: &Grid, slot: Slot, index: &Dim, dtypes: &[DType]) -> Option<Self> {
        let ([rows, columns], dtype) = (grid.strides(index)?, binder.dtype(slot));
        let address = binder.address(slot, index.offset() as isize);
        let size = dtype.size();
        (dtypes.contains(&dtype) && !binder.empty[slot] && columns == 1).then_some(Self {
            address,
            stride: rows * size as isize,
            size,
        })
    }

    /// An `f32` or `i32` that is the same along each row.
    fn of_rows(binder: &Binder, grid: &Grid, slot: Slot, index: &Dim, dtype: DType) -> Option<Self> {
        let ([rows, columns], size) = (grid.strides(index)?, dtype.size());
        let address = binder.address(slot, index.offset() as isize);
        let fits = binder.dtype(slot) == dtype && !binder.empty[slot] && columns == 0;
        fits.then_some(Self { address, stride: rows * size as isize, size: 0 })
    }

    #[inline(always)]
    pub fn view(&self, frame: &Frame, row: usize, column: usize) -> View {
        View { start: frame.at(self.address), stride: self.stride }.from::<u8>(row, column * self.size)
    }
}

pub enum Operand {
    Plane(Plane),
    /// One element for each row.
    Column(Plane),
    Constant(Box<[u32; WIDEST]>),
    /// The product of an element for each row and one for each column: scales, or a zero point's share of the sums.
    Outer {
        by_row: Plane,
        by_column: Plane,
        of_integers: bool,
    },
}

pub enum Step {
    Add(Operand),
    AddInt(Operand),
    Mul(Operand),
    /// NaN stays.
    Clamp(f32, f32),
    ToFloat,
}

/// The steps that lead from an anchor's result towards `roots`, and the expression that they arrive at.
pub fn steps(binder: &Binder, grid: &Grid, result: usize, roots: &[ExprId]) -> (Vec<Step>, Option<ExprId>) {
    let exprs = &binder.body.exprs;
    let live = binder.body.reachable(roots.iter().copied());
    let results: Vec<ExprId> = live.iter().copied().filter(|&id| exprs[id].expr == Expr::Result(result)).collect();
    let [mut last] = results[..] else { return (Vec::new(), None) };
    let mut steps = Vec::new();
    while !roots.contains(&last) {
        let mut users = live.iter().copied().filter(|&id| exprs[id].expr.operands().contains(&last));
        let (Some(user), None) = (users.next(), users.next()) else { break };
        let Some(step) = step(binder, grid, last, user) else { break };
        match (steps.last_mut(), step) {
            (Some(Step::Clamp(_, high)), Step::Clamp(f32::NEG_INFINITY, limit)) => *high = high.min(limit),
            (_, step) => steps.push(step),
        }
        last = user;
    }
    (steps, Some(last))
}

/// The step from `value` to `user`, if there is one.
fn step(binder: &Binder, grid: &Grid, value: ExprId, user: ExprId) -> Option<Step> {
    let exprs = &binder.body.exprs;
    let dtype = exprs[user].dtype;
    let constant = |scalar: Scalar| Operand::Constant(Box::new([scalar.encode(dtype) as u32; WIDEST]));
    let (function, other) = match (&exprs[user].expr, exprs[value].dtype, dtype) {
        (Expr::Convert(_), DType::I32, DType::F32) => return Some(Step::ToFloat),
        (&Expr::Binary(function, a, b), ..) => (function, &exprs[if a == value { b } else { a }].expr),
        _ => return None,
    };
    if let (&Expr::Binary(Binary::Sub, a, _), Expr::Const(Scalar::Float(number))) = (&exprs[user].expr, other) {
        return (a == value && dtype == DType::F32).then(|| Step::Add(constant((-number).into())));
    }
    let operand = || match other {
        &Expr::Const(scalar) => Some(constant(scalar)),
        Expr::Load { slot, index } => Plane::of(binder, grid, *slot, index, &[dtype])
            .map(Operand::Plane)
            .or_else(|| Plane::of_rows(binder, grid, *slot, index, dtype).map(Operand::Column)),
        &Expr::Binary(Binary::Mul, a, b) => {
            let [a, b] = [a, b].map(|id| &exprs[id].expr);
            outer(binder, grid, [a, b], dtype).or_else(|| outer(binder, grid, [b, a], dtype))
        }
        _ => None,
    };
    let limit =
        if let Expr::Const(scalar) = other { Some(scalar.float() as f32).filter(|x| !x.is_nan()) } else { None };
    match (function, dtype) {
        (Binary::Add, DType::F32) => operand().map(Step::Add),
        (Binary::Add, DType::I32) => operand().map(Step::AddInt),
        (Binary::Mul, DType::F32) => operand().map(Step::Mul),
        (Binary::Max(Nan::Propagate), DType::F32) => Some(Step::Clamp(limit?, f32::INFINITY)),
        (Binary::Min(Nan::Propagate), DType::F32) => Some(Step::Clamp(f32::NEG_INFINITY, limit?)),
        _ => None,
    }
}

fn outer(binder: &Binder, grid: &Grid, factors: [&Expr; 2], dtype: DType) -> Option<Operand> {
    let [Expr::Load { slot: first, index: by_row }, Expr::Load { slot: second, index: by_column }] = factors else {
        return None;
    };
    Some(Operand::Outer {
        by_row: Plane::of_rows(binder, grid, *first, by_row, dtype)?,
        by_column: Plane::of(binder, grid, *second, by_column, &[dtype]).filter(|plane| plane.stride == 0)?,
        of_integers: dtype == DType::I32,
    })
}
