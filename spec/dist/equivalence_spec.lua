local ranks = require("spec.support.ranks")

--- Every rank trains two copies: a wrapped one on its share, and a plain one on the whole batch.
local function train_both_ways(ddp, on)
  local nn, dist, F = ddp.nn, ddp.dist, ddp.nn.functional
  local device = dist.device()

  local function network(seed, dtype)
    ddp.manual_seed(seed, { shared = true })
    local features = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 8, 3), nn.ReLU())
    local classifier = nn.Sequential(nn.Flatten(), nn.Linear(72, 300), nn.ReLU(), nn.Linear(300, 5))
    return nn.Sequential(features, classifier):to(device, dtype)
  end

  local function share(batch)
    local least, extra = math.floor(batch:size(1) / dist.world_size()), batch:size(1) % dist.world_size()
    local skipped = dist.rank() * least + math.min(dist.rank(), extra)
    return batch:narrow(1, skipped + 1, least + (dist.rank() < extra and 1 or 0))
  end

  local function train(dtype, bucket_cap_mb, make_optimizer, tolerance)
    local whole = network(0, dtype)
    local wrapped = nn.DDP(network(dist.rank(), dtype), { bucket_cap_mb = bucket_cap_mb })
    local whole_optimizer, optimizer = make_optimizer(whole:parameters()), make_optimizer(wrapped:parameters())
    ddp.manual_seed(7, { shared = true })
    for _, size in ipairs({ 12, 12, 7, 1, 12, 5 }) do
      local images = ddp.randn({ size, 1, 12, 12 }, { dtype = dtype, device = device })
      local labels = ddp.randint(1, 5, { size }, { device = device })
      whole_optimizer:zero_grad()
      optimizer:zero_grad()
      local expected = F.cross_entropy(whole(images), labels)
      local loss = F.cross_entropy(wrapped(share(images)), share(labels), { reduction = "global_mean" })
      on.assert_close(loss, expected, tolerance)
      expected:backward()
      loss:backward()
      whole_optimizer:step()
      optimizer:step()
    end
    on.assert_close(wrapped:state_dict(), whole:state_dict(), tolerance)
    for _, parameter in ipairs(wrapped:parameters()) do
      on.assert_replicated(parameter)
    end
    return wrapped:state_dict()
  end

  local function sgd(parameters)
    return ddp.optim.SGD(parameters, { lr = 0.1, momentum = 0.9 })
  end
  local function adamw(parameters)
    return ddp.optim.AdamW(parameters, { lr = 1e-3 })
  end
  train("float64", 25, sgd, 1e-10)
  train("float64", 0.001, adamw, 1e-10)
  on.assert_close(train("float32", 0, sgd, 1e-5), train("float32", 25, sgd, 1e-5), 0)
end

describe("training with short and empty shares, in buckets of any size,", function()
  for count = 1, 3 do
    it(("reaches one process's weights on %d ranks"):format(count), function()
      ranks.run(count, train_both_ways)
    end)
  end

  it("does so over messages too", function()
    ranks.run(3, train_both_ways, { env = { DDP_SHARED_MEMORY = "0" } })
  end)
end)
