--- Every collective on GPU tensors, against the same one on the CPU. Each rank has inputs of its own.
local ddp = require("ddp")
local dist = require("ddp.dist")
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local rank, size = dist.rank(), dist.world_size()
  -- A 16-bit sum may be rounded after each rank.
  local summed = { slack = math.max(1, math.sqrt(size / 8)) }
  local uneven = normal({ 2 * size + 1, 37 })
  for _, op in ipairs({ "sum", "mean", "max", "min" }) do
    add("all_reduce and reduce_scatter, " .. op, { uneven }, function(x)
      return dist.all_reduce(x:clone(), op), dist.reduce_scatter(x, op)
    end, { slack = summed.slack, gradients = op == "sum" or op == "mean" })
  end
  add("integers and booleans", { inputs.indices({ 37 }, 1000) }, function(x)
    return dist.all_reduce(x:clone()), dist.all_reduce(x:int(), "min"), dist.all_reduce(x:gt(500), "max")
  end, { precisions = "float32" })
  add("a large all_reduce in the background", { normal({ 2 ^ 15 * multiprocessors + 3 }) }, function(x)
    local handle = dist.all_reduce(x * 2, { async = true })
    local meanwhile = x + 1
    return handle:wait(), meanwhile
  end, { slack = summed.slack, gradients = false, precisions = "float32 bfloat16" })
  add("broadcast", { uneven }, function(x)
    return dist.broadcast(x:clone(), size - 1)
  end, summed)
  add("all_gather, with an empty share", { normal({ 3 * rank, 5 }), uneven }, function(share, x)
    return ddp.cat(dist.all_gather(share)), dist.cat(x)
  end, summed)
  add("all_to_all", { normal({ 3 * size, 5 }) }, function(x)
    return dist.all_to_all_single(ddp.empty_like(x), x)
  end)
  add("send and recv around a ring", { uneven }, function(x)
    local sent, received = dist.isend(x, (rank + 1) % size), ddp.empty_like(x)
    dist.recv(received, (rank - 1) % size)
    sent:wait()
    return received
  end, { gradients = false, slack = 0 })
  add("a group", { uneven }, function(x)
    local group = dist.new_group({ 0, size - 1 })
    return dist.rank(group) >= 0 and dist.all_reduce(x, { group = group }) or x
  end, { gradients = false, precisions = "float32" })
end
