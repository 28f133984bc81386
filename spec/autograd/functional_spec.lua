local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local functional, assert_close = ddp.autograd.functional, tensors.assert_close

local function tensor(values)
  return ddp.tensor(values, "float64", device)
end

describe("ddp.autograd.functional", function()
  local function scaled_squares(a, b)
    return a:square() * b
  end
  local function total(a, b)
    return scaled_squares(a, b):sum()
  end

  it("gives the derivatives that are worked out on paper, also under no_grad", function()
    local x, s = tensor({ 1, 2 }), tensor(3)
    local jacobians = ddp.no_grad(functional.jacobian, scaled_squares, { x, s, x })
    assert_close(jacobians[1], tensor({ { 6, 0 }, { 0, 12 } }))
    assert_close(jacobians[2], tensor({ 1, 4 }))
    assert_close(jacobians[3], tensor({ { 0, 0 }, { 0, 0 } }))
    local cross = tensor({ 2, 4 })
    assert_close(
      functional.hessian(total, { x, s }),
      { { tensor({ { 6, 0 }, { 0, 6 } }), cross }, { cross, tensor(0) } }
    )
    assert_close(functional.hessian(ddp.sum, x), tensor({ { 0, 0 }, { 0, 0 } }))

    local v, output = tensor({ 1, -2 }), tensor({ 3, 12 })
    assert_close({ functional.vjp(scaled_squares, { x, s }, v) }, { output, { tensor({ 6, -24 }), tensor(-7) } })
    assert_close({ functional.jvp(scaled_squares, { x, s }, { v, s }) }, { output, tensor({ 9, -12 }) })
    assert_close({ functional.hvp(total, { x, s }, { v, s }) }, { tensor(15), { tensor({ 12, 0 }), tensor(-6) } })
    assert.is_false(x.requires_grad or jacobians[1].requires_grad)
  end)

  it("keeps the graph under create_graph, and tells apart the two uses of one tensor", function()
    local x = tensor({ 1, 2 }):requires_grad_()
    local by_second = functional.jacobian(scaled_squares, { x, x }, true)[2]
    assert_close(by_second, tensor({ { 1, 0 }, { 0, 4 } }))
    by_second:sum():backward()
    assert_close(x.grad, tensor({ 2, 4 }))
  end)

  it("says what is wrong", function()
    local x = tensor({ 1, 2 })
    for text, call in pairs({
      ["inputs must be a floating-point tensor"] = { functional.jacobian, ddp.abs, x:long() },
      ["one tensor, not 2 values"] = { functional.jacobian, ddp.sort, x },
      ["that of one element"] = { functional.hessian, ddp.sin, x },
      ["the shape of v must be {2}"] = { functional.jvp, ddp.sin, x, x[1] },
    }) do
      tensors.assert_raises(function()
        call[1](unpack(call, 2))
      end, text)
    end
  end)
end)
