-- GPUs and libraries that are unlike the usual ones. Only the emulator can be those.
local support = require("spec.support")
if support.device == "cpu" or not os.getenv("DDP_CUDA_MODULE") then
  return
end

local process = require("spec.support.process")

local PRELUDE = [[
local ddp, assert_like_cpu = require("ddp"), require("spec.cuda.like_cpu")
local F, stats = ddp.nn.functional, ddp.cuda.stats
]]

local function run(env, code)
  local result = process.run_code(PRELUDE .. code, { env = env })
  process.assert_succeeded(result)
  return result
end

local function run_without_device(capabilities, ...)
  local env = { DDP_EMULATOR_CAPABILITY = capabilities, PMIX_RANK = false }
  return process.assert_succeeded(process.run_command({ support.executable, ... }, { env = env }))
end

describe("a GPU that the build has no code for", function()
  local SCRIPT = [[
    local ddp = require("ddp")
    print(ddp.cuda.device_count(), ddp.dist.device(), ddp.ones({ 2 }):to(ddp.dist.device()):sum():item())
    print(pcall(ddp.ones, { 2 }, { device = "cuda:2" }))
  ]]

  it("is not chosen, and the doctor says why", function()
    local printed = run_without_device("70", "-e", SCRIPT)
    assert.matches("^0\tcpu\t2\n.*no code for GPU 0, which has compute capability 7.0.* 70 in CMAKE_CUDA_ARCH", printed)
    assert.matches("no GPU is used, because this build has no code for GPU 0", run_without_device("120", "--doctor"))
  end)

  it("leaves those before it in use", function()
    assert.matches("^2\tcuda:0\t2\n.*no code for GPU 2", run_without_device("89,75,61,90", "-e", SCRIPT))
  end)
end)

describe("Turing", function()
  it("does without bfloat16 in its libraries, and has fused attention in its small shared memory", function()
    local result = run(
      { DDP_EMULATOR_CAPABILITY = 75 },
      [[
      assert_like_cpu("float16", { { 9, 301 }, { 20, 301 }, { 20 } }, F.linear)
      assert(stats().slow_matmuls == 0)
      assert_like_cpu("bfloat16", { { 9, 301 }, { 20, 301 }, { 20 } }, F.linear)
      assert_like_cpu("bfloat16", { { 4, 270 }, { 2, 270, 9 } }, ddp.matmul)
      assert(stats().slow_matmuls == 2)
      assert_like_cpu("bfloat16", { { 2, 8, 6, 5 }, { 16, 8, 3, 3 }, { 16 } }, F.conv2d)
      assert(stats().slow_convolutions == 3)

      local layer = ddp.nn.GRU(4, 4):to("bfloat16")
      assert_like_cpu("bfloat16", { { 6, 3, 4 } }, function(x)
        return (layer:to(x.device):to(x.dtype)(x))
      end)

      for _, width in ipairs({ 32, 64, 128 }) do
        local shape = { 1, 2, 20, width }
        assert_like_cpu("float32", { shape, shape, shape }, F.scaled_dot_product_attention)
      end
      assert_like_cpu("bfloat16", { { 2, 9, 128 }, { 2, 9, 128 }, { 2, 9, 128 } }, F.scaled_dot_product_attention)
      assert(stats().slow_matmuls == 2)
      local x = ddp.ones({ 1, 2, 20, 64 })
      local before = stats().launches
      F.scaled_dot_product_attention(x, x, x)
      assert(stats().launches == before + 1)
    ]]
    )
    assert.not_matches("slower kernel", result.stderr)
  end)
end)

describe("libraries that refuse", function()
  it("are counted, with one warning each; an old cuDNN gets recurrent layers in float32", function()
    local result = run(
      { DDP_EMULATOR_REFUSES = "products,convolutions", DDP_EMULATOR_CUDNN_VERSION = 91200 },
      [[
      for count, dtype in ipairs({ "float32", "bfloat16", "float64" }) do
        assert_like_cpu(dtype, { { 9, 301 }, { 20, 301 }, { 20 } }, F.linear)
        assert_like_cpu(dtype, { { 2, 4, 5, 5 }, { 6, 2, 3, 3 }, { 6 } }, function(x, weight, bias)
          return F.conv2d(x, weight, bias, { groups = 2 })
        end)
        assert(stats().slow_matmuls == count and stats().slow_convolutions == 3 * count)
      end
      assert_like_cpu("float32", { { 2, 4, 5, 5 }, { 6, 4, 3, 2 } }, function(x, weight)
        return x.device == "cpu" and F.conv2d(x, weight) or ddp.autocast("bfloat16", F.conv2d, x, weight)
      end, { tolerance = 2e-2 })
      assert_like_cpu("float16", { { 1, 140, 136 }, { 1, 140, 136 }, { 1, 140, 8 } }, function(query, key, value)
        return F.scaled_dot_product_attention(query, key, value, { is_causal = true })
      end)
      local layer = ddp.nn.LSTM(4, 4):to("bfloat16")
      assert_like_cpu("bfloat16", { { 6, 3, 4 } }, function(x)
        return (layer:to(x.device):to(x.dtype)(x))
      end)
    ]]
    )
    assert.are.equal(2, select(2, result.stderr:gsub("much slower kernel", "")))
    assert.matches("of 9x301 by 301x20", result.stderr)
    assert.matches("forward pass of a convolution with a weight of 6x2x3x3", result.stderr)
  end)
end)

describe("a GPU that other programs fill", function()
  it("has a limit from what is free, and some is kept for NCCL whatever the limit", function()
    run(
      { DDP_EMULATOR_MEMORY_MB = 128, DDP_EMULATOR_TAKEN_MB = 64 },
      [[
      local function refusal(megabytes)
        return select(2, pcall(ddp.empty, { megabytes * 2 ^ 20 }, { dtype = "uint8" }))
      end
      assert(refusal(50):find("of at most 48.0 MB"))
      ddp.set_memory_limit(2 ^ 40, "cuda")
      assert(refusal(58):find("out of memory on cuda:0"))
      ddp.empty({ 52 * 2 ^ 20 }, { dtype = "uint8" })
    ]]
    )
  end)
end)
