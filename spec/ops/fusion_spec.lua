-- What a script can notice of fusion: memory, errors, the profile and the switch. fusion_chains_spec has the values.
local ddp = require("ddp")
local fusion = require("spec.support.fusion")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

if not fusion.is_available() then
  return it("fuses only where there are kernels", function()
    pending("not applicable: this device has none")
  end)
end

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local ELEMENTS = 2 ^ 16
local BYTES = 4 * ELEMENTS

local function allocated()
  ddp.empty_cache()
  return ddp.memory_stats(tensors.device).allocated_bytes
end

local function allocations()
  return ddp.memory_stats(tensors.device).allocations
end

--- Calls `action` while tensors may take only so many more bytes.
local function within(bytes, action)
  ddp.set_memory_limit(allocated() + bytes, tensors.device)
  local outcome = { pcall(action) }
  ddp.set_memory_limit(2 ^ 40, tensors.device)
  assert(outcome[1], outcome[2])
  return unpack(outcome, 2)
end

local function leaf(...)
  return ddp.randn(...):requires_grad_()
end

local function bumps(x, centres, heights)
  local near = (-(x:unsqueeze(-1) - centres):pow(2)):exp()
  local mixed = (near * heights):sum(-1)
  return mixed
end

before_each(function()
  ddp.manual_seed(1)
end)

describe("a broadcast that ends in a sum", function()
  it("is never stored, forward or backward, nor when its parameters are stepped", function()
    local x, centres, heights = leaf(128, 32), leaf(32, 64), leaf(32, 64)
    local function step()
      local y = bumps(x, centres, heights)
      local gradients = { ddp.autograd.grad({ y:tanh():sum() }, { x, centres, heights }) }
      return { y:detach(), unpack(gradients) }
    end
    local expected = fusion.without_programs(step)
    within(128 * 32 * 64 * 4 / 2, function()
      assert_close(step(), expected, 1e-4)
      local kept = x:unsqueeze(-1) * heights
      local before = kept:sum():item()
      heights:detach():zero_()
      assert.equal(before, kept:sum():item())
    end)
  end)

  it("shows in the profile as one pass each way, with its lines", function()
    local x, centres, heights = leaf(128, 32), leaf(32, 64), leaf(32, 64)
    ddp.profile({ rows = 0 }, function()
      bumps(x, centres, heights):sum():backward()
    end)
    local first = debug.getinfo(bumps, "S").linedefined + 1
    local passes = {}
    for _, row in ipairs(ddp.last_profile().fused) do
      assert.is_nil(passes[row.name])
      assert.equal(1, row.calls)
      passes[row.name] = row.operators:gsub("[^ ]*fusion_spec.lua:", "")
    end
    assert.equal(("%d: sub, pow, neg, exp; %d: mul, sum"):format(first, first + 1), passes.forward)
    assert.matches(first .. ": exp, neg, pow, sub", passes.backward)
  end)
end)

