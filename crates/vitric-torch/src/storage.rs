//! Makes PyTorch's mutable, aliased tensors functional.
//!
//! Each PyTorch tensor is a chain of views of a *storage*, whose contents are one value of the graph. A write through
//! any of them gives the storage a new value, and a later read applies the chain to that.

use vitric_ir::view::{inverse, is_long};
use vitric_ir::{Dim, Op, Result, Value, bail, ensure, error};

use crate::context::Context;
use crate::tensor::{At, Tensor};

/// A PyTorch tensor, whose contents may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(usize);

/// Where PyTorch keeps a tensor's elements, counted in elements.
#[derive(Clone, Debug)]
pub struct Layout {
    pub strides: Vec<Dim>,
    pub offset: Dim,
}

impl Layout {
    /// Where the element at a position is.
    pub fn address(&self, at: &[Dim]) -> Dim {
        at.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum::<Dim>() + &self.offset
    }

    /// The layout of a view with the given shape, for one whose own the model leaves to run time.
    fn through(&self, chain: &[Step], shape: &[Dim]) -> Option<Self> {
        let address = self.address(&source(chain, Dim::vars(shape))?);
        let strides = (0..shape.len()).map(|axis| address.stride(axis)).collect::<Option<_>>()?;
        Some(Self { strides, offset: address.at(&vec![Dim::ZERO; shape.len()]) })
    }

    /// The axes from the outermost in memory to the innermost, if the elements fill a block without gaps.
    pub fn dense_order(&self, shape: &[Dim]) -> Option<Vec<usize>> {
        let (mut order, mut stride) = (Vec::new(), Dim::ONE);
        while order.len() < shape.len() {
            let fits =
                |axis: usize| shape[axis] == 1 || shape.contains(&Dim::ZERO) || self.strides.get(axis) == Some(&stride);
            let axis = (0..shape.len()).rev().find(|&axis| !order.contains(&axis) && fits(axis))?;
            stride = stride * &shape[axis];
            order.insert(0, axis);
        }
        Some(order)
    }
}

/// One view in a chain, with the shape of its operand.
type Step = (Op, Vec<Dim>);

#[derive(Clone)]
struct Alias {
    /// The tensor that owns the storage.
    base: Handle,
    /// The last view of its chain, in [`Store::links`].
    last: Option<usize>,
    /// The contents, if the storage still has the value `seen`.
    value: Value,
    seen: Value,
    layout: Option<Layout>,
}

/// Every PyTorch tensor so far.
#[derive(Default)]
pub struct Store {
    aliases: Vec<Alias>,
    /// Each view with the one before it. Chains share their starts, so a long one is not copied for each further view.
    links: Vec<(Step, Option<usize>)>,
    /// The storages that must not be written to.
    frozen: Vec<Handle>,
}

/// The position in the chain's first operand that a position in its result shows, unless that is too long.
fn source(chain: &[Step], at: Vec<Dim>) -> Option<Vec<Dim>> {
    chain.iter().rev().try_fold(at, |at, (op, shape)| if is_long(&at) { None } else { op.source(shape, &at) })
}

impl Context {
    fn alias(&self, handle: Handle) -> Alias {
        self.store.borrow().aliases[handle.0].clone()
    }

    fn chain(&self, last: Option<usize>) -> Vec<Step> {
        let links = &self.store.borrow().links;
        let backwards = std::iter::successors(last, |&link| links[link].1);
        let mut chain: Vec<Step> = backwards.map(|link| links[link].0.clone()).collect();
        chain.reverse();
        chain
    }

    /// A tensor with a storage of its own.
    pub fn allocate(&self, contents: Tensor, layout: Option<Layout>) -> Handle {
        let aliases = &mut self.store.borrow_mut().aliases;
        let base = Handle(aliases.len());
        aliases.push(Alias { base, last: None, value: contents.value, seen: contents.value, layout });
        base
    }

