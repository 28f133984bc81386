--- Distributions that a location and a scale move along the real line.
local constraints = require("ddp.distributions.constraints")
local ddp = require("ddp")
local distribution = require("ddp.distributions.distribution")

local families = {}

local EULER, HALF_LOG_TWO_PI = 0.5772156649015329, math.log(2 * math.pi) / 2

---@param self ddp.distributions.Distribution
---@param value ddp.Tensor
---@return ddp.Tensor
local function standardized(self, value)
  return (value - self.loc) / self.scale
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
local function location(self)
  return self.loc
end

-- ---- Normal ----

local Normal = distribution.family("Normal", {
  has_rsample = true,
  constraints = { loc = constraints.real, scale = constraints.positive },
  support = constraints.real,
})

Normal.properties.mean, Normal.properties.mode = location, location

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Normal.properties.stddev(self)
  return self.scale
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Normal.properties.variance(self)
  return self.scale:square()
end

function Normal:draw(shape)
  return self.loc + self.scale * ddp.randn_like(distribution.like(self, shape))
end

function Normal:log_density(value)
  return standardized(self, value):square() * -0.5 - self.scale:log() - HALF_LOG_TWO_PI
end

function Normal:cumulative(value)
  return (standardized(self, value) / -math.sqrt(2)):erfc() / 2
end

function Normal:quantile(value)
  return self.loc + self.scale * (value * 2 - 1):erfinv() * math.sqrt(2)
end

function Normal:entropy_in_nats()
  return self.scale:log() + (0.5 + HALF_LOG_TWO_PI)
end

function Normal:divergence(other)
  local ratio = (self.scale / other.scale):square()
  return (ratio + standardized(other, self.loc):square() - 1 - ratio:log()) / 2
end

--- ddp.distributions.Normal(loc, scale, validate_args?): the Gaussian of this mean and standard deviation.
families.Normal = distribution.constructor(Normal, { "loc", "scale" })

-- ---- LogNormal ----

