--- Draws a training program from a seed, and runs it either as one rank or as one process on all ranks' samples.
---
--- A program is plain data that says what each rank does. The one process does the same to each rank's rows of the
--- whole batch, under dist.solo, where the collectives see that whole batch.
local ddp = require("ddp")
local system = require("system")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist

local programs = {}

local WIDTH = 3
local LEVELS = { false, "optimizer", "gradients", "parameters" }
local LOCAL_STAGES = { "linear", "branch", "optional", "tied", "recomputed", "late", "embedding" }
local COLLECTIVE_STAGES = { "centre", "spread", "sync_norm", "gathered" }

local function chance(probability)
  return math.random() < probability
end

local function one_of(choices)
  return choices[math.random(#choices)]
end

local function draw_micro_batch(program, active, stages)
  local micro = { method = one_of({ "forward", "other_head", "inner" }), parts = {}, penalty = chance(0.2) }
  for position, rank in ipairs(active) do
    local part = { rank = rank, rows = math.random(0, 3), takes = {}, delay = chance(0.15) and math.random() / 500 }
    for stage = 1, stages do
      part.takes[stage] = chance(0.5)
    end
    -- Without collectives in its layers, a rank may leave out a micro-batch under no_sync altogether.
    part.skips = not program.has_collectives and chance(0.3)
    if program.shard == "parameters" and position > 1 then -- All ranks must use the same ones.
      part.takes, part.skips = micro.parts[1].takes, micro.parts[1].skips
    end
    table.insert(micro.parts, part)
  end
  return micro
end

function programs.draw(seed, ranks)
  math.randomseed(seed)
  local program = {
    seed = seed,
    ranks = ranks,
    has_collectives = chance(0.6),
    is_uneven = chance(0.35),
    bucket_cap_mb = one_of({ 1e-6, 1e-4, 25 }),
    optimizer = one_of({ "SGD", "AdamW" }),
    stages = {},
    steps = {},
    last_step = {},
  }
  program.shard = not program.is_uneven and LEVELS[seed % #LEVELS + 1]
  for stage = 1, math.random(1, 5) do
    program.stages[stage] = one_of(program.has_collectives and chance(0.5) and COLLECTIVE_STAGES or LOCAL_STAGES)
  end
  local step_count = math.random(2, 4)
  for rank = 0, ranks - 1 do
    program.last_step[rank] = program.is_uneven and math.random(0, step_count) or step_count
  end
  program.last_step[math.random(0, ranks - 1)] = step_count
  for number = 1, step_count do
    local step, active = { frozen = {}, clips = chance(0.25), quiet = {}, loud = {} }, {}
    for rank = 0, ranks - 1 do
      active[#active + 1] = program.last_step[rank] >= number and rank or nil
    end
    for stage = 1, #program.stages do
      step.frozen[stage] = chance(0.2)
    end
    for _ = 1, one_of({ 0, 0, 1, 2 }) do
      table.insert(step.quiet, draw_micro_batch(program, active, #program.stages))
    end
    for _ = 1, #step.quiet > 0 and math.random(0, 1) or one_of({ 1, 1, 2 }) do
      table.insert(step.loud, draw_micro_batch(program, active, #program.stages))
    end
    step.active = #active
    program.steps[number] = step
  end
  return program
end

--- Applies `fn(rows, part)` to each part's rows, and joins the results.
local function by_part(x, parts, fn)
  local results, first = {}, 1
  for position, part in ipairs(parts) do
    results[position], first = fn(x:narrow(1, first, part.rows), part), first + part.rows
  end
  return ddp.cat(results)
end

--- Divides a sum over the whole batch by its rows, of which there may be none.
local function whole_mean(x)
  return dist.sum(x, 1) / math.max(dist.sum(x:size(1)), 1)
end

local Stage = nn.Module:extend("Stage")

function Stage:init(kind, number, shared)
  self.kind, self.number = kind, number
  self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
  if kind == "tied" then
    self.first.weight = shared
  elseif kind == "sync_norm" then
    self.norm = nn.SyncBatchNorm(WIDTH, { eps = 0.1 })
  elseif kind == "embedding" then
    self.table = nn.Embedding(6, WIDTH, { sparse = true })
  end
end

function Stage:forward(x, parts)
  local kind = self.kind
  if kind == "branch" or kind == "optional" then
    return by_part(x, parts, function(rows, part)
      return part.takes[self.number] and self.first(rows) or kind == "branch" and self.second(rows) or rows
    end):tanh()
  elseif kind == "embedding" then
    return by_part(x, parts, function(rows, part)
      return part.takes[self.number] and rows * self.table(ddp.arange(part.rows, { device = x.device }) + part.rank % 3)
        or rows
    end)
  elseif kind == "recomputed" then
    return ddp.autograd.recompute(function(input)
      return self.second(self.first(input):sin())
    end, x)
  elseif kind == "late" and self.gain then
    return x * self.gain
  elseif kind == "centre" then
    return x - whole_mean(self.first(x))
  elseif kind == "spread" then
    return x / (whole_mean(x * x) + 1):sqrt()
  elseif kind == "sync_norm" then
    return self.norm(x):sin()
  elseif kind == "gathered" then
    return x + dist.cat(x):cos():sum(1) / 10
  end
  return self.first(x):tanh()
end

local Net = nn.Module:extend("Net")

function Net:init(stages)
  self.entry, self.stages = nn.Linear(WIDTH, WIDTH), nn.ModuleList()
  for number, kind in ipairs(stages) do
    self.stages:append(Stage(kind, number, self.entry.weight))
  end
  self.head, self.spare = nn.Linear(WIDTH, 2), nn.Linear(WIDTH, 1)
end

function Net:encode(x, parts)
  x = self.entry(x)
  for _, stage in ipairs(self.stages) do
    x = stage(x, parts)
  end
  return x
end

function Net:forward(x, parts)
  return self.head(self:encode(x, parts))
end

function Net:other_head(x, parts)
  return self.spare(self:encode(x, parts))
end

local function backward(model, micro, parts, scale, phase)
  local inputs = {}
  for position, part in ipairs(parts) do
    local count = ddp.arange(part.rows * WIDTH, { dtype = "float64", device = dist.device() })
    inputs[position] = (count * 1.7 + part.rank * 5 + phase):sin():view(part.rows, WIDTH)
    if part.delay and dist.world_size() > 1 then
      system.sleep(part.delay)
    end
  end
  local x = ddp.cat(inputs):requires_grad_(micro.penalty)
  local y = micro.method == "inner" and model.module(x, parts) or model[micro.method](model, x, parts)
  local loss = ((y - 0.3) ^ 2):sum()
  if micro.penalty then
    loss = loss + (ddp.autograd.grad(y:sum(), x, { create_graph = true }) ^ 2):sum()
  end
  loss = loss * (scale / 8)
  loss:backward()
end

local function run_step(model, optimizer, step, number, rank)
  local function run_all(micro_batches, may_skip)
    for position, micro in ipairs(micro_batches) do
      local parts = {}
      for _, part in ipairs(micro.parts) do
        parts[#parts + 1] = (not rank or part.rank == rank) and not (may_skip and part.skips) and part or nil
      end
      if #parts > 0 then
        backward(model, micro, parts, rank and step.active or 1, number + position / 7)
      end
    end
  end
  for position, stage in ipairs(model.stages) do
    stage:requires_grad_(not step.frozen[position])
  end
  optimizer:zero_grad()
  model:no_sync(function()
    run_all(step.quiet, true)
  end)
  run_all(step.loud, false)
  if step.clips then
    nn.utils.clip_grad_norm_(model:parameters(), 0.5)
  end
  optimizer:step()
end

--- Returns the state dict at the end. With `rank` it plays that rank; without, all of them.
function programs.run(program, rank)
  ddp.manual_seed(program.seed, { shared = not rank }) -- One process has rank 0's stream.
  local options = { bucket_cap_mb = program.bucket_cap_mb, shard = program.shard }
  local model = nn.DDP(Net(program.stages):to(dist.device(), "float64"), options)
  -- A large eps keeps Adam from magnifying rounding errors in gradients that are really zero.
  local settings = program.optimizer == "SGD" and { momentum = 0.9 } or { eps = 1e-2 }
  settings.lr, settings.weight_decay = 0.05, 0.1
  local optimizer = optim[program.optimizer](model:parameters(), settings)
  for _, stage in ipairs(model.stages) do
    if stage.kind == "late" then
      stage.gain = nn.Parameter(ddp.rand(WIDTH, { dtype = "float64", device = dist.device() }) + 0.5)
    end
  end
  local function train()
    for number = 1, rank and program.last_step[rank] or #program.steps do
      run_step(model, optimizer, program.steps[number], number, rank)
    end
  end
  if program.is_uneven then
    -- A join sends every model that all ranks still have. Mostly spare it those of earlier programs.
    if rank and program.seed % 8 ~= 0 then
      collectgarbage()
    end
    model:join(train)
    model:join(train) -- A second round shows whether the optimiser's state came along.
  else
    train()
  end
  local state = model:state_dict()
  for name, tensor in pairs(program.shard == "parameters" and state or {}) do
    state[name] = tensor:flatten():clone():view(tensor.shape) -- The whole, for one rank to compare.
  end
  return state
end

return programs
