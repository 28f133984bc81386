-- The CPU's float32 methods, each against float64, which goes another way.
local convolutions = require("spec.support.convolutions")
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

it("convolution follows float64 with the loops for AVX2", function()
  local code = [[
    for _, case in ipairs(require("spec.support.convolutions")) do
      require("spec.support.layers").assert_follows_float64(case.convolve, case.inputs(), "float32", 1e-5)
    end
  ]]
  local options = { env = { DDP_CONVOLUTION_AVX2 = "1" }, flags = { "--threads", "1" }, device = "cpu" }
  process.assert_succeeded(process.run_code(code, options))
end)
