local ddp = require("ddp")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local data, nn = ddp.data, ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function seeded(seed)
  return ddp.Generator():manual_seed(seed)
end

--- Calls as source, so that ranks can run them too. `x` holds probabilities, and `o` the options.
local ON_TENSORS = {
  "ddp.rand_like(x, o)",
  "ddp.randn_like(x, o)",
  "ddp.randint_like(x, 1, 99, o)",
  "ddp.normal(x, 2, o)",
  "ddp.normal(ddp.ones(5), x, o)",
  "x:bernoulli(o)",
  "x:bernoulli(0.5, o)",
  "x:bernoulli_(x:clone(), o)",
  "(x * 30):poisson(o)",
  "x:multinomial(3, o)",
  "x:multinomial(3, true, o)",
  "x:uniform_(o)",
  "x:normal_(o)",
  "x:exponential_(o)",
  "x:geometric_(0.1, o)",
  "x:log_normal_(o)",
  "x:cauchy_(o)",
  "ddp.nn.init.trunc_normal_(x, o)",
}
local OTHERS = { "ddp.rand(3, o)", "ddp.randn({ 3 }, o)", "ddp.randint(1, 99, 9, o)", "ddp.randperm(9, o)" }
OTHERS[#OTHERS + 1] = "ddp.normal(1, 2, { 3 }, o)"
for name in ("uniform normal orthogonal xavier_uniform xavier_normal kaiming_uniform kaiming_normal"):gmatch("%S+") do
  OTHERS[#OTHERS + 1] = ("ddp.nn.init.%s_(x, o)"):format(name)
end

local function draw_on_shares(ddp, support, calls) -- luacheck: ignore 431
  local one_process = require("spec.support.one_process")
  for _, source in ipairs(calls) do
    one_process.add(source, function()
      local call, options = loadstring("local ddp, x, o = ... return " .. source), { generator = ddp.Generator() }
      local function split(rows)
        return ddp.dist.split(ddp.linspace(0.1, 0.9, rows * 5):view(rows, 5))
      end
      return call(ddp, split(2), options), call(ddp, split(7), options), call(ddp, split(7))
    end, { tolerance = 1e-6 })
  end
  one_process.compare()

  local options = { generator = ddp.Generator() }
  ddp.data.share(ddp.ones(3))
  support.assert_replicated(ddp.rand(4, options))
  for _, name in ipairs({ "trunc_normal_", "orthogonal_" }) do
    support.assert_replicated(ddp.nn.init[name](ddp.nn.Parameter(ddp.empty(2, 3))))
  end
  ddp.dist.solo(ddp.rand, 1, options)
  support.assert_raises(function()
    ddp.rand_like(ddp.dist.split(ddp.ones(3)), options)
  end, "the generator has drawn inside dist.solo")
end

describe("a generator", function()
  it("gives every draw the numbers of manual_seed, and leaves the default stream alone", function()
    for _, source in ipairs(require("pl.List")(ON_TENSORS):extend(OTHERS)) do
      local call = loadstring("local ddp, x, o = ... return " .. source)
      local function twice(options)
        local function draw()
          return call(ddp, ddp.linspace(0.1, 0.9, 40):view(8, 5), options):tolist()
        end
        return { draw(), draw() }
      end
      ddp.manual_seed(3)
      local own = twice({ generator = seeded(3) })
      assert.same(twice(), own, source)
      assert.are_not.same(own[1], own[2], source)
      assert.are_not.same(twice({ generator = seeded(4) }), own, source)
    end
  end)

  it("gives a split tensor its part of one process's draw", function()
    ranks.run(3, draw_on_shares, { values = { ON_TENSORS } })
  end)

  it("can be read, set and copied", function()
    local generator = seeded(-5)
    ddp.rand(1, { generator = generator })
    local state, clone, copies = generator:get_state(), generator:clone_state(), ddp.deepcopy({ generator, generator })
    local expected = ddp.rand(4, { generator = generator })
    for _, other in ipairs({ ddp.Generator():set_state(state), clone, copies[1] }) do
      assert_close(ddp.rand(4, { generator = other }), expected, 0)
      assert.equal(-5, other:initial_seed())
    end
    assert.equal(copies[1], copies[2])
    assert.equal("Generator(seed -5, after 2 draws)", tostring(generator))
  end)

  it("resumes from a checkpoint, on its own and in a module", function()
    local Noisy = nn.Module:extend("Noisy")
    function Noisy:init()
      self.own, self.given, self.unused = seeded(1), seeded(2), seeded(3)
    end
    local function objects()
      local model = Noisy()
      return { model = model, given = model.given, alone = seeded(4) }
    end
    local function draws(all, unused)
      local drawn = {}
      for position, generator in ipairs({ all.model.own, all.model.given, all.alone, unused }) do
        drawn[position] = ddp.rand(2, { generator = generator }):tolist()
      end
      return drawn
    end
    local path, first, second = os.tmpname(), objects(), objects()
    finally(function()
      os.remove(path)
    end)
    draws(first)
    ddp.checkpoint.save(path, first)
    local expected = draws(first, first.model.unused)
    for _, all in ipairs({ second, first }) do
      ddp.checkpoint.load(path, all)
      assert.same(expected, draws(all, all.model.unused))
      assert.equal(all.given, all.model.given)
    end
  end)

  it("draws the same again under recompute, and moves on once", function()
    local generator, x = seeded(1), ddp.ones(5, { requires_grad = true })
    local y = ddp.autograd.recompute(function()
      return x * ddp.rand(5, { generator = generator })
    end)
    y:sum():backward()
    assert_close(x.grad, y:detach(), 0)
    assert.equal("Generator(seed 1, after 1 draws)", tostring(generator))
  end)

  it("decides the order of a loader, a split and a sampler", function()
    local dataset = data.TensorDataset(ddp.arange(30))
    local function orders(seed)
      local sampler = data.WeightedRandomSampler(ddp.ones(30), { generator = seeded(seed) })
      local found = { data.random_split(dataset, { 20, 10 }, { generator = seeded(seed) }).indices }
      assert.same(found[1], data.random_split(dataset, { 20, 10 }, seeded(seed)).indices)
      for _, options in ipairs({ { shuffle = true, generator = seeded(seed) }, { sampler = sampler } }) do
        local loader = data.Loader(dataset, 30, options)
        found[#found + 1] = loader:batches()():tolist()
        assert.are_not.same(found[#found], loader:batches()():tolist())
      end
      return found
    end
    local first, other = orders(1), orders(2)
    assert.same(first, orders(1))
    for position = 1, 3 do
      assert.are_not.same(first[position], other[position])
    end
  end)
end)

describe("random operators", function()
  it("refuse wrong arguments", function()
    local on_cpu = ddp.get_default_device() == "cpu"
    for source, message in pairs({
      ["ddp.rand(2, { generator = 1 })"] = "generator must be a ddp.Generator, not 1",
      ["ddp.nn.init.normal_(ddp.ones(1), { generator = {} })"] = "generator must be a ddp.Generator",
      ["ddp.Generator():manual_seed(0.5)"] = "seed must be a whole number",
      ["ddp.Generator().manual_seed(1)"] = "colon",
      ["ddp.Generator():set_state(ddp.ones(3))"] = "a tensor from get_state",
      ["ddp.tensor({ 0.5, 1.5 }):bernoulli()"] = "input must be from 0 to 1" .. (on_cpu and ", but holds 1.5" or ""),
      ["ddp.ones(2):bernoulli_(ddp.ones(3))"] = "bernoulli_",
      ["ddp.tensor({ 1, -2 }):poisson()"] = "input must be",
      ["ddp.tensor({ 0.5, 0 / 0 }):poisson()"] = "finite and at least 0",
      ["ddp.normal(0, -ddp.ones(2))"] = "std must be at least 0" .. (on_cpu and ", but holds -1" or ""),
      ["ddp.normal(0, 1)"] = "give size",
      ["ddp.ones(2):exponential_(0)"] = "lambd must be finite and above 0",
      ["ddp.ones(2):geometric_(1)"] = "strictly between 0 and 1",
    }) do
      local succeeded, problem = pcall(loadstring("local ddp = ... " .. source .. " ddp.cuda.synchronize()"), ddp)
      assert.is_false(succeeded, source)
      assert.matches(message, problem, 1, true)
    end
    assert_raises(function()
      data.Loader(data.TensorDataset(ddp.ones(2)), { seed = 1, generator = ddp.Generator() })
    end, "seed cannot be given with it")
  end)
end)
