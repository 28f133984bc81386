local ddp = require("ddp")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn = ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local Net = nn.Module:extend("CopiedNet")

function Net:init()
  self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
  self.heads = { a = nn.Linear(2, 2), { nn.Linear(2, 2) } }
  self.heads.a.weight = self.body[1].weight
  self.again = self.body
  self.cache = nn.Buffer(ddp.ones(2), { sync = "none", persistent = false })
  self.mask, self.settings, self.steps = ddp.ones(2), { rate = 0.5 }, 0
end

function Net:forward(x)
  self.steps = self.steps + 1
  return self.heads.a(self.body(x)) * self.mask
end

describe("ddp.deepcopy", function()
  it("copies a model with its ties, names and modes, and shares no memory with it", function()
    local model = Net():to(tensors.device):eval()
    model.mask, model.me = model.mask:to(tensors.device), model
    model.body[2].bias:requires_grad_(false)
    local x = ddp.randn({ 3, 2 }, { device = tensors.device })
    model(x):sum():backward()
    local copy = ddp.deepcopy(model)
    assert_close(copy:state_dict(), model:state_dict(), 0)
    assert_close(copy(x), model(x), 0)
    assert.equal(tostring(model), tostring(copy))
    assert.equal(#model:parameters(), #copy:parameters())
    assert.is_true(copy.heads.a.weight == copy.body[1].weight and copy.again == copy.body and copy.me == copy)
    assert.is_false(copy.body[2].bias.requires_grad or copy.body[2].training)
    assert.is_nil(copy.body[1].weight.grad)

    local before = ddp.deepcopy({ model:state_dict(), model.mask, model.cache, model.settings })
    for _, tensor in pairs(copy:state_dict()) do
      tensor:add_(1)
    end
    copy.mask:add_(1)
    copy.cache:add_(1)
    copy.settings.rate, copy.heads.b = 1, nn.Linear(1, 1)
    assert_close({ model:state_dict(), model.mask, model.cache, model.settings }, before, 0)
    assert.equal(#model:parameters() + 2, #copy:parameters())
  end)

  it("keeps hooks, and shares code", function()
    local model, seen = nn.Linear(1, 1), {}
    model.kind, model.library, model.activation = nn.ReLU, nn, ddp.relu
    model:register_forward_hook(function(module)
      seen[#seen + 1] = module
    end)
    local copy = ddp.deepcopy(model)
    copy(ddp.ones(1))
    assert.is_true(#seen == 1 and seen[1] == copy)
    assert.is_true(copy.kind == nn.ReLU and copy.library == nn and copy.activation == ddp.relu)
  end)

  it("copies leaves with their gradients, objects and cycles", function()
    local leaf, Point = ddp.tensor({ 1, 2 }):requires_grad_(), {}
    leaf:square():sum():backward()
    local custom = setmetatable({ leaf }, {
      __deepcopy = function(value, copy)
        return { inner = copy(value[1]) }
      end,
    })
    local value = { leaf, setmetatable({ leaf }, Point), custom, false }
    value.all = value
    local copy = ddp.deepcopy(value)
    assert.is_true(copy[1] ~= leaf and copy[1].requires_grad and copy[2][1] == copy[1] and copy[3].inner == copy[1])
    assert.is_true(copy.all == copy and getmetatable(copy[2]) == Point and copy[4] == false)
    assert_close(copy[1].grad, { 2, 4 })
    assert.is_nil(getmetatable(ddp.deepcopy(nn.Linear(1, 1):parameters())))
  end)

  it("names what it cannot copy", function()
    local model = nn.Linear(1, 1)
    model.state = { model.weight * 2 }
    assert_raises(function()
      ddp.deepcopy(model)
    end, "value.state[1] is part of a graph")
    assert_raises(function()
      ddp.deepcopy({ optimizer = ddp.optim.SGD(model:parameters(), { lr = 1 }) })
    end, "value.optimizer is an optimiser")
  end)

  it("leaves in a checkpoint what changed before the copy was made, and not the script's settings", function()
    process.with_folder({}, function(folder)
      local model = Net()
      model(ddp.randn(3, 2))
      model.mask:mul_(3)
      model.extra = nn.Linear(2, 1)
      ddp.checkpoint.save(folder .. "/run", { best = ddp.deepcopy(model) })
      local init = Net.init
      function Net:init()
        init(self)
        self.settings.rate = 0.25
      end
      local best = ddp.deepcopy(Net())
      Net.init = init
      ddp.checkpoint.load(folder .. "/run", { best = best })
      assert_close({ best:state_dict(), best.mask, best.steps }, { model:state_dict(), { 3, 3 }, 1 }, 0)
      assert.equal(0.25, best.settings.rate)
    end)
  end)

  it("gives an unwrapped copy of a wrapped model, and sends nothing", function()
    ranks.run(2, function(lib, on)
      local model = lib.nn.DDP(on.scalars({ w = 1 }))
      local copy = lib.dist.rank() == 1 and lib.deepcopy({ model, model.module })
      if copy then
        assert(copy[1] == copy[2] and copy[1].module == nil)
        copy[1].w:mul(3):backward()
        on.assert_close(copy[1].w.grad, 3)
      end
      local second = lib.nn.DDP(lib.deepcopy(model))
      second.w:mul(on.pick(1, 3)):backward()
      on.assert_close({ second.w.grad, model.w.grad }, { 2 })
    end)
  end)
end)
