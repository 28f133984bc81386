local ModuleList = require("ddp.nn.layers.module_list")
local checks = require("ddp.internal.checks")
local deepcopy = require("ddp.nn.deepcopy")
local registry = require("ddp.nn.registry")

--- Gives an encoder or a decoder its copies of a layer, and its last norm.
---@param stack ddp.nn.Module
---@param name string of the layer's argument
---@param layer any
---@param count any
---@param norm any
return function(stack, name, layer, count, norm)
  local check, layers = checks(stack.class_name), {}
  check:that(name, layer, registry.record_of(layer), "a module")
  stack.num_layers = check:integer("num_layers", count, 0)
  for position = 1, count do
    layers[position] = deepcopy(layer)
  end
  stack.layers = ModuleList(layers)
  stack.norm = check:that("norm", norm, norm == nil or registry.record_of(norm), "a module, such as nn.LayerNorm")
end
