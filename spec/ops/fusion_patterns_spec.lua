local ddp = require("ddp")
local fusion = require("spec.support.fusion")
local layers = require("spec.support.layers")
local operators = require("ddp.internal.operators")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

if tensors.device ~= "cpu" then
  return it("has kernels for these patterns only on the CPU", function()
    pending("not applicable: this run is on another device")
  end)
end

local F = ddp.nn.functional
local assert_close, random = tensors.assert_close, layers.random

before_each(function()
  ddp.manual_seed(1)
  operators.set_fusion(true, 1)
end)

after_each(function()
  operators.set_fusion(true, 0)
end)

local function norm(x, weight, bias)
  return F.batch_norm(x, nil, nil, weight, bias, true)
end

describe("norm, relu and max pooling in a row", function()
  local function plain(x, weight, bias, window)
    local function channel_mean(values)
      return values:mean({ 1, 3, 4 }, true)
    end
    local centered = x - channel_mean(x)
    local z = centered / (channel_mean(centered * centered) + 1e-5):sqrt() * weight:view(-1, 1, 1) + bias:view(-1, 1, 1)
    local y = ddp.where(z:gt(0), z, 0)
    local _, indices = F.max_pool2d(y, window[1], window[2], window[3], window[4], window[5], true)
    return y:flatten(3):gather(3, indices:flatten(3)):reshape(indices.shape)
  end

  for _, case in ipairs({
    { { 3, 32, 6, 8 }, { 2, 2, 0, 1, false } },
    { { 2, 19, 7, 9 }, { 2, 2, 0, 1, false } },
    { { 2, 16, 7, 9 }, { 2, 2, 0, 1, true } },
    { { 2, 70, 9, 37 }, { 3, 2, 1, 1, false } },
    { { 3, 17, 41, 23 }, { { 3, 2 }, { 1, 3 }, 1, { 2, 3 }, true } },
    { { 2, 1, 20, 19 }, { 17, 2, 8, 1, false } },
  }) do
    local shape, window = case[1], case[2]
    it("follow their definitions on {" .. table.concat(shape, ", ") .. "}", function()
      local function chain(x, weight, bias)
        return F.max_pool2d(F.relu(norm(x, weight, bias)), unpack(window))
      end
      local inputs = { layers.channels_last(random(unpack(shape)) * 2 + 3), random(shape[2]), random(shape[2]) }
      local expected = layers.result_and_gradients(function(x, weight, bias)
        return plain(x, weight, bias, window)
      end, inputs)
      assert_close(layers.result_and_gradients(chain, inputs), expected, 1e-9)
      layers.assert_follows_float64(chain, inputs, "float32", 1e-4)
    end)
  end

  it("give the same bits on any number of threads", function()
    layers.assert_any_thread_count(function(x, weight)
      return F.max_pool2d(F.relu(norm(x, weight)), 3, 2, 1) + F.max_pool2d(F.relu(norm(x) + x), 2)
    end, { layers.channels_last(random(7, 34, 30, 26)), random(34) }, "float32", 0)
  end)

  it("have second derivatives", function()
    layers.assert_differentiable(function(x, weight, bias)
      return F.max_pool2d(F.relu(norm(x, weight, bias)), 2) ^ 2
    end, { layers.channels_last(random(2, 2, 4, 2)), random(2), random(2) })
  end)

  it("give one process's results across ranks", function()
    ranks.run(2, function(ddp) -- luacheck: ignore 431
      local nn, dist = ddp.nn, ddp.dist
      require("ddp.internal.operators").set_fusion(true, 1)
      local whole = (ddp.arange(6 * 5 * 7 * 18):double() ^ 2):sin():view(6, 5, 7, 18):permute(1, 4, 2, 3)
      local function run(layer, x)
        x = x:detach():requires_grad_()
        local y = nn.functional.max_pool2d(nn.functional.relu(layer:double()(x)), 3, 2, 1)
        y:sin():sum():backward()
        return { y:detach(), x.grad }
      end
      local first = dist.rank() * 3 + 1
      local own = run(nn.SyncBatchNorm(18), whole:narrow(1, first, 3))
      for i, expected in ipairs(run(nn.BatchNorm2d(18), whole)) do
        require("spec.support.tensors").assert_close(own[i], expected:narrow(1, first, 3), 1e-10)
      end
    end)
  end)
end)

