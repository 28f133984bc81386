--- Adds up the ranks' records into the statistics that the table shows and ddp.last_profile returns.

--- Calls, seconds and bytes are means over the ranks. `share` is of the time that passed, from 0 to 1.
---@class ddp.ProfileEntry
---@field name string
---@field site string? the script line
---@field layer string?
---@field inputs string?
---@field operators string? of a fused pass: its calls, as in "model.lua:7: sub, exp; model.lua:8: sum"
---@field awaited string? of a wait: whom or what it was for
---@field rank integer? of a wait, whose statistics are that rank's alone
---@field calls number
---@field seconds number
---@field forward number? seconds
---@field backward number? seconds
---@field bytes number
---@field share number

--- Seconds. The first five add up to `total`.
---@class ddp.ProfileRank
---@field compute number
---@field communication number
---@field waiting number
---@field other number Lua, and whatever else it calls
---@field profiler number finding script lines
---@field total number
---@field awaited number how long the others waited for this rank, on average
---@field lost_events integer left out of the trace

--- All lists but `ranks`, which starts with rank 0, have the costliest first.
---@class ddp.Profile
---@field ranks ddp.ProfileRank[]
---@field operators ddp.ProfileEntry[] by name
---@field lines ddp.ProfileEntry[] by name, line, layer and inputs
---@field fused ddp.ProfileEntry[] passes that computed several calls; `name` is "forward" or "backward"
---@field gathers ddp.ProfileEntry[] of split tensors, by line, layer and inputs; their time includes the transfer
---@field transfers ddp.ProfileEntry[]
---@field waits ddp.ProfileEntry[]
---@field ranges ddp.ProfileEntry[]
---@field uses_gpu boolean

local TOTAL_OF = { operator = "compute", backward = "compute", communication = "communication", waiting = "waiting" }

--- The row that gather_operand makes, in engine/dispatch/placement/shares.c.
local GATHER = "gather of a split tensor"

--- From engine/dispatch/fusion_profile.c: the name of a pass of several calls, and the part of one call's work that was
--- done later.
local FUSED, DEFERRED = "fused", "deferred"

--- Adds a row to the entry of `list` that has these fields, which is made if it is new.
---@param list table entries by key
---@param fields table
---@param row ddp.ProfileRow
---@param weight number
---@param is_inclusive boolean? whether the time of what ran inside counts too
local function add(list, fields, row, weight, is_inclusive)
  local detail = fields.inputs or fields.awaited or fields.operators or ""
  local key = table.concat({ fields.name, fields.site or "", fields.layer or "", detail, fields.rank }, "\0")
  local entry = list[key]
  if not entry then
    entry, list[key] = fields, fields
    entry.calls, entry.seconds, entry.bytes = 0, 0, 0
  end
  local seconds = ((is_inclusive or row.kind == "range") and row.seconds or row.own_seconds) * weight
  entry.seconds, entry.bytes = entry.seconds + seconds, entry.bytes + row.bytes * weight
  local is_call = fields.operators or row.kind ~= "backward" and row.part ~= DEFERRED
  entry.calls = entry.calls + (is_call and row.calls * weight or 0)
  if TOTAL_OF[row.kind] == "compute" then
    entry.forward = (entry.forward or 0) + (row.kind == "operator" and seconds or 0)
    entry.backward = (entry.backward or 0) + (row.kind == "backward" and seconds or 0)
  end
end

---@param list table entries by key
---@param total number seconds
---@return ddp.ProfileEntry[]
local function costliest_first(list, total)
  local entries = {}
  for _, entry in pairs(list) do
    entry.share = entry.seconds / total
    entries[#entries + 1] = entry
  end
  table.sort(entries, function(first, second)
    return first.seconds > second.seconds
  end)
  return entries
end

--- A wait for several ranks is shared among them.
---@param ranks ddp.ProfileRank[]
---@param row ddp.ProfileRow
local function blame(ranks, row)
  local _, count = row.detail:gsub("%d+", "")
  for number in row.detail:gmatch("%d+") do
    local late = ranks[tonumber(number) + 1]
    if late and #ranks > 1 then
      late.awaited = late.awaited + row.seconds / count / (#ranks - 1)
    end
  end
end

---@param record ddp.ProfileRecord
---@return ddp.ProfileRank
local function totals_of(record)
  local totals = { compute = 0, communication = 0, waiting = 0, awaited = 0, lost_events = record.lost_events }
  totals.total, totals.profiler = record.finish - record.start, record.lookup_seconds
  for _, row in ipairs(record.rows) do
    local part = TOTAL_OF[row.kind]
    if part then
      totals[part] = totals[part] + row.own_seconds
    end
  end
  totals.other = totals.total - totals.compute - totals.communication - totals.waiting - totals.profiler
  return totals
end

---@param records ddp.ProfileRecord[]
---@return ddp.Profile
return function(records)
  local ranks, weight, mean_total, uses_gpu = {}, 1 / #records, 0, false
  for position, record in ipairs(records) do
    ranks[position] = totals_of(record)
    mean_total, uses_gpu = mean_total + ranks[position].total * weight, uses_gpu or record.uses_gpu
  end
  local lists = { operators = {}, lines = {}, fused = {}, gathers = {}, transfers = {}, waits = {}, ranges = {} }
  for position, record in ipairs(records) do
    for _, row in ipairs(record.rows) do
      local fields = { name = row.name, site = row.site }
      if TOTAL_OF[row.kind] == "compute" then
        fields.layer, fields.inputs = row.layer, row.detail
        add(lists.lines, fields, row, weight)
        add(lists.operators, { name = row.name }, row, weight)
        if row.name == FUSED then
          local direction = row.kind == "backward" and "backward" or "forward"
          add(lists.fused, { name = direction, site = row.site, layer = row.layer, operators = row.part }, row, weight)
        elseif row.name == GATHER and row.kind == "operator" then
          add(lists.gathers, { name = row.detail, site = row.site, layer = row.layer }, row, weight, true)
        end
      elseif row.kind == "waiting" then
        fields.rank, fields.awaited = position - 1, row.detail
        add(lists.waits, fields, row, 1)
        blame(ranks, row)
      elseif row.kind ~= "communication" then
        add(row.kind == "range" and lists.ranges or lists.transfers, fields, row, weight)
      end
    end
  end
  local statistics = { ranks = ranks, uses_gpu = uses_gpu }
  for name, list in pairs(lists) do
    statistics[name] = costliest_first(list, mean_total)
  end
  return statistics
end
