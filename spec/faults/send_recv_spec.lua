local cases = require("spec.faults.cases")
local process = require("spec.support.process")

local function deadlock(name, ranks, code, rows)
  return {
    name = name,
    only = ranks,
    code = "local x = ddp.ones({ 3 }) dist.barrier() fault()\n" .. code,
    check = function(result)
      process.assert_failed(result)
      cases.assert_once(result, "ranks wait for each other:")
      for label, row in pairs(rows) do
        cases.assert_row(result, label, "waiting in " .. row)
      end
    end,
  }
end

describe("sends and receives that can never meet", function()
  cases.define({ it, teardown }, 3, {
    deadlock("are named when both ranks send", 2, "if rank == 0 then dist.send(x, 1) else\ndist.send(x, 0) end", {
      ["rank 0"] = "send to rank 1 float32 {3} job.lua:2",
      ["rank 1"] = "send to rank 0 float32 {3} job.lua:3",
    }),
    deadlock(
      "are named when the sender never takes its gradient",
      2,
      "if rank == 0 then dist.send(x:requires_grad_(), 1) else\ndist.recv(x, 0) x:sum():backward() end",
      {
        ["rank 0"] = "end of the script",
        ["rank 1"] = "backward of collective 1, recv from rank 0 float32 {3} job.lua:3",
      }
    ),
    -- Rank 0 asks for all, through a tree that rank 1 cuts, and is itself in no cycle.
    deadlock(
      "are named when a peer is wrong, among many ranks",
      12,
      [[
        if rank == 1 then signal_self("STOP") elseif rank == 0 then dist.recv(x, 1) end
        if rank == 9 then dist.send(x, 10) end
        if rank == 10 then dist.recv(x, 11) end]],
      {
        ["rank 9"] = "send to rank 10 float32 {3} job.lua:3",
        ["rank 10"] = "recv from rank 11 float32 {3} job.lua:4",
        ["ranks 2-8, 11"] = "end of the script",
      }
    ),
    {
      name = "end at the timeout when the peer does not come",
      only = 3,
      timeout = 1,
      code = "dist.barrier() if rank == 0 then dist.recv(ddp.ones({ 3 }), 2) end sleep(30)",
      check = function(result)
        process.assert_failed(result, "job.lua:1: recv from rank 2: waited 1 s for rank 2;")
      end,
    },
  })
end)