local LogNormal = distribution.family("LogNormal", {
  has_rsample = true,
  constraints = { loc = constraints.real, scale = constraints.positive },
  support = constraints.positive,
  divergence = Normal.divergence,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function LogNormal.properties.mean(self)
  return (self.loc + self.scale:square() / 2):exp()
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function LogNormal.properties.mode(self)
  return (self.loc - self.scale:square()):exp()
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function LogNormal.properties.variance(self)
  return self.scale:square():expm1() * self.mean:square()
end

function LogNormal:draw(shape)
  return Normal.draw(self, shape):exp()
end

function LogNormal:log_density(value)
  local logarithm = value:log()
  return Normal.log_density(self, logarithm) - logarithm
end

function LogNormal:cumulative(value)
  return Normal.cumulative(self, value:log())
end

function LogNormal:quantile(value)
  return Normal.quantile(self, value):exp()
end

function LogNormal:entropy_in_nats()
  return Normal.entropy_in_nats(self) + self.loc
end

--- ddp.distributions.LogNormal(loc, scale, validate_args?): the exponential of a Normal.
families.LogNormal = distribution.constructor(LogNormal, { "loc", "scale" })

-- ---- Laplace ----

local Laplace = distribution.family("Laplace", {
  has_rsample = true,
  constraints = { loc = constraints.real, scale = constraints.positive },
  support = constraints.real,
  draw = distribution.draw_by_quantile,
})

Laplace.properties.mean, Laplace.properties.mode = location, location

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Laplace.properties.variance(self)
  return self.scale:square() * 2
end

function Laplace:log_density(value)
  return -standardized(self, value):abs() - (self.scale * 2):log()
end

function Laplace:cumulative(value)
  local z = standardized(self, value)
  return 0.5 - z:sign() * z:abs():neg():expm1() / 2
end

function Laplace:quantile(value)
  return self.loc - self.scale * (value - 0.5):sign() * (value:minimum(1 - value) * 2):log()
end

function Laplace:entropy_in_nats()
  return (self.scale * 2):log() + 1
end

function Laplace:divergence(other)
  local ratio, distance = self.scale / other.scale, (self.loc - other.loc):abs()
  return ratio * (-distance / self.scale):exp() + distance / other.scale - ratio:log() - 1
end

--- ddp.distributions.Laplace(loc, scale, validate_args?): an exponential tail on each side of `loc`.
families.Laplace = distribution.constructor(Laplace, { "loc", "scale" })

-- ---- Gumbel ----

local Gumbel = distribution.family("Gumbel", {
  has_rsample = true,
  constraints = { loc = constraints.real, scale = constraints.positive },
  support = constraints.real,
  draw = distribution.draw_by_quantile,
})

Gumbel.properties.mode = location

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Gumbel.properties.mean(self)
  return self.loc + self.scale * EULER
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Gumbel.properties.variance(self)
  return self.scale:square() * (math.pi ^ 2 / 6)
end

function Gumbel:log_density(value)
  local z = standardized(self, value)
  return -z - (-z):exp() - self.scale:log()
end

function Gumbel:cumulative(value)
  return standardized(self, value):neg():exp():neg():exp()
end

function Gumbel:quantile(value)
  return self.loc - self.scale * value:log():neg():log()
end

function Gumbel:entropy_in_nats()
  return self.scale:log() + (1 + EULER)
end

function Gumbel:divergence(other)
  local ratio, distance = self.scale / other.scale, standardized(other, self.loc)
  return ((ratio + 1):lgamma() - distance):exp() + distance + (ratio - 1) * EULER - ratio:log() - 1
end

--- ddp.distributions.Gumbel(loc, scale, validate_args?): the limit of the largest of many draws.
families.Gumbel = distribution.constructor(Gumbel, { "loc", "scale" })

-- ---- Cauchy ----

local Cauchy = distribution.family("Cauchy", {
  has_rsample = true,
  constraints = { loc = constraints.real, scale = constraints.positive },
  support = constraints.real,
  draw = distribution.draw_by_quantile,
})

Cauchy.properties.mode = location

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Cauchy.properties.mean(self)
  return ddp.full_like(self.model, 0 / 0)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Cauchy.properties.variance(self)
  return ddp.full_like(self.model, math.huge)
end

function Cauchy:log_density(value)
  return -standardized(self, value):square():log1p() - (self.scale * math.pi):log()
end

function Cauchy:cumulative(value)
  return standardized(self, value):atan() / math.pi + 0.5
end

function Cauchy:quantile(value)
  return self.loc + self.scale * ((value - 0.5) * math.pi):tan()
end

function Cauchy:entropy_in_nats()
  return (self.scale * (4 * math.pi)):log()
end

function Cauchy:divergence(other)
  local square = (self.scale + other.scale):square() + (self.loc - other.loc):square()
  return (square / (self.scale * other.scale * 4)):log()
end

--- ddp.distributions.Cauchy(loc, scale, validate_args?): tails so heavy that there is no mean.
families.Cauchy = distribution.constructor(Cauchy, { "loc", "scale" })

-- ---- Uniform ----

local Uniform = distribution.family("Uniform", {
  has_rsample = true,
  constraints = { low = constraints.real, high = constraints.real },
})

---@param self ddp.distributions.Distribution
---@return ddp.distributions.Constraint
function Uniform.properties.support(self)
  return constraints.new("from low to high", function(x)
    return x:ge(self.low):logical_and(x:le(self.high))
  end)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Uniform.properties.mean(self)
  return (self.low + self.high) / 2
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Uniform.properties.mode(self)
  return ddp.full_like(self.model, 0 / 0)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Uniform.properties.variance(self)
  return (self.high - self.low):square() / 12
end

function Uniform:draw(shape)
  return self:quantile(ddp.rand_like(distribution.like(self, shape)))
end

function Uniform:log_density(value)
  return ddp.where(value:ge(self.low):logical_and(value:lt(self.high)), -self:entropy_in_nats(), -math.huge)
end

function Uniform:cumulative(value)
  return ((value - self.low) / (self.high - self.low)):clamp(0, 1)
end

function Uniform:quantile(value)
  return self.low + value * (self.high - self.low)
end

function Uniform:entropy_in_nats()
  return (self.high - self.low):log()
end

function Uniform:divergence(other)
  local is_covered = other.low:le(self.low):logical_and(other.high:ge(self.high))
  return ddp.where(is_covered, other:entropy_in_nats() - self:entropy_in_nats(), math.huge)
end

--- ddp.distributions.Uniform(low, high, validate_args?): all values in [low, high) alike.
families.Uniform = distribution.constructor(Uniform, { "low", "high" }, function(self)
  if self.validate_args then
    constraints.require("Uniform", "high - low", self.high - self.low, constraints.positive)
  end
end)

return families
