--- The Gaussian of vectors. It keeps its covariance's Cholesky factor unbroadcast, so a shared one is inverted once.
local arguments = require("ddp.internal.arguments")
local constraints = require("ddp.distributions.constraints")
local ddp = require("ddp")
local distribution = require("ddp.distributions.distribution")
local errors = require("ddp.internal.errors")

local LOG_TWO_PI = math.log(2 * math.pi)
local MATRICES = { "covariance_matrix", "precision_matrix", "scale_tril" }

local SYMMETRIC = constraints.new("symmetric", function(x)
  return x:isclose(x.mT, 1e-5, 1e-6):all(-1)
end)

local CHOLESKY_FACTOR = constraints.new("lower triangular, with a diagonal above 0", function(x)
  return x:eq(x:tril()):all(-1):logical_and(x:diagonal(0, -2, -1):gt(0))
end)

--- Autocast would round the factors.
---@param left ddp.Tensor
---@param right ddp.Tensor
---@return ddp.Tensor
local function product(left, right)
  return (ddp.autocast(false, left.matmul, left, right))
end

---@param matrices ddp.Tensor
---@param vectors ddp.Tensor
---@return ddp.Tensor
local function applied(matrices, vectors)
  return product(vectors:unsqueeze(-2), matrices.mT):squeeze(-2)
end

---@param lower ddp.Tensor
---@return ddp.Tensor
local function inverse_of(lower)
  local identity = ddp.eye(lower:size(-1), { dtype = lower.dtype, device = lower.device })
  return ddp.linalg.solve_triangular(lower, identity, { upper = false })
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
local function half_log_determinant(self)
  return self.unbroadcast.factor:diagonal(0, -2, -1):log():sum(-1)
end

---@param self ddp.distributions.Distribution
---@param matrices ddp.Tensor
---@return ddp.Tensor
local function for_batch(self, matrices)
  return matrices:expand(distribution.joined(self.batch_shape, self.event_shape, self.event_shape))
end

local MultivariateNormal = distribution.family("MultivariateNormal", {
  has_rsample = true,
  event_dims = 1,
  constraints = { loc = constraints.real },
  support = constraints.real,
})

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.mean(self)
  return self.loc
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.mode(self)
  return self.loc
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.variance(self)
  return self.unbroadcast.factor:square():sum(-1):expand(self.loc.shape)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.scale_tril(self)
  return for_batch(self, self.unbroadcast.factor)
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.covariance_matrix(self)
  return for_batch(self, product(self.unbroadcast.factor, self.unbroadcast.factor.mT))
end

---@param self ddp.distributions.Distribution
---@return ddp.Tensor
function MultivariateNormal.properties.precision_matrix(self)
  local inverse = inverse_of(self.unbroadcast.factor)
  return for_batch(self, product(inverse.mT, inverse))
end

function MultivariateNormal:draw(shape)
  return self.loc + applied(self.unbroadcast.factor, ddp.randn_like(distribution.like(self, shape)))
end

function MultivariateNormal:log_density(value)
  local distance = applied(inverse_of(self.unbroadcast.factor), value - self.loc):square():sum(-1)
  return (distance + self.event_shape[1] * LOG_TWO_PI) / -2 - half_log_determinant(self)
end

function MultivariateNormal:entropy_in_nats()
  return (half_log_determinant(self) + self.event_shape[1] * (1 + LOG_TWO_PI) / 2):expand(self.batch_shape)
end

function MultivariateNormal:divergence(other)
  local inverse = inverse_of(other.unbroadcast.factor)
  local trace = product(inverse, self.unbroadcast.factor):square():sum({ -2, -1 })
  local distance = applied(inverse, self.loc - other.loc):square():sum(-1)
  return half_log_determinant(other) - half_log_determinant(self) + (trace + distance - self.event_shape[1]) / 2
end

---@param name string
---@param matrices ddp.Tensor
---@return ddp.Tensor
local function factor_of(name, matrices)
  if name == "precision_matrix" then -- Its factor in reverse order is the inverse transpose of the covariance's.
    return inverse_of(ddp.linalg.cholesky(matrices:flip({ -2, -1 })):flip({ -2, -1 }).mT)
  end
  return name == "scale_tril" and matrices or ddp.linalg.cholesky(matrices)
end

--- MultivariateNormal(loc, covariance_matrix?, precision_matrix?, scale_tril?, validate_args?): the Gaussian of
--- vectors along the last dimension. Give one of the three matrices.
---@param ... any
---@return ddp.distributions.Distribution
return function(...)
  local given =
    { arguments.parse("MultivariateNormal", { "loc", MATRICES[1], MATRICES[2], MATRICES[3], "validate_args" }, ...) }
  local self, check = distribution.new(MultivariateNormal, given[5])
  distribution.with_parameters(self, { "loc" }, given)
  local count, name, matrices = 0, "", nil ---@type integer, string, any
  for position, candidate in ipairs(MATRICES) do
    if given[1 + position] then
      count, name, matrices = count + 1, candidate, check:tensor(candidate, given[1 + position])
    end
  end
  local size = self.event_shape[1]
  if count ~= 1 then
    errors.raise("MultivariateNormal: give one of %s", table.concat(MATRICES, ", "))
  elseif matrices:dim() < 2 or matrices:size(-1) ~= size or matrices:size(-2) ~= size then
    errors.raise("MultivariateNormal: %s must end with the sizes %d, %d, not be %s", name, size, size, matrices.shape)
  elseif self.validate_args then
    constraints.require(self.name, name, matrices, name == "scale_tril" and CHOLESKY_FACTOR or SYMMETRIC)
  end
  local loc, rows = ddp.broadcast_tensors(self.loc, matrices:detach():select(-1, 1))
  self.loc, self.model, self.batch_shape = loc, rows.split_dim and rows or loc, distribution.parted(loc.shape, 1)
  self.unbroadcast = { factor = factor_of(name, matrices) }
  return self
end
