local ddp = require("ddp")
local process = require("spec.support.process")

local function lines_of(code, ranks)
  local lines = {}
  for rank, text in process.assert_succeeded(process.run_code(code, { ranks = ranks })):gmatch("(%d+)\t(%S+)") do
    lines[tonumber(rank)] = text
  end
  return lines
end

describe("random streams", function()
  it("repeat for a seed, and differ between seeds and draws", function()
    ddp.manual_seed(5)
    local first, second = ddp.randn(8), ddp.randn(8)
    ddp.manual_seed(5)
    assert.is_true(first:equal(ddp.randn(8)))
    assert.is_false(first:equal(second))
    ddp.manual_seed(6)
    assert.is_false(first:equal(ddp.randn(8)))
  end)

  it("differ between ranks unless shared, and rank 0's is a single process's", function()
    local code = [[
      local ddp = require("ddp")
      ddp.manual_seed(1, { shared = %s })
      print(ddp.dist.rank(), table.concat(ddp.nn.functional.dropout(ddp.ones(256)):tolist()))
    ]]
    local alone, own, shared =
      lines_of(code:format(false)), lines_of(code:format(false), 2), lines_of(code:format(true), 2)
    assert.equal(256, #alone[0])
    assert.equal(alone[0], own[0])
    assert.not_equal(own[0], own[1])
    assert.same({ [0] = alone[0], alone[0] }, shared)
  end)

  it("reach both ends in randint, and permute in randperm", function()
    ddp.manual_seed(1)
    local draws = ddp.randint(2, 5, { 200 })
    assert.same({ 2, 5 }, { draws:min():item(), draws:max():item() })
    local order = ddp.randperm(50):tolist()
    assert.not_same(ddp.arange(50):tolist(), order)
    table.sort(order)
    assert.same(ddp.arange(50):tolist(), order)
  end)
end)
