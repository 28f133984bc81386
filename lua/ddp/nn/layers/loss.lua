local Buffer = require("ddp.nn.buffer")
local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- The base of the loss classes. Each keeps the settings of a function of nn.functional, and calls it.
---@class ddp.nn.Loss: ddp.nn.Module
---@field package function_name string
---@field package setting_names string[] the constructor's arguments, which the function takes after the inputs
---@field package input_names string[] the arguments of a call
---@field package readers table<string, fun(check: ddp.Checks, name: string, value: any): any> see loss.define
local Loss = Module:extend("Loss")

---@param ... any
function Loss:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, self.setting_names, ...)
  for _, name in ipairs(self.setting_names) do
    self[name] = self.readers[name](check, name, given[name])
  end
end

--- (input, target): the loss.
---@param ... any
---@return ddp.Tensor
function Loss:forward(...)
  local values, count = { arguments.parse(self.class_name, self.input_names, ...) }, #self.input_names
  for position, name in ipairs(self.setting_names) do
    values[count + position] = self[name]
  end
  return operators.functional[self.function_name](unpack(values, 1, count + #self.setting_names))
end

---@return string
function Loss:extra_repr()
  local names = {}
  for _, name in ipairs(self.setting_names) do
    names[#names + 1] = self[name] ~= nil and type(self[name]) ~= "cdata" and name or nil
  end
  return printing.settings(self, unpack(names))
end

local loss = {}

--- Reads a tensor that may be absent, which becomes a buffer.
---@param check ddp.Checks
---@param name string
---@param value any
---@return ddp.Tensor?
function loss.tensor(check, name, value)
  return type(value) ~= "nil" and Buffer(check:tensor(name, value)) or nil
end

--- A reader that calls a method of ddp.Checks, as in `loss.reader("number", 0, 1, 0.5)`.
---@param method string
---@param ... any its arguments after the name and the value
---@return fun(check: ddp.Checks, name: string, value: any): any
function loss.reader(method, ...)
  local rest = { n = select("#", ...), ... }
  return function(check, name, value)
    return check[method](check, name, value, unpack(rest, 1, rest.n))
  end
end

local COMMON_READERS = {
  reduction = loss.reader("choice", { "mean", "sum", "none", "global_mean" }, "mean"),
  weight = loss.tensor,
  ignore_index = loss.reader("integer", -2 ^ 53, -100),
}

--- Makes a loss class. Each setting has a reader, which checks it and gives its default. Those of `reduction`, `weight`
--- and `ignore_index` need not be given.
---@param name string
---@param definition { call: string, settings: string[], readers: table?, inputs: string[]? }
---@return any
function loss.define(name, definition)
  local made = Loss:extend(name)
  made.function_name, made.setting_names = definition.call, definition.settings
  made.input_names = definition.inputs or { "input", "target" }
  made.readers = setmetatable(definition.readers or {}, { __index = COMMON_READERS })
  return made
end

return loss
