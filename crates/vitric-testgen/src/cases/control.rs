//! Branches, loops, state, checks and sizes that depend on data.

use vitric_ir::{
    Binary, Builder, Combine, Compare, Coordinate, DType, Dim, Message, Op, Result, Tensor, Type, Unary, Value,
};

use super::{input, size};
use crate::{Case, Data};

fn is_positive(b: &mut Builder, x: Value) -> Result<Value> {
    let sum = b.reduce(Combine::Sum, x, &[0, 1])?;
    b.map_scalar(Compare::Greater, sum, 0)
}

fn branches(b: &mut Builder) -> Result<Vec<Value>> {
    let x = input(b, DType::F32, &[6, 6])?;
    let square = b.op(Op::MatMul(DType::F32.into()), &[x, x])?;
    let lazy = b.map(Unary::Tanh, &[x])?;
    let condition = is_positive(b, x)?;
    // The first branch stores `lazy`, and the code after it must not rely on that.
    let then = b.region(Vec::new(), |b, _| Ok(vec![b.op(Op::MatMul(DType::F32.into()), &[lazy, x])?, square]))?;
    let otherwise = b.region(Vec::new(), |_, _| Ok(vec![square, x]))?;
    let results = b.node(Op::If, &[condition], vec![then, otherwise])?;
    Ok(vec![b.op(Op::MatMul(DType::F32.into()), &[lazy, results[0]])?, results[1]])
}

fn nested_loop(b: &mut Builder) -> Result<Vec<Value>> {
    let x = input(b, DType::I32, &[4, 4])?;
    let y = input(b, DType::I32, &[4, 4])?;
    let limit = input(b, DType::I64, &[])?;
    let initial = [b.scalar(DType::I64, -2), x, y];
    let types = || initial.iter().map(|&value| b.ty(value).clone()).collect::<Vec<_>>();
    let (types, same_types) = (types(), types());
    let condition = b.region(types, |b, carried| Ok(vec![b.map(Compare::Greater, &[limit, carried[0]])?]))?;
    let body = b.region(same_types, |b, carried| {
        // The two matrices swap places, so neither may be overwritten early.
        let condition = is_positive(b, carried[1])?;
        let then = b.region(Vec::new(), |b, _| Ok(vec![b.transpose(carried[1], vec![1, 0])?]))?;
        let otherwise = b.region(Vec::new(), |b, _| Ok(vec![b.map(Binary::Sub, &[carried[1], y])?]))?;
        let next = b.node(Op::If, &[condition], vec![then, otherwise])?[0];
        Ok(vec![b.map_scalar(Binary::Add, carried[0], 1)?, carried[2], next])
    })?;
    b.node(Op::While, &initial, vec![condition, body])
}

fn state(b: &mut Builder) -> Result<Vec<Value>> {
    let (x, row) = (input(b, DType::F32, &[1, 4])?, input(b, DType::I64, &[1, 1])?);
    let initial = Tensor::from_fn(DType::F32, vec![4, 4], |position| (position as f64).into());
    let cache = b.variable("cache", initial.clone());
    let total = b.variable("total", initial);
    let old = b.op(Op::VariableRead(cache), &[])?;
    let coordinates = vec![Coordinate::Indexed { wrap: true }, Coordinate::Mapped(Dim::var(1, &4.into()))];
    let new = b.op(Op::Scatter { coordinates, combine: None }, &[old, x, row])?;
    b.effect(Op::VariableWrite(cache), &[new])?;

    let before = b.op(Op::VariableRead(total), &[])?;
    let turned = b.transpose(before, vec![1, 0])?;
    let after = b.map(Binary::Add, &[turned, new])?;
    b.effect(Op::VariableWrite(total), &[after])?;
    Ok(vec![new, turned, after, b.op(Op::VariableRead(total), &[])?])
}

fn size_from_data(b: &mut Builder) -> Result<Vec<Value>> {
    let x = input(b, DType::F32, &[40, 1])?;
    let positive = b.map_scalar(Compare::Greater, x, 0)?;
    let positive = b.cast(positive, DType::I64)?;
    let count = b.reduce(Combine::Sum, positive, &[0])?;
    let sums = b.op(Op::Scan { combine: Combine::Sum, axis: 0 }, &[x])?;
    let length = size(b, 0);
    b.effect(Op::ReadSize(0), &[count])?;
    b.guard(&length - 15, Message::new("only {} are positive", &[&length]))?;
    let first = b.slice(sums, 0, Dim::ZERO, 1, length.clone())?;
    Ok(vec![b.map(Unary::Neg, &[first])?, b.size(&length, DType::F32)?, sums])
}

fn check(b: &mut Builder) -> Result<Vec<Value>> {
    let x = input(b, DType::I32, &[2, 2])?;
    let holds = b.map_scalar(Compare::Greater, x, -3)?;
    b.effect(Op::Check(Message::new("too small", &[])), &[holds])?;
    Ok(vec![x])
}

/// Has a state that is an output, one that is not, one that stays, and an output that is none of them.
fn recurrence(b: &mut Builder, is_straight: bool) -> Result<Vec<Value>> {
    let steps = size(b, 0);
    let sequence = b.input("sequence", Type::new(DType::F32, vec![steps, 2.into(), 3.into()]))?;
    let (start, count) = (input(b, DType::F32, &[2, 3])?, input(b, DType::I8, &[])?);
    let weights = b.constant(Tensor::from_fn(DType::F32, vec![3, 3], |at| f64::from(at % 4 == 1).into()));
    let negated = b.map(Unary::Neg, &[sequence])?;
    let operands = [start, count, start, sequence, b.op(Op::Reverse(0), &[negated])?];
    let (row, one) = (b.ty(start).clone(), b.ty(count).clone());
    let body = b.region(vec![row.clone(), one, row.clone(), row.clone(), row], |b, given| {
        let product = b.op(Op::MatMul(DType::F32.into()), &[given[0], weights])?;
        let mut next = b.map(Binary::Add, &[product, given[3]])?;
        if !is_straight {
            let sides =
                [b.region(Vec::new(), |_, _| Ok(vec![next]))?, b.region(Vec::new(), |_, _| Ok(vec![given[2]]))?];
            let condition = is_positive(b, given[4])?;
            next = b.node(Op::If, &[condition], sides.into())?[0];
        }
        let mixed = b.map(Binary::Mul, &[next, given[4]])?;
        Ok(vec![next, b.map_scalar(Binary::Add, given[1], 50)?, given[2], next, b.reduce(Combine::Sum, mixed, &[1])?])
    })?;
    b.node(Op::Recurrence { states: 3 }, &operands, vec![body])
}

pub fn cases() -> Vec<Case> {
    type Build = fn(&mut Builder) -> Result<Vec<Value>>;
    let builds: [(&str, Build); 5] = [
        ("branches", branches),
        ("nested loop", nested_loop),
        ("state", state),
        ("size from data", size_from_data),
        ("check", check),
    ];
    let fixed = builds.map(|(name, build)| Case::new(name, Data::Whole, build).called(&[&[] as &[i64]; 12]));
    let recurrences = [("recurrence", true), ("recurrence with a branch", false)].map(|(name, is_straight)| {
        Case::new(name, Data::Whole, |b| recurrence(b, is_straight)).called(&[&[5], &[0], &[1], &[40], &[2]])
    });
    fixed.into_iter().chain(recurrences).collect()
}
