--- A profile's statistics as tables of text.

---@param value any
---@return string
local function as_text(value)
  return tostring(value)
end

---@param seconds number
---@return string
local function milliseconds(seconds)
  return seconds == 0 and "-" or ("%.2f"):format(seconds * 1e3)
end

---@param number number
---@return string
local function count(number)
  return number == 0 and "-" or (("%.1f"):format(number):gsub("%.0$", ""))
end

---@param share number
---@return string
local function percent(share)
  return ("%.1f%%"):format(share * 100)
end

---@param bytes number
---@return string
local function kilobytes(bytes)
  return count(bytes / 1e3)
end

--- Leaves out the folders, which the trace and the statistics have.
---@param site string
---@return string
local function short_site(site)
  return site:match("[^/]*$")
end

--- Names a file only where it changes.
---@param calls string
---@return string
local function short_calls(calls)
  local last_file
  return (
    calls:gsub("([^;]-):(%d+): ([^;]*;? ?)", function(path, line, names)
      local place = path == last_file and line or short_site(path) .. ":" .. line
      last_file = path
      return place .. ": " .. names
    end)
  )
end

--- Each is a field, a heading, how to show it, and whether it is text, which stands to the left.
local CALLS, TIME = { "calls", "calls", count }, { "seconds", "ms", milliseconds }
local FORWARD, BACKWARD = { "forward", "forward", milliseconds }, { "backward", "backward", milliseconds }
local SHARE, LINE = { "share", "share", percent }, { "site", "line", short_site, true }
local OPERATOR = { "name", "operator", as_text, true }
local LAYER, INPUTS = { "layer", "layer", as_text, true }, { "inputs", "inputs", as_text, true }
local RANK, AWAITED = { "rank", "rank", as_text }, { "awaited", "waits for", as_text, true }

local RANK_COLUMNS = {
  RANK,
  { "total", "total ms", milliseconds },
  { "compute", "compute", milliseconds },
  { "communication", "communication", milliseconds },
  { "waiting", "waiting", milliseconds },
  { "other", "Lua/other", milliseconds },
  { "profiler", "profiler", milliseconds },
  { "awaited", "others waited for it", milliseconds },
}

--- `part` is the share of the allowed rows that a section gets.
local SECTIONS = {
  { list = "operators", part = 0.5, OPERATOR, CALLS, TIME, SHARE, FORWARD, BACKWARD },
  { list = "lines", part = 1, OPERATOR, CALLS, TIME, SHARE, FORWARD, BACKWARD, LINE, LAYER, INPUTS },
  {
    list = "fused",
    part = 0.5,
    { "name", "fused", as_text, true },
    { "calls", "passes", count },
    TIME,
    SHARE,
    LAYER,
    { "operators", "operators, by line", short_calls, true },
  },
  { list = "ranges", part = 1, { "name", "range", as_text, true }, CALLS, TIME, SHARE, LINE },
  { list = "gathers", part = 0.5, { "name", "gathered", as_text, true }, CALLS, TIME, SHARE, LINE, LAYER },
  {
    list = "transfers",
    part = 0.5,
    { "name", "transfer", as_text, true },
    CALLS,
    TIME,
    { "bytes", "kB", kilobytes },
    LINE,
  },
  { list = "waits", part = 0.25, RANK, AWAITED, { "name", "in", as_text, true }, TIME, SHARE, LINE },
}

---@param columns table[]
---@param entries table[]
---@param most integer
---@return string
local function tabulate(columns, entries, most)
  local shown, lines = math.min(#entries, most), {}
  for _, column in ipairs(columns) do
    local field, heading, show, is_text = unpack(column)
    local cells, width = { heading }, #heading
    for position = 1, shown do
      cells[position + 1] = show(entries[position][field])
      width = math.max(width, #cells[position + 1])
    end
    for position, cell in ipairs(cells) do
      local padding = (" "):rep(width - #cell)
      lines[position] = (lines[position] or "") .. "  " .. (is_text and cell .. padding or padding .. cell)
    end
  end
  if shown < #entries then
    local rest = 0
    for position = shown + 1, #entries do
      rest = rest + entries[position].seconds
    end
    lines[#lines + 1] = ("  and %d more, with %.2f ms"):format(#entries - shown, rest * 1e3)
  end
  return (table.concat(lines, "\n"):gsub(" +\n", "\n"):gsub(" +$", ""))
end

---@param statistics ddp.Profile
---@param most_rows integer
---@return string
return function(statistics, most_rows)
  local ranks, lost_events = {}, 0
  for position, totals in ipairs(statistics.ranks) do
    ranks[position] = setmetatable({ rank = position - 1 }, { __index = totals })
    lost_events = lost_events + totals.lost_events
  end
  local title = #ranks == 1 and "Profile of one rank, in ms"
    or ("Profile of %d ranks, in ms; tables without a rank hold the mean over the ranks"):format(#ranks)
  local parts = { title .. "\n" .. tabulate(RANK_COLUMNS, ranks, #ranks) }
  for _, section in ipairs(SECTIONS) do
    if #statistics[section.list] > 0 then
      parts[#parts + 1] = tabulate(section, statistics[section.list], math.ceil(most_rows * section.part))
    end
  end
  if statistics.uses_gpu then
    parts[#parts + 1] =
      "The GPU was synchronised after each operator, so times include its kernels, and the run was slower."
  end
  if lost_events > 0 then
    local note = "The trace was cut: it lacks the last %d events (see max_events). The tables count them all."
    parts[#parts + 1] = note:format(lost_events)
  end
  return table.concat(parts, "\n\n")
end
