if require("spec.support").device == "cpu" then
  return
end

local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local NOTICE = "ranks 0 and 1 share a GPU"

local function on_one_gpu(transport, flags)
  local first = (os.getenv("CUDA_VISIBLE_DEVICES") or "0"):match("[^,]*")
  local env = { DDP_GPU_TRANSPORT = transport, CUDA_VISIBLE_DEVICES = first, DDP_EMULATOR_GPUS = "1" }
  return { env = env, flags = flags, timeout = 120 }
end

-- The host's collectives are the reference. NCCL rounds a 16-bit sum after every rank; all else agrees exactly.
local function match_the_host(ddp, here)
  local dist = ddp.dist
  local function check(values, collective)
    local on_gpu = collective(values:cuda())
    local is_rounded = os.getenv("DDP_GPU_TRANSPORT") == "nccl" and values.dtype:find("float16")
    here.assert_close(on_gpu:cpu(), collective(values), is_rounded and 3 * ddp.finfo(values.dtype).eps or 0)
  end
  ddp.manual_seed(dist.rank())
  for _, dtype in ipairs({ "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64" }) do
    for _, op in ipairs({ "sum", "max", "min", dtype:find("float") and "mean" or nil }) do
      local values = ddp.rand({ 37 }, { device = "cpu" }):mul(dtype == "bool" and 2 or 200):floor():to(dtype)
      check(values, function(x)
        return dist.all_reduce(x, { op = op })
      end)
    end
  end
  check(ddp.tensor({ here.pick(1, 0 / 0, 2), 60000 }, { dtype = "float16", device = "cpu" }), function(x)
    return dist.all_reduce(x, { op = "mean" })
  end)
  check(ddp.tensor({ here.pick(1, 0 / 0, 2) }, { device = "cpu" }), function(x)
    return dist.all_reduce(x, { op = "max" })
  end)
  check(ddp.rand({ 5 }, { device = "cpu" }), function(x)
    return dist.broadcast(x, 2)
  end)
  check(ddp.rand({ here.pick(3, 0, 2), 2 }, { device = "cpu" }), dist.cat)
  check(ddp.rand({ 2, 2 }, { device = "cpu" }), dist.cat)

  local pair = dist.new_group({ 0, 2 })
  if dist.rank() ~= 1 then
    here.assert_close(dist.all_reduce(ddp.full({ 2 }, dist.rank() + 1), { group = pair }), { 4, 4 })
  end

  require("spec.dist.moves_data")(ddp, here, 300)

  local long = ddp.arange(1, 600000, { dtype = "float64", device = "cpu" })
  assert((dist.all_reduce(long:cuda()):cpu() - long * 3):abs():max():item() == 0, "a long transfer lost a piece")
  -- Extremes over NCCL take pieces of their own.
  long = ddp.cat({ long, long })
  assert(
    ddp.equal(
      dist.reduce_scatter(long:roll(dist.rank()):cuda(), "max"):cpu(),
      dist.reduce_scatter(long:roll(dist.rank()), "max")
    )
  )
end

-- A source must be computed before it is sent, and a result must have arrived before it is used.
local function keep_the_streams_in_order(ddp, here)
  local dist = ddp.dist
  dist.all_reduce(ddp.ones({ 1 })):item()
  local results, waits = {}, ddp.cuda.stats().host_waits
  for step = 1, 8 do
    local x = ddp.full({ 300 }, step):mul(dist.rank() + 1)
    dist.all_reduce(x, { async = step % 2 == 0 })
    results[step] = x:mul(2):sum()
  end
  if os.getenv("DDP_GPU_TRANSPORT") == "nccl" then
    assert(ddp.cuda.stats().host_waits == waits, "a collective made the host wait for the GPU")
  end
  for step, result in ipairs(results) do
    here.assert_close(result:item(), 1800 * step, 0)
  end
  for step = 1, 8 do
    local x = ddp.full({ 1 }, step)
    dist.all_reduce(x, { async = true })
    here.assert_close(x:item(), 2 * step, 0)
  end
end

describe("collectives on a GPU", function()
  it("go through the host where ranks share one, and say so once", function()
    local result = ranks.start(3, match_the_host, on_one_gpu(false))
    process.assert_succeeded(result)
    assert.are.equal(1, select(2, result.stderr:gsub("share a GPU", "")))
    assert.matches(NOTICE, result.stderr)
  end)

  it("give the host's results over NCCL", function()
    local result = ranks.start(3, match_the_host, on_one_gpu("nccl"))
    process.assert_succeeded(result)
    assert.is_nil(result.stderr:find(NOTICE))
  end)

  for _, transport in ipairs({ "nccl", "host" }) do
    it("are ordered against kernels and reads, with DDP_GPU_TRANSPORT=" .. transport, function()
      ranks.run(2, keep_the_streams_in_order, on_one_gpu(transport))
    end)
  end

  it('take "cuda" as the one GPU that a rank sees, whatever its number', function()
    ranks.run(2, function(ddp, here)
      local x = ddp.full({ 1000 }, here.pick(1, 2), { dtype = "bfloat16", device = "cuda" })
      assert(x.device == "cuda:0")
      here.assert_close(ddp.dist.all_reduce(x, "mean"):unique(), { 1.5 }, 0)
    end, on_one_gpu("nccl"))
  end)

  if os.getenv("DDP_CUDA_MODULE") and os.getenv("DDP_CUDA_MODULE"):find("emulated") then
    it("refuse an NCCL that would crash with a second group", function()
      local options = on_one_gpu("nccl")
      options.env.DDP_EMULATOR_NCCL_VERSION = "22501"
      local result = ranks.start(2, function(ddp)
        ddp.dist.all_reduce(ddp.ones({ 1 }))
      end, options)
      process.assert_failed(result, "this is NCCL 2.25, but 2.26 or later is needed")
    end)
  end

  it("refuse an unknown transport", function()
    ranks.run(2, function(ddp, here)
      here.assert_raises(function()
        ddp.dist.all_reduce(ddp.ones({ 1 }))
      end, 'DDP_GPU_TRANSPORT is "gloo", but must be "nccl" or "host"')
    end, on_one_gpu("gloo"))
  end)
end)
