//! Activation functions, and softmax.

use vitric_build::formulas::transcendental::log_add_exp;
use vitric_build::{MAX, Tensor};
use vitric_ir::{Binary, Combine, Composite, Op, Result, Unary, ensure};

use super::{Maybe, choice, on};
use crate::call::{Call, Unused};

rules! { call;
    "Relu"(x: Tensor) => x.max(0);
    "LeakyRelu"(x: Tensor; alpha: f64 = 0.01) => on(x, |x| leaky(x, alpha));
    "PRelu"(x: Tensor, slope: Tensor) => {
        let [x, slope] = call.operands([x, slope])?;
        x.unless(x.lt(0), x.wide() * slope)
    };
    "ThresholdedRelu"(x: Tensor; alpha: f64 = 1.0) => on(x, |x| x.only(x.gt(alpha), 0));
    "Elu"(x: Tensor; alpha: f64 = 1.0) => on(x, |x| elu(x, alpha));
    "Selu"(x: Tensor; alpha: f64 = 1.673_263_192_176_818_8, gamma: f64 = 1.050_701_022_148_132_3) => on(x, |x| elu(x, alpha) * gamma);
    "Celu"(x: Tensor; alpha: f64 = 1.0) => on(x, |x| x.only(x.gt(0), (x / alpha).expm1() * alpha));
    "Sigmoid"(x: Tensor) => on(x, Tensor::sigmoid);
    "HardSigmoid"(x: Tensor; alpha: f64 = 0.2, beta: f64 = 0.5) => on(x, |x| hard_sigmoid(x, alpha, beta));
    "HardSwish"(x: Tensor) => on(x, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5));
    "Swish"(x: Tensor; alpha: f64 = 1.0) => on(x, |x| swish(x, alpha));
    "ms:QuickGelu"(x: Tensor; alpha: f64 = 1.702) => on(x, |x| swish(x, alpha));
    "Softplus"(x: Tensor) => on(x, softplus);
    "Softsign"(x: Tensor) => on(x, softsign);
    "Mish"(x: Tensor) => on(x, |x| x * softplus(x).tanh());
    "Shrink"(x: Tensor; bias: f64 = 0.0, lambd: f64 = 0.5) => {
        on(x, |x| (x + bias).only(x.lt(-lambd), (x - bias).only(x.gt(lambd), 0)))
    };
    "Gelu ms:Gelu"(x: Tensor; approximate: &str = "none") => gelu(x.float(), approximate)?.cast(x.dtype());
    "ms:BiasGelu ms:FastGelu"(x: Tensor, bias: Maybe) => {
        let approximate = if call.operator() == "FastGelu" { "tanh" } else { "none" };
        gelu(bias.map_or(x.float(), |bias| x.float() + bias), approximate)?.cast(x.dtype())
    };
    "ms:BiasSplitGelu"(x: Tensor, bias: Tensor) => {
        let [values, gates] = (x.float() + bias).chunks(x.last());
        (values * gelu(gates, "none")?).cast(x.dtype())
    };
    "GeGLU"(gates: Tensor, values: Tensor; approximate: &str = "none") => {
        (gelu(gates.float(), approximate)? * values).cast(gates.dtype())
    };
    "SwiGLU"(gates: Tensor, values: Tensor; alpha: f64 = 1.0) => on(gates, |gates| swish(gates, alpha) * values);
    "Dropout"(x: Tensor, _ratio: Maybe, training_mode: Maybe; _seed: Unused) => {
        if let Some(training) = training_mode {
            let is_training = call.decided(training).is_some_and(|flag| flag == 1);
            ensure!(!is_training, Unsupported, "training mode; export the model for inference");
            (!training).check("vitric does not run dropout in training mode");
        }
        [x, call.cx.full(if call.opset < 10 { x.dtype() } else { vitric_ir::DType::Bool }, x.shape(), 1)]
    };

    "Softmax"(x: Tensor; axis: Option<i64>) => {
        along_rows(call, x, axis, |rows, axis| rows.apply(Composite::Softmax { axis, log: false, safe: false }, &[]))?
    };
    "LogSoftmax"(x: Tensor; axis: Option<i64>) => along_rows(call, x, axis, |rows, axis| on(rows, |rows| log_softmax(rows, axis)))?;
    "Hardmax"(x: Tensor; axis: Option<i64>) => {
        along_rows(call, x, axis, |rows, axis| rows.arg_extreme(axis, true).eq(rows.positions(axis)).cast(x.dtype()))?
    };
}

