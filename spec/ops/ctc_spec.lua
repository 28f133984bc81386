local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local ctc_loss, random = ddp.nn.functional.ctc_loss, layers.random

local function ids(values)
  return ddp.tensor(values, { dtype = "int64" })
end

describe("ctc_loss", function()
  it("adds up every alignment, with class 1 as the blank", function()
    local halves = ddp.full({ 3, 2 }, math.log(0.5))
    -- Of eight paths, six spell one label, one spells it twice, and one is blank.
    for count, paths in pairs({ [0] = 1, 6, 1 }) do
      local loss = ctc_loss(halves, ids({ 2, 2 }), { 3 }, { count }, { reduction = "none" })
      tensors.assert_close(loss, -math.log(paths / 8))
    end
  end)

  it("ignores what lies beyond the lengths, and takes classes of probability 0", function()
    local log_probs = random(4, 1, 3)
    log_probs[4]:fill_(0 / 0)
    log_probs[1][1][3] = -math.huge
    local found = layers.result_and_gradients(function(x)
      return ctc_loss(x, ids({ { 2, 3, -1 } }), { 3 }, { 2 })
    end, { log_probs })
    tensors.assert_close(found[1], ctc_loss(log_probs:narrow(1, 1, 3), ids({ 2, 3 }), { 3 }, { 2 }))
    assert.is_true(found[2]:isfinite():all():item())
  end)

  it("is infinite where no alignment fits, with a gradient of 0", function()
    local found = layers.result_and_gradients(function(x)
      return ctc_loss(x, ids({ { 2, 2 } }), { 2 }, { 2 })
    end, { random(2, 1, 2) })
    tensors.assert_close({ found[1], found[2]:abs():sum() }, { math.huge, 0 })
  end)

  it("follows float64 over many frames and states", function()
    ddp.manual_seed(1)
    local targets = ddp.randint(2, 5, { 2, 12 })
    layers.assert_follows_float64(function(x)
      return ctc_loss(x:log_softmax(3), targets, { 60, 41 }, { 12, 9 })
    end, { random(60, 2, 5) }, "float32", 1e-4)
  end)

  it("names a blank among the targets, and a length that is too long", function()
    local log_probs = random(3, 1, 3)
    tensors.assert_raises(function()
      ctc_loss(log_probs, ids({ { 2, 1 } }), { 3 }, { 2 }):item()
    end, "target 2 is the blank")
    tensors.assert_raises(function()
      ctc_loss(log_probs, ids({ { 2, 3 } }), { 4 }, { 2 }):item()
    end, "input length 1")
  end)
end)
