local hosts = require("spec.support.hosts")
local process = require("spec.support.process")

local TIMEOUT = 2
-- The launcher gets 4 s to end by itself, and the rest is for a busy machine.
local LONGEST_ENDING = 12

local function train_until(ddp, _, mishap)
  local dist, nn = ddp.dist, ddp.nn
  local model = nn.DDP(nn.Linear(1024, 1024))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.01 })
  for step = 1, math.huge do
    optimizer:zero_grad()
    model(ddp.randn(2, 1024)):mean():backward()
    optimizer:step()
    if step == 3 and dist.rank() == 0 then
      print("mishap at " .. os.time())
    end
    if step == 3 and mishap == "cut" and dist.rank() == 0 then
      -- Nearly all of a step is the exchange of its gradients, so the cut is likely to come in the middle of one.
      require("spec.support.hosts").unplug(2, 0.1)
    elseif step == 4 and mishap == "error" and dist.rank() == dist.world_size() - 1 then
      error("the far side gives up")
    end
  end
end

describe("a job on two hosts ends, and leaves nothing on either,", function()
  local obstacle = hosts.obstacle()

  local function assert_ends(layout, mishap, timeout, ...)
    local result = hosts.start(layout, train_until, { values = { mishap }, flags = { "--timeout", timeout } })
    process.assert_failed(result, ...)
    assert.equal("", result.leftovers)
    assert.is_true(os.time() - tonumber(result.stdout:match("mishap at (%d+)")) <= TIMEOUT + LONGEST_ENDING)
  end

  for layout, absent in pairs({ ["1,1"] = "for rank 1", ["2,2"] = "for ranks 2-3" }) do
    it(("when the link is cut, having waited %s"):format(absent), function()
      if obstacle then
        return pending(obstacle)
      end
      assert_ends(layout, "cut", TIMEOUT, absent)
    end)
  end

  it("when a rank of the far host raises an error", function()
    if obstacle then
      return pending(obstacle)
    end
    assert_ends("2,2", "error", 600, "rank 3", "the far side gives up")
  end)
end)

describe("a launcher that MPI cannot reach", function()
  it("does not get several worlds of one", function()
    -- What a task of `srun --mpi=none` or `--mpi=pmi2` finds.
    for _, env in ipairs({ { SLURM_STEP_NUM_TASKS = 2 }, { PMI_SIZE = 2 } }) do
      env.OMPI_MCA_plm_rsh_agent = "/bin/false"
      local result = process.run_code("print('training')", { env = env })
      process.assert_failed(result, "MPI sees only this one", "srun --mpi=pmix")
      assert.equal("", result.stdout)
    end
  end)
end)
