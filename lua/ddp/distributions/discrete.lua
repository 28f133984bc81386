--- Distributions of whole numbers. Those that take `probs` or `logits` keep the one given, and compute the other.
local arguments = require("ddp.internal.arguments")
local constraints = require("ddp.distributions.constraints")
local ddp = require("ddp")
local distribution = require("ddp.distributions.distribution")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")

local families = {}

---@param subject string
---@param probs any
---@param logits any
---@return string name
---@return any value
local function the_given(subject, probs, logits)
  if (type(probs) == "nil") == (type(logits) == "nil") then
    errors.raise("%s: give either probs or logits", subject)
  end
  return probs and "probs" or "logits", probs or logits
end

---@param probs ddp.Tensor
---@return ddp.Tensor
local function off_the_ends(probs)
  local eps = ddp.finfo(probs.dtype).eps
  return probs:clamp(eps, 1 - eps)
end

--- A family of trials that succeed or fail.
---@param name string
---@param support ddp.distributions.Constraint?
---@return table
local function binary_family(name, support)
  local family = distribution.family(name, {
    constraints = { probs = constraints.unit_interval, logits = constraints.real, total_count = constraints.count },
    support = support,
  })
  ---@param self ddp.distributions.Distribution
  ---@return ddp.Tensor
  function family.properties.probs(self)
    return self.logits:sigmoid()
  end
  ---@param self ddp.distributions.Distribution
  ---@return ddp.Tensor
  function family.properties.logits(self)
    return off_the_ends(self.probs):logit()
  end
  return family
end

--- The constructor of a family that takes probs or logits, and nothing else.
---@param family table
---@param finish fun(self: ddp.distributions.Distribution, name: string)?
---@return function
local function constructor(family, finish)
  ---@param ... any
  ---@return ddp.distributions.Distribution
  return function(...)
    local probs, logits, validate_args = arguments.parse(family.name, { "probs", "logits", "validate_args" }, ...)
    local name, value = the_given(family.name, probs, logits)
    local self = distribution.with_parameters(distribution.new(family, validate_args), { name }, { value })
    if finish then
      finish(self, name)
    end
    return self
  end
end

--- weight * logarithm, and 0 where the weight is, even for the logarithm of a class that is masked out.
---@param weight ddp.Tensor
---@param logarithm ddp.Tensor
---@return ddp.Tensor
local function weighted(weight, logarithm)
  return weight * ddp.where(weight:eq(0):logical_and(logarithm:lt(-1e4)), 0, logarithm)
end

--- The log probability of one sequence of trials.
---@param self ddp.distributions.Distribution
---@param successes ddp.Tensor
---@param failures ddp.Tensor
---@return ddp.Tensor
local function log_trials(self, successes, failures)
  local logits, log_sigmoid = self.logits, operators.logsigmoid
  return weighted(successes, log_sigmoid(logits)) + weighted(failures, log_sigmoid(-logits))
end

-- ---- Bernoulli ----

local Bernoulli = binary_family("Bernoulli", constraints.boolean)

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Bernoulli.properties.mean(self)
  return self.probs
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Bernoulli.properties.mode(self)
  return ddp.where(self.probs:eq(0.5), 0 / 0, self.probs:round())
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Bernoulli.properties.variance(self)
  return self.probs * (1 - self.probs)
end

function Bernoulli:draw(shape)
  return self.probs:expand(shape):bernoulli()
end

function Bernoulli:log_density(value)
  return log_trials(self, value, 1 - value)
end

function Bernoulli:entropy_in_nats()
  return -self:log_density(self.probs)
end

function Bernoulli:divergence(other)
  local p, q = self.probs, rawget(other, "probs")
  local finite = self:log_density(p) - other:log_density(p)
  return q and ddp.where((q * (1 - q)):eq(0):logical_and(p:ne(q)), math.huge, finite) or finite
end

--- ddp.distributions.Bernoulli(probs?, logits?, validate_args?): 1 with this probability, and otherwise 0.
families.Bernoulli = constructor(Bernoulli)

-- ---- Geometric ----

