local cases = require("spec.distributions.cases")
local ddp = require("ddp")
local fixture = require("spec.distributions.fixture")
local operators = require("ddp.internal.operators")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local D = ddp.distributions
local assert_close = tensors.assert_close

local COUNT = require("spec.support").device == "cpu" and 4000 or 300

local function double(values)
  return ddp.tensor(values, { dtype = "float64" })
end

--- The mean over the first dimension lies within five standard errors of what is expected.
local function assert_mean(draws, expected, what)
  draws = draws:detach():double()
  local excess = (draws:mean(1) - expected):abs() - draws:std(1) * (5 / math.sqrt(#draws))
  assert.is_true(excess:max():item() < 1e-9, what)
end

describe("the distribution", function()
  for _, case in ipairs(cases.list) do
    it(case.source .. " has PyTorch's values, and samples that agree with them", function()
      local leaves = cases.leaves(1)
      local results, p = cases.results(case, leaves, cases.leaves(2), double(case.value))
      assert.same({ case.batch_shape, case.event_shape }, { p.batch_shape, p.event_shape })
      for name, result in pairs(results) do
        local succeeded, problem = pcall(assert_close, result:double(), double(case[name]), 1e-8)
        assert(succeeded, ("%s: %s"):format(name, problem))
      end

      ddp.manual_seed(1)
      local draws = p:sample({ COUNT })
      assert.is_false(draws.requires_grad)
      assert.same({ COUNT, unpack(double(case.value).shape) }, draws.shape)
      assert.equal(0, p:sample({ 0 }):numel())
      assert.same({ 2, 4, unpack(p.batch_shape) }, p:log_prob(p:expand({ 4, unpack(p.batch_shape) }):sample(2)).shape)
      if case.mean and p.name ~= "Cauchy" then
        assert_mean(draws, p.mean, "mean")
        assert_mean((draws - p.mean):square(), p.variance, "variance")
      end
      if p.name == "Poisson" or p.name == "Binomial" then
        assert_mean(draws:eq(p.mode), p:log_prob(p.mode):exp(), "the mode's probability")
      end
      if case.entropy then
        assert_mean(-p:log_prob(draws), p:entropy(), "entropy")
      end
      for _, level in ipairs(case.cdf and { 0.1, 0.5, 0.8 } or {}) do
        assert_mean(p:cdf(draws):lt(level), level, "cdf")
      end
    end)
  end
end)

describe("rsample", function()
  it("has the gradient that the score function estimates", function()
    for _, case in ipairs(cases.list) do
      local leaves = cases.leaves(1)
      -- Each draw has inputs of its own, and so a gradient of its own.
      for _, name in ipairs({ "real", "positive", "unit" }) do
        leaves[name] = leaves[name]:detach():expand(COUNT, 2, 3):clone():requires_grad_()
      end
      local p = not case.source:find("^Uniform") and not case.source:find("unit, %-2") and cases.make(case, leaves)
      if p and p.has_rsample then
        ddp.manual_seed(2)
        local draws = p:rsample()
        local scores = p:log_prob(draws:detach())
        local outcome = (draws + 0.3):tanh():view(COUNT, 2, scores[1][1]:numel(), -1):sum(-1):view(scores.shape)
        local gap = (outcome - scores * outcome:detach()):sum()
        for _, grad in pairs({
          ddp.autograd.grad(gap, { leaves.real, leaves.positive, leaves.unit }, { allow_unused = true }),
        }) do
          assert_mean(grad, 0, case.source)
        end
      end
    end
  end)

  it("moves a gamma draw as its quantile moves", function()
    local rows = double(fixture.gamma_rates)
    local shape, x, expected = unpack(rows:unbind(2))
    assert_close(operators._gamma_draw_rate(shape, x), expected, 1e-6)
    local leaves = { shape[{ { 4, 15 } }]:clone():requires_grad_(), x[{ { 4, 15 } }]:clone():requires_grad_() }
    assert.is_true(ddp.testing.gradcheck(operators._gamma_draw_rate, leaves))
  end)

  it("keeps draws of a tiny concentration at the ends, and inside them", function()
    ddp.manual_seed(1)
    local beta = D.Beta(1e-3, 1e-3)
    local draws = beta:rsample({ COUNT })
    assert_mean((draws - 0.5):square():clamp_max(0.24), 0.24 - 3e-4, "spread")
    assert.is_true(beta:log_prob(draws):isfinite():all():item())
  end)
end)

local function keep_batches_split(ddp) -- luacheck: ignore 431
  local listed, one_process = require("spec.distributions.cases"), require("spec.support.one_process")
  -- Two rows leave one of the three ranks an empty share.
  local function split(leaves)
    local inputs = {}
    for name, leaf in pairs(leaves) do
      inputs[name] = name == "covariance" and leaf or ddp.dist.split(leaf)
    end
    return inputs
  end
  for _, case in ipairs(listed.list) do
    one_process.add(case.source, function()
      local leaves, value = listed.leaves(1), ddp.dist.split(ddp.tensor(case.value, { dtype = "float64" }))
      local results, p = listed.results(case, split(leaves), split(listed.leaves(2)), value)
      local draws = p.has_rsample and p:rsample({ 4 }) or p:sample({ 4 })
      assert(ddp.dist.world_size() == 1 or draws.split_dim == 2, "the samples are not split")
      local found = { draws, p:sample(), p:log_prob(draws) }
      found[3]:sum():backward()
      for _, result in pairs(results) do
        found[#found + 1] = result
      end
      for _, leaf in pairs(leaves) do
        found[#found + 1] = leaf.grad
      end
      return unpack(found)
    end, { tolerance = 1e-8 })
  end
  one_process.add("split values of ordinary parameters", function()
    local classes, points = ddp.dist.split(ddp.tensor({ 1, 3, 2, 2 }, "int64")), ddp.dist.split(ddp.randn(4, 2))
    return ddp.distributions.Categorical(ddp.rand(3)):log_prob(classes),
      ddp.distributions.MultivariateNormal(ddp.zeros(2), ddp.eye(2)):log_prob(points)
  end, { tolerance = 1e-6 })
  one_process.compare()
end

describe("distributions", function()
  it("give one process's results on split parameters, and gather nothing", function()
    ranks.run(3, keep_batches_split)
  end)

  it("take masked logits", function()
    local logits = ddp.tensor({ 0, -math.huge, 0 }, { requires_grad = true })
    local p, uniform = D.Categorical({ logits = logits }), D.Categorical(ddp.ones(3))
    assert.near(math.log(2), p:entropy():item(), 1e-6)
    assert.near(math.log(1.5), D.kl_divergence(p, uniform):item(), 1e-6)
    assert.equal(math.huge, D.kl_divergence(uniform, p):item())
    assert.is_false(p:sample({ 100 }):eq(2):any():item())
    local loss = p:entropy() * 5 + D.kl_divergence(p, uniform) * 5
    loss:backward()
    assert.is_true(logits.grad:isfinite():all():item())
  end)

  it("invert a saturated tanh that they have cached", function()
    local p = D.TransformedDistribution(D.Normal(30, 1), D.TanhTransform({ cache_size = 1 }))
    assert.is_true(p:log_prob(p:rsample()):isfinite():item())
  end)

  it("refuse wrong parameters and values, unless told not to", function()
    for source, message in pairs({
      ["Normal(0, ddp.tensor({ 1, -2 }))"] = "Normal: scale must be above 0, but holds -2",
      ["Normal(0 / 0, 1)"] = "loc must be free of NaN",
      ["Normal(0)"] = "scale must be a tensor or a number, not nil",
      ["Normal(0, 1).sample()"] = "call it with a colon",
      ["Normal(0, 1):sample({ -1 })"] = "sample_shape must be",
      ["Normal(0, 1):sample({ 2 }, { generator = ddp.Generator() })"] = 'unknown option "generator"',
      ["Normal(0, 1):rsample(2, 3)"] = "takes at most 1",
      ["Normal(0, 1).std"] = "Normal has no std",
      ["Uniform(1, 1)"] = "high - low must be above 0",
      ["Bernoulli(0.5, 0)"] = "give either probs or logits",
      ["Bernoulli(0.5):rsample()"] = "Bernoulli has no rsample",
      ["Poisson(1):entropy()"] = "Poisson has no entropy",
      ["Categorical(0.5)"] = "at least one dimension",
      ["Categorical(ddp.zeros(2))"] = "not all 0",
      ["Categorical(ddp.ones(2)):log_prob(0)"] = "a class, from 1 to 2, but holds 0",
      ["Dirichlet(ddp.ones(2)):log_prob(ddp.ones(3))"] = "does not end with the event shape {2}",
      ["Dirichlet(ddp.ones(2)):log_prob(ddp.ones(2))"] = "add up to 1",
      ["MultivariateNormal(ddp.ones(2), ddp.eye(3))"] = "must end with the sizes 2, 2",
      ["MultivariateNormal(ddp.ones(2), { scale_tril = ddp.ones(2, 2) })"] = "lower triangular",
      ["Independent(D.Normal(0, 1), 1)"] = "at most 0",
      ["kl_divergence(D.Normal(0, 1), D.Laplace(0, 1))"] = "no formula for Normal and Laplace",
      ["Normol(0, 1)"] = "did you mean ddp.distributions.Normal",
    }) do
      local succeeded, problem = pcall(load("local ddp, D = ... local _ = D." .. source, "=case"), ddp, D)
      assert.is_false(succeeded, source)
      assert.matches("case:1: ", problem, 1, true)
      assert.matches(message, problem, 1, true)
    end
    assert.equal(-math.huge, D.Uniform(0, 1, { validate_args = false }):log_prob(2):item())
    D.Distribution.set_default_validate_args(false)
    local succeeded = pcall(D.Normal, 0, -1)
    D.Distribution.set_default_validate_args(true)
    assert.is_true(succeeded)
  end)
end)
