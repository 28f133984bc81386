local ranks = require("spec.support.ranks")
local support = require("spec.support")

local function compare_levels(_, on_ranks, names)
  require("spec.dist.sharded_programs")(on_ranks.assert_close, names)
end

local function check_layout_and_memory(ddp)
  local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
  local device, depth = dist.device(), 24
  local width = device == "cpu" and 128 or 64
  local layer_bytes = width * width * 4
  local function allocated()
    ddp.empty_cache()
    return ddp.memory_stats(device).allocated_bytes
  end
  local function build(options)
    local model = nn.Sequential()
    for _ = 1, depth do
      model:append(nn.Linear(width, width, options))
    end
    return model
  end
  local x = ddp.data.share(ddp.ones(4, width))

  -- What each level holds after a step, in units of the model.
  for level, share in pairs({ optimizer = 2 + 2 / 4, gradients = 1 + 3 / 4, parameters = 4 / 4 }) do
    local model = nn.DDP(build(), { shard = level })
    local optimizer, weight = optim.AdamW(model:parameters()), model[1].weight
    model(x):sum():backward()
    optimizer:step()
    local held = allocated() / (depth * layer_bytes)
    assert(held > share and held < share + 0.1, ("%s holds %.2f models"):format(level, held))
    assert(optimizer:state_of(weight).exp_avg.split_dim == 1)
    assert(weight.grad.split_dim == (level ~= "optimizer" and 1 or nil))
    assert(weight.split_dim == (level == "parameters" and 1 or nil))
    if level == "gradients" then
      local calls = dist.stats().collectives
      model:no_sync(function()
        model(x):sum():backward()
      end)
      assert(dist.stats().collectives == calls)
    end
    model:to("meta")
    optimizer.states = {}
  end

  -- The graph keeps no whole, whether it was given the parameter, a view of it, or a 16-bit copy of either.
  local model = nn.DDP(build(), { shard = "parameters" })
  for _, precision in ipairs({ false, "bfloat16" }) do
    local before = allocated()
    local output = ddp.autocast(precision, function()
      local hidden = x:clone():requires_grad_()
      for _, layer in ipairs(model) do
        hidden = layer(hidden):matmul(layer.weight:t())
      end
      return hidden
    end)
    assert(allocated() - before < 4 * layer_bytes)
    output:sum():backward()
    model:zero_grad()
  end

  -- Where it saves time, the layer that followed the last time is fetched ahead, and then not again.
  local function layers_gathered_by(layer)
    local before = dist.stats().bytes
    ddp.no_grad(layer, x)
    dist.barrier()
    return math.floor((dist.stats().bytes - before) / layer_bytes)
  end
  if device ~= "cpu" then
    local optimizer = optim.SGD(model:parameters(), 0.1)
    optimizer:step()
    ddp.no_grad(model, x)
    optimizer:step()
    assert(layers_gathered_by(model[1]) == 2 and layers_gathered_by(model[2]) == 1)
  end
end

local function train_under_limit(ddp, on_ranks, path)
  local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
  local device, depth = dist.device(), 24
  local width = device == "cpu" and 129 or 65 -- The least that is mapped; the emulator is slow.
  local function build(options)
    ddp.manual_seed(1)
    local model = nn.Sequential()
    for _ = 1, depth do
      model:append(nn.Linear(width, width, options))
    end
    return model
  end
  local function train(model)
    local optimizer, losses = optim.SGD(model:parameters(), 0.1), {}
    for step = 1, 2 do
      optimizer:zero_grad()
      local loss = (model(dist.split(ddp.eye(5, width))) - 1):pow(2):mean()
      loss:backward()
      optimizer:step()
      losses[step] = loss:item()
    end
    return losses
  end
  if dist.rank() == 0 then
    ddp.save(path, build():state_dict())
  end
  local expected = dist.solo(train, build())
  dist.barrier()
  ddp.empty_cache()
  ddp.set_memory_limit(math.floor(0.85 * depth * width * width * 4), device) -- Less than the weights alone.
  on_ranks.assert_raises(build, "out of memory")

  local starts = {
    function(model)
      model:to_empty(device):reset_parameters()
    end,
    function(model)
      model:load_state_dict(ddp.load(path, { mmap = true }), { assign = true })
      model:to(device)
    end,
  }
  local function start_and_train(start)
    local model = nn.DDP(build({ device = "meta" }), { shard = "parameters" })
    ddp.manual_seed(1)
    start(model)
    return train(model)
  end
  for _, start in ipairs(starts) do
    on_ranks.assert_close(start_and_train(start), expected, 1e-5)
    ddp.empty_cache()
  end
  local mapped = build({ device = "meta" })
  mapped:load_state_dict(ddp.load(path, { mmap = true }), { assign = true })
  on_ranks.assert_close(train(nn.DDP(mapped, { shard = "parameters" }):to(device)), expected, 1e-5)

  for level, advice in pairs({ optimizer = '"gradients"', gradients = '"parameters"', parameters = "more ranks" }) do
    nn.DDP(nn.Linear(2, 2), { shard = level })
    on_ranks.assert_raises(build, "out of memory", advice)
  end
  nn.DDP(nn.Linear(2, 2))
  on_ranks.assert_raises(build, "out of memory", 'shard = "optimizer"')
