--- Activation checkpointing. engine/autograd/recompute_regions.h and engine/dispatch/recompute.h explain how it works.
local autocast = require("ddp.tensor.autocast")
local callbacks = require("ddp.autograd.callbacks")
local checks = require("ddp.internal.checks")
local mode = require("ddp.autograd.mode")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")
local upcalls = require("ddp.internal.upcalls")

local C, check = native.C, checks("recompute")

---@param succeeded boolean
---@param ... any
---@return any ...
local function close_run(succeeded, ...)
  operators.recompute_end(succeeded)
  callbacks.sweep() -- Those of inner regions hold their arguments.
  if not succeeded then
    unwind.resume((...))
  end
  return ...
end

--- Calls `fn` and records its graph, but keeps none of its activations: backward calls it again for them. That call
--- draws the same random numbers, and what it changes in place, such as running statistics, is put back.
---@param fn function or a module
---@param ... any its arguments
---@return any ...
return function(fn, ...)
  check:callable("fn", fn)
  if not mode.is_grad_enabled() then
    return fn(...)
  end
  local count, given, was_solo = select("#", ...), { ... }, C.ddp_job_is_solo()
  local region = autocast.region()
  local again = upcalls.with_present_stand_ins and upcalls.with_present_stand_ins(fn) or fn
  local function replay()
    operators.recompute_replay()
    local is_solo = C.ddp_job_is_solo()
    C.ddp_job_set_solo(was_solo)
    local succeeded, problem =
      xpcall(autocast.inside, unwind.note, region, mode.with, true, again, unpack(given, 1, count))
    C.ddp_job_set_solo(is_solo)
    close_run(succeeded, problem)
    return {}
  end
  callbacks.add(replay, operators.recompute_begin)
  return close_run(xpcall(fn, unwind.note, ...))
end
