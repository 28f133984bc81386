-- One executable serves every x86-64 processor. QEMU stands in for those with narrower vectors than this machine's.
local ddp = require("ddp")
local process = require("spec.support.process")
local support = require("spec.support")
local tensors = require("spec.support.tensors")

local JOB = [[
  local ddp = require("ddp")
  local nn, F = ddp.nn, ddp.nn.functional
  ddp.manual_seed(1)
  local found = {}
  local function differentiate(name, model, input)
    local output = model(input:requires_grad_())
    F.cross_entropy(output:flatten(2), ddp.randint(1, 5, { output:size(1) })):backward()
    found[name], found[name .. " input"] = output:detach(), input.grad
    for parameter_name, parameter in model:named_parameters() do
      found[name .. " " .. parameter_name] = parameter.grad
    end
  end
  local function convolution(inputs, outputs, options)
    return nn.Conv2d(inputs, outputs, 3, { padding = 1, bias = false, stride = options and options.stride })
  end
  local images = nn.Sequential(
    convolution(3, 32), nn.BatchNorm2d(32), nn.SiLU(), convolution(32, 32), nn.GroupNorm(4, 32),
    convolution(32, 16, { stride = 2 }), nn.AvgPool2d(2), nn.Upsample({ size = 4, mode = "bilinear" })
  )
  differentiate("images", images, ddp.randn(2, 3, 12, 12))
  local dense = nn.Sequential(nn.Linear(140, 131), nn.GELU(), nn.LayerNorm(131), nn.Linear(131, 7))
  differentiate("dense", dense, ddp.randn(64, 140))
  differentiate("lstm", nn.LSTM(9, 20), ddp.randn(4, 7, 9))
  local Attention = nn.Module:extend("Attention")
  function Attention:forward(x)
    return F.scaled_dot_product_attention(x, x:sin(), x:cos(), { is_causal = true })
  end
  differentiate("attention", Attention(), ddp.randn(1, 2, 37, 20))

  local weight = nn.Parameter(ddp.rand(100))
  local optimizer = ddp.optim.AdamW({ weight })
  for _ = 1, 3 do
    weight.grad = (ddp.rand(100) - 0.5):exp():tanh()
    optimizer:step()
  end
  found.stepped = weight:detach()
  ddp.save(arg[1], found)
]]

local function results_under(launcher)
  return process.with_folder({ ["job.lua"] = JOB }, function(folder)
    local command = { unpack(launcher) }
    for _, word in ipairs({ support.executable, "--threads", "1", folder .. "/job.lua", folder .. "/found" }) do
      table.insert(command, word)
    end
    process.assert_succeeded(process.run_command(command))
    return ddp.load(folder .. "/found")
  end)
end

describe("an older processor", function()
  for model, vectors in pairs({ Haswell = "AVX2", Nehalem = "SSE alone" }) do
    it(("with %s gives the same gradients up to rounding, and the same bits in a step"):format(vectors), function()
      if jit.arch ~= "x64" then
        pending("not applicable: this is no x86-64 build")
      elseif process.run_command({ "qemu-x86_64", "--version" }).code ~= 0 then
        pending("this needs qemu-x86_64, from the package qemu-user")
      end
      local expected, found = results_under({}), results_under({ "qemu-x86_64", "-cpu", model })
      for name, values in pairs(expected) do
        local error_size = ((found[name] - values):abs():amax() / values:abs():amax()):item()
        assert(error_size < 1e-4, ("%s is off by %g"):format(name, error_size))
      end
      tensors.assert_close(found.stepped, expected.stepped, 0)
    end)
  end
end)
