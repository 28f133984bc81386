local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local nn, swa_utils = ddp.nn, ddp.optim.swa_utils
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function new_model(dtype)
  return nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2)):to(device, dtype or "float32")
end

--- Gives all of the model's tensors each value in turn, and averages them.
local function update(averaged, model, values)
  for _, value in ipairs(values) do
    for _, tensor in pairs(model:state_dict()) do
      tensor:fill_(value)
    end
    averaged:update_parameters(model)
  end
  local state = averaged:state_dict()
  local function first(name)
    return state["module." .. name]:flatten()[1]:item()
  end
  return { first("0.weight"), first("1.running_mean"), first("1.num_batches_tracked"), state.n_averaged:item() }
end

describe("an averaged model", function()
  it("holds the mean or an exponential average of the weights, and copies or averages buffers", function()
    for _, case in ipairs({
      { {}, { 5, 9, 9, 3 } },
      { { avg_fn = swa_utils.get_swa_avg_fn(), use_buffers = true }, { 5, 5, 9, 3 } },
      { { multi_avg_fn = swa_utils.get_swa_multi_avg_fn() }, { 5, 9, 9, 3 } },
      { { avg_fn = swa_utils.get_ema_avg_fn(0.75) }, { 3.75, 9, 9, 3 } },
      { { multi_avg_fn = swa_utils.get_ema_multi_avg_fn(0.75), use_buffers = true }, { 3.75, 3.75, 9, 3 } },
    }) do
      local model = new_model()
      assert_close(update(swa_utils.AveragedModel(model, case[1]), model, { 1, 5, 9 }), case[2])
    end
  end)

  it("moves in 16 bits, also across a checkpoint and a state dict", function()
    local model, twos, path = new_model("bfloat16"), {}, os.tmpname()
    local function new_average()
      return swa_utils.AveragedModel(model, { multi_avg_fn = swa_utils.get_ema_multi_avg_fn() })
    end
    for position = 1, 35 do
      twos[position] = 2
    end
    local first, second, third = new_average(), new_average(), new_average()
    update(first, model, { 1, unpack(twos) })
    ddp.checkpoint.save(path, { average = first })
    ddp.checkpoint.load(path, { average = second })
    os.remove(path)
    update(second, model, twos)
    third:load_state_dict(second:state_dict())
    assert_close(update(third, model, twos)[1], ddp.tensor(2 - 0.999 ^ 105, "bfloat16"):item(), 0)
    assert_close(third:state_dict()["masters.0/weight"]:max(), 2 - 0.999 ^ 105)
    assert.are.equal("bfloat16", third.module[1].weight.dtype)
  end)

  it("takes in a lazy layer's weights at the first update, and refuses later changes", function()
    local model = nn.Sequential(nn.LazyLinear(2)):to(device)
    local averaged, x = swa_utils.AveragedModel(model), ddp.ones({ 1, 3 }, { device = device })
    local y = model(x)
    averaged:update_parameters(model)
    assert_close(averaged(x), y, 0)
    model:append(nn.Linear(2, 1))
    assert_raises(function()
      averaged:update_parameters(model)
    end, "the model has 1.weight {1, 2} where the average has nothing")
    assert_raises(function()
      swa_utils.AveragedModel(model:parameters())
    end, "model must be a module")
  end)

  it("gets new batch statistics from update_bn, and keeps its mode and momentum", function()
    local norm = nn.BatchNorm1d(1):to(device)
    local averaged = swa_utils.AveragedModel(norm):eval()
    local samples = ddp.data.TensorDataset(ddp.tensor({ { 0 }, { 2 }, { 4 }, { 10 } }, { device = "cpu" }))
    swa_utils.update_bn(ddp.data.Loader(samples, { batch_size = 2 }), averaged, device)
    assert_close({ averaged.module.running_mean, averaged.module.running_var }, { { 4 }, { 10 } })
    assert.are.same({ false, 0.1 }, { averaged.module.training, averaged.module.momentum })
  end)

  it("has a scheduler that anneals to one rate", function()
    for strategy, expected in pairs({ cos = { 1, 0.8, 0.4, 0.2, 0.2 }, linear = { 1, 11 / 15, 7 / 15, 0.2, 0.2 } }) do
      local scheduler, rates = swa_utils.SWALR(ddp.optim.SGD(new_model():parameters(), 1), 0.2, 3, strategy), {}
      for epoch = 1, 5 do
        rates[epoch] = scheduler:get_last_lr()[1]
        scheduler:step()
      end
      assert_close(rates, expected)
    end
  end)
end)
