//! Scaled weights that are summed in integers, and the GEMV whose teams take several columns.

use itertools::iproduct;
use vitric_ir::DType::{F16, F32, I4, I8, U8};
use vitric_ir::{Builder, Composite, DType, Dim, Result, Tensor, Type, Value};
use vitric_plan::Anchor;
use vitric_testgen::{Case, Data};
use vitric_vulkan::Hardware;

use crate::support::{Validated, noise};

const DEPTH: usize = 320;

fn with_dot_products(hardware: &mut Hardware) {
    (hardware.dot_products.signed, hardware.software, hardware.processors) = (true, false, 1);
}

fn with_mixed_dot_products(hardware: &mut Hardware) {
    (hardware.dot_products.signed, hardware.dot_products.mixed, hardware.processors) = (false, true, 132);
}

fn product(b: &mut Builder, x: Value, dtype: DType, columns: usize, has_one_zero: bool) -> Result<Value> {
    let stored = if dtype == U8 { DEPTH / 2 } else { DEPTH };
    let weights = b.constant(Tensor::from_fn(dtype, vec![columns, stored], |at| ((at * at + at / 3) as i64).into()));
    let scales = b.constant(noise(F16, &[columns, DEPTH / 64]));
    let zeros = if has_one_zero { b.constant(Tensor::from_fn(F16, vec![1, 1], |_| 3.into())) } else { scales };
    b.op(Composite::ScaledMatMul, &[x, weights, scales, zeros])
}

fn cases() -> Vec<Case> {
    let case = |((rows, is_whole), (dtype, has_one_zero)): ((Option<usize>, bool), (DType, bool))| {
        let case = Case::new(format!("{rows:?} rows by {dtype}, {is_whole}"), Data::Whole, |b| {
            let any_rows = |b: &mut Builder| {
                let id = b.symbol(1, 99);
                b.graph().symbol(id)
            };
            let rows = rows.map_or_else(|| any_rows(b), Dim::from);
            let x = b.input("x", Type::new(if is_whole { I8 } else { F32 }, vec![rows, DEPTH.into()]))?;
            let x = if is_whole { b.cast(x, F32)? } else { b.op(Composite::RoundBlocks { length: 32 }, &[x])? };
            [37, 37, 4].into_iter().map(|columns| product(b, x, dtype, columns, has_one_zero)).collect()
        });
        if rows.is_some() { case } else { case.called(&[&[1], &[19]]) }
    };
    let lefts = [(Some(1), false), (Some(11), true), (None, false)];
    iproduct!(lefts, [(U8, true), (I4, false), (I8, true)]).map(case).collect()
}

#[test]
fn blocks_are_summed_in_integers() {
    for (first, restrict) in [with_dot_products, with_mixed_dot_products].into_iter().enumerate() {
        let gpu = Validated::restricted(restrict);
        for case in cases() {
            let plan = vitric_plan::plan(&case.graph, gpu.hardware()).unwrap();
            let in_integers =
                |anchor: &Anchor| matches!(anchor, Anchor::MatMul(it) if it.scales.as_ref().unwrap().in_integers);
            assert!(plan.segments[0].kernels.iter().all(|kernel| in_integers(&kernel.body.anchor)));
        }
        gpu.check(cases().into_iter().skip(first).step_by(2));
    }
}

#[test]
fn a_norm_is_computed_where_its_row_is_multiplied() {
    let case = |(rounds, dtype): (bool, DType)| {
        Case::new(format!("{dtype}, {rounds}"), Data::Whole, |b| {
            let x = b.input("x", Type::new(F32, vec![1.into(), DEPTH.into()]))?;
            let x = b.op(Composite::Norm { epsilon: 1e-5.into(), centred: false }, &[x])?;
            // Signs stay clear of the ties that a last bit could decide.
            let x = b.map_scalar(vitric_ir::Compare::Greater, x, 0)?;
            let x = b.cast(x, F32)?;
            let x = if rounds { b.op(Composite::RoundBlocks { length: 32 }, &[x])? } else { x };
            Ok(vec![product(b, x, dtype, 1030, true)?])
        })
    };
    let gpu = Validated::restricted(with_dot_products);
    let cases = || iproduct!([true, false], [U8, I8]).map(case);
    for case in cases() {
        assert_eq!(vitric_plan::plan(&case.graph, gpu.hardware()).unwrap().segments[0].kernels.len(), 1);
    }
    gpu.check(cases());
}
