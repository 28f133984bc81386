--- A small training run that has every kind of state. The version 1 fixture was saved from it, so it must not change.
local ddp = require("ddp")

local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local run = { SAMPLES = 22 }

local Memory = nn.Module:extend("Memory")

function Memory:init()
  self.cells = nn.LSTM(4, 4, { batch_first = true })
  self.calls, self.warm_up, self.recent = 0, 0.5, { sizes = {} }
  self.total = nn.Buffer(ddp.zeros(4), "none")
end

function Memory:forward(x)
  if self.hidden and self.hidden[1]:size(2) ~= x:size(1) then
    self.hidden = nil
  end
  local output, state = self.cells(x:unsqueeze(2), self.hidden)
  self.hidden = { state[1]:detach(), state[2]:detach() }
  self.total:add_(x:detach():sum(1))
  self.calls = self.calls + 1 + dist.rank()
  table.insert(self.recent.sizes, x:size(1))
  local gain = (self.warm_up or 1) + (self.calls + #self.recent.sizes) / 100
  self.warm_up = nil
  return output:squeeze(2) * gain + self.total / 100
end

local Net = nn.Module:extend("Net")

function Net:init(dropout)
  self.first = nn.LazyLinear(4)
  self.norm = nn.BatchNorm1d(4)
  self.memory = Memory()
  self.drop = nn.Dropout(dropout)
  self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)
  self.right.weight = self.left.weight
  self.extras = {}
end

function Net:forward(x)
  if not self.initialized then
    self.centre = nn.Parameter(dist.mean(x:detach(), 1))
    self.spread = nn.Buffer(dist.var(x:detach(), 1) + 1)
    self.extras.gain = nn.Parameter(ddp.ones_like(self.centre))
    self.head = nn.Linear(4, 2):to(x)
    self.initialized = true
  end
  x = self.norm(self.first((x - self.centre) / self.spread * self.extras.gain))
  return self.head(self.right(self.left(self.drop(self.memory(x))):tanh()))
end

--- An object of the user's own.
local function meter()
  return {
    sum = 0,
    state_dict = function(self)
      return { sum = self.sum }
    end,
    load_state_dict = function(self, state)
      self.sum = state.sum
    end,
  }
end

--- Options: seed, dtype, device, dropout, batch_size, and before_wrapping, a function of the state.
function run.build(options)
  local dtype, device = options.dtype or "float32", options.device or dist.device()
  ddp.manual_seed(options.seed)
  math.randomseed(options.seed + dist.rank())
  local ids = ddp.arange(run.SAMPLES, { device = "cpu" })
  local inputs = ddp.arange(run.SAMPLES * 3, { device = "cpu" }):to(dtype):sin():view(-1, 3)
  local state = { model = Net(options.dropout or 0.3):to(device, dtype), meter = meter(), step = 0, seen = {} }
  state.loader = data.Loader(data.TensorDataset(inputs, inputs:narrow(2, 1, 2):argmax(2), ids), {
    batch_size = options.batch_size,
    global_batch_size = not options.batch_size and 8 or nil,
    shuffle = true,
    seed = options.seed,
    device = device,
  })
  state.optimizer = optim.AdamW(state.model:parameters(), { lr = 0.02 })
  state.scheduler = optim.lr_scheduler.CosineAnnealingLR(state.optimizer, { T_max = 9 })
  if options.before_wrapping then
    options.before_wrapping(state)
  end
  state.model = nn.DDP(state.model)
  return state
end

function run.resume(path, state, ...)
  local values, about = ddp.checkpoint.load(path, state, ...)
  state.step, state.seen = values.step, values.seen
  return values, about
end

--- Trains up to a step. Every fourth only accumulates. `pause` is called after each, and between epochs.
function run.train(state, last_step, pause)
  while state.step < last_step do
    for x, labels, ids in state.loader:batches() do
      state.step = state.step + 1
      if state.step % 4 ~= 0 then
        state.optimizer:zero_grad()
      end
      local function backward()
        local loss = F.cross_entropy(state.model(x * (1 + math.random())), labels, { reduction = "global_mean" })
        loss:backward()
        state.meter.sum = state.meter.sum + loss:item()
      end
      if state.step % 4 == 3 then
        state.model:no_sync(backward)
      else
        backward()
        state.optimizer:step()
        state.scheduler:step()
      end
      state.seen[state.step] = dist.cat(ids):tolist()
      if pause then
        pause(tostring(state.step))
      end
      if state.step == last_step then
        return state
      end
    end
    if pause then
      pause("epoch" .. state.loader.epochs_done)
    end
  end
  return state
end

--- All that the run has come to, as tensors by name.
function run.outcome(state)
  local outcome, memory = state.model:state_dict(), state.model.memory
  for position, entry in pairs(state.optimizer:state_dict().state) do
    outcome["exp_avg_sq " .. position] = entry.exp_avg_sq
  end
  local numbers = { state.meter.sum, state.optimizer.param_groups[1].lr, memory.calls, math.random() }
  for _, ids in ipairs(state.seen) do
    table.move(ids, 1, #ids, #numbers + 1, numbers)
  end
  outcome.numbers, outcome.cell, outcome.draws = ddp.tensor(numbers, "float64"), memory.hidden[2], ddp.rand(3)
  return outcome
end

function run.assert_outcome(state, path, tolerance)
  local outcome, expected = run.outcome(state), ddp.load(path)
  for _, names in ipairs({ outcome, expected }) do
    for name in pairs(names) do
      local actual, wanted = assert(outcome[name], name):cpu(), assert(expected[name], name):cpu()
      if not actual:equal(wanted) then
        assert(tolerance, name .. " differs")
        -- A bias before a norm has no gradient, so its moments hold only rounding.
        local options = { zero = 1e-15 }
        require("spec.support.tensors").assert_close({ [name] = actual }, { [name] = wanted }, tolerance, options)
      end
    end
  end
end

return run
