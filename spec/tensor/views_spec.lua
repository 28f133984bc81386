local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function numbers(...)
  return ddp.arange(ddp.empty(...):numel(), { dtype = "float64" }):view(...):clone()
end

describe("views", function()
  it("include T and mT", function()
    assert_close(numbers(2, 2).T, { { 1, 3 }, { 2, 4 } })
    assert.same(
      { { 4, 3, 2 }, { 2, 4, 3 }, {} },
      { numbers(2, 3, 4).T.shape, numbers(2, 3, 4).mT.shape, numbers(1)[1].T.shape }
    )
  end)

  it("carry a write to their base, with its gradient", function()
    local leaf = numbers(3, 3):requires_grad_()
    local x = leaf:clone()
    x:diagonal(1):mul_(10)
    x:unfold(1, 1, 2):neg_()
    x:sum():backward()
    assert_close(x, { { -1, -20, -3 }, { 4, 5, 60 }, { -7, -8, -9 } })
    assert_close(leaf.grad, { { -1, -10, -1 }, { 1, 1, 10 }, { -1, -1, -1 } })
  end)

  it("that overlap refuse writes, and follow a change to their base", function()
    local leaf = numbers(4):requires_grad_()
    local x = leaf:clone()
    local windows = x:unfold(1, 3, 1)
    assert_raises(function()
      windows:add_(1)
    end, "share memory")
    x:mul_(2)
    windows:matmul(ddp.ones(3, 1, { dtype = "float64" })):sum():backward()
    assert_close(leaf.grad, { 2, 4, 4, 2 })
  end)

  it("by as_strided stay within their input, and never guess at its layout", function()
    assert_raises(function()
      numbers(4):as_strided({ 3 }, { 2 })
    end, "reach outside the 4 elements")
    assert_raises(function()
      numbers(2, 2)[2]:as_strided({ 1 }, { 1 }, 1)
    end, "input starts later")
    assert_raises(function()
      ddp.nn.functional.conv2d(numbers(1, 2, 2, 2), numbers(2, 2, 1, 1)):as_strided({ 2 }, { 1 })
    end, "call :contiguous()")
  end)

  it("stay right when their base changes its shape in place", function()
    local leaf = numbers(2, 3):requires_grad_()
    local x = leaf * 1
    local row = x[1]
    ddp.no_grad(ddp.unsqueeze_, x:t_(), 1)
    row:mul_(5)
    assert.same({ 1, 3, 2 }, x.shape)
    x:square():sum():backward()
    assert_close(leaf.grad, { { 50, 100, 150 }, { 8, 10, 12 } })
    assert_raises(function()
      leaf:t_()
    end, "leaf that requires a gradient")
    assert.same({ 3, 2 }, ddp.no_grad(ddp.t_, leaf).shape)
  end)
end)

describe("cat", function()
  it("joins many rows along any dimension, also with the channels last", function()
    for _, order in ipairs({ { 1, 2, 3, 4 }, { 1, 4, 2, 3 } }) do
      for dim = 1, 4 do
        local whole = numbers(33, 5, 6, 40):permute(order)
        local parts = whole:tensor_split({ 2, 4 }, dim)
        assert.is_true(ddp.cat({ parts[1]:clone(), parts[2]:clone(), parts[3]:clone() }, dim):equal(whole))
      end
    end
  end)
end)

describe("arithmetic", function()
  it("has %, with the sign of the divisor", function()
    assert.same(
      { { 2, 1 }, { -1, 1 } },
      { (ddp.tensor({ -7, 7 }, "int64") % 3):tolist(), (7 % ddp.tensor({ -2, 1.5 })):tolist() }
    )
  end)

  it("refuses to divide integers by zero", function()
    assert_raises(function()
      print(ddp.arange(3) % 0)
    end, "remainder: other is 0")
    assert_raises(function()
      print(ddp.arange(3):floor_divide(ddp.arange(3) - 2))
    end, "divisor 2 is 0")
    assert.equal(-2 ^ 63, (ddp.tensor(-2 ^ 62, "int64") * 2):floor_divide(-1):item())
  end)

  it("has PyTorch's other names", function()
    assert.same(
      { ddp.gt, ddp.cat, ddp.clamp_, ddp.logit },
      { ddp.greater, ddp.concat, ddp.ones(1).clip_, ddp.special.logit }
    )
  end)

  it("in place refuses a result that does not fit", function()
    assert_raises(function()
      ddp.arange(3):exp_()
    end, "exp_: the result is float32")
    assert_raises(function()
      ddp.ones(1):hypot_(ddp.ones(2))
    end, "cannot be stored in input of shape {1}")
  end)
end)
