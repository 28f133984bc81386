--- Runs a module once, and lists what it computed: its outputs and its submodules', its state, and their gradients.
local autograd = require("ddp.autograd")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init_snapshot = require("ddp.nn.init_snapshot")
local registry = require("ddp.nn.registry")

local observations = {}

---@class ddp.testing.Observation
---@field name string
---@field value any a tensor; of a field, also a number, a string or a boolean
---@field gradient ddp.Tensor?
---@field is_result boolean? whether the module itself returned it
---@field sync ddp.nn.BufferPolicy? of a buffer

---@param found ddp.testing.Observation[]
---@param name string
---@param value any a tensor, or lists of them
local function add_tensors(found, name, value)
  if ddp.is_tensor(value) then
    found[#found + 1] = { name = name, value = value }
  elseif type(value) == "table" then
    for position = 1, table.maxn(value) do
      add_tensors(found, table.maxn(value) > 1 and ("%s [%d]"):format(name, position) or name, value[position])
    end
  end
end

--- The inputs that require a gradient, the submodules' outputs and the module's, in the order in which they are made.
--- It leaves hooks on the module, so call it in a dry run.
---@param module ddp.nn.Module
---@param arguments table with its length in `n`
---@return ddp.testing.Observation[]
function observations.forward(module, arguments)
  local found = {}
  for position = 1, arguments.n do
    local argument = arguments[position]
    add_tensors(found, "input " .. position, ddp.is_tensor(argument) and argument.requires_grad and argument)
  end
  for name, child in module:named_modules() do
    if name ~= "" then
      child:register_forward_hook(function(_, _, output)
        add_tensors(found, ("the output of %s (%s)"):format(name, child.class_name), output)
      end)
    end
  end
  local results = { module(unpack(arguments, 1, arguments.n)) }
  local before = #found
  add_tensors(found, "the output", results)
  checks("check_distributed"):that("the module's result", results[1], #found > before, "a tensor, or lists of them")
  for position = before + 1, #found do
    found[position].is_result = true
  end
  return found
end

local PLAIN = { number = true, string = true, boolean = true }

---@param found ddp.testing.Observation[]
---@param prefix string
---@param fields table
---@param seen table<table, boolean>
local function add_fields(found, prefix, fields, seen)
  local keys = {}
  for key in next, fields do
    keys[#keys + 1] = (type(key) == "string" or type(key) == "number") and key or nil
  end
  table.sort(keys, function(first, second)
    return tostring(first) < tostring(second)
  end)
  for _, key in ipairs(keys) do
    local name, value = prefix .. key, rawget(fields, key)
    if ddp.is_tensor(value) then
      local sync = registry.buffer_policy(value)
      local kind = value.is_parameter and "parameter " or sync and "buffer " or "field "
      found[#found + 1] = { name = kind .. name, value = value:detach(), sync = sync }
    elseif PLAIN[type(value)] then
      found[#found + 1] = { name = "field " .. name, value = value }
    elseif type(value) == "table" and getmetatable(value) == nil and not seen[value] then
      seen[value] = true
      add_fields(found, name .. ".", value, seen)
    end
  end
end

--- The parameters, buffers and plain fields of a module and its submodules, in an order that all ranks share.
---@param module ddp.nn.Module
---@return ddp.testing.Observation[]
function observations.state(module)
  local found, seen = {}, {}
  for name, child in module:named_modules() do
    local record = registry.record_of(child) --[[@as ddp.nn.Record]]
    add_fields(found, name == "" and "" or name .. ".", init_snapshot.fields_of(record), seen)
  end
  return found
end

--- Gives each observation its gradient, and returns the parameters with theirs.
---@param module ddp.nn.Module
---@param found ddp.testing.Observation[]
---@param weights table<integer, ddp.Tensor> for the module's results, by position in `found`
---@return ddp.testing.Observation[]
function observations.backward(module, found, weights)
  local parameters, wanted, tensors, loss = {}, {}, {}, nil
  for name, parameter in module:named_parameters() do
    add_tensors(parameters, "parameter " .. name, parameter)
  end
  for _, list in ipairs({ found, parameters }) do
    for position, observation in ipairs(list) do
      local value = observation.value
      if value.requires_grad then
        wanted[#wanted + 1], tensors[#tensors + 1] = observation, value
      end
      if value.requires_grad and list == found and weights[position] then
        loss = (value * weights[position]):sum() + (loss or 0)
      end
    end
  end
  -- The weights allow for results of all ranks' batches, so each rank gives a gradient.
  local gradients = loss and { autograd.grad(loss, tensors, ddp.ones_like(loss), { allow_unused = true }) }
  for position, observation in ipairs(wanted) do
    observation.gradient = (gradients and gradients[position] or ddp.zeros_like(observation.value)):to_dense()
  end
  return parameters
end

return observations
