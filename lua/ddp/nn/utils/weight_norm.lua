--- Weight norm: a weight as a magnitude `g` times a direction `v`, which are trained apart.
local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local computed_fields = require("ddp.nn.computed_fields")
local computed_weight = require("ddp.nn.utils.computed_weight")
local registry = require("ddp.nn.registry")

local weight_norm = {}

--- The norm of each slice along `dim`, or with false, of the whole.
---@param v ddp.Tensor
---@param dim integer|false
---@return ddp.Tensor
local function magnitude(v, dim)
  if not dim then
    return v:norm()
  end
  local others = {}
  for other = 1, v:dim() do
    others[#others + 1] = other ~= dim and other or nil
  end
  return #others > 0 and v:norm(2, others, true) or v:abs()
end

---@param g ddp.Tensor
---@param v ddp.Tensor
---@param dim integer|false
---@return ddp.Tensor
local function weight_of(g, v, dim)
  return v * (g / magnitude(v, dim))
end

--- The parametrisation.
---@class ddp.nn.WeightNorm: ddp.nn.Module
local WeightNorm = Module:extend("_WeightNorm")
weight_norm.Parametrization = WeightNorm

---@param dim integer|false
function WeightNorm:init(dim)
  self.dim = dim
end

---@param g ddp.Tensor
---@param v ddp.Tensor
---@return ddp.Tensor
function WeightNorm:forward(g, v)
  return weight_of(g, v, self.dim)
end

---@param weight ddp.Tensor
---@return ddp.Tensor g
---@return ddp.Tensor v
function WeightNorm:right_inverse(weight)
  return magnitude(weight, self.dim), weight
end

--- Reads the arguments of either form.
---@param ... any module, name, dim
---@return ddp.nn.Module module
---@return string name
---@return integer|false dim
function weight_norm.parse(...)
  local check = checks("weight_norm")
  local module, given_name, dim = arguments.parse(check.subject, { "module", "name", "dim" }, ...)
  local weight, name = computed_weight.find(check, module, given_name, false)
  -- In PyTorch, -1 stands for None here.
  return module, name, dim ~= false and dim ~= -1 and computed_weight.dimension(check, dim or 1, weight)
end

computed_fields.rules.weight_norm = {
  remover = "nn.utils.remove_weight_norm",
  read = function(module, name, settings)
    return weight_of(module[name .. "_g"], module[name .. "_v"], settings.dim)
  end,
}

--- weight_norm(module, name = "weight", dim = 1): replaces a weight by a magnitude `weight_g` for each slice along
--- `dim`, and a direction `weight_v`. With `dim` false or -1, there is one magnitude.
---@param ... any
---@return ddp.nn.Module module
function weight_norm.apply(...)
  local module, name, dim = weight_norm.parse(...)
  local values, is_trained = module[name]:detach(), module[name].requires_grad
  module:register_parameter(name .. "_g", Parameter(magnitude(values, dim), is_trained))
  module:register_parameter(name .. "_v", Parameter(values:clone(), is_trained))
  computed_fields.set(module[registry.RECORD], name, { by = "weight_norm", dim = dim })
  return module
end

--- remove_weight_norm(module, name = "weight"): undoes nn.utils.weight_norm, and keeps the weight's values.
---@param ... any
---@return ddp.nn.Module module
function weight_norm.remove(...)
  return (computed_weight.remove("weight_norm", { "_g", "_v" }, ...))
end

return weight_norm
