local ddp = require("ddp")
local registry = require("ddp.nn.registry")
local tensors = require("spec.support.tensors")

local nn = ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function all_ones(layer)
  for _, parameter in ipairs(layer:parameters()) do
    nn.init.ones_(parameter)
  end
  return layer
end

local function largest(tensor)
  return tensor:abs():max():item()
end

describe("layers", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  it("start uniformly within 1 / sqrt(fan_in), with PyTorch's shapes", function()
    for _, case in ipairs({
      { nn.Linear(25, 80), { 80, 25 }, 1 / 5 },
      { nn.Conv1d(4, 80, 4), { 80, 4, 4 }, 1 / 4 },
      { nn.Conv2d(12, 80, { 2, 3 }, { groups = 2 }), { 80, 6, 2, 3 }, 1 / 6 },
      { nn.ConvTranspose2d(6, 128, 1, { groups = 2 }), { 6, 64, 1, 1 }, 1 / 8 },
    }) do
      local layer, shape, bound = unpack(case)
      assert.same(shape, layer.weight.shape)
      assert.near(0.95, largest(layer.weight) / bound, 0.05)
      assert.near(0.95, largest(layer.bias) / bound, 0.05)
    end
  end)

  it("pass their settings to their operators", function()
    assert_close(all_ones(nn.Linear(2, 1))(ddp.tensor({ { 3, 4 } })), { { 8 } })
    local signal = ddp.tensor({ { { 1, 2, 3, 4, 5 } } })
    assert_close(all_ones(nn.Conv1d(1, 1, 2, 2, 1, 3, 1, false))(signal), { { { 3, 7 } } })
    assert_close(all_ones(nn.Conv1d(1, 1, 2, { padding = "same" }))(signal), { { { 4, 6, 8, 10, 6 } } })
    local image = ddp.arange(9):float():view(1, 1, 3, 3)
    assert_close(all_ones(nn.Conv2d(1, 1, 2, { stride = { 1, 2 }, padding = { 0, 1 } }))(image)[1][1], {
      { 6, 17 },
      { 12, 29 },
    })
    assert_close(nn.MaxPool2d(2)(image), { { { { 5 } } } })
    assert_close(nn.MaxPool2d(2, { ceil_mode = true })(image)[1][1], { { 5, 6 }, { 8, 9 } })
    assert_close(select(2, nn.MaxPool2d(3, { return_indices = true })(image)), { { { { 9 } } } })
    assert.same({ 1, 9 }, nn.Flatten()(image).shape)
    assert.same({ 3, 3 }, nn.Flatten(1, -2)(image).shape)
    assert_close(nn.Sequential(nn.Identity(3), nn.ReLU())(ddp.tensor({ -1, 2 })), { 0, 2 })
  end)

  it("ConvTranspose2d chooses its output size", function()
    local x = ddp.tensor({ { { { 1, 2 } } } })
    local layer = all_ones(nn.ConvTranspose2d(1, 1, 1, 2, { output_padding = { 0, 1 }, bias = false }))
    assert_close(layer(x)[1][1], { { 1, 0, 2, 0 } })
    assert_close(layer(x, { output_size = { 2, 3 } })[1][1], { { 1, 0, 2 }, { 0, 0, 0 } })
    assert_raises(function()
      layer(x, { 1, 5 })
    end, "asks for 5", "3 to 4")
  end)

  it("Dropout drops only in training", function()
    local layer, x = nn.Dropout(0.75), ddp.ones(4000)
    local y = layer(x)
    assert_close({ largest(y), y:eq(0):float():mean() }, { 4, 0.75 }, 0.03)
    assert_close(layer:eval()(x), x, 0)
  end)

  describe("BatchNorm", function()
    local function column(...)
      return ddp.tensor({ ... }):view(-1, 1)
    end
    local function statistics(layer)
      return { layer.running_mean:item(), layer.running_var:item(), layer.num_batches_tracked:item() }
    end

    it("learns its statistics in training, and uses them in evaluation", function()
      local layer = nn.BatchNorm1d(1)
      assert_close(layer(column(1, 3)), column(-0.999995, 0.999995))
      assert_close(layer:eval()(column(1.3)), column(math.sqrt(1.1)))
      assert_close(statistics(layer), { 0.2, 1.1, 1 })
      assert.equal("mean", registry.buffer_policy(layer.running_var))
      layer:reset_running_stats()
      assert_close(statistics(layer), { 0, 1, 0 })
    end)

    it("averages all batches under momentum = false, leaving out those too short to count", function()
      local layer = nn.BatchNorm1d(1, { momentum = false })
      layer(column(1, 3))
      assert_close(layer(column(100)), column(0))
      layer(column(2, 6))
      assert_close(statistics(layer), { 3, 5, 2 })
    end)

    it("can do without state", function()
      local layer = nn.BatchNorm2d(1, { affine = false, track_running_stats = false }):eval()
      assert.same({}, layer:state_dict())
      assert_close(layer(column(1, 3):view(2, 1, 1, 1)):view(2), { -1, 1 })
    end)
  end)

  it("a list counts negative positions from its end, and names a class that was not called", function()
    local first, second, third = nn.ReLU(), nn.Tanh(), nn.Flatten()
    local list = nn.ModuleList(first, third):insert(-1, second)
    assert.is_true(#list == 3 and list[1] == first and list[2] == second and list[3] == third)
    assert.equal(first, list:pop(-3))
    assert_raises(function()
      list:insert(-3, first)
    end, "from 1 to 3", "not -3")
    assert_raises(function()
      nn.Sequential(first, nn.Tanh)
    end, "child 2 must be a module, not the class Tanh")
  end)

  it("a list that grows one child at a time names them in order, and an optimiser follows it", function()
    local model = nn.Sequential(nn.Linear(1, 1, false))
    local optimizer = ddp.optim.SGD(model:parameters())
    model:append(nn.Linear(1, 1, false))
    model[3] = nn.Linear(1, 1, false)
    assert.equal(3, #optimizer:state_dict().param_groups[1].params)
    table.insert(model, nn.Linear(1, 1, false))
    model:append(nn.Linear(1, 1, false))
    model.last = nn.Linear(1, 1, false)
    model:append(nn.Linear(1, 1, false))
    local names = {}
    for name in model:named_parameters() do
      names[#names + 1] = name:match("^%w+")
    end
    assert.same({ "0", "1", "2", "3", "4", "5", "last" }, names)
    assert.equal(7, #optimizer:state_dict().param_groups[1].params)
  end)

  it("Sequential and ModuleList are Lua lists", function()
    local first, second, third = nn.ReLU(), nn.Linear(1, 1), nn.Flatten()
    local list = nn.ModuleList({ third }):insert(1, first):extend({ second })
    assert.is_true(#list == 3 and list[1] == first and list[2] == third and list[-1] == second)
    assert.equal(third, list:pop(2))
    assert.equal("1.weight", (list:named_parameters()()))

    local model = nn.Sequential(all_ones(nn.Linear(1, 1)))
    model.last = nn.ReLU()
    table.insert(model, all_ones(nn.Linear(1, 1)))
    assert_close(model(ddp.tensor({ { -5 }, { 1 } })), { { 0 }, { 3 } })
    assert.equal(4, #model:parameters())
    model[1] = nil
    assert_raises(function()
      model(ddp.ones(1, 1))
    end, "child 1 is nil")
  end)

  it("name the layer, the argument and its value", function()
    for _, case in ipairs({
      { "Linear: out_features must be a whole number of at least 0, not nil", nn.Linear, 3 },
      { 'Linear: unknown option "bais"', nn.Linear, 3, 3, { bais = false } },
      { "Conv2d: kernel_size must be a whole number of at least 1, or a list of 2, not {3}", nn.Conv2d, 1, 1, { 3 } },
      { "Conv1d: groups (2) must divide in_channels (3)", nn.Conv1d, 3, 4, 1, { groups = 2 } },
      { "Conv2d: stride must be 1", nn.Conv2d, 1, 1, 3, 2, "same" },
      { "BatchNorm2d: momentum must be a number from 0 to 1, not 9", nn.BatchNorm2d, 1, { momentum = 9 } },
      { "must have shape (N, C, H, W), not {2, 1}", nn.BatchNorm2d(1), ddp.ones(2, 1) },
      { "Dropout: p must be a number from 0 to 1, not 50", nn.Dropout, 50 },
      { "Parameter: the dtype must be floating point", nn.Linear, 1, 1, { dtype = "int64" } },
      { "counts from 1", nn.Flatten, 0 },
      { "Sequential: child 2 must be a module", nn.Sequential, nn.ReLU(), nn.ReLU },
      { "whose order is known", nn.Sequential, { first = nn.ReLU() } },
    }) do
      assert_raises(function()
        case[2](unpack(case, 3))
      end, case[1])
    end
  end)
end)

describe("nn.init", function()
  it("draws with the deviation that each formula gives", function()
    ddp.manual_seed(2)
    local weight = nn.Parameter(ddp.empty(300, 50, 2)) -- fan_in 100, fan_out 600
    for _, case in ipairs({
      { math.sqrt(2 / 700), "xavier_uniform_" },
      { 3 * math.sqrt(2 / 700), "xavier_normal_", { gain = 3 } },
      { math.sqrt(2 / 100), "kaiming_normal_" },
      { math.sqrt(1 / 300), "kaiming_uniform_", math.sqrt(5) },
      { 5 / 3 / math.sqrt(600), "kaiming_normal_", { mode = "fan_out", nonlinearity = "tanh" } },
      { 0.02, "normal_", { std = 0.02 } },
      { 1, "uniform_", -math.sqrt(3), math.sqrt(3) },
    }) do
      local drawn = nn.init[case[2]](weight, unpack(case, 3))
      assert_close((drawn * drawn):mean():sqrt() / case[1], 1, 0.02)
    end
  end)

  it("fills with constants, and checks its arguments", function()
    local weight = nn.Parameter(ddp.empty(2, 3))
    assert_close(nn.init.eye_(weight), { { 1, 0, 0 }, { 0, 1, 0 } })
    assert_close(nn.init.constant_(weight, 0.5):sum(), 3)
    assert_close(nn.init.calculate_gain("leaky_relu", 0.2), 1.386750)
    assert_raises(function()
      nn.init.xavier_uniform_(ddp.empty(3))
    end, "at least 2, not 1")
  end)
end)

it("layers with inplace change their input, and give the same values and gradients", function()
  local names = "ReLU SiLU LeakyReLU ELU CELU SELU Mish ReLU6 RReLU Hardtanh Hardsigmoid Hardswish Dropout Dropout1d"
  for name in (names .. " AlphaDropout"):gmatch("%S+") do
    local function run(inplace)
      ddp.manual_seed(1)
      local leaf = ddp.randn(2, 4, 3):mul_(4):requires_grad_()
      local x = leaf * 1
      local y = nn[name]({ inplace = inplace })(x)
      y:square():sum():backward()
      return { (inplace and x or y):tolist(), leaf.grad:tolist() }
    end
    assert.same(run(false), run(true), name)
  end
end)

it("the running statistics of 16-bit norms reach the batch's", function()
  local x = ddp.tensor({ { { 2, 4 } }, { { 2, 4 } } }, "bfloat16")
  local instance_norm = nn.InstanceNorm1d(1, { track_running_stats = true }):to("bfloat16")
  local made_narrow = nn.BatchNorm1d(1, { dtype = "bfloat16" })
  for _, norm in ipairs({ nn.BatchNorm1d(1):to("bfloat16"), made_narrow, instance_norm }) do
    for _ = 1, 100 do
      norm(x)
    end
    assert.near(3, norm.running_mean:item(), 1e-3)
    assert.equal("bfloat16", norm:eval()(x).dtype)
  end
end)

it("a wrapped list shows its children to # and ipairs", function()
  local model = nn.DDP(nn.Sequential(nn.Linear(1, 2), nn.ReLU()))
  model:append(nn.Tanh())
  model.module[2] = nn.Identity()
  local names = {}
  for position, child in ipairs(model) do
    names[position] = child.class_name
  end
  assert.same({ 3, { "Linear", "Identity", "Tanh" } }, { #model, names })
  assert.same({ 1, 2 }, { unpack(model:no_sync(model, ddp.ones(1, 1)).shape) })
end)
