local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

--- Each case is the level that saved, the pass after which it did, and the level that loads, with levels from 1 to 4.
--- The job of 3 ranks first makes the files.
local function resume_cases(ddp, on, folder, cases)
  local run, dist, lfs = require("spec.checkpoint.sharded_run"), ddp.dist, require("lfs")
  local many, unbroken = dist.world_size() > 1, {}
  local expected = dist.solo(function()
    return run.train(run.build(false, 1), 1)
  end)
  -- Only rank 0 sees the files.
  lfs.mkdir(folder .. dist.rank())
  assert(lfs.chdir(folder .. dist.rank()))
  for saved, level in ipairs(dist.world_size() == 3 and run.LEVELS or {}) do
    local state = run.build(level, 1)
    unbroken[saved] = run.train(state, 1, function(pass)
      if pass == 2 or pass == 3 or pass == 5 then
        ddp.checkpoint.save(saved .. "-" .. pass, state, { frozen = pass ~= 3 })
      end
    end)
  end
  for case, saved, pass, loaded in cases:gmatch("((%d)%-(%d)>(%d))") do
    local state = run.build(run.LEVELS[tonumber(loaded)], 2)
    state.best = ddp.checkpoint.load(saved .. "-" .. pass, state).best
    local weight = state.model.left.weight
    assert((weight.split_dim ~= nil) == (many and loaded == "4"), case)
    assert(pass == "5" or (weight.grad.split_dim ~= nil) == (many and loaded >= "3"), case)
    assert((state.optimizer:state_of(weight).exp_avg.split_dim ~= nil) == (many and loaded >= "2"), case)
    local outcome = { [case] = run.train(state, pass + 1) }
    on.assert_close(outcome, { [case] = expected }, 1e-10)
    if saved == loaded and unbroken[1] then
      on.assert_close(outcome, { [case] = unbroken[tonumber(saved)] }, 0)
    end
  end
  local other = run.build("parameters", 1)
  other.model.base.weight.data:add_(1e-9)
  on.assert_raises(function()
    ddp.checkpoint.load("2-3", other)
  end, "model.base.weight has other values")
  assert(dist.rank() == 0 or not require("pl.dir").getfiles(".")[1])
end

local function keep_to_shares(ddp, on, folder)
  local nn, dist, checkpoint = ddp.nn, ddp.dist, ddp.checkpoint
  local function kilobytes(field)
    return tonumber(require("pl.utils").readfile("/proc/self/status"):match(field .. ":%s*(%d+)"))
  end
  --- How far resident memory rises while `action` runs, in MiB.
  local function rise(action, ...)
    collectgarbage()
    assert(require("pl.utils").writefile("/proc/self/clear_refs", "5"))
    local before = kilobytes("VmRSS")
    action(...)
    return (kilobytes("VmHWM") - before) / 1024
  end
  local function build()
    local model = nn.DDP(nn.Linear(2 ^ 11, 2 ^ 13, { device = "meta" }), { shard = "parameters" }):to_empty("cpu")
    return { model = model, optimizer = ddp.optim.SGD(model:parameters(), { lr = 1, momentum = 0.5 }) }
  end
  -- The weight, its gradient and its momentum have 64 MiB each, and a rank has a quarter. No forward gathers one.
  local state = build()
  for _, parameter in ipairs(state.model:parameters()) do
    parameter.data:fill_(3)
    parameter.grad = ddp.ones_like(parameter)
  end
  state.optimizer:step()
  state.own = ddp.full({ 2 ^ 22 }, dist.rank())
  ddp.zeros(1):requires_grad_():sum():backward()
  local rises = { rise(checkpoint.save, folder .. "run", state) }
  rises[2] = rise(ddp.save, folder .. "weights", state.model:state_dict())
  local new = build()
  new.own = ddp.zeros(2 ^ 22)
  rises[3] = rise(checkpoint.load, folder .. "run", new) - 2 * 16
  assert(not require("pl.utils").readfile("/proc/self/maps"):find(folder .. "run", 1, true))
  assert(math.max(unpack(rises)) < 28, table.concat(rises, " "))
  local weight = new.model.weight
  local momentum = new.optimizer:state_dict().state[1].momentum_buffer
  on.assert_close({ weight:detach():sum(), weight.grad:sum(), momentum:sum() }, { 2 ^ 25, 2 ^ 24, 2 ^ 24 })
  assert(new.own:eq(dist.rank()):all():item())
  assert(ddp.load(folder .. "weights", { mmap = true }).weight[2 ^ 13]:eq(2):all():item())

  -- Saving leaves alone the streams of ranks that were seeded differently.
  state = { model = nn.DDP(nn.Linear(3, 5), { shard = "parameters" }), own = ddp.full({ 2 }, dist.rank()) }
  ddp.manual_seed(dist.rank())
  local draw = ddp.rand(1):item()
  ddp.manual_seed(dist.rank())
  checkpoint.save(folder .. "seeded", state)
  assert(ddp.rand(1):item() == draw)
  on.assert_raises(function()
    dist.solo(checkpoint.load, folder .. "seeded", { model = state.model }, { drop_rank_state = true })
  end, "model.weight is sharded")
  on.assert_raises(function()
    local _ = dist.rank() == 0 and ddp.save(folder .. "alone", state.model:state_dict()) or dist.barrier()
  end, "what is sharded is a collective")
end

describe("a checkpoint of a sharded run", function()
  it("resumes at every level and on any number of ranks, also within an accumulation", function()
    process.with_folder({}, function(folder)
      ranks.run(3, resume_cases, { values = { folder .. "/", "2-5>2 3-3>3 3-5>3 4-2>4 4-5>4 1-5>4 4-3>1 2-5>3" } })
      ranks.run(2, resume_cases, { values = { folder .. "/", "1-5>2 2-5>1 3-5>4 4-5>3 1-3>3 2-2>4" } })
      ranks.run(nil, resume_cases, { values = { folder .. "/", "3-5>1 4-3>4" } })
    end)
  end)

  it("is saved and loaded in little more memory than a rank's share", function()
    process.with_folder({}, function(folder)
      ranks.run(4, keep_to_shares, { device = "cpu", values = { folder .. "/" } })
    end)
  end)
end)
