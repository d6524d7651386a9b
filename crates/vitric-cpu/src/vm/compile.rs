//! From a kernel's expressions to a [`Program`].

use std::collections::HashMap;

use vitric_ir::{Atom, Binary, DType, Dim, Nan, Numeric, Scalar, Unary};
use vitric_plan::{Expr, ExprId, Slot};

use super::lanes::{Arithmetic, Function};
use super::moves::EACH;
use super::schedule::schedule;
use super::{Access, FULL, Instruction, Op, Program, Value, Varies};
use crate::frame::{Address, Binder};
use crate::grid::{COLUMNS, Grid, ROWS, lone_variable};
use crate::quantised::{Dequantiser, Quantiser};

const UNIFORM: Varies = [false, false];

/// The type that holds a register type's values in a program.
fn held(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I32 } else { dtype.register() }
}

pub struct Compiler<'a, 'b> {
    binder: &'a mut Binder<'b>,
    grid: &'a Grid,
    /// How the anchor's results vary. Result `i` is input `i`.
    results: Varies,
    instructions: Vec<Instruction>,
    values: HashMap<ExprId, Value>,
    /// For each load and each narrowing, its value before that is widened.
    narrow_values: HashMap<ExprId, Value>,
    /// The expression that input 0 stands for.
    given: Option<ExprId>,
}

impl<'a, 'b> Compiler<'a, 'b> {
    pub fn new(binder: &'a mut Binder<'b>, grid: &'a Grid, results: Varies) -> Self {
        Self {
            binder,
            grid,
            results,
            instructions: Vec::new(),
            values: HashMap::new(),
            narrow_values: HashMap::new(),
            given: None,
        }
    }

    /// Takes the value of an expression, which the anchor has already computed, from input 0.
    pub fn given(self, given: Option<ExprId>) -> Self {
        Self { given, ..self }
    }

    /// A program whose result is an expression at every point of the block.
    pub fn value(mut self, root: ExprId) -> Program {
        self.compute([root]);
        let result = self.spread(self.values[&root], FULL);
        schedule(self.instructions, Some(result), &mut self.binder.scratch)
    }

    /// If an expression only gathers contiguous rows of `f32`: their buffer, and a program for the offset of each, which
    /// takes blocks of one column.
    pub fn gathered_rows(mut self, root: ExprId) -> Option<(Address, Program)> {
        self.compute([root]);
        let last = self.instructions.pop().filter(|_| self.values[&root] == self.instructions.len())?;
        let Op::Load { access: Access { address, strides: [0, 1], tables: [Some(rows), None, None] }, .. } = last.op
        else {
            return None;
        };
        (last.dtype == DType::F32).then(|| (address, schedule(self.instructions, Some(rows), &mut self.binder.scratch)))
    }

    /// A program that does the kernel's stores, after all of its loads.
    pub fn stores(mut self) -> Program {
        let body = self.binder.body;
        self.compute(body.stored());
        let mut stores = Vec::new();
        for store in &body.stores {
            let dtype = self.binder.dtype(store.slot);
            let value = self.narrowed(store.value, dtype, self.binder.bias(store.slot));
            let operands = [value].into_iter().chain(store.guard.map(|guard| self.values[&guard]));
            let operands: Vec<Value> = operands.collect();
            let operands = operands.into_iter().map(|operand| self.spread(operand, FULL)).collect();
            let (access, _) = self.access(store.slot, &store.index, FULL);
            if !self.binder.empty[store.slot] {
                stores.push(Instruction { op: Op::Store(access), operands, dtype, varies: FULL });
            }
        }
        self.instructions.extend(stores);
        schedule(self.instructions, None, &mut self.binder.scratch)
    }

