//! Shapes that depend on the sizes of inputs.

use vitric_ir::{DType, ErrorKind, Tensor};
use vitric_tosa::{TosaForm, TosaLevel};

use crate::{Running, convert, read};

/// Pads a vector to the next power of two, and folds it into two rows. The second input must be as long, or be one.
const FOLD: &str = "func.func @main(%x: tensor<?xi32>, %y: tensor<?xi32>) -> (tensor<2x?xi32>, !tosa.shape<2>) {
    %0 = tosa.const_shape values(dense<0> : tensor<1xindex>) : () -> !tosa.shape<1>
    %2 = tosa.const_shape values(dense<2> : tensor<1xindex>) : () -> !tosa.shape<1>
    %fill = tosa.const values(dense<-1> : tensor<1xi32>) : () -> tensor<1xi32>
    %n = tosa.dim %x {axis = 0 : i32} : (tensor<?xi32>) -> !tosa.shape<1>
    %m = tosa.dim %y axis(0) : (tensor<?xi32>) -> !tosa.shape<1>
    tosa.assert_equal_shape %n, %m {allow_broadcast = true} : (!tosa.shape<1>, !tosa.shape<1>) -> ()
    %bits = tosa.log2_ceil_shape %n : (!tosa.shape<1>) -> !tosa.shape<1>
    %whole = tosa.exp2_shape %bits : (!tosa.shape<1>) -> !tosa.shape<1>
    %more = tosa.sub_shape %whole, %n : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<1>
    %padding = tosa.concat_shape %0, %more : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<2>
    %padded = tosa.pad %x, %padding, %fill : (tensor<?xi32>, !tosa.shape<2>, tensor<1xi32>) -> tensor<?xi32>
    %half = tosa.div_floor_shape %whole, %2 : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<1>
    %shape = tosa.concat_shape %2, %half : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<2>
    %rows = tosa.reshape %padded, %shape : (tensor<?xi32>, !tosa.shape<2>) -> tensor<2x?xi32>
    return %rows, %shape : tensor<2x?xi32>, !tosa.shape<2>
}";

fn counting(length: i64) -> Tensor {
    Tensor::from_fn(DType::I32, vec![length as usize], |at| (at as i64).into())
}

#[test]
fn shapes_follow_the_sizes_of_each_call() {
    let mut fold = Running::new(read(FOLD).unwrap());
    let mut call = |mut sizes: [i64; 2]| fold.call(&sizes.map(counting), &mut sizes);
    assert_eq!(call([3, 3]).unwrap(), [vec![0.0, 1.0, 2.0, -1.0], vec![2.0, 2.0]]);
    assert_eq!(call([9, 1]).unwrap()[1], [2.0, 8.0]);
    let error = call([4, 3]).unwrap_err();
    assert!(error.kind() == ErrorKind::Argument && error.to_string().contains("AssertShapesNotEqual"), "{error}");
}

#[test]
fn every_form_holds_the_shape_operators() {
    let fixed = FOLD.replace("2x?x", "2x2x").replace("?x", "4x");
    for form in [TosaForm::Flatbuffer, TosaForm::Json, TosaForm::Mlir] {
        let file = convert(fixed.as_bytes(), TosaForm::Mlir, form).unwrap();
        let import = vitric_tosa::read(file.into(), form, TosaLevel::EightK).unwrap();
        assert!(form == TosaForm::Mlir || import.format.contains("1.1.0 draft"), "{}", import.format);
        assert_eq!((&*import.needs[1].1, import.operators["CONCAT_SHAPE"]), ("EXT-SHAPE", 2));
        assert_eq!(Running::new(import).call(&[counting(4), counting(4)], &mut []).unwrap()[1], [2.0, 2.0]);
    }
    let released = format!("module attributes {{tosa.fbs_version = \"1.0.2\"}} {{ {fixed} }}");
    assert!(read(&released).unwrap_err().to_string().contains("of the 1.1 draft"));
}

#[test]
fn a_formula_cannot_grow_without_bound() {
    let step = |n: usize| {
        let types = ": (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<1>";
        format!("%s{n} = tosa.add_shape %{n}, %n {types}\n%{} = tosa.mul_shape %s{n}, %s{n} {types}\n", n + 1)
    };
    let dim = "axis(0) : (tensor<?xi8>) -> !tosa.shape<1>";
    let steps: String = (0..40).map(step).collect();
    let text = format!(
        "func.func @f(%x: tensor<?xi8>, %y: tensor<?xi8>) {{\n%0 = tosa.dim %x {dim}\n%n = tosa.dim %y {dim}\n{steps} return }}"
    );
    assert_eq!(read(&text).unwrap_err().kind(), ErrorKind::Unsupported);
}
