local ranks = require("spec.support.ranks")

local function job(ddp, check)
  local dist = ddp.dist
  local model = ddp.nn.DDP(ddp.nn.Linear(1, 1):to(dist.device()))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.1 })
  local function loader_with(options)
    options.batch_size, options.device = 1, dist.device()
    return ddp.data.Loader(ddp.data.TensorDataset(ddp.ones(12, 1)), options)
  end
  local function train(loader)
    for x in loader:batches() do
      model(x):sum():backward()
      optimizer:step()
    end
  end
  local function peeked_at(loader)
    if dist.rank() == 0 then
      loader:batches()()
    end
    return loader
  end
  local function assert_stops(loader, text)
    local before = model.weight:clone()
    local succeeded, message = pcall(train, loader)
    assert(not succeeded and message:find(text, 1, true), message)
    check.assert_close(model.weight, before, 0)
  end

  assert_stops(peeked_at(loader_with({ shuffle = true })), "rank 0  shuffled for epoch 2 with seed 0")
  assert_stops(loader_with({ shuffle = true, seed = dist.rank() }), "rank 1  shuffled for epoch 1 with seed 1")

  local function skipping(skipped)
    local loader, steps, problems = loader_with({}), 0, {}
    while #problems < 2 and loader.epochs_done < 3 do
      for x in loader:batches() do
        steps = steps + 1
        local is_skipped = dist.rank() == 1 and steps == skipped
        local succeeded, problem = pcall(function()
          assert(not is_skipped)
          model(x):sum():backward()
          optimizer:step()
        end)
        problems[#problems + 1] = not (succeeded or is_skipped) and problem or nil
        if #problems == 2 then
          return problems
        end
      end
    end
  end
  for _, skipped in ipairs({ 2, 6 }) do
    for _, problem in ipairs(skipping(skipped)) do
      assert(problem:find("order_ranks_spec.lua:%d+: step: the ranks are at different batches.*model:join"), problem)
    end
    model:join(function()
      local next_batch = loader_with({}):batches()
      model((dist.rank() == 1 and next_batch() or true) and next_batch()):sum():backward()
      optimizer:step()
    end)
  end

  -- Without shuffling the epoch is of no account, and ranks may take different numbers of micro-batches.
  train(peeked_at(loader_with({})))
  local loader = loader_with({ shuffle = true })
  local next_batch = loader:batches()
  for _ = 1, 5 do
    model:no_sync(function()
      for _ = 0, dist.rank() do
        local x = next_batch()
        if not x then
          next_batch = loader:batches()
          x = next_batch()
        end
        model(x):sum():backward()
      end
    end)
    optimizer:step()
  end
  assert(loader.epochs_done == dist.rank())
end

describe("a loader on ranks", function()
  it(
    "stops a step on batches that the ranks have shuffled differently or that one has skipped, and no other",
    function()
      ranks.run(2, job)
    end
  )
end)
