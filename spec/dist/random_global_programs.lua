--- Draws a training program from a seed. It takes global batches, and is written as for one process.
local ddp = require("ddp")
local tablex = require("pl.tablex")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local programs = {}

local STEPS, WIDTH, CODES, EPOCHS = 3, 4, 3, 2
local LEVELS = { false, "optimizer", "gradients", "parameters" }
local float64 = { dtype = "float64" }

--- Each maps (batch, STEPS, WIDTH) to the same shape, with the members of a Stage.
local STAGES = {
  linear = function(stage, x)
    return stage.linear(x):tanh()
  end,
  layer_norm = function(stage, x)
    return stage.layer_norm(x)
  end,
  batch_norm = function(stage, x)
    return stage.batch_norm(x:transpose(2, 3)):transpose(2, 3)
  end,
  statistics = function(stage, x)
    return (x - stage.linear(x):mean(1)) / (x:var({ dim = { 1, 2 } }) + x:abs():amax() + 1):sqrt()
  end,
  dropout = function(_, x)
    return F.dropout(x, 0.25) + 0.01
  end,
  diffusion = function(_, x)
    local levels = ddp.linspace(0.1, 0.9, 5, float64)[ddp.randint(1, 5, { #x })]:view(-1, 1, 1)
    return x * levels + ddp.randn_like(x) * (1 - levels)
  end,
  time_major = function(stage, x)
    local output = stage.lstm(x:transpose(1, 2))
    return stage.linear(output:reshape(-1, WIDTH)):view(STEPS, #x, WIDTH):transpose(1, 2)
  end,
  attention = function(_, x)
    return x + F.scaled_dot_product_attention(x, x:sin(), x:cos(), { is_causal = true, dropout_p = 0.1 })
  end,
  two_views = function(stage, x)
    local views = stage.linear(ddp.cat({ x, x + ddp.rand_like(x) })):tanh():chunk(2)
    return views[1] * views[2] + x
  end,
  contrast = function(_, x)
    local z = x:flatten(2)
    return x * (1 + z:matmul(z:t()):tanh():mean(2)):view(-1, 1, 1)
  end,
  mixup = function(_, x)
    return x:lerp(x[ddp.randperm(#x)], math.random())
  end,
  expert = function(stage, x)
    local tokens = x:reshape(-1, WIDTH):clone()
    local is_routed = tokens[{ {}, 1 }]:gt(0.05)
    is_routed = is_routed:logical_and(is_routed:cumsum(1):le(5))
    tokens[is_routed] = stage.linear(tokens[is_routed])
    return tokens:view_as(x)
  end,
  codebook = function(stage, x)
    local flat = x:detach():reshape(-1, WIDTH)
    local choices = F.one_hot(flat:matmul(stage.codebook:t()):argmax(2), CODES):type_as(x)
    stage.codebook:lerp_(choices:t():matmul(flat) / (choices:sum(1):unsqueeze(2) + 1), 0.2)
    return x + choices:matmul(stage.codebook):view_as(x)
  end,
  recomputed = function(stage, x)
    return ddp.autograd.recompute(function(input)
      return F.dropout(stage.linear(input - input:mean()), 0.2):sin() + input
    end, x)
  end,
  first_batch = function(stage, x)
    stage.centre = stage.centre or nn.Parameter(x:detach():mean({ 1, 2 }) / 2)
    return x - stage.centre
  end,
  hook = function(_, x)
    local y = x * 1.5
    if y.requires_grad then
      y:register_hook(function(grad)
        return grad:clamp(-0.02, 0.02)
      end)
    end
    return y
  end,
}

local LOSSES = {
  mean = function(logits, labels)
    return F.cross_entropy(logits:flatten(1, 2), labels:flatten(), { label_smoothing = 0.1 })
  end,
  sum = function(logits, labels)
    return F.cross_entropy(logits:transpose(2, 3), labels, { reduction = "sum" }) / 10
  end,
  weighted = function(logits, labels)
    local options = { weight = ddp.tensor({ 1, 0.5, 2 }, float64), ignore_index = 1 }
    return F.cross_entropy(logits:transpose(2, 3), labels, options)
  end,
  masked = function(logits, labels)
    local mask = labels:gt(1)
    return (logits:pow(2):sum(3) * mask):sum() / mask:sum()
  end,
  root = function(logits, labels)
    return F.mse_loss(logits, F.one_hot(labels, 3):type_as(logits)):sqrt()
  end,
}

local function one_of(choices)
  return choices[math.random(#choices)]
end

local function name_in(choices)
  local names = tablex.keys(choices)
  table.sort(names)
  return one_of(names)
end

function programs.draw(seed)
  math.randomseed(seed)
  local program = {
    seed = seed,
    stages = {},
    loss = name_in(LOSSES),
    samples = math.random(1, 11),
    batch_size = math.random(3, 8),
    micro_batch_size = one_of({ 8, 8, 3 }),
    has_penalty = math.random() < 0.3,
    is_wrapped = math.random() < 0.8,
    clips = math.random() < 0.3,
    optimizer = one_of({ "SGD", "AdamW" }),
    shard = LEVELS[seed % #LEVELS + 1],
  }
  for stage = 1, math.random(1, 5) do
    program.stages[stage] = name_in(STAGES)
  end
  return program
end

function programs.describe(program)
  return table.concat(program.stages, " ") .. ", " .. program.loss .. (program.has_penalty and " and a penalty" or "")
end

--- Only the similarities of all pairs of samples need a gather.
function programs.gathers(program)
  local forwards = 0
  for first = 1, program.samples, program.batch_size do
    forwards = forwards
      + math.ceil(math.min(program.batch_size, program.samples - first + 1) / program.micro_batch_size)
  end
  return EPOCHS * forwards * (tablex.count_map(program.stages).contrast or 0)
end

local Stage = nn.Module:extend("Stage")

function Stage:init(kind)
  self.kind, self.linear = kind, nn.Linear(WIDTH, WIDTH)
  self.layer_norm = kind == "layer_norm" and nn.LayerNorm(WIDTH, 0.1) or nil
  self.batch_norm = kind == "batch_norm" and nn.BatchNorm1d(WIDTH, 0.1) or nil
  self.lstm = kind == "time_major" and nn.LSTM(WIDTH, WIDTH) or nil
  self.codebook = kind == "codebook" and nn.Buffer(ddp.randn(CODES, WIDTH)) or nil
end

function Stage:forward(x)
  return STAGES[self.kind](self, x)
end

--- Returns the losses, and the state at the end.
function programs.run(program)
  ddp.manual_seed(program.seed)
  local all_labels = ddp.randint(1, 3, { program.samples, STEPS })
  all_labels[{ {}, 1 }] = 2 -- So that no batch is ignored whole.
  local dataset = data.TensorDataset(ddp.randn(program.samples, STEPS, WIDTH, float64), all_labels)
  local loader = data.Loader(dataset, { global_batch_size = program.batch_size, shuffle = true })
  local model = nn.Sequential(nn.Linear(WIDTH, WIDTH))
  for _, kind in ipairs(program.stages) do
    model:append(Stage(kind))
  end
  model = model:append(nn.Linear(WIDTH, 3)):double()
  model = program.is_wrapped and nn.DDP(model, { shard = program.shard }) or model
  local scale = nn.Parameter(ddp.tensor(1, float64))
  -- A large eps keeps Adam from magnifying rounding errors in gradients that are really zero.
  local settings = program.optimizer == "SGD" and { lr = 0.05, momentum = 0.9 } or { lr = 0.05, eps = 1e-2 }
  local optimizer = optim[program.optimizer]({ { params = model:parameters() }, { params = { scale } } }, settings)

  local losses = {}
  local function backward(x, labels)
    x = x:clone():requires_grad_(program.has_penalty)
    local logits = model(x) * scale
    local loss = LOSSES[program.loss](logits, labels)
    if program.has_penalty then
      loss = loss + ddp.autograd.grad(logits:sum(), x, { create_graph = true }):pow(2):mean()
    end
    loss:backward()
    table.insert(losses, loss:item())
  end
  for _ = 1, EPOCHS do
    for x, labels in loader:batches() do
      optimizer:zero_grad()
      local parts, label_parts = x:split(program.micro_batch_size), labels:split(program.micro_batch_size)
      for position, part in ipairs(parts) do
        if program.is_wrapped and position < #parts then
          model:no_sync(backward, part, label_parts[position])
        else
          backward(part, label_parts[position])
        end
      end
      if program.clips then
        nn.utils.clip_grad_norm_(model:parameters(), 0.5)
      end
      optimizer:step()
    end
  end
  local values = { scale:view(1) }
  for _, tensor in tablex.sort(model:state_dict()) do
    table.insert(values, tensor:double():flatten())
  end
  return losses, ddp.cat(values)
end

return programs
