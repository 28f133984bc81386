local Buffer = require("ddp.nn.buffer")
local ModuleList = require("ddp.nn.layers.module_list")
local Parameter = require("ddp.nn.parameter")
local class = require("ddp.nn.class")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")

--- The parametrisations of one tensor, in the order in which they apply. It also holds what the first is given:
--- `original`, or `original0`, `original1` and so on.
---@class ddp.nn.ParametrizationList: ddp.nn.ModuleList
local ParametrizationList = class.new("ParametrizationList", ModuleList)

---@param first any
---@param ... any
---@return any # a list, if there are several
local function one_or_list(first, ...)
  return select("#", ...) > 0 and { first, ... } or first
end

--- What a parametrisation must be given to yield `value`: a tensor, or a list of them.
---@param parametrization ddp.nn.Module
---@param value any
---@return any
local function inverted(parametrization, value)
  if not parametrization.right_inverse then
    return value
  end
  local result = one_or_list(ddp.no_grad(parametrization.right_inverse, parametrization, value))
  local tensors = type(result) == "table" and result or { result }
  for position = 1, math.max(#tensors, 1) do
    if not ddp.is_tensor(tensors[position]) then
      local message = "%s: right_inverse must return a tensor or a list of them, not %s"
      errors.raise(message, parametrization.class_name, errors.describe(tensors[position]))
    end
  end
  return result
end

--- Gives a leaf new values, and keeps its identity for optimisers and ties.
---@param original ddp.Tensor
---@param value ddp.Tensor
local function overwrite(original, value)
  if value.dtype ~= original.dtype then
    errors.raise("parametrize: a tensor of %s cannot take the place of one of %s", value.dtype, original.dtype)
  elseif table.concat(value.shape, ",") ~= table.concat(original.shape, ",") then
    operators._set_data_(original, value:detach():clone())
  elseif value ~= original then
    ddp.no_grad(original.copy_, original, value)
  end
end

---@param parametrization ddp.nn.Module
---@param original ddp.Tensor a parameter or a buffer, which is changed to what right_inverse gives
function ParametrizationList:init(parametrization, original)
  ModuleList.init(self, parametrization)
  local options, start = registry.buffer_options(original), inverted(parametrization, original)
  local function member(tensor)
    return options and Buffer(tensor, options.sync, options.persistent) or Parameter(tensor, original.requires_grad)
  end
  self.is_tensor = ddp.is_tensor(start)
  self.ntensors = self.is_tensor and 1 or #start
  if self.is_tensor then
    overwrite(original, start)
    self.original = registry.kind_of(original) and original or member(original)
  else
    for position, tensor in ipairs(start) do
      self["original" .. position - 1] = member(tensor:detach():clone())
    end
  end
end

--- The tensors that the first parametrisation is given.
---@return ddp.Tensor[]
function ParametrizationList:originals()
  local originals = { self.original }
  for position = 1, self.is_tensor and 0 or self.ntensors do
    originals[position] = self["original" .. position - 1]
  end
  return originals
end

--- The tensor as the module sees it.
---@return ddp.Tensor
function ParametrizationList:forward()
  local value = self[1](unpack(self:originals()))
  for position = 2, #self do
    value = self[position](value)
  end
  return value
end

--- Sets the originals so that the parametrisations yield `value`.
---@param value ddp.Tensor
function ParametrizationList:right_inverse(value)
  local start = value ---@type any
  for position = #self, 1, -1 do
    if not self[position].right_inverse then
      errors.raise("the tensor cannot be assigned, because its %s has no right_inverse", self[position].class_name)
    end
    start = inverted(self[position], start)
  end
  local originals, values = self:originals(), ddp.is_tensor(start) and { start } or start
  if #values ~= #originals then
    errors.raise("%s: right_inverse gave %d tensors at first, and now %d", self[1].class_name, #originals, #values)
  end
  for position, original in ipairs(originals) do
    overwrite(original, values[position])
  end
end

--- Makes the one original equal to what the parametrisations yield, for when they are removed.
function ParametrizationList:bake()
  overwrite(self.original, ddp.no_grad(self))
end

return ParametrizationList
