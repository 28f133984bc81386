local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local function train_through(ddp, _, folder)
  local run = require("spec.checkpoint.run")
  local state = run.build({ seed = 1 })
  ddp.checkpoint.save(folder .. "/0", state)
  run.train(state, 12, function(moment)
    ddp.checkpoint.save(folder .. "/" .. moment, state)
  end)
  ddp.save(folder .. "/outcome" .. ddp.dist.rank(), run.outcome(state))
end

-- An epoch has 3 steps, and steps 3, 7 and 11 leave gradients and statistics that ranks have not exchanged.
local function resume_each(ddp, _, folder)
  local run, outcome = require("spec.checkpoint.run"), folder .. "/outcome" .. ddp.dist.rank()
  local state
  for _, moment in ipairs({ 1, 3, "epoch1", 6, 7 }) do
    state = run.build({ seed = 2 })
    run.resume(folder .. "/" .. moment, state)
    assert(state.model.left.weight.id == state.model.right.weight.id)
    run.assert_outcome(run.train(state, 12), outcome)
  end
  -- Back in time, in a model that has gone on; and again from what that saves.
  run.resume(folder .. "/2", state)
  run.train(state, 12, function(moment)
    if moment == "5" then
      ddp.checkpoint.save(folder .. "/again", state)
    end
  end)
  run.assert_outcome(state, outcome)
  state = run.build({
    seed = 3,
    before_wrapping = function(unwrapped)
      run.resume(folder .. "/again", unwrapped)
    end,
  })
  run.assert_outcome(run.train(state, 12), outcome)
  -- Before the first forward, which draws the lazy layers' weights.
  state = run.build({ seed = 4 })
  run.resume(folder .. "/0", state)
  run.assert_outcome(run.train(state, 12), outcome)
end

