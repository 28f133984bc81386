local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("a tensor", function()
  it("is made from nested lists, as float32 unless told otherwise", function()
    local x = ddp.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
    local device = tensors.device == "cuda" and "cuda:0" or "cpu"
    assert.same(
      { "float32", device, { 2, 3 }, 2, 6, 3 },
      { x.dtype, x.device, x.shape, x:dim(), x:numel(), x:size(-1) }
    )
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, x:tolist())
    assert.equal("bool", ddp.tensor({ true, false }).dtype)
    assert.equal("int64", ddp.tensor({ 1 }, { dtype = "int64" }).dtype)
  end)

  it("may be a scalar or empty", function()
    assert.same({ {}, 2.5 }, { ddp.tensor(2.5).shape, ddp.tensor(2.5):item() })
    assert.same({ 0 }, ddp.tensor({}).shape)
    assert.same({ 0, 12 }, ddp.zeros(0, 3, 4):view(0, -1).shape)
    assert.same({ 0, 0, 0 }, ddp.zeros(0, 3):sum(1):tolist())
  end)

  it("names the place where lists are ragged or hold something else", function()
    assert_raises(function()
      ddp.tensor({ { 1, 2 }, { 3 } })
    end, "data[2] is a list of 1", "a list of 2")
    assert_raises(function()
      ddp.tensor({ 1, "two" })
    end, 'data[2] is "two"')
    assert_raises(function()
      ddp.tensor({ 300 }, "uint8")
    end, "data[1] is 300", "uint8")
  end)

  it("promotes types as PyTorch does, with whole numbers as integers", function()
    local labels, bytes, half = ddp.arange(3), ddp.ones(3, { dtype = "uint8" }), ddp.ones(3, { dtype = "float16" })
    local expectations = {
      { labels + 1, "int64" },
      { labels + 0.5, "float32" },
      { labels / 2, "float32" },
      { ddp.pow(1.5, 2), "float32" },
      { bytes + 1, "uint8" },
      { bytes + labels, "int64" },
      { bytes + labels:sum(), "uint8" },
      { half * 0.5, "float16" },
      { half * ddp.tensor(1, "float64"), "float16" },
      { labels * ddp.tensor(1, "float64"), "float64" },
      { half + half:to("bfloat16"), "float32" },
      { labels:gt(1) + 1, "int64" },
    }
    for position, expectation in ipairs(expectations) do
      assert.equal(expectation[2], expectation[1].dtype, "expectation " .. position)
    end
  end)

  it("compares with a number in its own dtype", function()
    for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
      assert.is_true(ddp.tensor(0.1, dtype):eq(0.1):item())
    end
  end)

  it("broadcasts, with numbers on either side", function()
    local column, row = ddp.tensor({ { 1 }, { 2 } }), ddp.tensor({ 10, 20, 30 })
    assert_close(column + row, { { 11, 21, 31 }, { 12, 22, 32 } })
    assert_close(1 - 60 / row + 2 ^ -column, { { -4.5, -1.5, -0.5 }, { -4.75, -1.75, -0.75 } })
  end)

  it("counts ranges from 1 and includes both ends", function()
    assert.same({ 1, 2, 3 }, ddp.arange(3):tolist())
    assert.same({ 5, 3, 1 }, ddp.arange(5, 1, -2):tolist())
    assert_close(ddp.arange(0, 0.3, 0.1), { 0, 0.1, 0.2, 0.3 })
    assert.same({ 0 }, ddp.arange(0).shape)
    assert.equal(3, ddp.tensor({ 1, 5, 9, 9 }):argmax():item())
  end)

  it("takes any argument by keyword", function()
    local x = ddp.ones(2, 3)
    assert.same({ 2, 1 }, x:sum({ dim = 2, keepdim = true }).shape)
    assert.same({ 2, 1 }, ddp.sum(x, 2, { keepdim = true }).shape)
    assert.same({}, x:sum({}).shape)
    assert_raises(function()
      x:sum({ axis = 1 })
    end, 'sum: unknown option "axis"', "dim, keepdim")
    assert_raises(function()
      x:sum(1, { dim = 2 })
    end, "dim is given twice")
  end)

  it("gives a NaN of any bit pattern to Lua as a number", function()
    local value = (-(ddp.zeros(1) / 0)):item()
    assert.equal("number", type(value))
    assert.is_true(value ~= value)
  end)

  it("prints aligned, and leaves out the middle when large", function()
    assert.equal("{{ 1, -2},\n {30,  4}}\n[float32 {2, 2}]", tostring(ddp.tensor({ { 1, -2 }, { 30, 4 } }):to("cpu")))
    assert.equal("0.5000 [float32 {}, requires_grad]", tostring(ddp.tensor(0.5):to("cpu"):requires_grad_()))
    assert.equal("{   1,    2,    3, ..., 1998, 1999, 2000} [int64 {2000}]", tostring(ddp.arange(2000):to("cpu")))
  end)
