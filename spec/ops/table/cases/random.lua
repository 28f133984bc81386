--- PyTorch draws other numbers, so these compare with the moments of their distributions.
local assert = require("luassert")
local ddp = require("ddp")

local COUNT = 4000

--- `draw(like)` returns as many draws as `like` has elements.
local function has_moments(mean, variance, draw)
  return function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      ddp.manual_seed(1)
      local sum, squares = 0, 0
      for _, value in ipairs(draw(ddp.ones(2, COUNT / 2, { dtype = dtype }):t()):flatten():tolist()) do
        sum, squares = sum + value, squares + (value - mean) ^ 2
      end
      assert.near(mean, sum / COUNT, 4 * math.sqrt(variance / COUNT))
      assert.near(variance, squares / COUNT, 0.1 * variance)
      assert.equal(0, draw(ddp.ones(0, 2, { dtype = dtype })):numel())
    end
  end
end

local function calling(fn, ...)
  local rest = { ... }
  return function(like)
    return fn(like, unpack(rest))
  end
end

local function shaped(fn)
  return function(like)
    return fn(like.shape, { dtype = like.dtype })
  end
end

local function die_rolls(like)
  return ddp.randint(1, 6, like.shape)
end

local function weighted_choices(like)
  return (like:new_ones(like:numel(), 2) * ddp.tensor({ 1, 3 })):multinomial(1)
end

local function with_parameter(value, draw)
  return function(like)
    return draw(like * value)
  end
end

local function normal_of_size(like)
  return ddp.normal(3, 2, like.shape, { dtype = like.dtype })
end

local function normal_of_tensors(like)
  return ddp.normal(like * 3, like:new_full({}, 2))
end

local function bernoulli_of_tensor(like)
  return like:bernoulli_(like:new_full({ 2 }, 0.3))
end

--- A Cauchy value has no moments, but its angle is uniform.
local function cauchy_angles(like)
  return ((like:cauchy_(1, 3) - 1) / 3):atan()
end

local function logarithms(like)
  return like:log_normal_(3, 2):log()
end

local function permutes()
  ddp.manual_seed(1)
  local drawn = ddp.randperm(50):tolist()
  assert.are_not.same(ddp.arange(50):tolist(), drawn)
  table.sort(drawn)
  assert.same({ ddp.arange(50):tolist(), {} }, { drawn, ddp.randperm(0):tolist() })
end

local function repeats_draws()
  local function draws(seed, device)
    ddp.manual_seed(seed)
    return ddp.rand(8, { device = device }):tolist()
  end
  assert.same(draws(1, "cpu"), draws(1))
  assert.are_not.same(draws(1), draws(2))
end

local function differentiates_dropout()
  assert.is_true(ddp.testing.gradcheck(function(x)
    ddp.manual_seed(1)
    return ddp.nn.functional.dropout(x:square(), 0.25)
  end, { ddp.linspace(-1, 1, 6, { dtype = "float64", requires_grad = true }) }, { second_order = true }))
end

return {
  { "rand", has_moments(0.5, 1 / 12, shaped(ddp.rand)) },
  { "randn", has_moments(0, 1, shaped(ddp.randn)) },
  { "rand_like", has_moments(0.5, 1 / 12, ddp.rand_like) },
  { "randn_like", has_moments(0, 1, ddp.randn_like) },
  { "uniform_", has_moments(1, 3, calling(ddp.uniform_, -2, 4)) },
  { "normal_", has_moments(3, 4, calling(ddp.normal_, 3, 2)) },
  { "randint", has_moments(3.5, 35 / 12, die_rolls) },
  { "randint_like", has_moments(3.5, 35 / 12, calling(ddp.randint_like, 1, 6)) },
  { "normal", has_moments(3, 4, normal_of_size), has_moments(3, 4, normal_of_tensors) },
  { "bernoulli", has_moments(0.3, 0.21, with_parameter(0.3, ddp.bernoulli)) },
  { "bernoulli", has_moments(0.3, 0.21, calling(ddp.bernoulli, 0.3)) },
  { "bernoulli_", has_moments(0.3, 0.21, calling(ddp.bernoulli_, 0.3)), has_moments(0.3, 0.21, bernoulli_of_tensor) },
  {
    "poisson",
    has_moments(3, 3, with_parameter(3, ddp.poisson)),
    has_moments(50, 50, with_parameter(50, ddp.poisson)),
  },
  { "exponential_", has_moments(0.5, 0.25, calling(ddp.exponential_, 2)) },
  { "geometric_", has_moments(4, 12, calling(ddp.geometric_, 0.25)) },
  { "log_normal_", has_moments(3, 4, logarithms) },
  { "cauchy_", has_moments(0, math.pi ^ 2 / 12, cauchy_angles) },
  { "multinomial", has_moments(1.75, 3 / 16, weighted_choices) },
  { "dropout", has_moments(1, 1 / 3, calling(ddp.nn.functional.dropout, 0.25)), differentiates_dropout },
  { "randperm", permutes },
  { "manual_seed", repeats_draws },
}