    /// A tensor that shares the storage of `parent` if `contents` are a view of it.
    /// With `may_copy`, PyTorch's operator shares it only if the layouts agree, as `reshape` does.
    pub fn derive(&self, parent: Handle, contents: Tensor, layout: Option<Layout>, may_copy: bool) -> Handle {
        self.read(parent);
        let parent = self.alias(parent);
        let (mut chain, mut start) = (Vec::new(), contents);
        while start.value != parent.value && start.value != parent.seen {
            let Some((op, operand)) = start.producer().filter(|(op, _)| op.is_view() || matches!(op, Op::Bitcast(_)))
            else {
                return self.allocate(contents, layout);
            };
            chain.insert(0, (op, operand.shape()));
            start = operand;
        }
        if let (true, Some(old), Some(new)) = (may_copy, &parent.layout, &layout) {
            let at = Dim::vars(&contents.shape());
            if source(&chain, at.clone()).is_none_or(|source| old.address(&source) != new.address(&at)) {
                return self.allocate(contents, layout);
            }
        }
        let layout = layout.or_else(|| parent.layout.as_ref()?.through(&chain, &contents.shape()));
        let Store { aliases, links, .. } = &mut *self.store.borrow_mut();
        let mut last = parent.last.filter(|_| start.value == parent.value);
        for step in chain {
            links.push((step, last));
            last = Some(links.len() - 1);
        }
        aliases.push(Alias { base: parent.base, last, value: contents.value, seen: parent.seen, layout });
        Handle(aliases.len() - 1)
    }

    /// The contents of a tensor now.
    pub fn read(&self, handle: Handle) -> Tensor<'_> {
        let alias = self.alias(handle);
        let storage = self.alias(alias.base).value;
        if alias.seen == storage {
            return self.tensor(alias.value);
        }
        let contents = self.chain(alias.last).into_iter().fold(self.tensor(storage), |x, (op, _)| x.apply(op, &[]));
        self.remember(handle, contents.value, storage);
        contents
    }

    fn remember(&self, handle: Handle, value: Value, seen: Value) {
        let alias = &mut self.store.borrow_mut().aliases[handle.0];
        (alias.value, alias.seen) = (value, seen);
    }

    /// Refuses later writes to a storage that a view of it could not follow.
    pub fn freeze(&self, handle: Handle) {
        let base = self.alias(handle).base;
        self.store.borrow_mut().frozen.push(base);
    }

    /// Gives a tensor new contents, which all tensors that share its storage then show.
    pub fn write(&self, handle: Handle, contents: Tensor) -> Result<()> {
        let Alias { base, last, .. } = self.alias(handle);
        let mut chain = self.chain(last);
        ensure!(
            !self.store.borrow().frozen.contains(&base),
            Unsupported,
            "a write to a tensor that is viewed both as complex and as real"
        );
        let mut new = contents;
        // The last steps are undone for as long as they show every element, which may leave nothing to scatter.
        while let Some((op, shape)) = chain.last() {
            new = match op {
                Op::Reshape(_) if chain.iter().all(|(op, _)| matches!(op, Op::Reshape(_) | Op::Transpose(_))) => {
                    new.reshape(shape.clone())
                }
                Op::Transpose(order) => new.permute(inverse(order)),
                _ => break,
            };
            chain.pop();
        }
        if !chain.is_empty() {
            let Some(places) = source(&chain, Dim::vars(&new.shape())) else {
                bail!(Unsupported, "a write through a view of another dtype, or through many views that regroup axes")
            };
            new = self.read(base).scatter(new, places.into_iter().map(At::Mapped).collect(), None);
        }
        self.remember(base, new.value, new.value);
        self.remember(handle, contents.value, new.value);
        Ok(())
    }

    /// Where a tensor lies in its storage.
    pub fn layout(&self, handle: Handle) -> Result<Layout> {
        self.alias(handle).layout.ok_or_else(|| error!(Unsupported, "strides that the model does not record"))
    }

    /// The storage of a tensor as a vector in PyTorch's order of memory, and the tensor's place in it.
    pub fn memory(&self, handle: Handle) -> Result<(Tensor<'_>, Layout)> {
        let base = self.alias(handle).base;
        let (layout, whole, storage) = (self.layout(handle)?, self.layout(base)?, self.read(base));
        let order = whole.dense_order(&storage.shape());
        ensure!(order.is_some() && whole.offset == 0, Unsupported, "strides into a tensor that has gaps in memory");
        Ok((storage.permute(order.unwrap_or_default()).flatten(), layout))
    }
}
