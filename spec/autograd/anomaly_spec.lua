local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local detect_anomaly, assert_raises = ddp.autograd.detect_anomaly, tensors.assert_raises

local function next_line()
  return "anomaly_spec.lua:" .. debug.getinfo(2, "l").currentline + 1
end

describe("detect_anomaly", function()
  it("names the operator and the line that make the first NaN in forward", function()
    local x, line = layers.tensor({ 1, -1 }), nil
    local message = assert_raises(function()
      detect_anomaly(function()
        line = next_line()
        local y = (x * 2):log()
        return y + 1
      end)
    end, "log made a NaN in its float64 {2} result")
    assert.is_truthy(message:find(line, 1, true))
  end)

  it("sees a change in place", function()
    assert_raises(function()
      detect_anomaly(ddp.div_, layers.tensor({ 0 }), 0)
    end, "div_ made a NaN")
  end)

  it("names the forward call whose gradient makes it", function()
    local x, line = layers.tensor({ 0, 1 }):requires_grad_(), nil
    local message = assert_raises(function()
      detect_anomaly(function()
        line = next_line()
        local y = x ^ 0.5
        (y * 0):sum():backward()
      end)
    end, "made a NaN in backward")
    assert.matches("the gradient of pow, called at %S*" .. line, message)
  end)

  it("tells a NaN in the data from one that is computed", function()
    local data, w = layers.tensor({ 0 / 0, 1 }), layers.tensor(2):requires_grad_()
    assert_raises(function()
      detect_anomaly(ddp.mul, w, data)
    end, "mul was given a NaN in its argument 2")
    tensors.assert_close(
      detect_anomaly(function()
        return w * ddp.where(data:isnan(), 0, data:clone())
      end),
      { 0, 2 }
    )
  end)

  it("lets a healthy step through, and is off afterwards, also after an error", function()
    local model = ddp.nn.GRU(2, 2, { dtype = "float64", device = tensors.device })
    detect_anomaly(function()
      model(layers.random(3, 2)):sum():backward()
    end)
    assert.is_truthy(model.weight_ih_l0.grad)
    assert.is_false(pcall(detect_anomaly, ddp.log, layers.tensor(-1)))
    tensors.assert_close(layers.tensor(-1):log(), 0 / 0)
  end)
end)
