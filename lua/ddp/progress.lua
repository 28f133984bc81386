--- A progress report from rank 0: the count, the rate, the time left and some metrics.
---
--- On a terminal it is one line that is redrawn. Elsewhere it is a plain line now and then, which suits a log file.
--- mpirun makes any output look like a terminal, so there it is always plain lines.
local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local ddp = require("ddp")
local ffi = require("ffi")

ffi.cdef("int isatty(int descriptor);")

local REDRAW_SECONDS = 0.1
local FIRST_LINE_SECONDS, LEAST_LINE_SECONDS, MOST_LINE_SECONDS = 1, 3, 60

local check = checks("progress")

---@class ddp.Progress
---@field total integer?
---@field count integer
---@field private label string
---@field private started number
---@field private due number the time of the next report
---@field private metrics string
---@field private is_shown boolean false on other ranks, and once finished
---@field private redraws boolean
local Progress = {}
Progress.__index = Progress

---@return boolean
local function is_terminal()
  local is_launched = os.getenv("OMPI_COMM_WORLD_SIZE") or os.getenv("PMIX_RANK") or os.getenv("PMI_RANK")
  return not is_launched and os.getenv("TERM") ~= "dumb" and ffi.C.isatty(1) == 1
end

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
  line = line .. self.metrics

  if self.redraws then
    io.stdout:write("\r", line, "\27[K", is_last and "\n" or "")
    self.due = now + REDRAW_SECONDS
  else
    io.stdout:write(line, "\n")
    self.due = now + math.min(math.max(elapsed / 10, LEAST_LINE_SECONDS), MOST_LINE_SECONDS)
  end
  io.stdout:flush()
end

--- Counts one step, and finishes at the total. A metric that is a tensor is read only when it is shown, so the other
--- steps do not wait for a device.
---@param metrics table<string, number|string|ddp.Tensor>?
function Progress:step(metrics)
  check:that("self", self, getmetatable(self) == Progress, "the report: call progress:step(...) with a colon")
  check:that("metrics", metrics, metrics == nil or type(metrics) == "table", "a table, such as { loss = loss }")
  self.count = self.count + 1
  local is_last = self.count == self.total
  if self.is_shown and (is_last or ddp.time() >= self.due) then
    self.metrics = metrics and metrics_text(metrics) or self.metrics
    self:report(is_last)
    self.is_shown = not is_last
  end
end

--- Ends the report before the total is reached, or where there is none. After that it does nothing.
---@param metrics table<string, number|string|ddp.Tensor>? to show on the last line
function Progress:finish(metrics)
  if self.is_shown then
    self.metrics, self.is_shown = metrics and metrics_text(metrics) or "", false
    self:report(true)
  end
end

---@param ... any total (nil if unknown), label
---@return ddp.Progress
return function(...)
  local total, label = arguments.parse("progress", { "total", "label" }, ...)
  check:that("label", label, label == nil or type(label) == "string", "a string")
  local now, redraws = ddp.time(), is_terminal()
  return setmetatable({
    total = total ~= nil and check:integer("total", total, 0) or nil,
    count = 0,
    label = label and label .. "  " or "",
    started = now,
    due = now + (redraws and 0 or FIRST_LINE_SECONDS),
    metrics = "",
    is_shown = ddp.dist.rank() == 0,
    redraws = redraws,
  }, Progress)
end