end

local function misuse(ddp, on_ranks)
  local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
  local assert_raises, x = on_ranks.assert_raises, ddp.ones(2, 3)
  local function wrap(level)
    return nn.DDP(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), { shard = level })
  end
  assert_raises(function()
    wrap(true)
  end, "shard must be", '"optimizer", "gradients" or "parameters"')
  assert_raises(function()
    wrap(on_ranks.pick("optimizer", "gradients"))
  end, "rank 1 has another shard than rank 0")
  assert_raises(function()
    local layer = nn.Linear(3, 3)
    layer.transposed = nn.Parameter(layer.weight:t())
    nn.DDP(layer, { shard = "parameters" })
  end, "weight and transposed are two parameters on the same memory")
  assert_raises(function()
    nn.Parameter(wrap("parameters")[1].weight:t())
  end, "would not be tied")
  local alone = dist.new_group({ 0 })
  if dist.rank() == 0 then
    assert_raises(function()
      nn.DDP(nn.Linear(3, 3), { shard = "optimizer", group = alone })
    end, "smaller group")
  end

  -- Also once both are gathered already, and between a model and its copy.
  local model = wrap("parameters")
  local copy = ddp.deepcopy(model)
  for _, other in ipairs({ model[2], copy[1] }) do
    model(x):sum():backward()
    local line = debug.getinfo(1, "l").currentline
    local _, problem = pcall(function()
      if dist.rank() == 0 then
        x = model[1](x)
      else
        x = other(x)
      end
    end)
    for _, text in ipairs({ "use of 0.weight", "lua:" .. line + 3, "lua:" .. line + 5, "the same parameters" }) do
      assert(problem:find(text, 1, true), problem)
    end
  end
  local first, second = model[1](x:clone():requires_grad_()), model[2](x:clone():requires_grad_())
  assert_raises(function()
    on_ranks.pick(first, second):sum():backward()
  end, "ranks disagree", "use of 0.weight", "use of 1.weight")

  assert_raises(function()
    dist.solo(function()
      model(x)
    end)
  end, "0.weight is sharded", "dist.solo")
  nn.init.constant_(model[2].bias, dist.rank())
  assert_raises(function()
    model(x):sum():backward()
  end, "the ranks changed 1.bias differently", "sync_parameters")
  model:sync_parameters()
  assert_raises(function()
    on_ranks.pick(nn.init.ones_, dist.barrier)(on_ranks.pick(model[1].bias, nil))
  end, "change of 0.bias", "barrier")
  nn.init.constant_(copy[2].bias, dist.rank())
  assert_raises(function()
    copy(x)
  end, "the ranks changed 1.bias", "rows of each rank's version")
  local loss, view = model(x):sum(), model[2].weight:detach():t()
  nn.init.ones_(model[2].weight)
  assert_raises(function()
    loss:backward()
  end, "linear needs its input 1.weight", "changed in place")
  assert_raises(function()
    view:sum()
  end, "this view of 1.weight is a copy")
  assert_raises(function()
    model[1].weight:t():mul_(2)
  end, "inside ddp.no_grad")

  for _, level in ipairs({ "optimizer", "gradients", "parameters" }) do
    model = wrap(level)
    local optimizer = optim.SGD(model:parameters(), 0.1)
    model(x):sum():backward()
    assert_raises(function()
      model:join(print)
    end, "join", "sharded")
    assert_raises(function()
      model:no_sync(function()
        optimizer:step()
      end)
    end, "cannot be stepped inside no_sync")
    assert_raises(function()
      dist.solo(function()
        optimizer:step()
      end)
    end, "cannot be stepped inside dist.solo")
    model[1].weight.grad:mul_(dist.rank())
    assert_raises(function()
      optimizer:step()
    end, "the gradient of 0.weight was changed after backward")
  end

  model = wrap("parameters")
  ddp.profile(nil, function()
    model(x):sum():backward()
  end)
end

