-- oneDNN emulates bfloat16 instructions on any AVX-512 processor, and our paired tiles on any processor, so
-- all ways to compute are run.
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local function compare_with_float64(ddp)
  local F = ddp.nn.functional
  ddp.manual_seed(1)
  local function check(name, fn, ...)
    local shapes, runs, weights = { ... }, {}, nil
    for position, shape in ipairs(shapes) do
      shapes[position] = ddp.randn(shape):bfloat16()
    end
    -- float32 leaves get their gradients unrounded, and bfloat16 ones rounded.
    for _, dtype in ipairs({ "float64", "float32", "bfloat16" }) do
      local leaves, results = {}, {}
      for position, values in ipairs(shapes) do
        leaves[position] = values:to(dtype):clone():requires_grad_()
      end
      results[1] = ddp.autocast("bfloat16", fn, unpack(leaves))
      weights = weights or ddp.randn(results[1].shape):bfloat16()
      results[1]:backward(weights:to(results[1].dtype))
      for position, leaf in ipairs(leaves) do
        results[position + 1] = leaf.grad
      end
      runs[dtype] = results
      for position, expected in ipairs(runs.float64) do
        local error = ((results[position]:double() - expected):abs():max() / expected:abs():max()):item()
        assert(error < 2 ^ -6, ("%s on %s: result %d is off by %g"):format(name, dtype, position, error))
      end
    end
    return ((runs.float32[3]:double() - runs.float64[3]):abs():max() / runs.float64[3]:abs():max()):item()
  end

  assert(check("linear", F.linear, { 3, 23, 51 }, { 37, 51 }, { 37 }) < 1e-5, "the weight's gradient was rounded")
  for _, threads in ipairs({ 2, 1 }) do
    ddp.set_num_threads(threads)
    check("bands of rows", F.linear, { 401, 19 }, { 397, 19 }, { 397 })
  end
  -- Several layers in depth, and several pieces of the output, with even and odd sizes.
  check("a deep product", F.linear, { 30, 700 }, { 70, 700 }, { 70 })
  check("a deep product of odd sizes", F.linear, { 271, 641 }, { 21, 641 }, { 21 })
  check("a tall product", F.linear, { 1061, 6 }, { 530, 6 }, { 530 })
  check("a wide product", F.linear, { 7, 10 }, { 2100, 10 }, { 2100 })
  check("an odd depth between even rows", function(x, weight)
    return F.linear(x:narrow(2, 1, 45), weight:narrow(2, 1, 45))
  end, { 9, 46 }, { 40, 46 })
  check("a few rows", F.linear, { 3, 70 }, { 131, 70 }, { 131 })
  check("one row", F.linear, { 1, 301 }, { 259, 301 }, { 259 })
  check("a small product", ddp.matmul, { 5, 3 }, { 3, 7 })
  check("one column", ddp.matmul, { 300, 301 }, { 301 })
  for _, flips in ipairs({ { false, false }, { false, true }, { true, false }, { true, true } }) do
    local function product(left, right)
      return (flips[1] and left:transpose(-2, -1) or left):matmul(flips[2] and right:transpose(-2, -1) or right)
    end
    for _, batches in ipairs({ { 1, 1 }, { 3, 3 }, { 1, 3 }, { 3, 1 } }) do
      local left = flips[1] and { batches[1], 45, 70 } or { batches[1], 70, 45 }
      check("matmul", product, left, flips[2] and { batches[2], 33, 45 } or { batches[2], 45, 33 })
    end
  end
  check("gaps between rows", function(left, right)
    return left:narrow(3, 2, 41):matmul(right:narrow(3, 4, 39))
  end, { 2, 50, 47 }, { 2, 41, 50 })
  check("interleaved matrices", function(left, right)
    return left:transpose(1, 2):matmul(right:narrow(2, 1, 41))
  end, { 50, 2, 41 }, { 2, 44, 50 })
  check("repeated matrices", function(left, right)
    return left:expand(2, -1, -1):matmul(right:expand(2, -1, -1))
  end, { 1, 50, 41 }, { 1, 41, 50 })

  local cases = {
    { 17, 19, 3, { padding = 1 } },
    { 32, 16, 1, { stride = 1 } },
    { 20, 33, 3, { stride = 2 } },
    { 16, 16, 2, { dilation = 2, padding = 1 } },
    { 32, 64, 3, { groups = 2 } },
    { 16, 16, 1, { padding = 2 } },
    { 3, 16, 3, { stride = 1 } },
  }
  for position, case in ipairs(cases) do
    local channels, filters, size, options = unpack(case)
    local error = check("convolution " .. position, function(x, weight, bias)
      return F.conv2d(x, weight, bias, options)
    end, { 3, channels, 7, 9 }, { filters, channels / (options.groups or 1), size, size }, { filters })
    assert(error < 1e-5, "the weight's gradient was rounded")
  end
  check("transposed convolution", F.conv_transpose2d, { 2, 18, 5, 4 }, { 18, 17, 3, 3 })
  check("layer norm in pieces", function(x, weight, bias)
    return F.layer_norm(x, 101, weight, bias)
  end, { 1000, 101 }, { 101 }, { 101 })
  check("group norm in pieces", function(x, weight)
    return F.group_norm(x, 3, weight)
  end, { 5, 6, 4100 }, { 6 })
  check("pooling in pieces", function(x, shift)
    return F.max_pool2d(x, 2) + F.avg_pool2d(shift, 2)
  end, { 5, 3, 90, 92 }, { 5, 3, 90, 92 })
  check("attention", function(query, key, value)
    return F.scaled_dot_product_attention(query:transpose(2, 3), key, value, { is_causal = true })
  end, { 2, 37, 3, 19 }, { 2, 3, 37, 19 }, { 2, 3, 37, 11 })
