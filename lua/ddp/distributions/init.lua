--- Probability distributions, under the names of torch.distributions.
local checks = require("ddp.internal.checks")
local distribution = require("ddp.distributions.distribution")

local distributions = {
  Distribution = {},
  MultivariateNormal = require("ddp.distributions.multivariate_normal"),
  kl_divergence = distribution.kl_divergence,
}

--- Whether distributions that are not given `validate_args` check their parameters and values. They do at first.
---@param value boolean
function distributions.Distribution.set_default_validate_args(value)
  distribution.validates = checks("set_default_validate_args"):boolean("value", value)
end

for _, constructors in ipairs({
  require("ddp.distributions.combinations"),
  require("ddp.distributions.discrete"),
  require("ddp.distributions.gamma"),
  require("ddp.distributions.location_scale"),
  require("ddp.distributions.transforms"),
}) do
  for name, constructor in pairs(constructors) do
    distributions[name] = constructor
  end
end

return distributions
