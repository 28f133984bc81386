--- Reading and assigning through x[key].
---
--- Positions, ranges and new dimensions give a view. The tensors in a key then pick from that: several are first made
--- into one list of positions in their flattened dimensions.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")
local operators = require("ddp.internal.operators")
local second_results = require("ddp.internal.second_results")

local indexing = {}

local NIL_ADVICE = 'write "new" for a new dimension, and {} for all of one'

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
    errors.raise("index: %d is out of range for dimension %d of shape %s", index, dim, tensor.shape)
  end
  return position
end

--- What a tensor in a key picks from the view that the rest of the key leaves.
---@class ddp.Pick
---@field dim integer
---@field span integer how many dimensions it covers
---@field index ddp.Tensor positions, or a mask

--- A key, as far as it has been applied.
---@class ddp.Selection
---@field tensor ddp.Tensor
---@field dim integer the tensor's next dimension
---@field view ddp.Tensor
---@field at integer the view's next dimension
---@field picks ddp.Pick[]
---@field is_written boolean whether the view must be on the tensor's own memory, also if that is split
---@field write_back function? to call after writing, where the view had to be a copy

---@param selection ddp.Selection
---@param first integer
---@param length integer
local function narrow(selection, first, length)
  local cut = selection.is_written and operators._narrow_in_place or operators.narrow
  selection.view = cut(selection.view, selection.at, first, length)
end

---@param selection ddp.Selection
---@param step any
local function take_steps(selection, step)
  local view, at = selection.view, selection.at
  if type(step) ~= "number" or step % 1 ~= 0 or step < 1 or step > 2 ^ 53 then
    local advice = "to go backwards use flip, and to pick several positions a tensor"
    errors.raise("index: the step of a range must be at least 1 and whole, not %s; %s", errors.describe(step), advice)
  elseif not (selection.is_written and view.split_dim == at) then
    selection.view = operators._every_nth(view, at, step)
    return
  end
  local positions = operators.arange(1, view:size(at), step, "int64", "cpu")
  local rows = view:index_select(at, positions)
  selection.view, selection.write_back = rows, function()
    view:copy_(view:index_copy(at, positions, rows))
  end
end

---@param selection ddp.Selection
---@param range table
local function take_range(selection, range)
  local count = table.maxn(range)
  if count > 3 or (count == 0 and next(range) ~= nil) then
    local forms = "{ first, last }, { first, last, step }, { first } or {}"
    errors.raise("index: a range is %s; to pick several positions, use a tensor", forms)
  elseif count > 0 then
    local first = checked_position(range[1], selection.tensor, selection.dim, 1)
    local last = checked_position(range[math.min(count, 2)], selection.tensor, selection.dim, -1)
    narrow(selection, first, math.max(last - first + 1, 0))
  end
  if count == 3 and range[3] ~= 1 then
    take_steps(selection, range[3])
  end
  selection.at, selection.dim = selection.at + 1, selection.dim + 1
end

---@param selection ddp.Selection
---@param index any
local function take_position(selection, index)
  local view, position = selection.view, checked_position(index, selection.tensor, selection.dim, 0)
  if selection.is_written and view.split_dim == selection.at and view:dim() == 1 then
    -- A scalar cannot be split.
    narrow(selection, position, 1)
    selection.at = selection.at + 1
  else
    selection.view = view:select(selection.at, position)
  end
  selection.dim = selection.dim + 1
end

--- How many of the tensor's dimensions a part of a key uses up.
---@param part any
---@return integer
local function span_of(part)
  if handle.is_tensor(part) then
    return part.dtype == "bool" and part:dim() or 1
  end
  return (part == "new" or part == "...") and 0 or 1
end

