module attributes {tosa.fbs_version = "1.0.2"} {
  tosa.variable @total = dense<[0.5, -1.0]> : tensor<2xf32>
  tosa.variable @spare : tensor<2xi8>
  func.func @main(%x: tensor<2xf32> {tosa.tensor_name = "an \"input\""}, %n: tensor<i32>)
      -> (tensor<2xf32> {tosa.tensor_name = "total"}, tensor<2xf32> {tosa.tensor_name = "again"},
          tensor<3xi4>, tensor<2xi48>, tensor<3xi1>, tensor<1x1x2x1xf16>) {
    %start = tosa.variable_read @total : tensor<2xf32>
    %end:3 = tosa.while_loop (%i = %n, %sum = %start, %step = %x)
        : (tensor<i32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>, tensor<2xf32>) {
      %zero = "tosa.const"() <{values = dense<0> : tensor<i32>}> : () -> tensor<i32>
      %more = tosa.greater %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
      tosa.yield %more : tensor<i1>
    } do {
    ^bb0(%i: tensor<i32>, %sum: tensor<2xf32>, %step: tensor<2xf32>):
      %one = tosa.const {values = dense<1> : tensor<i32>} : () -> tensor<i32>
      %left = tosa.sub %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32> loc("loop.py:3")
      %last = tosa.equal %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %next = tosa.cond_if %last (%a = %sum, %b = %step) : tensor<i1> (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32> {
      ^bb0(%a: tensor<2xf32>, %b: tensor<2xf32>):
        %clamped = tosa.clamp %a min_val(0xFF800000 : f32) max_val(1.0e+01 : f32) nan_mode<IGNORE>
            : (tensor<2xf32>) -> tensor<2xf32>
        tosa.variable_write @total, %clamped : tensor<2xf32>
        tosa.yield %clamped : tensor<2xf32>
      } else {
      ^bb0(%a: tensor<2xf32>, %b: tensor<2xf32>):
        %added = tosa.add %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
        tosa.yield %added : tensor<2xf32>
      }
      tosa.yield %left, %next, %step : tensor<i32>, tensor<2xf32>, tensor<2xf32>
    }
    %nibbles = tosa.const values(dense<"0x090700"> : tensor<3xi4>) : () -> tensor<3xi4>
    %wide = tosa.const values(dense<[-140737488355328, 5]> : tensor<2xi48>) : () -> tensor<2xi48>
    %truths = tosa.const values(dense<"0x05"> : tensor<3xi1>) : () -> tensor<3xi1>
    %halves = tosa.const values(dense_resource<halves> : tensor<4xf16>) : () -> tensor<4xf16>
    %shape = tosa.const_shape values(dense<[1, 2, 2, 1]> : tensor<4xindex>) : () -> !tosa.shape<4>
    %image = tosa.reshape %halves, %shape : (tensor<4xf16>, !tosa.shape<4>) -> tensor<1x2x2x1xf16>
    %flipped = tosa.reverse %image {axis = 2 : i32} : (tensor<1x2x2x1xf16>) -> tensor<1x2x2x1xf16>
    %point = tosa.const values(dense<0.0> : tensor<1xf16>) : () -> tensor<1xf16>
    %means = tosa.avg_pool2d %flipped, %point, %point kernel([2, 1]) stride([1, 1]) pad([0, 0, 0, 0]) acc_type(f32)
        : (tensor<1x2x2x1xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<1x1x2x1xf16>
    return %end#1, %end#1, %nibbles, %wide, %truths, %means
        : tensor<2xf32>, tensor<2xf32>, tensor<3xi4>, tensor<2xi48>, tensor<3xi1>, tensor<1x1x2x1xf16>
  }
}
{-# dialect_resources: { builtin: { halves: "0x02000000003C004000420044" } } #-}
