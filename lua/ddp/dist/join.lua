--- Runs a function whose collectives end sooner on some ranks than on others.
local call_site = require("ddp.internal.call_site")
local ffi = require("ffi")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

---@param group_id integer
---@param succeeded boolean
---@param ... any
---@return integer last_active
---@return any ...
local function leave(group_id, succeeded, ...)
  if not succeeded then
    call_site.collective(C.ddp_job_give_up_join, group_id)
    unwind.resume((...))
  end
  local last_active = ffi.new("int[1]")
  call_site.collective(C.ddp_job_join, group_id, last_active)
  return last_active[0], ...
end

--- After `fn`, this rank answers the others' collectives until all are through. An error in `fn` raises on all ranks.
---@param group_id integer
---@param fn function
---@param ... any for `fn`
---@return integer last_active the lowest of the ranks that made the last collective, within the group
---@return any ... what `fn` returned
return function(group_id, fn, ...)
  return leave(group_id, xpcall(fn, unwind.note, ...))
end
