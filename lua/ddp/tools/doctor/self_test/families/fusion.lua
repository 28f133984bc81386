--- Chains of pointwise operators and sums, each as it is interpreted and as NVRTC compiles it.
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local rows = 8 * multiprocessors
  local long = { 2 ^ 11 * multiprocessors + 3 }
  add("a gate, with a tail", { normal(long), normal(long) }, function(x, y)
    return (x * 1.5):sigmoid() * x * y
  end, { fused = true, precisions = "float32 bfloat16" })
  add("sums of rows and columns", { normal({ rows, 72 }), normal({ 72 }) }, function(x, weight)
    return x * ((x * x):mean(2, true) + 1e-5):rsqrt() * weight
  end, { fused = true, precisions = "float32" })
  add(
    "broadcasting, strides and a mask",
    { inputs.uniform({ 33, rows }, -1, 1), inputs.uniform({ rows, 1 }, -1, 1) },
    function(x, column)
      local shifted = x:t() - column
      return shifted:exp():where(x:t():gt(0), shifted:tanh())
    end,
    { fused = true, precisions = "float64 float16", gradients = false }
  )
  add("a sum by many blocks", { normal({ 2 ^ 13 * multiprocessors + 3 }) }, function(x)
    return (x:sin() + 1):mean()
  end, { fused = true, precisions = "float32", gradients = false })
end
