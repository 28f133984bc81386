--- Tables from CSV files. The engine reads them; this checks the options.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local strings = require("ddp.internal.strings")

local C = native.C

local OPTIONS = {
  "path",
  "columns",
  "dtype",
  "header",
  "missing",
  "separator",
  "decimal",
  "skip_rows",
  "skip_footer",
  "encoding",
  "labels",
  "strings",
  "comment",
}

local check = checks("read_csv")

---@alias ddp.data.CSVColumn string|integer a name, or a position from 1, or from -1 at the end

---@class ddp.data.CSVOptions
---@field columns ddp.data.CSVColumn[]? those of the tensor, in order; by default all but strings and a running index
---@field labels table? columns of class names, read as labels from 1: a list, or each column's list of classes
---@field strings ddp.data.CSVColumn[]? columns to read as text
---@field dtype string? float32 by default
---@field header boolean? whether the first row holds names
---@field missing number|"drop"|nil what to put in place of a missing value, or "drop" to leave out its row
---@field separator string? one character; " " stands for any run of spaces and tabs
---@field decimal "."|","|nil the decimal mark
---@field comment string? one character, which starts the lines to leave out
---@field skip_rows integer? how many lines lie above the header or table
---@field skip_footer integer? how many rows at the end are not data
---@field encoding string? a name that iconv knows

--- Each list is found under its column as the option gave it.
---@class ddp.data.CSVText
---@field classes table<ddp.data.CSVColumn, string[]> the name of each label
---@field strings table<ddp.data.CSVColumn, string[]> the text of each row

---@param value any
---@return boolean
local function is_c_string(value)
  return type(value) == "string" and not value:find("%z")
end

---@param name string
---@param value any
---@param expected string
---@return string?
local function optional_string(name, value, expected)
  return check:that(name, value, value == nil or is_c_string(value), expected)
end

---@param name string
---@param value any
---@param expected string
---@return integer # 0 for nil
local function punctuation(name, value, expected)
  local is_valid = type(value) == "string" and value:find('^[^%z\r\n"0-9A-Za-z.+%-\128-\255]$')
  return value == nil and 0 or check:that(name, value, is_valid, expected):byte()
end

--- A ddp_csv_column list, with what it points to.
---@class ddp.data.CSVColumnList
---@field columns ddp.data.CSVColumn[]
---@field items any
---@field has_names boolean
---@field class_lists ffi.cdata*[]?

---@param option string
---@param columns any
---@return ddp.data.CSVColumnList
local function column_list(option, columns)
  local is_list = type(columns) == "table" and #columns > 0 and not arguments.is_keywords(columns)
  check:that(option, columns, columns == nil or is_list, "a list of names or positions")
  columns = columns or {}
  local count = table.maxn(columns)
  local list = { columns = columns, items = ffi.new("ddp_csv_column[?]", count), has_names = false }
  for index = 1, count do
    local column = columns[index]
    local is_position = type(column) == "number" and column % 1 == 0 and column ~= 0 and math.abs(column) < 2 ^ 53
    local expected = "a name, or a position from 1, or from -1 at the end"
    check:that("each of " .. option, column, is_position or is_c_string(column), expected)
    list.items[index - 1][is_position and "position" or "name"] = column
    list.has_names = list.has_names or not is_position
  end
  return list
end

