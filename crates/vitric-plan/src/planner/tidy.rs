//! Turns a draft into a kernel: drops what no store needs, and makes its loops few and long.

use itertools::Itertools;
use vitric_ir::{Atom, Dim};

use super::draft::Draft;
use crate::{Anchor, Body, Expr, ExprId, Kernel, MatMul, Prologue, Slot};

/// The finished kernel, unless it would do nothing.
pub fn finish(draft: Draft) -> Option<Kernel> {
    let mut kernel = draft.kernel;
    if kernel.body.stores.is_empty() || kernel.body.space.contains(&Dim::ZERO) {
        return None;
    }
    prune_exprs(&mut kernel.body);
    prune_slots(&mut kernel);
    simplify_loops(&mut kernel.body);
    Some(kernel)
}

fn anchor_exprs(anchor: &mut Anchor) -> Vec<&mut ExprId> {
    match anchor {
        Anchor::Reduce { reduction, .. } | Anchor::Scan(reduction) => vec![&mut reduction.value],
        Anchor::Rows(reductions) => reductions.iter_mut().map(|reduction| &mut reduction.value).collect(),
        Anchor::ArgReduce { value, .. } | Anchor::Sort { key: value, .. } => vec![value],
        Anchor::Segments { bounds: [start, end], reduction, .. } => vec![start, end, &mut reduction.value],
        Anchor::Fourier { real, imaginary, .. } => [real].into_iter().chain(imaginary).collect(),
        Anchor::Attention(attention) => [&mut attention.score, &mut attention.open_score]
            .into_iter()
            .chain(attention.margins.iter_mut().flatten())
            .collect(),
        Anchor::MatMul(MatMul { prologue: Some(Prologue { reductions, value }), .. }) => {
            reductions.iter_mut().map(|reduction| &mut reduction.value).chain([value]).collect()
        }
        Anchor::Map | Anchor::Accumulate { .. } | Anchor::MatMul(_) | Anchor::Conv(_) | Anchor::Depthwise(_) => {
            Vec::new()
        }
        Anchor::Pool { .. } => Vec::new(),
    }
}

fn anchor_slots(anchor: &mut Anchor) -> Vec<&mut Slot> {
    match anchor {
        Anchor::MatMul(MatMul { a, b, scales, siblings, .. }) => {
            let mut slots = vec![&mut a.slot];
            for (b, scales) in [(b, scales)].into_iter().chain(siblings.iter_mut().map(|s| (&mut s.b, &mut s.scales))) {
                slots.push(&mut b.slot);
                if let Some(crate::Scales { scales, zeros, .. }) = scales {
                    slots.push(scales);
                    if let crate::Zeros::Table(zeros) = zeros {
                        slots.push(zeros);
                    }
                }
            }
            slots
        }
        Anchor::Conv(conv) | Anchor::Depthwise(conv) => vec![&mut conv.image.pixels.slot, &mut conv.weights.slot],
        Anchor::Pool { image, .. } => vec![&mut image.pixels.slot],
        Anchor::Attention(attention) => {
            vec![&mut attention.query.slot, &mut attention.key.slot, &mut attention.value.slot]
        }
        Anchor::Map | Anchor::Accumulate { .. } | Anchor::Reduce { .. } | Anchor::ArgReduce { .. } => Vec::new(),
        Anchor::Segments { .. } | Anchor::Rows(_) | Anchor::Scan(_) => Vec::new(),
        Anchor::Sort { .. } | Anchor::Fourier { .. } => Vec::new(),
    }
}

/// Drops the expressions that neither the anchor nor a store needs.
pub fn prune_exprs(body: &mut Body) {
    let roots = anchor_exprs(&mut body.anchor).into_iter().map(|id| *id).collect_vec();
    let kept = body.reachable(roots.into_iter().chain(body.stored()));
    let renumbered = |id: ExprId| kept.partition_point(|&other| other < id);
    body.exprs = kept.iter().map(|&id| body.exprs[id].clone()).collect();
    let in_exprs = body.exprs.iter_mut().flat_map(|typed| typed.expr.arguments());
    let in_stores = body.stores.iter_mut().flat_map(|store| store.guard.iter_mut().chain([&mut store.value]));
    in_exprs.chain(in_stores).chain(anchor_exprs(&mut body.anchor)).for_each(|id| *id = renumbered(*id));
    if body.exprs.iter().any(|typed| matches!(typed.expr, Expr::Checked { .. })) {
        let renamed = |atom: &Atom| match atom {
            Atom::Data { id, extent } => {
                Some(Dim::atom(Atom::Data { id: renumbered(*id as usize) as u32, extent: extent.clone() }))
            }
            _ => None,
        };
        *body = body.map_dims(|dim| dim.replace(&renamed));
    }
}

