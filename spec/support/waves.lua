--- The inputs and digests of spec/ops/make_vocabulary_fixture.py.
local ddp = require("ddp")

local waves = {}

function waves.wave(shape, phase)
  local counts = ddp.arange(ddp.empty(shape):numel(), { dtype = "float64" })
  return (counts * 1.7 + phase):sin():reshape(shape)
end

function waves.digest(tensor)
  local function weighted(phase)
    return (tensor * waves.wave(tensor.shape, phase)):sum():item()
  end
  return { tensor.shape, weighted(0.3), weighted(1.9) }
end

--- Of the result of `fn` on waves of these shapes, and of each one's gradient.
function waves.digests(fn, ...)
  local inputs = {}
  for phase, shape in ipairs({ ... }) do
    inputs[phase] = waves.wave(shape, phase):detach():requires_grad_()
  end
  local result = fn(unpack(inputs))
  local found = { result, ddp.autograd.grad((result * waves.wave(result.shape, 0)):sum(), inputs) }
  for position, tensor in ipairs(found) do
    found[position] = waves.digest(tensor)
  end
  return found
end

return waves
