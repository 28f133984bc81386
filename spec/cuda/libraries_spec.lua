-- Sizes that reach cuBLAS, cuDNN and the kernels' sums across blocks, against float64 on the CPU.
if require("spec.support").device == "cpu" then
  return
end

local assert_like_cpu = require("spec.cuda.like_cpu")
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, F = tensors.assert_close, ddp.nn.functional

describe("on a GPU", function()
  for _, dtype in ipairs({ "float32", "bfloat16", "float16", "float64" }) do
    it("multiplies " .. dtype .. " matrices in every layout", function()
      assert_like_cpu(dtype, { { 9, 301 }, { 260, 301 }, { 260 } }, F.linear)
      assert_like_cpu(dtype, { { 3, 264, 5 }, { 3, 264, 7 } }, function(a, b)
        return a:transpose(2, 3):matmul(b)
      end)
      assert_like_cpu(dtype, { { 4, 270 }, { 2, 263, 9 } }, function(unaligned, batch)
        return unaligned:narrow(2, 2, 263):matmul(batch)
      end)
    end)

    it("convolves " .. dtype .. " images, also with groups and dilation", function()
      assert_like_cpu(dtype, { { 2, 8, 6, 5 }, { 16, 8, 3, 3 }, { 16 } }, function(x, weight, bias)
        return F.conv2d(x, weight, bias, { padding = 1 })
      end)
      assert_like_cpu(dtype, { { 2, 4, 9, 8 }, { 6, 2, 3, 2 }, { 6 } }, function(x, weight, bias)
        return F.conv2d(x, weight, bias, { stride = { 2, 1 }, padding = { 1, 2 }, dilation = 2, groups = 2 })
      end)
    end)
  end

  it("leaves a batch of more matrices than a grid has room for to cuBLASLt", function()
    ddp.manual_seed(1)
    local left, right = ddp.randn({ 65538, 2, 9 }, { device = "cpu" }), ddp.randn({ 65538, 9, 2 }, { device = "cpu" })
    local before = ddp.cuda.stats().slow_matmuls
    tensors.assert_close_to_largest(left:cuda():matmul(right:cuda()):cpu(), left:matmul(right), 1e-6)
    assert.are.equal(before, ddp.cuda.stats().slow_matmuls)
  end)

  it("leaves common convolutions to cuDNN", function()
    local before = ddp.cuda.stats().slow_convolutions
    for _, dtype in ipairs({ "float32", "bfloat16", "float16" }) do
      for _, channels in ipairs({ 1, 3, 8 }) do
        assert_like_cpu(dtype, { { 2, channels, 6, 6 }, { 8, channels, 3, 3 } }, function(x, weight)
          return F.conv2d(x, weight, nil, { stride = 2, padding = 1 })
        end)
      end
    end
    assert.are.equal(before, ddp.cuda.stats().slow_convolutions)
  end)

  it("convolves with a weight and a bias that are not aligned", function()
    assert_like_cpu("float32", { { 2, 3, 5, 5 }, { 4 * 27 + 1 }, { 5 } }, function(x, weight, bias)
      return F.conv2d(x, weight:narrow(1, 2, 4 * 27):view(4, 3, 3, 3), bias:narrow(1, 2, 4))
    end)
  end)

  it("convolves under autocast, with the weight's copy channels-last and its gradient widened in one pass", function()
    for _, convolve in ipairs({ F.conv2d, F.conv_transpose2d }) do
      assert_like_cpu("float32", { { 2, 8, 6, 5 }, { 8, 8, 3, 2 }, { 8 } }, function(x, weight, bias)
        return x.device == "cpu" and convolve(x, weight, bias) or ddp.autocast("bfloat16", convolve, x, weight, bias)
      end, { tolerance = 2e-2 })
    end
  end)

  -- Which engines the real library has varies with its version.
  if os.getenv("DDP_CUDA_MODULE") then
    it("has cuDNN reorder no weight under autocast", function()
      -- The stand-in takes workspace for a weight only to reorder it.
      local function allocations(dtype)
        local x = ddp.ones({ 1, 8, 3, 3 }, { dtype = "bfloat16" }):requires_grad_()
        local weight = ddp.ones({ 8, 8, 3, 3 }, { dtype = dtype }):requires_grad_()
        local before = ddp.memory_stats("cuda").allocations
        ddp.autocast("bfloat16", F.conv2d, x, weight):sum():backward()
        return ddp.memory_stats("cuda").allocations - before
      end
      -- A copy of the weight and a narrow gradient take the place of three workspaces.
      assert.are.equal(allocations("bfloat16") + 2 - 3, allocations("float32"))
    end)

    it("leaves the weight's layout to cuDNN, and the bias too unless that costs the tensor cores", function()
      local function launches(dtype, channels)
        local like = { dtype = dtype, device = "cuda" }
        local x = F.conv2d(ddp.ones({ 2, 1, 5, 5 }, like), ddp.ones({ channels, 1, 1, 1 }, like))
        local weight, bias = ddp.ones({ 8, channels, 3, 3 }, like), ddp.ones({ 8 }, like)
        local before = ddp.cuda.stats().launches
        local output = F.conv2d(x, weight, bias)
        local count = ddp.cuda.stats().launches - before
        assert.are.equal(9 * channels + 1, output:min():item())
        return count
      end
      assert.are.same({ 0, 0, 1 }, { launches("bfloat16", 8), launches("float32", 3), launches("bfloat16", 3) })
    end)
  end

  it("normalises channels whose values are spread over several blocks, in packs or one by one", function()
    local function normalize(x, weight, bias)
      return F.batch_norm(x, { weight = weight, bias = bias, training = true })
    end
    for _, shape in ipairs({ { 300, 35 }, { 300, 140 }, { 9, 5, 4 }, { 3, 2, 1501 }, { 3, 2, 3000 } }) do
      assert_like_cpu("float32", { shape, { shape[2] }, { shape[2] } }, normalize)
      assert_like_cpu("bfloat16", { shape, { shape[2] }, { shape[2] } }, normalize)
    end
    assert_like_cpu("float32", { { 20 * 8 + 1 } }, function(unaligned)
      return normalize(unaligned:narrow(1, 2, 20 * 8):view(20, 8))
    end)
  end)

  it("finds a channel's variance beside a large mean, or a first value far from the others", function()
    ddp.manual_seed(1)
    local x = ddp.randn({ 80000, 4 }, { device = "cpu" })
    x:select(2, 1):add_(1e5)
    x:select(2, 2):mul_(1e-3)
    x[1][2] = 1e3
    local mean, variance = ddp.zeros({ 4 }, { device = "cuda" }), ddp.ones({ 4 }, { device = "cuda" })
    F.batch_norm(x:cuda(), { running_mean = mean, running_var = variance, training = true, momentum = 1 })
    assert_close(variance:cpu():double() / x:double():var({ dim = 1 }), { 1, 1, 1, 1 }, 1e-5)
  end)

  it("runs recurrent layers in 16 bits, without converting their weights", function()
    for _, dtype in ipairs({ "bfloat16", "float16" }) do
      for _, class in ipairs({ "LSTM", "GRU" }) do
        local layer = ddp.nn[class](8, 8, { num_layers = 2, bidirectional = true }):to(dtype)
        assert_like_cpu(dtype, { { 6, 3, 8 } }, function(x)
          return (layer:to(x.device):to(x.dtype)(x))
        end)
        if os.getenv("DDP_CUDA_MODULE") then
          layer:to("cuda"):to(dtype)
          local x = ddp.ones({ 6, 3, 8 }, { dtype = dtype, device = "cuda" })
          local before = ddp.cuda.stats().launches
          layer(x)
          assert.are.equal(before, ddp.cuda.stats().launches)
        end
      end
    end
  end)

  it("gives float32 inputs, states and weights of recurrent layers their gradients under autocast", function()
    for class, gates in pairs({ LSTM = 4, GRU = 3 }) do
      local layer = ddp.nn[class](4, 5)
      local shapes = { { 6, 3, 4 }, { 1, 3, 5 }, { gates * 5, 4 }, { gates * 5, 5 }, { gates * 5 }, { gates * 5 } }
      assert_like_cpu("float32", shapes, function(x, first, ...)
        local weights = {}
        for i, name in ipairs({ "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0" }) do
          weights[name] = select(i, ...) * 0.3
        end
        local function run()
          return (ddp.func.functional_call(layer, weights, x, class == "LSTM" and { first, first } or first))
        end
        return x.device == "cpu" and run() or ddp.autocast("bfloat16", run)
      end, { tolerance = 2e-2 })
    end
  end)

  it("runs recurrent layers over more steps than cuDNN takes at once", function()
    local layer = ddp.nn.LSTM(1, 1, { bidirectional = true })
    assert_like_cpu("float32", { { 65540, 1, 1 }, { 2, 1, 1 } }, function(x, first)
      local output, last = layer:to(x.device):to(x.dtype)(x, { first, first })
      return ddp.cat({ output:flatten(), last[1]:flatten(), last[2]:flatten() })
    end)
  end)

  it("takes the cross entropy of rows that need several warps", function()
    assert_like_cpu("float32", { { 3, 700 } }, function(scores)
      local labels = ddp.tensor({ 1, 700, 333 }, { dtype = "int64", device = scores.device })
      return F.cross_entropy(scores, labels, { label_smoothing = 0.1 })
    end)
    assert_like_cpu("bfloat16", { { 2, 4700 } }, function(scores)
      return F.cross_entropy(scores, ddp.tensor({ 4700, 4096 }, { dtype = "int64", device = scores.device }))
    end)
  end)

  it("pools four channels at a time, if they are aligned", function()
    local function pool(x)
      local results = {
        F.max_pool2d(x, 3, { stride = 2, padding = 1 }),
        F.max_pool2d(x, { 2, 3 }, { stride = { 1, 3 }, dilation = 2, ceil_mode = true }),
        F.max_pool2d(x, 17, { stride = 1 }), -- Its indices need more than a byte.
        F.avg_pool2d(x, 3, { stride = 2, padding = 1, count_include_pad = false }),
        F.adaptive_avg_pool2d(x, { 4, 5 }),
      }
      for i, result in ipairs(results) do
        results[i] = result:flatten()
      end
      return ddp.cat(results)
    end
    for _, dtype in ipairs({ "float32", "bfloat16" }) do
      for first = 1, 2 do
        assert_like_cpu(dtype, { { 2 * 17 * 18 * 8 + 1 } }, function(values)
          return pool(values:narrow(1, first, 2 * 17 * 18 * 8):view(2, 17, 18, 8):permute(1, 4, 2, 3))
        end)
      end
    end
  end)

  describe("TF32", function()
    -- Its 10 bits turn this number into 1.
    local FINE = 1 + 2 ^ -13

    local function product_mean()
      local left = ddp.full({ 128, 512 }, FINE, { device = "cuda" })
      return left:matmul(ddp.ones({ 512, 128 }, { device = "cuda" })):max():item() / 512
    end

    local function convolution_mean()
      local images = ddp.full({ 2, 64, 8, 8 }, FINE, { device = "cuda" })
      return F.conv2d(images, ddp.ones({ 64, 64, 2, 2 }, { device = "cuda" })):max():item() / 256
    end

    it("is off by default", function()
      assert_close({ product_mean(), convolution_mean() }, { FINE, FINE }, 1e-5)
    end)

    it("is used while it is allowed, and no longer", function()
      ddp.cuda.allow_tf32(true)
      local rounded = product_mean()
      ddp.cuda.allow_tf32(false)
      assert.are.equal(1, rounded)
      assert_close(product_mean(), FINE, 1e-5)
    end)
  end)
end)
