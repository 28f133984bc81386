local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("shorthands", function()
  local x, v = layers.tensor({ { 1, 2 }, { 4, 8 } }), layers.tensor({ 3, 4 })

  it("compute what their names say", function()
    assert_close({ v:square(), v:reciprocal() }, { { 9, 16 }, { 1 / 3, 1 / 4 } })
    assert_close({ x:log2(), (v * 0 + 100):log10() }, { { { 0, 1 }, { 2, 3 } }, { 2, 2 } })
    assert_close({ v:clamp_min(3.5), v:clamp_max(3.5) }, { { 3.5, 4 }, { 3, 3.5 } })
    assert_close(layers.tensor({ -1 / 0, 0 / 0, 1 }):isinf(), { true, false, false })
    assert_close({ x:mm(x), x:mv(v), v:dot(v) }, { { { 9, 18 }, { 36, 72 } }, { 11, 44 }, 25 })
    assert_close(v:outer(x[1]), { { 3, 6 }, { 4, 8 } })
    assert_close({ x:unbind(2), ddp.ones(0, 2):unbind() }, { { { 1, 4 }, { 2, 8 } }, {} })
    assert_close({ x:roll(1), x:roll({ -1, 2 }, { 1, 2 }) }, { { { 8, 1 }, { 2, 4 } }, { { 4, 8 }, { 1, 2 } } })
    assert_close(ddp.nn.functional.normalize(ddp.stack({ v, v * 0 })), { { 0.6, 0.8 }, { 0, 0 } })
  end)

  it("take a shape or a dtype from another tensor", function()
    assert_close(v:expand_as(x), { { 3, 4 }, { 3, 4 } })
    assert_close({ x:flatten():view_as(x), x:t():reshape_as(ddp.ones(4)) }, { x, { 1, 4, 2, 8 } })
    assert.are.same({ "uint8", "bool" }, { v:type_as(x:byte()).dtype, v:bool().dtype })
    assert_close({ v:new_zeros(1, 2), v:new_ones({ 1 }), v:new_full({ 1 }, 0.1) }, { { { 0, 0 } }, { 1 }, { 0.1 } }, 0)
    assert.are.same({ "float64", "int32" }, { v:new_zeros(1).dtype, v:new_ones(1, { dtype = "int32" }).dtype })
  end)

  it("are differentiable twice, in any layout", function()
    local function mixed(a)
      local rows = ddp.nn.functional.normalize(a:roll(1, 2), 3):unbind()
      return rows[1]:outer(rows[2]):square() + a:reciprocal():log2()
    end
    layers.assert_differentiable(mixed, { x })
    layers.assert_any_layout(mixed, { x })
  end)

  it("name themselves in errors", function()
    assert_raises(function()
      x:mm(v)
    end, "mm: mat2 must have 2 dimensions")
  end)
end)
