local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function grid()
  return ddp.arange(12, { dtype = "float32", device = tensors.device }):view(3, 4)
end

describe("indexing", function()
  it("takes positions from either end, and inclusive ranges", function()
    assert_close(grid()[2], { 5, 6, 7, 8 })
    assert_close(grid()[-1][-2], 11)
    assert_close(grid()[{ {}, 2 }], { 2, 6, 10 })
    assert_close(grid()[{ { 2, 3 }, { -2, -1 } }], { { 7, 8 }, { 11, 12 } })
    assert.same({ 0, 4 }, grid()[{ { 1, 0 } }].shape)
  end)

  it("takes masks and tensors of positions", function()
    local x = grid()
    assert_close(x[x:gt(9)], { 10, 11, 12 })
    assert_close(x[x:sum(2):lt(11)], { { 1, 2, 3, 4 } })
    assert.same({ 0 }, x[x:gt(99)].shape)
    assert_close(x[{ {}, ddp.tensor({ -1, 1 }, "int64") }], { { 4, 1 }, { 8, 5 }, { 12, 9 } })
  end)

  it("assigns numbers, lists and tensors through each form", function()
    local x = grid()
    x[1] = 0
    x[{ 2, { 1, 2 } }] = { -1, -2 }
    x[x:gt(10)] = ddp.tensor({ 100, 200 })
    x[{ {}, ddp.tensor({ 3 }, "int64") }] = 7
    assert_close(x, { { 0, 0, 7, 0 }, { -1, -2, 7, 8 }, { 9, 10, 7, 200 } })
  end)

  it("copies overlapping parts as if through a buffer", function()
    local x = ddp.arange(3000, { device = tensors.device })
    x[{ { 2, 3000 } }] = x[{ { 1, 2999 } }]
    assert_close(x[{ { 2, 3000 } }], ddp.arange(2999))
  end)

  for _, mistake in ipairs({
    { 0, "count from 1" },
    { 4, "4 is out of range for dimension 1 of shape {3, 4}" },
    { { 1, { 2, 5 } }, "5 is out of range for dimension 2" },
    { { 1, 1, 1 }, "too many indices" },
    { 1.5, "not 1.5" },
    { { {}, nil }, "ended with a nil" },
    { { nil, {} }, 'part 1 is nil; write "new"' },
    { { 1, nil, 1 }, "part 2 is nil" },
    { ddp.ones(2, { dtype = "bool" }), "a mask of shape {2} does not fit" },
  }) do
    it("refuses a key with: " .. mistake[2], function()
      assert_raises(function()
        print(grid()[mistake[1]])
      end, mistake[2])
    end)
  end
end)
