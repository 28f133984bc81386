--- The pass that is now fetching a batch; a pass is one run of a loader through an epoch. A data set that is wrapped in
--- another finds the seed and the epoch here.
---
--- A user's code that a pass calls draws from random streams of its own, which leave the script's alone.
local random = require("ddp.internal.random")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

local passes = {}

---@type ddp.data.Pass?
local current

--- The random state outside each call of `try` that is under way. They are used again, as a step may be very short.
local outer_states, depth = {}, 0

--- A sample's draws go by its index. These keep the draws of other code apart from those, and from each other.
local PURPOSES = { batch = 0, order = 1 }

---@return ddp.data.Pass?
function passes.current()
  return current
end

--- Calls `fn(...)` with `pass` as the current one. An error that it returns is for unwind.resume.
---@param pass ddp.data.Pass
---@param fn function with one result
---@param ... any
---@return boolean succeeded
---@return any result
function passes.try(pass, fn, ...)
  local outer = current
  current, depth = pass, depth + 1
  outer_states[depth] = outer_states[depth] or random.save()
  C.ddp_random_begin_scope(outer_states[depth])
  local succeeded, result = xpcall(fn, unwind.note, ...)
  C.ddp_random_end_scope(outer_states[depth])
  current, depth = outer, depth - 1
  return succeeded, result
end

--- The same, but it raises.
---@param pass ddp.data.Pass
---@param fn function
---@param ... any
---@return any
function passes.run(pass, fn, ...)
  local succeeded, result = passes.try(pass, fn, ...)
  if not succeeded then
    unwind.resume(result)
  end
  return result
end

--- Inside `try`: from here on, draws depend on the seed, the epoch and this index alone.
---@param pass ddp.data.Pass
---@param index integer
function passes.draw_for_sample(pass, index)
  C.ddp_random_start_sample(pass.seed, pass.epoch, index)
end

--- The same for the work on a whole batch, or on the order, after so many samples of the epoch.
---@param pass ddp.data.Pass
---@param purpose "batch"|"order"
---@param position integer
function passes.draw_for(pass, purpose, position)
  C.ddp_random_start_sample(pass.seed, pass.epoch, -2 * position - PURPOSES[purpose])
end

return passes