end

describe("bfloat16 kernels on the CPU", function()
  local function run(setting)
    local env = { DDP_BFLOAT16_KERNELS = setting, DNNL_VERBOSE = "1" }
    return process.run_code(ranks.script(compare_with_float64), { env = env, device = "cpu" })
  end

  it("agree with float64 by float32 arithmetic", function()
    assert.is_nil(process.assert_succeeded(run("0")):find("bf16:"))
  end)

  it("agree with float64 by paired tiles", function()
    assert.is_nil(process.assert_succeeded(run("pairs")):find("bf16:"))
  end)

  it("agree with float64 by oneDNN's kernels, and use none of its reference ones", function()
    local log, used = process.assert_succeeded(run("1")), {}
    for kind, kernel in log:gmatch("exec,cpu,(%a+),([^,]+),[^,]*,[^,]*bf16:") do
      used[kind] = true
      assert.is_nil(kind ~= "reorder" and kernel:find("ref") or nil, kernel)
    end
    if log:find("isa:Intel AVX-512", 1, true) then
      assert.is_true(used.matmul and used.convolution)
    end
  end)
end)

describe("linear of a float32 input and a 16-bit weight", function()
  local ddp = require("ddp")
  local tensors = require("spec.support.tensors")
  local F = ddp.nn.functional

  it("gives the values and two derivatives of the converted weight", function()
    ddp.manual_seed(2)
    for _, dtype in ipairs({ "bfloat16", "float16" }) do
      for _, sizes in ipairs({ { 1, 37, 70 }, { 4, 48, 9 }, { 29, 330, 41 }, { 5, 16400, 3 }, { 5, 3, 16400 } }) do
        local rows, features, outputs = unpack(sizes)
        local weight, bias = ddp.randn(outputs, features):to(dtype), ddp.randn(outputs):to(dtype)
        local function results(x, ...)
          local y = F.linear(x:requires_grad_(), ...)
          local slope = ddp.autograd.grad((y * y):sum(), { x }, { create_graph = true })[1]
          return { y, slope, ddp.autograd.grad((slope * slope):sum(), { x })[1] }
        end
        local x = ddp.randn(rows, features)
        local expected = results(x:double(), weight:double(), bias:double())
        for position, actual in ipairs(results(x, weight, bias)) do
          assert.equal("float32", actual.dtype)
          tensors.assert_close(actual:double(), expected[position], 1e-4)
        end
      end
    end
  end)

  it("trains that weight, and refuses other mixtures", function()
    local x, weight = ddp.tensor({ { 1, 2 }, { 3, 4 } }), ddp.ones(1, 2):bfloat16():requires_grad_()
    F.linear(x, weight):sum():backward()
    assert.same({ "bfloat16", { { 4, 6 } } }, { weight.grad.dtype, weight.grad:tolist() })
    tensors.assert_raises(function()
      F.linear(x:bfloat16(), weight:float())
    end, "cannot multiply")
  end)

  it("makes no float32 copy of the weight on the CPU, nor does a bfloat16 input", function()
    local code = [[
      local ddp = require("ddp")
      local weight = ddp.zeros(2048, 1024, { dtype = "bfloat16" })
      for _, dtype in ipairs({ "float32", "bfloat16" }) do
        for _, rows in ipairs({ 1, 16 }) do
          ddp.nn.functional.linear(ddp.ones(rows, 1024):to(dtype):requires_grad_(), weight):sum():backward()
        end
      end
      assert(ddp.memory_stats().peak_allocated_bytes < 3 * weight:numel())]]
    process.assert_succeeded(process.run_code(code, { device = "cpu", env = { DDP_BFLOAT16_KERNELS = "0" } }))
  end)
end)
