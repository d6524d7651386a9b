//! Depthwise convolutions with the windows that run in lines.

use vitric_ir::{Binary, DType, Nan, Op, Product, Result, Unary};

use crate::support::{Case, window};

#[test]
fn runs_of_floats_and_of_bytes_are_exact() -> Result<()> {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let channels = case.pick(&[16, 24, 48, 272]);
        let (images, size) = (case.pick(&[1, 2]), [case.pick(&[1, 4, 9]), case.pick(&[3, 7, 20, 61])]);
        let taps = [case.pick(&[1, 2, 3, 5, 7]), case.pick(&[3, 5, 7])];
        let dilations = [case.pick(&[1, 1, 3]), 1];
        let window = [0, 1].map(|axis| {
            let before = case.pick(&[0, taps[axis] / 2, taps[axis]]);
            window(size[axis], taps[axis], case.pick(&[1, 2]), dilations[axis], before)
        });
        let dtype = case.pick(&[DType::F32, DType::F16, DType::I8]);
        let product = match dtype {
            DType::I8 => {
                Product { output: DType::I32, zero_points: [case.pick(&[0, -128, 127]), case.pick(&[0, 127])] }
            }
            _ => DType::F32.into(),
        };
        let x = case.exact_input(dtype, &[images, size[0], size[1], channels]);
        let weights = case.weights(dtype, &[channels, taps[0], taps[1], 1]);
        let y = case.op(Op::Conv { window: window.into(), groups: channels, product }, &[x, weights])?;
        let mut y = case.cast(y, DType::F32)?;
        for function in [Binary::Mul, Binary::Add] {
            let per_channel = case.weights(DType::F32, &[channels]);
            y = case.map(function, &[y, per_channel])?;
        }
        y = match seed % 3 {
            0 => case.map_scalar(Binary::Max(Nan::Propagate), y, 0)?,
            1 => case.map(Unary::Abs, &[y])?,
            _ => case.map(Unary::Round, &[y])?,
        };
        case.check(&[y], 0.0)?;
    }
    Ok(())
}
