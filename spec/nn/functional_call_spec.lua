local ddp = require("ddp")
local layers = require("spec.support.layers")
local ranks = require("spec.support.ranks")
local registry = require("ddp.nn.registry")
local tensors = require("spec.support.tensors")

local nn, functional_call = ddp.nn, ddp.func.functional_call
local assert_close, assert_raises, number = tensors.assert_close, tensors.assert_raises, ddp.tensor

local Digits = nn.Module:extend("Digits")

function Digits:init()
  self.ones = nn.Parameter(number(1))
  self.plain = { tens = nn.Parameter(number(2)) }
  self.list = nn.ParameterList({ number(3) })
  self.tied = self.ones
  self.calls = nn.Buffer(number(0))
  self.offset = number(0)
end

function Digits:forward(inside)
  self.calls = self.calls + 1
  local value = self.ones + 10 * self.plain.tens + 100 * self.list[1] + 1000 * self.tied + self.offset
  return value, inside and inside(self)
end

describe("ddp.func.functional_call", function()
  it("replaces members wherever they are kept, under all their names, and only for the call", function()
    local model = Digits()
    local given = { tied = number(4), ["plain.tens"] = number(5), ["list.0"] = number(6), calls = number(7) }
    local changes = registry.poll()
    local value, seen = functional_call(model, { given, { offset = number(0.5) } }, function(self)
      assert.equal(changes, registry.poll())
      return { self:parameters(), self:state_dict().ones, self:get_parameter("list.0") }
    end)
    assert_close({ value, seen, given.calls }, { 4654.5, { { 4, 5, 6 }, 4, 6 }, 8 })
    assert.equal(changes, registry.poll())
    assert_close({ model(), model.calls }, { 1321, 1 })
  end)

  it("nests, and puts everything back after an error", function()
    local model = Digits()
    local _, inner = functional_call(model, { ones = number(4), ["list.0"] = number(6) }, function(self)
      return { (functional_call(self, { ones = number(9) })), (self()) }
    end)
    assert_close(inner, { 9629, 4624 })
    assert.error(function()
      functional_call(model, { ones = number(4) }, error)
    end)
    assert_close(model(), 1321)
  end)

  it("has second derivatives, also where the module recomputes its activations", function()
    local Recomputing = nn.Sequential(nn.Linear(2, 2), nn.Tanh()):to(tensors.device):double()
    function Recomputing:forward(x)
      return ddp.autograd.recompute(function()
        return self[2](self[1](x))
      end)
    end
    layers.assert_differentiable(function(weight, x)
      return functional_call(Recomputing, { ["0.weight"] = weight * 2 }, x)
    end, { layers.random(2, 2), layers.random(3, 2) })
  end)

  it("names what it cannot replace", function()
    local model = Digits()
    assert_raises(function()
      functional_call(model, { ["list.1"] = number(1) })
    end, "Digits has no parameter, buffer or tensor named list.1")
    assert_raises(function()
      functional_call(model, { ones = number(1), tied = number(2) })
    end, "ones and tied are tied")
    assert_raises(function()
      functional_call(model, model:parameters())
    end, "must be a name")
    assert_raises(function()
      functional_call(model, { ones = 1 })
    end, "ones must be a tensor")
  end)

  it("sends nothing, so that each rank can adapt to tasks of its own", function()
    ranks.run(2, function(lib, on)
      local dist, options = lib.dist, { dtype = "float64", device = lib.dist.device() }
      local function gradient(wrap, split)
        lib.manual_seed(1)
        local model = wrap(lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Tanh()):to(options))
        local losses = dist.per_rank(function(tasks)
          local own, before = {}, dist.stats().collectives
          for task = 1, #tasks do
            local weight = model[1].weight
            local slope = lib.autograd.grad(model(tasks[task]):square():sum(), weight, { create_graph = true })
            own[task] = lib.func.functional_call(model, { ["0.weight"] = weight - slope }, tasks[task] * 2):sum()
          end
          assert(dist.stats().collectives == before)
          return lib.stack(own)
        end, split(lib.randn({ 3, 4, 2 }, options)))
        losses:mean():backward()
        return model[1].weight.grad
      end
      local function same(value)
        return value
      end
      on.assert_close(gradient(lib.nn.DDP, dist.split), dist.solo(gradient, same, same), 1e-10)
    end)
  end)
end)
