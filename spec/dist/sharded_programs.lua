--- Training programs that must give the same at every level of sharding. No size divides by 2, 3 or 4, and some
--- dimensions are shorter than the number of ranks.
---
--- Each is given a `run`, whose `wrap` and `batch` hide the level and the kind of batches, and returns tensors.
local ddp = require("ddp")
local tablex = require("pl.tablex")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local float64 = { dtype = "float64" }

local Run = {}
Run.__index = Run

function Run:wrap(model, options)
  options = options or {}
  options.shard = self.level
  return nn.DDP(model, options)
end

function Run:rows(whole)
  return (self.is_global and dist.split or data.share)(whole)
end

--- Three rows leave the last of four ranks none.
function Run:batch(step, ...)
  local shape = { step == 2 and 3 or 7, ... }
  local count = tablex.reduce("*", shape)
  return self:rows((ddp.arange(count, float64) * 1.3 + step):sin():view(shape))
end

local function loss_of(output)
  return F.mse_loss(output, ddp.full_like(output, 0.3))
end

local function values_of(...)
  local values = {}
  for _, model in ipairs({ ... }) do
    for _, tensor in tablex.sort(model:state_dict()) do
      values[#values + 1] = tensor:flatten():to("cpu", "float64"):clone()
    end
  end
  return ddp.cat(values)
end

local function perceptron()
  return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.LayerNorm(7), nn.Linear(7, 2), nn.Tanh(), nn.Linear(2, 1))
    :double()
end

local function adam(model)
  return optim.AdamW(model:parameters(), { lr = 0.05, eps = 1e-2 })
end

--- Returns the state at the end. `between` runs after each backward.
function Run:train(model, optimizer, between, ...)
  for step = 1, 3 do
    optimizer:zero_grad()
    loss_of(model(self:batch(step, unpack(... and { ... } or { 5 })))):backward()
    if between then
      between(step)
    end
    optimizer:step()
  end
  return values_of(model)
end

local programs = {}

-- ---- Optimisers ----

--- It reads a whole matrix, keeps state of other shapes, and writes through a view.
local Whitened = optim.Optimizer:extend("Whitened", { lr = 0.05 })

function Whitened.init_state(_, parameter)
  return { gram = ddp.eye(parameter:size(1), float64), sum = ddp.zeros_like(parameter) }
end

function Whitened.update(_, parameter, grad, state, group)
  local matrix = state.sum:add_(grad):view(parameter:size(1), -1)
  state.gram:add_(matrix:matmul(matrix:t()))
  parameter:view(parameter:size(1), -1):sub_(ddp.linalg.solve(state.gram, matrix), group.lr)
  parameter[1]:mul_(0.99)
end

