--- What all distributions share: shapes, checks, and the public methods.
---
--- A family fills in `draw(shape)`, `log_density(value)` and what else it has a formula for, such as `entropy`, `cdf`
--- and `divergence(other)`. Its `properties` are computed whenever they are read, so none keeps an old graph.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local constraints = require("ddp.distributions.constraints")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local shapes = require("ddp.internal.shape")

local distribution = { validates = true }

--- A batch of probability distributions. A sample has the shape sample_shape, batch_shape, event_shape.
---@class ddp.distributions.Distribution
---@field batch_shape integer[] of the independent distributions
---@field event_shape integer[] of one draw from one of them
---@field has_rsample boolean whether samples can carry gradients
---@field mean ddp.Tensor
---@field variance ddp.Tensor
---@field stddev ddp.Tensor
---@field mode ddp.Tensor
---@field [string] any
local Distribution = { has_rsample = false }

local PROPERTIES = { mean = true, variance = true, mode = true }

--- The sizes of several lists, one after the other.
---@param ... integer[]
---@return integer[]
function distribution.joined(...)
  local joined = {}
  for _, sizes in ipairs({ ... }) do
    table.move(sizes, 1, #sizes, #joined + 1, joined)
  end
  return shapes.from(joined)
end

--- A shape cut before its last `count` sizes.
---@param shape integer[]
---@param count integer
---@return integer[] first
---@return integer[] last
function distribution.parted(shape, count)
  return shapes.from({ unpack(shape, 1, #shape - count) }), shapes.from({ unpack(shape, #shape - count + 1) })
end

---@param x ddp.Tensor
---@param count integer
---@return ddp.Tensor
function distribution.sum_last(x, count)
  for _ = 1, count do
    x = x:sum(-1)
  end
  return x
end

---@param value any
---@return boolean
function distribution.is_distribution(value)
  return type(value) == "table" and rawget(getmetatable(value) or {}, "is_family") == true
end

---@param self any
---@param method string
---@return ddp.Checks
local function checks_of(self, method)
  if not distribution.is_distribution(self) then
    errors.raise("%s is a method: call it with a colon, as in normal:%s()", method, method)
  end
  return checks(self.name .. ":" .. method)
end

---@param check ddp.Checks
---@param name string
---@param shape any
---@return integer[]
local function checked_shape(check, name, shape)
  shape = type(shape) == "number" and { shape } or shape
  check:that(name, shape, type(shape) == "table" and not arguments.is_keywords(shape), "a list of sizes")
  return check:integers(name, shape, #shape, 0)
end

---@param self ddp.distributions.Distribution
---@param method string
---@param ... any
---@return integer[]
local function whole_shape(self, method, ...)
  local check = checks_of(self, method)
  local sample_shape = arguments.parse(check.subject, { "sample_shape" }, ...)
  local checked = checked_shape(check, "sample_shape", sample_shape == nil and {} or sample_shape)
  return distribution.joined(checked, self.batch_shape, self.event_shape)
end

--- A number becomes a tensor, and so do whole numbers, like `model`.
---@param check ddp.Checks
---@param name string
---@param value any
---@param model ddp.Tensor?
---@return ddp.Tensor
function distribution.real_tensor(check, name, value, model)
  check:that(name, value, type(value) == "number" or ddp.is_tensor(value), "a tensor or a number")
  local dtype = model and model:is_floating_point() and model.dtype or "float32"
  if type(value) == "number" then
    return ddp.full({}, value, { dtype = dtype, device = model and model.device })
  end
  return value:is_floating_point() and value or value:to(dtype)
end

---@param self ddp.distributions.Distribution
---@param method string
---@param value any
---@param support ddp.distributions.Constraint?
---@return ddp.Tensor
local function checked_value(self, method, value, support)
  local check = checks_of(self, method)
  local keeps_dtype = self.takes_classes and ddp.is_tensor(value)
  value = keeps_dtype and value or distribution.real_tensor(check, "value", value, self.model)
  local shape, event = value.shape, self.event_shape
  if #shape < #event or select(2, distribution.parted(shape, #event)) ~= event then
    errors.raise("%s: value has shape %s, which does not end with the event shape %s", check.subject, shape, event)
  end
  if self.validate_args and support then
    constraints.require(check.subject, "value", value, support)
  end
  return value
end

---@param self ddp.distributions.Distribution
---@param method string
---@param formula string
---@return function
local function formula_for(self, method, formula)
  checks_of(self, method)
  return self[formula] or errors.raise("%s has no %s", self.name, method)
end

--- sample(sample_shape?): draws without a gradient. Split parameters give split samples.
---@param ... any
---@return ddp.Tensor
function Distribution:sample(...)
  local shape = whole_shape(self, "sample", ...)
  return (ddp.no_grad(self.draw, self, shape))
end

--- rsample(sample_shape?): draws so that gradients reach the parameters.
---@param ... any
---@return ddp.Tensor
function Distribution:rsample(...)
  local shape = whole_shape(self, "rsample", ...)
  if not self.has_rsample then
    errors.raise("%s has no rsample, as its samples have no gradient; use sample and log_prob", self.name)
  end
  return (self:draw(shape))
end

--- The logarithm of the density, or of the probability, at each value.
---@param value ddp.Tensor|number
---@return ddp.Tensor
function Distribution:log_prob(value)
  return (formula_for(self, "log_prob", "log_density")(self, checked_value(self, "log_prob", value, self.support)))
end

--- The probability of a draw that is at most each value.
---@param value ddp.Tensor|number
---@return ddp.Tensor
function Distribution:cdf(value)
  return (formula_for(self, "cdf", "cumulative")(self, checked_value(self, "cdf", value, self.support)))
end

--- The inverse of cdf.
---@param value ddp.Tensor|number
---@return ddp.Tensor
function Distribution:icdf(value)
  return (formula_for(self, "icdf", "quantile")(self, checked_value(self, "icdf", value, constraints.unit_interval)))
end

--- The entropy of each distribution of the batch, in nats.
---@return ddp.Tensor
function Distribution:entropy()
  return (formula_for(self, "entropy", "entropy_in_nats")(self))
end

--- The exponential of the entropy.
---@return ddp.Tensor
function Distribution:perplexity()
  return (self:entropy():exp())
end

--- The same distributions, repeated over a larger batch without a copy.
---@param batch_shape integer[]
---@return ddp.distributions.Distribution
function Distribution:expand(batch_shape)
  local shape, expanded = checked_shape(checks_of(self, "expand"), "batch_shape", batch_shape), {}
  for key in pairs(self) do
    local value = self[key] ---@type any
    local sizes = ddp.is_tensor(value) and value.shape or distribution.is_distribution(value) and value.batch_shape
    expanded[key] = sizes and value:expand(distribution.joined(shape, { unpack(sizes, #self.batch_shape + 1) }))
      or value
  end
  expanded.batch_shape = shapes.from(shape)
  return setmetatable(expanded, getmetatable(self))
end

---@param self ddp.distributions.Distribution
---@return string
local function describe(self)
  return ("%s(batch_shape = %s, event_shape = %s)"):format(self.name, self.batch_shape, self.event_shape)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
local function root_of_variance(self)
  return self.variance:sqrt()
end

--- Makes a family, whose first entries are those of `fields`.
---@param name string
---@param fields table
---@return table
function distribution.family(name, fields)
  local family = setmetatable(fields, { __index = Distribution })
  family.name, family.is_family, family.__tostring = name, true, describe
  family.properties = { stddev = root_of_variance }
  function family.__index(self, key)
    local property = family.properties[key]
    if property then
      return (property(self))
    end
    -- The library looks for formulas that a family may lack, and into users' values for fields such as `state_dict`.
    local is_unknown = family[key] == nil and type(key) == "string"
    if PROPERTIES[key] or is_unknown and not errors.is_library(debug.getinfo(2, "S").source) then
      errors.raise("%s has no %s", name, key)
    end
    return family[key]
  end
  return family
end

--- An instance without parameters or shapes yet.
---@param family table
---@param validate_args any
---@return ddp.distributions.Distribution
---@return ddp.Checks
function distribution.new(family, validate_args)
  local check = checks(family.name)
  local self = { validate_args = check:boolean("validate_args", validate_args, distribution.validates) }
  return setmetatable(self, family), check
end

--- Gives an instance its parameters, broadcast against each other, and its shapes. Its `model` is the parameter that
--- draws are made like: a split one, if there is any.
---@param self ddp.distributions.Distribution
---@param names string[]
---@param given any[]
---@return ddp.distributions.Distribution
function distribution.with_parameters(self, names, given)
  local check, tensors, first = checks(self.name), {}, nil
  for position = #names, 1, -1 do
    local value = given[position]
    first = ddp.is_tensor(value) and (value:is_floating_point() or not first) and value or first
  end
  for position, name in ipairs(names) do
    tensors[position] = distribution.real_tensor(check, name, given[position], first)
    if self.event_dims and tensors[position]:dim() == 0 then
      errors.raise("%s: %s must have at least one dimension", self.name, name)
    elseif self.validate_args then
      constraints.require(self.name, name, tensors[position], self.constraints[name])
    end
  end
  for position, tensor in ipairs(#names > 1 and { ddp.broadcast_tensors(tensors) } or tensors) do
    self[names[position]], self.model = tensor, (position == 1 or tensor.split_dim) and tensor or self.model
  end
  self.batch_shape, self.event_shape = distribution.parted(self.model.shape, self.event_dims or 0)
  return self
end

--- The constructor of a family that takes these parameters. `finish` may check or add more.
---@param family table
---@param names string[]
---@param finish fun(self: ddp.distributions.Distribution)?
---@return function
function distribution.constructor(family, names, finish)
  local all_names = { unpack(names) }
  all_names[#names + 1] = "validate_args"
  ---@param ... any
  ---@return ddp.distributions.Distribution
  return function(...)
    local given = { arguments.parse(family.name, all_names, ...) }
    local self = distribution.with_parameters(distribution.new(family, given[#all_names]), names, given)
    if finish then
      finish(self)
    end
    return self
  end
end

--- A tensor of this shape for the `_like` functions to go by. It is split as the parameters are.
---@param self ddp.distributions.Distribution
---@param shape integer[]
---@return ddp.Tensor
function distribution.like(self, shape)
  return self.model:detach():expand(shape)
end

--- Uniform values that are neither 0 nor 1, in float32 at least.
---@param self ddp.distributions.Distribution
---@param shape integer[]
---@return ddp.Tensor
function distribution.open_uniform(self, shape)
  local dtype = self.model.dtype == "float64" and "float64" or "float32"
  return ddp.rand_like(distribution.like(self, shape), dtype):clamp_min_(ddp.finfo(dtype).eps / 4)
end

--- The `draw` of a family that has a `quantile`.
---@param self ddp.distributions.Distribution
---@param shape integer[]
---@return ddp.Tensor
function distribution.draw_by_quantile(self, shape)
  return self:quantile(distribution.open_uniform(self, shape)):to(self.model.dtype)
end

--- kl_divergence(p, q): the Kullback-Leibler divergence of two distributions of one family, for each of the batch.
---@param p ddp.distributions.Distribution
---@param q ddp.distributions.Distribution
---@return ddp.Tensor
function distribution.kl_divergence(p, q)
  local check = checks("kl_divergence")
  check:that("p", p, distribution.is_distribution(p), "a distribution")
  check:that("q", q, distribution.is_distribution(q), "a distribution")
  if p.name ~= q.name or not p.divergence then
    local message = "kl_divergence: there is no formula for %s and %s; estimate it from p's samples and both log_prob"
    errors.raise(message, p.name, q.name)
  elseif p.event_shape ~= q.event_shape or p.classes ~= q.classes then
    local message = "kl_divergence: the events of p have the shape %s, but those of q %s"
    errors.raise(message, p.classes or p.event_shape, q.classes or q.event_shape)
  end
  return (p:divergence(q))
end

return distribution