---@param selection ddp.Selection
---@param part ddp.Tensor
local function take_tensor(selection, part)
  local view, at, span = selection.view, selection.at, span_of(part)
  for dim = 1, part.dtype == "bool" and span or 0 do
    if view:size(at + dim - 1) ~= part:size(dim) then
      errors.raise("index: a mask of shape %s does not fit shape %s", part.shape, view.shape)
    end
  end
  table.insert(selection.picks, { dim = at, span = span, index = part })
  selection.at, selection.dim = at + span, selection.dim + span
end

--- Checks a list of parts, and counts the dimensions that it leaves for "...", and its tensors.
---@param tensor ddp.Tensor
---@param parts any[]
---@return integer left
---@return integer tensor_count
local function survey(tensor, parts)
  local left, tensor_count, has_ellipsis = tensor:dim(), 0, false
  for number = 1, table.maxn(parts) do
    local part = parts[number]
    if type(part) == "nil" then
      errors.raise("index: part %d is nil; %s", number, NIL_ADVICE)
    elseif type(part) == "string" and part ~= "new" and (part ~= "..." or has_ellipsis) then
      errors.raise('index: part %d is %s, but a key takes only "new", and one "..."', number, errors.describe(part))
    end
    left, tensor_count = left - span_of(part), tensor_count + (handle.is_tensor(part) and 1 or 0)
    has_ellipsis = has_ellipsis or (type(part) == "string" and part == "...")
  end
  if left < 0 then
    errors.raise("index: too many indices for shape %s", tensor.shape)
  end
  return left, tensor_count
end

---@param tensor ddp.Tensor
---@param key any
---@param is_written boolean
---@return ddp.Selection
local function resolve(tensor, key, is_written)
  local parts = type(key) == "table" and key or { key }
  if table.maxn(parts) == 0 and (parts ~= key or next(parts) ~= nil) then
    errors.raise("index: expected a number, a list or a tensor, not %s", errors.describe(key))
  end
  second_results.check_list("index", parts)
  local left, tensor_count = survey(tensor, parts)
  local selection = { tensor = tensor, dim = 1, view = tensor, at = 1, picks = {}, is_written = is_written }
  for _, part in ipairs(parts) do
    if handle.is_tensor(part) then
      -- As in PyTorch, a scalar is a plain position, and does not stand between other tensors.
      local is_position = tensor_count > 1 and part:dim() == 0 and (part.dtype == "int64" or part.dtype == "int32")
      if is_position then
        take_position(selection, part:item())
      else
        take_tensor(selection, part)
      end
    elseif type(part) == "table" then
      take_range(selection, part)
    elseif part == "new" then
      selection.view, selection.at = selection.view:unsqueeze(selection.at), selection.at + 1
    elseif part == "..." then
      selection.at, selection.dim = selection.at + left, selection.dim + left
    else
      take_position(selection, part)
    end
  end
  return selection
end

--- The view with the dimensions that a pick covers as one.
---@param view ddp.Tensor
---@param pick ddp.Pick
---@return ddp.Tensor
local function flattened(view, pick)
  if pick.span == 1 then
    return view
  end
  return pick.span == 0 and view:unsqueeze(pick.dim) or view:flatten(pick.dim, pick.dim + pick.span - 1)
end

--- A pick's positions in the dimensions that it covers, flattened, and how many these hold.
---@param view ddp.Tensor
---@param pick ddp.Pick
---@return ddp.Tensor, integer
local function positions_of(view, pick)
  local index = pick.index
  if index.dtype ~= "bool" then
    return index:to(view.device), view:size(pick.dim)
  end
  local count = index:numel()
  return operators._masked_select(operators.arange(1, count, 1, "int64", view.device), 1, index:flatten()), count
end