function programs.optimizers(run)
  local results = {}
  for _, make in ipairs({
    function(parameters)
      return optim.SGD(parameters, { lr = 0.1, momentum = 0.9, weight_decay = 0.1, skip_nonfinite = true })
    end,
    function(parameters)
      return optim.Adafactor(parameters, { lr = 0.05 })
    end,
    function(parameters)
      return optim.Adagrad(parameters, { lr = 0.05, eps = 1e-2, maximize = true })
    end,
    Whitened,
  }) do
    local model = perceptron()
    local optimizer = make(model:parameters()) -- Before wrapping.
    results[#results + 1] = run:train(run:wrap(model), optimizer)
  end
  local matrices = run:wrap(nn.Sequential(nn.Linear(5, 7, false), nn.Tanh(), nn.Linear(7, 3, false)):double())
  return ddp.cat(results), run:train(matrices, optim.Muon(matrices:parameters(), 0.05))
end

--- It knows parameters by identity, reads one that it has updated, assigns `data`, and changes gradients.
function programs.optimizer_sees_parameters(run)
  local model, rates = run:wrap(perceptron()), {}
  for position, parameter in ipairs(model:parameters()) do
    rates[parameter] = position
  end
  local Layerwise = optim.Optimizer:extend("Layerwise", { lr = 0.02 })
  function Layerwise.update(_, parameter, grad, state, group)
    local change = grad * (group.lr * rates[parameter] * model[1].weight:norm():item())
    if parameter == model[4].weight then
      change = change + (parameter - (state.before or parameter)) * 0.5
      state.before, parameter.data = parameter.data, parameter - change
      parameter.grad = grad * 2
    elseif parameter == model[3].weight then
      parameter:sub_(grad:add_(parameter, 0.1), group.lr)
    else
      parameter:sub_(change)
      parameter.grad = nil
    end
  end
  local values = run:train(model, Layerwise(model:parameters()))
  assert(model[1].weight.grad == nil)
  return values, model[4].weight.grad:flatten():clone(), model[3].weight.grad:flatten():clone()
end

function programs.optimizer_state(run)
  local results = {}
  for _, class in ipairs({ optim.Adam, optim.Adafactor }) do
    local model = perceptron()
    local optimizer = class(model:parameters(), 0.01)
    run:train(nn.DDP(model, { shard = run.level == "optimizer" and "parameters" or false }), optimizer)
    local wrapped = run:wrap(model) -- The state follows to another level.
    run:train(wrapped, optimizer)
    local second = run:wrap(perceptron())
    second:load_state_dict(wrapped:state_dict())
    local resumed = class(second:parameters(), 0.01)
    resumed:load_state_dict(optimizer:state_dict())
    results[#results + 1] = run:train(second, resumed)
    for _, value in tablex.sort(resumed:state_of(second[1].weight)) do
      results[#results + 1] = ddp.is_tensor(value) and value:flatten():cpu():clone() or nil
    end
  end
  return ddp.cat(results)
end

function programs.manual_updates(run)
  local model, norms = run:wrap(perceptron()), {}
  for step = 1, 3 do
    model:zero_grad(step ~= 2)
    loss_of(model(run:batch(step, 5))):backward()
    for _, parameter in ipairs(model:parameters()) do
      parameter.grad = parameter.grad * 0.5
      norms[#norms + 1] = parameter.grad:norm()
      ddp.no_grad(function()
        parameter:sub_(parameter.grad / (1 + norms[#norms]), 0.1):clamp_(-0.4, 0.9)
      end)
    end
  end
  return values_of(model), ddp.stack(norms)
end

function programs.averaged_model(run)
  local model = run:wrap(perceptron())
  local average = optim.swa_utils.AveragedModel(model, { multi_avg_fn = optim.swa_utils.get_ema_multi_avg_fn(0.7) })
  local teacher = ddp.deepcopy(model)
  run:train(model, adam(model), function()
    average:update_parameters(model)
  end)
  local x = run:batch(1, 5)
  return values_of(average, teacher), ddp.no_grad(average, x), ddp.no_grad(teacher, x)
end

-- ---- Gradients ----

function programs.clipping(run)
  local model, norms = run:wrap(perceptron()), {}
  return run:train(model, adam(model), function(step)
    norms[step] = nn.utils.clip_grad_norm_(model:parameters(), 0.1, ({ 2, math.huge, 1.5 })[step])
    nn.utils.clip_grad_value_(model:parameters(), 0.02)
  end),
    ddp.stack(norms)
end

function programs.accumulation(run)
  local model = run:wrap(perceptron())
  local optimizer = adam(model)
  local function backward(step)
    (model(run:batch(step, 5)):sum() / 7):backward()
  end
  for _, quiet in ipairs({ { true, true, false }, { false, false }, { false, true }, { true } }) do
    optimizer:zero_grad(#quiet == 2)
    for step, is_quiet in ipairs(quiet) do
      if is_quiet then
        model:no_sync(backward, step)
      else
        backward(step)
      end
    end
    optimizer:step()
  end
  return values_of(model)
end

function programs.hooks_and_second_order(run)
  local model = run:wrap(perceptron())
  local optimizer, weight = adam(model), model[1].weight
  weight:register_hook(function(grad)
    return grad:clamp(-0.01, 0.01)
  end)
  local x = run:batch(1, 5):requires_grad_()
  local output = model(x)
  local slopes = ddp.autograd.grad(output:sum(), x, { create_graph = true })
  local loss = loss_of(output) + slopes:pow(2):sum() + weight:pow(2):sum()
  local asked = ddp.autograd.grad(loss, model[4].weight, { retain_graph = true })
  loss:backward({ retain_graph = true })
  loss:backward({ create_graph = true })
  optimizer:step()
  optimizer:zero_grad()
  model[4].weight.grad = asked:clone()
  optimizer:step()
  return values_of(model), asked
end

local Sign = ddp.autograd.Function("Sign", {
  forward = function(context, weight)
    context:save_for_backward(weight)
    return weight:sign()
  end,
  backward = function(context, grad)
    return grad * context:saved_tensors():abs():le(0.3)
  end,
})

-- ---- Models ----

local Mixed = nn.Module:extend("Mixed")

function Mixed:init()
  self.embedding, self.lookups = nn.Embedding(11, 5, { padding_idx = 2 }), nn.Embedding(7, 5, { sparse = true })
  self.positions, self.scale = nn.Parameter(ddp.randn(1, 3, 5)), nn.Parameter(ddp.tensor(0.5))
  self.lstm, self.cell = nn.LSTM(5, 5, { batch_first = true }), nn.GRUCell(5, 5)
  self.rnn = nn.RNN(5, 5, { batch_first = true })
  self.attention = nn.MultiheadAttention(5, 1, { batch_first = true })
  self.frozen, self.unused, self.binary = nn.Linear(5, 5):requires_grad_(false), nn.Linear(5, 5), nn.Linear(5, 5)
  self.head = nn.Linear(5, 11)
  self.head.weight = self.embedding.weight
end

function Mixed:encode(ids)
  local x = self.lstm(self.embedding(ids) + self.lookups(ids % 7 + 1) + self.positions)
  x = x + self.rnn(x)
  x = x
    + ddp.autograd.recompute(function(input)
      return (self.attention(input, input, input)):matmul(self.frozen.weight:t())
    end, x)
  self.late = self.late or nn.Linear(5, 5):double()
  return F.linear(self.frozen(self.late(x)), Sign(self.binary.weight)) * self.scale
end

function Mixed:predict(ids)
  local x, state = self:encode(ids), nil
  for position = 1, 3 do
    state = self.cell(x:select(2, position), state)
  end
  return self.head(state) + state:matmul(self.embedding.weight:t())
end

function programs.custom_methods(run)
  local model = run:wrap(Mixed():double())
  local optimizer = adam(model)
  local function ids_of(step)
    return (run:batch(step, 3) * 5 + 6):long()
  end
  for step = 1, 3 do
    optimizer:zero_grad()
    loss_of(model:predict(ids_of(step))):backward()
    optimizer:step()
  end
  assert(model.unused.weight.grad == nil and model.frozen.weight.grad == nil)
  model:eval()
  return values_of(model), ddp.no_grad(model.predict, model, ids_of(4))
end

--- The ranks' sequences end at different numbers of steps.
function programs.packed_sequences(run)
  local model = run:wrap(nn.LSTM(2, 3, { batch_first = true, bidirectional = true }):double())
  local optimizer = adam(model)
  for step = 1, run.is_global and 2 or 1 do -- An empty batch of the rank's own cannot be packed.
    optimizer:zero_grad()
    local lengths = run:rows(ddp.tensor(step == 2 and { 3, 1, 1 } or { 4, 3, 2, 2, 2, 2, 1 }, "int64", "cpu"))
    local _, state = model(nn.utils.rnn.pack_padded_sequence(run:batch(step, 4, 2), lengths, true))
    loss_of(state[1]):backward()
    optimizer:step()
  end
  return values_of(model)
end

local Experts = nn.Module:extend("Experts")

function Experts:init()
  self.weight, self.mixer = nn.Parameter(ddp.randn(3, 2, 2)), nn.Bilinear(2, 2, 3)
end

function Experts:forward(x)
  return x:matmul(self.weight) + self.mixer(x, x:cos()):transpose(2, 4)
end

--- How these products are made depends on whether a rank has no row, one, or more.
function programs.products(run)
  local model = run:wrap(Experts():double())
  return run:train(model, adam(model), nil, 1, 1, 2)
end

function programs.convolutions(run)
  local model = nn.Sequential(nn.Conv2d(2, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.Conv2d(5, 1, 2), nn.Flatten())
  nn.utils.weight_norm(model[1])
  model = run:wrap(model):double()
  return run:train(model, adam(model), nil, 2, 5, 5)
end

function programs.changes_and_resets(run)
  local model = run:wrap(perceptron())
  local optimizer = adam(model)
  model:register_reset_hook(function(module)
    if module == model[4] then
      nn.init.orthogonal_(module.weight)
      nn.init.constant_(module.bias, 0.1 + dist.rank()) -- Rank 0's counts.
    end
  end)
  run:train(model, optimizer)
  model:reset_parameters()
  nn.init.trunc_normal_(model[1].weight, 0, 0.3)
  ddp.no_grad(function()
    model[1].bias:narrow(1, 2, 4):fill_(0.5)
    model[1].weight[3]:zero_()
    model[1].weight[model[1].weight:gt(0.4)] = 0.4
    for position, third in ipairs(model[3].weight:chunk(3)) do
      third:mul_(position)
    end
  end)
  ddp.no_grad(function()
    model[4].bias:add_(dist.rank() + 0.1)
    model[1].weight[dist.rank() + 1] = 0.2
  end)
  ddp.manual_seed(dist.rank())
  nn.init.normal_(model[3].bias)
  ddp.manual_seed(5)
  model:sync_parameters()
  model[6].weight = nn.Parameter(model[6].weight:detach() * 2)
  model[4].weight = nn.Parameter(model[4].weight:detach():flip(1))
  return run:train(model, optimizer)
end

--- In 16 bits, the tolerance is that of their rounding.
function programs.autocast(run)
  local Tied = nn.Module:extend("Tied")
  function Tied:init()
    self.first, self.second = nn.Linear(5, 7), nn.Linear(5, 3):to("bfloat16")
  end
  function Tied:forward(x)
    return self.second(self.first(x:float()):tanh():matmul(self.first.weight:t():t())):float()
  end
  local model = run:wrap(Tied(), { autocast = "bfloat16", gradient_dtype = "bfloat16" })
  return run:train(model, optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.5 }))
end

local TOLERANCES = { autocast = 2e-2 }

--- Compares the named programs, or all, at each level with the unsharded run on the same ranks.
return function(assert_close, names)
  for name, program in tablex.sort(programs) do
    local kinds = name:find("^optimizer") and { false } or { true, false } -- An update sees no batch.
    for _, is_global in ipairs((not names or tablex.find(names, name)) and kinds or {}) do
      local expected
      for _, level in ipairs({ false, "optimizer", "gradients", "parameters" }) do
        ddp.manual_seed(3)
        local succeeded, problem = xpcall(function()
          local results = { program(setmetatable({ level = level, is_global = is_global }, Run)) }
          expected = expected or results
          assert_close(results, expected, TOLERANCES[name] or 1e-10)
        end, debug.traceback)
        assert(
          succeeded,
          ("%s, shard = %s, %s batches: %s"):format(name, level, is_global and "global" or "own", problem)
        )
      end
    end
  end
end