local Geometric = binary_family("Geometric", constraints.count)

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Geometric.properties.mean(self)
  return self.probs:reciprocal() - 1
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Geometric.properties.mode(self)
  return ddp.zeros_like(self.model)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Geometric.properties.variance(self)
  return self.mean / self.probs
end

function Geometric:draw(shape)
  return (distribution.open_uniform(self, shape):log() / self.probs:neg():log1p()):floor():to(self.model.dtype)
end

function Geometric:log_density(value)
  return log_trials(self, ddp.ones_like(value), value)
end

function Geometric:entropy_in_nats()
  return -self:log_density(self.mean)
end

function Geometric:divergence(other)
  return self:log_density(self.mean) - other:log_density(self.mean)
end

--- ddp.distributions.Geometric(probs?, logits?, validate_args?): the number of failures before a first success.
families.Geometric = constructor(Geometric, function(self, name)
  if self.validate_args and name == "probs" then
    constraints.require("Geometric", "probs", self.probs, constraints.positive)
  end
end)

-- ---- Binomial ----

local Binomial = binary_family("Binomial")

---@param self ddp.distributions.Distribution
---@return ddp.distributions.Constraint
function Binomial.properties.support(self)
  return constraints.new("a whole number from 0 to total_count", function(x)
    return constraints.count.holds(x):logical_and(x:le(self.total_count))
  end)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Binomial.properties.mean(self)
  return self.total_count * self.probs
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Binomial.properties.mode(self)
  return ((self.total_count + 1) * self.probs):floor():minimum(self.total_count)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Binomial.properties.variance(self)
  return self.mean * (1 - self.probs)
end

function Binomial:log_density(value)
  local failures = self.total_count - value
  local ways = (self.total_count + 1):lgamma() - (value + 1):lgamma() - (failures + 1):lgamma()
  return ways + log_trials(self, value, failures)
end

--- A trial succeeds if its uniform number is below p. The median of those numbers is a beta draw, and decides half of
--- the trials at once.
function Binomial:draw(shape)
  local successes = ddp.zeros_like(distribution.like(self, shape), "float64")
  local left, p = successes + self.total_count, successes + self.probs
  for _ = 1, self.model:numel() > 0 and select(2, math.frexp(self.total_count:max():item())) or 0 do
    local rank = (left / 2):floor() + 1
    local below, above = operators._standard_gamma(rank), operators._standard_gamma((left + 1 - rank):clamp_min(1))
    local median = below / (below + above)
    local succeeds = median:lt(p):logical_and(left:gt(0))
    successes = successes + rank * succeeds
    left, p = ddp.where(succeeds, left - rank, rank - 1), ddp.where(succeeds, (p - median) / (1 - median), p / median)
  end
  return successes:to(self.model.dtype)
end

--- Binomial(total_count = 1, probs?, logits?, validate_args?): the number of successes in so many trials.
---@param ... any
---@return ddp.distributions.Distribution
function families.Binomial(...)
  local count, probs, logits, validate_args =
    arguments.parse("Binomial", { "total_count", "probs", "logits", "validate_args" }, ...)
  local name, value = the_given("Binomial", probs, logits)
  local self = distribution.new(Binomial, validate_args)
  return (distribution.with_parameters(self, { name, "total_count" }, { value, count or 1 }))
end

-- ---- Poisson ----

