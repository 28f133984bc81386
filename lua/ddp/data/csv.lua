--- Tables of numbers from CSV files. The engine reads them; this checks the options.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")

--- The engine takes and gives a list of names as one text, with this after each.
local NAME_END = "\31"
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

---@param columns any
---@return integer[]? positions with 0 for each name
---@return string names
local function split_columns(columns)
  if columns == nil then
    return nil, ""
  end
  local is_list = type(columns) == "table" and #columns > 0 and not arguments.is_keywords(columns)
  check:that("columns", columns, is_list, "a list of names or positions")
  local positions, names = {}, {}
  for index = 1, table.maxn(columns) do
    local column = columns[index]
    local is_name = type(column) == "string" and not column:find("[%z\31]")
    local is_position = type(column) == "number" and column % 1 == 0 and column ~= 0 and math.abs(column) < 2 ^ 53
    check:that("each of columns", column, is_name or is_position, "a name, or a position from 1, or from -1 at the end")
    positions[index] = is_name and 0 or column
    names[#names + 1] = is_name and column .. NAME_END or nil
  end
  return positions, table.concat(names)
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
  check:that("path", path, type(path) == "string" and not path:find("%z"), "the name of a file")
  local is_missing_valid = missing == nil or missing == "drop" or type(missing) == "number"
  check:that("missing", missing, is_missing_valid, 'a number or "drop"')
  check:that("separator", separator, separator == nil or is_separator(separator), 'one character, such as ";" or "\\t"')
  local positions, names = split_columns(columns)
  if header == nil and names ~= "" then
    header = true
  end

  local values, joined_names = operators.read_csv({
    path = path,
    dtype = dtype == nil and "float32" or dtype,
    separator = separator,
    decimal = decimal ~= nil and check:choice("decimal", decimal, { ".", "," }) or nil,
    header = header,
    skip_rows = skip_rows ~= nil and check:integer("skip_rows", skip_rows, 0) or nil,
    skip_footer = skip_footer ~= nil and check:integer("skip_footer", skip_footer, 0) or nil,
    columns = positions,
    names = names,
    missing = missing ~= "drop" and missing or nil,
    drops_missing = missing == "drop",
    encoding = encoding,
  })
  if dtype and values.dtype ~= dtype then
    values = values:to(dtype)
  end
  if not joined_names then
    return values, nil
  end
  local found = {}
  for name in joined_names:gmatch("(.-)" .. NAME_END) do
    found[#found + 1] = name
  end
  return values, found
end

return read_csv
