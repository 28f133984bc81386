--- Times several jobs against each other. All start once, and then take short turns, so that a machine's slow spells
--- meet them alike.
---
--- A job finds a named pipe in BENCH_TURNS, opens it, and prints `ready RANKS`. For each byte that a rank reads,
--- the job times some steps and prints `WORKLOAD MEDIAN_MS`. At the pipe's end, each rank prints `peak_kilobytes N`.
--- Before it is ready, a job may print `first_step MS`, and then `cold` or `warm` if it has a cache of compiled code.
local median = require("median")
local runs = require("runs")

local turns = {}

---@class ddp.Measurement
---@field medians number[] each turn's median step, in milliseconds
---@field milliseconds number the least of them
---@field megabytes number the highest peak of any rank
---@field first_step number? in milliseconds
---@field cache string?

---@class ddp.TimedJob: ddp.Measurement
---@field command string
---@field signals file*
---@field output file*
---@field printed string[]
---@field ranks integer

---@param job ddp.TimedJob
---@param pattern string
---@return string # what the next line that matches holds
function turns.await_text(job, pattern)
  for line in job.output:lines() do
    table.insert(job.printed, line)
    if line:find(pattern) then
      return (line:match(pattern))
    end
  end
  runs.quit(("this failed:\n%s\n%s"):format(job.command, table.concat(job.printed, "\n")))
  return ""
end

---@param job ddp.TimedJob
---@param pattern string
---@return number
local function await(job, pattern)
  return (assert(tonumber(turns.await_text(job, pattern))))
end

---@param command string
---@return ddp.TimedJob
function turns.start(command)
  local folder = runs.output_of("mktemp -d"):match("[^\n]+")
  local path = folder .. "/turns"
  runs.output_of("mkfifo " .. runs.quote(path))
  -- Opened for reading too, it needs no reader yet. With "e", no job inherits it and keeps it from ending.
  ---@diagnostic disable-next-line: param-type-mismatch
  local signals = assert(io.open(path, "r+e"))
  local shell = ("export BENCH_TURNS=%s TMPDIR=%s; { %s; } </dev/null 2>&1; rm -rf %s"):format(
    runs.quote(path),
    runs.quote(folder), -- Launchers that start together would race to make their folder in a shared one.
    command,
    runs.quote(folder)
  )
  return { command = command, signals = signals, output = assert(io.popen(shell)), printed = {}, medians = {} }
end

---@param job ddp.TimedJob
local function finish(job)
  job.signals:close()
  job.milliseconds, job.megabytes = math.min(unpack(job.medians)), 0
  for _ = 1, job.ranks do
    job.megabytes = math.max(job.megabytes, await(job, "peak_kilobytes (%d+)") / 1024)
  end
  table.insert(job.printed, job.output:read("*a"))
  job.output:close()
end

---@param job ddp.TimedJob
---@return ddp.TimedJob
local function await_ready(job)
  job.ranks = await(job, "^ready (%d+)$")
  local first_step, cache = table.concat(job.printed, "\n"):match("first_step ([%d.]+) ?(%a*)")
  job.first_step, job.cache = tonumber(first_step), cache
  return job
end

---@param name string
---@param rounds integer
---@param jobs ddp.TimedJob[]
---@return ddp.Measurement ...
local function time_rounds(name, rounds, jobs)
  for round = 1, rounds do
    for _, job in ipairs(jobs) do
      job.signals:write(("."):rep(job.ranks))
      job.signals:flush()
      job.medians[round] = await(job, "^" .. name .. " ([%d.]+)")
    end
  end
  for _, job in ipairs(jobs) do
    finish(job)
  end
  return unpack(jobs)
end

--- Starts each job when the one before is ready, so that its first step is timed alone.
---@param name string the workload
---@param rounds integer
---@param ... string the commands
---@return ddp.Measurement ...
function turns.take(name, rounds, ...)
  local jobs = {}
  for position, command in ipairs({ ... }) do
    jobs[position] = await_ready(turns.start(command))
  end
  return time_rounds(name, rounds, jobs)
end

--- As `take`, but starts all jobs at once, which is quicker where first steps do not matter.
---@param name string
---@param rounds integer
---@param ... string
---@return ddp.Measurement ...
function turns.take_together(name, rounds, ...)
  local jobs = {}
  for position, command in ipairs({ ... }) do
    jobs[position] = turns.start(command)
  end
  for _, job in ipairs(jobs) do
    await_ready(job)
  end
  return time_rounds(name, rounds, jobs)
end

--- How many times as long `slow` takes as `fast`.
---@param slow ddp.Measurement
---@param fast ddp.Measurement
---@return number best between their best turns
---@return number typical the median over the rounds
function turns.ratios(slow, fast)
  local ratios = {}
  for round, milliseconds in ipairs(slow.medians) do
    ratios[round] = milliseconds / fast.medians[round]
  end
  return slow.milliseconds / fast.milliseconds, median(ratios)
end

return turns
