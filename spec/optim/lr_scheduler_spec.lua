local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local tensors = require("spec.support.tensors")

local schedulers = ddp.optim.lr_scheduler
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function new_optimizer()
  return ddp.optim.SGD({ ddp.nn.Parameter(ddp.zeros(1)) }, 0.4)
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
  end)

  it("or param_groups set the rate; a field of the optimiser does not", function()
    assert_raises(function()
      new_optimizer().lr = 0
    end, "optimizer.param_groups[1].lr")
  end)
end)
