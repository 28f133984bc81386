--- Compares a function's result and every gradient on the GPU with those in float64 on the CPU, relative to the largest
--- value of each. Both draw the same random numbers.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local TOLERANCES = { float64 = 1e-11, float32 = 2e-5, float16 = 2e-3, bfloat16 = 2e-2 }

---@param dtype string
---@param shapes integer[][] of the function's arguments
---@param compute fun(...: ddp.Tensor): ddp.Tensor
---@param options { reference: string?, tolerance: number? }? another dtype for the CPU, or another tolerance
return function(dtype, shapes, compute, options)
  options = options or {}
  local function results_on(device, precision)
    ddp.manual_seed(1)
    local function draw(shape)
      return ddp.randn(shape, { device = "cpu" }):to(dtype):to(precision):to(device)
    end
    local inputs = {}
    for i, shape in ipairs(shapes) do
      inputs[i] = draw(shape):requires_grad_()
    end
    local results = { compute(unpack(inputs)) }
    results[1]:mul(draw(results[1].shape)):sum():backward()
    for i, input in ipairs(inputs) do
      results[i + 1] = input.grad
    end
    return results
  end
  local actual = results_on("cuda", dtype)
  for i, expected in ipairs(results_on("cpu", options.reference or "float64")) do
    tensors.assert_close_to_largest(actual[i]:detach():cpu(), expected, options.tolerance or TOLERANCES[dtype])
  end
end
