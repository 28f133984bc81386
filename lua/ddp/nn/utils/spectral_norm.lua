--- Spectral norm: a weight divided by its largest singular value, which power iteration tracks with vectors u and v.
local Buffer = require("ddp.nn.buffer")
local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local computed_fields = require("ddp.nn.computed_fields")
local computed_weight = require("ddp.nn.utils.computed_weight")
local ddp = require("ddp")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")

local spectral_norm = {}

local NAMES = { "module", "name", "n_power_iterations", "eps", "dim" }
local FIRST_ITERATIONS = 15

---@class ddp.nn.SpectralSettings: ddp.nn.ComputedField
---@field n_power_iterations integer
---@field eps number
---@field dim integer that of the outputs

---@param weight ddp.Tensor
---@param dim integer
---@return ddp.Tensor # with `dim` as its rows
local function as_matrix(weight, dim)
  local order = { dim }
  for other = 1, weight:dim() do
    order[#order + 1] = other ~= dim and other or nil
  end
  return weight:permute(order):reshape(weight:size(dim), -1)
end

--- Updates `first` from `second` and then `second` from `first`, in place, so many times.
---@param matrix ddp.Tensor which takes `second` to `first`
---@param first ddp.Tensor
---@param second ddp.Tensor
---@param count integer
---@param eps number
local function iterate(matrix, first, second, count, eps)
  ddp.autocast(false, ddp.no_grad, function()
    for _ = 1, count do
      first:copy_(operators.normalize(matrix:mv(second), 2, 1, eps))
      second:copy_(operators.normalize(matrix:t():mv(first), 2, 1, eps))
    end
  end)
end

---@param weight ddp.Tensor
---@param u ddp.Tensor
---@param v ddp.Tensor
---@param dim integer
---@return ddp.Tensor
local function divided(weight, u, v, dim)
  -- The graph holds copies, since another forward may change the vectors before this one's backward.
  return ddp.autocast(false, function()
    return weight / u:clone():dot(as_matrix(weight, dim):mv(v:clone()))
  end)
end

---@param weight ddp.Tensor
---@param settings ddp.nn.SpectralSettings
---@return ddp.Tensor u
---@return ddp.Tensor v
local function new_vectors(weight, settings)
  local sizes = as_matrix(weight:detach(), settings.dim).shape
  local function unit(size)
    local draws = ddp.randn({ size }, { dtype = weight.dtype, device = weight.device })
    return Buffer(operators.normalize(draws, 2, 1, settings.eps):to(weight.dtype))
  end
  local u = unit(sizes[1])
  return u, unit(sizes[2])
end

--- The parametrisation. Each call in training mode also iterates.
---@class ddp.nn.SpectralNorm: ddp.nn.Module
local SpectralNorm = Module:extend("_SpectralNorm")
spectral_norm.Parametrization = SpectralNorm

---@param weight ddp.Tensor
---@param settings ddp.nn.SpectralSettings
function SpectralNorm:init(weight, settings)
  self.n_power_iterations, self.eps, self.dim = settings.n_power_iterations, settings.eps, settings.dim
  if weight:dim() > 1 then
    local u, v = new_vectors(weight, settings)
    self._u = u
    self._v = v
    iterate(as_matrix(weight:detach(), self.dim), self._u, self._v, FIRST_ITERATIONS, self.eps)
  end
end

---@param weight ddp.Tensor
---@return ddp.Tensor
function SpectralNorm:forward(weight)
  if weight:dim() == 1 then
    return operators.normalize(weight, 2, 1, self.eps)
  elseif self.training then
    iterate(as_matrix(weight:detach(), self.dim), self._u, self._v, self.n_power_iterations, self.eps)
  end
  return divided(weight, self._u, self._v, self.dim)
end

---@param weight ddp.Tensor
---@return ddp.Tensor
function SpectralNorm.right_inverse(_, weight)
  return weight
end

--- The weight of a transposed convolution has its outputs second.
---@param module ddp.nn.Module
---@return integer
local function output_dimension(module)
  local made = module[registry.RECORD].class
  while made and not made.class_name:find("^ConvTranspose%dd$") do
    made = made.super
  end
  return made and 2 or 1
end

--- Reads the arguments of either form.
---@param may_be_parametrized boolean
---@param ... any
---@return ddp.nn.Module module
---@return string name
---@return ddp.Tensor weight
---@return ddp.nn.SpectralSettings settings
function spectral_norm.parse(may_be_parametrized, ...)
  local check, given = checks("spectral_norm"), keywords("spectral_norm", NAMES, ...)
  local weight, name = computed_weight.find(check, given.module, given.name, may_be_parametrized)
  local settings = {
    by = "spectral_norm",
    n_power_iterations = check:integer("n_power_iterations", given.n_power_iterations, 1, 1),
    eps = check:number("eps", given.eps, 0, math.huge, 1e-12),
    dim = computed_weight.dimension(check, given.dim == nil and output_dimension(given.module) or given.dim, weight),
  }
  return given.module, name, weight, settings
end

computed_fields.rules.spectral_norm = {
  remover = "nn.utils.remove_spectral_norm",
  read = function(module, name, settings)
    return divided(module[name .. "_orig"], module[name .. "_u"], module[name .. "_v"], settings.dim)
  end,
  before_forward = function(module, name, settings)
    if module.training then
      local matrix = as_matrix(module[name .. "_orig"]:detach(), settings.dim)
      iterate(matrix:t(), module[name .. "_v"], module[name .. "_u"], settings.n_power_iterations, settings.eps)
    end
  end,
}

--- spectral_norm(module, name = "weight", n_power_iterations = 1, eps = 1e-12, dim?): divides a weight by its largest
--- singular value. The parameter becomes `weight_orig`, and each forward in training mode improves the estimate in the
--- buffers `weight_u` and `weight_v`. `dim` is that of the outputs: 1, or 2 for a transposed convolution.
---@param ... any
---@return ddp.nn.Module module
function spectral_norm.apply(...)
  local module, name, weight, settings = spectral_norm.parse(false, ...)
  module:register_parameter(name .. "_orig", weight)
  local u, v = new_vectors(weight, settings)
  module[name .. "_u"] = u
  module[name .. "_v"] = v
  computed_fields.set(module[registry.RECORD], name, settings)
  return module
end

--- remove_spectral_norm(module, name = "weight"): undoes nn.utils.spectral_norm, and keeps the weight's values.
---@param ... any
---@return ddp.nn.Module module
function spectral_norm.remove(...)
  return (computed_weight.remove("spectral_norm", { "_orig", "_u", "_v" }, ...))
end

return spectral_norm
