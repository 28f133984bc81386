local ranks = require("spec.support.ranks")

local function check_large_gradients(ddp, on)
  local dist, nn = ddp.dist, ddp.nn
  local rank, size, device = dist.rank(), dist.world_size(), dist.device()

  local function noise(length, of_rank)
    return ddp.arange(1, length):float():mul(of_rank + 1):sin()
  end
  -- Added in rank order and divided once, which every transport must match to the bit.
  local function mean_noise(length)
    local sum = noise(length, 0)
    for other = 1, size - 1 do
      sum = sum + noise(length, other)
    end
    return (sum:double() / size):float()
  end
  local function assert_same(actual, expected)
    assert(actual:eq(expected):all():item())
  end

  -- Just too large to be packed; then last pieces that are small, shared out unevenly, and whole.
  for _, length in ipairs({ 16385, 65536 + 7, 65536 + 2051, 3 * 65536 }) do
    local module = nn.Module()
    module.first, module.last = nn.Parameter(ddp.zeros(length)), nn.Parameter(ddp.zeros(length))
    local model = nn.DDP(module)
    local own, mean = noise(length, rank), mean_noise(length)
    local function backward(hook)
      local inner = model.first * 1
      inner:register_hook(hook or function() end)
      local loss = (inner * own):sum() + (model.last * own):sum()
      loss:backward()
    end

    backward()
    local kept = model.first.grad
    assert_same(kept, mean)
    assert_same(model.last.grad, mean)

    model:zero_grad()
    local succeeded = pcall(backward, function()
      assert(rank ~= 1, "a broken hook")
    end)
    assert(not succeeded)
    assert_same(model.last.grad, own)
    assert_same(kept, mean)

    model:zero_grad()
    backward()
    kept = model.first.grad
    collectgarbage()
    backward()
    for _, grad in ipairs({ kept, model.first.grad, model.last.grad }) do
      on.assert_close_to_largest(grad, mean * 2, 1e-6)
    end
  end

  if os.getenv("DDP_SHARED_MEMORY") == "1" then
    local layer = nn.DDP(nn.Linear(512, 512, false))
    local loss = layer(ddp.full({ 1, 512 }, rank):float()):sum()
    local memory = require("ddp.internal.memory")
    collectgarbage()
    -- There is room for the gradient, but not for a bucket too.
    memory.set_limit(memory.stats(device).allocated_bytes + 1.5 * 2 ^ 20, device)
    loss:backward()
    on.assert_close({ layer.weight.grad:min(), layer.weight.grad:max() }, { (size - 1) / 2, (size - 1) / 2 })
  end
end

describe("gradients with a bucket each", function()
  for _, case in ipairs({ { 2, "1", "shared memory" }, { 3, "1", "shared memory" }, { 3, "0", "messages" } }) do
    it(("become the exact mean, or stay a rank's own, on %d ranks over %s"):format(case[1], case[3]), function()
      ranks.run(case[1], check_large_gradients, { device = "cpu", env = { DDP_SHARED_MEMORY = case[2] } })
    end)
  end
end)
