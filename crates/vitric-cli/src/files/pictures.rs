//! A picture as a model's input, and what a model finds in one as text.

use std::io::Cursor;
use std::path::Path;

use itertools::Itertools;
use vitric::{DType, Error, ErrorKind, Model, Result, TensorInfo};
use vitric_io::Kind;
use vitric_tasks::{Finding, Picture, Task};

use super::inputs::Array;

pub fn is_picture(file: &[u8]) -> bool {
    Kind::of(Cursor::new(file)) == Some(Kind::Picture)
}

/// `model` has all of the file's functions. One from `vitric export` says how to prepare a picture.
pub fn read(model: &Model, input: &TensorInfo, path: &Path, file: &[u8]) -> Result<Array> {
    let read = |picture: Picture| match Task::of(model)? {
        Some(_) if input.dtype() != DType::U8 => {
            let pixels = picture.prepared_for(model)?;
            Ok(Array {
                dtype: pixels.dtype(),
                shape: pixels.shape().into(),
                strides: None,
                bytes: pixels.bytes().into(),
            })
        }
        _ => as_it_is(&picture, input),
    };
    Picture::decode(file).and_then(read).map_err(|error| error.at(path.display()))
}

/// The pixels in the input's layout: bytes as they are, or floats from 0 to 1.
fn as_it_is(picture: &Picture, input: &TensorInfo) -> Result<Array> {
    /// The shares of red, green and blue in grey, in thousandths, by ITU-R BT.601.
    const LUMA: [u32; 3] = [299, 587, 114];
    let (height, width, dtype) = (picture.height(), picture.width(), input.dtype());
    let refusal = || {
        let step = "Resize it, or prepare it as the model expects and save that with `numpy.save`";
        Error::new(ErrorKind::Argument, format!("a picture of {width} by {height} does not fit `{input}`. {step}"))
    };
    let expected = input.shape().iter().map(|size| size.fixed()).collect_vec();
    let leading = expected.len().checked_sub(3).filter(|&leading| leading <= 1).ok_or_else(refusal)?;
    let layouts = [3, 1].into_iter().flat_map(|channels| {
        let first = ([1, channels, height, width], [0, 1, width * channels, channels]);
        [(channels, first), (channels, ([1, height, width, channels], [0, width * channels, channels, 1]))]
    });
    let fits = |shape: &[usize]| shape.iter().zip(&expected).all(|(&own, size)| size.is_none_or(|size| size == own));
    let mut fitting = layouts.filter(|(_, (shape, _))| fits(&shape[1 - leading..]));
    let (channels, (shape, strides)) = fitting.next().ok_or_else(refusal)?;

    let grey =
        |pixel: &[u8]| (pixel.iter().zip(LUMA).map(|(&x, share)| u32::from(x) * share).sum::<u32>() + 500) / 1000;
    let colours = picture.view().bytes();
    let levels = if channels == 3 { colours.to_vec() } else { colours.chunks(3).map(|x| grey(x) as u8).collect() };
    let shares = levels.iter().map(|&level| f32::from(level) / 255.0);
    let bytes = match dtype {
        DType::U8 => levels,
        DType::F16 => shares.flat_map(|share| half::f16::from_f32(share).to_le_bytes()).collect(),
        DType::BF16 => shares.flat_map(|share| half::bf16::from_f32(share).to_le_bytes()).collect(),
        DType::F32 => shares.flat_map(f32::to_le_bytes).collect(),
        _ => return Err(refusal()),
    };
    if dtype != DType::U8 {
        crate::note(format_args!("`{}` gets the picture as RGB from 0 to 1, with no normalisation", input.name()));
    }
    Ok(Array { dtype, shape: shape[1 - leading..].into(), strides: Some(strides[1 - leading..].into()), bytes })
}

/// A line for each finding.
pub fn describe(findings: &[Finding]) -> String {
    let line = |Finding { label, score, bounds, .. }: &Finding| match bounds {
        Some(bounds) => format!("{score:.4}  {label}  [{:.1}]", bounds.iter().format(", ")),
        None => format!("{score:.4}  {label}"),
    };
    if findings.is_empty() { "nothing found".into() } else { findings.iter().map(line).join("\n") }
}
