--- Making split tensors, and taking them apart. engine/dispatch/placement/rules.h says what they are.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local handle = require("ddp.internal.handle")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

local split = {}

---@param subject string
---@param operator function
---@param ... any
---@return ddp.Tensor
local function global_batch(subject, operator, ...)
  local input, dim = arguments.parse(subject, { "input", "dim" }, ...)
  local result = operator(checks(subject):tensor("input", input), dim or 1)
  C.ddp_batch_set_latest(result:size(dim or 1))
  return result
end

--- split(input, dim = 1): a copy of a tensor that every rank holds whole, of which each keeps only its share along a
--- dimension. It sends nothing.
---@param ... any
---@return ddp.Tensor
function split.split(...)
  return (global_batch("dist.split", operators._dist_split, ...))
end

--- from_share(input, dim = 1): one split tensor of all ranks' rows, rank 0's first, on the same memory. The ranks may
--- have any numbers of rows.
---@param ... any
---@return ddp.Tensor
function split.from_share(...)
  return (global_batch("dist.from_share", operators._from_share, ...))
end

--- This rank's rows, as an ordinary view: its share of a split tensor, or the rows of a whole batch that a loader would
--- give it.
---@param batch ddp.Tensor
---@return ddp.Tensor
function split.share(batch)
  local share = operators._share(checks("share"):tensor("batch", batch))
  C.ddp_batch_set_latest(C.DDP_OWN_BATCH)
  return share
end

--- What a literal collective takes of its input. A sharded model's tensors count as whole, as they do without `shard`.
---@param input any
---@return any
function split.share_if_split(input)
  local is_batch = handle.is_tensor(input) and input.split_dim and not operators.is_shard(input)
  return is_batch and operators._share(input) or input
end

--- Applies `convert` to a tensor, or to those in a plain table, which is copied if any of them changes.
---@param value any
---@param convert fun(tensor: ddp.Tensor): ddp.Tensor
---@param seen table<table, boolean>
---@return any
local function map_tensors(value, convert, seen)
  if handle.is_tensor(value) then
    return convert(value)
  elseif type(value) ~= "table" or getmetatable(value) ~= nil or seen[value] then
    return value
  end
  -- Converting may be a collective, so all ranks need one order.
  local keys, copy, has_changed = {}, {}, false
  for key in next, value do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(first, second)
    if type(first) == "number" and type(second) == "number" then
      return first < second
    end
    return type(first) .. tostring(first) < type(second) .. tostring(second)
  end)
  seen[value] = true
  for _, key in ipairs(keys) do
    copy[key] = map_tensors(value[key], convert, seen)
    has_changed = has_changed or not rawequal(copy[key], value[key])
  end
  seen[value] = nil
  return has_changed and copy or value
end

---@param convert fun(tensor: ddp.Tensor): ddp.Tensor
---@param ... any
---@return table # with the count in `n`
local function map_values(convert, ...)
  return map_tensors({ n = select("#", ...), ... }, convert, {})
end

--- Calls `fn` with this rank's share in place of each split tensor, and makes split tensors of the tensors that it
--- returns, along the dimension of the first. Inside, a layer sees only this rank's rows, as with a batch of its own.
--- Arguments with equally many rows get the same ones, and a result with as many keeps their order.
---@param fn function or a module
---@param ... any its arguments; tensors may be in plain tables
---@return any ...
function split.per_rank(fn, ...)
  checks("dist.per_rank"):callable("fn", fn)
  ---@type ddp.Tensor?, ddp.Tensor[]?
  local first, sources
  local shares = map_values(function(tensor)
    if not tensor.split_dim or operators.is_shard(tensor) then
      return tensor
    end
    first = first or tensor
    local aligned = operators._align_split(tensor, first)
    if aligned.requires_grad then
      sources = sources or {}
      sources[#sources + 1] = aligned
    end
    return (operators._share(aligned))
  end, ...)
  if not first then
    return fn(...)
  end
  local dim, size = first.split_dim, first:size(first.split_dim)
  local age = operators.graph_age()
  C.ddp_batch_set_latest(C.DDP_OWN_BATCH)
  local results = map_values(function(tensor)
    return tensor.split_dim and tensor or operators._from_share(tensor, dim, nil, age, sources, first)
  end, unwind.finally(C.ddp_batch_set_latest, size, fn, unpack(shares, 1, shares.n)))
  return unpack(results, 1, results.n)
end

return split
