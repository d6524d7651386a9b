//! Padding, and the unfolding of images into columns.

use vitric_build::formulas::overlap::columns_to_image;
use vitric_build::formulas::pad::{circular, columns, constant, reflect, replicate};
use vitric_build::formulas::window::Window;
use vitric_build::{Number, Tensor};
use vitric_ir::{DType, Dim, Result, bail, ensure};

type Ints = Vec<usize>;

rules! { cx;
    "pad"(x: Tensor, pad: Vec<Dim>, mode: String = "constant", value: Number = 0) => padded(x, &pad, &mode, value)?;
    "constant_pad_nd"(x: Tensor, pad: Vec<Dim>, value: Number = 0) => padded(x, &pad, "constant", value)?;
    "reflection_pad{1,2,3}d"(x: Tensor, padding: Vec<Dim>) => each_axis(x, &padding, &reflect)?;
    "replication_pad{1,2,3}d"(x: Tensor, padding: Vec<Dim>) => each_axis(x, &padding, &replicate)?;
    "_pad_circular"(x: Tensor, pad: Vec<Dim>) => each_axis(x, &pad, &circular)?;

    "pad_sequence"(sequences: Vec<Tensor>, batch_first: bool = false, padding_value: Number = 0, padding_side: String = "right") => {
        let longest = sequences.iter().fold(Dim::ZERO, |longest, sequence| longest.greater(&sequence.size(0)));
        let padded = sequences.iter().map(|sequence| {
            let mut amounts = [Dim::ZERO, &longest - sequence.size(0)];
            amounts.rotate_left(usize::from(padding_side == "left"));
            sequence.cast(cx.result_dtype()).pad_axis(0, amounts, padding_value)
        });
        vitric_build::stack(&padded.collect::<Vec<_>>(), usize::from(!batch_first))?
    };
    "im2col"(x: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) => {
        columns(x, Window { taps: &kernel_size, stride: &stride, padding: &padding, dilation: &dilation, ceil: false },
            0)?
    };
    "col2im"(x: Tensor, output_size: Vec<Dim>, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) => {
        let window =
            Window { taps: &kernel_size, stride: &stride, padding: &padding, dilation: &dilation, ceil: false };
        let window = window.over(cx.full(DType::Bool, output_size.clone(), false).unsqueeze(0), output_size.len())?;
        columns_to_image(x.ranked(2..=3)?.wide(), &window, &output_size)
    };
}

pub fn padded<'a>(x: Tensor<'a>, amounts: &[Dim], mode: &str, value: Number<'a>) -> Result<Tensor<'a>> {
    match mode {
        "constant" => each_axis(x, amounts, &|x, axis, amounts| constant(x, axis, amounts, value)),
        "reflect" => each_axis(x, amounts, &reflect),
        "replicate" => each_axis(x, amounts, &replicate),
        "circular" => each_axis(x, amounts, &circular),
        _ => bail!(Unsupported, "the mode {mode}"),
    }
}

type PadAxis<'p, 'a> = &'p dyn Fn(Tensor<'a>, usize, [Dim; 2]) -> Tensor<'a>;

/// The amounts come in pairs, from the last axis backwards. A negative one cuts.
fn each_axis<'a>(x: Tensor<'a>, amounts: &[Dim], pad: PadAxis<'_, 'a>) -> Result<Tensor<'a>> {
    let (pairs, odd) = amounts.as_chunks::<2>();
    ensure!(
        odd.is_empty() && pairs.len() <= x.rank(),
        Invalid,
        "{} amounts of padding do not fit {}",
        amounts.len(),
        x.ty()
    );
    let changed = (0..x.rank()).rev().zip(pairs).filter(|(_, pair)| **pair != [Dim::ZERO; 2]);
    Ok(changed.fold(x, |x, (axis, pair)| pad(x, axis, pair.clone())))
}
