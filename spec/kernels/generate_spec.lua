local ddp = require("ddp")
local device = require("spec.support").device
local layouts = require("spec.support.layouts")
local tensors = require("spec.support.tensors")

local COUNT = 100000

local function options(dtype)
  return { dtype = dtype, device = device }
end

--- The mean of f(x), in Lua.
local function average(values, f)
  local sum = 0
  for _, value in ipairs(values) do
    sum = sum + f(value)
  end
  return sum / #values
end

local function moment(values, power)
  return average(values, function(value)
    return value ^ power
  end)
end

describe("random kernels", function()
  before_each(function()
    ddp.manual_seed(0)
  end)

  it("give Philox4x32-10's published words for a key and counter of 0, at every vector width", function()
    for _, count in ipairs({ 4, 32, 64 }) do
      ddp.manual_seed(0)
      local values = ddp.rand({ count }, options("float32")):tolist()
      for position, word in ipairs({ 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8 }) do
        assert.are.equal(math.floor(word / 2 ^ 8) / 2 ^ 24, values[position])
      end
    end
  end)

  it("make each element from its position alone, whatever the size and threads", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local function second_draw(count, threads)
        return layouts.with_threads(threads, function()
          ddp.manual_seed(7)
          ddp.rand({ count }, options(dtype))
          return ddp.randn({ count }, options(dtype)):tolist()
        end)
      end
      local longest = second_draw(40001, 1)
      for _, count in ipairs({ 1, 11, 27, 61, 1025, 1051, 39999 }) do
        assert.are.same(table.move(longest, 1, count, 1, {}), second_draw(count, 2))
      end
    end
  end)

  -- Each bound is about four standard errors.
  it("have the moments of their distributions", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local uniform = ddp.rand({ COUNT }, options(dtype)):tolist()
      assert.is_near(1 / 2, moment(uniform, 1), 0.004)
      assert.is_near(1 / 3, moment(uniform, 2), 0.004)
      local normal = ddp.randn({ COUNT }, options(dtype))
      for power, expected in ipairs({ { 0, 0.013 }, { 1, 0.018 }, { 0, 0.05 }, { 3, 0.13 } }) do
        assert.is_near(expected[1], moment(normal:tolist(), power), expected[2])
      end
      local neighbours = normal:narrow(1, 1, COUNT - 1) * normal:narrow(1, 2, COUNT - 1)
      assert.is_near(0, moment(neighbours:tolist(), 1), 0.013)
      local kept = ddp.nn.functional.dropout(ddp.ones({ COUNT }, options(dtype)), 0.75):tolist()
      assert.is_near(1, moment(kept, 1), 0.022)
      assert.is_near(4, moment(kept, 2), 0.088)
    end
  end)

  it("never reach the upper end of a uniform range, however coarse the dtype", function()
    for _, dtype in ipairs({ "float16", "bfloat16" }) do
      for _, range in ipairs({ { 0, 1 }, { -3, -2 }, { -1, 0 } }) do
        local x = ddp.empty({ COUNT }, options(dtype)):uniform_(range[1], range[2])
        assert.is_true(x:amin():item() >= range[1] and x:amax():item() < range[2])
      end
    end
    assert.is_true(ddp.empty({ 999 }, options("float32")):uniform_(2 ^ 23, 2 ^ 23 + 2):amax():item() < 2 ^ 23 + 2)
  end)

  it("make an integer from the remainder of two words, however wide the range", function()
    local words = require("ffi").new("uint64_t", 0xe169c58d) * 2 ^ 32 + 0x6627e8d5
    for _, span in ipairs({ 1, 2, 3, 9, 1000003, 2 ^ 32, 2 ^ 32 + 1, 2 ^ 52 - 1 }) do
      ddp.manual_seed(0)
      assert.are.equal(tonumber(words % span) - 5, ddp.randint(-5, span - 6, { 64 }, options("int64"))[1]:item())
    end
  end)

  it("draw each integer of a range equally often, both ends included", function()
    local counts = {}
    for _, value in ipairs(ddp.randint(-2, 2, { COUNT }, options("int64")):tolist()) do
      counts[value + 3] = (counts[value + 3] or 0) + 1 / COUNT
    end
    tensors.assert_close(counts, { 0.2, 0.2, 0.2, 0.2, 0.2 }, 0.025)
  end)
end)

describe("the range kernel", function()
  it("counts across chunks and threads", function()
    layouts.with_threads(2, function()
      for dtype, step in pairs({ int32 = 3, int64 = -2, float32 = 0.25, float64 = -0.5 }) do
        layouts.assert_elements(ddp.arange(5, 5 + 20000 * step, step, options(dtype)), { 20001 }, function(_, position)
          return 5 + (position - 1) * step
        end, dtype)
      end
    end)
  end)
end)

describe("set_num_threads", function()
  it("refuses a count that cannot work", function()
    for _, count in ipairs({ 0, 1e6 }) do
      tensors.assert_raises(function()
        ddp.set_num_threads(count)
      end, "set_num_threads")
    end
  end)
end)
