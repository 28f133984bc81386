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

  it("takes steps, an ellipsis and new dimensions, as views", function()
    local x = grid()
    assert_close(x[{ { 1, -1, 2 }, { 2, 4, 2 } }], { { 2, 4 }, { 10, 12 } })
    assert_close(x[{ "...", 1 }], { 1, 5, 9 })
    assert_close(x[{ 2, "...", 3 }], 7)
    assert.same({ 1, 3, 1, 4, 1 }, x[{ "new", {}, "new", "...", "new" }].shape)
    assert.same({ 0, 4 }, x[{ { 2, 1, 5 } }].shape)
    x[{ "...", { 1, 4, 3 } }]:zero_()
    x[{ { 1, 3, 2 }, "new", 2 }] = { { -1 }, { -2 } }
    assert_close(x, { { 0, -1, 3, 0 }, { 0, 6, 7, 0 }, { 0, -2, 11, 0 } })
  end)

  it("broadcasts several tensors, and puts their dimensions first unless they are neighbours", function()
    local x = ddp.arange(24, { dtype = "float32" }):view(2, 3, 4)
    local rows, columns = ddp.tensor({ { 2 }, { 1 } }, "int64"), ddp.tensor({ -1, 1, 2 }, "int32")
    assert_close(x[{ 1, rows, columns }], { { 8, 5, 6 }, { 4, 1, 2 } })
    assert_close(x[{ {}, rows[1], columns }], { { 8, 5, 6 }, { 20, 17, 18 } })
    assert_close(x[{ rows[1], {}, columns }], { { 16, 20, 24 }, { 13, 17, 21 }, { 14, 18, 22 } })
    assert.same({ 2, 3, 1, 4 }, x[{ rows, "new", columns }].shape)
    assert.same({ 3, 3 }, x[{ ddp.tensor(1, "int64"), {}, columns }].shape)
    assert_close(x[{ x[{ "...", 1 }]:gt(10), columns }], { 16, 17, 22 })
    assert_close(x[{ ddp.tensor({ false, true }), 1, ddp.tensor({ true, false, false, true }) }], { 13, 16 })
    x[{ rows, {}, columns[{ { 1 } }] }] = { { { 1, 2, 3 } }, { { 4, 5, 6 } } }
    assert_close(x[{ "...", 4 }], { { 4, 5, 6 }, { 1, 2, 3 } })
  end)

  it("has gradients of both orders, for reading and assigning", function()
    local rows, columns = ddp.tensor({ 1, 3, 1 }, "int64"), ddp.tensor({ 2, 1, -2 }, "int64")
    local leaves = { grid():double():sin():requires_grad_(), ddp.ones(3, { dtype = "float64" }):requires_grad_() }
    ddp.testing.gradcheck(function()
      local x = leaves[1] * 2
      x[{ rows, columns }] = leaves[2]:exp()
      x[{ 2, { 1, 4, 3 } }] = leaves[2][1]
      return x[{ rows, rows }] * x[{ {}, { 2, 4, 2 }, "new" }]
    end, leaves, { second_order = true })
  end)

  it("checks each of several tensors against its own dimension", function()
    local one = ddp.ones(1, { dtype = "int64" })
    assert_raises(function()
      print(grid()[{ one, one * 5 }])
    end, "index[1] is 5", "4")
    assert_raises(function()
      print(grid()[{ one:expand(2), one:expand(3) }])
    end, "cannot be broadcast")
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
    { { { 3, 1, -1 } }, "to go backwards use flip" },
    { { "...", "..." }, 'one "..."' },
    { { "newaxis" }, 'part 1 is "newaxis"' },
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
