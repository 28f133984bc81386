local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F, nn = ddp.nn.functional, ddp.nn

local CASES = {
  LeakyReLU = {
    nn.LeakyReLU(0.2),
    function(x)
      return x:relu() - 0.2 * (-x):relu()
    end,
  },
  GELU = {
    nn.GELU(),
    function(x)
      return x * (1 + (x / math.sqrt(2)):erf()) / 2
    end,
  },
  ["GELU by tanh"] = {
    nn.GELU("tanh"),
    function(x)
      return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x ^ 3)):tanh()) / 2
    end,
  },
  SiLU = {
    nn.SiLU(),
    function(x)
      return x / (1 + (-x):exp())
    end,
  },
  Softplus = {
    nn.Softplus(2, 3),
    function(x)
      return ddp.where(x:gt(1.5), x, (1 + (2 * x):exp()):log() / 2)
    end,
  },
  logsigmoid = {
    F.logsigmoid,
    function(x)
      return -(1 + (-x):exp()):log()
    end,
  },
  Tanh = {
    nn.Tanh(),
    function(x)
      return 1 - 2 / (1 + (2 * x):exp())
    end,
  },
  Sigmoid = {
    nn.Sigmoid(),
    function(x)
      return 1 / (1 + (-x):exp())
    end,
  },
}

describe("activations", function()
  for name, case in pairs(CASES) do
    it(name .. " in float32 follows float64 far into both tails", function()
      local inputs = { (ddp.arange(2001, { device = tensors.device }) - 1001):float():double() / 8 }
      local function activate(x)
        return case[1](x) * 1
      end
      layers.assert_follows_float64(activate, inputs, "float32", 1e-5)
    end)

    it(name .. " has the same slope at the largest numbers as at large ones", function()
      local function slopes(size)
        local x = layers.tensor({ -size, size }, "float32"):requires_grad_()
        return ddp.autograd.grad(case[1](x):sum(), x)
      end
      tensors.assert_close(slopes(3e38), slopes(1e3))
    end)

    it(name .. " has no curvature far out, even in float16", function()
      local x = layers.tensor({ -6e4, -300, -20, 20, 300, 6e4 }, "float16"):requires_grad_()
      local slopes = ddp.autograd.grad((case[1](x) * 1):sum(), x, { create_graph = true })
      tensors.assert_close(ddp.autograd.grad((slopes + x):sum(), x), ddp.ones_like(x), 1e-3)
    end)

    it(name .. " leaves alone a gradient that something else holds", function()
      ddp.manual_seed(1)
      local inputs = { layers.random(3, 4), layers.random(3, 4) }
      local function sharing(activate)
        return function(x, y)
          return ((y * 2 + activate(x)) + activate(y)) * 3
        end
      end
      tensors.assert_close(
        layers.result_and_gradients(sharing(case[1]), inputs),
        layers.result_and_gradients(sharing(case[2]), inputs),
        1e-10
      )
    end)
  end

  for name, case in pairs(CASES) do
    it(name .. " follows its definition, with two derivatives", function()
      ddp.manual_seed(1)
      local function activate(x)
        return case[1](x)
      end
      local inputs = { layers.random(3, 4) * 2 }
      tensors.assert_close(activate(inputs[1]), case[2](inputs[1]), 1e-12)
      layers.assert_differentiable(activate, inputs)
      layers.assert_any_layout(activate, inputs)
      layers.assert_follows_float64(activate, { layers.random(100) * 10 }, "float32", 1e-5)
      assert.same({ 0, 3 }, activate(layers.random(0, 3)).shape)
    end)
  end

  it("change their input on request, with the same gradient", function()
    for _, activate in ipairs({ F.silu, F.leaky_relu }) do
      local inputs = { layers.random(5) }
      local function in_place(x)
        local copy = x:clone()
        activate(copy, { inplace = true })
        return copy
      end
      tensors.assert_close(layers.result_and_gradients(in_place, inputs), layers.result_and_gradients(activate, inputs))
    end
  end)

  it("refuse integers", function()
    tensors.assert_raises(function()
      F.gelu(ddp.arange(3))
    end, "gelu", "int64")
  end)
end)
