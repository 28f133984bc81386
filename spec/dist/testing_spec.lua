local ranks = require("spec.support.ranks")

local function check_layers(ddp, on)
  local data, dist, nn, check = ddp.data, ddp.dist, ddp.nn, ddp.testing.check_distributed
  local whole = require("spec.support.whole_batch")
  local x = whole.draw(1, { 7, 3 })
  local function model(...)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), ...):double():to(dist.device())
  end
  local function layer(forward, fields)
    local module = nn.Module:extend("Mine")()
    for name, value in pairs(fields or {}) do
      module[name] = value
    end
    module.forward = forward
    return module
  end
  local function assert_differs(module, batch, text)
    local agrees, problem = check(module, batch)
    assert(not agrees and problem:find(text, 1, true), problem)
  end

  -- Batches of the ranks' own.
  local good = model(nn.ActNorm(4), nn.SyncBatchNorm(4), nn.MinibatchStdDev())
  assert(check(good, x))
  assert(check(good, whole.share(x)))
  assert(check(
    model(layer(function(_, input)
      return dist.mean(input)
    end)),
    x
  ))
  on.assert_close(
    { good[3].initialized, good[4].running_mean, good[1].weight.grad or false },
    { 0, { 0, 0, 0, 0 }, false }
  )
  assert_differs(
    model(nn.BatchNorm1d(4), nn.ReLU()),
    x,
    "4 + 3 samples, the output of 2 (BatchNorm1d) differs on rank 0"
  )
  local partly_local = layer(function(_, input)
    local own_part = (input - input:detach()):sum(1) / 7
    return input - (dist.mean(input:detach(), 1) + own_part)
  end)
  assert_differs(model(partly_local), x, "the gradient of the output of 1 (Tanh) differs")

  local function counter(sum)
    return model(layer(function(self, input)
      self.usage:add_(sum(nn.functional.one_hot(input:argmax(2), 4), 1))
      return input
    end, { usage = nn.Buffer(ddp.zeros(4, { dtype = "int64" })) }))
  end
  local tally = model(layer(function(self, input)
    self.totals.samples = self.totals.samples + #input
    return input
  end, { totals = { samples = 0 } }))
  local stateful = model(layer(function(self, input)
    local output
    output, self.state = self.lstm(input:unsqueeze(1), self.state)
    return output
  end, { lstm = nn.LSTM(4, 2) }))
  assert_differs(counter(ddp.sum), x, "buffer 2.usage differs")
  assert_differs(tally, x, "field 2.totals.samples differs on rank 0: it is 4, not 7")
  assert(check(counter(dist.sum), x))
  assert(check(stateful, x))
  assert(tally[3].totals.samples == 0 and stateful[3].state == nil)

  -- Global batches.
  local split = dist.split(x)
  local by_rank = layer(function(self, input)
    return dist.per_rank(self.inner, input)
  end, { inner = nn.Linear(4, 2) })
  local plain = nn.DDP(model(nn.BatchNorm1d(4), nn.Dropout(0.5), nn.LazyLinear(2)))
  for _, module in ipairs({ plain, good, counter(ddp.sum), tally, stateful, model(by_rank) }) do
    assert(check(module, split))
  end
  assert(check(nn.GRU(3, 2):double():to(dist.device()), dist.split(x:expand(2, 7, 3), 2)))
  by_rank.inner = nn.BatchNorm1d(4)
  assert_differs(model(by_rank), split, "the output of 2.inner (BatchNorm1d) differs")
  assert_differs(
    counter(function(choices)
      return data.share(choices):sum(1)
    end),
    split,
    "buffer 2.usage differs"
  )
  assert(dist.sum(7) == 7, "the latest batch is still the global one")
end

local function check_gradients(ddp, on)
  local dist, nn, gradcheck = ddp.dist, ddp.nn, ddp.testing.gradcheck
  local whole = require("spec.support.whole_batch")
  local function scale(weight_slope, reduce)
    local Scale = ddp.autograd.Function("Scale", {
      forward = function(context, x, weight)
        context:save_for_backward(x, weight)
        return x * weight + dist.sum(x, 1)
      end,
      backward = function(context, grad)
        local x, weight = context:saved_tensors()
        return grad * weight + reduce(grad, 1), weight_slope * (grad * x):sum(1)
      end,
    })
    local module = nn.Module:extend("Scale")()
    module.weight = nn.Parameter(whole.draw(2, { 2 }))
    function module:forward(x)
      return Scale(x, self.weight)
    end
    return module
  end
  local right, wrong_weight, wrong_input = scale(1, dist.sum), scale(2, dist.sum), scale(1, ddp.sum)
  local layers = nn.Sequential(nn.LazyLinear(2), nn.SyncBatchNorm(2), nn.MinibatchStdDev()):to(dist.device(), "float64")

  local x = whole.draw(1, { 7, 2 })
  local function assert_checks(input)
    input = input:clone():requires_grad_()
    assert(gradcheck(right, { input }) and gradcheck(layers, { input }, { second_order = true }))
    on.assert_raises(function()
      gradcheck(wrong_weight, { input:detach() })
    end, "the gradient for parameter weight at {1}")
    return input
  end
  for _, input in ipairs({ x, whole.share(x) }) do
    input = assert_checks(input)
    if dist.world_size() > 1 then
      on.assert_raises(function()
        gradcheck(wrong_input, { input })
      end, "the gradient for input 1 at {1, 1} on rank ")
    end
  end
  assert_checks(whole.share(x, true))
  assert_checks(dist.split(x))
  assert(gradcheck(function(module, input)
    return module(dist.split(input))
  end, { nn.DDP(layers), x:clone():requires_grad_() }))

  if dist.rank() == 0 then
    assert(gradcheck(nn.Linear(2, 2):to(dist.device(), "float64"), { x }))
    on.assert_raises(function()
      gradcheck(nn.Linear(2, 2), { x })
    end, "parameter weight is float32")
  end
end

describe("check_distributed", function()
  it("passes layers that use the whole batch, and finds where others first differ", function()
    ranks.run(2, check_layers)
  end)
end)

describe("gradcheck", function()
  for count = 1, 2 do
    it(("covers parameters, collectives and split tensors on %d rank(s)"):format(count), function()
      ranks.run(count, check_gradients, { timeout = 240 })
    end)
  end
end)
