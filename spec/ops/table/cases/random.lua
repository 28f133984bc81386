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
  { "multinomial", has_moments(1.75, 3 / 16, weighted_choices) },
  { "dropout", has_moments(1, 1 / 3, calling(ddp.nn.functional.dropout, 0.25)), differentiates_dropout },
  { "randperm", permutes },
  { "manual_seed", repeats_draws },
}
