local ddp = require("ddp")
local layers = require("spec.support.layers")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises, random = tensors.assert_close, tensors.assert_raises, layers.random

before_each(function()
  ddp.manual_seed(1)
end)

local function plain_product(left, right)
  local a, b = left:tolist(), right:tolist()
  return layers.build({ #a, #b[1] }, function(i, j)
    local sum = 0
    for k = 1, #b do
      sum = sum + a[i][k] * b[k][j]
    end
    return sum
  end)
end

describe("matmul", function()
  for _, size in ipairs({ { 1, 1, 1 }, { 1, 7, 5 }, { 5, 1, 7 }, { 7, 5, 1 }, { 13, 300, 17 }, { 101, 9, 35 } }) do
    it("multiplies " .. table.concat(size, " by ") .. " in every layout", function()
      local a, b = random(size[1], size[2]), random(size[2], size[3])
      local expected = plain_product(a, b)
      for dtype, tolerance in pairs({ float64 = 1e-12, float32 = 1e-4 }) do
        local function layouts(x)
          x = x:to(dtype)
          return { x, x:t():contiguous():t(), layers.strided(x), ddp.cat({ x, x }, 2):narrow(2, 1, x:size(2)) }
        end
        for _, left in ipairs(layouts(a)) do
          for _, right in ipairs(layouts(b)) do
            assert_close(left:matmul(right), expected, tolerance)
          end
        end
      end
    end)
  end

  local ranks = {
    { { 3 }, { 3 }, {} },
    { { 3 }, { 3, 2 }, { 2 } },
    { { 2, 3 }, { 3 }, { 2 } },
    { { 3 }, { 2, 3, 4 }, { 2, 4 } },
    { { 2, 4, 3 }, { 3 }, { 2, 4 } },
    { { 2, 4, 3 }, { 3, 2 }, { 2, 4, 2 } },
    { { 4, 3 }, { 2, 3, 2 }, { 2, 4, 2 } },
    { { 2, 1, 2, 3 }, { 3, 3, 2 }, { 2, 3, 2, 2 } },
  }
  for _, case in ipairs(ranks) do
    it(("takes {%s} by {%s}"):format(table.concat(case[1], ", "), table.concat(case[2], ", ")), function()
      local a, b = random(unpack(case[1])), random(unpack(case[2]))
      local left, right = a:dim() == 1 and a:unsqueeze(1) or a, b:dim() == 1 and b:unsqueeze(2) or b
      assert_close(a:matmul(b), (left:unsqueeze(-1) * right:unsqueeze(-3)):sum(-2):reshape(case[3]), 1e-12)
      layers.assert_differentiable(ddp.matmul, { a, b })
    end)
  end

  it("differentiates transposed factors", function()
    layers.assert_differentiable(function(a, b)
      return a:t():matmul(b:t()) + b:t():t():matmul(a):t()
    end, { random(3, 2), random(4, 3) })
  end)

  it("takes a factor that repeats its rows", function()
    local a, b = random(1, 40):expand(30, 40), random(40, 20)
    assert_close(a:float():matmul(b:float()), plain_product(a, b), 1e-4)
  end)

  it("keeps integers exact", function()
    local large = layers.tensor({ { 2 ^ 31, 1 } }, "int64")
    assert_close(large:matmul(large:t()) - 2 ^ 62, { { 1 } }, 0)
    local small = layers.tensor({ { 1, -2 }, { 3, 4 } }, "int32")
    assert_close(small:matmul(small), { { -5, -10 }, { 15, 10 } }, 0)
    assert.equal("int32", small:matmul(small).dtype)
  end)

  it("gives zeros for an empty sum", function()
    assert_close(random(2, 0):matmul(random(0, 3)), ddp.zeros(2, 3), 0)
    assert.same({ 0, 2, 4 }, random(0, 2, 3):matmul(random(1, 3, 4)).shape)
  end)

  it("follows float64 in narrower dtypes, and on any number of threads", function()
    local inputs = { random(4, 40, 50), random(4, 50, 60) }
    layers.assert_follows_float64(ddp.bmm, inputs, "float32", 1e-5)
    layers.assert_follows_float64(ddp.bmm, inputs, "bfloat16", 2e-2)
    layers.assert_any_thread_count(ddp.bmm, inputs, "float32", 1e-5)
    layers.assert_any_thread_count(ddp.bmm, inputs, "float64", 0)
  end)

  it("names what does not fit", function()
    local function refuses(fn, a, b, ...)
      assert_raises(function()
        fn(a, b)
      end, ...)
    end
    refuses(ddp.matmul, random(2, 3), random(4, 5), "matmul", "3 columns", "4 rows")
    refuses(ddp.matmul, random(2, 2, 3), random(3, 3, 5), "2 and 3 do not broadcast")
    refuses(ddp.matmul, random(2, 3), random(3, 5):float(), "float64 {2, 3}", "float32 {3, 5}")
    refuses(ddp.matmul, random(), random(3), "use mul")
    refuses(ddp.bmm, random(2, 3), random(3, 5), "bmm", "(B, M, K)")
  end)
end)

-- Whole numbers make every sum exact, in any order and dtype, and sums of elementwise products share no code with it.
describe("the CPU's blocks of a product", function()
  if tensors.device ~= "cpu" then
    return
  end

  local function whole_numbers(...)
    return (random(...) * 3):round()
  end

  local function summed_product(left, right)
    return (left:unsqueeze(3) * right:unsqueeze(1)):sum(2)
  end

  local function on_threads(count, fn)
    local before = ddp.get_num_threads()
    ddp.set_num_threads(count)
    local result = fn()
    ddp.set_num_threads(before)
    return result
  end

  it("fill tiles of every height and width", function()
    local a, b = whole_numbers(7, 19), whole_numbers(19, 80)
    local expected = summed_product(a, b)
    for _, dtype in ipairs({ "float32", "float64", "int64" }) do
      for rows = 1, 7 do
        for _, columns in ipairs({ 1, 4, 8, 15, 16, 24, 32, 33, 48, 63, 64, 80 }) do
          local found = a:to(dtype):narrow(1, 1, rows):matmul(b:to(dtype):narrow(2, 1, columns))
          assert_close(found:double(), expected:narrow(1, 1, rows):narrow(2, 1, columns), 0)
        end
      end
    end
  end)

  local sizes = {
    ["a few rows, which read the right factor in place"] = { 5, 70, 1056 },
    ["rows that stay in the cache"] = { 40, 333, 131 },
    ["three tiles of rows, the last two of which share theirs"] = { 14, 200, 96 },
    ["bands of rows, in strips and in layers"] = { 272, 650, 83 },
    ["one panel, which reads the left factor in place"] = { 277, 150, 7 },
    ["bands and several blocks of columns"] = { 267, 120, 700 },
    ["a vector"] = { 2, 150, 90 },
    ["a small batch, which is turned instead of the weight"] = { 64, 333, 277 },
  }
  for name, size in pairs(sizes) do
    it("cover " .. name .. ", in each layout and on threads", function()
      local a, b = whole_numbers(size[1], size[2]):float(), whole_numbers(size[2], size[3]):float()
      local bias = whole_numbers(size[3]):float()
      local probe = whole_numbers(size[3], 2):float()
      local expected = summed_product(a, summed_product(b, probe)) + summed_product(bias:unsqueeze(1), probe)
      for _, dtype in ipairs({ "float32", "float64" }) do
        for _, left in ipairs({ a, a:t():contiguous():t() }) do
          for _, weight in ipairs({ b:t(), b:t():contiguous() }) do
            for _, threads in ipairs({ 1, 2 }) do
              local found = on_threads(threads, function()
                return F.linear(left:to(dtype), weight:to(dtype), bias:to(dtype))
              end)
              assert_close(summed_product(found, probe:to(dtype)):float(), expected, 0)
            end
          end
        end
      end
    end)
  end

  it("run on threads that have small stacks", function()
    local code = [[
      local ddp = require("ddp")
      for _, dtype in ipairs({ "float32", "float64" }) do
        local left, right = ddp.ones({ 320, 600 }, { dtype = dtype }), ddp.ones({ 500, 320 }, { dtype = dtype })
        assert(left:t():matmul(right:t()):eq(320):all():item())
      end
    ]]
    local options = { env = { OMP_STACKSIZE = "256K" }, flags = { "--threads", "2" }, device = "cpu" }
    process.assert_succeeded(process.run_code(code, options))
  end)

  it("sum the gradient of a bias along with that of its weight", function()
    for _, size in ipairs({ { 140, 9, 277 }, { 70, 150, 21 }, { 1, 5, 3 }, { 300, 60, 1 } }) do
      local x, grad = whole_numbers(size[1], size[2]):float(), whole_numbers(size[1], size[3]):float()
      for _, threads in ipairs({ 1, 2, 5 }) do
        local weight = whole_numbers(size[3], size[2]):float():requires_grad_()
        local bias = whole_numbers(size[3]):float():requires_grad_()
        on_threads(threads, function()
          (F.linear(x, weight, bias) * grad):sum():backward()
        end)
        assert_close(weight.grad, summed_product(grad:t(), x), 0)
        assert_close(bias.grad, grad:sum(1), 0)
      end
    end
  end)
end)

describe("linear", function()
  it("multiplies by the transposed weight and adds the bias", function()
    local x, weight, bias = random(5, 3), random(4, 3), random(4)
    assert_close(F.linear(x, weight, bias) - bias, plain_product(x, weight:t()), 1e-12)
    assert_close(F.linear(x[1], weight), plain_product(x, weight:t())[1], 1e-12)
    assert_close(F.linear(x, weight[1]), x:matmul(weight[1]), 1e-12)
    assert_close(F.linear(x, weight, bias:narrow(1, 1, 1)) - bias[1], plain_product(x, weight:t()), 1e-12)
  end)

  it("has first and second derivatives, in any layout and dtype", function()
    local inputs = { random(2, 3, 4), random(2, 4), random(2) }
    layers.assert_differentiable(F.linear, inputs)
    layers.assert_any_layout(F.linear, inputs)
    layers.assert_follows_float64(F.linear, { random(33, 70), random(50, 70), random(50) }, "float32", 1e-5)
    layers.assert_follows_float64(F.linear, inputs, "float16", 3e-3)
  end)

  it("gives an empty batch gradients of zero", function()
    local found = layers.result_and_gradients(F.linear, { random(0, 3), random(2, 3), random(2) })
    assert_close(found, { ddp.zeros(0, 2), ddp.zeros(0, 3), ddp.zeros(2, 3), ddp.zeros(2) }, 0)
  end)

  it("names the sizes that differ", function()
    assert_raises(function()
      F.linear(random(2, 3), random(4, 5))
    end, "linear", "3 features", "takes 5")
    assert_raises(function()
      F.linear(random(2, 3), random(4, 3), random(3))
    end, "bias has shape {3}", "4 features")
  end)
end)
