-- Masks, flips and triangles at sizes that take several blocks, against the same through whole lists of positions.
local ddp = require("ddp")

local COUNT = 40003

describe("over several blocks,", function()
  local numbers, mask, positions
  setup(function()
    ddp.manual_seed(1)
    numbers, mask = ddp.arange(COUNT, { dtype = "int64" }), ddp.rand(COUNT):lt(0.3)
    positions = {}
    for position, is_set in ipairs(mask:tolist()) do
      positions[#positions + 1] = is_set and position or nil
    end
    positions = ddp.tensor(positions, { dtype = "int64" })
  end)

  it("a mask reads and writes what its positions do, with their gradients", function()
    local x, values = ddp.randn(2, COUNT):requires_grad_(), ddp.randn(positions:numel()):requires_grad_()
    local function outcome(key)
      local read, written = x[{ {}, key }], x:clone()
      written[{ {}, key }] = values
      return { read, written, ddp.autograd.grad(read:square():sum() + written:square():sum(), { x, values }) }
    end
    local expected = outcome(positions)
    for position, found in ipairs(outcome(mask)) do
      assert.is_true(found:equal(expected[position]))
    end
  end)

  it("flip reverses", function()
    assert.is_true(numbers:flip(1):equal(COUNT + 1 - numbers))
    local pairs = ddp.stack({ numbers, -numbers })
    assert.is_true(pairs:flip(1, 2):equal(ddp.stack({ numbers - COUNT - 1, COUNT + 1 - numbers })))
  end)

  it("tril and triu keep their side of any diagonal", function()
    for _, shape in ipairs({ { 300, 170 }, { 170, 300 } }) do
      local diagonals = ddp.arange(shape[2]) - ddp.arange(shape[1]):unsqueeze(2)
      local ones = ddp.ones(shape, { dtype = "bool" })
      for _, diagonal in ipairs({ 0, -130, 101, 2 ^ 52, -2 ^ 52 }) do
        assert.is_true(ones:tril(diagonal):equal(diagonals:le(diagonal)))
        assert.is_true(ones:triu(diagonal):equal(diagonals:ge(diagonal)))
      end
    end
  end)
end)
