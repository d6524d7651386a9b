// What depends on constants alone is folded.
// GIVES: add
!x = tensor<2xf32>
func.func @fold(%x: !x) -> !x {
  %0 = tosa.const values(dense<[1.0, 4.0]> : !x) : () -> !x
  %1 = tosa.rsqrt %0 : (!x) -> !x
  %2 = tosa.add %x, %1 : (!x, !x) -> !x
  return %2 : !x
}

// -----
// Equal nodes are computed once.
// GIVES: tanh add
!x = tensor<2xf32>
func.func @share(%x: !x) -> !x {
  %0 = tosa.tanh %x : (!x) -> !x
  %1 = tosa.tanh %x : (!x) -> !x
  %2 = tosa.add %0, %1 : (!x, !x) -> !x
  return %2 : !x
}

// -----
// A convolution over a volume becomes one over images.
// GIVES: gather transpose conv add
!x = tensor<1x3x4x4x2xf32>
!w = tensor<5x2x2x2x2xf32>
!y = tensor<1x2x3x3x5xf32>
!one = tensor<1xf32>
func.func @volume(%x: !x, %w: !w, %bias: !one) -> !y {
  %zero = tosa.const values(dense<0.0> : !one) : () -> !one
  %0 = tosa.conv3d %x, %w, %bias, %zero, %zero pad([0, 0, 0, 0, 0, 0]) stride([1, 1, 1]) dilation([1, 1, 1]) acc_type(f32) : (!x, !w, !one, !one, !one) -> !y
  return %0 : !y
}
