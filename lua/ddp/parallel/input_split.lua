--- How the arguments of a wrapped model meet a global batch.
---
--- An ordinary argument with as many rows as the latest global batch, such as a generator's noise, is split, so that
--- each rank does its share of the work. That changes no result. In a data set, ranks make different calls, so nothing
--- is split there.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local operators = require("ddp.internal.operators")
local passes = require("ddp.data.passes")

local C = require("ddp.internal.native").C

local input_split = {}

---@param value any
---@param rows integer
---@return boolean
local function can_be_split(value, rows)
  if not handle.is_tensor(value) then
    return false
  end
  local info = handle.describe(value)
  return info.split_dim == 0
    and info.ndim > 0
    and info.shape[0] == rows
    and not (info.is_from_own_rows or info.is_parameter or info.is_sparse)
    and not (value.requires_grad and value.is_leaf) -- The model may read its `grad`, or step it.
end

--- Whether a batch has a second dimension of its size, as when sequences are as long as the batch. Another argument's
--- first size then need not be the batch's: it may be a (T, T) mask, or a list of positions.
---@param batch ddp.Tensor
---@param rows integer
---@return boolean
local function is_ambiguous(batch, rows)
  local info, count = handle.describe(batch), 0
  for dim = 0, info.ndim - 1 do
    count = count + (info.shape[dim] == rows and 1 or 0)
  end
  return count > 1
end

--- The first argument that is split, or else the first that can be.
---@param rows integer
---@param ... any
---@return ddp.Tensor?
local function leading_batch(rows, ...)
  local first
  for position = 1, select("#", ...) do
    local value = select(position, ...)
    if handle.is_tensor(value) and value.split_dim then
      return value
    end
    first = first or can_be_split(value, rows) and value
  end
  return first
end

--- A model that changes its argument in place must reach the caller's tensor. It may also have kept or returned it.
---@param originals ddp.Tensor[] each split copy, and after it the caller's tensor
---@param ... any
---@return any ...
local function write_back(originals, ...)
  for position = 1, #originals, 2 do
    if originals[position].version > 0 then
      originals[position + 1]:copy_(originals[position])
    end
    operators.link_split_argument(originals[position], originals[position + 1])
  end
  return ...
end

---@param rows integer
---@param proceed function
---@param module ddp.nn.Module
---@param ... any
---@return any ...
local function call_on_split(rows, proceed, module, ...)
  local values, originals, copies = { ... }, {}, {}
  local leader = assert(leading_batch(rows, ...))
  local splits_others = not is_ambiguous(leader, rows)
  for position = 1, select("#", ...) do
    local value = values[position]
    if can_be_split(value, rows) and (splits_others or value == leader) then
      if not copies[value.id] then
        copies[value.id] = operators._dist_split(value, 1)
        originals[#originals + 1], originals[#originals + 2] = copies[value.id], value
      end
      values[position] = copies[value.id]
    end
  end
  return write_back(originals, proceed(module, unpack(values, 1, select("#", ...))))
end

--- Calls a method of a model that is wrapped on all ranks.
---@param proceed function
---@param module ddp.nn.Module
---@param ... any
---@return any ...
function input_split.call(proceed, module, ...)
  local rows = C.ddp_batch_global_size()
  for position = 1, rows > 1 and select("#", ...) or 0 do
    if can_be_split((select(position, ...)), rows) and module.training and not passes.current() then
      return call_on_split(rows, proceed, module, ...)
    end
  end
  return proceed(module, ...)
end

--- Calls a method of a model that is wrapped on some of the ranks, which cannot have a batch of all.
---@param proceed function
---@param module ddp.nn.Module
---@param ... any
---@return any ...
function input_split.refuse(proceed, module, ...)
  for position = 1, select("#", ...) do
    local value = select(position, ...)
    if handle.is_tensor(value) and value.split_dim then
      errors.raise(
        "nn.DDP: the model is wrapped on a group of some ranks, but its batch is split over all of them; wrap the "
          .. "model without a group, or give it this rank's rows with data.share(x)"
      )
    end
  end
  return proceed(module, ...)
end

return input_split
