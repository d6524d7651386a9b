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
