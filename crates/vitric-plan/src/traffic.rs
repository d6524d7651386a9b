//! What a kernel computes and moves, for profiles.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use vitric_ir::{Atom, Dim, Timing};

use crate::{Anchor, Attention, Body, BufferId, Conv, Expr, Image, Kernel, MatMul, Plan, Slot, Strided};

/// A kernel's body at some values of the symbols.
struct Counted<'a> {
    body: &'a Body,
    sizes: &'a [i64],
    space: Vec<i64>,
    /// How many elements are combined into each result.
    depth: i64,
}

impl Counted<'_> {
    /// How many pairs of a query and a key there are in a head. Where margins are skipped, only the device knows.
    fn pairs(&self, attention: &Attention) -> i64 {
        let (queries, keys) = (self.space[2], self.depth);
        let diagonal = queries.min(keys);
        match attention.margins {
            Some(_) => 0,
            None if attention.causal => diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys,
            None => queries * keys,
        }
    }

    fn multiply_adds(&self) -> i64 {
        let points: i64 = self.space.iter().product();
        match &self.body.anchor {
            Anchor::MatMul(product) => points * self.depth * (1 + product.siblings.len() as i64),
            Anchor::Conv(_) | Anchor::Depthwise(_) => points * self.depth,
            Anchor::Attention(attention) => {
                self.space[0] * self.space[1] * self.pairs(attention) * (attention.depth as i64 + self.space[3])
            }
            _ => 0,
        }
    }

    /// The most elements that an index reaches: one for each value of the variables that it depends on.
    fn reached(&self, index: &Dim) -> i64 {
        let mut extents = HashMap::new();
        let mut indices = vec![index];
        while let Some(index) = indices.pop() {
            index.any(&mut |atom| {
                if let Atom::Var { id, extent } = atom {
                    extents.insert(*id, extent.evaluate(self.sizes));
                }
                false
            });
            let sources = self.body.reachable(crate::data_in(index)).into_iter();
            indices.extend(sources.filter_map(|id| match &self.body.exprs[id].expr {
                Expr::Index(index) | Expr::Load { index, .. } => Some(index),
                _ => None,
            }));
        }
        extents.into_values().fold(1, i64::saturating_mul)
    }

    /// The elements of an operand of this `shape`, less those that it repeats.
    fn viewed(&self, view: &Strided, shape: &[i64]) -> (Slot, i64) {
        let moving = view.strides.iter().zip(shape).filter(|(stride, _)| **stride != 0);
        (view.slot, moving.map(|(_, size)| size).product())
    }

    fn pixels(&self, image: &Image) -> (Slot, i64) {
        let [height, width] = image.size.each_ref().map(|size| size.evaluate(self.sizes));
        self.viewed(&image.pixels, &[self.space[0], height, width, image.channels as i64])
    }

    /// The most elements that the anchor reads of each of its operands.
    fn operands(&self) -> Vec<(Slot, i64)> {
        let Self { space, depth, .. } = self;
        match &self.body.anchor {
            Anchor::MatMul(MatMul { a, b, scales, siblings, .. }) => {
                let (batch, [rows, columns]) = space.split_last_chunk().expect("a product has rows and columns");
                let mut all = vec![self.viewed(a, &[batch, &[*rows, *depth]].concat())];
                for (b, scales) in [(b, scales)].into_iter().chain(siblings.iter().map(|it| (&it.b, &it.scales))) {
                    all.push(self.viewed(b, &[batch, &[*depth, *columns]].concat()));
                    let tables = scales.iter().flat_map(|it| it.zeros.slot().into_iter().chain([it.scales]));
                    all.extend(tables.map(|slot| (slot, i64::MAX)));
                }
                all
            }
            Anchor::Conv(Conv { image, weights, .. }) | Anchor::Depthwise(Conv { image, weights, .. }) => {
                vec![self.pixels(image), (weights.slot, space[3] * depth)]
            }
            Anchor::Pool { image, .. } => vec![self.pixels(image)],
            Anchor::Attention(attention) => {
                let keys = if attention.margins.is_some() { 0 } else { *depth };
                let per_key =
                    |view, width| self.viewed(view, &[space[0], space[1] / attention.sharing as i64, keys, width]);
                let width = attention.depth as i64;
                let queries = self.viewed(&attention.query, &[space[0], space[1], space[2], width]);
                vec![queries, per_key(&attention.key, width), per_key(&attention.value, space[3])]
            }
            _ => Vec::new(),
        }
    }

    /// The most elements of a slot that each access touches.
    fn accesses(&self) -> impl Iterator<Item = (Slot, i64)> {
        let loads = self.body.exprs.iter().filter_map(|typed| match &typed.expr {
            Expr::Load { slot, index } => Some((*slot, index)),
            _ => None,
        });
        let stores = self.body.stores.iter().map(|store| (store.slot, &store.index));
        loads.chain(stores).unique().map(|(slot, index)| (slot, self.reached(index))).chain(self.operands())
    }
}

impl Kernel {
    /// The kernel's row in a profile. An element counts once, however often it is touched.
    pub fn timing(&self, plan: &Plan, sizes: &[i64], time: Duration) -> Timing {
        let body = &self.body;
        let space = body.space.iter().map(|size| size.evaluate(sizes)).collect();
        let counted = Counted { body, sizes, space, depth: body.anchor.depth().evaluate(sizes) };
        let mut touched: HashMap<BufferId, u64> = HashMap::new();
        for (slot, elements) in counted.accesses() {
            let bytes = touched.entry(self.buffers[slot]).or_default();
            *bytes = bytes.saturating_add((elements as u64).saturating_mul(body.slots[slot].size() as u64));
        }
        let over = if counted.depth == 1 { String::new() } else { format!(" over {}", counted.depth) };
        Timing {
            kernel: format!("{} {}{over}", body.anchor.name(), counted.space.iter().format("x")),
            origin: self.origin.clone(),
            time,
            flops: 2 * counted.multiply_adds() as u64,
            bytes: touched.into_iter().map(|(buffer, bytes)| bytes.min(plan.buffers[buffer].bytes(sizes))).sum(),
            registers: None,
            spills: None,
        }
    }
}
