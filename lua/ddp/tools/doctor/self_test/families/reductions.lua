--- Reductions and scans: by warps, by blocks, and by several blocks for one result.
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal, uniform = inputs.normal, inputs.uniform

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local long = math.max(2 ^ 13 * multiprocessors, 2 ^ 15) + 5
  for _, case in ipairs({
    { "short rows", { 37, 19 }, 2 },
    { "columns", { 301, 21 }, 1 },
    { "a middle dimension", { 3, 50, 7 }, 2 },
  }) do
    local name, shape, dim = unpack(case --[[@as table]])
    add("sums of " .. name, { uniform(shape, -1, 2) }, function(x)
      return x:sum(dim), x:var(dim), x:logsumexp(dim), x:norm(2, dim), x:nansum(dim)
    end)
    add("extremes of " .. name, { normal(shape) }, function(x)
      return x:amax(dim), x:argmin(dim), x:gt(2):any(dim), x:max(dim)
    end)
  end
  add("many blocks for one result", { uniform({ long }, -1, 2) }, function(x)
    return x:mean(), x:amin(), x:argmax(), x:gt(0):sum()
  end, { gradients = false })
  add("many blocks for each column", { uniform({ math.floor(long / 4), 5 }, -1, 2) }, function(x)
    return x:mean(1), x:argmax(1)
  end, { gradients = false })
  add("products", { uniform({ 9, 13 }, 0.8, 1.25) }, function(x)
    return x:prod(2), x:cumprod(2)
  end)
  add("scans", { uniform({ 5, 70, 3 }, -1, 2) }, function(x)
    return x:cumsum(2), x:cumsum(3), x:cummin(1), x:cummax(2)
  end)
  add("logcumsumexp", { normal({ 3, 300 }) }, function(x)
    return x:logcumsumexp(2)
  end, { precisions = "float32 float64", slack = 4 })
  add("a scan in several segments", { uniform({ 9001 }, -1, 2) }, function(x)
    return x:cumsum(1), x:gt(0):cumsum(1), x:cummax(1)
  end, { gradients = false })
end