--- Each case returns two tensors that share memory in one process, with the values 1 to 6.
local function part_shared_memory(ddp, on_ranks, path)
  local nn, dist = ddp.nn, ddp.dist
  local function values()
    return ddp.arange(6):float():view(3, 2)
  end
  local function shard_of(data, requires_grad)
    local module = nn.Module()
    module.weight = nn.Parameter(data, requires_grad ~= false)
    return nn.DDP(module, { shard = "parameters" }).weight, module
  end
  local function before_wrapping(data, requires_grad)
    return shard_of(data, requires_grad), data
  end
  local function assigned(leaf, data)
    leaf.data = data
    return leaf, data
  end
  local function row()
    return ddp.stack({ -values(), values() })[2]
  end
  local function mapped()
    return ddp.load(path, { mmap = true }).weight
  end
  ddp.save(path, { weight = values() })
  local cases = {}
  for _, make in ipairs({ values, row, mapped }) do
    for _, requires_grad in ipairs({ true, false }) do
      cases[#cases + 1] = function()
        return before_wrapping(make(), requires_grad)
      end
      cases[#cases + 1] = function()
        return assigned(shard_of(values() * 0, requires_grad), make())
      end
    end
    cases[#cases + 1] = function()
      local data = make()
      return shard_of(data, false), (shard_of(data, false))
    end
  end
  local function shard()
    return shard_of(values()):detach()
  end
  local function view_of_shard()
    return shard_of(values():view(6)):detach():view(3, 2)
  end
  local function split()
    return dist.split(values())
  end
  for _, make in ipairs({ shard, view_of_shard, split }) do
    cases[#cases + 1] = function()
      return assigned(nn.Parameter(values() * 0), make())
    end
    cases[#cases + 1] = make ~= shard and function()
      return assigned(shard_of(values() * 0), make())
    end or nil
  end
  cases[#cases + 1] = function()
    local batch = split()
    return nn.Parameter(batch), batch
  end
  cases[#cases + 1] = function()
    local leaf, grad = nn.Parameter(values()), shard()
    leaf.grad = grad
    return leaf.grad, grad
  end
  cases[#cases + 1] = function()
    local weight, module = shard_of(values())
    local earlier = weight:detach()
    nn.DDP(module)
    return weight, earlier
  end
  cases[#cases + 1] = function()
    local weight = shard_of(values(), true)
    local grad = values()
    weight.grad = grad
    nn.utils.clip_grad_norm_({ (shard_of(values())) }, 1) -- It scatters all that is unreduced.
    assert(weight.grad.split_dim)
    return weight.grad, grad
  end
  for _, case in ipairs(cases) do
    for changed = 1, 2 do
      local pair = { case() }
      on_ranks.assert_close({ pair[1]:tolist(), pair[2]:tolist() }, { values():tolist(), values():tolist() }, 0)
      ddp.no_grad(pair[changed].mul_, pair[changed], 2)
      on_ranks.assert_close(pair[changed]:tolist(), values() * 2, 0)
      on_ranks.assert_raises(function()
        pair[3 - changed]:sum()
      end, "mul_", "in place", "clone")
    end
  end

  -- The rest of a storage is free, and a parameter that has missed a change can be given data again.
  local flat = ddp.stack({ values(), values(), values() })
  local first, second = shard_of(flat[1]), shard_of(flat[2])
  local rows = { flat[1], flat[2], flat[3] }
  nn.init.zeros_(first)
  rows[3]:mul_(3)
  on_ranks.assert_close({ second:tolist(), rows[2], rows[3] }, { values(), values(), values() * 3 }, 0)
  on_ranks.assert_raises(function()
    flat:sum()
  end, "shared memory with a parameter or its gradient until nn.DDP sharded that")
  second.data = rows[2]:mul_(2)
  on_ranks.assert_close(second:tolist(), values() * 2, 0)

  -- An average that takes the weight's place for a while.
  local weight, average = shard_of(values()), values()
  for _ = 1, 2 do
    local kept = weight.data
    weight.data = average:mul_(2)
    on_ranks.assert_close(weight:tolist(), average, 0)
    weight.data = kept
  end
  on_ranks.assert_close(weight:tolist(), values(), 0)

  -- A gradient in a buffer of the script's misses what backward adds to its shard, but may be filled anew.
  local trained, buffer = shard_of(values(), true), ddp.zeros(2, 3, 2)
  for _ = 1, 2 do
    trained.grad = buffer:fill_(1)[2]
    trained:sum():backward()
    on_ranks.assert_close(trained.grad:tolist(), ddp.full({ 3, 2 }, 2), 0)
    on_ranks.assert_raises(function()
      buffer[{ 2, 1 }]:zero_()
    end, "missed a change in place by backward")
  end
  buffer:zero_()
  on_ranks.assert_raises(function()
    trained:sum():backward()
  end, "missed a change in place by zero_")

  local tiled = ddp.zeros(12)
  shard_of(tiled:narrow(1, 1, 6))
  shard_of(tiled:narrow(1, 7, 6))
  on_ranks.assert_raises(function()
    weight.data = tiled:narrow(1, 4, 6):view(3, 2)
  end, "cannot share the memory of several others")
end

describe("sharding", function()
  local few, on_gpu = { "clipping", "custom_methods" }, { "accumulation", "autocast", "clipping" }
  for size, names in ipairs(support.device == "cpu" and { few, few, few, false } or { { "clipping" }, on_gpu }) do
    it(("equals the unsharded run at each level, on %d ranks"):format(size), function()
      ranks.run(size, compare_levels, { values = { names or nil }, timeout = 240 })
    end)
  end

  it("holds only a rank's share of what the level names, and the graph keeps no whole", function()
    ranks.run(4, check_layout_and_memory)
  end)

  it("starts and trains a model on 4 ranks under a limit that its weights alone exceed", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    ranks.run(4, train_under_limit, { values = { path } })
  end)

  it("loses no change to memory that one process would share", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    ranks.run(2, part_shared_memory, { values = { path } })
  end)

  it("names what the ranks did differently, and what cannot work", function()
    assert.truthy(ranks.run(2, misuse):find("gather of a shard", 1, true))
  end)
end)
