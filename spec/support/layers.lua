--- What the specs of products, convolution, pooling, normalisation and losses share.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local layers = {}

--- Normal float64 values on the device under test.
function layers.random(...)
  return ddp.randn({ ... }, { dtype = "float64", device = tensors.device })
end

function layers.tensor(values, dtype)
  return ddp.tensor(values, { dtype = dtype or "float64", device = tensors.device })
end

--- The same values and shape, with dimension 2 last in memory.
function layers.channels_last(x)
  return x:transpose(2, -1):contiguous():transpose(2, -1)
end

--- The same values and shape, with a gap after each element.
function layers.strided(x)
  return ddp.stack({ x, x * 0 }, x:dim() + 1):select(-1, 1)
end

--- Nested lists of `shape`, whose elements `element` makes from their indices.
function layers.build(shape, element, ...)
  local depth = select("#", ...)
  if depth == #shape then
    return element(...)
  end
  local list, indices = {}, { ... }
  for i = 1, shape[depth + 1] do
    indices[depth + 1] = i
    list[i] = layers.build(shape, element, unpack(indices))
  end
  return list
end

local function leaves(inputs, dtype)
  local list = {}
  for i, input in ipairs(inputs) do
    list[i] = input:to(dtype):detach():requires_grad_()
  end
  return list
end

--- Checks first and second derivatives against finite differences.
function layers.assert_differentiable(fn, inputs)
  assert(ddp.testing.gradcheck(fn, leaves(inputs, "float64"), { second_order = true }))
end

--- What result_and_gradients weights the first element of a result by: cos(1) in 128ths.
layers.FIRST_WEIGHT = 69 / 128

--- The result of `fn` in `dtype`, then the gradient of each input under an uneven weighting of that result.
function layers.result_and_gradients(fn, inputs, dtype)
  inputs = leaves(inputs, dtype or "float64")
  local result = fn(unpack(inputs))
  -- Every dtype holds these weights exactly, so a narrow one is given the same gradient as float64.
  local weights = ddp.arange(result:numel(), { device = tensors.device }):double():cos():reshape(result.shape)
  weights = (weights * 128):round() / 128
  return { result:detach(), ddp.autograd.grad((result * weights):sum(), inputs) }
end

--- Checks that a narrower dtype gives float64's result and gradients, to `tolerance` of the largest value of each.
function layers.assert_follows_float64(fn, inputs, dtype, tolerance)
  local rounded = leaves(inputs, dtype)
  local expected = layers.result_and_gradients(fn, rounded)
  for i, actual in ipairs(layers.result_and_gradients(fn, rounded, dtype)) do
    assert(actual.dtype == dtype, ("value %d is %s, not %s"):format(i, actual.dtype, dtype))
    tensors.assert_close_to_largest(actual, expected[i], tolerance)
  end
end

--- Checks that the result and the gradients do not depend on how the inputs lie in memory.
function layers.assert_any_layout(fn, inputs)
  local expected = layers.result_and_gradients(fn, inputs)
  for _, rearrange in ipairs({ layers.strided, layers.channels_last }) do
    local moved = {}
    for i, input in ipairs(inputs) do
      moved[i] = input:dim() > 1 and rearrange(input) or layers.strided(input)
    end
    tensors.assert_close(layers.result_and_gradients(fn, moved), expected, 1e-10)
  end
end

--- Checks that several threads give what one does.
function layers.assert_any_thread_count(fn, inputs, dtype, tolerance)
  local before, found = ddp.get_num_threads(), {}
  for i, count in ipairs({ 1, 3 }) do
    ddp.set_num_threads(count)
    found[i] = layers.result_and_gradients(fn, inputs, dtype)
  end
  ddp.set_num_threads(before)
  for i, expected in ipairs(found[1]) do
    tensors.assert_close_to_largest(found[2][i], expected, tolerance)
  end
end

return layers
