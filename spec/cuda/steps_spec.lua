-- What a training step of the benchmark's workloads asks of a GPU, on small batches.
local support = require("spec.support")
if support.device == "cpu" then
  return
end

local ddp = require("ddp")
local process = require("spec.support.process")

local F = ddp.nn.functional

local PRELUDE = [[
package.path = "scripts/benchmarks/?.lua;" .. package.path
local ddp, workloads = require("ddp"), require("workloads")

--- How much a counter grows in the last of some steps, each on the next batch of a loader.
local function count_in_step(counter, name, model, rows, steps, shard)
  local workload, count = workloads.by_name[name], steps * rows * ddp.dist.world_size()
  local sample = workload.input()
  local inputs = sample:index_select(1, ddp.randint(1, #sample, { count })):cpu()
  local labels = ddp.randint(1, 10, { count, workload.targets / #sample }):cpu()
  local options = { global_batch_size = count / steps, device = ddp.dist.device() }
  model = ddp.nn.DDP(model, { shard = shard })
  local optimizer, before, after = workload.optimizer(model:parameters()), nil, nil
  for x, y in ddp.data.Loader(ddp.data.TensorDataset(inputs, labels), options):batches() do
    before = after
    optimizer:zero_grad()
    ddp.nn.functional.cross_entropy(model(x), y:flatten()):backward()
    optimizer:step()
    after = ddp.cuda.stats()[counter]
  end
  return after - before
end
]]

describe("a training step", function()
  it("of cnn or llama on global batches never waits for the GPU, at any level of sharding", function()
    if ddp.cuda.device_count() < 2 then
      return pending("not applicable: ranks that share a GPU go through the host")
    end
    local code = [[
      for _, shard in ipairs({ false, "optimizer", "gradients", "parameters" }) do
        local llama = workloads.by_name.llama.model()
        llama.blocks = { llama.blocks[1] }
        for name, model in require("pl.tablex").sort({ cnn = workloads.by_name.cnn.model(), llama = llama }) do
          local waits = count_in_step("host_waits", name, model, 1, 3, shard or nil)
          assert(waits == 0, ("%s waits %d times with shard = %s"):format(name, waits, shard))
        end
      end
    ]]
    process.assert_succeeded(process.run_code(PRELUDE .. code, { ranks = 2, timeout = 300 }))
  end)

  it("of basis or cell takes at most half the launches that it takes without NVRTC", function()
    local code = [[
      for _, name in ipairs({ "basis", "cell" }) do
        print(count_in_step("launches", name, workloads.by_name[name].model(), 16, 2))
      end
    ]]
    local function launches(nvrtc)
      local printed = process.assert_succeeded(process.run_code(PRELUDE .. code, { env = { DDP_NVRTC = nvrtc } }))
      return require("pl.tablex").imap(tonumber, { printed:match("(%d+)\n(%d+)") })
    end
    local fused, separate = launches(nil), launches("absent")
    for i = 1, 2 do
      assert(fused[i] <= separate[i] / 2, ("%d launches against %d"):format(fused[i], separate[i]))
    end
  end)
end)

-- spec/ops/table holds all other operators to this.
describe("a random draw", function()
  it("never waits for the GPU", function()
    local p = ddp.rand(4, 5)
    local waits = ddp.cuda.stats().host_waits
    for _, draw in ipairs({ p.bernoulli, p.poisson, F.gumbel_softmax, F.dropout, ddp.randn_like, ddp.normal }) do
      draw(p)
    end
    ddp.normal(p, p):bernoulli_(p)
    p:multinomial(2):index_select(1, ddp.randperm(4))
    assert.equal(waits, ddp.cuda.stats().host_waits)
  end)

  it("ends, and is reported later, if a parameter is out of range", function()
    local counts = ddp.tensor({ 1, 0 / 0, math.huge }):poisson()
    assert.error_matches(function()
      counts:cpu()
    end, "poisson: element 2 of input must be finite and at least 0")
  end)
end)
