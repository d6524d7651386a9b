//! Random numbers from Threefry-2x32 with 20 rounds (Salmon et al., 2011), a counter-based generator.
//!
//! The key is the seed, and the counter is an element's position and the number of tensors drawn before. That is all
//! integer arithmetic, so every device draws the same bits. The seed and that number are one variable of the model.

use std::f64::consts::TAU;

use vitric_ir::{Binary, DType, Dim, Graph, Node, Op, Region, Value};

use crate::{Context, Tensor};

/// The variable of a graph, and the keys that have been read from it.
pub(crate) struct Draws {
    variable: usize,
    keys: Vec<Value>,
}

fn remove_writes(region: &mut Region, variable: usize) {
    region.nodes.retain(|node| node.op != Op::VariableWrite(variable));
    region
        .nodes
        .iter_mut()
        .flat_map(|node: &mut Node| &mut node.regions)
        .for_each(|inner| remove_writes(inner, variable));
}

impl Draws {
    /// Models often draw a number that only training would use. If no draw is used, the model gets no state for them.
    pub(crate) fn drop_if_unused(&self, graph: &mut Graph) {
        let uses = graph.use_counts();
        if self.keys.iter().all(|key| uses[key.index()] == 0) && self.variable + 1 == graph.variables.len() {
            remove_writes(&mut graph.main, self.variable);
            graph.remove_unused();
            graph.variables.pop();
        }
    }
}

/// Two words of `i32` for each pair of words of the counter.
pub fn threefry<'a>(key: [Tensor<'a>; 2], counter: [Tensor<'a>; 2]) -> [Tensor<'a>; 2] {
    const ROTATIONS: [i32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
    const PARITY: i32 = 0x1bd1_1bda;
    let keys = [key[0], key[1], key[0] ^ key[1] ^ PARITY];
    let [mut a, mut b] = [counter[0] + keys[0], counter[1] + keys[1]];
    for injection in 1..=5 {
        for &bits in &ROTATIONS[(injection - 1) % 2 * 4..][..4] {
            a = a + b;
            b = (b.binary(Binary::ShiftLeft, bits) | b.binary(Binary::ShiftRightLogical, 32 - bits)) ^ a;
        }
        (a, b) = (a + keys[injection % 3], b + (keys[(injection + 1) % 3] + injection as i32));
    }
    [a, b]
}

impl Context {
    /// 64 new random bits for each element, as two `i32`.
    pub fn random_words(&self, shape: Vec<Dim>) -> [Tensor<'_>; 2] {
        let mut draws = self.draws.borrow_mut();
        let declare = || {
            self.build(|b| b.variable(vitric_ir::RANDOM_STATE, vitric_ir::Tensor::filled(DType::I64, vec![2], |_| ())))
        };
        let draws = draws.get_or_insert_with(|| Draws { variable: declare(), keys: Vec::new() });
        let state = self.emit(1, |b| b.op(Op::VariableRead(draws.variable), &[]));
        let next = state + self.iota(&2.into());
        self.note(self.build(|b| b.effect(Op::VariableWrite(draws.variable), &[next.value])));
        let [seed, drawn] = [0, 1].map(|at| {
            let both = state.select(0, at);
            [both, both.binary(Binary::ShiftRight, 32)].map(|word| word.cast(DType::I32))
        });
        draws.keys.push(seed[0].value);
        let positions = self.iota(&shape.iter().product()).cast(DType::I32).reshape(shape);
        threefry([seed[0], seed[1] ^ drawn[1]], [positions, drawn[0]])
    }
}

/// The leading bits of a word, as a fraction from 0 up to 1.
fn fraction(word: Tensor, bits: i32, dtype: DType) -> Tensor {
    word.binary(Binary::ShiftRightLogical, 32 - bits).cast(dtype) * 0.5f64.powi(bits)
}

/// From 0 up to 1, in steps that `dtype` holds exactly. The result is `f32` or `f64`.
pub fn uniform(cx: &Context, shape: Vec<Dim>, dtype: DType) -> Tensor<'_> {
    let [first, second] = cx.random_words(shape);
    match dtype {
        DType::F64 => fraction(first, 27, dtype) + fraction(second, 26, dtype) * 0.5f64.powi(27),
        DType::F16 => fraction(first, 11, DType::F32),
        DType::BF16 => fraction(first, 8, DType::F32),
        _ => fraction(first, 24, DType::F32),
    }
}

/// With a mean of 1, and never 0 or infinite.
fn exponential_of(word: Tensor, dtype: DType) -> Tensor {
    -(fraction(word, 23, dtype) + 0.5f64.powi(24)).log()
}

fn computed_in(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// The exponential distribution with a mean of 1.
pub fn exponential(cx: &Context, shape: Vec<Dim>, dtype: DType) -> Tensor<'_> {
    exponential_of(cx.random_words(shape)[0], computed_in(dtype))
}

/// The standard normal distribution, by Box and Muller's transform.
pub fn normal(cx: &Context, shape: Vec<Dim>, dtype: DType) -> Tensor<'_> {
    let ([first, second], dtype) = (cx.random_words(shape), computed_in(dtype));
    (exponential_of(first, dtype) * 2).sqrt() * (fraction(second, 24, dtype) * TAU).cos()
}

/// Whole numbers from 0 up to `count`, as `i64`.
pub fn below<'a>(cx: &'a Context, shape: Vec<Dim>, count: Tensor<'a>) -> Tensor<'a> {
    let [high, low] = cx.random_words(shape).map(|word| word.cast(DType::I64));
    ((high & i32::MAX).binary(Binary::ShiftLeft, 32) | (low & i64::from(u32::MAX))) % count
}

/// So many independent choices from each row of weights, which need not add up to 1.
pub fn choices<'a>(weights: Tensor<'a>, count: &Dim) -> Tensor<'a> {
    let last = weights.last();
    let totals = weights.scan(vitric_ir::Combine::Sum, last);
    let total = totals.narrow(last, weights.size(last) - 1, 1);
    let marks = uniform(weights.cx, weights.shape_with(last, count), weights.dtype()) * total;
    // Rounding may bring a mark up to the total, which belongs to the last choice that has any weight.
    let last_choice = weights.positions(last).only(weights.gt(0), 0).reduce(crate::MAX, &[last]);
    super::order::search(totals, marks, true).min(last_choice)
}
