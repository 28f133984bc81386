--- Distributions that are made of others.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local distribution = require("ddp.distributions.distribution")
local errors = require("ddp.internal.errors")

local families = {}

---@param check ddp.Checks
---@param name string
---@param value any
---@return ddp.distributions.Distribution
local function checked_part(check, name, value)
  return check:that(name, value, distribution.is_distribution(value), "a distribution")
end

--- The part checks values, by its own `validate_args`.
---@param family table
---@param part ddp.distributions.Distribution
---@param validate_args any
---@return ddp.distributions.Distribution
local function around(family, part, validate_args)
  local self = distribution.new(family, validate_args)
  self.model, self.takes_classes = part.model, part.takes_classes
  return self
end

-- ---- Independent ----

local Independent = distribution.family("Independent", {})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Independent.properties.mean(self)
  return self.base_dist.mean
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Independent.properties.mode(self)
  return self.base_dist.mode
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Independent.properties.variance(self)
  return self.base_dist.variance
end

function Independent:draw(shape)
  return self.base_dist:draw(shape)
end

function Independent:log_density(value)
  return distribution.sum_last(self.base_dist:log_prob(value), self.reinterpreted_batch_ndims)
end

function Independent:entropy_in_nats()
  return distribution.sum_last(self.base_dist:entropy(), self.reinterpreted_batch_ndims)
end

function Independent:divergence(other)
  return distribution.sum_last(
    distribution.kl_divergence(self.base_dist, other.base_dist),
    self.reinterpreted_batch_ndims
  )
end

