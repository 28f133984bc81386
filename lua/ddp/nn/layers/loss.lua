--- What the loss classes share.
local Buffer = require("ddp.nn.buffer")
local function_layer = require("ddp.nn.layers.function_layer")

local loss = { reader = function_layer.reader }

--- Reads a tensor that may be absent, which becomes a buffer.
---@param check ddp.Checks
---@param name string
---@param value any
---@return ddp.Tensor?
function loss.tensor(check, name, value)
  return type(value) ~= "nil" and Buffer(check:tensor(name, value)) or nil
end

local COMMON_READERS = {
  reduction = loss.reader("choice", { "mean", "sum", "none", "global_mean" }, "mean"),
  weight = loss.tensor,
  ignore_index = loss.reader("integer", -2 ^ 53, -100),
}

--- Makes a loss class, by default of an input and a target. The readers of `reduction`, `weight` and `ignore_index`
--- need not be given.
---@param name string
---@param definition ddp.nn.LayerDefinition
---@return any
function loss.define(name, definition)
  definition.inputs = definition.inputs or { "input", "target" }
  definition.readers = setmetatable(definition.readers or {}, { __index = COMMON_READERS })
  return function_layer.define(name, definition)
end

return loss
