--- The gamma distribution, and those that are drawn by way of it.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local constraints = require("ddp.distributions.constraints")
local ddp = require("ddp")
local distribution = require("ddp.distributions.distribution")
local operators = require("ddp.internal.operators")

local families = {}

--- The logarithms of gamma draws, in float64. A draw of a small shape would itself underflow.
---@param self ddp.distributions.Distribution
---@param concentration ddp.Tensor
---@param shape integer[]
---@return ddp.Tensor
local function log_gamma_draws(self, concentration, shape)
  local uniform = ddp.rand_like(distribution.like(self, shape), "float64")
  local spread = concentration:double() + ddp.zeros_like(uniform)
  return operators._standard_gamma(spread + 1):log() + uniform:neg():log1p() / spread
end

--- Beta draws, as logits.
---@param self ddp.distributions.Distribution
---@param first ddp.Tensor
---@param second ddp.Tensor
---@param shape integer[]
---@return ddp.Tensor
local function beta_logits(self, first, second, shape)
  return log_gamma_draws(self, first, shape) - log_gamma_draws(self, second, shape)
end

--- Keeps a draw off the ends of its range, where the density is 0 or infinite.
---@param self ddp.distributions.Distribution
---@param draws ddp.Tensor
---@param is_below_one boolean?
---@return ddp.Tensor
local function inside(self, draws, is_below_one)
  local limits = ddp.finfo(self.model.dtype)
  return draws:clamp(limits.tiny, is_below_one and 1 - limits.eps / 2 or limits.max):to(self.model.dtype)
end

---@param self ddp.distributions.Distribution
---@param concentration ddp.Tensor
---@param shape integer[]
---@return ddp.Tensor
local function gamma_draws(self, concentration, shape)
  return operators._standard_gamma(concentration + ddp.zeros_like(distribution.like(self, shape)))
end

---@param first ddp.Tensor
---@param second ddp.Tensor
---@return ddp.Tensor
local function log_beta(first, second)
  return first:lgamma() + second:lgamma() - (first + second):lgamma()
end

-- ---- Exponential ----

