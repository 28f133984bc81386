--- What weight norm and spectral norm share: their first arguments, and how they are removed.
local Parameter = require("ddp.nn.parameter")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local computed_fields = require("ddp.nn.computed_fields")
local ddp = require("ddp")
local registry = require("ddp.nn.registry")

local computed_weight = {}

--- Checks `module` and `name`.
---@param check ddp.Checks
---@param module any
---@param name any
---@param may_be_parametrized boolean
---@return ddp.Tensor weight
---@return string name
function computed_weight.find(check, module, name, may_be_parametrized)
  check:that("module", module, registry.record_of(module), "a module")
  name = name == nil and "weight" or name
  local record = module[registry.RECORD]
  local settings = may_be_parametrized and computed_fields.find(record, name)
  local is_valid = record.kinds[name] == "parameter" or (settings and settings.by == "parametrize")
  check:that("name", name, is_valid, "the name of a parameter of the " .. record.class.class_name)
  return module[name], name
end

--- A dimension of the weight, counted from 1.
---@param check ddp.Checks
---@param dim any
---@param weight ddp.Tensor
---@return integer
function computed_weight.dimension(check, dim, weight)
  local ndim = weight:dim()
  check:dimension("dim", dim)
  check:that("dim", dim, math.abs(dim) <= ndim, ("one of the weight's %d dimensions"):format(ndim))
  return dim < 0 and ndim + 1 + dim or dim
end

--- Replaces a computed weight, and the members that it came from, by a parameter with its present values.
---@param by string the rule
---@param suffixes string[] of the members' names
---@param ... any module, name
---@return ddp.nn.Module module
function computed_weight.remove(by, suffixes, ...)
  local check = checks("remove_" .. by)
  local module, name = arguments.parse(check.subject, { "module", "name" }, ...)
  check:that("module", module, registry.record_of(module), "a module")
  name = name == nil and "weight" or name
  local record = module[registry.RECORD]
  local settings = computed_fields.find(record, name)
  check:that(
    "name",
    name,
    settings and settings.by == by,
    "that of a weight which nn.utils." .. by .. " was applied to"
  )
  local weight = ddp.autocast(false, ddp.enable_grad, function()
    return module[name]
  end)
  computed_fields.set(record, name, nil)
  module[name] = Parameter(weight, weight.requires_grad)
  for _, suffix in ipairs(suffixes) do
    module[name .. suffix] = nil
  end
  return module
end

return computed_weight
