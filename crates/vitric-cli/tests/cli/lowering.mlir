// Each `// HAS:` text must be in the TOSA of its piece, and each `// LACKS:` text must not.

// -----
// The declared result type decides, and the division of floats is a reciprocal and a product.
// HAS: "tosa.cast"
// HAS: "tosa.reciprocal"
// HAS: "tosa.mul"
func.func @divide(%x: !torch.vtensor<[4],f32>, %y: !torch.vtensor<[4],si32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.div.Tensor %x, %y : !torch.vtensor<[4],f32>, !torch.vtensor<[4],si32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// -----
// HAS: "tosa.intdiv"
func.func @divide_integers(%x: !torch.vtensor<[4],si16>, %y: !torch.vtensor<[4],si32>) -> !torch.vtensor<[4],si32> {
  %0 = torch.aten.div.Tensor %x, %y : !torch.vtensor<[4],si16>, !torch.vtensor<[4],si32> -> !torch.vtensor<[4],si32>
  return %0 : !torch.vtensor<[4],si32>
}

// -----
// HAS: "tosa.logical_xor"
// LACKS: "tosa.bitwise_xor"
func.func @bools(%x: !torch.vtensor<[4],i1>, %y: !torch.vtensor<[4],i1>) -> !torch.vtensor<[4],i1> {
  %0 = torch.aten.bitwise_xor.Tensor %x, %y : !torch.vtensor<[4],i1>, !torch.vtensor<[4],i1> -> !torch.vtensor<[4],i1>
  return %0 : !torch.vtensor<[4],i1>
}

// -----
func.func @unknown(%x: !torch.vtensor<[4],f32>) {
  // expected-error @below {{failed to legalize operation 'torch.prim.Print'}}
  torch.prim.Print(%x) : !torch.vtensor<[4],f32>
  %0 = torch.aten.made_up %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  // expected-error @-1 {{no rule}}
  return
}

// -----
// Transposes cancel across what lies between them.
// HAS: "tosa.tanh"
// LACKS: "tosa.transpose"
func.func @there_and_back(%x: !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[2,3],f32> {
  %0 = torch.aten.t %x : !torch.vtensor<[2,3],f32> -> !torch.vtensor<[3,2],f32>
  %1 = torch.aten.tanh %0 : !torch.vtensor<[3,2],f32> -> !torch.vtensor<[3,2],f32>
  %2 = torch.aten.t %1 : !torch.vtensor<[3,2],f32> -> !torch.vtensor<[2,3],f32>
  return %2 : !torch.vtensor<[2,3],f32>
}

// -----
// Each function keeps its name. Operands and scalars are cast to the declared type, and nothing is widened.
// HAS: sym_name = "narrow$add"
// HAS: (tensor<6xf32>) -> (tensor<6xbf16>)
// HAS: (tensor<6xbf16>, tensor<6xbf16>) -> (tensor<6xbf16>)
// HAS: sym_name = "narrow$scalar"
// HAS: (tensor<6xf16>, tensor<1xf16>, tensor<1xi8>) -> (tensor<6xf16>)
// LACKS: -> (tensor<6xf32>)
func.func @narrow$add(%x: !torch.vtensor<[6],bf16>, %y: !torch.vtensor<[6],f32>) -> !torch.vtensor<[6],bf16> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.add.Tensor %x, %y, %int1 : !torch.vtensor<[6],bf16>, !torch.vtensor<[6],f32>, !torch.int -> !torch.vtensor<[6],bf16>
  return %0 : !torch.vtensor<[6],bf16>
}
func.func @narrow$scalar(%x: !torch.vtensor<[6],f16>) -> !torch.vtensor<[6],f16> {
  %factor = torch.constant.float 3.123400e+00
  %0 = torch.aten.mul.Scalar %x, %factor : !torch.vtensor<[6],f16>, !torch.float -> !torch.vtensor<[6],f16>
  return %0 : !torch.vtensor<[6],f16>
}

// -----
// Sizes that only have to agree need no shape operator.
// HAS: (tensor<?x?xi32>, tensor<?x?xi32>) -> (tensor<?x?xi32>)
// LACKS: "tosa.dim"
// LACKS: "tosa.select"
func.func @agree(%x: !torch.vtensor<[?,?],si32>, %y: !torch.vtensor<[?,?],si32>) -> !torch.vtensor<[?,?],si32> {
  %0 = torch.aten.div.Tensor %x, %y : !torch.vtensor<[?,?],si32>, !torch.vtensor<[?,?],si32> -> !torch.vtensor<[?,?],si32>
  return %0 : !torch.vtensor<[?,?],si32>
}

// -----
// HAS: "tosa.dim"
// HAS: "tosa.sub_shape"
// HAS: "tosa.concat_shape"
// HAS: tosa.fbs_version = "1.1.0d"
func.func @last_row(%x: !torch.vtensor<[?,4],f32>) -> !torch.vtensor<[4],f32> {
  %int0 = torch.constant.int 0
  %int-1 = torch.constant.int -1
  %0 = torch.aten.select.int %x, %int0, %int-1 : !torch.vtensor<[?,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// -----
// A resource whose data is left out keeps its name, and an empty input is dropped.
// HAS: dense_resource<"bias.float32"> : tensor<2x4xf32>
// LACKS: "tosa.matmul"
// LACKS: x0x
func.func @elided(%a: !torch.vtensor<[2,0],f32>, %b: !torch.vtensor<[0,4],f32>) -> !torch.vtensor<[2,4],f32> {
  %int1 = torch.constant.int 1
  %bias = torch.vtensor.literal(dense_resource<bias.float32> : tensor<2x4xf32>) : !torch.vtensor<[2,4],f32>
  %0 = torch.aten.addmm %bias, %a, %b, %int1, %int1 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,0],f32>, !torch.vtensor<[0,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[2,4],f32>
  return %0 : !torch.vtensor<[2,4],f32>
}

// -----
// What TOSA cannot express is a diagnostic too.
func.func @bits(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],si32> {
  %int3 = torch.constant.int 3
  // expected-error-re @+1 {{operation 'torch.aten.view.dtype' {{.*}}: the bits of a float}}
  %0 = torch.aten.view.dtype %x, %int3 : !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4],si32>
  return %0 : !torch.vtensor<[4],si32>
}

// -----
// Dequantise, convolution, quantise is one integer convolution.
// HAS: acc_type = i32
// HAS: (tensor<1x5x5x2xi8>, tensor<3x1x1x2xi8>, tensor<3xi32>, tensor<1xi8>, tensor<1xi8>)
// HAS: "tosa.rescale"
// LACKS: xf32
!bytes = !torch.vtensor<[1,2,5,5],si8>
!ints = !torch.list<int>
func.func @quantised(%x: !bytes, %w: !torch.vtensor<[3,2,1,1],si8>) -> !torch.vtensor<[1,3,5,5],si8> {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %least = torch.constant.int -128
  %most = torch.constant.int 127
  %scale = torch.constant.float 2.000000e-02
  %zeros = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !ints
  %ones = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !ints
  %0 = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %int1 : !bytes, !torch.float, !torch.int -> !torch.vtensor<[1,2,5,5],!torch.qint8>
  %1 = torch.aten.dequantize.tensor %0 : !torch.vtensor<[1,2,5,5],!torch.qint8> -> !torch.vtensor<[1,2,5,5],f32>
  %2 = torch.quantized_decomposed.dequantize_per_tensor %w, %scale, %int0, %least, %most, %int1, %none -> !torch.vtensor<[3,2,1,1],f32>
  %3 = torch.aten.convolution %1, %2, %none, %ones, %zeros, %ones, %false, %zeros, %int1 -> !torch.vtensor<[1,3,5,5],f32>
  %4 = torch.quantized_decomposed.quantize_per_tensor %3, %scale, %int1, %least, %most, %int1 -> !torch.vtensor<[1,3,5,5],si8>
  return %4 : !torch.vtensor<[1,3,5,5],si8>
}
