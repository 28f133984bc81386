local ranks = require("spec.support.ranks")
local support = require("spec.support")

local function compare_with_one_process(ddp, on_ranks, first_seed, last_seed)
  local programs, tablex = require("spec.dist.random_programs"), require("pl.tablex")
  for seed = first_seed, last_seed do
    local program = programs.draw(seed, ddp.dist.world_size())
    local succeeded, problem = xpcall(function()
      local together = programs.run(program, ddp.dist.rank())
      if ddp.dist.rank() == 0 then -- Its random stream is a single process's.
        on_ranks.assert_close(together, ddp.dist.solo(programs.run, program), 1e-10)
      end
      for _, tensor in tablex.sort(together) do
        on_ranks.assert_replicated(tensor)
      end
    end, debug.traceback)
    assert(succeeded, ("program %d (%s): %s"):format(seed, table.concat(program.stages, " "), problem))
  end
  ddp.dist.print(last_seed - first_seed + 1 .. " programs")
end

describe("random programs", function()
  local count = support.device == "cpu" and 70 or 6
  for size = 2, 4 do
    it(("equal one process: %d of them on %d ranks"):format(count, size), function()
      local options = { values = { 1000 * size + 1, 1000 * size + count }, flags = { "--timeout", 60 }, timeout = 240 }
      assert.truthy(ranks.run(size, compare_with_one_process, options):find(count .. " programs", 1, true))
    end)
  end
end)
