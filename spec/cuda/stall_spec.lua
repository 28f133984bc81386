if require("spec.support").device == "cpu" then
  return
elseif not os.getenv("DDP_CUDA_MODULE") then
  return it("names a stopped rank that NCCL waits for", function()
    pending("not applicable: a real GPU finishes what a stopped process has queued")
  end)
end

local cases = require("spec.faults.cases")
local process = require("spec.support.process")

describe("a read that waits for NCCL", function()
  cases.define({ it, teardown }, 2, {
    {
      name = "names the rank that has stopped, and ends the job",
      timeout = 3,
      env = { DDP_GPU_TRANSPORT = "nccl", CUDA_VISIBLE_DEVICES = "0", DDP_EMULATOR_GPUS = "1" },
      code = [[
        local id = dist.broadcast_object(own_id, 1)
        local x = dist.all_reduce(ddp.ones({ 1 }))
        if rank == 1 then signal_self("STOP") sleep(30) end
        await_stop(id) x:item()]],
      check = function(result)
        process.assert_failed(result, "job.lua:2: still waiting for a collective on cuda:0 after 0.3 s")
        cases.assert_once(result, "job.lua:2: waited 3 s for a collective on cuda:0")
        cases.assert_row(result, "rank 1", "silent")
      end,
    },
  })
end)
