-- Keeps the engine's threads at work while the main thread computes. scripts/sanitize --threads runs it too.
local ranks = require("spec.support.ranks")

local function overlap(ddp, support)
  local dist, nn = ddp.dist, ddp.nn
  local rank, size, device = dist.rank(), dist.world_size(), dist.device()
  local pair = dist.new_group({ 0, 1 })

  -- Nothing here waits, so only the communication thread can finish these calls.
  for _, length in ipairs({ 3, 5000, 100000 }) do
    local sum, copy = ddp.full({ length }, rank + 1, { device = device }):float(), ddp.ones(length):to(device) * rank
    local handles = { dist.all_reduce(sum, { async = true }) }
    handles[2] = rank < 2 and dist.broadcast(copy, 1, { group = pair, async = true }) or nil
    for _, handle in ipairs(handles) do
      while not handle:is_completed() do
        ddp.ones(length):sum()
        dist.stats()
      end
    end
    assert(sum:eq(size * (size + 1) / 2):all():item() and copy:eq(math.max(rank, 1)):all():item())
  end

  -- One bucket for each layer, and a pause between layers in which it travels.
  local layers = {}
  for position = 1, 4 do
    layers[position] = nn.Linear(64, 64, { bias = false })
  end
  local model = nn.DDP(nn.ModuleList(layers):to(device), { bucket_cap_mb = 0.01 })
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 1 })
  local function step()
    local loss = 0
    for _, layer in ipairs(layers) do
      local term = layer.weight:sum() * (rank + 1)
      term:register_hook(function()
        require("system").sleep(0.003)
      end)
      loss = loss + term
    end
    optimizer:zero_grad()
    loss:backward()
    optimizer:step()
  end
  local expected = layers[4].weight:detach():clone()
  model:join(function()
    for _ = 0, rank + 1 do
      step()
    end
  end)
  -- Two steps with all ranks; then they drop out from rank 0 up, and the mean is that of the rest.
  expected:sub_((1 + size) / 2)
  for first = 1, size do
    expected:sub_((first + size) / 2)
  end
  support.assert_close(layers[4].weight, expected, 1e-5)
end

describe("the communication thread", function()
  for _, case in ipairs({ { 2, "1", "shared memory" }, { 3, "1", "shared memory" }, { 3, "0", "messages" } }) do
    it(("finishes calls and buckets beside the script, on %d ranks over %s"):format(case[1], case[3]), function()
      ranks.run(case[1], overlap, { env = { DDP_SHARED_MEMORY = case[2] } })
    end)
  end
end)

describe("the watching thread", function()
  it("questions ranks that are busy in another group, and ends the job under them", function()
    local result = ranks.start(3, function(ddp)
      local pair, x = ddp.dist.new_group({ 0, 1 }), ddp.ones(5000)
      while ddp.dist.rank() < 2 do
        ddp.dist.all_reduce(x, { group = pair, op = "max", async = true })
      end
      ddp.dist.barrier()
    end, { device = "cpu", flags = { "--timeout", 3 } })
    require("spec.support.process").assert_failed(result, "for ranks 0-1")
  end)
end)
