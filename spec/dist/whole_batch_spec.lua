local ranks = require("spec.support.ranks")

local function compare_with_one_process(ddp, on)
  local whole = require("spec.support.whole_batch")
  local dist, nn = ddp.dist, ddp.nn
  local x = whole.draw(1, { 7, 3, 2 })

  for _, name in ipairs({ "sum", "mean", "var" }) do
    for _, options in ipairs({ { keepdim = false }, { dim = 1 }, { dim = { 1, 3 }, keepdim = true }, { dim = -1 } }) do
      options.correction = name == "var" and options.dim == 1 and 0 or nil
      whole.assert_agrees(function(share)
        return dist[name](share, options)
      end, function(all)
        return all[name](all, options)
      end, x)
    end
  end
  whole.assert_agrees(dist.cat, ddp.clone, x)
  whole.assert_agrees(function(share)
    return ddp.cat(dist.all_gather(share:transpose(2, 3))):transpose(2, 3)
  end, ddp.clone, x)
  on.assert_close(dist.var(whole.share(x + 1e7)), x:var(), 1e-8)
  on.assert_close(dist.sum(whole.share(x:gt(0), true)), x:gt(0):sum(), 0)

  local function solo(layer)
    return function(all)
      return dist.solo(layer, all)
    end
  end
  local spread = nn.MinibatchStdDev()
  whole.assert_agrees(spread, solo(spread), x, true)
  on.assert_close(dist.solo(spread, x)[{ 1, 4, 1 }], (x:var({ dim = 1, correction = 0 }) + 1e-8):sqrt():mean(), 1e-12)

  local function batch_norm(class)
    local layer = class(3):double():to(dist.device())
    ddp.no_grad(function()
      layer.weight:copy_(whole.draw(4, { 3 }))
      layer.bias:copy_(whole.draw(5, { 3 }))
    end)
    return layer
  end
  whole.assert_agrees(batch_norm(nn.SyncBatchNorm), batch_norm(nn.BatchNorm1d), x + 100, true)
  local shared, single = batch_norm(nn.SyncBatchNorm), batch_norm(nn.BatchNorm1d)
  local calls = dist.stats().collectives
  shared(whole.share(x, true):clone():requires_grad_()):sin():sum():backward()
  assert(dist.stats().collectives - calls == (dist.world_size() > 1 and 2 or 0))
  single(x):sin():sum():backward()
  on.assert_close(
    { dist.all_reduce(shared.weight.grad), dist.all_reduce(shared.bias.grad) },
    { single.weight.grad, single.bias.grad },
    1e-10
  )
  on.assert_close(shared:state_dict(), single:state_dict(), 1e-10)

  local total = whole.draw(6, { 5, 2 })
  local own = (total * (dist.rank() + 1)):requires_grad_()
  local size, part = dist.world_size(), dist.reduce_scatter(own)
  on.assert_close(dist.cat(part), total * size * (size + 1) / 2, 1e-10)
  on.assert_close(ddp.autograd.grad((part * part):sum(), own), total * size * (size + 1), 1e-10)

  local mean = dist.mean(own)
  on.assert_close(ddp.autograd.grad(mean * 3, mean), 3)
  local succeeded, problem = pcall(ddp.autograd.grad, mean * 3, own)
  assert(succeeded == (size == 1) and (succeeded or problem:find("once for each rank")), problem)
end

describe("collectives and layers on unequal and empty shares", function()
  for count = 1, 4 do
    it(("equal one process, with two derivatives, on %d ranks"):format(count), function()
      ranks.run(count, compare_with_one_process)
    end)
  end

  it("do so over messages too", function()
    ranks.run(3, compare_with_one_process, { env = { DDP_SHARED_MEMORY = "0" } })
  end)

  it("give the values worked out on paper", function()
    ranks.run(2, function(ddp, on)
      local dist, nn = ddp.dist, ddp.nn
      local function column(values)
        return ddp.tensor(values, { device = dist.device() }):view(-1, 1)
      end
      local layer = nn.SyncBatchNorm(1):to(dist.device())
      on.assert_close(layer(column(on.pick({}, { 1, 3 }))), on.pick({}, { { -0.999995 }, { 0.999995 } }), 1e-6)
      on.assert_close(layer(column({})), {})
      on.assert_close({ layer.running_mean, layer.running_var, layer.num_batches_tracked }, { { 0.2 }, { 1.1 }, 1 })

      for _, norm in ipairs({ nn.ActNorm(1), nn.ActNorm() }) do
        norm:to(dist.device())(column({}))
        norm(column(on.pick({ 0, 2 }, { 4, 6 })))
        local calls = dist.stats().collectives
        on.assert_close(norm(column({ 8 })), { { 2.236068 } })
        on.assert_close(
          { norm.shift, norm.scale, dist.stats().collectives },
          { { -3 }, { 1 / math.sqrt(5) }, calls },
          1e-6
        )
      end

      local tokens = column(on.pick({ 4 }, { 1, 1, 1 }))
      on.assert_close(dist.mean(tokens), 1.75)
      local labels = ddp.ones_like(tokens):long():view(-1)
      on.assert_close(nn.functional.nll_loss(-tokens, labels, { reduction = "global_mean" }), 1.75)

      local scalar = ddp.tensor(on.pick(1, 3), { device = dist.device() })
      on.assert_close(
        { dist.cat(scalar), dist.mean(scalar), dist.var(scalar), dist.all_gather(scalar) },
        { { 1, 3 }, 2, 2, { 1, 3 } }
      )

      -- Only rank 0's input requires a gradient, but both losses depend on it.
      local x = scalar:clone():requires_grad_(dist.rank() == 0)
      for _, collective in ipairs({ dist.sum, dist.cat, dist.all_reduce, dist.broadcast }) do
        x.grad = nil
        collective(x * 1):mul(on.pick(2, 5)):sum():backward()
        on.assert_close(x.grad or false, on.pick(7, false))
      end
    end)
  end)

  for count = 1, 8 do
    it(("find one right answer in five on %d ranks"):format(count), function()
      ranks.run(count, function(ddp, on)
        local samples = ddp.data.TensorDataset(ddp.tensor({ 1, 0, 0, 0, 0 }))
        for is_right in ddp.data.Loader(samples, { global_batch_size = 5, device = ddp.dist.device() }):batches() do
          on.assert_close(ddp.dist.mean(is_right), 0.2)
        end
      end)
    end)
  end
end)

describe("SyncBatchNorm.convert", function()
  it("replaces each batch norm, and keeps its tensors and mode", function()
    local nn = require("ddp").nn
    local norm = nn.BatchNorm2d(2, { eps = 0.5, momentum = false }):eval()
    local model = nn.Sequential(nn.ReLU(), norm)
    model.more = { inner = { norm } }
    assert.equal(model, nn.SyncBatchNorm.convert(model))
    local layer = model[2]
    assert.same({ "SyncBatchNorm", 0.5, false, false }, { layer.class_name, layer.eps, layer.momentum, layer.training })
    assert.is_true(rawequal(layer, model.more.inner[1]))
    assert.same({ norm.weight.id, norm.running_var.id }, { layer.weight.id, layer.running_var.id })
    assert.equal(3, #layer:buffers())
  end)
end)
