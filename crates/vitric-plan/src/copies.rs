//! Copies of a body's expressions, in which the variables have new values and what those decide is decided.

use std::collections::HashMap;

use vitric_ir::{Atom, Binary, Compare, Dim, Scalar, Unary};

use crate::{Body, Expr, ExprId, Store, Typed, data_in};

pub struct Copies<'a> {
    body: &'a Body,
    values: Vec<Dim>,
    pub exprs: Vec<Typed>,
    made: HashMap<ExprId, ExprId>,
}

impl<'a> Copies<'a> {
    pub fn new(body: &'a Body) -> Self {
        Self { body, values: Vec::new(), exprs: Vec::new(), made: HashMap::new() }
    }

    /// Starts another copy, in which the variables have these values.
    pub fn start(&mut self, values: Vec<Dim>) {
        self.values = values;
        self.made.clear();
    }

    /// Lets one of the new expressions stand for one of the body's, in this copy.
    pub fn replace(&mut self, id: ExprId, copy: ExprId) {
        self.made.insert(id, copy);
    }

    pub fn push(&mut self, typed: Typed) -> ExprId {
        self.exprs.push(typed);
        self.exprs.len() - 1
    }

    /// Copies the body's stores.
    pub fn stores(&mut self) -> Vec<Store> {
        let body = self.body;
        let copy = |&Store { slot, ref index, value, guard }| Store {
            slot,
            index: self.index(index),
            value: self.copy(value),
            guard: guard.map(|guard| self.copy(guard)),
        };
        body.stores.iter().map(copy).collect()
    }

    /// The least and the greatest value of a number or an index.
    fn interval(&self, id: ExprId) -> Option<(i64, i64)> {
        match &self.body.exprs[id].expr {
            Expr::Const(Scalar::Int(number)) => Some((*number, *number)),
            Expr::Index(index) if data_in(index).is_empty() => Some(index.at(&self.values).interval()),
            _ => None,
        }
    }

    /// The value of a condition, if that is the same throughout.
    fn truth(&self, id: ExprId, depth: usize) -> Option<bool> {
        let inner = |id: ExprId| self.truth(id, depth.checked_sub(1)?);
        match self.body.exprs[id].expr {
            Expr::Compare(Compare::GreaterEqual, a, b) => {
                let ((least, greatest), (least_bound, greatest_bound)) = (self.interval(a)?, self.interval(b)?);
                (least >= greatest_bound || greatest < least_bound).then_some(least >= greatest_bound)
            }
            Expr::Unary(Unary::Not, x) => inner(x).map(|truth| !truth),
            Expr::Binary(Binary::And, a, b) => match [inner(a), inner(b)] {
                [Some(false), _] | [_, Some(false)] => Some(false),
                [a, b] => a.and(b),
            },
            _ => None,
        }
    }

    fn index(&mut self, index: &Dim) -> Dim {
        let data: HashMap<ExprId, ExprId> = data_in(index).into_iter().map(|id| (id, self.copy(id))).collect();
        index.replace(&|atom| match atom {
            Atom::Var { id, .. } => Some(self.values[*id as usize].clone()),
            Atom::Data { id, extent } => {
                Some(Dim::atom(Atom::Data { id: data[&(*id as usize)] as u32, extent: extent.clone() }))
            }
            _ => None,
        })
    }

    pub fn copy(&mut self, id: ExprId) -> ExprId {
        /// Conditions on positions are shallow, and those on data may share so much that a full search would not end.
        const DEEPEST_CONDITION: usize = 6;
        if let Some(&copy) = self.made.get(&id) {
            return copy;
        }
        let mut typed = self.body.exprs[id].clone();
        if let Expr::Select(condition, if_true, if_false) = typed.expr
            && let Some(truth) = self.truth(condition, DEEPEST_CONDITION)
        {
            return self.copy(if truth { if_true } else { if_false });
        }
        typed.expr.arguments().into_iter().for_each(|argument| *argument = self.copy(*argument));
        if let Expr::Index(index) | Expr::Load { index, .. } = &mut typed.expr {
            *index = self.index(index);
        }
        let copy = self.push(typed);
        self.replace(id, copy);
        copy
    }
}