local Poisson = distribution.family("Poisson", {
  constraints = { rate = constraints.nonnegative },
  support = constraints.count,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Poisson.properties.mean(self)
  return self.rate
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Poisson.properties.mode(self)
  return self.rate:floor()
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Poisson.properties.variance(self)
  return self.rate
end

function Poisson:draw(shape)
  return self.rate:expand(shape):poisson()
end

function Poisson:log_density(value)
  return value:xlogy(self.rate) - self.rate - (value + 1):lgamma()
end

function Poisson:divergence(other)
  return self.rate:xlogy(self.rate) - self.rate:xlogy(other.rate) - self.rate + other.rate
end

--- ddp.distributions.Poisson(rate, validate_args?): the number of events that come at this rate.
families.Poisson = distribution.constructor(Poisson, { "rate" })

-- ---- Categorical ----

---@param name string
---@param fields table
---@return table
local function categorical_family(name, fields)
  local family = distribution.family(name, fields)
  family.event_dims = 1
  family.constraints = {
    probs = constraints.new("finite, at least 0 and not all 0", function(x)
      return x:ge(0):logical_and(x:isfinite()):logical_and(x:sum(-1, true):gt(0))
    end),
    logits = constraints.new("below infinity, and not all minus infinity", function(x)
      return x:lt(math.huge):logical_and(x:isfinite():any(-1, true))
    end),
  }
  ---@param self ddp.distributions.Distribution
  ---@return ddp.Tensor
  function family.properties.probs(self)
    return self.logits:exp()
  end
  ---@param self ddp.distributions.Distribution
  ---@return ddp.Tensor
  function family.properties.logits(self)
    return off_the_ends(self.probs):log()
  end
  function family:entropy_in_nats()
    return -weighted(self.probs, self.logits):sum(-1)
  end
  function family:divergence(other)
    local p, q = self.probs, other.probs
    local terms = weighted(p, self.logits) - weighted(p, other.logits)
    local is_impossible = rawget(other, "probs") and q:eq(0) or other.logits:isneginf()
    return terms:masked_fill(is_impossible:logical_and(p:gt(0)), math.huge):sum(-1)
  end
  return family
end

---@param self ddp.distributions.Distribution
---@param name string
local function normalize(self, name)
  self[name] = name == "probs" and self.probs / self.probs:sum(-1, true) or self.logits:log_softmax(-1)
  self.classes = self.model:size(-1)
end

local Categorical = categorical_family("Categorical", { takes_classes = true })

---@param self ddp.distributions.Distribution
---@return ddp.distributions.Constraint
function Categorical.properties.support(self)
  return constraints.new("a class, from 1 to " .. self.classes, function(x)
    return x:ge(1):logical_and(x:le(self.classes)):logical_and(x:floor():eq(x))
  end)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function Categorical.properties.mode(self)
  return self.probs:argmax(-1)
end

function Categorical:draw(shape)
  local rows = self.probs:reshape(-1, self.classes)
  local count = 1
  for _, size in ipairs((distribution.parted(shape, #self.batch_shape))) do
    count = count * size
  end
  return rows:multinomial(math.max(count, 1), true):narrow(2, 1, count):t():reshape(shape)
end

function Categorical:log_density(value)
  local shape = ddp.broadcast_shapes(value.shape, self.batch_shape)
  local logits = self.logits:expand(distribution.joined(shape, { self.classes }))
  return logits:gather(-1, value:long():expand(shape):unsqueeze(-1)):squeeze(-1)
end

--- ddp.distributions.Categorical(probs?, logits?, validate_args?): a class, counted from 1, in proportion to the
--- weights along the last dimension.
families.Categorical = constructor(Categorical, function(self, name)
  normalize(self, name)
  self.event_shape = distribution.joined()
end)

-- ---- OneHotCategorical ----

local OneHotCategorical = categorical_family("OneHotCategorical", {
  support = constraints.new("0 or 1, with one 1 along the last dimension", function(x)
    return constraints.boolean.holds(x):all(-1):logical_and(x:sum(-1):eq(1))
  end),
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function OneHotCategorical.properties.mean(self)
  return self.probs
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function OneHotCategorical.properties.mode(self)
  return operators.one_hot(self.probs:argmax(-1), self.classes):to(self.model.dtype)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function OneHotCategorical.properties.variance(self)
  return self.probs * (1 - self.probs)
end

function OneHotCategorical:draw(shape)
  return operators.one_hot(Categorical.draw(self, (distribution.parted(shape, 1))), self.classes):to(self.model.dtype)
end

function OneHotCategorical:log_density(value)
  return ddp.where(value:ne(0), self.logits, 0):sum(-1)
end

--- ddp.distributions.OneHotCategorical(probs?, logits?, validate_args?): as Categorical, with one-hot vectors.
families.OneHotCategorical = constructor(OneHotCategorical, normalize)

return families
