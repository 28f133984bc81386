--- Turns a list of faults into specs at 2 and at 4 ranks, whose jobs run side by side.
---
--- A case has a `name`, the `code` of job.lua (with the globals of on_ranks.lua) and `check(result, ranks)`. It may
--- have `timeout` for --timeout, `env`, `only` one number of ranks, and `launcher`, the words of a command to use in
--- place of -n. Every job must leave no process and no file, and end within 5 s of a call of `fault()`.
local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")
local system = require("system")
local utils = require("pl.utils")

local cases = {}

local SECONDS_TO_END = 5

cases.MPIRUN =
  { "mpirun", "--bind-to", "none", "--allow-run-as-root", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1" }

local function start(case, ranks)
  local folder = process.make_folder({ ["job.lua"] = case.code })
  local temporary = folder .. "/temporary"
  dir.makepath(temporary)
  local env = { TMPDIR = temporary }
  for name, value in pairs(case.env or {}) do
    env[name] = value
  end
  local words = { "--timeout", case.timeout or 600, "-e", "require('spec.faults.on_ranks')", folder .. "/job.lua" }
  local wait
  if case.launcher then
    -- As with -n: these keep Open MPI's own warnings of file descriptors and networks out of the output.
    env.EVENT_NOEPOLL, env.OMPI_MCA_opal_event_include = "1", "poll"
    env.OMPI_MCA_pml, env.OMPI_MCA_btl = "ob1", "self,vader"
    local command = require("pl.List")({ unpack(case.launcher) })
    command:extend({ "-np", ranks, require("spec.support").executable })
    wait = process.start_command(command:extend(words), { env = env })
  else
    wait = process.start(words, { ranks = ranks, env = env })
  end
  return { wait = wait, folder = folder, temporary = temporary }
end

local function find_leftover(job, stdout)
  for id in stdout:gmatch("process (%d+)") do
    local status = utils.readfile("/proc/" .. id .. "/stat")
    if status and status:find("%(ddp%-lua%) [^ZX]") then
      return "process " .. id
    end
  end
  for segment in stdout:gmatch("segment (%S+)") do
    if path.exists(segment) then
      return segment
    end
  end
  return dir.getdirectories(job.temporary)[1] or dir.getfiles(job.temporary)[1]
end

-- A launcher that was killed is gone before its ranks are.
local function finish(job)
  local result = job.wait()
  local fault_at = tonumber(result.stdout:match("fault ([%d.]+)"))
  repeat
    result.leftover = find_leftover(job, result.stdout)
    system.sleep(result.leftover and 0.05 or 0)
  until not result.leftover or system.gettime() > (fault_at or result.ended_at) + SECONDS_TO_END
  result.delay = fault_at and result.ended_at - fault_at
  result.stderr = result.stderr:gsub("[^%s]*/job%.lua", "job.lua")
  dir.rmtree(job.folder)
  return result
end

--- `busted` is { it, teardown }, which exist only in a spec file.
function cases.define(busted, side_by_side, list)
  local it, teardown = unpack(busted)
  local runs, jobs = {}, {}
  for _, case in ipairs(list) do
    for _, ranks in ipairs(case.only and { case.only } or { 2, 4 }) do
      runs[#runs + 1] = { case = case, ranks = ranks }
    end
  end
  for position, run in ipairs(runs) do
    it(("%s, at %d ranks"):format(run.case.name, run.ranks), function()
      for ahead = position, math.min(position + side_by_side - 1, #runs) do
        jobs[ahead] = jobs[ahead] or start(runs[ahead].case, runs[ahead].ranks)
      end
      local job = jobs[position]
      jobs[position] = nil
      local result = finish(job)
      run.case.check(result, run.ranks)
      assert(not result.leftover, "the job left " .. tostring(result.leftover))
      assert(not result.delay or result.delay < SECONDS_TO_END, ("the job took %s s to end"):format(result.delay))
    end)
  end
  teardown(function()
    for _, job in pairs(jobs) do
      finish(job)
    end
  end)
end

--- How reports name all ranks but rank 1.
function cases.others(ranks)
  return ranks == 2 and "rank 0" or "ranks 0, 2-3"
end

--- Asserts that a report has a row for these ranks that starts with the text. Runs of spaces count as one.
function cases.assert_row(result, ranks, text)
  local row = ("\n %s %s"):format(ranks, text)
  assert(result.stderr:gsub(" +", " "):find(row, 1, true), ("expected the row %q in\n%s"):format(row, result.stderr))
end

function cases.assert_once(result, text)
  local _, count = result.stderr:gsub(utils.escape(text), "")
  assert(count == 1, ("expected %q once in\n%s"):format(text, result.stderr))
end

--- Asserts that standard error holds our own messages alone.
function cases.assert_no_banner(result)
  assert(not result.stderr:find("-----", 1, true) and not result.stderr:find("ORTE"), result.stderr)
end

return cases
