--- Tables of numbers from CSV files. The engine reads them; this checks the options.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local strings = require("ddp.internal.strings")

local C = native.C

local OPTIONS =
  { "path", "columns", "dtype", "header", "missing", "separator", "decimal", "skip_rows", "skip_footer", "encoding" }

local check = checks("read_csv")

---@class ddp.data.CSVOptions
---@field columns (string|integer)[]? names or positions, in the order wanted; by default all but an unnamed index
---@field dtype string? float32 by default
---@field header boolean? whether the first row holds names
---@field missing number|"drop"|nil what to put in place of a missing value, or "drop" to leave out its row
---@field separator string? one character; " " stands for any run of spaces and tabs
---@field decimal "."|","|nil the decimal mark
---@field skip_rows integer? how many lines lie above the header or table
---@field skip_footer integer? how many rows at the end are not data
---@field encoding string? a name that iconv knows

---@param name string
---@param value any
---@param expected string
---@return string
local function c_string(name, value, expected)
  return check:that(name, value, type(value) == "string" and not value:find("%z"), expected)
end

--- The result points to the names in `columns`.
---@param columns any
---@return ffi.cdata*? list of ddp_csv_column
---@return integer count
---@return boolean has_names
local function column_list(columns)
  if columns == nil then
    return nil, 0, false
  end
  local is_list = type(columns) == "table" and #columns > 0 and not arguments.is_keywords(columns)
  check:that("columns", columns, is_list, "a list of names or positions")
  local count, has_names = table.maxn(columns), false
  ---@type any
  local list = ffi.new("ddp_csv_column[?]", count)
  for index = 1, count do
    local column = columns[index]
    local is_name = type(column) == "string" and not column:find("%z")
    local is_position = type(column) == "number" and column % 1 == 0 and column ~= 0 and math.abs(column) < 2 ^ 53
    check:that("each of columns", column, is_name or is_position, "a name, or a position from 1, or from -1 at the end")
    list[index - 1][is_name and "name" or "position"] = column
    has_names = has_names or is_name
  end
  return list, count, has_names
end

---@param separator any
---@return boolean
local function is_separator(separator)
  return type(separator) == "string" and separator:find('^[^%z\r\n"0-9A-Za-z.+%-\128-\255]$') ~= nil
end

--- read_csv(path, columns?, dtype = "float32", header?, missing?, separator?, decimal?, skip_rows?, skip_footer?,
--- encoding?): reads a table of numbers from a CSV file, plain or gzip. The separator, decimal mark, title and header
--- are found from the file; where it leaves one open, the error names the option to give.
---@param ... any
---@return ddp.Tensor values on the CPU, shape (rows, columns)
---@return string[]? names nil if the file has no header
---@overload fun(path: string, options: ddp.data.CSVOptions?): ddp.Tensor, string[]?
local function read_csv(...)
  local path, columns, dtype, header, missing, separator, decimal, skip_rows, skip_footer, encoding =
    arguments.parse("read_csv", OPTIONS, ...)
  local is_missing_valid = missing == nil or missing == "drop" or type(missing) == "number"
  check:that("missing", missing, is_missing_valid, 'a number or "drop"')
  check:that("separator", separator, separator == nil or is_separator(separator), 'one character, such as ";" or "\\t"')
  local list, count, has_names = column_list(columns)
  ---@type any, any
  local request, result = ffi.new("ddp_csv_request"), ffi.new("ddp_csv_table")
  request.path = c_string("path", path, "the name of a file")
  request.dtype = c_string("dtype", dtype == nil and "float32" or dtype, 'a name such as "float64"')
  request.encoding = encoding ~= nil and c_string("encoding", encoding, 'a name such as "windows-1252"') or nil
  request.separator = separator and separator:byte() or 0
  request.decimal = decimal ~= nil and check:choice("decimal", decimal, { ".", "," }):byte() or 0
  if header ~= nil or has_names then
    request.header = check:boolean("header", header, true) and C.DDP_CSV_HEADER_PRESENT or C.DDP_CSV_HEADER_ABSENT
  end
  request.skip_rows = skip_rows ~= nil and check:integer("skip_rows", skip_rows, 0) or -1
  request.skip_footer = skip_footer ~= nil and check:integer("skip_footer", skip_footer, 0) or -1
  request.columns, request.column_count = list, count
  if missing == "drop" then
    request.missing = C.DDP_CSV_MISSING_DROPPED
  elseif missing then
    request.missing, request.filling = C.DDP_CSV_MISSING_FILLED, missing
  end

  -- The request only points to these values, which the closure keeps from the collector.
  memory.call_retrying(function()
    return C.ddp_csv_read(request, result), path, dtype, encoding, columns, list
  end)
  local values, names = handle.wrap(result.values), result.names ~= nil and strings.take(result.names) or nil
  memory.collect_if_due()
  return dtype and values:to(dtype) or values, names
end

return read_csv
