local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local more = require("spec.optim.fixture")
local tensors = require("spec.support.tensors")

local schedulers = ddp.optim.lr_scheduler
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function new_optimizer()
  return ddp.optim.SGD({ ddp.nn.Parameter(ddp.zeros(1)) }, 0.4, 0.5)
end

--- The rates of ten epochs. Before epoch `resumed_at`, new objects take over through state dicts.
local function rates(make, resumed_at)
  local found, scheduler = {}, make(new_optimizer())
  for epoch = 1, 10 do
    if epoch == resumed_at then
      local old = scheduler
      scheduler = make(new_optimizer())
      scheduler:load_state_dict(old:state_dict())
      scheduler.optimizer:load_state_dict(old.optimizer:state_dict())
    end
    found[epoch] = scheduler.optimizer.param_groups[1].lr
    assert.are.same({ found[epoch] }, scheduler:get_last_lr())
    scheduler:step()
  end
  return found
end

local function sequence(optimizer)
  return schedulers.SequentialLR(optimizer, {
    schedulers.LinearLR(optimizer, 0.1, { total_iters = 3 }),
    schedulers.LambdaLR(optimizer, function(epoch)
      return 1 / (epoch + 2)
    end),
    schedulers.CosineAnnealingLR(optimizer, 5),
  }, { 3, 5 })
end

