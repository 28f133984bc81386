local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("sorting", function()
  it("is stable, with NaN as the largest value", function()
    local x = layers.tensor({ 2, 0 / 0, 1, 2 })
    assert_close({ x:sort() }, { { 1, 2, 2, 0 / 0 }, { 3, 1, 4, 2 } })
    assert_close(x:argsort({ descending = true }), { 2, 1, 4, 3 })
    assert_close({ x:topk(1) }, { { 0 / 0 }, { 2 } })
    assert_close({ x:topk(2, { largest = false }) }, { { 1, 2 }, { 3, 1 } })
  end)

  it("gives as topk the start of the whole order, whatever the ties, the trend and the dtype", function()
    ddp.manual_seed(1)
    local ties = (layers.random(2, 1100) * 4):round()
    local rising = ddp.arange(1100, { device = tensors.device }):double():expand(2, 1100)
    for _, x in ipairs({ ties, ties:long(), ties:masked_fill(ties:eq(0), 0 / 0):float(), rising }) do
      for _, largest in ipairs({ true, false }) do
        local order = x:argsort(2, largest)
        for _, count in ipairs({ 1, 2, 7, 550, 551 }) do
          local positions = count == 7 and select(2, x:t():topk(count, 1, largest)):t()
            or select(2, x:topk(count, 2, largest))
          assert.is_true(ddp.equal(positions, order:narrow(2, 1, count)))
        end
      end
    end
  end)

  it("orders wide keys that differ only in their last digits, with ties kept in place", function()
    ddp.manual_seed(2)
    for _, count in ipairs({ 300, 5000 }) do
      for _, clusters in ipairs({ 3, count / 10, count }) do
        local x = ddp.randint(1, clusters, { count }):double() + ddp.randint(0, 40, { count }):double() * 2 ^ -39
        local values, expected = x:tolist(), ddp.arange(1, count):tolist()
        table.sort(expected, function(a, b)
          return values[a] < values[b] or values[a] == values[b] and a < b
        end)
        assert.are.same(expected, x:argsort():tolist())
      end
    end
  end)

  it("is differentiable twice, in any layout", function()
    local function top(x)
      return x:topk(2, 1) ^ 2 * x:sort(1):sum()
    end
    layers.assert_differentiable(top, { layers.random(3, 2) })
    layers.assert_any_layout(top, { layers.random(3, 2) })
  end)

  it("takes scalars and empty tensors, and checks k", function()
    assert_close({ layers.tensor(7):sort() }, { 7, 1 })
    assert.are.same({ 0, 1 }, layers.random(0, 3):topk(1).shape)
    assert.are.same({ 2, 0 }, layers.random(2, 3):topk(0).shape)
    assert_raises(function()
      ddp.ones(2, 3):topk(4)
    end, "topk: k is 4, but dimension 2 of shape {2, 3} has 3 values")
  end)
end)

describe("multinomial", function()
  local function shares(drawn)
    return ddp.nn.functional.one_hot(drawn, 5):double():mean(1)
  end

  it("draws in proportion to the weights, and never a class without one", function()
    ddp.manual_seed(3)
    local weights = ddp.tensor({ 0, 1, 0, 3, 0 })
    for _, drawn in ipairs({ weights:multinomial(2000, true), weights:expand(2000, 5):multinomial(1):flatten() }) do
      assert_close(shares(drawn), weights / 4, 0.04)
      assert_close(shares(drawn):gt(0), weights:gt(0))
    end
    assert_close(ddp.tensor({ { 0, 0, 2 }, { 2, 0, 0 } }):multinomial(2, true), { { 3, 3 }, { 1, 1 } })
  end)

  it("draws each class once without replacement", function()
    assert_close(ddp.tensor({ 5, 0, 1e-30, 1 }):multinomial(3):sort(), { 1, 3, 4 })
    assert.are.same({ 0, 2 }, ddp.ones(0, 3):multinomial(2).shape)
  end)

  it("names the row that cannot be drawn from", function()
    assert_raises(function()
      ddp.tensor({ { 1, 1 }, { 2, -1 } }):multinomial(1):tolist()
    end, "multinomial: row 2 of input has a weight that is negative")
    assert_raises(function()
      ddp.tensor({ 1, 0 }):multinomial(2):tolist()
    end, "row 1 of input has too few weights above 0")
  end)
end)
