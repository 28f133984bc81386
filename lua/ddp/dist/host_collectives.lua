--- Collectives on plain Lua values. `name` is the call that the user made, and must agree between ranks.
--- A `group` is an id, and nil stands for the world. A `root` is a rank within the group, or FIRST_ACTIVE.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C

local plain = { FIRST_ACTIVE = C.DDP_FIRST_ACTIVE }

local cell = ffi.new("double[1]")

--- Calls a collective of the engine's, which other ranks see as made at the user's line.
---@param collective function
---@param ... any
function plain.call(collective, ...)
  C.ddp_set_site(errors.site())
  local status = collective(...)
  C.ddp_set_site(nil)
  native.check(status)
end

---@param succeeded boolean
---@param ... any
---@return any ...
local function leave_site(succeeded, ...)
  C.ddp_set_site(nil)
  if not succeeded then
    error((...), 0)
  end
  return ...
end

--- The same for an operator. The line also shows in its backward.
---@param operator function
---@param ... any
---@return any ...
function plain.at_site(operator, ...)
  C.ddp_set_site(errors.site())
  return leave_site(pcall(operator, ...))
end

---@param name string
---@param how "DDP_SUM"|"DDP_MEAN"|"DDP_MAX"|"DDP_MIN"
---@param number number
---@param group integer?
---@return number
function plain.combine(name, how, number, group)
  cell[0] = number
  plain.call(C.ddp_job_combine_number, group or 0, name, C[how], cell)
  return cell[0]
end

--- Returns the root's text on every rank.
---@param name string
---@param text string
---@param root integer
---@param group integer?
---@param options { deadline: boolean? }? with `deadline = false` on all ranks, --timeout does not apply, as at a prompt
---@return string
function plain.broadcast_text(name, text, root, group, options)
  if options and options.deadline == false then
    plain.call(C.ddp_job_meet_without_deadline, group or 0, name)
  end
  cell[0] = #text
  plain.call(C.ddp_job_broadcast_bytes, group or 0, name, cell, ffi.sizeof(cell), root)
  local length = cell[0]
  local bytes = ffi.new("char[?]", length + 1)
  ffi.copy(bytes, text, math.min(#text, length))
  plain.call(C.ddp_job_broadcast_bytes, group or 0, name, bytes, length, root)
  return ffi.string(bytes, length)
end

--- Returns each rank's text, rank 0's first. A joined rank's is empty.
---@param name string
---@param text string
---@param group integer?
---@return string[]
function plain.gather_texts(name, text, group)
  -- No group is larger than the world, and the places beyond its size keep this mark.
  local most = C.ddp_job_size()
  local lengths, total = ffi.new("int64_t[?]", most + 1, -1), 0
  plain.call(C.ddp_job_gather_shares, group or 0, name, #text, lengths)
  local starts = {}
  while lengths[#starts] >= 0 do
    starts[#starts + 1], total = total, total + tonumber(lengths[#starts])
  end
  local bytes, texts = ffi.new("char[?]", total + 1), {}
  plain.call(C.ddp_job_gather_bytes, group or 0, name, text, #text, bytes, total)
  for position, start in ipairs(starts) do
    texts[position] = ffi.string(bytes + start, lengths[position - 1])
  end
  return texts
end

return plain
