local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local init, assert_close = ddp.nn.init, tensors.assert_close

describe("initialisers", function()
  it("draw a truncated normal with the moments worked out on paper", function()
    ddp.manual_seed(1)
    local x = init.trunc_normal_(ddp.empty(8000))
    assert.is_true(x:abs():amax():item() < 2)
    assert_close({ x:mean(), x:std() }, { 0, 0.8796 }, 0.025, { zero = 0.025 })
    local half = init.trunc_normal_(ddp.empty(8000), { mean = 1, std = 0.5, a = 1, b = math.huge })
    assert_close({ half:amin(), half:mean() }, { 1, 1 + 0.5 * math.sqrt(2 / math.pi) }, 0.01)
  end)

  it("make rows or columns orthogonal", function()
    local wide = init.orthogonal_(ddp.nn.Parameter(ddp.empty(3, 2, 4)), 2):flatten(2)
    local tall = init.orthogonal_(ddp.empty({ 9, 5 }, { dtype = "float64" }))
    assert_close(wide:mm(wide:t()), ddp.eye(3) * 4)
    assert_close(tall:t():mm(tall), ddp.eye(5), 1e-12)
  end)
end)
