local Linear = require("ddp.nn.layers.linear")
local arguments = require("ddp.internal.arguments")
local autocast = require("ddp.tensor.autocast")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")
local registry = require("ddp.nn.registry")
local weighted = require("ddp.nn.layers.weighted")

--- LazyLinear(out_features, bias = true, device, dtype): a Linear that takes `in_features` from its first input, which
--- may be empty, or from a state dict. Until then it has no parameters.
---@class ddp.nn.LazyLinear: ddp.nn.Linear
local LazyLinear = Linear:extend("LazyLinear")

local NAMES = { "out_features", "bias", "device", "dtype" }

---@param ... any
function LazyLinear:init(...)
  local check, record = checks(self.class_name), assert(registry.record_of(self))
  local out_features, bias, device, dtype = arguments.parse(self.class_name, NAMES, ...)
  self.in_features = 0
  self.out_features = check:integer("out_features", out_features, 0)
  self.has_bias = check:boolean("bias", bias, true)
  if device or dtype then
    self:to(device, dtype)
  end
  record.is_lazy = true
end

--- The parameters that it would have, or nil if it has them. They follow the last `to`, or else `like`.
---@param like ddp.Tensor an input, or a saved weight
---@return { weight: ddp.Tensor, bias: ddp.Tensor? }?
function LazyLinear:parameters_for(like)
  if self.weight then
    return nil
  end
  local made, record = {}, assert(registry.record_of(self))
  local dtype = record.dtype or autocast.parameter_dtype(like)
  local options = { device = record.device or like.device, dtype = dtype }
  weighted.add_parameters(made, { self.out_features, like:size(-1) }, self.has_bias and self.out_features, options)
  weighted.reset_parameters(made)
  return made
end

--- Takes what `parameters_for` made. They are filled first, because under nn.DDP each takes rank 0's values as it is
--- assigned.
---@param made { weight: ddp.Tensor, bias: ddp.Tensor? }
function LazyLinear:take_parameters(made)
  self.weight = made.weight
  self.bias = made.bias
  self.in_features = made.weight:size(2)
end

function LazyLinear:reset_parameters()
  if self.weight then
    weighted.reset_parameters(self)
  end
end

---@param x ddp.Tensor shape (..., in_features)
---@return ddp.Tensor # shape (..., out_features)
function LazyLinear:forward(x)
  if self.in_features == 0 then
    local check = checks(self.class_name)
    check:that("the input's number of dimensions", check:tensor("input", x):dim(), x:dim() > 0, "at least 1")
    self:take_parameters(self:parameters_for(x) or self)
  end
  return operators.linear(x, self.weight, self.bias)
end

---@return string
function LazyLinear:extra_repr()
  return printing.settings(self, "in_features", "out_features") .. (self.has_bias and "" or ", bias = false")
end

return LazyLinear
