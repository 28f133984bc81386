--- x[i], x[{ i, { first, last }, {} }], x[mask] and x[positions], and assignment to each.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")
local operators = require("ddp.internal.operators")
local second_results = require("ddp.internal.second_results")

local indexing = {}

local NIL_ADVICE = 'write "new" for a new dimension, and {} for all of one'

---@param tensor ddp.Tensor
---@return string
local function shape_text(tensor)
  return "{" .. table.concat(tensor.shape, ", ") .. "}"
end

--- Returns the position from 1.
---@param index any
---@param tensor ddp.Tensor
---@param dim integer
---@param slack integer how far beyond the ends it may lie, as the bound of an empty range does
---@return integer
local function checked_position(index, tensor, dim, slack)
  local size = tensor:size(dim)
  if type(index) ~= "number" or index % 1 ~= 0 then
    errors.raise("index: expected a whole number, a range or a tensor, not %s", errors.describe(index))
  elseif index == 0 and slack >= 0 then
    errors.raise("index: the index is 0, but indices count from 1")
  end
  local position = index < 0 and size + 1 + index or index
  if position < 1 + math.min(slack, 0) or position > size + math.max(slack, 0) then
    errors.raise("index: %d is out of range for dimension %d of shape %s", index, dim, shape_text(tensor))
  end
  return position
end

---@param view ddp.Tensor
---@param at integer the view's dimension
---@param range table
---@param tensor ddp.Tensor
---@param dim integer the tensor's dimension
---@param narrow function
---@return ddp.Tensor
local function cut(view, at, range, tensor, dim, narrow)
  if #range == 0 and next(range) == nil then
    return view
  elseif #range < 1 or #range > 2 then
    errors.raise("index: a range is { first, last }, { first } or {}; to pick several positions, use a tensor")
  end
  local first = checked_position(range[1], tensor, dim, 1)
  local last = checked_position(range[2] or range[1], tensor, dim, -1)
  return narrow(view, at, first, math.max(last - first + 1, 0))
end

--- What a tensor in a key picks from the view that the rest of the key leaves.
---@class ddp.Pick
---@field dim integer
---@field span integer how many dimensions it covers
---@field index ddp.Tensor positions, or a mask

---@param part ddp.Tensor
---@param view ddp.Tensor
---@param at integer
---@return ddp.Pick
local function pick_for(part, view, at)
  if part.dtype ~= "bool" then
    return { dim = at, span = 1, index = part }
  end
  for dim, size in ipairs(part.shape) do
    if view.shape[at + dim - 1] ~= size then
      errors.raise("index: a mask of shape %s does not fit shape %s", shape_text(part), shape_text(view))
    end
  end
  return { dim = at, span = part:dim(), index = part }
end

---@param tensor ddp.Tensor
---@param key any
---@param is_written boolean whether the view must be on the tensor's own memory, also if that is split
---@return ddp.Tensor view
---@return ddp.Pick? pick
local function resolve(tensor, key, is_written)
  local narrow = is_written and operators._narrow_in_place or operators.narrow
  local parts = type(key) == "table" and key or { key }
  local view, at, dim, pick = tensor, 1, 1, nil
  if type(parts[1]) == "nil" and (parts ~= key or (next(parts) ~= nil and table.maxn(parts) == 0)) then
    errors.raise("index: expected a number, a list or a tensor, not %s", errors.describe(key))
  end
  second_results.check_list("index", parts)
  for number = 1, table.maxn(parts) do
    local part = parts[number]
    if type(part) == "nil" then
      errors.raise("index: part %d is nil; %s", number, NIL_ADVICE)
    elseif dim > tensor:dim() and not (handle.is_tensor(part) and part.dtype == "bool") then
      errors.raise("index: too many indices for shape %s", shape_text(tensor))
    elseif handle.is_tensor(part) then
      if pick then
        errors.raise("index: only one index may be a tensor; use gather for more")
      end
      pick = pick_for(part, view, at)
      at, dim = at + pick.span, dim + pick.span
    elseif type(part) == "table" then
      view, at, dim = cut(view, at, part, tensor, dim, narrow), at + 1, dim + 1
    elseif is_written and view.split_dim and view:dim() == 1 then
      -- A scalar cannot be split.
      view, dim = narrow(view, at, checked_position(part, tensor, dim, 0), 1), dim + 1
    else
      view, dim = view:select(at, checked_position(part, tensor, dim, 0)), dim + 1
    end
  end
  return view, pick
end

--- The view with the dimensions that a mask covers as one.
---@param view ddp.Tensor
---@param pick ddp.Pick
---@return ddp.Tensor
local function flattened(view, pick)
  return pick.span == 0 and view:unsqueeze(pick.dim) or view:flatten(pick.dim, pick.dim + pick.span - 1)
end

--- The positions as a list from 1, and the shape of what they pick.
---@param view ddp.Tensor
---@param pick ddp.Pick
---@return ddp.Tensor, integer[]
local function listed(view, pick)
  local shape, positions = view.shape, pick.index:flatten()
  local size = table.remove(shape, pick.dim)
  for offset, picked in ipairs(pick.index.shape) do
    table.insert(shape, pick.dim + offset - 1, picked)
  end
  local is_from_end = positions:lt(0):logical_and(positions:ge(-size))
  return operators.where(is_from_end, positions + (size + 1), positions), shape
end

---@param tensor ddp.Tensor
---@param key any
---@return ddp.Tensor
function indexing.read(tensor, key)
  local view, pick = resolve(tensor, key, false)
  if not pick and rawequal(view, tensor) and #key > 0 then
    errors.raise("index: the list picks everything, so it may have ended with a nil, which Lua drops; %s", NIL_ADVICE)
  elseif not pick then
    return view
  elseif pick.index.dtype == "bool" then
    return operators._masked_select(flattened(view, pick), pick.dim, pick.index:flatten())
  end
  local positions, shape = listed(view, pick)
  return view:index_select(pick.dim, positions):reshape(shape)
end

--- An assigned tensor may have more dimensions than its place, if those are leading ones of size 1.
---@param value any
---@param ndim integer
---@return any
local function without_leading_ones(value, ndim)
  while handle.is_tensor(value) and value:dim() > ndim and value:size(1) == 1 do
    value = value:squeeze(1)
  end
  return value
end

---@param tensor ddp.Tensor
---@param key any
---@param value any
function indexing.write(tensor, key, value)
  if type(value) == "table" then
    value = lists.tensor(value, tensor.dtype, tensor.device)
  elseif not handle.is_tensor(value) and type(value) ~= "number" and type(value) ~= "boolean" then
    errors.raise("index: can assign a number, a list or a tensor, not %s", errors.describe(value))
  end
  local view, pick = resolve(tensor, key, true)
  if not pick then
    view:copy_(without_leading_ones(value, view:dim()))
    return
  elseif pick.index.dtype == "bool" then
    local flat = flattened(view, pick)
    value = without_leading_ones(value, flat:dim())
    view:copy_(operators._masked_scatter(flat, pick.dim, pick.index:flatten(), value):reshape(view.shape))
    return
  end
  local positions, shape = listed(view, pick)
  if handle.is_tensor(value) then
    local flat_shape = view.shape
    flat_shape[pick.dim] = positions:numel()
    value = without_leading_ones(value, #shape):expand(shape):reshape(flat_shape)
  end
  view:copy_(view:index_copy(pick.dim, positions, value))
end

return indexing
