--- Turns the engine's recorder (engine/core/profile.h) on and off, and reads this rank's record into plain values.
local call_site = require("ddp.internal.call_site")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local layers = require("ddp.tools.profile.layers")
local native = require("ddp.internal.native")

local C = native.C

local recording = { is_on = false }

local KINDS = {}
for kind in ("operator backward range communication waiting transfer"):gmatch("%S+") do
  KINDS[C["DDP_PROFILE_" .. kind:upper()]] = kind
end

---@class ddp.ProfileRow
---@field kind "operator"|"backward"|"range"|"communication"|"waiting"|"transfer"
---@field name string
---@field site string
---@field layer string
---@field detail string
---@field part string
---@field calls integer
---@field bytes integer
---@field seconds number
---@field own_seconds number

---@class ddp.ProfileRecord
---@field rows ddp.ProfileRow[]
---@field start number
---@field finish number
---@field cut_at number
---@field lost_events integer
---@field lookup_seconds number spent on finding script lines
---@field uses_gpu boolean
---@field before ddp.ProfileOffset
---@field after ddp.ProfileOffset

local lookup_seconds, was_for_all = 0, false

---@return string?
local function timed_call_site()
  local start = C.ddp_time()
  local site = errors.call_site()
  lookup_seconds = lookup_seconds + C.ddp_time() - start
  return site
end

---@param most_events integer
function recording.start(most_events)
  native.check(C.ddp_profile_start(most_events))
  lookup_seconds, was_for_all = 0, call_site.for_all
  recording.is_on, call_site.for_all, call_site.find = true, true, timed_call_site
  layers.follow(true)
end

---@param index integer
---@return ddp.ProfileRow
local function row_at(index)
  local sums = C.ddp_profile_row_at(index)
  return {
    kind = KINDS[tonumber(sums.label.kind)],
    name = ffi.string(sums.label.name),
    site = ffi.string(sums.label.site),
    layer = ffi.string(sums.label.layer),
    detail = ffi.string(sums.label.detail),
    part = ffi.string(sums.label.part),
    calls = tonumber(sums.calls) --[[@as integer]],
    bytes = tonumber(sums.bytes) --[[@as integer]],
    seconds = sums.seconds,
    own_seconds = sums.own_seconds,
  }
end

---@return table record a ddp.ProfileRecord, without its clock's offsets
---@return string events an array of ddp_profile_event
function recording.stop()
  ---@type any
  local result = ffi.new("ddp_profile_record")
  C.ddp_profile_stop(result)
  layers.follow(false)
  recording.is_on, call_site.for_all, call_site.find = false, was_for_all, errors.call_site
  local record = {
    rows = {},
    start = result.start,
    finish = result.finish,
    cut_at = result.cut_at,
    lost_events = tonumber(result.lost_events),
    lookup_seconds = lookup_seconds,
    uses_gpu = result.uses_gpu,
  }
  for index = 1, tonumber(result.row_count) do
    record.rows[index] = row_at(index - 1)
  end
  local events = ffi.string(result.events, result.event_count * ffi.sizeof("ddp_profile_event"))
  C.ddp_profile_clear()
  return record, events
end

return recording
