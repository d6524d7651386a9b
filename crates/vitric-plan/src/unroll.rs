//! A short reduction as a map, with its terms written out.

use itertools::Itertools;
use vitric_ir::Dim;
use vitric_ir::view::unflatten;

use crate::copies::Copies;
use crate::{Anchor, Body, Expr, Typed};

impl Body {
    /// The same kernel as a map, if it is a reduction of a fixed number of terms, and of at least one.
    pub fn unrolled(&self) -> Option<Self> {
        let Anchor::Reduce { over, reduction } = &self.anchor else { return None };
        let (point, dtype) = (Dim::vars(&self.space), self.exprs[reduction.value].dtype);
        let (mut copies, mut total) = (Copies::new(self), None);
        for number in 0..self.anchor.depth().size()? {
            copies.start([point.clone(), unflatten(number.into(), over)].concat());
            let term = copies.copy(reduction.value);
            let joined = |total| Typed { expr: Expr::Binary(reduction.combine.binary(), total, term), dtype };
            total = Some(total.map_or(term, |total| copies.push(joined(total))));
        }
        copies.start(point);
        for result in self.exprs.iter().positions(|typed| matches!(typed.expr, Expr::Result(_))) {
            copies.replace(result, total?);
        }
        let stores = copies.stores();
        Some(Self { anchor: Anchor::Map, exprs: copies.exprs, stores, ..self.clone() })
    }
}
