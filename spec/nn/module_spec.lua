local ddp = require("ddp")
local registry = require("ddp.nn.registry")
local tensors = require("spec.support.tensors")

local nn = ddp.nn
local assert_raises = tensors.assert_raises

local function parameter(value)
  return nn.Parameter(ddp.tensor({ value or 1 }))
end

local function names(iterator)
  local list = {}
  for name in iterator do
    list[#list + 1] = name
  end
  return table.concat(list, " ")
end

describe("nn.Module", function()
  describe("classes", function()
    it("inherit, reach their parents, and take methods at any time", function()
      local Base = nn.Module:extend("Base")
      local Child = Base:extend("Child")
      function Base:init(scale)
        self.scale = scale
      end
      function Child:init(scale)
        Child.super.init(self, 2 * scale)
      end
      function Child:forward(x)
        return Base.forward(self, x) + 1, "second"
      end
      local child = Child(3)
      function Base:forward(x)
        return self.scale * x
      end
      assert.same({ 61, "second" }, { child(10) })
      assert.same({ true, false }, { child:is_a(Base), Base(1):is_a(Child) })
    end)

    it("advise on the usual slips", function()
      local Net = nn.Module:extend("Net")
      function Net:embed()
        return self
      end
      local net = Net()
      for text, slip in pairs({
        ["Net has no forward"] = function()
          net(1)
        end,
        ["no init method"] = function()
          Net(1)
        end,
        ["model:embed("] = function()
          net.embed(1)
        end,
        ["model:parameters("] = function()
          net.parameters()
        end,
        ["named embed would hide"] = function()
          net.embed = nn.ReLU()
        end,
        ["named modules would hide"] = function()
          net.modules = {}
        end,
        ["assign to self in init"] = function()
          Net.layer = nn.ReLU()
        end,
        ["nn.DDP"] = function()
          nn.DataParallel(net)
        end,
      }) do
        assert_raises(slip, text)
      end
    end)
  end)

  describe("registration", function()
    it("follows assignment, with a module's own tensors first", function()
      local model = nn.Module()
      model.a = 5
      model.z = parameter()
      model.child = nn.BatchNorm1d(1)
      model.a = parameter()
      model.plain = ddp.zeros(1)
      model.count = nn.Buffer(ddp.zeros(1))
      assert.equal("z a child.weight child.bias", names(model:named_parameters()))
      assert.equal("count child.running_mean child.running_var child.num_batches_tracked", names(model:named_buffers()))
      assert.equal("m.z m.a", names(model:named_parameters({ prefix = "m", recurse = false })))
      assert.equal(" child", names(model:named_modules()))
      model.z = parameter(7)
      model.child = nil
      assert.equal("z a", names(model:named_parameters()))
      assert.equal(7, model:parameters()[1]:item())
    end)

    it("keeps a buffer's policy for a new tensor, and refuses one for a parameter", function()
      local model = nn.Module()
      model.weight, model.mean = parameter(), nn.Buffer(ddp.zeros(1), { sync = "mean" })
      model.mean = model.mean + 2
      assert.same({ 2, "mean" }, { model:buffers()[1]:item(), registry.buffer_policy(model.mean) })
      assert.equal("check", registry.buffer_policy(nn.Buffer(ddp.zeros(1))))
      assert.is_nil(registry.buffer_policy(model.weight))
      assert_raises(function()
        model.weight = model.weight * 2
      end, "weight is a parameter", "nn.Parameter")
      assert_raises(function()
        nn.Buffer(ddp.zeros(1), { sync = "sum" })
      end, '"broadcast", "mean", "none"')
    end)

    it("finds members in plain tables, also those put there later", function()
      local model = nn.Module()
      model.parts = { z = parameter(), deep = { nn.Linear(1, 1, false) }, size = 3 }
      model.later = {}
      table.insert(model.later, parameter())
      model.parts.a, model.parts.loop = parameter(), model.parts
      assert.equal("parts.a parts.z later.0 parts.deep.0.weight", names(model:named_parameters()))
      model.later[true] = parameter()
      assert_raises(function()
        model:parameters()
      end, "later[true]", "a position from 1, or a name")
      model.later = nil
    end)

    it("counts gains and losses, so that a list of parameters can follow its model", function()
      local model, early = nn.Sequential(nn.ReLU()), parameter()
      model.extra = {}
      local list = model:parameters()
      local function assert_seen(count, change)
        local before = registry.poll()
        change()
        assert.is_true(registry.poll() > before)
        assert.equal(count, #getmetatable(list).source())
      end
      assert_seen(1, function()
        model[1].scale = parameter()
      end)
      assert_seen(2, function()
        model.extra[1] = early
      end)
      assert_seen(3, function()
        model[1] = nn.Linear(1, 1)
      end)
      assert_seen(2, function()
        model.extra[1] = nil
      end)
      local before = registry.poll()
      model.hidden = { ddp.zeros(1) }
      model:parameters()
      assert.equal(before, registry.poll())
    end)

    it("survives a child that holds its parent", function()
      local parent = nn.Sequential(nn.Linear(1, 1))
      parent[1].links = { parent = parent }
      assert.same({ 2, 2 }, { #parent:parameters(), #parent:modules() })
      assert.is_false(parent:eval()[1].training)
      assert.is_nil(parent:state_dict()["0.links.parent.0.weight"])
      assert.matches("Sequential(...)", tostring(parent), 1, true)
    end)

    it("lets a model be collected", function()
      local alive = setmetatable({ nn.Sequential(nn.Conv2d(1, 1, 1)) }, { __mode = "v" })
      alive[1]:register_reset_hook(print)
      collectgarbage()
      assert.is_nil(alive[1])
    end)
  end)

  it("sets the mode through each child's own train", function()
    local Frozen = nn.Module:extend("Frozen")
    function Frozen:train()
      return nn.Module.train(self, false)
    end
    local model = nn.Sequential(Frozen(), nn.Dropout())
    assert.is_false(model:eval()[2].training)
    assert.same({ true, false, true }, { model:train().training, model[1].training, model[2].training })
  end)

  it("applies a function to children first", function()
    local visited = {}
    nn.Sequential(nn.Sequential(nn.ReLU()), nn.Flatten()):apply(function(module)
      visited[#visited + 1] = module.class_name
    end)
    assert.same({ "ReLU", "Sequential", "Flatten", "Sequential" }, visited)
  end)

  it("zeroes gradients and freezes", function()
    local layer = nn.Linear(1, 1)
    layer(ddp.ones(1, 1)):sum():backward()
    layer:zero_grad({ set_to_none = false })
    assert.same({ 0 }, layer.bias.grad:tolist())
    layer:zero_grad()
    assert.is_nil(layer.bias.grad)
    assert.is_false(layer:requires_grad_(false)(ddp.ones(1, 1)).requires_grad)
  end)

  it("converts in place, keeping ties, gradients and whole-number buffers", function()
    local model = nn.Sequential(nn.Linear(1, 1, false), nn.Linear(1, 1, false), nn.BatchNorm1d(1))
    local weight = nn.init.ones_(model[1].weight)
    model[2].weight = weight
    weight:sum():backward()
    model:to(tensors.device, "float64")
    assert.is_true(rawequal(weight, model[2].weight))
    assert.same({ 3, "float64", "float64" }, { #model:parameters(), weight.dtype, weight.grad.dtype })
    assert.same({ "float64", "int64" }, { model[3].running_var.dtype, model[3].num_batches_tracked.dtype })
    assert.equal("float32", model:to(ddp.zeros(1))[1].weight.dtype)
    assert_raises(function()
      model:to("int64")
    end, '"float32"', 'not "int64"')
  end)

  describe("state dicts", function()
    local function network()
      return nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.BatchNorm1d(3))
    end

    it("have PyTorch's names, each name of a tie, and no transient buffer", function()
      local model, keys = network(), {}
      model.tied, model.cache = model[1].bias, nn.Buffer(ddp.zeros(1), { persistent = false })
      for key, tensor in pairs(model:state_dict()) do
        keys[#keys + 1] = key
        assert.is_false(tensor.requires_grad)
      end
      table.sort(keys)
      local expected = "0.bias 0.weight 2.bias 2.num_batches_tracked 2.running_mean 2.running_var 2.weight tied"
      assert.equal(expected, table.concat(keys, " "))
    end)

    it("load by copying, with or without a module. prefix", function()
      local source, target, state = network(), network():double(), {}
      for key, tensor in pairs(source:state_dict()) do
        state["module." .. key] = tensor
      end
      target:load_state_dict(state)
      tensors.assert_close(target[1].weight, source[1].weight, 0)
      assert.equal("float64", target[1].weight.dtype)
    end)

    it("name all that does not fit, and then change nothing", function()
      local model, state = network(), network():state_dict()
      local before = model[1].weight:clone()
      state["0.bias"], state["2.bias"], state.extra = nil, ddp.zeros(1), ddp.zeros(1)
      assert_raises(function()
        model:load_state_dict(state)
      end, "missing: 0.bias", "unexpected: extra", "2.bias has shape {1}, but the model's has {3}")
      tensors.assert_close(model[1].weight, before, 0)
      state["2.bias"] = ddp.ones(3)
      assert.same({ { "0.bias" }, { "extra" } }, { model:load_state_dict(state, { strict = false }) })
      assert.same({ 1, 1, 1 }, model[3].bias:tolist())
    end)
  end)

  it("prints as a tree", function()
    local model = nn.Sequential(nn.Conv2d(1, 8, 3, { padding = 1 }), nn.Sequential(nn.Linear(2, 3, false)))
    local expected = [[
Sequential(
  (0): Conv2d(1, 8, kernel_size = {3, 3}, padding = {1, 1})
  (1): Sequential(
    (0): Linear(in_features = 2, out_features = 3, bias = false)
  )
)]]
    assert.equal(expected, tostring(model))
  end)
end)
