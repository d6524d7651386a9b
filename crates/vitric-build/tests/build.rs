//! Formulas built without any reader, and run on the reference device.

use vitric_build::formulas::{arithmetic, einsum, pad};
use vitric_build::{Context, Tensor, common};
use vitric_ir::{DType, ErrorKind, Result, Transfer};

/// A constant that counts up from `first`.
fn counting<'a>(cx: &'a Context, dtype: DType, shape: &[usize], first: i64) -> Tensor<'a> {
    let elements = vitric_ir::Tensor::from_fn(dtype, shape.to_vec(), |at| (first + at as i64).into());
    cx.tensor(cx.build(|b| b.constant(elements)))
}

/// The elements of a formula over constants.
fn evaluate(formula: impl FnOnce(&Context) -> Result<Tensor<'_>>) -> Result<Vec<f32>> {
    let cx = Context::default();
    let result = formula(&cx)?.cast(DType::F32);
    cx.status()?;
    let bytes = 4 * result.elements().size().unwrap();
    cx.build(|b| b.output("result", result.value));
    let mut executor = vitric_reference::compile(cx.finish())?.instantiate()?;
    executor.run(&mut [], Transfer::Host)?;
    Ok(executor.output(0, bytes).as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
}

#[test]
fn operands_broadcast_and_are_promoted() {
    let sums = evaluate(|cx| {
        let [a, b] = common([counting(cx, DType::I8, &[2, 1], 100), counting(cx, DType::U8, &[3], 200)]);
        assert_eq!(a.dtype(), DType::I16);
        Ok(a + b)
    });
    assert_eq!(sums.unwrap(), [300.0, 301.0, 302.0, 301.0, 302.0, 303.0]);
}

#[test]
fn the_first_failure_is_kept_and_the_formula_goes_on() {
    let cx = Context::default();
    let sum = counting(&cx, DType::F32, &[2], 0) + counting(&cx, DType::F32, &[3], 0);
    assert_eq!(sum.exp().unsqueeze(0).rank(), 2);
    let error = cx.status().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("do not broadcast"), "{error}");
    assert!(cx.status().is_ok());
}

#[test]
fn branches_and_loops_run() {
    let doubled = evaluate(|cx| {
        let start = [cx.scalar(DType::I32, 3)];
        let grown = cx.repeat(&start, &|state| state[0].lt(20), &mut |state| Ok(vec![state[0] * 2]))?[0];
        Ok(cx.branch(grown.gt(21), &mut |is_large| Ok(vec![if is_large { -grown } else { grown }]))?[0])
    });
    assert_eq!(doubled.unwrap(), [-24.0]);
}

#[test]
fn shared_formulas_need_no_reader() {
    let product = evaluate(|cx| einsum::einsum("ij,kj->ik", &[counting(cx, DType::F32, &[2, 2], 1); 2]));
    assert_eq!(product.unwrap(), [5.0, 11.0, 11.0, 25.0]);
    let mirrored = evaluate(|cx| Ok(pad::reflect(counting(cx, DType::F32, &[3], 1), 0, [2.into(), 1.into()])));
    assert_eq!(mirrored.unwrap(), [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
    let floored =
        evaluate(|cx| Ok(arithmetic::floor_divide(counting(cx, DType::I32, &[3], -3), cx.scalar(DType::I32, 2))));
    assert_eq!(floored.unwrap(), [-2.0, -1.0, -1.0]);
}

/// The known answers that Random123 publishes for Threefry-2x32 with 20 rounds.
#[test]
fn threefry_gives_the_published_words() {
    let known: [[[u32; 2]; 3]; 3] = [
        [[0, 0], [0, 0], [0x6b20_0159, 0x99ba_4efe]],
        [[u32::MAX; 2], [u32::MAX; 2], [0x1cb9_96fc, 0xbb00_2be7]],
        [[0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3], [0xc492_3a9c, 0x483d_f7a0]],
    ];
    for words in known {
        let agree = evaluate(|cx| {
            let [key, counter, expected] =
                words.map(|pair| pair.map(|word| cx.scalar(DType::I32, i64::from(word as i32))));
            let [first, second] = vitric_build::formulas::random::threefry(key, counter);
            Ok(first.eq(expected[0]) & second.eq(expected[1]))
        });
        assert_eq!(agree.unwrap(), [1.0], "{words:x?}");
    }
}
