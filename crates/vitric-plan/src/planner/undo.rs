//! The kernels that save what a call overwrites in its variables, and those that put it back. See [`crate::Undo`].
//!
//! | the variable is | what is saved |
//! | --- | --- |
//! | scattered into, in place | for each update, its place in the variable and the element that was there |
//! | written whole | all of it. That is also the copy that the graph reads, so it costs nothing more |

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Atom, DType, Dim, Node, Op, Origin, Type, view};

use super::Planner;
use super::draft::Draft;
use crate::{BufferId, Expr, Home, Segment, Undo};

/// How many variables one kernel saves, so that a decoder's caches take few dispatches. With two buffers for each, its
/// parameters still fit a GPU's push constants.
const MOST_TOGETHER: usize = 6;

/// One kernel that saves elements of variables.
pub struct Save<'a> {
    draft: usize,
    /// Each variable's buffer, with the one that its elements are saved in.
    pairs: Vec<[BufferId; 2]>,
    /// Without this, all elements are saved in order.
    places: Option<Places<'a>>,
    /// Whether the graph reads what is saved, so that it is needed even if the call cannot fail.
    is_read: bool,
}

/// The elements that a scatter overwrites.
struct Places<'a> {
    scatter: &'a Node,
    /// The position in the variable, in terms of the saving kernel's variables and expressions.
    index: Dim,
    /// Holds that position for each update.
    buffer: BufferId,
}

/// The row-major position of a kernel's point.
fn point(draft: &Draft) -> Dim {
    view::flatten(&draft.vars(), &draft.kernel.body.space)
}

fn copy_element(draft: &mut Draft, dtype: DType, (from, source): (BufferId, Dim), (to, target): (BufferId, Dim)) {
    let element = draft.load(from, dtype, source);
    draft.store(to, dtype, target, element, None);
}

impl<'a> Planner<'a> {
    /// Saves all of a variable at the start of the current segment, and gives the buffer that it is saved in.
    pub(super) fn save_whole(&mut self, variable: BufferId, origin: &Arc<Origin>, is_read: bool) -> BufferId {
        let dtype = self.plan.buffers[variable].dtype;
        let space = [self.plan.buffers[variable].elements.clone()];
        let saved = self.buffer(&Type::new(dtype, space.to_vec()), Home::Carried);
        let mut draft = self.draft_at(0, &space, origin);
        let at = point(&draft);
        copy_element(&mut draft, dtype, (variable, at.clone()), (saved, at));
        self.saves.push(Save { draft: self.drafts.len(), pairs: vec![[variable, saved]], places: None, is_read });
        self.drafts.push(draft);
        saved
    }

    /// Saves what a scatter into a variable will overwrite, as soon as its indices are known.
    pub(super) fn save_scattered(&mut self, scatter: &'a Node, variable: BufferId) {
        let (ty, updates) = (self.ty(scatter.results[0]), self.ty(scatter.operands[1]));
        if ty.elements().at_most(updates.elements()) {
            self.save_whole(variable, &scatter.origin, false);
            return;
        }
        let number = self.save_with_same_places(scatter).unwrap_or_else(|| self.start_save(scatter));
        let saved = self.buffer(&Type::new(ty.dtype, updates.shape.clone()), Home::Carried);
        let Save { draft, pairs, places: Some(places), .. } = &mut self.saves[number] else {
            unreachable!("the save is that of a scatter")
        };
        let draft = &mut self.drafts[*draft];
        let index = places.index.clone();
        let at = point(draft);
        copy_element(draft, ty.dtype, (variable, index), (saved, at));
        pairs.push([variable, saved]);
    }

    /// A recent save of the current segment that has room, and whose scatter writes to the same places as this one.
    fn save_with_same_places(&self, scatter: &Node) -> Option<usize> {
        let is_alike = |other: &Node| {
            let same_shape =
                |operand: usize| self.shape(other.operands[operand]) == self.shape(scatter.operands[operand]);
            other.op == scatter.op && other.operands[2..] == scatter.operands[2..] && same_shape(0) && same_shape(1)
        };
        let suits = |save: &Save<'_>| {
            let is_open = self.drafts[save.draft].segment == self.plan.segments.len();
            is_open && save.pairs.len() < MOST_TOGETHER && save.places.as_ref().is_some_and(|it| is_alike(it.scatter))
        };
        (0..self.saves.len()).rev().take(MOST_TOGETHER).find(|&number| suits(&self.saves[number]))
    }

    /// Adds a kernel that works out and stores the places that a scatter writes to.
    fn start_save(&mut self, scatter: &'a Node) -> usize {
        let Op::Scatter { coordinates, .. } = &scatter.op else { unreachable!("only a scatter has places") };
        let indices = &scatter.operands[2..];
        let space = self.shape(scatter.operands[1]);
        let ready = indices.iter().map(|&index| self.facts(index).ready).max().unwrap_or(0);
        let mut draft = self.draft_at(ready, space, &scatter.origin);
        let target = self.indexed(&mut draft, scatter, coordinates, indices, &Dim::vars(space));
        // The scatter itself reports a bad index. Here that becomes 0, and saving one more element does no harm.
        draft.drop_checks();
        let index = view::flatten(&target.at, self.shape(scatter.results[0]));
        let place = draft.index(index.clone());
        let at = point(&draft);
        let buffer = self.buffer(&Type::new(draft.dtype(place), space.to_vec()), Home::Carried);
        draft.store(buffer, draft.dtype(place), at, place, None);
        let places = Some(Places { scatter, index, buffer });
        self.saves.push(Save { draft: self.drafts.len(), pairs: Vec::new(), places, is_read: false });
        self.drafts.push(draft);
        self.saves.len() - 1
    }

    /// Adds the segments that restore variables, after the call's own. If nothing can fail once a kernel has run, it
    /// drops the saving instead.
    pub(super) fn plan_undo(&mut self) {
        let saves = std::mem::take(&mut self.saves);
        if self.plan.segments.len() == 1 && self.drafts.iter().all(|draft| draft.kernel.checks.is_empty()) {
            let unread = saves.iter().filter(|save| !save.is_read);
            return unread.for_each(|save| self.drafts[save.draft].kernel.body.stores.clear());
        }
        let segments = saves.iter().map(|save| self.drafts[save.draft].segment).collect_vec();
        for (saving, saves) in &saves.iter().zip(segments).chunk_by(|&(_, segment)| segment) {
            saves.collect_vec().into_iter().rev().for_each(|(save, _)| self.restore(save));
            self.plan.undo.push(Undo { saving, restoring: self.plan.segments.len() });
            self.plan.segments.push(Segment::default());
        }
    }

    /// Where indices repeat, each of them saved the same element, so the order of the stores does not matter.
    fn restore(&mut self, save: &Save<'_>) {
        let [length, count] = save.pairs[0].map(|buffer| self.plan.buffers[buffer].elements.clone());
        let origin = self.drafts[save.draft].kernel.origin.clone();
        let mut draft = self.draft(&[count], &origin);
        let at = point(&draft);
        let target = save.places.as_ref().map_or(at.clone(), |places| {
            let dtype = self.plan.buffers[places.buffer].dtype;
            let index = draft.load(places.buffer, dtype, at.clone());
            let place = draft.push(Expr::Checked { index, size: length.clone(), wrap: false, check: None }, dtype);
            Dim::atom(Atom::Data { id: place as u32, extent: length })
        });
        for &[variable, saved] in &save.pairs {
            copy_element(
                &mut draft,
                self.plan.buffers[variable].dtype,
                (saved, at.clone()),
                (variable, target.clone()),
            );
        }
        self.drafts.push(draft);
    }
}
