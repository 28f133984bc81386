--- Collectives on Lua values, always on the host.
--- `name` is the call that the user made, and must agree between ranks.
--- A `group` is an id, and nil stands for the world. A `root` is a rank within the group, or FIRST_ACTIVE.
local call_site = require("ddp.internal.call_site")
local ffi = require("ffi")
local serialize = require("ddp.internal.serialize")

local C = require("ddp.internal.native").C

local host_collectives = { FIRST_ACTIVE = C.DDP_FIRST_ACTIVE }

local cell = ffi.new("double[1]")

---@param name string
---@param how "DDP_SUM"|"DDP_MEAN"|"DDP_MAX"|"DDP_MIN"
---@param number number
---@param group integer?
---@return number
function host_collectives.combine(name, how, number, group)
  cell[0] = number
  call_site.collective(C.ddp_job_combine_number, group or 0, name, C[how], cell)
  return cell[0]
end

--- Returns the root's text on every rank.
---@param name string
---@param text string
---@param root integer
---@param group integer?
---@param options { deadline: boolean? }? with `deadline = false` on all ranks, --timeout does not apply, as at a prompt
---@return string
function host_collectives.broadcast_text(name, text, root, group, options)
  if options and options.deadline == false then
    call_site.collective(C.ddp_job_meet_without_deadline, group or 0, name)
  end
  cell[0] = #text
  call_site.collective(C.ddp_job_broadcast_bytes, group or 0, name, cell, ffi.sizeof(cell), root)
  local length = cell[0]
  local bytes = ffi.new("char[?]", length + 1)
  ffi.copy(bytes, text, math.min(#text, length))
  call_site.collective(C.ddp_job_broadcast_bytes, group or 0, name, bytes, length, root)
  return ffi.string(bytes, length)
end

--- Returns each rank's text, rank 0's first. A joined rank's is empty.
---@param name string
---@param text string
---@param group integer?
---@return string[]
function host_collectives.gather_texts(name, text, group)
  -- No group is larger than the world, and the places beyond its size keep this mark.
  local most = C.ddp_job_size()
  local lengths, total = ffi.new("int64_t[?]", most + 1, -1), 0
  call_site.collective(C.ddp_job_gather_shares, group or 0, name, #text, lengths)
  local starts = {}
  while lengths[#starts] >= 0 do
    starts[#starts + 1], total = total, total + tonumber(lengths[#starts])
  end
  local bytes, texts = ffi.new("char[?]", total + 1), {}
  call_site.collective(C.ddp_job_gather_bytes, group or 0, name, text, #text, bytes, total)
  for position, start in ipairs(starts) do
    texts[position] = ffi.string(bytes + start, lengths[position - 1])
  end
  return texts
end

--- Returns the root's value on every rank. Only the root reads `value`.
---@param name string
---@param value any a number, string or boolean, or a plain table of them
---@param root integer
---@param group integer?
---@param is_root boolean
---@return any
function host_collectives.broadcast_value(name, value, root, group, is_root)
  local text = is_root and serialize.encode(value, C.ddp_job_rank()) or ""
  return serialize.decode(name, host_collectives.broadcast_text(name, text, root, group))
end

--- Returns each rank's value, rank 0's first. A joined rank's is nil.
---@param name string
---@param value any as for broadcast_value
---@param group integer?
---@return any[] values
---@return integer count
function host_collectives.gather_values(name, value, group)
  local texts, gathered = host_collectives.gather_texts(name, serialize.encode(value, C.ddp_job_rank()), group), {}
  for position, text in ipairs(texts) do
    gathered[position] = serialize.decode(name, text)
  end
  return gathered, #texts
end

return host_collectives