describe("a random program of norms, sums, relus and poolings", function()
  local function choose(list)
    return list[math.random(#list)]
  end

  --- Runs the program of a seed. Returns all that it could observe.
  local function run(seed)
    math.randomseed(seed)
    ddp.manual_seed(seed)
    local dtype, channels = choose({ "float32", "float64", "bfloat16" }), choose({ 1, 3, 6, 16, 18, 21, 32 })
    local seen, leaves, values = {}, {}, {}

    local function see(x)
      table.insert(seen, x:detach():clone())
    end
    local function leaf(x)
      table.insert(leaves, x:to(dtype):detach():requires_grad_())
      return leaves[#leaves]
    end
    local function images(shape)
      local x = random(unpack(shape))
      x:view(-1)[1] = math.random(20) == 1 and choose({ 0 / 0, math.huge }) or 0
      return leaf(math.random(5) > 1 and layers.channels_last(x) or x) * 1
    end
    --- A step that draws its choices first, so that recompute can run it again.
    local steps = {
      norm = function()
        local weight, bias, training = leaf(random(channels)), leaf(random(channels)), math.random(3) > 1
        local mean, variance = random(channels):to(dtype), random(channels):abs():to(dtype)
        table.insert(values, choose({ weight, bias, mean }):detach())
        return function(x)
          return F.batch_norm(x, mean, variance, weight, bias, training)
        end
      end,
      add = function(shape)
        local other, kind = images(shape), math.random(5)
        table.insert(values, other)
        return function(x)
          local addend = kind == 1 and x or kind == 2 and norm(other) or other
          return kind == 3 and addend + x or x + addend
        end
      end,
      relu = function()
        return F.relu
      end,
      pool = function(shape)
        local size = math.min(math.random(2, 3), shape[3], shape[4])
        local stride, padding, ceil_mode = math.random(3), math.random(0, math.floor(size / 2)), math.random(2) == 1
        return function(x)
          return F.max_pool2d(x, size, stride, padding, 1, ceil_mode)
        end
      end,
    }
    local disturbances = {
      see,
      function(x)
        table.insert(seen, x:tolist())
      end,
      function(x)
        x:detach():mul_(-0.5)
      end,
      function(x)
        x:detach():select(1, 1):fill_(2)
      end,
      function(x)
        return x.is_leaf or x:relu_()
      end,
      function(x)
        return x.requires_grad and x:register_hook(see)
      end,
      function(x)
        return x.requires_grad and x:register_hook(function(grad)
          return grad * 2
        end)
      end,
    }

    local x = images({ math.random(3), channels, math.random(2, 12), math.random(2, 12) })
    table.insert(values, x)
    for _ = 1, math.random(2) do
      for _, name in ipairs({ "norm", math.random(3) == 1 and "add" or "", "relu", "pool" }) do
        name = math.random(8) == 1 and choose({ "norm", "add", "relu", "pool" }) or name
        if steps[name] then
          local step = steps[name](x.shape)
          x = math.random(8) == 1 and ddp.autograd.recompute(step, x) or step(x)
          table.insert(values, x)
        end
        if math.random(6) == 1 then
          choose(disturbances)(choose(values))
        end
      end
    end

    local outputs = { x, math.random(4) == 1 and choose(values) or nil }
    outputs[2] = outputs[2] and outputs[2].requires_grad and outputs[2] or nil
    local given = { layers.channels_last(random(unpack(x.shape))):to(dtype), outputs[2] and ddp.ones_like(outputs[2]) }
    local wanted = { unpack(leaves) }
    for _, value in ipairs(values) do
      wanted[#wanted + 1] = value.requires_grad and math.random(4) == 1 and value or nil
    end
    local options = { grad_outputs = given, allow_unused = true, create_graph = math.random(8) == 1 }
    local results = { pcall(ddp.autograd.grad, outputs, wanted, options) }
    given[1]:zero_()
    choose(values):detach():zero_()
    if results[1] then
      for i = 1, #wanted do
        see(results[i + 1] or x)
      end
    else
      assert.matches("changed in place", results[2])
      table.insert(seen, (results[2]:gsub("^.-:%d+: ", "")))
    end
    for _, value in ipairs(values) do
      see(value)
    end
    return seen, results[1]
  end

  local function assert_same(actual, expected, place)
    if type(expected) == "string" then
      return assert.equal(expected, actual, place)
    end
    if type(expected) == "table" then
      actual, expected = ddp.tensor(actual, { dtype = "float64" }), ddp.tensor(expected, { dtype = "float64" })
    end
    assert(actual:eq(expected):logical_or(actual:isnan():logical_and(expected:isnan())):all():item(), place)
  end

  it("observes the same bits and errors as when every value is stored at once", function()
    local differentiated, programs = 0, tonumber(os.getenv("DDP_TEST_PROGRAMS")) or 250
    for seed = 1, programs do
      local expected, succeeded = fusion.of_nothing(run, seed)
      local actual = fusion.of_everything(run, seed)
      assert.equal(#expected, #actual)
      for i = 1, #expected do
        assert_same(actual[i], expected[i], ("seed %d, observation %d"):format(seed, i))
      end
      differentiated = differentiated + (succeeded and 1 or 0)
    end
    assert.is_true(differentiated > programs / 2 and differentiated < programs)
  end)
end)
