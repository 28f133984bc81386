local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("assignment", function()
  it("drops a value's leading dimensions of size 1", function()
    local x = ddp.zeros(4)
    x[1] = ddp.tensor({ 7 })
    x[{ { 2, 3 } }] = ddp.tensor({ { 8, 9 } })
    x[ddp.tensor({ 4 }):long()] = ddp.tensor({ { 5 } })
    assert_close(x, { 7, 8, 9, 5 })
  end)

  it("through a view that was made under no_grad works only under no_grad", function()
    local leaf = ddp.ones(2, 2):requires_grad_()
    for _, base in ipairs({ leaf * 2, leaf }) do
      local view = ddp.no_grad(ddp.t, base)
      for _, target in ipairs({ view, view[1] }) do
        assert_raises(function()
          target:mul_(3)
        end, "made under no_grad")
      end
      ddp.no_grad(ddp.zero_, view)
      view:detach():add_(1)
      assert_close(base, ddp.ones(2, 2))
    end
  end)
end)

describe("ddp.tensor", function()
  it("refuses a list with a gap or with names, rather than cutting it short", function()
    assert_raises(function()
      ddp.tensor({ [1] = 1, [3] = 3 })
    end, "has no nil")
    assert_raises(function()
      ddp.tensor({ 1, nil, 3 })
    end, "nil")
    assert_raises(function()
      ddp.tensor({ 1, 2, dtype = "int64" })
    end, "dtype", "a table of their own")
  end)
end)
