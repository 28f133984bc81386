-- Whole scripts on a loader with global_batch_size, written as for one process.
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.support")

local function compare_with_one_process(ddp, on_ranks, folder)
  local dist, data, nn, optim = ddp.dist, ddp.data, ddp.nn, ddp.optim
  local F, float64 = nn.functional, { dtype = "float64" }
  local one_process = require("spec.support.one_process")
  local program, rank = one_process.add, dist.rank()

  --- Batches of 5, 5 and 1: uneven shares, and empty ones.
  local function new_loader()
    local labels = ddp.tensor({ 1, 1, 2, 3, 3, 2, 2, 2, 1, 3, 3 }, { dtype = "int64" })
    return data.Loader(data.TensorDataset(ddp.randn(11, 4, float64), labels), { global_batch_size = 5 })
  end
  local function new_model(...)
    return nn.DDP(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), ...):append(nn.Linear(4, 3)):double())
  end
  --- One epoch. `step` calls backward, or returns the loss.
  local function train(model, step, parameters)
    local optimizer, losses = optim.SGD(parameters or model:parameters(), { lr = 0.1 }), {}
    for x, y in new_loader():batches() do
      optimizer:zero_grad()
      local loss = step(x, y)
      if loss then
        loss:backward()
        table.insert(losses, loss:item())
      end
      optimizer:step()
    end
    return model:state_dict(), losses
  end
  local function classify(model, options)
    return train(model, function(x, y)
      return F.cross_entropy(model(x), y, options or {})
    end)
  end

  program("a summed loss", function()
    return classify(new_model(), { reduction = "sum" })
  end)
  program("a masked loss, and a mean of one's own", function()
    local model = new_model()
    return train(model, function(x, y)
      local losses, mask = F.cross_entropy(model(x), y, { reduction = "none" }), y:gt(1)
      return (losses * mask):sum() / mask:sum() + model(x):pow(2):mean()
    end)
  end)
  program("gradients that are read, changed and clipped after no_sync", function()
    local model, seen = new_model(), {}
    local state = train(model, function(x, y)
      for scale = 1, 2 do
        local loss = F.cross_entropy(model(x * scale), y)
        model:no_sync(loss.backward, loss)
        table.insert(seen, model[1].weight.grad:clamp_(-0.1, 0.1):clone())
      end
      table.insert(seen, model:no_sync(nn.utils.clip_grad_norm_, model:parameters(), 0.1))
    end)
    return state, seen
  end)
  program("a gradient that no_sync left, from a checkpoint", function()
    local model, path = new_model(), folder .. "/unreduced" .. (dist.world_size() == 1 and rank or "")
    local loss = model((new_loader():batches()())):square():sum()
    model:no_sync(loss.backward, loss)
    ddp.checkpoint.save(path, { model = model })
    model = new_model()
    ddp.checkpoint.load(path, { model = model })
    return model[1].weight.grad
  end)
  program("a hook that reads a finished gradient", function()
    local model, seen = new_model(), {}
    model[1].weight:register_hook(function()
      table.insert(seen, model[3].weight.grad:clone())
    end)
    return classify(model), seen
  end)
  program("a sparse gradient that is read, and a step, inside no_sync", function()
    local model = nn.DDP(nn.Sequential(nn.Embedding(3, 4, { sparse = true }), nn.Linear(4, 3)):double())
    return model:no_sync(train, model, function(_, y)
      F.cross_entropy(model(y), y):backward()
      return model[2].bias:sum() * model[1].weight.grad:to_dense():norm()
    end)
  end)
  program("a data set whose labels a wrapped model gives", function()
    local model, rows, seen = new_model(), ddp.randn(11, 4, float64), {}
    local labelled = {}
    function labelled.size()
      return 11
    end
    function labelled.get(_, index)
      return ddp.no_grad(model, rows[index]) -- It has as many features as the batch has rows.
    end
    for labels in data.Loader(labelled, { global_batch_size = 4 }):batches() do
      table.insert(seen, labels:tolist())
    end
    return seen
  end)
  program("data sets that keep state", function()
    local generator, count, seen = ddp.Generator():manual_seed(1), 0, {}
    local function size()
      return 7
    end
    local function draw()
      return ddp.randn({ 2 }, { generator = generator })
    end
    local function next_number()
      count = count + 1 + 0 * rank -- The ranks doubt a data set that reaches the rank.
      return count
    end
    local counting = { size = size, get = next_number, is_samplewise = false }
    for _, dataset in ipairs({ { size = size, get = draw }, counting, data.Subset(counting, { 7, 1, 2, 5 }) }) do
      for x in data.Loader(dataset, { global_batch_size = 3 }):batches() do
        table.insert(seen, x:tolist())
      end
    end
    return seen
  end)
  program("class weights and ignored labels", function()
    return classify(new_model(), { weight = ddp.tensor({ 1, 5, 0.2 }, float64), ignore_index = 1 })
  end)
  program("plain batch norm and dropout", function()
    return classify(new_model(nn.BatchNorm1d(4), nn.Dropout(0.3)))
  end)
  program("a validation split", function()
    ddp.manual_seed(42)
    local order, seen = ddp.randperm(12), {}
    local training = data.TensorDataset(order[{ { 1, 9 } }])
    for x in data.Loader(training, { global_batch_size = 4, shuffle = true }):batches() do
      table.insert(seen, x:tolist())
    end
    return seen, order[{ { 10, 12 } }]
  end)
  program("a vocabulary and metrics, in the order of pairs", function()
    local ids, count, means = {}, 0, {}
    for word in pairs({ the = true, a = true, rank = true, reads = true, its = true, share = true }) do
      count = count + 1
      ids[word] = count
    end
    local x = new_loader():batches()()
    for name, value in pairs({ low = x:min(), high = x:max(), rows = x:sum(2), size = #x, first = x[1] }) do
      means[name] = dist.mean(value)
    end
    on_ranks.assert_close(ids, { a = 1, its = 2, rank = 3, reads = 4, share = 5, the = 6 }, 0)
    return means
  end)
  program("noise in the loop and in a data set, whose whole numbers meet a fraction", function()
    ddp.manual_seed(1, { shared = true })
    local dataset = {}
    function dataset.size()
      return 4
    end
    function dataset.get(_, index)
      return math.random(), ({ 1, 2, 3.5, 4 })[index]
    end
    local noise, values = data.Loader(dataset, { global_batch_size = 4 }):batches()()
    return noise, ddp.randn_like(noise), values, values.dtype
  end)
  program("a buffer that counts the batch's codes", function()
    local counter = nn.Module:extend("Counter")()
    counter.usage, counter.gain = nn.Buffer(ddp.zeros(3)), nn.Parameter(ddp.ones(1))
    function counter:forward(codes)
      self.usage:add_(F.one_hot(codes, 3):sum(1))
      return codes * self.gain
    end
    local codes = data.TensorDataset(ddp.tensor({ 1, 1, 2, 3, 3, 3 }, { dtype = "int64" }))
    nn.DDP(counter)(data.Loader(codes, { global_batch_size = 6 }):batches()()):sum():backward()
    on_ranks.assert_close(counter.usage, { 2, 1, 3 }, 0)
    return counter.usage
  end)
  program("a loss's own parameter", function()
    local model, temperature = new_model(), nn.Parameter(ddp.tensor(2, float64))
    return temperature,
      train(model, function(x, y)
        return F.cross_entropy(model(x) / temperature, y)
      end, { temperature, unpack(model:parameters()) })
  end)
  program("gradients that are clamped, asked for, and given noise", function()
    local model, slopes = new_model(), {}
    local function clamp(grad)
      return grad:clamp(-0.05, 0.05)
    end
    model[1].weight:register_hook(clamp)
    return slopes,
      train(model, function(x, y)
        local logits = model(x)
        logits:register_hook(clamp)
        local loss = F.cross_entropy(logits, y)
        table.insert(slopes, (ddp.autograd.grad(loss, model[3].weight, { retain_graph = true })))
        local whole = F.cross_entropy(logits, y, { reduction = "global_mean" }) + ddp.dist.mean(logits)
        table.insert(slopes, (ddp.autograd.grad(whole, model[3].weight, { retain_graph = true })))
        loss:backward()
        for _, parameter in ipairs(model:parameters()) do
          parameter.grad:add_(ddp.randn_like(parameter), 0.01)
        end
      end)
  end)
  program("an average and a counter in fields, saved by one process", function()
    local Tracker = nn.Module:extend("Tracker")
    function Tracker:init()
      self.average, self.seen = 0, 0
    end
    function Tracker:forward(x)
      self.average, self.seen = self.average * 0.9 + x:mean() * 0.1, self.seen + #x
      return x
    end
    local first, second = Tracker(), Tracker()
    local model = new_model(first)
    classify(model)
    -- The run on all ranks loads what rank 0 saved in its run alone.
    if dist.world_size() == 1 then
      ddp.checkpoint.save(folder .. "/" .. rank, { model = model })
    end
    model = new_model(second)
    ddp.checkpoint.load(folder .. "/" .. (dist.world_size() == 1 and rank or 0), { model = model })
    ddp.manual_seed(6) -- Solo work has streams of its own, which a checkpoint leaves alone.
    classify(model)
    assert(first.seen == 11 and second.seen == 22)
    return second.average
  end)

  program("micro-batches under no_sync", function()
    local model = new_model(nn.BatchNorm1d(4))
    return train(model, function(x, y)
      local labels = y:split(3)
      model:no_sync(function()
        for position, part in ipairs(x:split(3)) do
          (F.cross_entropy(model(part), labels[position]) * #part / #x):backward()
        end
      end)
    end)
  end)
  program("join", function()
    local model = new_model(nn.BatchNorm1d(4))
    return model:join(classify, model)
  end)
  program("custom methods, hooks and a reset of a hidden state", function()
    local Recurrent, seen = nn.Module:extend("Recurrent"), {}
    function Recurrent:init()
      self.cell = nn.GRU(4, 3)
    end
    function Recurrent:advance(x)
      local output, state = self.cell(x:unsqueeze(1), self.state)
      self.state = state:detach()
      return output[1]
    end
    function Recurrent:reset_state()
      self.state = nil
    end
    local model = nn.DDP(Recurrent():double())
    model:register_forward_hook(function(_, _, output)
      table.insert(seen, output:std():item())
      return output - output:mean()
    end)
    model:register_reset_hook(function()
      table.insert(seen, 1)
    end)
    return seen,
      train(model, function(x, y)
        if #x < 5 then
          model:reset_state()
          model.cell:reset_parameters()
        end
        return F.cross_entropy(model:advance(x), y)
      end)
  end)
  program("autocast", function()
    local model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
    model = nn.DDP(model, { autocast = "bfloat16" })
    local x, y = new_loader():batches()()
    local hidden = ddp.autocast("bfloat16", model[1], x:float())
    local loss = F.cross_entropy(model(x:float()), y, { reduction = "sum" })
    loss:backward()
    return loss, model[4].weight.grad, model[2].running_var, hidden.dtype, hidden:mean(1)
  end, { tolerance = 2e-2 })

  one_process.compare()
end

local function give_bad_input(ddp, on_ranks)
  local dist, data, nn = ddp.dist, ddp.data, ddp.nn
  local function first_batch(values)
    return (data.Loader(data.TensorDataset(values), { global_batch_size = 4 }):batches()())
  end
  local x = first_batch(ddp.ones(6, 2))
  on_ranks.assert_raises(function()
    if dist.rank() == 0 then
      x:tolist()
    end
    x:mean()
  end, "tolist", "global_batches_spec.lua", "data.share")

  for _, values in ipairs({ ddp.ones(6, 2) * dist.rank(), ddp.ones(6 + dist.rank(), 2) }) do
    on_ranks.assert_raises(function()
      for _ in data.Loader(data.TensorDataset(values), { global_batch_size = 4 }):batches() do
        error("it gave a batch")
      end
    end, "data sets differ", "dist.from_share")
  end

  local unsynced = nn.DDP(nn.Linear(2, 2))
  unsynced:no_sync(function()
    unsynced(x):sum():backward()
  end)
  on_ranks.assert_raises(function()
    dist.solo(function()
      return unsynced.bias.grad
    end)
  end, "bias is only this rank's part", "global_batches_spec.lua")

  local groups = { dist.new_group({ 0, 1 }), dist.new_group({ 2 }) }
  local model = nn.DDP(nn.Linear(2, 2), { group = groups[dist.rank() == 2 and 2 or 1] })
  on_ranks.assert_raises(function()
    model(x)
  end, "wrapped on a group", "data.share")
end

describe("scripts with global batches", function()
  for _, count in ipairs(support.device == "cpu" and { 2, 4 } or { 2 }) do
    it(("equal one process on %d ranks"):format(count), function()
      process.with_folder({}, function(folder)
        ranks.run(count, compare_with_one_process, { values = { folder } })
      end)
    end)
  end

  it("raise on all ranks for a read on one, for data sets that differ, and for a model on another group", function()
    ranks.run(3, give_bad_input)
  end)
end)