fn prune_slots(Kernel { body, buffers, .. }: &mut Kernel) {
    let loaded = body.exprs.iter_mut().filter_map(|typed| match &mut typed.expr {
        Expr::Load { slot, .. } => Some(slot),
        _ => None,
    });
    let stored = body.stores.iter_mut().map(|store| &mut store.slot);
    let mut kept: Vec<Slot> = Vec::new();
    for slot in anchor_slots(&mut body.anchor).into_iter().chain(loaded).chain(stored) {
        if !kept.contains(slot) {
            kept.push(*slot);
        }
        *slot = kept.iter().take_while(|other| *other != slot).count();
    }
    *buffers = kept.iter().map(|&slot| buffers[slot]).collect();
    body.slots = kept.iter().map(|&slot| body.slots[slot]).collect();
}

/// The first `rank` variables, from the one that moves `index` furthest to the one that moves it least.
/// They stay in order unless each that the index uses has a stride.
pub fn outermost_first(index: &Dim, rank: usize) -> Vec<usize> {
    // Any plausible value of the symbols puts strides in the same order.
    let stride = |axis: usize| index.stride(axis).map(|stride| stride.typical().unsigned_abs());
    let mut order = (0..rank).collect_vec();
    if let Some(strides) = (0..rank).map(stride).collect::<Option<Vec<u64>>>() {
        let moving = (0..rank).filter(|&axis| strides[axis] != 0).collect_vec();
        let sorted = moving.iter().sorted_by_key(|&&axis| std::cmp::Reverse(strides[axis]));
        moving.iter().zip(sorted).for_each(|(&place, &axis)| order[place] = axis);
    }
    order
}

/// Axes that are looped over as one: the last moves fastest.
type Loop = Vec<usize>;

fn simplify_loops(body: &mut Body) {
    let rank = body.space.len();
    // The axes that an anchor knows by their position stay as they are.
    let (free, inner) = match &body.anchor {
        Anchor::Map => (rank, Vec::new()),
        Anchor::ArgReduce { length, .. } => (rank, vec![length.clone()]),
        Anchor::Accumulate { over, .. } | Anchor::Reduce { over, .. } => (rank, over.clone()),
        Anchor::Rows(_) | Anchor::Scan(_) | Anchor::Sort { .. } => (rank - 1, Vec::new()),
        _ => return,
    };
    let sizes = [&body.space[..], &inner].concat();
    let order =
        if body.anchor == Anchor::Map { outermost_first(&body.stores[0].index, free) } else { (0..free).collect() };
    let mut loops = merge(body, &sizes, order);
    loops.extend((free..rank).map(|axis| vec![axis]));
    let outer = loops.len();
    if matches!(body.anchor, Anchor::Accumulate { .. } | Anchor::Reduce { .. } | Anchor::ArgReduce { .. }) {
        loops.extend(merge(body, &sizes, (rank..sizes.len()).collect()));
    }

    let mut values = vec![Dim::ZERO; sizes.len()];
    let mut lengths = Vec::new();
    for (var, axes) in loops.iter().enumerate() {
        lengths.push(split(var, axes, &sizes, &mut values));
    }
    *body = body.map_dims(|dim| dim.at(&values));
    if let Anchor::Accumulate { over, .. } | Anchor::Reduce { over, .. } = &mut body.anchor {
        *over = lengths[outer..].to_vec();
    }
    body.space = lengths[..outer].to_vec();
}

/// Sets the values of a loop's axes in terms of its variable, and gives its length.
fn split(var: usize, axes: &[usize], sizes: &[Dim], values: &mut [Dim]) -> Dim {
    let shape = axes.iter().map(|&axis| sizes[axis].clone()).collect_vec();
    let length = shape.iter().product();
    let coordinates = vitric_ir::view::unflatten(Dim::var(var, &length), &shape);
    axes.iter().zip(coordinates).for_each(|(&axis, coordinate)| values[axis] = coordinate);
    length
}

/// Joins neighbours in `order` wherever no index gets harder to compute. There is always at least one loop.
fn merge(body: &Body, sizes: &[Dim], order: Vec<usize>) -> Vec<Loop> {
    let mut loops: Vec<Loop> = vec![Vec::new()];
    for axis in order.into_iter().filter(|&axis| sizes[axis] != 1) {
        let last = loops.len() - 1;
        loops[last].push(axis);
        let mut values = Dim::vars(sizes);
        split(sizes.len(), &loops[last], sizes, &mut values);
        if loops[last].len() > 1 && body.indices().any(|index| difficulty(&index.at(&values)) > difficulty(index)) {
            loops[last].pop();
            loops.push(vec![axis]);
        }
    }
    loops
}

/// The divisions, minima and maxima of variables in an index.
fn difficulty(index: &Dim) -> usize {
    let of_atom = |atom: &Atom| match atom {
        Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) if a.varies() || b.varies() => {
            1 + difficulty(a) + difficulty(b)
        }
        _ => 0,
    };
    index.terms().iter().flat_map(|term| &term.factors).map(of_atom).sum()
}