local Exponential = distribution.family("Exponential", {
  has_rsample = true,
  constraints = { rate = constraints.positive },
  support = constraints.nonnegative,
  draw = distribution.draw_by_quantile,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Exponential.properties.mean(self)
  return self.rate:reciprocal()
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Exponential.properties.mode(self)
  return ddp.zeros_like(self.rate)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Exponential.properties.variance(self)
  return self.rate ^ -2
end

function Exponential:log_density(value)
  return self.rate:log() - self.rate * value
end

function Exponential:cumulative(value)
  return -(-self.rate * value):expm1()
end

function Exponential:quantile(value)
  return -value:neg():log1p() / self.rate
end

function Exponential:entropy_in_nats()
  return 1 - self.rate:log()
end

function Exponential:divergence(other)
  local ratio = other.rate / self.rate
  return ratio - ratio:log() - 1
end

--- ddp.distributions.Exponential(rate, validate_args?): the wait for an event that comes at this rate.
families.Exponential = distribution.constructor(Exponential, { "rate" })

-- ---- Gamma ----

local Gamma = distribution.family("Gamma", {
  has_rsample = true,
  constraints = { concentration = constraints.positive, rate = constraints.positive },
  support = constraints.nonnegative,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Gamma.properties.mean(self)
  return self.concentration / self.rate
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Gamma.properties.mode(self)
  return ((self.concentration - 1) / self.rate):clamp_min(0)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Gamma.properties.variance(self)
  return self.concentration / self.rate:square()
end

function Gamma:draw(shape)
  return inside(self, gamma_draws(self, self.concentration, shape) / self.rate)
end

function Gamma:log_density(value)
  local a = self.concentration
  return a:xlogy(self.rate) + (a - 1):xlogy(value) - self.rate * value - a:lgamma()
end

function Gamma:entropy_in_nats()
  local a = self.concentration
  return a - self.rate:log() + a:lgamma() + (1 - a) * a:digamma()
end

function Gamma:divergence(other)
  local a, b, ratio = self.concentration, other.concentration, other.rate / self.rate
  return (a - b) * a:digamma() + b:lgamma() - a:lgamma() - b * ratio:log() + a * (ratio - 1)
end

--- ddp.distributions.Gamma(concentration, rate, validate_args?): the gamma distribution of this shape and inverse
--- scale.
families.Gamma = distribution.constructor(Gamma, { "concentration", "rate" })

--- Chi2(df, validate_args?): the sum of `df` squared standard normals, as a Gamma.
---@param ... any
---@return ddp.distributions.Distribution
function families.Chi2(...)
  local df, validate_args = arguments.parse("Chi2", { "df", "validate_args" }, ...)
  return (families.Gamma(distribution.real_tensor(checks("Chi2"), "df", df) / 2, 0.5, validate_args))
end

-- ---- Beta ----

local Beta = distribution.family("Beta", {
  has_rsample = true,
  constraints = { concentration1 = constraints.positive, concentration0 = constraints.positive },
  support = constraints.unit_interval,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Beta.properties.mean(self)
  return self.concentration1 / (self.concentration1 + self.concentration0)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Beta.properties.mode(self)
  return families.Dirichlet(ddp.stack({ self.concentration1, self.concentration0 }, -1), false).mode:select(-1, 1)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Beta.properties.variance(self)
  local total = self.concentration1 + self.concentration0
  return self.concentration1 * self.concentration0 / (total:square() * (total + 1))
end

function Beta:draw(shape)
  return inside(self, beta_logits(self, self.concentration1, self.concentration0, shape):sigmoid(), true)
end

function Beta:log_density(value)
  local a, b = self.concentration1, self.concentration0
  return (a - 1):xlogy(value) + (b - 1):xlog1py(-value) - log_beta(a, b)
end

function Beta:entropy_in_nats()
  local a, b = self.concentration1, self.concentration0
  return log_beta(a, b) - (a - 1) * a:digamma() - (b - 1) * b:digamma() + (a + b - 2) * (a + b):digamma()
end

function Beta:divergence(other)
  local a, b, c, d = self.concentration1, self.concentration0, other.concentration1, other.concentration0
  local shift = (a - c) * a:digamma() + (b - d) * b:digamma() + (c + d - a - b) * (a + b):digamma()
  return log_beta(c, d) - log_beta(a, b) + shift
end

--- ddp.distributions.Beta(concentration1, concentration0, validate_args?): a distribution of probabilities.
families.Beta = distribution.constructor(Beta, { "concentration1", "concentration0" })

-- ---- Dirichlet ----

local Dirichlet = distribution.family("Dirichlet", {
  has_rsample = true,
  event_dims = 1,
  constraints = { concentration = constraints.positive },
  support = constraints.simplex,
})

---@param concentration ddp.Tensor
---@return ddp.Tensor
local function log_normalizer(concentration)
  return concentration:lgamma():sum(-1) - concentration:sum(-1):lgamma()
end

---@param concentration ddp.Tensor
---@return ddp.Tensor
local function expected_logarithms(concentration)
  return concentration:digamma() - concentration:sum(-1, true):digamma()
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Dirichlet.properties.mean(self)
  return self.concentration / self.concentration:sum(-1, true)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Dirichlet.properties.mode(self)
  local excess = (self.concentration - 1):clamp_min(0)
  local corner = operators.one_hot(self.concentration:argmax(-1), self.event_shape[1]):to(excess.dtype)
  return ddp.where(self.concentration:lt(1):all(-1, true), corner, excess / excess:sum(-1, true))
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Dirichlet.properties.variance(self)
  return self.mean * (1 - self.mean) / (self.concentration:sum(-1, true) + 1)
end

function Dirichlet:draw(shape)
  return inside(self, log_gamma_draws(self, self.concentration, shape):softmax(-1), true)
end

function Dirichlet:log_density(value)
  return (self.concentration - 1):xlogy(value):sum(-1) - log_normalizer(self.concentration)
end

function Dirichlet:entropy_in_nats()
  return log_normalizer(self.concentration)
    - ((self.concentration - 1) * expected_logarithms(self.concentration)):sum(-1)
end

function Dirichlet:divergence(other)
  local a, b = self.concentration, other.concentration
  return log_normalizer(b) - log_normalizer(a) + ((a - b) * expected_logarithms(a)):sum(-1)
end

--- ddp.distributions.Dirichlet(concentration, validate_args?): a distribution of vectors of probabilities, along the
--- last dimension.
families.Dirichlet = distribution.constructor(Dirichlet, { "concentration" })

-- ---- StudentT ----

local StudentT = distribution.family("StudentT", {
  has_rsample = true,
  constraints = { df = constraints.positive, loc = constraints.real, scale = constraints.positive },
  support = constraints.real,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function StudentT.properties.mean(self)
  return ddp.where(self.df:gt(1), self.loc, 0 / 0)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function StudentT.properties.mode(self)
  return self.loc
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function StudentT.properties.variance(self)
  local has_variance = self.df:gt(2)
  local finite = self.scale:square() * self.df / ddp.where(has_variance, self.df - 2, 1)
  return ddp.where(self.df:gt(1), ddp.where(has_variance, finite, math.huge), 0 / 0)
end

function StudentT:draw(shape)
  local precision = inside(self, gamma_draws(self, self.df / 2, shape) * 2 / self.df)
  return self.loc + self.scale * ddp.randn_like(precision) * precision:rsqrt()
end

function StudentT:log_normalizer()
  return self.scale:log() + (self.df * math.pi):log() / 2 + (self.df / 2):lgamma() - ((self.df + 1) / 2):lgamma()
end

function StudentT:log_density(value)
  return (((value - self.loc) / self.scale):square() / self.df):log1p() * (self.df + 1) / -2 - self:log_normalizer()
end

function StudentT:entropy_in_nats()
  local half = (self.df + 1) / 2
  return self:log_normalizer() + half * (half:digamma() - (self.df / 2):digamma())
end

--- StudentT(df, loc = 0, scale = 1, validate_args?): Student's t with `df` degrees of freedom.
---@param ... any
---@return ddp.distributions.Distribution
function families.StudentT(...)
  local df, loc, scale, validate_args = arguments.parse("StudentT", { "df", "loc", "scale", "validate_args" }, ...)
  local self = distribution.new(StudentT, validate_args)
  return (distribution.with_parameters(self, { "df", "loc", "scale" }, { df, loc or 0, scale or 1 }))
end

return families
