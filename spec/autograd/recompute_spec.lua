local ddp = require("ddp")
local fusion = require("spec.support.fusion")
local layers = require("spec.support.layers")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn, recompute = ddp.nn, ddp.autograd.recompute
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function directly(fn, ...)
  return fn(...)
end

local function leaf(...)
  return layers.random(...):requires_grad_()
end

local function allocated()
  collectgarbage()
  return ddp.memory_stats(tensors.device).allocated_bytes
end

--- Asserts that `experiment` gives exactly the same with recompute as with a plain call.
local function assert_changes_nothing(experiment)
  ddp.manual_seed(3)
  local expected = experiment(directly)
  ddp.manual_seed(3)
  assert_close(experiment(recompute), expected, 0)
end

describe("recompute", function()
  it("gives the gradients of arguments and of captured tensors, and returns any values", function()
    local w, x, calls = layers.tensor(2):requires_grad_(), layers.tensor(3):requires_grad_(), 0
    local y, text, list = recompute(function(input, nothing, factor)
      calls = calls + 1
      assert.is_nil(nothing)
      return (w * input) ^ 2 * factor, "text", { (w * input):exp() }
    end, x, nil, 0.5)
    assert.are.same({ 1, "text" }, { calls, text })
    ddp.autograd.backward({ y, list[1] })
    assert_close({ w.grad, x.grad, calls }, { 18 + 3 * math.exp(6), 12 + 2 * math.exp(6), 2 }, 1e-12)
  end)

  it("draws the same random numbers, and moves running statistics once", function()
    assert_changes_nothing(function(call)
      local model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, { momentum = false }), nn.Dropout(0.5))
      model:to("float64"):to(tensors.device)
      local x = leaf(6, 3)
      local loss = (call(model, x) ^ 2):sum() + call(model, x * 2):sin():sum()
      loss:backward()
      return { x.grad, model[1].weight.grad, model:state_dict(), ddp.rand(2) }
    end)
  end)

  it("replays from the state that the first run found, whoever changes it", function()
    assert_changes_nothing(function(call)
      local x, average = leaf(4), layers.random(4)
      local function step(input)
        average:lerp_(input:detach(), 0.5)
        return (input + average):tanh()
      end
      call(step, call(step, x)):sum():backward()
      return { x.grad, average }
    end)
  end)

  it("nests, and serves a retained graph again", function()
    assert_changes_nothing(function(call)
      local x, w = leaf(5), leaf(5)
      local function level(depth, input)
        local mixed = nn.functional.dropout((input * w):sin(), 0.3)
        return depth == 0 and mixed or call(level, depth - 1, call(level, depth - 1, mixed):cos()):exp()
      end
      local loss = call(level, 2, x):sum()
      loss:backward({ retain_graph = true })
      local first = w.grad:clone()
      loss:backward()
      assert_raises(function()
        loss:backward()
      end, "already freed")
      return { first, w.grad, x.grad }
    end)
  end)

  it("has second derivatives", function()
    layers.assert_differentiable(function(x, w)
      return recompute(function()
        return recompute(ddp.tanh, x * w):exp() * x
      end)
    end, { layers.random(3), layers.random(3) })
  end)

  it("covers an LSTM, a Function, a hook and a gradient taken inside", function()
    local Cube = ddp.autograd.Function("Cube", {
      forward = function(context, x)
        context:save_for_backward(x)
        return x ^ 3
      end,
      backward = function(context, grad)
        return grad * 3 * context:saved_tensors() ^ 2
      end,
    })
    assert_changes_nothing(function(call)
      local lstm = nn.LSTM(2, 3, { num_layers = 2, dropout = 0.3, dtype = "float64", device = tensors.device })
      local x, hook_calls = leaf(4, 2, 2), 0
      call(function()
          local y = Cube((lstm(x)))
          y:register_hook(function()
            hook_calls = hook_calls + 1
          end)
          local z = y:sin()
          return y + ddp.autograd.grad((z * z):sum(), z, { create_graph = true })
        end)
        :sum()
        :backward()
      return { x.grad, lstm.weight_hh_l0.grad, hook_calls }
    end)
  end)

  it("keeps only the inputs of its regions, and one region's activations at a time in backward", function()
    local ELEMENTS, BLOCKS, DEPTH = 4096, 6, 10
    local function measure(call)
      local x, most = leaf(ELEMENTS), 0
      local before, y = allocated(), x
      local function note_memory()
        most = math.max(most, allocated() - before)
      end
      local function block(input)
        for _ = 1, DEPTH do
          input = input:tanh()
        end
        return (input * x):tanh(), input
      end
      for _ = 1, BLOCKS do
        local inside
        y, inside = call(block, y)
        inside:register_hook(note_memory)
      end
      local kept = allocated() - before
      y:sum():backward({ retain_graph = true })
      return kept / (8 * ELEMENTS), most / (8 * ELEMENTS)
    end
    -- Fusion would leave some activations unstored.
    assert.is_true(fusion.without_programs(measure, directly) >= BLOCKS * DEPTH)
    local kept, in_backward = fusion.without_programs(measure, recompute)
    assert.is_true(kept < BLOCKS + 1, kept)
    assert.is_true(in_backward > DEPTH and in_backward < BLOCKS + DEPTH + 5, in_backward)
  end)

  it("trains within a memory limit that a plain call exceeds, though operators are then tried twice", function()
    ranks.run(1, function(lib)
      local x = lib.randn(2 ^ 16, { device = "cpu" }):requires_grad_()
      local function block(input)
        for _ = 1, 4 do
          input = lib.nn.functional.dropout(input:tanh(), 0.1) + x
        end
        return input
      end
      local function gradient(call)
        lib.manual_seed(1)
        local y = x
        for _ = 1, 10 do
          y = call(block, y)
        end
        return lib.autograd.grad(y:sum(), x)
      end
      local expected = gradient(lib.enable_grad)
      lib.empty_cache()
      lib.set_memory_limit(32 * 2 ^ 18)
      assert(select(2, pcall(gradient, lib.enable_grad)):find("out of memory"))
      assert(gradient(lib.autograd.recompute):equal(expected))
    end)
  end)

  it("lets an outer region give up the inputs of inner ones", function()
    local x = leaf(4096)
    local before = allocated()
    local y = recompute(function(input)
      for _ = 1, 10 do
        input = recompute(ddp.tanh, input)
      end
      return input
    end, x)
    assert.is_true(allocated() - before < 3 * 8 * 4096)
    y:sum():backward()
  end)

  it("refuses a tensor that was changed in place before backward", function()
    local x, shift = leaf(3), layers.random(3)
    local y = recompute(function()
      return (x + shift * 2):tanh()
    end)
    shift:add_(1)
    assert_raises(function()
      y:sum():backward()
    end, "recompute: ", "add_ has since changed in place a float64 {3} tensor")
  end)

  it("refuses to change an input that carries a gradient", function()
    assert_raises(function()
      recompute(ddp.mul_, leaf(3) * 1, 2)
    end, "recompute: the function changed in place a float64 {3} tensor", "change a clone")
  end)

  it("says how a second run differs", function()
    local function assert_differs(text, fn)
      local runs = 0
      local y = recompute(function(x)
        runs = runs + 1
        return fn(x, runs == 2)
      end, leaf(3))
      assert_raises(function()
        y:sum():backward()
      end, "did something else when backward ran it again", text)
    end
    assert_differs("exp on float64 {3}, where the first run reached tanh", function(x, again)
      return again and x:exp() or x:tanh()
    end)
    assert_differs("other random numbers", function(x, again)
      return (again and x + layers.random(3) or x):tanh()
    end)
    assert_differs("it gave mul other numbers", function(x, again)
      return (x * (again and 3 or 2)):tanh()
    end)
    assert_differs("it gave narrow other numbers", function(x, again)
      return x:narrow(1, again and 2 or 1, 2):tanh()
    end)
    local kept = layers.random(3)
    assert_differs("only one of the runs used a float64 {3} tensor", function(x)
      local y = (x + kept):tanh()
      kept = y:detach()
      return y
    end)
  end)

  it("passes on an error from either run, and leaves no state behind", function()
    local x, count, fails = leaf(3), layers.tensor(0), true
    local function step()
      count:add_(1)
      assert(not fails, "on purpose")
      return x:exp()
    end
    assert.error_matches(function()
      recompute(step)
    end, "on purpose")
    fails = false
    local loss = recompute(step):sum()
    fails = true
    assert.error_matches(function()
      loss:backward()
    end, "on purpose")
    fails = false
    loss:backward()
    assert_close({ x.grad, count }, { x:exp(), 2 }, 0)
  end)

  it("works in wrapped models, with collectives inside", function()
    ranks.run(2, function(lib, checks)
      local model = lib.nn.DDP(checks.scalars({ w = 2 }))
      local function product(input)
        return model.w * input
      end
      local x = lib.tensor(checks.pick(1, 3), { dtype = "float64", device = lib.dist.device() })
      lib.autograd.recompute(product, lib.autograd.recompute(product, x)):backward()
      checks.assert_close(model.w.grad, 8)

      -- Each rank's loss is (4w)^2 * x, so their mean is 32 w^2.
      model:zero_grad()
      lib.autograd
        .recompute(function()
          return lib.dist.sum(product(x)) ^ 2 * x
        end)
        :backward()
      checks.assert_close(model.w.grad, 128)

      local own = x:clone():requires_grad_()
      local alone = lib.dist.solo(lib.autograd.recompute, function()
        return lib.dist.sum(own) ^ 2
      end)
      checks.assert_close(lib.autograd.grad(alone, own), 2 * x)
    end)
  end)
end)
