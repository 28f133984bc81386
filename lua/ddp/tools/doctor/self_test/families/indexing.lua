--- Sorting, searching, gathers and scatters.
local ddp = require("ddp")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local indices, normal = inputs.indices, inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  add("sorting short rows", { normal({ 3, 37 }) }, function(x)
    return x:topk(5), x:median(2), x:argsort(1), x:sort(2, true, true)
  end)
  add("sorting by merges", { normal({ 1100 * multiprocessors }) }, function(x)
    return x:sort(1, false, true)
  end, { gradients = false, slack = 0, precisions = "float32 bfloat16" })
  add("searching", { normal({ 3, 40 }), normal({ 3, 55 }), indices({ 200 }, 30) }, function(rows, values, ids)
    local sorted = rows:sort(2)
    return ddp.searchsorted(sorted, values),
      ddp.searchsorted(sorted, sorted, { right = true }),
      ids:bincount(),
      ids:unique()
  end, { gradients = false })
  add("gather", { normal({ 7, 30, 5 }), indices({ 7, 41, 5 }, 30) }, function(x, index)
    return x:gather(2, index)
  end)
  add("embedding", { normal({ 50, 24 }), indices({ 100 * multiprocessors }, 50) }, function(weight, ids)
    return functional.embedding(ids, weight), functional.embedding_bag(ids:view(-1, 10), weight)
  end)
  add("scatters", { normal({ 9, 11 }), normal({ 20, 11 }), indices({ 20, 11 }, 9) }, function(x, source, index)
    local distinct = ddp.arange(9, 1, -2, { device = x.device })
    return x:scatter_add(1, index, source),
      x:scatter_reduce(1, index, source, "amax"),
      x:index_copy(1, distinct, source:narrow(1, 1, 5))
  end)
  add(
    "a long scatter into few places",
    { inputs.uniform({ 17001 }, -1, 2), indices({ 17001 }, 7) },
    function(source, index)
      return source:new_zeros({ 7 }):index_add(1, index, source)
    end,
    { gradients = false, precisions = "float32 bfloat16" }
  )
  add("masks", { normal({ 13, 29 }), inputs.mask({ 13, 29 }) }, function(x, mask)
    return x:masked_select(mask), x:masked_fill(mask, 2), mask:nonzero()
  end)
end