    /// A program that combines the value of the kernel's one store with its element.
    pub fn accumulation(mut self, combine: vitric_ir::Combine) -> Program {
        let store = &self.binder.body.stores[0];
        self.compute(self.binder.body.stored());
        let guard = store.guard.map(|guard| self.values[&guard]);
        let by_rows = guard.is_none_or(|guard| !self.instructions[guard].varies[COLUMNS]);
        let mut operands = vec![self.spread(self.values[&store.value], FULL)];
        operands.extend(guard.map(|guard| self.spread(guard, [true, !by_rows])));
        let (access, _) = self.access(store.slot, &store.index, FULL);
        if !self.binder.empty[store.slot] {
            let (op, dtype) = (Op::Accumulate { access, combine, by_rows }, self.binder.dtype(store.slot));
            self.instructions.push(Instruction { op, operands, dtype, varies: FULL });
        }
        schedule(self.instructions, None, &mut self.binder.scratch)
    }

    fn compute(&mut self, roots: impl IntoIterator<Item = ExprId>) {
        let exprs = &self.binder.body.exprs;
        let mut needed = vec![false; exprs.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for id in (0..exprs.len()).rev() {
            if needed[id] && self.given != Some(id) {
                exprs[id].expr.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        for id in (0..exprs.len()).filter(|&id| needed[id]) {
            let value = self.expression(id);
            self.values.insert(id, value);
        }
    }

    fn expression(&mut self, id: ExprId) -> Value {
        let exprs = &self.binder.body.exprs;
        let dtype = held(exprs[id].dtype);
        let operands: Vec<Value> = match &exprs[id].expr {
            _ if self.given == Some(id) => return self.push(Op::Input(0), &[], dtype, self.results),
            expr => expr.operands().iter().map(|operand| self.values[operand]).collect(),
        };
        if let Some((dequantiser, levels)) = Dequantiser::of(self.binder, id)
            && let Some(&bytes) = self.narrow_values.get(&levels)
        {
            return self.combine(Op::Arithmetic(Arithmetic::Dequantise(dequantiser)), &[bytes], dtype);
        }
        let is = |id: ExprId, number: f64| exprs[id].expr == Expr::Const(number.into());
        let gates = |gate: ExprId, x: ExprId| dtype == DType::F32 && exprs[gate].expr == Expr::Unary(Unary::Sigmoid, x);
        match exprs[id].expr {
            Expr::Const(scalar) => self.constant(scalar, dtype),
            Expr::Index(ref index) => {
                let value = self.index(index);
                self.convert(value, dtype)
            }
            Expr::Load { slot, .. } if self.binder.empty[slot] => self.constant(0.into(), dtype),
            Expr::Load { slot, ref index } => {
                let (access, varies) = self.access(slot, index, UNIFORM);
                let load = Op::Load { access, borrow: !self.binder.overwrites(slot) };
                let bias = self.binder.bias(slot);
                let stored = self.push(load, &[], if bias == 0 { self.binder.dtype(slot) } else { DType::U8 }, varies);
                self.narrow_values.insert(id, stored);
                let widened = self.convert(stored, dtype);
                self.shifted(widened, -bias)
            }
            Expr::Result(result) => self.push(Op::Input(result), &[], dtype, self.results),
            Expr::Unary(Unary::Not, _) if exprs[id].dtype == DType::Bool => {
                let one = self.constant(1.into(), dtype);
                self.binary(Binary::Xor, operands[0], one)
            }
            Expr::Unary(function, _) => self.apply(Function::Unary(function), &operands, dtype),
            // The library's power is many times slower than two products, and squares and cubes are common.
            Expr::Binary(Binary::Pow, _, power) if is(power, 2.0) || is(power, 3.0) => {
                let square = self.binary(Binary::Mul, operands[0], operands[0]);
                if is(power, 2.0) { square } else { self.binary(Binary::Mul, square, operands[0]) }
            }
            Expr::Binary(Binary::Pow, base, _) if is(base, 2.0) && dtype == DType::F32 => {
                self.apply(Function::Exp2, &operands[1..], dtype)
            }
            Expr::Binary(Binary::Mul, a, b) if gates(a, b) || gates(b, a) => {
                self.apply(Function::Silu, &[operands[usize::from(gates(a, b))]], dtype)
            }
            Expr::Binary(function, ..) => self.binary(function, operands[0], operands[1]),
            Expr::Compare(relation, ..) => self.apply(Function::Compare(relation), &operands, dtype),
            Expr::Select(..) => self.apply(Function::Select, &operands, dtype),
            Expr::Convert(_) => self.convert(operands[0], dtype),
            Expr::Narrow(narrow, wide) => {
                let stored = self.narrowed(wide, narrow, 0);
                self.narrow_values.insert(id, stored);
                self.convert(stored, dtype)
            }
            Expr::Checked { ref size, wrap, check, .. } => {
                let index = self.convert(operands[0], DType::I64);
                let checked = self.combine(Op::Checked { size: size.offset(), wrap, check }, &[index], DType::I64);
                self.convert(checked, dtype)
            }
        }
    }

    /// An expression, which has been computed, as this dtype holds it. Bytes are `bias` above it.
    fn narrowed(&mut self, id: ExprId, dtype: DType, bias: i32) -> Value {
        if matches!(dtype, DType::I8 | DType::U8)
            && let Some((quantiser, source)) = Quantiser::of(self.binder, id, self.given, bias)
        {
            return self.combine(Op::Arithmetic(Arithmetic::Quantise(quantiser)), &[self.values[&source]], dtype);
        }
        let value = self.shifted(self.values[&id], bias);
        self.convert(value, dtype)
    }

    /// Adds a bias to an `I32`. Without one, any value will do.
    fn shifted(&mut self, value: Value, bias: i32) -> Value {
        if bias == 0 {
            return value;
        }
        let bias = self.constant(i64::from(bias).into(), DType::I32);
        self.binary(Binary::Add, value, bias)
    }

    /// Adds an instruction, unless an equal one was added a short while ago.
    fn push(&mut self, op: Op, operands: &[Value], dtype: DType, varies: Varies) -> Value {
        // Keeping a value for long takes a register, which only a load with strides is worth.
        let is_costly = matches!(&op, Op::Load { access, .. } if access.strides[COLUMNS].abs() > 1);
        let instruction = Instruction { op, operands: operands.to_vec(), dtype, varies };
        let mut recent = (0..self.instructions.len()).rev().take(if is_costly { 4096 } else { 256 });
        recent.find(|&value| self.instructions[value] == instruction).unwrap_or_else(|| {
            self.instructions.push(instruction);
            self.instructions.len() - 1
        })
    }

    fn constant(&mut self, scalar: Scalar, dtype: DType) -> Value {
        self.push(Op::Const(scalar.encode(dtype)), &[], dtype, UNIFORM)
    }

    fn spread(&mut self, value: Value, to: Varies) -> Value {
        self.widen(value, to, false)
    }

    fn widen(&mut self, value: Value, to: Varies, briefly: bool) -> Value {
        let Instruction { ref op, dtype, varies, .. } = self.instructions[value];
        let suits = varies == to || (briefly && matches!(op, Op::Const(_)));
        if suits { value } else { self.push(Op::Spread { briefly }, &[value], dtype, to) }
    }

    /// An instruction that varies wherever one of its operands does.
    fn combine(&mut self, op: Op, operands: &[Value], dtype: DType) -> Value {
        let varies = [ROWS, COLUMNS].map(|side| operands.iter().any(|&value| self.instructions[value].varies[side]));
        let briefly = matches!(op, Op::Arithmetic(_));
        let operands: Vec<Value> = operands.iter().map(|&operand| self.widen(operand, varies, briefly)).collect();
        self.push(op, &operands, dtype, varies)
    }

    fn apply(&mut self, function: Function, operands: &[Value], result: DType) -> Value {
        let dtype = self.instructions[operands[operands.len() - 1]].dtype;
        self.combine(Op::Arithmetic(Arithmetic::Apply(function, dtype)), operands, result)
    }

    fn binary(&mut self, function: Binary, a: Value, b: Value) -> Value {
        self.apply(Function::Binary(function), &[a, b], self.instructions[a].dtype)
    }

    fn convert(&mut self, value: Value, to: DType) -> Value {
        let Instruction { ref op, ref operands, dtype: from, .. } = self.instructions[value];
        let widened = from == held(to) || (from, to) == (DType::I64, DType::I32);
        match *op {
            _ if from == to => value,
            // Widening loses nothing, so the way back needs no instruction.
            Op::Arithmetic(Arithmetic::Convert { from: origin, .. })
                if origin == to && widened && to.size() < from.size() =>
            {
                operands[0]
            }
            _ => self.combine(Op::Arithmetic(Arithmetic::Convert { from, to }), &[value], to),
        }
    }

    fn add(&mut self, sum: Option<Value>, term: Value) -> Option<Value> {
        Some(sum.map_or(term, |sum| self.binary(Binary::Add, sum, term)))
    }

    fn positions(&mut self, side: usize, index: &Dim) -> Value {
        self.push(Op::Positions(side, self.grid.walk(side, index)), &[], DType::I64, [side == ROWS, side == COLUMNS])
    }

    fn atom(&mut self, atom: &Atom) -> Value {
        let (function, a, b) = match atom {
            Atom::Symbol { .. } | Atom::Formula(_) => unreachable!("the sizes are bound"),
            Atom::Var { .. } => return self.index(&Dim::atom(atom.clone())),
            Atom::Data { id, .. } => return self.convert(self.values[&(*id as usize)], DType::I64),
            Atom::Div(a, b) => (Function::FloorDiv, a, b),
            Atom::Min(a, b) => (Function::Binary(Binary::Min(Nan::Ignore)), a, b),
            Atom::Max(a, b) => (Function::Binary(Binary::Max(Nan::Ignore)), a, b),
        };
        let operands = [self.index(a), self.index(b)];
        self.apply(function, &operands, DType::I64)
    }

    /// The terms of an index that are not affine, summed by how they vary: as [`Access::tables`].
    fn irregular(&mut self, index: &Dim) -> [Option<Value>; 3] {
        let mut tables = [None; 3];
        for term in index.terms().iter().filter(|term| lone_variable(&term.factors).is_none()) {
            let mut factors: Vec<Value> = term.factors.iter().map(|atom| self.atom(atom)).collect();
            factors.extend((term.coefficient != 1).then(|| self.constant(term.coefficient.into(), DType::I64)));
            let product = factors[1..].iter().fold(factors[0], |a, &b| self.binary(Binary::Mul, a, b));
            let table = match self.instructions[product].varies {
                FULL => EACH,
                [false, true] => COLUMNS,
                _ => ROWS,
            };
            tables[table] = self.add(tables[table], product);
        }
        tables
    }

    fn index(&mut self, index: &Dim) -> Value {
        let mut terms = self.irregular(index);
        for side in [ROWS, COLUMNS] {
            if self.grid.walk(side, index).stride() != Some(0) {
                let positions = self.positions(side, index);
                terms[side] = self.add(terms[side], positions);
            }
        }
        let offset = (index.offset() != 0).then(|| self.constant(index.offset().into(), DType::I64));
        let sum = terms.into_iter().flatten().fold(offset, |sum, term| self.add(sum, term));
        sum.unwrap_or_else(|| self.constant(0.into(), DType::I64))
    }

    /// The elements at an index, and how they vary, which is at least as `varies` says.
    fn access(&mut self, slot: Slot, index: &Dim, mut varies: Varies) -> (Access, Varies) {
        let mut tables = self.irregular(index);
        let mut strides = [0; 2];
        for side in [ROWS, COLUMNS] {
            match self.grid.walk(side, index).stride() {
                Some(stride) => strides[side] = stride,
                None => {
                    let positions = self.positions(side, index);
                    tables[side] = self.add(tables[side], positions);
                }
            }
            varies[side] |= strides[side] != 0 || tables.iter().flatten().any(|&t| self.instructions[t].varies[side]);
        }
        tables[ROWS] = tables[ROWS].map(|table| self.spread(table, [varies[ROWS], false]));
        (Access { address: self.binder.address(slot, index.offset() as isize), strides, tables }, varies)
    }
}
