// Two channels-first pools change layout only at their ends.
// GIVES: transpose pool max pool transpose
!x = !torch.vtensor<[1,3,8,8],f32>
!y = !torch.vtensor<[1,3,4,4],f32>
!z = !torch.vtensor<[1,3,2,2],f32>
!ints = !torch.list<int>
func.func @pools(%x: !x) -> !z {
  %false = torch.constant.bool false
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %2 = torch.constant.int 2
  %zeros = torch.prim.ListConstruct %0, %0 : (!torch.int, !torch.int) -> !ints
  %ones = torch.prim.ListConstruct %1, %1 : (!torch.int, !torch.int) -> !ints
  %twos = torch.prim.ListConstruct %2, %2 : (!torch.int, !torch.int) -> !ints
  %a = torch.aten.max_pool2d %x, %twos, %twos, %zeros, %ones, %false : !x, !ints, !ints, !ints, !ints, !torch.bool -> !y
  %b = torch.aten.relu %a : !y -> !y
  %c = torch.aten.max_pool2d %b, %twos, %twos, %zeros, %ones, %false : !y, !ints, !ints, !ints, !ints, !torch.bool -> !z
  return %c : !z
}

// -----
// A reduction leaves an axis of size 1, and moving that moves no element.
// GIVES: reduce
func.func @reduced(%x: tensor<2x3xf32>) -> tensor<3x1xf32> {
  %0 = tosa.transpose %x perms([1, 0]) : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = tosa.reduce_sum %0 axis(1) : (tensor<3x2xf32>) -> tensor<3x1xf32>
  return %1 : tensor<3x1xf32>
}
