-- A NaN or an infinity reaches what depends on it, and no more.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local INF = math.huge

describe("a convolution of 3 x 3", function()
  local function spoilt_pixels(images)
    return images:isfinite():logical_not():any(2):sum():item()
  end

  for _, value in ipairs({ 0 / 0, INF }) do
    it(("spoils 9 pixels for one that is %s"):format(value), function()
      ddp.manual_seed(1)
      local x, weight, grad = ddp.randn(3, 64, 16, 16), ddp.rand(64, 64, 3, 3):add(0.1), ddp.randn(3, 64, 16, 16)
      local sound = F.conv2d(x, weight, { padding = 1 })
      x[{ 2, 1, 8, 8 }], grad[{ 3, 1, 5, 5 }] = value, value
      local y = F.conv2d(x:requires_grad_(), weight, { padding = 1 })
      assert.same({ 9, value == INF and 0 or 9 * 64 }, { spoilt_pixels(y), y:isnan():sum():item() })
      assert.is_true(y[1]:equal(sound[1]) and y[3]:equal(sound[3]))
      assert.is_true(ddp.where(y:isfinite(), y, sound):allclose(sound, 0, 1e-3))
      assert.equal(9, spoilt_pixels(ddp.autograd.grad(y, x, { grad_outputs = grad })))
    end)
  end

  it("spoils the gradients of only those weights that meet a NaN in a corner", function()
    local x, weight = ddp.ones(1, 64, 16, 16), ddp.ones(64, 64, 3, 3):requires_grad_()
    x[{ 1, 1, 1, 1 }] = 0 / 0
    F.conv2d(x, weight, { padding = 1 }):sum():backward()
    assert.equal(64 * 4, weight.grad:isnan():sum():item())
  end)
end)

describe("at an infinite input", function()
  local function smooth_l1(x)
    return F.smooth_l1_loss(x, ddp.zeros_like(x), { reduction = "none", beta = 2 })
  end

  -- The function, and its limits and those of its derivative towards -infinity and +infinity.
  for name, case in pairs({
    smooth_l1_loss = { smooth_l1, { INF, INF }, { -1, 1 } },
    gelu = { F.gelu, { 0, INF }, { 0, 1 } },
    ["gelu by tanh"] = { F.gelu, { 0, INF }, { 0, 1 }, "tanh" },
    silu = { F.silu, { 0, INF }, { 0, 1 } },
    softplus = { F.softplus, { 0, INF }, { 0, 1 } },
    logsigmoid = { F.logsigmoid, { -INF, 0 }, { 1, 0 } },
    sigmoid = { ddp.sigmoid, { 0, 1 }, { 0, 0 } },
    tanh = { ddp.tanh, { -1, 1 }, { 0, 0 } },
    leaky_relu = { F.leaky_relu, { 0, INF }, { 0, 1 }, 0 },
  }) do
    it(name .. " and its gradient take their limits, and a NaN stays one", function()
      for _, dtype in ipairs({ "float32", "float64", "float16" }) do
        local x = ddp.tensor({ -INF, INF, 0 / 0 }, { dtype = dtype, requires_grad = true })
        local y = case[1](x, unpack(case, 4))
        y:backward(ddp.ones_like(y))
        tensors.assert_close({ y, x.grad:narrow(1, 1, 2) }, { { case[2][1], case[2][2], 0 / 0 }, case[3] })
      end
    end)
  end
end)

describe("a reduction over an infinite element", function()
  it("gives the finite ones PyTorch's gradient of 0", function()
    local x = ddp.tensor({ INF, 100, 0 }, { requires_grad = true })
    for _, result in ipairs({ x:logsumexp(1), x:norm(2), x:norm(3), x:norm(-1), x:norm(-2) }) do
      tensors.assert_close(ddp.autograd.grad(result, x):narrow(1, 2, 2), { 0, 0 })
    end
    tensors.assert_close({ x:logsumexp(1), x:norm(-1) }, { INF, 0 })
  end)
end)

it("lerp and quantile are exact at an infinite end, and do not overflow between large ones", function()
  local from, to = ddp.tensor({ -INF, 2, INF, -3e38, 0 / 0, -INF }), ddp.tensor({ 1, INF, INF, 3e38, 1, INF })
  for weight, expected in pairs({
    [0] = { -INF, 2, INF, -3e38, 0 / 0, -INF },
    [0.25] = { -INF, INF, INF, -1.5e38, 0 / 0, 0 / 0 },
    [0.75] = { -INF, INF, INF, 1.5e38, 0 / 0, 0 / 0 },
    [1] = { 1, INF, INF, 3e38, 0 / 0, INF },
  }) do
    for position, value in ipairs(expected) do
      tensors.assert_close(from:lerp(to, weight)[position], value)
    end
  end
  tensors.assert_close(ddp.tensor({ 1, 2, INF }):quantile(ddp.tensor({ 0.5, 0.9, 1 })), { 2, INF, INF })
end)
