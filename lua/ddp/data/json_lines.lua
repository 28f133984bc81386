--- A data set of the values in a JSON Lines file. A line is parsed when its sample is asked for.
local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local fingerprint = require("ddp.data.fingerprint")
local json = require("ddp.json")
local keywords = require("ddp.internal.keywords")
local open_file = require("ddp.data.data_file")

local C = require("ddp.internal.native").C

---@class ddp.data.JsonLines: ddp.data.Dataset
---@field package file ddp.data.DataFile
---@field package lines any
---@field package count integer
---@field package options table for json.decode
---@field package transform function?
local JsonLines = {}
JsonLines.__index = JsonLines

local check = checks("JsonLines")

---@type any
local line = ffi.new("ddp_line")

fingerprint.define(JsonLines, function(self)
  local found = self.file:fingerprint(("%d samples"):format(self.count))
  return self.transform and fingerprint.with_function(found, self.transform) or found
end)

---@param self any
---@param index any
---@return string text
---@return integer number
local function read_line(self, index)
  index = datasets.checked_index(check, index, self.count)
  self.file:check(C.ddp_json_lines_read(self.lines, index - 1, line))
  return ffi.string(line.text, line.bytes), tonumber(line.number) --[[@as integer]]
end

local ONE_A_LINE = "write each sample on a line of its own, as `jq -c '%s'` does"

--- What kind of file has such a line, where that can be told.
---@param text string
---@param problem string
---@param is_first boolean
---@return string?
local function likely_cause(text, problem, is_first)
  if problem:find("maximum parsing depth") then
    return ("values may be nested at most %d deep"):format(C.DDP_JSON_MAX_DEPTH)
  elseif problem:find("near 'NaN'") or problem:find("near 'Infinity'") then
    return "JSON has no NaN or infinity; write null"
  elseif problem:find("unable to decode byte") then
    return "save the file as UTF-8"
  elseif problem:find("end of file expected") and text:find("[]}]\r.") then
    return "its lines end with a carriage return alone; save it with LF or CRLF"
  elseif is_first and text:find("^[%s\239\187\191]*%[") and problem:find("end of file") then
    return "the file seems to be one JSON array; " .. ONE_A_LINE:format(".[]")
  elseif is_first and text:find("^[%s\239\187\191]*{%s*$") then
    return "a value seems to span several lines; " .. ONE_A_LINE:format(".")
  end
  return nil
end

---@param self ddp.data.JsonLines
---@param index any
---@return any value
---@return integer line_number
local function decode(self, index)
  local text, number = read_line(self, index)
  local is_json, value = pcall(json.decode, text, self.options)
  if not is_json then
    local problem = tostring(value):match("json%.decode: line %-?%d+, (.*)") or error(value, 0)
    local cause = likely_cause(text, problem, index == 1)
    problem = problem:gsub("end of file", "end of line")
    errors.raise("JsonLines: %s, line %d, %s%s", self.file.path, number, problem, cause and "; " .. cause or "")
  end
  return value, number
end

--- The number of lines that are not blank.
---@return integer
function JsonLines:size()
  return self.count
end

---@return string
function JsonLines:__tostring()
  return ("JsonLines(%s, %d samples)"):format(self.file.path, self.count)
end

--- The number of a sample's line in the file, for a message.
---@param index integer
---@return integer
function JsonLines:line_number(index)
  return (select(2, read_line(self, index)))
end

--- One sample: the value of its line, or what `transform` makes of that.
---@param index integer
---@return any ...
function JsonLines:get(index)
  local value, number = decode(self, index)
  if not self.transform then
    return value
  end
  local function with_line(problem)
    return type(problem) == "string" and ("%s (for %s, line %d)"):format(problem, self.file.path, number) or problem
  end
  local results = { xpcall(self.transform, with_line, value) }
  if not results[1] then
    error(results[2], 0)
  end
  return unpack(results, 2, table.maxn(results))
end

--- JsonLines(path, transform?, null_as_nil = false, integers_as_floats = false): a data set with a sample for each line
--- of a file: the line's JSON value, or what `transform` returns for that. The file is not held in memory.
---@param ... any
---@return ddp.data.JsonLines
return function(...)
  local given = keywords("JsonLines", { "path", "transform", "null_as_nil", "integers_as_floats" }, ...)
  local self = setmetatable({
    transform = given.transform ~= nil and check:callable("transform", given.transform) or nil,
    options = {
      null_as_nil = check:boolean("null_as_nil", given.null_as_nil, false),
      integers_as_floats = check:boolean("integers_as_floats", given.integers_as_floats, false),
    },
    file = open_file(check, given.path),
  }, JsonLines)
  ---@type any, any
  local lines, count = ffi.new("ddp_json_lines *[1]"), ffi.new("int64_t[1]")
  self.file:check(C.ddp_json_lines_index(self.file.native, lines, count))
  self.lines, self.count = ffi.gc(lines[0], C.ddp_json_lines_release), tonumber(count[0]) --[[@as integer]]
  -- A file of another kind is refused now, rather than at the first batch.
  local first = self.count > 0 and decode(self, 1)
  if self.count == 1 and type(first) == "table" and type(first[1]) == "table" and not getmetatable(first[1]) then
    errors.raise("JsonLines: %s is one JSON array, not JSON Lines; %s", given.path, ONE_A_LINE:format(".[]"))
  end
  return self
end
