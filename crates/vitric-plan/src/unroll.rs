//! A short reduction as a map, with its terms written out.

use std::collections::HashMap;

use vitric_ir::view::unflatten;
use vitric_ir::{Atom, Dim};

use crate::{Anchor, Body, Expr, ExprId, Typed};

/// The expressions of the map so far, and the latest copy of each of the reduction's.
#[derive(Default)]
struct Copies {
    exprs: Vec<Typed>,
    latest: HashMap<ExprId, ExprId>,
}

impl Copies {
    fn push(&mut self, typed: Typed) -> ExprId {
        self.exprs.push(typed);
        self.exprs.len() - 1
    }

    /// `taps` are the values of the variables from `rank` on.
    fn index(&self, index: &Dim, rank: usize, taps: &[Dim]) -> Dim {
        index.replace(&|atom| match atom {
            Atom::Var { id, .. } => (*id as usize).checked_sub(rank).map(|tap| taps[tap].clone()),
            Atom::Data { id, extent } => {
                Some(Dim::atom(Atom::Data { id: self.latest[&(*id as usize)] as u32, extent: extent.clone() }))
            }
            _ => None,
        })
    }

    fn copy(&mut self, body: &Body, id: ExprId, taps: &[Dim]) {
        let mut typed = body.exprs[id].clone();
        typed.expr.arguments().into_iter().for_each(|argument| *argument = self.latest[argument]);
        if let Expr::Index(index) | Expr::Load { index, .. } = &mut typed.expr {
            *index = self.index(index, body.space.len(), taps);
        }
        let copy = self.push(typed);
        self.latest.insert(id, copy);
    }
}

impl Body {
    /// The same kernel as a map, if it is a reduction of a fixed number of terms, and of at least one.
    pub fn unrolled(&self) -> Option<Self> {
        let Anchor::Reduce { over, reduction } = &self.anchor else { return None };
        let (of_a_term, dtype) = (self.reachable([reduction.value]), self.exprs[reduction.value].dtype);
        let (mut copies, mut total) = (Copies::default(), None);
        for number in 0..self.anchor.depth().size()? {
            let taps = unflatten(number.into(), over);
            of_a_term.iter().for_each(|&id| copies.copy(self, id, &taps));
            let term = copies.latest[&reduction.value];
            let joined = |total| Typed { expr: Expr::Binary(reduction.combine.binary(), total, term), dtype };
            total = Some(total.map_or(term, |total| copies.push(joined(total))));
        }
        for id in self.reachable(self.stored()) {
            match self.exprs[id].expr {
                Expr::Result(_) => _ = copies.latest.insert(id, total?),
                _ => copies.copy(self, id, &[]),
            }
        }
        let mut stores = self.stores.clone();
        for store in &mut stores {
            store.index = copies.index(&store.index, self.space.len(), &[]);
            (store.value, store.guard) = (copies.latest[&store.value], store.guard.map(|guard| copies.latest[&guard]));
        }
        Some(Self { anchor: Anchor::Map, exprs: copies.exprs, stores, ..self.clone() })
    }
}
