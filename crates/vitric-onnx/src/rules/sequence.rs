//! Sequences of tensors, and optional values. Which tensors they hold is settled while the model is read.

use itertools::Itertools;
use vitric_build::{Tensor, position};
use vitric_ir::{DType, Result, bail, ensure};

use super::Maybe;
use super::shape::join;
use super::slice::{even_lengths, pieces};
use crate::call::{Call, Item, Unused};
use crate::proto::Graph;

/// The most tensors that one is split into.
const LONGEST: usize = 1 << 16;

rules! { call;
    "SequenceEmpty"(; _dtype: Unused) => Item::Sequence(Vec::new());
    "SequenceConstruct"(tensors: Vec<Tensor>) => Item::Sequence(tensors);
    "SequenceLength"(sequence: Item) => call.cx.scalar(DType::I64, sequence.sequence()?.len() as i64);
    "SequenceAt"(sequence: Item, place: Tensor) => {
        let tensors = sequence.sequence()?;
        tensors[position(constant(call, place)?, tensors.len())?]
    };
    "SequenceInsert"(sequence: Item, tensor: Tensor, place: Maybe) => {
        let mut tensors = sequence.sequence()?;
        let place = place.map(|place| constant(call, place)).transpose()?.filter(|&place| place != tensors.len() as i64);
        tensors.insert(place.map_or(Ok(tensors.len()), |place| position(place, tensors.len()))?, tensor);
        Item::Sequence(tensors)
    };
    "SequenceErase"(sequence: Item, place: Maybe) => {
        let mut tensors = sequence.sequence()?;
        tensors.remove(position(place.map_or(Ok(-1), |place| constant(call, place))?, tensors.len())?);
        Item::Sequence(tensors)
    };
    "ConcatFromSequence"(sequence: Item; axis: i64, new_axis: bool) => {
        let lifted = |x| if new_axis { position(axis, Tensor::rank(x) + 1).map(|axis| x.unsqueeze(axis)) } else { Ok(x) };
        join(&sequence.sequence()?.into_iter().map(lifted).collect::<Result<Vec<_>>>()?, axis)?
    };
    "SplitToSequence"(x: Tensor, split: Maybe; axis: i64 = 0, keepdims: bool = true) => {
        let axis = x.ranked(1..)?.axis(axis)?;
        let lengths = match split {
            Some(split) if split.rank() > 0 => call.extents(split)?,
            _ => {
                let length = split.map_or(Ok(1.into()), |split| call.extent(split))?;
                let count = x.size(axis).div_ceil(&length).size().filter(|&count| count <= LONGEST);
                let Some(count) = count else { bail!(Unsupported, "a sequence whose length is dynamic, or over {LONGEST}") };
                even_lengths(&x.size(axis), &length, count)
            }
        };
        Item::Sequence(pieces(x, axis, &lengths).into_iter().map(|piece| piece.keeping(keepdims || split.is_some(), &[axis])).collect())
    };
    "SequenceMap"(inputs: Vec<Item>; body: &Graph) => {
        let length = |input: &Item| if let Item::Sequence(tensors) = input { Some(tensors.len()) } else { None };
        let Ok(length) = inputs.iter().filter_map(length).all_equal_value() else { bail!(Invalid, "expected sequences of one length") };
        let mut outputs = vec![Vec::new(); body.output.len()];
        for place in 0..length {
            let own = inputs.iter().map(|input| if let Item::Sequence(tensors) = input { Item::Tensor(tensors[place]) } else { input.clone() });
            for (output, result) in outputs.iter_mut().zip(call.subgraph(body, own.collect())?) {
                output.push(result.tensor()?);
            }
        }
        outputs.into_iter().map(Item::Sequence).collect_vec()
    };
    "Optional"(element: Item; _type: Unused) => element;
    "OptionalHasElement"(optional: Item) => call.cx.scalar(DType::Bool, !matches!(optional, Item::Absent));
    "OptionalGetElement"(optional: Item) => {
        ensure!(!matches!(optional, Item::Absent), Invalid, "the optional value is empty");
        optional
    };
}

fn constant<'a>(call: &Call<'a, '_>, place: Tensor<'a>) -> Result<i64> {
    match call.decided(place).and_then(|place| place.known()) {
        Some(place) => Ok(place),
        None => bail!(Unsupported, "a place in a sequence that is not a constant"),
    }
}
