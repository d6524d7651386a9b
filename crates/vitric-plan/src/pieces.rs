//! A map of fixed sizes, cut where its indices change their form, as they do at the seams of a concatenation, a padding
//! or a roll. Each piece then reads only its own source, at plain strides.

use std::ops::Range;

use vitric_ir::{Atom, Compare, Dim, Scalar};

use crate::copies::Copies;
use crate::{Anchor, Body, Expr, ExprId, Typed, data_in};

const MOST_PIECES: usize = 8;
/// A smaller map does not repay the start of another.
const LEAST_POINTS: usize = 1 << 14;
/// A last axis up to the first length is written out, as the parts of a complex number are. Below the second, its pieces
/// would be too narrow for vectors.
const WRITTEN_OUT: usize = 4;
const WORTH_CUTTING: usize = 32;

/// The axis and the position at which an index crosses 0, if it is linear in just that axis.
fn crossing(index: &Dim) -> Option<(usize, usize)> {
    let [term] = index.terms() else { return None };
    let [Atom::Var { id, extent }] = &term.factors[..] else { return None };
    let (slope, offset) = (term.coefficient, index.offset());
    let position = if slope > 0 { -offset.div_euclid(slope) } else { offset.div_euclid(-slope) + 1 };
    (1..extent.known()?).contains(&position).then_some((*id as usize, position as usize))
}

/// Adds where each clamp and each quotient in an index changes its form, if it does so only once.
fn add_seams(index: &Dim, seams: &mut Vec<(usize, usize)>) {
    for atom in index.terms().iter().flat_map(|term| &term.factors) {
        let (Atom::Min(a, b) | Atom::Max(a, b) | Atom::Div(a, b)) = atom else { continue };
        let (least, greatest) = Dim::atom(atom.clone()).interval();
        match atom {
            Atom::Div(..) if greatest.checked_sub(least) != Some(1) => {}
            Atom::Div(..) => seams.extend(crossing(&(a - b * greatest))),
            _ => seams.extend(crossing(&(a - b))),
        }
        [a, b].into_iter().for_each(|inner| add_seams(inner, seams));
    }
}

impl Body {
    /// The same map with each of these `ranges` of an axis, of one length, in the place of the whole axis.
    fn within(&self, axis: usize, ranges: &[Range<usize>]) -> Self {
        let mut space = self.space.clone();
        space[axis] = ranges[0].len().into();
        let (mut copies, mut stores) = (Copies::new(self), Vec::new());
        for range in ranges {
            let mut values = Dim::vars(&space);
            values[axis] = &values[axis] + range.start;
            copies.start(values);
            stores.extend(copies.stores());
        }
        Self { space, exprs: copies.exprs, stores, ..self.clone() }
    }

    /// The axes and positions at which something changes its form. Those of conditions come first.
    fn seams(&self) -> Vec<(usize, usize)> {
        let expr = |id: ExprId| &self.exprs[id].expr;
        let condition = |typed: &Typed| match typed.expr {
            Expr::Compare(Compare::GreaterEqual, a, b) => match (expr(a), expr(b)) {
                (Expr::Index(index), &Expr::Const(Scalar::Int(0))) => crossing(index),
                _ => None,
            },
            _ => None,
        };
        let mut seams: Vec<_> = self.exprs.iter().filter_map(condition).collect();
        self.indices().for_each(|index| add_seams(index, &mut seams));
        seams
    }

    /// One step towards [`Self::pieces`].
    fn cut(&self) -> Option<Vec<Self>> {
        let sizes: Vec<usize> = self.space.iter().map(Dim::size).collect::<Option<_>>()?;
        let last =
            sizes.iter().rposition(|&size| size > 1).filter(|_| sizes.iter().product::<usize>() >= LEAST_POINTS)?;
        self.seams().into_iter().find_map(|(axis, position)| match sizes[axis] {
            size if axis < last || size >= WORTH_CUTTING => {
                Some([0..position, position..size].map(|range| self.within(axis, &[range])).into())
            }
            size if size <= WRITTEN_OUT && self.stores.len() <= WRITTEN_OUT => {
                Some(vec![self.within(axis, &(0..size).map(|at| at..at + 1).collect::<Vec<_>>())])
            }
            _ => None,
        })
    }

    /// Maps that together do what this one does, unless it is best left whole.
    pub fn pieces(&self) -> Option<Vec<Self>> {
        // A scatter must keep the order of its stores.
        let scatters = self.stores.iter().any(|store| store.guard.is_some() || !data_in(&store.index).is_empty());
        let mut pieces = (self.anchor == Anchor::Map && !scatters).then(|| self.cut())??;
        let mut done = 0;
        while done < pieces.len() && pieces.len() < MOST_PIECES {
            match pieces[done].cut() {
                Some(smaller) => drop(pieces.splice(done..=done, smaller)),
                None => done += 1,
            }
        }
        Some(pieces)
    }
}