--- Makes several picks one. Their dimensions go first, unless they are neighbours.
---@param view ddp.Tensor
---@param picks ddp.Pick[]
---@return ddp.Tensor view
---@return ddp.Pick
local function merged(view, picks)
  local dims, fronts, are_neighbours, positions = {}, {}, true, nil
  for _, pick in ipairs(picks) do
    are_neighbours = are_neighbours and pick.dim == picks[1].dim + #dims
    for dim = pick.dim, pick.dim + pick.span - 1 do
      dims[#dims + 1], fronts[#dims + 1] = dim, #dims + 1
    end
    positions = operators._linear_positions(positions, positions_of(view, pick))
  end
  local pick = { dim = are_neighbours and picks[1].dim or 1, span = #dims, index = positions }
  return are_neighbours and view or view:movedim(dims, fronts), pick
end

--- The view to pick from, and its one pick: a mask, or positions from 1.
---@param selection ddp.Selection
---@return ddp.Tensor view
---@return ddp.Pick?
local function single_pick(selection)
  local view, pick = selection.view, selection.picks[1]
  if selection.picks[2] then
    return merged(view, selection.picks)
  elseif pick and pick.index.dtype ~= "bool" then
    local size = view:size(pick.dim)
    local is_from_end = pick.index:lt(0):logical_and(pick.index:ge(-size))
    pick.index = operators.where(is_from_end, pick.index + (size + 1), pick.index)
  end
  return view, pick
end

--- The shape of what positions pick.
---@param flat ddp.Tensor
---@param pick ddp.Pick
---@return integer[]
local function picked_shape(flat, pick)
  local shape = flat.shape
  table.remove(shape, pick.dim)
  for offset, size in ipairs(pick.index.shape) do
    table.insert(shape, pick.dim + offset - 1, size)
  end
  return shape
end

---@param tensor ddp.Tensor
---@param key any
---@return ddp.Tensor
function indexing.read(tensor, key)
  if type(key) == "number" and tensor:dim() > 0 then
    return tensor:select(1, checked_position(key, tensor, 1, 0))
  end
  local view, pick = single_pick(resolve(tensor, key, false))
  if not pick then
    if rawequal(view, tensor) and #key > 0 then
      errors.raise("index: the list picks everything, so it may have ended with a nil, which Lua drops; %s", NIL_ADVICE)
    end
    return view
  end
  local flat = flattened(view, pick)
  if pick.index.dtype == "bool" then
    return operators._masked_select(flat, pick.dim, pick.index:flatten())
  end
  return flat:index_select(pick.dim, pick.index:flatten()):reshape(picked_shape(flat, pick))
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

---@param view ddp.Tensor
---@param pick ddp.Pick
---@param value any
---@param accumulates boolean?
---@return ddp.Tensor # a copy of the view
local function with_picked_replaced(view, pick, value, accumulates)
  local flat, index = flattened(view, pick), pick.index:flatten()
  if index.dtype == "bool" then
    value = accumulates and operators._masked_select(flat, pick.dim, index) + value or value
    return operators._masked_scatter(flat, pick.dim, index, without_leading_ones(value, flat:dim())):reshape(view.shape)
  elseif handle.is_tensor(value) then
    local shape, flat_shape = picked_shape(flat, pick), flat.shape
    flat_shape[pick.dim] = index:numel()
    value = without_leading_ones(value, #shape):expand(shape):reshape(flat_shape)
  end
  return (accumulates and flat.index_add or flat.index_copy)(flat, pick.dim, index, value):reshape(view.shape)
end

---@param tensor ddp.Tensor
---@param key any
---@param value any
---@param accumulates boolean? whether a tensor is added, as often as the key's tensors pick each place
function indexing.write(tensor, key, value, accumulates)
  if type(value) == "table" then
    value = lists.tensor(value, tensor.dtype, tensor.device)
  elseif not handle.is_tensor(value) and type(value) ~= "number" and type(value) ~= "boolean" then
    errors.raise("index: can assign a number, a list or a tensor, not %s", errors.describe(value))
  end
  local selection = resolve(tensor, key, true)
  local view, pick = single_pick(selection)
  value = accumulates and not pick and view + value or value
  view:copy_(pick and with_picked_replaced(view, pick, value, accumulates) or without_leading_ones(value, view:dim()))
  if selection.write_back then
    selection.write_back()
  end
end

return indexing
