// The operands of a product are rounded, and nothing else is. Whole numbers lose nothing by that.
// GIVES: floor cast cast mat_mul tanh
!x = !torch.vtensor<[4,4],f32>
func.func @product(%x: !x) -> !x {
  %0 = torch.aten.floor %x : !x -> !x
  %1 = torch.aten.mm %0, %0 : !x, !x -> !x
  %2 = torch.aten.tanh %1 : !x -> !x
  return %2 : !x
}
