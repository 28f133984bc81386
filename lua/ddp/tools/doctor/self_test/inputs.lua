--- Describes the arguments of a check. Each function returns one that draws the tensor on the CPU.
local ddp = require("ddp")

local inputs = {}

---@alias ddp.doctor.Input fun(): ddp.Tensor|ddp.nn.Module

---@param shape integer[]
---@param deviation number? 1 by default
---@return ddp.doctor.Input
function inputs.normal(shape, deviation)
  return function()
    return ddp.randn(shape, { device = "cpu" }) * (deviation or 1)
  end
end

---@param shape integer[]
---@param low number
---@param high number
---@return ddp.doctor.Input
function inputs.uniform(shape, low, high)
  return function()
    return ddp.rand(shape, { device = "cpu" }) * (high - low) + low
  end
end

--- int64, from 1 to `most`.
---@param shape integer[]
---@param most integer
---@return ddp.doctor.Input
function inputs.indices(shape, most)
  return function()
    return ddp.randint(1, most, shape, { device = "cpu" })
  end
end

--- True at about seven places in ten.
---@param shape integer[]
---@return ddp.doctor.Input
function inputs.mask(shape)
  return function()
    return ddp.rand(shape, { device = "cpu" }):lt(0.7)
  end
end

return inputs
