--- Invertible functions of each element, for TransformedDistribution.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local operators = require("ddp.internal.operators")

local transforms = {}

--- An invertible function of each element: call it on a tensor. With `cache_size = 1` it remembers its latest call, so
--- that it can invert a result which has been rounded to the end of its range.
---@class ddp.distributions.Transform
---@field package formulas { forward: function, inverse: function, log_rate: function, shapes: integer[][]? }
---@field package latest ddp.Tensor[]?
local Transform = {}
Transform.__index = Transform

---@param x ddp.Tensor
---@return ddp.Tensor
function Transform:__call(x)
  local y = self.formulas.forward(checks("Transform"):tensor("x", x))
  self.latest = self.latest and { x, y }
  return y
end

--- The x that gives y.
---@param y ddp.Tensor
---@return ddp.Tensor
function Transform:inv(y)
  checks("Transform:inv"):tensor("y", y)
  local latest = self.latest and self.latest[2]
  if latest and latest.impl ~= nil and latest.id == y.id then
    return self.latest[1]
  end
  return (self.formulas.inverse(y))
end

--- log |dy / dx| for each element.
---@param x ddp.Tensor
---@param _ ddp.Tensor? y
---@return ddp.Tensor
function Transform:log_abs_det_jacobian(x, _)
  return (self.formulas.log_rate(checks("Transform:log_abs_det_jacobian"):tensor("x", x)))
end

--- The shape of the result for an input of this shape.
---@param shape integer[]
---@return integer[]
function Transform:forward_shape(shape)
  return (ddp.broadcast_shapes(shape, unpack(self.formulas.shapes or {})))
end

---@param name string
---@param cache_size any
---@param formulas table
---@return ddp.distributions.Transform
local function new(name, cache_size, formulas)
  checks(name):that("cache_size", cache_size, cache_size == nil or cache_size == 0 or cache_size == 1, "0 or 1")
  return setmetatable({ formulas = formulas, latest = cache_size == 1 and {} or nil }, Transform)
end

---@param name string
---@param formulas table
---@return function
local function constructor(name, formulas)
  ---@param ... any
  ---@return ddp.distributions.Transform
  return function(...)
    return (new(name, arguments.parse(name, { "cache_size" }, ...), formulas))
  end
end

--- ddp.distributions.ExpTransform(cache_size = 0): y = exp(x).
transforms.ExpTransform = constructor("ExpTransform", { forward = ddp.exp, inverse = ddp.log, log_rate = ddp.clone })

--- ddp.distributions.SigmoidTransform(cache_size = 0): y = sigmoid(x).
transforms.SigmoidTransform = constructor("SigmoidTransform", {
  forward = function(x)
    local limits = ddp.finfo(x.dtype)
    return x:sigmoid():clamp(limits.tiny, 1 - limits.eps)
  end,
  inverse = ddp.logit,
  log_rate = function(x)
    return operators.logsigmoid(x) + operators.logsigmoid(-x)
  end,
})

--- ddp.distributions.TanhTransform(cache_size = 0): y = tanh(x).
transforms.TanhTransform = constructor("TanhTransform", {
  forward = ddp.tanh,
  inverse = ddp.atanh,
  log_rate = function(x)
    return (operators.logsigmoid(x * 2) - x + math.log(2)) * 2
  end,
})

--- AffineTransform(loc, scale, cache_size = 0): y = loc + scale * x.
---@param ... any
---@return ddp.distributions.Transform
function transforms.AffineTransform(...)
  local loc, scale, cache_size = arguments.parse("AffineTransform", { "loc", "scale", "cache_size" }, ...)
  local check, formulas = checks("AffineTransform"), { shapes = {} }
  for _, entry in ipairs({ { "loc", loc }, { "scale", scale } }) do
    local value = entry[2]
    check:that(entry[1], value, type(value) == "number" or ddp.is_tensor(value), "a tensor or a number")
    formulas.shapes[#formulas.shapes + 1] = ddp.is_tensor(value) and value.shape or nil
  end
  function formulas.forward(x)
    return x * scale + loc
  end
  function formulas.inverse(y)
    return (y - loc) / scale
  end
  function formulas.log_rate(x)
    return (ddp.zeros_like(x) + scale):abs():log()
  end
  return (new("AffineTransform", cache_size, formulas))
end

return transforms
