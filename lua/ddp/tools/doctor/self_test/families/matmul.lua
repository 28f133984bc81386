--- Matrix multiplication: our kernel for tiny and integer products, and cuBLASLt for the others.
local comparison = require("ddp.tools.doctor.self_test.comparison")
local ddp = require("ddp")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local all = { precisions = comparison.ALL_PRECISIONS }
  -- The gradients multiply transposed factors. The library takes what is deeper than 256.
  for _, case in ipairs({
    { "a tiny product", 5, 19, 7 },
    { "aligned rows", 16 * multiprocessors, 264, 8 * multiprocessors },
    { "odd sizes", 259, 257, multiprocessors + 3 },
    { "one row", 1, 264, 24 },
  }) do
    local name, rows, depth, columns = unpack(case --[[@as table]])
    local arguments = { normal({ rows, depth }), normal({ columns, depth }, depth ^ -0.5), normal({ columns }) }
    add("linear, " .. name, arguments, functional.linear, all)
  end
  add("batches", { normal({ 3, 8, 272 }), normal({ 3, 272, 8 }, 0.1), normal({ 272, 4 }, 0.1) }, function(x, y, shared)
    return x:matmul(y), x:matmul(shared:expand(3, 272, 4))
  end, all)
  add("a long sum", { normal({ 2, 16500 }), normal({ 16500, 2 }, 0.01) }, ddp.matmul, { gradients = false })
  add(
    "integers",
    { inputs.indices({ 19, 70 }, 1000), inputs.indices({ 70, 18 }, 1000) },
    ddp.matmul,
    { precisions = "float32" }
  )
end