--- Independent(base_distribution, reinterpreted_batch_ndims, validate_args?): takes the last dimensions of a batch
--- for one event, so that log_prob sums over them.
---@param ... any
---@return ddp.distributions.Distribution
function families.Independent(...)
  local check = checks("Independent")
  local base, count, validate_args =
    arguments.parse("Independent", { "base_distribution", "reinterpreted_batch_ndims", "validate_args" }, ...)
  local self = around(Independent, checked_part(check, "base_distribution", base), validate_args)
  check:integer("reinterpreted_batch_ndims", count, 0)
  check:that("reinterpreted_batch_ndims", count, count <= #base.batch_shape, "at most " .. #base.batch_shape)
  local batch, event = distribution.parted(base.batch_shape, count)
  self.base_dist, self.reinterpreted_batch_ndims, self.has_rsample = base, count, base.has_rsample
  self.batch_shape, self.event_shape = batch, distribution.joined(event, base.event_shape)
  return self
end

-- ---- MixtureSameFamily ----

local MixtureSameFamily = distribution.family("MixtureSameFamily", {})

--- The dimension of the components in their samples, from the end.
---@param self ddp.distributions.Distribution
---@return integer
local function component_dim(self)
  return -1 - #self.event_shape
end

---@param self ddp.distributions.Distribution
---@param x ddp.Tensor
---@return ddp.Tensor
local function with_event_dims(self, x)
  for _ = 1, #self.event_shape do
    x = x:unsqueeze(-1)
  end
  return x
end

---@param self ddp.distributions.Distribution
---@param x ddp.Tensor one value for each component
---@return ddp.Tensor
local function mixed(self, x)
  return (with_event_dims(self, self.mixture_distribution.probs) * x):sum(component_dim(self))
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MixtureSameFamily.properties.mean(self)
  return mixed(self, self.component_distribution.mean)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MixtureSameFamily.properties.variance(self)
  local parts = self.component_distribution
  return mixed(self, parts.variance + (parts.mean - self.mean:unsqueeze(component_dim(self))):square())
end

function MixtureSameFamily:draw(shape)
  local outer, mixture, dim =
    distribution.parted(shape, #self.event_shape), self.mixture_distribution, component_dim(self)
  local choices = with_event_dims(self, mixture:draw(outer)):expand(shape):unsqueeze(dim)
  local draws = self.component_distribution:draw(distribution.joined(outer, { mixture.classes }, self.event_shape))
  return draws:gather(dim, choices):squeeze(dim)
end

function MixtureSameFamily:log_density(value)
  local each = self.component_distribution:log_prob(value:unsqueeze(component_dim(self)))
  return (each + self.mixture_distribution.logits):logsumexp(-1)
end

function MixtureSameFamily:cumulative(value)
  return mixed(self, self.component_distribution:cdf(value:unsqueeze(-1)))
end

--- MixtureSameFamily(mixture_distribution, component_distribution, validate_args?): a Categorical chooses among the
--- components along the last dimension of the other's batch.
---@param ... any
---@return ddp.distributions.Distribution
function families.MixtureSameFamily(...)
  local check = checks("MixtureSameFamily")
  local mixture, parts, validate_args =
    arguments.parse("MixtureSameFamily", { "mixture_distribution", "component_distribution", "validate_args" }, ...)
  check:that(
    "mixture_distribution",
    mixture,
    checked_part(check, "mixture_distribution", mixture).name == "Categorical",
    "a Categorical"
  )
  local sizes = checked_part(check, "component_distribution", parts).batch_shape
  if #sizes == 0 or sizes[-1] ~= mixture.classes then
    errors.raise("MixtureSameFamily: the components' batch shape %s must end with %d classes", sizes, mixture.classes)
  end
  local batch = ddp.broadcast_shapes(mixture.batch_shape, (distribution.parted(sizes, 1)))
  parts = parts:expand(distribution.joined(batch, { mixture.classes }))
  local self = around(MixtureSameFamily, parts, validate_args)
  self.mixture_distribution, self.component_distribution = mixture:expand(batch), parts
  self.batch_shape, self.event_shape = distribution.joined(batch), parts.event_shape
  return self
end

-- ---- TransformedDistribution ----

local TransformedDistribution = distribution.family("TransformedDistribution", {})

function TransformedDistribution:draw(shape)
  local x = self.base_dist:draw(shape)
  for _, transform in ipairs(self.transforms) do
    x = transform(x)
  end
  return x
end

function TransformedDistribution:log_density(value)
  local total, y = 0, value ---@type any, any
  for position = #self.transforms, 1, -1 do
    local transform = self.transforms[position]
    local x = transform:inv(y)
    total, y = total + distribution.sum_last(transform:log_abs_det_jacobian(x, y), #self.event_shape), x
  end
  return self.base_dist:log_prob(y) - total
end

--- TransformedDistribution(base_distribution, transforms, validate_args?): what invertible functions of each element
--- make of another distribution, as with a TanhTransform for a bounded action.
---@param ... any
---@return ddp.distributions.Distribution
function families.TransformedDistribution(...)
  local check = checks("TransformedDistribution")
  local base, transforms, validate_args =
    arguments.parse("TransformedDistribution", { "base_distribution", "transforms", "validate_args" }, ...)
  checked_part(check, "base_distribution", base)
  check:that("transforms", transforms, type(transforms) == "table", "a transform or a list of them")
  transforms = getmetatable(transforms) and { transforms } or { unpack(transforms) }
  local shape = distribution.joined(base.batch_shape, base.event_shape)
  for _, transform in ipairs(transforms) do
    local is_valid = type(check:callable("a transform", transform)) == "table"
      and transform.inv
      and transform.log_abs_det_jacobian
    check:that("a transform", transform, is_valid, "an object with the methods inv and log_abs_det_jacobian")
    shape = transform.forward_shape and transform:forward_shape(shape) or shape
  end
  base = base:expand((distribution.parted(shape, #base.event_shape)))
  local self = around(TransformedDistribution, base, validate_args)
  self.base_dist, self.transforms, self.has_rsample, self.takes_classes = base, transforms, base.has_rsample, nil
  self.batch_shape, self.event_shape = base.batch_shape, base.event_shape
  return self
end

return families
