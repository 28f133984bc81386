--- Batch norm, and the norms of rows, which take a warp or a block each.
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local options = { precisions = "float32 float64 bfloat16 float16 autocast" }
  for _, case in ipairs({
    { "planes", { multiprocessors, 5, 12, 12 } },
    { "odd planes", { 3, 5, 7, 3 } },
    { "channels last", { 150 * multiprocessors, 16 } },
    { "odd channels last", { 33, 7 } },
  }) do
    local name, shape = unpack(case --[[@as table]])
    local channel = normal({ shape[2] })
    add("batch norm, " .. name, { inputs.uniform(shape, 0, 4), channel, channel }, function(x, weight, bias)
      local mean, variance = weight:new_zeros({ shape[2] }), weight:new_ones({ shape[2] })
      local trained = functional.batch_norm(x, mean, variance, weight, bias, true, 0.5)
      return trained, mean, variance, functional.batch_norm(x, mean, variance, weight, bias, false)
    end, options)
  end
  for _, shape in ipairs({ { 20 * multiprocessors, 40 }, { 5, 33 }, { 3, 1031 } }) do
    local row = { shape[2] }
    add(
      ("layer and RMS norm of %d"):format(shape[2]),
      { normal(shape), normal(row), normal(row) },
      function(x, weight, bias)
        return functional.layer_norm(x, row, weight, bias), functional.rms_norm(x, row, weight, 1e-5)
      end,
      options
    )
  end
  add("group norm", { normal({ 3, 6, 5, 7 }), normal({ 6 }), normal({ 6 }) }, function(x, weight, bias)
    return functional.group_norm(x, 2, weight, bias)
  end, options)
end
