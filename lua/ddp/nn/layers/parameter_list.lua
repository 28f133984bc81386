local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local registry = require("ddp.nn.registry")

--- ParameterList(parameters?): holds parameters as a Lua list does. Any tensor that it gains becomes a parameter. In
--- state-dict names they count from 0.
---@class ddp.nn.ParameterList: ddp.nn.Module
local ParameterList = Module:extend("ParameterList")
ParameterList.makes_parameters = true

--- Adds a parameter at the end.
---@param parameter ddp.Tensor
---@return self
function ParameterList:append(parameter)
  local position = #self[registry.RECORD].module + 1
  self[position] = checks(self.class_name):tensor("entry " .. position, parameter)
  return self
end

---@param list ddp.nn.ParameterList
---@param parameters any
local function append_all(list, parameters)
  local is_list = type(parameters) == "table" and (parameters[1] ~= nil or next(parameters) == nil)
  checks(list.class_name):that("parameters", parameters, is_list, "a list of tensors")
  for position = 1, table.maxn(parameters) do
    list:append(parameters[position])
  end
end

---@param parameters ddp.Tensor[]?
function ParameterList:init(parameters)
  append_all(self, type(parameters) == "nil" and {} or parameters)
end

--- Appends each parameter of a list.
---@param parameters ddp.Tensor[]
---@return self
function ParameterList:extend(parameters)
  append_all(self, parameters)
  return self
end

return ParameterList