describe("a deferred result", function()
  it("takes no memory until it is read, and then lets go of its source", function()
    local base = allocated()
    local y = ddp.scope(function()
      return (ddp.ones(ELEMENTS) * 3 + 1):sqrt():add_(1)
    end)
    assert.equal(BYTES, allocated() - base)
    assert.equal(3, y[ELEMENTS]:item())
    assert.equal(BYTES, allocated() - base)
  end)

  it("can be extended for ever, in bounded memory", function()
    local x, total = ddp.zeros(ELEMENTS), ddp.zeros(ELEMENTS)
    within(12 * BYTES, function()
      for _ = 1, 100 do
        x = x * 0.5 + 1
        total = total + ddp.ones(ELEMENTS)
      end
      assert.same({ 2, 100 }, { x:amin():item(), total:amin():item() })
    end)
  end)

  it("does not keep larger sources alive for long", function()
    local base, kept = allocated(), {}
    for i = 1, 30 do
      kept[i] = ddp.ones(ELEMENTS):gt(ddp.zeros(ELEMENTS))
      ddp.empty_cache()
    end
    assert.is_true(allocated() - base < 30 * ELEMENTS + 8 * BYTES)
    assert.is_true(ddp.stack(kept):all():item())
  end)

  it("raises at the line that needs it if memory runs out, and can still be read afterwards", function()
    local column = ddp.ones(1024, 1)
    local outer = column * column:t() + 1
    within(BYTES, function()
      assert_raises(function()
        outer:cumsum(1)
      end, "out of memory")
    end)
    assert.equal(2048, outer:cumsum(1)[{ 1024, 7 }]:item())
  end)

  it("is changed in place only once by a call that runs out of memory, and is made again", function()
    local ones = ddp.ones(ELEMENTS)
    for steps = 38, 42 do
      local x, ballast = ones * 0, { ddp.ones(3 * ELEMENTS) }
      within(1000, function()
        table.remove(ballast)
        for _ = 1, steps do
          x:add_(1)
        end
      end)
      assert.equal(steps, x[ELEMENTS]:item())
    end
  end)

  it("can be set to a number, and summed", function()
    local x = ddp.ones(ELEMENTS) * 2
    assert.equal(3 * ELEMENTS, x:copy_(3):sum():item())
  end)

  it("has the extremes of a stored one, down to the sign of zero", function()
    local x = ddp.randn(150, 300)
    local stored = ddp.empty_like(x):copy_(x * 0)
    for _, dims in ipairs({ { 1 }, { 2 }, { 1, 2 } }) do
      assert.is_true((x * 0):amax(dims):reciprocal():equal(stored:amax(dims):reciprocal()))
      assert.is_true((x * 0):amin(dims):reciprocal():equal(stored:amin(dims):reciprocal()))
    end
  end)

  it("raises for a wrong shape or a NaN at the line that made it", function()
    local x = ddp.ones(ELEMENTS) * 2
    assert_raises(function()
      local _ = x:exp() + ddp.ones(3)
    end, "cannot be broadcast")
    assert_raises(function()
      ddp.autograd.detect_anomaly(function()
        local _ = (x - 3):sqrt()
      end)
    end, "sqrt made a NaN")
  end)
end)

describe("set_fusion_enabled", function()
  it("makes each operator compute its own result, and leaves earlier ones readable", function()
    finally(function()
      ddp.set_fusion_enabled(true)
    end)
    local x = ddp.randn(ELEMENTS)
    local before = allocations()
    local fused = (x * x):tanh() - x
    assert.same({ true, before }, { ddp.is_fusion_enabled(), allocations() })
    ddp.set_fusion_enabled(false)
    local separate = (x * x):tanh() - x
    assert.same({ false, before + 3 }, { ddp.is_fusion_enabled(), allocations() })
    assert.is_true(fused:equal(separate))
    assert_raises(function()
      ddp.set_fusion_enabled("off")
    end, "true or false")
  end)
end)

describe("on several ranks", function()
  it("a layer gives one process's steps, and replicas stay equal when only one rank has read a value", function()
    ranks.run(2, function(ddp) -- luacheck: ignore 431
      local nn, dist = ddp.nn, ddp.dist
      local Bumps = nn.Module:extend("Bumps")
      function Bumps:init()
        self.centres, self.heights = nn.Parameter(ddp.randn(272, 64)), nn.Parameter(ddp.randn(272, 64))
      end
      function Bumps:forward(x)
        return ((-(x:unsqueeze(-1) - self.centres):pow(2)):exp() * self.heights):sum(-1)
      end

      local Lamb = ddp.optim.Optimizer:extend("Lamb", { lr = 0.01 })
      function Lamb.update(_, parameter, grad, _, group)
        local direction = grad / (grad:abs() + 0.1) + 0.01 * parameter
        if dist.rank() == 0 then
          direction:cumsum(1)
        end
        parameter:sub_(direction * (parameter:norm() / direction:norm() * group.lr))
      end

      local function train(model, x)
        local optimizer = Lamb(model:parameters())
        for _ = 1, 3 do
          optimizer:zero_grad()
          local y = model(x)
          local loss = (y - y:mean(1)):tanh():pow(2):sum()
          loss:backward()
          optimizer:step()
        end
        return model:parameters()
      end
      local model, x = Bumps(), ddp.randn(3, 272)
      local expected = train(ddp.deepcopy(model), x)
      for i, parameter in ipairs(train(nn.DDP(model), dist.split(x))) do
        require("spec.support.ranks").assert_replicated(parameter)
        require("spec.support.tensors").assert_close(parameter:detach(), expected[i]:detach(), 1e-4)
      end
    end)
  end)
end)
