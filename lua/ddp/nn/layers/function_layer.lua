--- Layers that have no parameters: each keeps the settings of a function of nn.functional, and calls it.
local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Checks a setting, and gives its default. It is also shown the layer, with the settings before this one.
---@alias ddp.nn.SettingReader fun(check: ddp.Checks, name: string, value: any, layer: ddp.nn.Module): any

---@class ddp.nn.LayerDefinition
---@field call string the function's name
---@field settings string[] the constructor's arguments
---@field readers table<string, ddp.nn.SettingReader>? one for each setting
---@field inputs string[]? the arguments of a call; by default one input
---@field passed string[]? the fields that the function takes after the inputs; by default the settings
---@field shown string[]? the settings that are printed; by default all but tensors

---@class ddp.nn.FunctionLayer: ddp.nn.Module
---@field package definition ddp.nn.LayerDefinition
local FunctionLayer = Module:extend("FunctionLayer")

---@param ... any
function FunctionLayer:init(...)
  local definition = self.layer_definition
  local check, given = checks(self.class_name), keywords(self.class_name, definition.settings, ...)
  for _, name in ipairs(definition.settings) do
    self[name] = definition.readers[name](check, name, given[name], self)
  end
end

--- (input, ...): what the layer's function gives for these inputs and its settings.
---@param ... any
---@return ddp.Tensor
---@return ddp.Tensor ...
function FunctionLayer:forward(...)
  local definition = self.layer_definition
  local inputs, passed = definition.inputs or { "input" }, definition.passed or definition.settings
  local values = { arguments.parse(self.class_name, inputs, ...) }
  for position, name in ipairs(passed) do
    values[#inputs + position] = self[name]
  end
  return operators.functional[definition.call](unpack(values, 1, #inputs + #passed))
end

---@return string
function FunctionLayer:extra_repr()
  local names = {}
  for _, name in ipairs(self.layer_definition.shown or self.layer_definition.settings) do
    names[#names + 1] = name ~= "inplace" and self[name] ~= nil and type(self[name]) ~= "cdata" and name or nil
  end
  return printing.settings(self, unpack(names))
end

local function_layer = {}

--- A reader that calls a method of ddp.Checks, as in `reader("number", 0, 1, 0.5)`.
---@param method string
---@param ... any its arguments after the name and the value
---@return ddp.nn.SettingReader
function function_layer.reader(method, ...)
  local rest = { n = select("#", ...), ... }
  return function(check, name, value)
    return check[method](check, name, value, unpack(rest, 1, rest.n))
  end
end

--- Reads any finite number.
---@param default number?
---@return ddp.nn.SettingReader
function function_layer.number(default)
  return function_layer.reader("number", -math.huge, math.huge, default)
end

--- Reads the p of a norm, which is 2 by default and may be math.huge.
---@type ddp.nn.SettingReader
function function_layer.norm_type(check, name, value)
  return value == math.huge and value or check:number(name, value, -math.huge, math.huge, 2)
end

--- Reads a boolean that is false by default.
function_layer.flag = function_layer.reader("boolean", false)

--- Makes a class. A setting `inplace` needs no reader.
---@param name string
---@param definition ddp.nn.LayerDefinition
---@return any
function function_layer.define(name, definition)
  local made, settings = FunctionLayer:extend(name), definition.settings
  definition.readers = definition.readers or {}
  if settings[#settings] == "inplace" then
    definition.readers.inplace = function_layer.flag
  end
  made.layer_definition = definition
  return made
end

return function_layer
