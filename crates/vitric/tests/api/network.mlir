// A quantised network whose operators the fast devices fuse, then a float tail with a variable and a branch.
tosa.variable @sum = dense<0.0> : tensor<1x4x4xf32>
func.func @main(%image: tensor<1x8x8x5xi8>, %weights: tensor<8x3x3x5xi8>, %taps: tensor<2x2x8x1xi8>,
                %table: tensor<256xi8>, %point: tensor<1xi8>)
    -> (tensor<1x8x8x8xi32>, tensor<1x7x7x8xi8>, tensor<1x8x8x8xi16>, tensor<1x4x4xf32>) {
  %zero = tosa.const values(dense<0> : tensor<1xi8>) : () -> tensor<1xi8>
  %low = tosa.const values(dense<-20> : tensor<1xi8>) : () -> tensor<1xi8>
  %zero16 = tosa.const values(dense<0> : tensor<1xi16>) : () -> tensor<1xi16>
  %zero32 = tosa.const values(dense<0> : tensor<1xi32>) : () -> tensor<1xi32>
  %bias = tosa.const values(dense<[900, -4000, 0, 7, 12345, -1, 64, -9000]> : tensor<8xi32>) : () -> tensor<8xi32>
  %multipliers = tosa.const values(dense<[1073741824, 2147483647, 1200000001, 1999999999, 1300000000, 1500000007,
      1073741825, 1777777777]> : tensor<8xi32>) : () -> tensor<8xi32>
  %shifts = tosa.const values(dense<[39, 40, 38, 41, 31, 39, 40, 62]> : tensor<8xi8>) : () -> tensor<8xi8>
  %multiplier = tosa.const values(dense<20000> : tensor<1xi16>) : () -> tensor<1xi16>
  %shift = tosa.const values(dense<21> : tensor<1xi8>) : () -> tensor<1xi8>
  %scale = tosa.const_shape values(dense<[4, 2, 4, 2]> : tensor<4xindex>) : () -> !tosa.shape<4>
  %offset = tosa.const_shape values(dense<-1> : tensor<2xindex>) : () -> !tosa.shape<2>
  %border = tosa.const_shape values(dense<1> : tensor<2xindex>) : () -> !tosa.shape<2>

  %0 = tosa.conv2d %image, %weights, %bias, %low, %zero pad([1, 1, 1, 1]) stride([1, 1]) dilation([1, 1]) acc_type(i32)
      : (tensor<1x8x8x5xi8>, tensor<8x3x3x5xi8>, tensor<8xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x8x8x8xi32>
  %1 = tosa.rescale %0, %multipliers, %shifts, %zero32, %low scale32(true) rounding_mode<DOUBLE_ROUND> per_channel(true)
      : (tensor<1x8x8x8xi32>, tensor<8xi32>, tensor<8xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x8x8x8xi8>
  %2 = tosa.clamp %1 min_val(-90 : i8) max_val(120 : i8) : (tensor<1x8x8x8xi8>) -> tensor<1x8x8x8xi8>
  %3 = tosa.depthwise_conv2d %2, %taps, %bias, %point, %zero pad([0, 0, 0, 0]) stride([1, 1]) dilation([1, 1]) acc_type(i32)
      : (tensor<1x8x8x8xi8>, tensor<2x2x8x1xi8>, tensor<8xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x7x7x8xi32>
  %4 = tosa.rescale %3, %multiplier, %shift, %zero32, %point rounding_mode<SINGLE_ROUND>
      : (tensor<1x7x7x8xi32>, tensor<1xi16>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x7x7x8xi8>
  %5 = tosa.table %4, %table : (tensor<1x7x7x8xi8>, tensor<256xi8>) -> tensor<1x7x7x8xi8>
  %6 = tosa.avg_pool2d %5, %low, %point kernel([3, 3]) stride([2, 2]) pad([1, 1, 1, 1]) acc_type(i32)
      : (tensor<1x7x7x8xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x4x4x8xi8>
  %7 = tosa.resize %6, %scale, %offset, %border mode<BILINEAR>
      : (tensor<1x4x4x8xi8>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x8x8x8xi32>
  %8 = tosa.rescale %2, %multiplier, %shift, %low, %zero16 rounding_mode<SINGLE_ROUND> input_unsigned(true)
      : (tensor<1x8x8x8xi8>, tensor<1xi16>, tensor<1xi8>, tensor<1xi8>, tensor<1xi16>) -> tensor<1x8x8x8xi16>

  // Whole numbers and quarter turns keep the transform exact.
  %9 = tosa.argmax %6 axis(3) : (tensor<1x4x4x8xi8>) -> tensor<1x4x4xi32>
  %10 = tosa.cast %9 : (tensor<1x4x4xi32>) -> tensor<1x4x4xf32>
  %before = tosa.variable_read @sum : tensor<1x4x4xf32>
  %real, %imaginary = tosa.fft2d %10, %before
      : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> (tensor<1x4x4xf32>, tensor<1x4x4xf32>)
  %wide = tosa.cast %point : (tensor<1xi8>) -> tensor<1xi32>
  %positive = tosa.greater %wide, %zero32 : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
  %after = tosa.cond_if %positive : tensor<1xi1> -> tensor<1x4x4xf32> {
    tosa.yield %real : tensor<1x4x4xf32>
  } else {
    %11 = tosa.add %imaginary, %10 : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> tensor<1x4x4xf32>
    tosa.yield %11 : tensor<1x4x4xf32>
  }
  tosa.variable_write @sum, %after : tensor<1x4x4xf32>
  return %7, %5, %8, %after : tensor<1x8x8x8xi32>, tensor<1x7x7x8xi8>, tensor<1x8x8x8xi16>, tensor<1x4x4xf32>
}
