--- Puts the ranks' times on rank 0's clock. Hosts' clocks differ by any amount, and drift.
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")

local C = native.C

local clock = {}

local EXCHANGES = 16

---@class ddp.ProfileOffset
---@field at number this rank's time
---@field seconds number what to add to it, for rank 0's

--- A collective. Rank 0 reads its clock between two exchanges, which is after this rank entered the first and before
--- it left the second. That bounds the offset on both sides; where the bounds allow a shared clock, it is taken as one.
---@param name string
---@return ddp.ProfileOffset
function clock.measure(name)
  local least, most, entered = -math.huge, math.huge, nil
  for _ = 1, C.ddp_job_size() > 1 and EXCHANGES or 0 do
    local now = C.ddp_time()
    local reference = host_collectives.combine(name, "DDP_MAX", C.ddp_job_rank() == 0 and now or -math.huge)
    if entered then
      least, most = math.max(least, reference - C.ddp_time()), math.min(most, reference - entered)
    end
    entered = now
  end
  return { at = C.ddp_time(), seconds = least <= 0 and most >= 0 and 0 or (least + most) / 2 }
end

--- One rank's time on rank 0's clock, from the offsets before and after it.
---@param time number
---@param before ddp.ProfileOffset
---@param after ddp.ProfileOffset
---@return number
function clock.align(time, before, after)
  local drift = after.at > before.at and (after.seconds - before.seconds) / (after.at - before.at) or 0
  return time + before.seconds + drift * (time - before.at)
end

return clock