--- `labels` holds columns, as in { "species" }, or classes by column, as in { species = { "elm", "oak" } }.
---@param labels any
---@return ddp.data.CSVColumnList
local function label_list(labels)
  check:that("labels", labels, labels == nil or type(labels) == "table", "a list of columns, or classes by column")
  local columns, given_classes = {}, {}
  for key, value in pairs(labels or {}) do
    local has_classes = type(value) == "table"
    check:that("labels." .. tostring(key), value, has_classes or type(key) == "number", "a list of classes")
    columns[#columns + 1] = has_classes and key or value
    given_classes[#columns] = has_classes and value or nil
  end
  local list = column_list("labels", columns[1] ~= nil and columns or nil)
  list.class_lists = {}
  for index, classes in pairs(given_classes) do
    ---@type any
    local names = ffi.new("const char *[?]", #classes + 1)
    for label = 1, #classes do
      names[label - 1] = check:that("each class in labels", classes[label], is_c_string(classes[label]), "a string")
    end
    list.class_lists[index], list.items[index - 1].classes, list.items[index - 1].class_count = names, names, #classes
  end
  return list
end

---@param list ddp.data.CSVColumnList
---@param found any a ddp_strings for each column
---@return table<ddp.data.CSVColumn, string[]>
local function by_column(list, found)
  local lists = {}
  for index, column in ipairs(list.columns) do
    lists[column] = strings.take(found[index - 1])
  end
  return lists
end

--- The result points to the options' strings.
---@param given table<string, any>
---@return any # a ddp_csv_request without its columns and header
local function new_request(given)
  ---@type any
  local request, missing = ffi.new("ddp_csv_request"), given.missing
  request.path = check:that("path", given.path, is_c_string(given.path), "the name of a file")
  request.dtype = optional_string("dtype", given.dtype, 'a name such as "float64"')
  request.encoding = optional_string("encoding", given.encoding, 'a name such as "windows-1252"')
  request.separator = punctuation("separator", given.separator, 'one character, such as ";" or "\\t"')
  request.comment = punctuation("comment", given.comment, 'one character, such as "#"')
  request.decimal = given.decimal ~= nil and check:choice("decimal", given.decimal, { ".", "," }):byte() or 0
  request.skip_rows = given.skip_rows ~= nil and check:integer("skip_rows", given.skip_rows, 0) or -1
  request.skip_footer = given.skip_footer ~= nil and check:integer("skip_footer", given.skip_footer, 0) or -1
  if missing == "drop" then
    request.missing = C.DDP_CSV_MISSING_DROPPED
  elseif missing ~= nil then
    request.missing = C.DDP_CSV_MISSING_FILLED
    request.filling = check:that("missing", missing, type(missing) == "number", 'a number or "drop"')
  end
  return request
end

--- read_csv(path, columns?, dtype = "float32", header?, missing?, separator?, decimal?, skip_rows?, skip_footer?,
--- encoding?, labels?, strings?, comment?): reads a table from a CSV file, plain or gzip. The separator, decimal mark,
--- title and header are found from the file; where it leaves one open, the error names the option to give.
---@param ... any
---@return ddp.Tensor values on the CPU, shape (rows, columns)
---@return string[]? names nil if the file has no header
---@return ddp.data.CSVText? text only with `labels` or `strings`
---@overload fun(path: string, options: ddp.data.CSVOptions?): ddp.Tensor, string[]?, ddp.data.CSVText?
local function read_csv(...)
  local given = keywords("read_csv", OPTIONS, ...)
  local request = new_request(given)
  local numbers, texts = column_list("columns", given.columns), column_list("strings", given.strings)
  local labels = label_list(given.labels)
  request.columns, request.column_count = numbers.items, #numbers.columns
  request.labels, request.label_count = labels.items, #labels.columns
  request.strings, request.string_count = texts.items, #texts.columns
  if given.header ~= nil or numbers.has_names or labels.has_names or texts.has_names then
    request.header = check:boolean("header", given.header, true) and C.DDP_CSV_HEADER_PRESENT or C.DDP_CSV_HEADER_ABSENT
  end

  local classes, found = ffi.new("ddp_strings *[?]", #labels.columns), ffi.new("ddp_strings *[?]", #texts.columns)
  ---@type any
  local result = ffi.new("ddp_csv_table", { classes = classes, strings = found })
  -- The request only points into these tables, which the closure keeps from the collector.
  memory.call_retrying(function()
    return C.ddp_csv_read(request, result), given, numbers, labels, texts
  end)
  local values, names = handle.wrap(result.values), result.names ~= nil and strings.take(result.names) or nil
  local text = { classes = by_column(labels, classes), strings = by_column(texts, found) }
  values = given.dtype and values:to(given.dtype) or values
  if given.labels or given.strings then
    return values, names, text
  end
  return values, names
end

return read_csv