pub fn leaky(x: Tensor, slope: f64) -> Tensor {
    x.unless(x.lt(0), x * slope)
}

pub fn elu(x: Tensor, alpha: f64) -> Tensor {
    x.unless(x.lt(0), x.expm1() * alpha)
}

pub fn hard_sigmoid(x: Tensor, slope: f64, offset: f64) -> Tensor {
    (x * slope + offset).max(0).min(1)
}

pub fn swish(x: Tensor, alpha: f64) -> Tensor {
    x * if alpha == 1.0 { x } else { x * alpha }.sigmoid()
}

pub fn softplus(x: Tensor) -> Tensor {
    log_add_exp(x, x.cx.scalar(x.dtype(), 0))
}

pub fn softsign(x: Tensor) -> Tensor {
    x / (x.abs() + 1)
}

/// The greatest power is 1, and is kept out of the sum, so that a probability close to 1 keeps its distance from it.
pub fn log_softmax(x: Tensor, axis: usize) -> Tensor {
    let shifted = x - x.reduce(MAX, &[axis]);
    let ties = shifted.eq(0).cast(x.dtype()).sum(&[axis]) - 1;
    shifted - (shifted.exp().unless(shifted.eq(0), 0).sum(&[axis]) + ties).log1p()
}

/// [`log_softmax`], if `a - b` is that written out: `a` is `x - max(x)`, and `b` is `log(sum(exp(a)))`.
pub fn written_log_softmax<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Option<Tensor<'a>> {
    let unrounded = |x: Tensor<'a>| {
        let uncast = |x: &Tensor<'a>| {
            x.producer().filter(|(op, from)| matches!(op, Op::Cast(..)) && from.is_float()).map(|(_, from)| from)
        };
        std::iter::successors(Some(x), uncast).take(3).last().unwrap_or(x)
    };
    let behind =
        |x: Tensor<'a>, op: Op| unrounded(x).producer().filter(|(own, _)| *own == op).map(|(_, operand)| operand);
    let (Op::Reduce { combine: Combine::Sum, axes }, powers) = unrounded(behind(b, Unary::Log.into())?).producer()?
    else {
        return None;
    };
    let shifted = unrounded(behind(powers, Unary::Exp.into())?);
    let x = unrounded(behind(shifted, Binary::Sub.into())?);
    let subtracted = a.cx.tensor(a.cx.build(|b| b.producer(shifted.value).map(|node| node.operands[1]))?);
    let greatest_of = unrounded(behind(subtracted, Op::Reduce { combine: MAX, axes: axes.clone() })?);
    let is_so = axes.len() == 1
        && shifted.value == unrounded(a).value
        && greatest_of.value == x.value
        && x.dtype() == a.dtype();
    is_so.then(|| on(x, |x| log_softmax(x, axes[0])))
}

fn gelu<'a>(x: Tensor<'a>, approximate: &str) -> Result<Tensor<'a>> {
    Ok(x.apply(choice("approximate", approximate, &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?, &[]))
}

/// Before opset 13, a row is all axes from the given one on.
fn along_rows<'a>(
    call: &Call<'a, '_>,
    x: Tensor<'a>,
    axis: Option<i64>,
    formula: impl FnOnce(Tensor<'a>, usize) -> Tensor<'a>,
) -> Result<Tensor<'a>> {
    let merges = call.opset < 13;
    let axis = x.ranked(1..)?.axis(axis.unwrap_or(if merges { 1 } else { -1 }))?;
    Ok(formula(if merges { x.merge(axis..x.rank()) } else { x }, axis).reshape(x.shape()))
}
