-- 16-bit parameters, whose updates add up in float32.
local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local nn, optim = ddp.nn, ddp.optim

local Descent = optim.Optimizer:extend("Descent", { lr = 1 })

function Descent.update(_, parameter, grad, _, group)
  parameter:sub_(grad * group.lr)
end

local CLASSES = { optim.SGD, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Lion, optim.Muon, Descent }

local function ones(dtype, shape)
  return nn.Parameter(ddp.ones(shape or { 3, 2 }, { dtype = dtype, device = device }))
end

local function train(optimizer, steps, grad)
  for _ = 1, steps do
    for _, parameter in ipairs(optimizer.param_groups[1].params) do
      parameter.grad = grad and grad(parameter) or ddp.ones_like(parameter)
    end
    optimizer:step()
  end
end

local function rows_one_and_three(parameter)
  local rows = ddp.tensor({ { 3, 1, 3 } }, { dtype = "int64", device = device })
  return ddp.sparse_coo_tensor(rows, ddp.ones_like(parameter), parameter.shape)
end

describe("a 16-bit parameter", function()
  it("of 1 reaches 0.97 in 100 AdamW steps at 3e-4", function()
    local weight = ones("bfloat16", { 1500 })
    local optimizer = optim.AdamW({ weight }, 3e-4)
    train(optimizer, 100)
    assert.are.equal("bfloat16", weight.dtype)
    tensors.assert_close({ weight:min(), weight:max() }, { 0.96875, 0.96875 }, 0)
    tensors.assert_close(optimizer:state_of(weight).master_param:mean(), 0.9697, 1e-4)
  end)

  for _, made in ipairs(CLASSES) do
    it("is a float32 one's value, rounded, with dense and sparse gradients: " .. made.class_name, function()
      for _, grad in ipairs({ false, rows_one_and_three }) do
        local wide, bfloat, half = ones("float32"), ones("bfloat16"), ones("float16")
        local optimizer = made({ wide, bfloat, half }, 2e-4)
        train(optimizer, 20, grad)
        assert.is_true(wide:min():item() < 0.9985)
        for _, narrow in ipairs({ bfloat, half }) do
          tensors.assert_close(optimizer:state_of(narrow).master_param, wide, 0)
          tensors.assert_close(narrow, wide:to(narrow.dtype), 0)
        end
        assert.is_nil(optimizer:state_of(wide).master_param)
      end
    end)
  end

  for _, made in ipairs({ optim.SGD, Descent }) do
    it("starts again where it was changed from outside, and only there: " .. made.class_name, function()
      for _, grad in ipairs({ false, rows_one_and_three }) do
        local layer = nn.Linear(2, 3, false):to(device, "bfloat16")
        local weight = nn.init.ones_(layer.weight)
        local optimizer = made(layer:parameters(), 2 ^ -11)
        train(optimizer, 1, grad)
        local changed = ddp.tensor({ { 1, 5 }, { 5, 5 }, { 5, 5 } }, { dtype = "bfloat16", device = device })
        layer:load_state_dict({ weight = changed })
        train(optimizer, 1, grad)
        tensors.assert_close(weight, changed, 0)
        tensors.assert_close(optimizer:state_of(weight).master_param[1], { 1 - 2 ^ -10, 5 - 2 ^ -11 }, 0)
        weight.data = ddp.zeros_like(weight)
        train(optimizer, 1, grad)
        tensors.assert_close(weight[1], { -2 ^ -11, -2 ^ -11 }, 0)
      end
    end)

    it("keeps its precision through a checkpoint, and drops the master in float32: " .. made.class_name, function()
      local function new_run()
        local layer = nn.Linear(2, 3, false):to(device, "bfloat16")
        nn.init.ones_(layer.weight)
        return { model = layer, optimizer = made(layer:parameters(), 2 ^ -11) }
      end
      local old, new, path = new_run(), new_run(), os.tmpname()
      train(old.optimizer, 3)
      ddp.checkpoint.save(path, old)
      ddp.checkpoint.load(path, new)
      os.remove(path)
      train(new.optimizer, 5)
      tensors.assert_close(new.model.weight:max(), 1 - 2 ^ -8, 0)
      tensors.assert_close(new.optimizer:state_of(new.model.weight).master_param:max(), 1 - 2 ^ -8, 0)
      new.model:float()
      train(new.optimizer, 1)
      assert.is_nil(new.optimizer:state_of(new.model.weight).master_param)
    end)
  end

  it("takes a state without a master, as version 1 of checkpoints has", function()
    local weight = ones("bfloat16")
    local optimizer = optim.SGD({ weight }, 2 ^ -11, 0.5)
    optimizer:load_state_dict({
      param_groups = optimizer:state_dict().param_groups,
      state = { { step = 4, momentum_buffer = ddp.full({ 3, 2 }, 2) } },
    })
    train(optimizer, 1)
    tensors.assert_close(optimizer:state_of(weight).master_param:max(), 1 - 2 ^ -10, 0)
  end)
end)
