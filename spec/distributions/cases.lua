--- Makes the distributions that the fixture lists.
local ddp = require("ddp")
local fixture = require("spec.distributions.fixture")

local cases = { list = fixture.cases }

--- The inputs of one of the two sets, as float64 leaves.
function cases.leaves(set)
  local leaves = {}
  for name, values in pairs(fixture.inputs[set]) do
    leaves[name] = ddp.tensor(values, { dtype = "float64", requires_grad = true })
  end
  return leaves
end

function cases.make(case, inputs)
  local names = setmetatable({}, {
    __index = function(_, name)
      return inputs[name] or ddp.distributions[name]
    end,
  })
  return assert(load("return " .. case.source, "=case", "t", names))()
end

--- What the fixture has values for, by its name there.
function cases.results(case, first, second, value)
  local p, q, results = cases.make(case, first), cases.make(case, second), {}
  for _, name in ipairs({ "mean", "variance", "mode" }) do
    results[name] = case[name] and p[name]
  end
  results.log_prob, results.entropy = p:log_prob(value), case.entropy and p:entropy()
  results.cdf, results.icdf = case.cdf and p:cdf(value), case.icdf and p:icdf(first.unit)
  results.kl = case.kl and ddp.distributions.kl_divergence(p, q)
  return results, p
end

return cases