end)

describe("a wrong argument", function()
  local x = ddp.ones(2, 3)
  local mistakes = {
    { "add", { x, ddp.ones(4) }, "add: shapes {2, 3} and {4} cannot be broadcast" },
    { "add", { x, "one" }, 'other must be a tensor or a number, not "one"' },
    { "add", { x }, "other must be a tensor or a number, not nil" },
    { "sum", { x, 0 }, "sum: dim is 0, but dimensions and indices count from 1" },
    { "sum", { x, 3 }, "dimension 3 is out of range; expected 1 to 2" },
    { "sum", { x, { 1, -2 } }, "dimension 1 is listed twice" },
    { "sum", { x, 1.5 }, "not 1.5" },
    { "exp", { x, 1, 2 }, "too many arguments" },
    { "view", { x, 4, -1 }, "shape {4, -1} does not fit the 6 elements of {2, 3}" },
    { "view", { x:t(), 6 }, "use reshape" },
    { "zeros", { 2 ^ 40, 2 ^ 40 }, "overflows" },
    { "zeros", { -1 }, "negative size" },
    { "zeros", { 2, { dtype = "float" } }, 'unknown dtype "float"' },
    { "zeros", { 2, { device = "gpu" } }, 'unknown device "gpu"' },
    { "mean", { ddp.arange(3) }, "must be floating-point, not int64 {3}" },
    { "narrow", { x, 2, 3, 2 }, "start 3 and length 2 do not fit dimension 2" },
    { "index_select", { x, 1, ddp.tensor({ 1, 3 }, "int64") }, "index[2] is 3" },
    { "cat", { { x, 1 } }, "a list whose item 2 is 1" },
    { "zeros", { { 2, 3, dtype = "int64" } }, "keywords go in a table of their own" },
    { "cat", { { x, x, dim = 2 } }, "keywords go in a table of their own" },
    { "fill_", { ddp.ones(2, { dtype = "uint8" }), 300 }, "is 300, which uint8 cannot hold" },
    { "full", { { 2 }, 2 ^ 31, "int32" }, "which int32 cannot hold" },
    { "masked_fill", { ddp.arange(2), ddp.arange(2):gt(1), -math.huge }, "-inf, which int64 cannot hold" },
    { "item", { x }, "shape {2, 3}" },
    { "div_", { ddp.arange(3), 2 }, "cannot be stored in input of dtype int64" },
    { "add_", { ddp.ones(1):expand(3), 1 }, "expanded" },
  }
  for _, mistake in ipairs(mistakes) do
    it(("to %s says: %s"):format(mistake[1], mistake[3]), function()
      assert_raises(function()
        -- A GPU reports a bad index at the next read.
        tostring(ddp[mistake[1]](unpack(mistake[2])))
      end, mistake[3])
    end)
  end
end)
