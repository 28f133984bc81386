--- A progress report from rank 0: the count, the rate, the time left and some metrics.
---
--- On a terminal it is one line that is redrawn. Elsewhere it is a plain line now and then, which suits a log file.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")

local C = require("ddp.internal.native").C

local REDRAW_SECONDS = 0.1
local FIRST_LINE_SECONDS, LEAST_LINE_SECONDS, MOST_LINE_SECONDS = 1, 3, 60

local check = checks("progress")

---@class ddp.Progress
---@field total integer?
---@field count integer
---@field private label string
---@field private started number
---@field private due number the time of the next report
---@field private metrics table<string, any> the latest value of each
---@field private is_shown boolean false on other ranks, and once finished
---@field private columns integer? of the terminal, if the line is redrawn
local Progress = {}
Progress.__index = Progress

---@param seconds number
---@return string
local function duration_text(seconds)
  seconds = math.floor(seconds + 0.5)
  local hours, minutes = math.floor(seconds / 3600), math.floor(seconds / 60) % 60
  return hours > 0 and ("%d:%02d:%02d"):format(hours, minutes, seconds % 60)
    or ("%d:%02d"):format(minutes, seconds % 60)
end

---@param metrics table<string, any>
---@return string
local function metrics_text(metrics)
  local parts = {}
  for name, value in pairs(metrics) do
    value = ddp.is_tensor(value) and value:item() or value
    if type(value) == "number" and value % 1 ~= 0 then
      value = (math.abs(value) < 1e-3 and "%.2e" or "%.4f"):format(value)
    end
    parts[#parts + 1] = ("  %s %s"):format(name, value)
  end
  table.sort(parts)
  return table.concat(parts)
end

---@private
---@param is_last boolean
function Progress:report(is_last)
  local now = ddp.time()
  local elapsed, count, total = math.max(now - self.started, 1e-9), self.count, self.total
  local line = self.label .. count
  if total then
    local percent = total > 0 and math.floor(100 * count / total) or 100
    line = ("%s%" .. #tostring(total) .. "d/%d %3d%%"):format(self.label, count, total, percent)
  end
  if count > 0 then
    line = line
      .. (count >= elapsed and ("  %.1f it/s"):format(count / elapsed) or ("  %.1f s/it"):format(elapsed / count))
  end
  local remaining = total and not is_last and elapsed * (total - count) / count
  line = line .. (remaining and "  eta " .. duration_text(remaining) or "  took " .. duration_text(elapsed))
  line = line .. metrics_text(self.metrics)

  if self.columns then
    -- A line that wraps could not be drawn over.
    line = is_last and line or line:sub(1, self.columns - 1):gsub("[\192-\255][\128-\191]*$", "")
    io.stdout:write("\r", line, "\27[K", is_last and "\n" or "")
    self.due = now + REDRAW_SECONDS
  else
    io.stdout:write(line, "\n")
    self.due = now + math.min(math.max(elapsed / 10, LEAST_LINE_SECONDS), MOST_LINE_SECONDS)
  end
  io.stdout:flush()
end

---@return string
function Progress:__tostring()
  return ("progress: %s%d%s"):format(self.label, self.count, self.total and "/" .. self.total or "")
end

--- Checks metrics on every rank, so that a mistake does not wait for the step that shows them, and keeps them.
---@param progress any
---@param method string
---@param metrics any
local function take_metrics(progress, method, metrics)
  if getmetatable(progress) ~= Progress then
    check:that("self", progress, false, ("the report: call progress:%s(...) with a colon"):format(method))
  end
  check:that("metrics", metrics, metrics == nil or type(metrics) == "table", "a table, such as { loss = loss }")
  for name, value in pairs(metrics or {}) do
    if ddp.is_tensor(value) and value:numel() ~= 1 then
      check:that("the shape of the metric " .. tostring(name), value.shape, false, "that of one element")
    end
  end
  for name, value in pairs(lists.whole_values(metrics or {}, "progress")) do
    if progress.is_shown then
      -- Detached, it keeps no graph alive.
      progress.metrics[name] = ddp.is_tensor(value) and value:detach() or value
    end
  end
end

--- Counts one step, and finishes at the total. A metric that is a tensor is read only when it is shown, so the other
--- steps do not wait for a device. Each is shown until it is given again.
---@param metrics table<string, number|string|ddp.Tensor>?
function Progress:step(metrics)
  take_metrics(self, "step", metrics)
  self.count = self.count + 1
  local is_last = self.count == self.total
  if self.is_shown and (is_last or ddp.time() >= self.due) then
    self:report(is_last)
    self.is_shown = not is_last
  end
end

--- Ends the report before the total is reached, or where there is none. After that it does nothing.
---@param metrics table<string, number|string|ddp.Tensor>? to show on the last line
function Progress:finish(metrics)
  take_metrics(self, "finish", metrics)
  if self.is_shown then
    self.is_shown = false
    self:report(true)
  end
end

--- Prints a line from rank 0 without tearing the report's own.
---@param ... any
function Progress:print(...)
  take_metrics(self, "print", nil)
  if self.is_shown and self.columns then
    io.stdout:write("\r\27[K")
    self.due = 0
  end
  dist.print(...)
end

--- progress(total?, label?): a report from rank 0 of the count, the rate, the time left and some metrics. Leave out
--- `total` if it is unknown.
---@param ... any
---@return ddp.Progress
return function(...)
  local total, label = arguments.parse("progress", { "total", "label" }, ...)
  check:that("label", label, label == nil or type(label) == "string", "a string")
  local now, columns = ddp.time(), C.ddp_terminal_columns()
  local redraws = columns > 0 and os.getenv("TERM") ~= "dumb"
  return setmetatable({
    total = total ~= nil and check:integer("total", total, 0) or nil,
    count = 0,
    label = label and label .. "  " or "",
    started = now,
    due = now + (redraws and 0 or FIRST_LINE_SECONDS),
    metrics = handle.keep({}),
    is_shown = dist.rank() == 0,
    columns = redraws and columns or nil,
  }, Progress)
end
