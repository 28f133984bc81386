local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

for _, name in ipairs({ "softmax", "log_softmax" }) do
  local function along_second(x)
    return x[name](x, 2)
  end
  local function plain(x)
    local shares = x:exp() / x:exp():sum(2, true)
    return name == "softmax" and shares or shares:log()
  end

  describe(name, function()
    before_each(function()
      ddp.manual_seed(1)
    end)

    for _, shape in ipairs({ { 5, 3 }, { 9, 33 }, { 2, 1100 }, { 2, 7, 3 }, { 2, 3, 270 } }) do
      it("follows its definition on {" .. table.concat(shape, ", ") .. "}", function()
        local inputs = { layers.random(unpack(shape)) * 3 }
        tensors.assert_close(
          layers.result_and_gradients(along_second, inputs),
          layers.result_and_gradients(plain, inputs),
          1e-10
        )
        layers.assert_follows_float64(along_second, inputs, "float32", 1e-5)
        layers.assert_follows_float64(along_second, inputs, "bfloat16", 5e-2)
      end)
    end

    it("has two derivatives, in any layout", function()
      layers.assert_differentiable(along_second, { layers.random(2, 3, 2) })
      layers.assert_any_layout(along_second, { layers.random(2, 3, 2) })
    end)

    if tensors.device == "cpu" then
      it("gives the same bits with any number of threads", function()
        layers.assert_any_thread_count(along_second, { layers.random(300, 400) }, "float32", 0)
        layers.assert_any_thread_count(along_second, { layers.random(30, 40, 100) }, "float32", 0)
      end)
    end

    it("keeps a float32 share that is below the normal numbers", function()
      local found = along_second(layers.tensor({ { 0, -90 } }, "float32"))
      tensors.assert_close(name == "softmax" and found:log() or found, { { 0, -90 } }, 1e-4)
    end)

    it("takes huge, infinite and no values", function()
      local x = layers.tensor({ { 1e30, -math.huge, 1e30 }, { 0, 0 / 0, 1 } }, "float32")
      tensors.assert_close(along_second(x), plain(layers.tensor({ { 0, -math.huge, 0 }, { 0 / 0, 0, 0 } })))
      assert.same({ 2, 0 }, layers.result_and_gradients(along_second, { layers.random(2, 0) })[2].shape)
    end)
  end)
end

describe("norm", function()
  it("has a gradient of 0 at 0 for p below 1, and counts NaN as not 0", function()
    local found = layers.result_and_gradients(function(x)
      return x:norm(0.5)
    end, { layers.tensor({ 0, 4 }) })
    tensors.assert_close(found[2], { 0, layers.FIRST_WEIGHT })
    tensors.assert_close(layers.tensor({ 0 / 0, 0 }):norm(0), 1)
  end)
end)
