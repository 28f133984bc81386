local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")
local waves = require("spec.support.waves")

local nn = ddp.nn
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function parameter_with(grad)
  local parameter = nn.Parameter(ddp.zeros(grad.shape, { dtype = grad.dtype }))
  parameter.grad = grad
  return parameter
end

--- Row 2 holds 3, as 1 + 2; the dense gradient is 4.
local function sparse_and_dense()
  local sparse = ddp.sparse_coo_tensor(layers.tensor({ { 2, 2 } }, "int64"), ddp.tensor({ 1, 2 }), { 3 })
  return { parameter_with(sparse), parameter_with(ddp.tensor({ -4 })), nn.Parameter(ddp.ones(1)) }
end

describe("gradient clipping", function()
  for _, case in ipairs(fixture.clippings) do
    it("matches PyTorch for norm_type " .. case[1], function()
      local parameters = {}
      for phase, shape in ipairs({ { 3, 4 }, { 5 }, {} }) do
        parameters[phase] = parameter_with(layers.strided(waves.wave(shape, phase)))
      end
      local found = { nn.utils.clip_grad_norm_(parameters, 0.5, case[1]) }
      for position, parameter in ipairs(parameters) do
        found[position + 1] = waves.digest(parameter.grad)
      end
      assert_close(found, case[2], 1e-9)
    end)
  end

  it("takes hundreds of gradients, large and small, in each dtype", function()
    for dtype, tolerance in pairs({ float32 = 1e-5, float64 = 1e-7, bfloat16 = 1e-2 }) do
      local parameters, squares = {}, 0
      for position = 1, 200 do
        local count, value = position % 97 == 0 and 9000 or position % 3, position % 4 + 1
        parameters[position] = parameter_with(ddp.full({ count }, value, { dtype = dtype }))
        squares = squares + count * value ^ 2
      end
      assert_close(nn.utils.clip_grad_norm_(parameters, math.sqrt(squares) / 2), math.sqrt(squares), tolerance)
      for _, position in ipairs({ 1, 97, 191, 194, 200 }) do
        local grad, half = parameters[position].grad, (position % 4 + 1) / 2
        assert_close({ grad:amin(), grad:amax() }, { half, half }, tolerance)
      end
    end
  end)

  it("measures all of a very large gradient, in any norm", function()
    local grad = layers.random(333, 401):t()
    grad[{ 401, 333 }] = -9
    for _, p in ipairs({ 1, 2, 3, math.huge }) do
      local expected = p == math.huge and 9 or (grad:abs() ^ p):sum() ^ (1 / p)
      assert_close(nn.utils.clip_grad_norm_({ parameter_with(grad) }, math.huge, p), expected, 1e-9)
    end
  end)

  it("sums the repeated rows of a sparse gradient first", function()
    local parameters = sparse_and_dense()
    assert_close(nn.utils.clip_grad_norm_(parameters, math.huge), 5)
    assert_close(nn.utils.clip_grad_norm_(parameters, 1), 5)
    assert_close({ parameters[1].grad:to_dense(), parameters[2].grad }, { { 0, 0.6, 0 }, { -0.8 } })
    parameters = sparse_and_dense()
    nn.utils.clip_grad_value_(parameters, 2.5)
    assert_close({ parameters[1].grad:to_dense(), parameters[2].grad }, { { 0, 2.5, 0 }, { -2.5 } })
  end)

  it("gives 0 without gradients, and raises on request if they are not finite", function()
    assert_close(nn.utils.clip_grad_norm_({}, 1), 0)
    assert_close(nn.utils.clip_grad_norm_(parameter_with(ddp.ones(0)), 1, math.huge), 0)
    assert_raises(function()
      nn.utils.clip_grad_norm_(parameter_with(ddp.tensor({ 1 / 0 })), 1, { error_if_nonfinite = true })
    end, "the gradients' norm is inf")
    assert_raises(function()
      nn.utils.clip_grad_norm_(nn.Linear(1, 1), 1)
    end, "model:parameters()")
  end)
end)
