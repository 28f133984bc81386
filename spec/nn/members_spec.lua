local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local nn = ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function names(iterator)
  local list = {}
  for name in iterator do
    list[#list + 1] = name
  end
  return table.concat(list, " ")
end

describe("members by name", function()
  it("are registered, also as a buffer that has no tensor yet", function()
    local module = nn.Module()
    module:register_buffer("cache", nil, { persistent = false })
    module:register_buffer("count", ddp.tensor(1))
    module:register_parameter("gain", nn.Parameter(ddp.tensor(2)))
    module:register_parameter("bias", nil)
    module:add_module("act", nn.ReLU())
    assert.equal("count", names(module:named_buffers()))
    module = ddp.deepcopy(module)
    module.cache = ddp.ones(2)
    assert.equal("count cache", names(module:named_buffers()))
    assert_close(module:state_dict(), { count = 1, gain = 2 })
    assert_raises(function()
      module:register_buffer("gain", ddp.ones(1))
    end, "already has a parameter named gain")
    assert_raises(function()
      module:register_parameter("shift", ddp.ones(1))
    end, "an nn.Parameter or nil")
  end)

  it("are found and replaced through lists and plain tables", function()
    local model, other = nn.Sequential(nn.ReLU(), nn.Sequential(nn.BatchNorm1d(1))), nn.Tanh()
    model.heads = { a = { nn.Linear(1, 1) } }
    for name, module in model:named_modules() do
      assert.equal(module, model:get_submodule(name))
    end
    assert.is_true(model:get_parameter("heads.a.0.bias") == model.heads.a[1].bias)
    assert.is_true(model:get_buffer("1.0.running_var") == model[2][1].running_var)
    model:set_submodule("heads.a.0", other)
    model:set_submodule("1.0", other)
    assert.is_true(model.heads.a[1] == other and model[2][1] == other and #model:parameters() == 0)
    assert_raises(function()
      model:get_submodule("2")
    end, 'no module named "2"', "count children from 0")
  end)
end)

describe("containers", function()
  it("keep modules by name, in order", function()
    local relu = nn.ReLU()
    local dict = nn.ModuleDict({ { "z", relu }, { "a", nn.Linear(1, 1) } })
    dict:update({ y = nn.Tanh(), b = nn.Tanh() })
    dict.c = nn.Tanh()
    assert.equal("z a b y c", names(dict:items()))
    assert.equal("z a b y c", table.concat(nn.ModuleDict(dict):keys(), " "))
    assert.equal("a.weight a.bias", names(dict:named_parameters()))
    assert.is_true(dict:values()[1] == relu and dict:pop("z") == relu and not dict:get("z") and not dict:get("keys"))
    dict:clear()
    assert.same({}, dict:children())
    assert_raises(function()
      nn.ModuleDict({ relu })
    end, "a list of { name, value }")
    assert_raises(function()
      nn.ModuleDict({ act = nn.ReLU })
    end, "act must be a module")
  end)

  it("make parameters of the tensors that they are given", function()
    local list, dict = nn.ParameterList({ ddp.tensor(1) }), nn.ParameterDict({ b = ddp.tensor(2) })
    list:append(ddp.tensor(3)):extend({ nn.Parameter(ddp.tensor(4), false) })
    dict.a = ddp.tensor(5)
    assert_close({ list:state_dict(), list[-1], #list }, { { ["0"] = 1, ["1"] = 3, ["2"] = 4 }, 4, 3 })
    assert.equal("b a", names(dict:named_parameters()))
    assert.is_true(list[2].requires_grad and dict.a.requires_grad and not list[3].requires_grad)
    list[1] = ddp.tensor(6)
    assert_raises(function()
      list:parameters()
    end, "entry 1 was replaced by a plain tensor")
    list[1] = nn.Parameter(list[1])
  end)
end)

describe("the classes of losses and small layers", function()
  it("refuse bad settings when they are made", function()
    for text, make in pairs({
      ["MSELoss: reduction must be one of"] = { nn.MSELoss, "average" },
      ["CrossEntropyLoss: label_smoothing"] = { nn.CrossEntropyLoss, { label_smoothing = 2 } },
      ["NLLLoss: weight must be a tensor"] = { nn.NLLLoss, { 1, 2 } },
      ["Softmax: dim must be a dimension"] = { nn.Softmax },
      ["Unflatten: unflattened_size must be a list with at most one -1"] = { nn.Unflatten, 1, { -1, -1 } },
      ["sizes whose product is 5"] = { nn.Unflatten(1, { 2, -1 }), ddp.ones(5) },
      ["cutoffs must be a list of whole numbers that grow"] = { nn.AdaptiveLogSoftmaxWithLoss, 4, 5, { 2, 5 } },
      ["d_model must be a multiple of nhead (2)"] = { nn.Transformer, 5, 2 },
      ["RNN: nonlinearity"] = { nn.RNN, 1, 1, { nonlinearity = "gelu" } },
    }) do
      assert_raises(function()
        make[1](unpack(make, 2))
      end, text)
    end
    assert.equal('SmoothL1Loss(reduction = "mean", beta = 1)', tostring(nn.SmoothL1Loss()))
    assert_raises(function()
      nn.AdaptiveLogSoftmaxWithLoss(4, 5, { 2 })(ddp.ones(2, 4), ddp.tensor({ 0, 4 }, "int64"))
    end, "from 0 to 4, but classes count from 1 to 5")
  end)
end)
