--- Runs one family of checks. A check that fails or raises does not stop the others.
local comparison = require("ddp.tools.doctor.self_test.comparison")
local ddp = require("ddp")
local dist = require("ddp.dist")

local runner = {}

--- A rank that raised meets the others' collectives, at which they raise too. That may take a few tries.
local MOST_TRIES_TO_MEET = 4

---@class ddp.doctor.Gpu
---@field device string
---@field multiprocessors integer sizes grow with it, as the thresholds between the kernels do

---@class ddp.doctor.Outcome
---@field count integer of the checks that ran, each precision being one
---@field failures { name: string, text: string }[]
---@field broke_gpu string? the check after which the GPU took no more work

---@param family string
---@param multiprocessors integer
---@return ddp.doctor.Check[]
local function checks_of(family, multiprocessors)
  local checks = {}
  require("ddp.tools.doctor.self_test.families." .. family)(function(name, inputs, compute, options)
    checks[#checks + 1] = setmetatable({ name = name, inputs = inputs, compute = compute }, { __index = options })
  end, multiprocessors)
  return checks
end

--- After some errors, such as a bad address in a kernel, CUDA refuses all work until the process ends.
---@param device string
---@return boolean
local function takes_work(device)
  local function add()
    return (ddp.ones({ 1 }, { device = device }) + 1):item()
  end
  -- The first may still raise an error that a kernel has left.
  return pcall(add) or pcall(add)
end

--- Brings the ranks back in step, whichever of them raised.
---@param is_broken boolean
---@return boolean # whether any rank's GPU is
local function meet(is_broken)
  for _ = 2, MOST_TRIES_TO_MEET do
    local succeeded, is_any_broken = pcall(dist.any, is_broken)
    if succeeded then
      return is_any_broken
    end
  end
  return dist.any(is_broken)
end

--- All ranks call it, or one within `dist.solo`.
---@param family string
---@param gpu ddp.doctor.Gpu
---@param announce fun(name: string?) is told what runs
---@return ddp.doctor.Outcome
function runner.run(family, gpu, announce)
  local outcome = { count = 0, failures = {} } ---@type ddp.doctor.Outcome
  for _, check in ipairs(checks_of(family, gpu.multiprocessors)) do
    for precision in comparison.precisions_of(check) do
      local name = ("%s (%s)"):format(check.name, precision)
      announce(family .. ": " .. name)
      local succeeded, problem = pcall(comparison.run, check, precision, gpu.device)
      outcome.count = outcome.count + 1
      if problem then
        local text = tostring(problem):gsub("^%(command line%):1: ", "")
        outcome.failures[#outcome.failures + 1] = { name = name, text = (succeeded and "" or "raised: ") .. text }
      end
      if meet(not succeeded and not takes_work(gpu.device)) then
        outcome.broke_gpu = name
        return outcome
      end
    end
  end
  return outcome
end

return runner
