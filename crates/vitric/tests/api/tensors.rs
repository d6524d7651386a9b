use vitric::{DType, TensorView};

#[test]
fn a_view_must_fit_its_memory() {
    assert!(TensorView::new(&[1.0f32; 5], &[2, 3]).is_err());
    assert!(TensorView::from_bytes(DType::F32, &[], &[usize::MAX / 2 + 1, 2]).is_err());
    assert!(TensorView::strided(DType::U8, &[0; 6], &[2, 3], &[4, 1]).is_err());
    assert!(TensorView::strided(DType::U8, &[0; 6], &[3], &[usize::MAX]).is_err());
    assert!(TensorView::strided(DType::U8, &[0; 6], &[2, 3], &[1]).is_err());
}

#[test]
fn strides_transpose_and_broadcast() {
    let view = TensorView::strided(DType::U8, &[1, 2, 3, 4, 5, 6], &[2, 2, 3], &[0, 1, 2]).unwrap();
    assert_eq!(view.to_f64(), [1, 3, 5, 2, 4, 6, 1, 3, 5, 2, 4, 6].map(f64::from));
    assert_eq!(view.to_string(), "u8[2, 2, 3] = [1, 3, 5, 2, 4, 6, 1, 3, 5, 2, ...]");
    assert!(view.as_slice::<u8>().is_err());
}

#[test]
fn elements_are_read_only_as_their_own_type() {
    let view = TensorView::new(&[1i32, 2], &[2]).unwrap();
    assert_eq!(view.as_slice::<i32>().unwrap(), [1, 2]);
    assert_eq!(view.as_slice::<f32>().unwrap_err().to_string(), "the elements are i32, not f32");
}
