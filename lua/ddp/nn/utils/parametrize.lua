--- Makes a module's tensor a function of other tensors, such as a weight that is always symmetric.
local Buffer = require("ddp.nn.buffer")
local ModuleDict = require("ddp.nn.layers.module_dict")
local Parameter = require("ddp.nn.parameter")
local ParametrizationList = require("ddp.nn.utils.parametrization_list")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local computed_fields = require("ddp.nn.computed_fields")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")
local stand_ins = require("ddp.nn.stand_ins")
local unwind = require("ddp.internal.unwind")

local parametrize = {}

--- Inside `cached`: what each list has yielded, apart for each functional_call, in which it may read other tensors.
---@type table<table, table<ddp.nn.ParametrizationList, ddp.Tensor>>?
local cache

computed_fields.rules.parametrize = {
  remover = "nn.utils.parametrize.remove_parametrizations",
  read = function(module, name)
    local list, by_call = module.parametrizations[name], cache
    if not by_call then
      return (list())
    end
    local call = stand_ins.innermost() or by_call
    local values = by_call[call] or {}
    by_call[call] = values
    values[list] = values[list] or list()
    return values[list]
  end,
  assign = function(module, name, value)
    module.parametrizations[name]:right_inverse(value)
  end,
}

---@param check ddp.Checks
---@param module any
---@return ddp.nn.Record
local function checked_record(check, module)
  check:that("module", module, registry.record_of(module), "a module")
  return module[registry.RECORD]
end

---@param record ddp.nn.Record
---@param name any
---@return ddp.nn.ParametrizationList?
local function list_of(record, name)
  local settings = computed_fields.find(record, name)
  return settings and settings.by == "parametrize" and record.module.parametrizations[name] or nil
end

---@param tensor ddp.Tensor
---@return string
local function form_of(tensor)
  return ("%s {%s}"):format(tensor.dtype, table.concat(tensor.shape, ", "))
end

---@param name string
---@param value any
---@param form string
local function check_result(name, value, form)
  local given = ddp.is_tensor(value) and form_of(value) or errors.describe(value)
  if given ~= form then
    local message = "register_parametrization: %s is %s, but the parametrisation gives %s; if that is meant, pass "
      .. "{ unsafe = true }"
    errors.raise(message, name, form, given)
  end
end

--- A list for a tensor that has none. If the parametrisation is refused, the tensor gets its values back.
---@param original ddp.Tensor
---@param name string
---@param parametrization ddp.nn.Module
---@param is_unsafe boolean
---@return ddp.nn.ParametrizationList
local function new_list(original, name, parametrization, is_unsafe)
  local before = original:detach():clone()
  local succeeded, list = xpcall(function()
    local made = ParametrizationList(parametrization, original)
    if not is_unsafe then
      check_result(name, ddp.autocast(false, ddp.no_grad, made), form_of(before))
    end
    return made
  end, unwind.note)
  if not succeeded then
    original.data = before
    unwind.resume(list)
  end
  return list
end

local REGISTER_NAMES = { "module", "tensor_name", "parametrization", "unsafe" }

--- register_parametrization(module, tensor_name, parametrization, unsafe = false): from now on, reading that parameter
--- or buffer calls `parametrization`, a module, on `module.parametrizations[tensor_name].original`. If it has a
--- `right_inverse`, that gives the original, or several, and the field can be assigned. Unless `unsafe`, the result
--- must have the tensor's shape and dtype.
---@param ... any
---@return ddp.nn.Module module
function parametrize.register_parametrization(...)
  local check = checks("register_parametrization")
  local module, name, parametrization, is_unsafe = arguments.parse(check.subject, REGISTER_NAMES, ...)
  local record = checked_record(check, module)
  check:that("parametrization", parametrization, registry.record_of(parametrization), "a module")
  is_unsafe = check:boolean("unsafe", is_unsafe, false)
  local list, kind = list_of(record, name), record.kinds[name]
  local expected = "the name of a parameter or a buffer of the " .. record.class.class_name
  check:that("tensor_name", name, list or kind == "parameter" or kind == "buffer", expected)
  parametrization:train(module.training)
  if list then
    if not is_unsafe then
      local value = ddp.autocast(false, ddp.no_grad, list)
      check_result(name, ddp.autocast(false, ddp.no_grad, parametrization, value), form_of(value))
    end
    list:append(parametrization)
    return module
  end
  list = new_list(module[name], name, parametrization, is_unsafe)
  list.training = module.training
  -- The original is in its new place before it leaves the old, so a wrapper does not lose it in between.
  module.parametrizations = module.parametrizations or ModuleDict():train(module.training)
  module.parametrizations[name] = list
  computed_fields.set(record, name, { by = "parametrize" })
  return module
end

--- is_parametrized(module, tensor_name?): whether that tensor of the module, or else any, has a parametrisation.
---@param ... any
---@return boolean
function parametrize.is_parametrized(...)
  local module, name = arguments.parse("is_parametrized", { "module", "tensor_name" }, ...)
  local record = checked_record(checks("is_parametrized"), module)
  if name == nil and record.kinds.parametrizations == "module" then
    name = module.parametrizations:named_children()()
  end
  return list_of(record, name) ~= nil
end

local REMOVE_NAMES = { "module", "tensor_name", "leave_parametrized" }

--- remove_parametrizations(module, tensor_name, leave_parametrized = true): makes the tensor an ordinary one again,
--- with the values that it now has, or else with those of its original. A single original stays the same parameter.
---@param ... any
---@return ddp.nn.Module module
function parametrize.remove_parametrizations(...)
  local check = checks("remove_parametrizations")
  local module, name, keeps_values = arguments.parse(check.subject, REMOVE_NAMES, ...)
  local record = checked_record(check, module)
  local list = list_of(record, name)
  check:that("tensor_name", name, list, "the name of a tensor that has a parametrisation")
  ---@cast list ddp.nn.ParametrizationList
  keeps_values = check:boolean("leave_parametrized", keeps_values, true)
  check:that(
    "leave_parametrized",
    keeps_values,
    keeps_values or list.is_tensor,
    "true where there are several originals"
  )
  local member = list:originals()[1]
  local options = registry.buffer_options(member)
  if not list.is_tensor then
    local value = ddp.autocast(false, ddp.enable_grad, list)
    member = options and Buffer(value:clone(), options.sync, options.persistent)
      or Parameter(value:clone(), value.requires_grad)
  elseif keeps_values then
    ddp.autocast(false, list.bake, list)
  end
  computed_fields.set(record, name, nil)
  module[name] = registry.kind_of(member) and member or Buffer(member, options)
  module.parametrizations[name] = nil
  if #module.parametrizations:children() == 0 then
    module.parametrizations = nil
  end
  return module
end

---@param outer table?
local function set_cache(outer)
  cache = outer
end

--- Calls `fn`, in which each parametrised tensor is worked out only at its first read: for a cell that runs many times.
--- A functional_call in it works them out anew, and keeps them to itself.
---@param fn function
---@param ... any its arguments
---@return any ...
function parametrize.cached(fn, ...)
  checks("cached"):callable("fn", fn)
  local outer = cache
  cache = outer or setmetatable({}, { __mode = "k" })
  return unwind.finally(set_cache, outer, fn, ...)
end

return parametrize