local function resume_resized(ddp, support, folder, saved_ranks)
  local run = require("spec.checkpoint.run")
  local function flattened(seen, count)
    local ids = {}
    for _, batch in ipairs(seen) do
      table.move(batch, 1, #batch, #ids + 1, ids)
    end
    assert(#ids >= count)
    return table.concat(ids, " ", 1, count)
  end
  local expected = flattened(ddp.checkpoint.load(folder .. "/12").seen, 3 * run.SAMPLES)
  for _, batch_size in ipairs({ false, 2 }) do
    local state = run.build({ seed = 2, batch_size = batch_size or nil })
    local _, about = run.resume(folder .. "/4", state, { drop_rank_state = true })
    local memory = state.model.memory
    assert(about.ranks == saved_ranks and state.model.initialized)
    assert(memory.hidden[1]:size(2) == 8 and memory.calls == (saved_ranks > 1 and 0 or 4))
    assert(table.concat(about.dropped, " "):find(saved_ranks > 1 and "model.memory.calls" or "^$"))
    support.assert_replicated(ddp.rand(3))
    assert(flattened(run.train(state, 13).seen, 3 * run.SAMPLES) == expected)
  end
  if saved_ranks > 1 then
    support.assert_raises(function()
      ddp.checkpoint.load(folder .. "/3", run.build({ seed = 2 }))
    end, "differed in", "model.memory.calls", "resume on as many ranks")
  end
end

local function resize_state(ddp, on, path)
  local nn, dist, checkpoint = ddp.nn, ddp.dist, ddp.checkpoint
  local Net = nn.Module:extend("Net")
  function Net:init()
    self.cell, self.count, self.average = {}, 0, ddp.zeros(4)
    self.mean, self.first = nn.Buffer(ddp.zeros(1), "mean"), nn.Buffer(ddp.zeros(1), "broadcast")
    self.own, self.usage = nn.Buffer(ddp.zeros(1), "none"), nn.Buffer(ddp.zeros(1))
  end
  function Net:forward(x)
    self.average = self.average * 0.9 + dist.mean(x) * 0.1
    self.cell.hidden = x + (self.cell.hidden or 0)
    self.count = self.count + #x
    for _, buffer in ipairs({ self.mean, self.first, self.own }) do
      buffer:add_(x:mean())
    end
    self.usage:add_(1)
  end
  local function meter(sum)
    return {
      sum = sum,
      state_dict = function(self)
        return { sum = self.sum }
      end,
      load_state_dict = function(self, state)
        self.sum = state.sum
      end,
    }
  end
  local function save(name, rows)
    local model, rank = Net(), dist.rank()
    for _ = 1, 2 do
      model(ddp.full({ rows }, 1 + 2 * rank))
    end
    local metrics = { epoch = 3, seen = 51 - rank, losses = { 1, rank }, nothing = 0 / 0 }
    checkpoint.save(path .. name, { model = model, meter = meter(rank + 7), same = meter(9), metrics = metrics })
  end
  if dist.world_size() == 2 then
    if dist.rank() == 0 then
      dist.solo(save, "one", 4)
    end
    save("two", on.pick(3, 2))
    local model = Net()
    assert(checkpoint.load(path .. "one", { model = model }).metrics.seen == 51)
    on.assert_close({ model.average, model.cell.hidden, model.count }, { ddp.full({ 4 }, 0.19), { 2, 2, 2, 2 }, 8 })
    -- On as many ranks there is nothing to drop.
    assert(
      checkpoint.load(path .. "two", { model = model }, { drop_rank_state = true }).metrics.seen == on.pick(51, 50)
    )
    assert(model.count == on.pick(6, 4))
    return
  end
  local state = { model = Net(), meter = meter(0), same = meter(0) }
  on.assert_raises(function()
    checkpoint.load(path .. "two", state)
  end, "2 ranks that saved it differed in model.own, model.cell, model.count, meter, metrics.losses, metrics.seen;")
  on.assert_raises(function()
    checkpoint.load(path .. "two")
  end, "differed in metrics.losses, metrics.seen;", "drop_rank_state = true")
  on.assert_raises(function()
    checkpoint.load(path .. "two", { drop_rank_state = true })
  end, "options follow the targets")
  assert(state.same.sum == 0 and state.model.usage:item() == 0)

  local values, about = checkpoint.load(path .. "two", state, { drop_rank_state = true })
  local model, metrics = state.model, values.metrics
  assert(#about.dropped == 6 and metrics.epoch == 3 and metrics.seen == nil and metrics.losses == nil)
  assert(model.count == 0 and model.cell.hidden == nil and state.meter.sum == 0 and state.same.sum == 9)
  on.assert_close(model.average, ddp.full({ 4 }, 0.19 * 1.8))
  on.assert_close({ model.mean, model.first, model.own, model.usage }, { { 4 }, { 2 }, { 0 }, { 2 } })
end

describe("a resumed run", function()
  it("keeps on more ranks what all saved alike, and names or drops the rest", function()
    process.with_folder({}, function(folder)
      ranks.run(2, resize_state, { values = { folder .. "/" } })
      ranks.run(4, resize_state, { values = { folder .. "/" } })
    end)
  end)

  for _, count in ipairs({ 1, 2, 4 }) do
    it(("has the same samples and bits on %d rank(s), and the remaining samples on 3"):format(count), function()
      process.with_folder({}, function(folder)
        local options = { values = { folder, count } }
        ranks.run(count > 1 and count or nil, train_through, options)
        ranks.run(count > 1 and count or nil, resume_each, options)
        ranks.run(3, resume_resized, options)
      end)
    end)
  end

  it("is exact in the examples with a hidden state, and with parameters from the first batch", function()
    process.with_folder({ text = ("a rank reads its share of the text"):rep(2) }, function(folder)
      ranks.run(2, function(ddp, _, place)
        local ffi, F, SIGUSR1 = require("ffi"), ddp.nn.functional, 10
        ffi.cdef("int raise(int signal);")
        local cross_entropy, steps_left = F.cross_entropy, 0
        function F.cross_entropy(...)
          steps_left = steps_left - 1
          assert(steps_left ~= 0 or ffi.C.raise(SIGUSR1) == 0)
          return cross_entropy(...)
        end
        package.path = "scripts/examples/?.lua;" .. package.path
        for _, example in ipairs({
          { "char_lstm", "--streams 3 --length 4 --width 4 --text " .. place .. "/text" },
          { "first_batch", "--points 10 --batch-size 3" },
        }) do
          local function train(steps)
            steps_left = steps
            _G.arg =
              require("pl.stringx").split(("%s --epochs 2 --checkpoint %s/%s"):format(example[2], place, example[1]))
            _G.arg[0] = "scripts/examples/" .. example[1] .. ".lua"
            local weights = dofile(_G.arg[0]).model:state_dict()
            ddp.checkpoint.clear_request()
            return weights, -steps_left
          end
          local whole, steps = train(0)
          train(3)
          local resumed, later_steps = train(0)
          assert(later_steps == steps - 3)
          for name, weight in pairs(whole) do
            assert(weight:equal(resumed[name]), name)
          end
        end
      end, { values = { folder } })
    end)
  end)

  it("goes on from the version 1 fixture", function()
    ranks.run(2, function(ddp)
      local run, folder = require("spec.checkpoint.run"), "spec/checkpoint/fixtures/"
      -- When it was saved, a global batch of 8 gave each rank 4 rows of its own.
      local state = run.build({ seed = 2, dtype = "float64", batch_size = 4 })
      local notes = run.resume(folder .. "version_1.safetensors", state).notes
      assert(notes[1] == notes[2] and notes.all == notes and notes[true] == false and notes.bytes == '\0\255"%')
      assert(notes[1][1] == 0.1 and 1 / notes[1][2] < 0 and notes[1][3] == math.huge and notes[1][4] ~= notes[1][4])
      assert(notes.half.dtype == "bfloat16" and notes.half:sum():item() == 6)
      assert(state.model.memory.hidden[1].device == ddp.dist.device())
      run.assert_outcome(
        run.train(state, 12),
        ("%sversion_1_outcome_%d.safetensors"):format(folder, ddp.dist.rank()),
        1e-6
      )
    end)
  end)
end)