describe("schedulers", function()
  for _, case in ipairs(fixture.schedules) do
    it("follow PyTorch, also when resumed: " .. case[1], function()
      local function make(optimizer)
        return schedulers[case[1]](optimizer, case[2])
      end
      assert_close({ rates(make), rates(make, 4) }, { case[3], case[3] }, 1e-10)
    end)
  end

  it("follow each other as in PyTorch, wherever they are resumed", function()
    for epoch = 0, 8 do
      assert_close(rates(sequence, epoch), fixture.sequence, 1e-10)
    end
  end)

  for number, case in ipairs(more.schedules) do
    it(("set PyTorch's rates and momenta, across a resume: %s (case %d)"):format(case.name, number), function()
      local scheduler, found = schedulers[case.name](new_optimizer(), case.options), {}
      for epoch, metric in ipairs(more.metrics) do
        if epoch % 5 == 0 then
          local old, optimizer = scheduler, new_optimizer()
          optimizer:load_state_dict(old.optimizer:state_dict())
          scheduler = schedulers[case.name](optimizer, case.options)
          scheduler:load_state_dict(old:state_dict())
        end
        found[epoch] = { scheduler:get_last_lr()[1], scheduler.optimizer.param_groups[1].momentum }
        assert.are.equal(found[epoch][1], scheduler.optimizer.param_groups[1].lr)
        scheduler:step(case.name == "ReduceLROnPlateau" and ddp.tensor(metric, "float64") or nil)
      end
      assert_close(found, case.result, 1e-10)
    end)
  end

  it("resume at the unbroken run's rate, whatever the order of making and loading", function()
    local function warm_up_and_cosine(optimizer)
      return schedulers.LinearLR(optimizer, 0.1, { total_iters = 5 }), schedulers.CosineAnnealingLR(optimizer, 20)
    end
    local function height(epoch)
      return (1 + math.cos(math.pi * epoch / 20)) / 2
    end
    for _, case in ipairs({
      {
        function(optimizer)
          return { schedulers.SequentialLR(optimizer, { warm_up_and_cosine(optimizer) }, { 5 }) }
        end,
        { 0.8535534, height(6) },
      },
      {
        function(optimizer)
          return { schedulers.ChainedScheduler({ warm_up_and_cosine(optimizer) }) }
        end,
        { 0.5, height(11) },
      },
      {
        function(optimizer)
          return { warm_up_and_cosine(optimizer) }
        end,
        { 0.5, height(11) },
      },
    }) do
      local make, expected = unpack(case)
      local function new_adam()
        return ddp.optim.Adam({ ddp.nn.Parameter(ddp.zeros(1)) }, 1)
      end
      local function step(list)
        for _, scheduler in ipairs(list) do
          scheduler:step()
        end
      end
      local old_optimizer = new_adam()
      local old = make(old_optimizer)
      for _ = 1, 10 do
        step(old)
      end
      -- O loads the optimiser, M makes the schedulers, and S loads them, the last first.
      for order in ("OMS MOS MSO MS"):gmatch("%S+") do
        local optimizer, list = new_adam(), nil
        for action in order:gmatch(".") do
          list = action == "M" and make(optimizer) or list
          for position = action == "S" and #list or 0, 1, -1 do
            list[position]:load_state_dict(old[position]:state_dict())
          end
          if action == "O" then
            optimizer:load_state_dict(old_optimizer:state_dict())
          end
        end
        local rate = optimizer.param_groups[1].lr
        step(list)
        assert_close({ rate, optimizer.param_groups[1].lr }, expected, 1e-7)
      end
    end
  end)

  it("resume from a state that has only the last rates, and keep one that was loaded after they were made", function()
    local old = sequence(new_optimizer())
    for _ = 1, 7 do
      old:step()
    end
    local saved = old:state_dict()
    saved._groups = nil
    for _, part in ipairs(saved._schedulers) do
      part._groups = nil
    end
    local early, late = sequence(new_optimizer()), sequence(new_optimizer())
    late.optimizer.param_groups[1].lr = 9
    early:load_state_dict(saved)
    late:load_state_dict(saved)
    assert_close({ early.optimizer.param_groups[1].lr, late.optimizer.param_groups[1].lr }, { fixture.sequence[8], 9 })
  end)

  it("take fractions of epochs, functions, and Adam's first beta", function()
    local restarts = schedulers.CosineAnnealingWarmRestarts(new_optimizer(), 2, 3)
    restarts:step(3.5)
    local quarter = restarts:get_last_lr()[1]
    restarts:step(5)
    assert_close({ quarter, restarts:get_last_lr()[1], restarts.T_cur, restarts.T_i }, { 0.4 * 0.8535534, 0.2, 3, 6 })
    local found = rates(function(optimizer)
      return schedulers.MultiplicativeLR(optimizer, function(epoch)
        return 1 / (epoch + 1)
      end)
    end, 3)
    assert_close(found[4], 0.4 / 24)
    local adam = ddp.optim.Adam({ ddp.nn.Parameter(ddp.zeros(1)) })
    schedulers
      .CyclicLR(adam, 1, 3, 2, {
        scale_fn = function(cycle)
          return cycle / 2
        end,
      })
      :step()
    assert_close({ adam.param_groups[1].lr, adam.param_groups[1].betas }, { 1.5, { 0.875, 0.999 } })
  end)

  it("may be a user's class, whose plain fields are its state", function()
    local Halving = schedulers.LRScheduler:extend("Halving")
    function Halving:init(_, gap)
      self.gap, self.history = gap, {}
    end
    function Halving:get_lr()
      self.history[#self.history + 1] = self.last_epoch % self.gap == 0 and self.last_epoch or nil
      return { self.base_lrs[1] / 2 ^ #self.history }
    end
    local Floored = schedulers.StepLR:extend("Floored")
    function Floored:init(optimizer, floor)
      self.floor = floor
      Floored.super.init(self, optimizer, 2, 0.5)
    end
    function Floored:get_lr()
      return { math.max(Floored.super.get_lr(self)[1], self.floor) }
    end
    assert_close(
      rates(function(optimizer)
        return Halving(optimizer, 4)
      end, 7),
      { 0.2, 0.2, 0.2, 0.2, 0.1, 0.1, 0.1, 0.1, 0.05, 0.05 }
    )
    assert_close(
      rates(function(optimizer)
        return Floored(optimizer, 0.07)
      end, 4),
      { 0.4, 0.4, 0.2, 0.2, 0.1, 0.1, 0.07, 0.07, 0.07, 0.07 }
    )
  end)

  it("are known to their optimiser, and take in groups added later", function()
    local optimizer = new_optimizer()
    local scheduler = sequence(optimizer)
    assert.are.equal(1, #optimizer:schedulers())
    assert.are.equal(scheduler, optimizer:schedulers()[1])
    optimizer:add_param_group({ params = { ddp.nn.Parameter(ddp.zeros(1)) }, lr = 2 })
    for _ = 1, 3 do
      scheduler:step()
    end
    assert_close(scheduler:get_last_lr(), { 0.2, 1 })
  end)

  it("say what is wrong", function()
    assert_raises(function()
      schedulers.StepLR(new_optimizer(), 0)
    end, "StepLR: step_size must be a whole number of at least 1, not 0")
    assert_raises(function()
      schedulers.LambdaLR(new_optimizer(), function() end)
    end, "what lr_lambda returns")
    assert_raises(function()
      schedulers.StepLR(new_optimizer(), 2):load_state_dict(schedulers.LinearLR(new_optimizer()):state_dict())
    end, "was it saved by StepLR?")
    local Wrong = schedulers.LRScheduler:extend("Wrong")
    function Wrong.get_lr()
      return 0.1
    end
    local adagrad = ddp.optim.Adagrad({ ddp.nn.Parameter(ddp.zeros(1)) })
    local cycle, plateau = schedulers.OneCycleLR(new_optimizer(), 1, 1), schedulers.ReduceLROnPlateau(new_optimizer())
    cycle:step()
    for _, case in ipairs({
      { "LRScheduler has no get_lr method", schedulers.LRScheduler, new_optimizer() },
      { "Wrong: what get_lr returns must be a list of 1, a rate for each group", Wrong, new_optimizer() },
      { "Wrong: optimizer must be an optimiser, not 3", Wrong, 3 },
      { "give total_steps, or both", schedulers.OneCycleLR, new_optimizer(), 1 },
      { "the length of max_lr must be 1", schedulers.OneCycleLR, new_optimizer(), { 1, 2 }, 10 },
      { "pass cycle_momentum = false", schedulers.OneCycleLR, adagrad, 1, 10 },
      { "this is step 2, but total_steps is 1", cycle.step, cycle },
      { "metrics must be a number, or a tensor of one element, not nil", plateau.step, plateau },
      { "ReduceLROnPlateau needs a metric", schedulers.ChainedScheduler, { plateau } },
      { "belongs to another optimiser", schedulers.ChainedScheduler, { cycle, plateau } },
    }) do
      assert_raises(function()
        case[2](unpack(case, 3))
      end, case[1])
    end
  end)

  it("or param_groups set the rate; a field of the optimiser does not", function()
    assert_raises(function()
      new_optimizer().lr = 0
    end, "optimizer.param_groups[1].lr")
  end)
end)
