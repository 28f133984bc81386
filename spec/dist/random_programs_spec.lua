local ranks = require("spec.support.ranks")
local support = require("spec.support")

local function compare_with_one_process(ddp, on_ranks, first_seed, last_seed)
  local programs, tablex = require("spec.dist.random_programs"), require("pl.tablex")
  local dist, checks = ddp.dist, {}
  local function attempt(program, action)
    local succeeded, problem = xpcall(action, debug.traceback)
    assert(succeeded, ("program %d (%s): %s"):format(program.seed, table.concat(program.stages, " "), problem))
  end
  for seed = first_seed, last_seed do
    local program = programs.draw(seed, dist.world_size())
    attempt(program, function()
      local together, values = programs.run(program, dist.rank()), {}
      for _, tensor in tablex.sort(together) do
        values[#values + 1] = tensor:double():reshape(-1)
      end
      on_ranks.assert_replicated(ddp.cat(values))
      checks[#checks + 1] = seed % dist.world_size() == dist.rank() and { program, together } or nil
    end)
  end
  -- The ranks share out the runs as one process, so that none waits for them.
  for _, check in ipairs(checks) do
    attempt(check[1], function()
      on_ranks.assert_close(check[2], dist.solo(programs.run, check[1]), 1e-10)
    end)
  end
  dist.barrier()
  ddp.dist.print(last_seed - first_seed + 1 .. " programs")
end

local function compare_global_programs(ddp, _, first_seed, last_seed)
  local programs, one_process = require("spec.dist.random_global_programs"), require("spec.support.one_process")
  for seed = first_seed, last_seed do
    local program = programs.draw(seed)
    one_process.add(("program %d (%s)"):format(seed, programs.describe(program)), function()
      return programs.run(program)
    end, { gathers = programs.gathers(program) })
  end
  one_process.compare()
  ddp.dist.print(last_seed - first_seed + 1 .. " programs")
end

describe("random programs", function()
  local count = support.device == "cpu" and 70 or 6
  local global_count = support.device == "cpu" and 20 or 4
  for size = 2, 4 do
    it(("equal one process: %d of them on %d ranks"):format(count, size), function()
      local options = { values = { 1000 * size + 1, 1000 * size + count }, flags = { "--timeout", 60 }, timeout = 240 }
      assert.truthy(ranks.run(size, compare_with_one_process, options):find(count .. " programs", 1, true))
    end)

    it(("that never mention a rank equal one process: %d of them on %d ranks"):format(global_count, size), function()
      local options = { values = { 1000 * size + 1, 1000 * size + global_count }, timeout = 240 }
      assert.truthy(ranks.run(size, compare_global_programs, options):find(global_count .. " programs", 1, true))
    end)
  end
end)
