-- The CPU's float32 methods, each against float64, which goes another way.
local convolutions = require("spec.support.convolutions")
local ddp = require("ddp")
local layers = require("spec.support.layers")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

for _, case in ipairs(convolutions) do
  describe("convolution by " .. case.name, function()
    it("follows float64", function()
      layers.assert_follows_float64(case.convolve, case.inputs(), "float32", 1e-5)
    end)

    it("gives the same on several threads", function()
      layers.assert_any_thread_count(case.convolve, case.inputs(), "float32", 1e-4)
    end)

    it("gives a sample the same alone and in a batch", function()
      local inputs = case.inputs()
      local x, weight = inputs[1]:float(), inputs[2]:float()
      local in_batch = case.convolve(x, weight):narrow(1, x:size(1), 1)
      tensors.assert_close(case.convolve(x:narrow(1, x:size(1), 1), weight), in_batch, 0)
    end)
  end)
end

it("convolution under autocast rounds its arguments, and what float32 gives for them", function()
  if tensors.device ~= "cpu" then
    return pending("not applicable: this run is on another device")
  end
  local function results(convolve, inputs)
    local output = convolve(unpack(inputs))
    ddp.manual_seed(1)
    local grads = { ddp.autograd.grad(output, inputs, { grad_outputs = ddp.randn(output.shape):bfloat16() }) }
    return { output:bfloat16(), grads[1]:bfloat16(), unpack(grads, 2) }
  end
  for position, case in ipairs(convolutions) do
    local given, rounded = case.inputs(), {}
    for i, input in ipairs(given) do
      given[i], rounded[i] = input:float():requires_grad_(), input:float():bfloat16():float():requires_grad_()
    end
    local function mixed(...)
      return ddp.autocast("bfloat16", case.convolve, ...)
    end
    local expected = results(case.convolve, rounded)
    for i, actual in ipairs(results(mixed, given)) do
      -- An unrounded weight would move most values. Another order of the sums moves a few.
      local is_far = (actual:float() - expected[i]):abs():gt(1e-4 * expected[i]:abs():max():item())
      assert(is_far:float():mean():item() < 0.01, ("%s: result %d"):format(case.name, i))
    end
    if position == 4 then
      given[1]:detach()[{ 2, 1, 3, 3 }] = math.huge
      local spoilt = mixed(unpack(given))
      assert.equal(9 * spoilt:size(2), spoilt:isfinite():logical_not():sum():item())
      tensors.assert_close_to_largest(spoilt[{ 2, {}, { 5, 11 } }], expected[1][{ 2, {}, { 5, 11 } }], 2 ^ -7)
    end
  end
end)

it("convolution follows float64 with the loops for AVX2", function()
  local code = [[
    for _, case in ipairs(require("spec.support.convolutions")) do
      require("spec.support.layers").assert_follows_float64(case.convolve, case.inputs(), "float32", 1e-5)
    end
  ]]
  local options = { env = { DDP_CONVOLUTION_AVX2 = "1" }, flags = { "--threads", "1" }, device = "cpu" }
  process.assert_succeeded(process.run_code(code, options))
end)
