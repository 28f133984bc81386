--- A frozen linear layer with a trained update of low rank, under peft's names.
local ddp = require("ddp")

local nn = ddp.nn

---@class ddp.models.LoraLinear: ddp.nn.Module
local LoraLinear = nn.Module:extend("LoraLinear")

---@param base ddp.nn.Module an nn.Linear, or one of GPT-2's layers, whose weight is transposed
---@param settings table<string, any>
function LoraLinear:init(base, settings)
  -- Small steps would be lost in 16 bits.
  local options = { bias = false, device = base.weight.device }
  options.dtype = base.weight.dtype == "float64" and "float64" or "float32"
  self.base_layer = base
  self.lora_dropout = nn.Dropout(settings.lora_dropout):train(base.training)
  self.lora_A = nn.Linear(base.in_features, settings.r, options)
  self.lora_B = nn.Linear(settings.r, base.out_features, options)
  nn.init.zeros_(self.lora_B.weight)
  self.scaling = settings.lora_alpha / (settings.use_rslora and math.sqrt(settings.r) or settings.r)
  self.training = base.training
end

---@param x ddp.Tensor
---@return ddp.Tensor
function LoraLinear:forward(x)
  local result = self.base_layer(x)
  x = ddp.is_autocast_enabled() and x or x:to(self.lora_A.weight.dtype)
  return (result + self.lora_B(self.lora_A(self.lora_dropout(x)) * self.scaling)):to(result.dtype)
end

--- Adds the update to the frozen layer's weight, and returns that layer.
---@return ddp.nn.Module
function LoraLinear:merged()
  local update = ddp.autocast(false, ddp.matmul, self.lora_B.weight:detach(), self.lora_A.weight:detach())
  self.base_layer.weight:detach():add_(self.base_layer.fan_in_fan_out and update:t() or update, self.scaling)
  return self.base_layer
end

return LoraLinear
