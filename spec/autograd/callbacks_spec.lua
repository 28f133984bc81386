local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
local Function, gradcheck = ddp.autograd.Function, ddp.testing.gradcheck

local function leaf(values)
  return ddp.tensor(values, { dtype = "float64", device = tensors.device, requires_grad = true })
end

local function square_with_slope(slope)
  return Function("Square", {
    forward = function(ctx, x)
      ctx:save_for_backward(x)
      return x * x
    end,
    backward = function(ctx, grad)
      return grad * slope * ctx:saved_tensors()
    end,
  })
end

describe("a Function", function()
  it("has the derivatives that its backward gives, twice over", function()
    assert.is_true(gradcheck(square_with_slope(2), { leaf({ 1, -2 }) }, { second_order = true }))
    assert_raises(function()
      gradcheck(square_with_slope(3), { leaf({ 1, -2 }) })
    end, "the gradient for input 1 at {1}")
  end)

  it("may save its result, take plain values and return several", function()
    local scaled_exp = Function("ScaledExp", {
      forward = function(ctx, scale, x)
        local y = x:exp() * scale
        ctx:save_for_backward(y)
        return y, "text", x + 1
      end,
      backward = function(ctx, grad_y, _, grad_shifted)
        return nil, grad_y * ctx:saved_tensors() + grad_shifted
      end,
    })
    assert.is_true(gradcheck(scaled_exp, { 3, leaf({ 0.5, 1 }) }, { second_order = true }))
    local x = leaf(0)
    scaled_exp(3, x):backward()
    assert_close(x.grad, 3)
  end)

  it("runs in a hot loop, and its context is dropped with the graph", function()
    local contexts = setmetatable({}, { __mode = "k" })
    local double = Function("Double", {
      forward = function(ctx, x)
        contexts[ctx] = true
        return x * 2
      end,
      backward = function(_, grad)
        return grad * 2
      end,
    })
    local x = leaf(1)
    for _ = 1, 3000 do
      double(x):backward()
    end
    assert_close(x.grad, 6000)
    collectgarbage()
    x:backward()
    collectgarbage()
    assert.is_nil(next(contexts))
  end)

  it("leaves the engine usable after an error in its backward", function()
    local function with_backward(backward)
      return Function("Broken", {
        forward = function(_, x)
          return x + 0
        end,
        backward = backward,
      })(leaf({ 1, 2 })):sum()
    end
    assert_raises(function()
      with_backward(function()
        error("no gradient today")
      end):backward()
    end, "no gradient today")
    assert_raises(function()
      with_backward(function()
        return ddp.ones(3)
      end):backward()
    end, "gradient 1 of Broken has shape {3}")
    local x = leaf(3);
    (x * x):backward()
    assert_close(x.grad, 6)
  end)
end)

describe("a tensor hook", function()
  it("sees the whole gradient once, may replace it, and can be removed", function()
    local x, seen = leaf(3), {}
    local hook = x:register_hook(function(grad)
      seen[#seen + 1] = grad:item()
      return grad * 10
    end)
    local y = x * x
    y:register_hook(function(grad)
      return grad * 2
    end);
    (y + x):backward()
    assert_close(x.grad, 130)
    hook:remove()
    x:backward()
    assert_close(x.grad, 131)
    assert.same({ 13 }, seen)
  end)

  it("may run a backward of its own", function()
    local x, other = leaf(3), leaf(5)
    x:register_hook(function()
      ddp.enable_grad(function()
        (other * other):backward()
      end)
    end);
    (x * x):backward()
    assert_close({ x.grad, other.grad }, { 6, 10 })
  end)
end)
