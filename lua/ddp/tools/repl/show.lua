--- Formats the results of a line. The text holds no address, so equal values read the same on all ranks.
local tokenize = require("ddp.tools.repl.tokens")

local MAX_DEPTH, MAX_ENTRIES, MAX_VALUES, MAX_STRING, WIDTH = 4, 50, 400, 200, 100
local ESCAPES = { ["\n"] = "\\n", ["\t"] = "\\t", ['"'] = '\\"', ["\\"] = "\\\\" }

---@class ddp.repl.Showing
---@field open table<table, boolean> the tables that the current value lies in
---@field left integer how many more values may be shown

---@type fun(value: any, depth: integer, showing: ddp.repl.Showing): string
local text_of

---@param text string
---@return string
local function quoted(text)
  local start = #text > MAX_STRING and text:sub(1, MAX_STRING):gsub("[\192-\255][\128-\191]*$", "") or text
  local escaped = start:gsub('[%c"\\]', function(character)
    return ESCAPES[character] or ("\\%03d"):format(character:byte())
  end)
  return ('"%s"%s'):format(escaped, #start < #text and ("... (%d bytes)"):format(#text) or "")
end

---@param first any
---@param second any
---@return boolean
local function precedes(first, second)
  if type(first) ~= type(second) then
    return type(first) < type(second)
  elseif type(first) == "number" or type(first) == "string" then
    return first < second
  end
  return first == false and second == true
end

--- The first keys of a table: those of its list, then the others in order.
---@param source table
---@return any[] keys
---@return integer length of the list
---@return integer count of all keys
local function keys_of(source)
  local keys, others, length = {}, {}, 0
  while type(rawget(source, length + 1)) ~= "nil" do
    length = length + 1
    keys[length] = length <= MAX_ENTRIES and length or nil
  end
  for key in next, source do
    if not (type(key) == "number" and key % 1 == 0 and key >= 1 and key <= length) then
      others[#others + 1] = key
    end
  end
  table.sort(others, precedes)
  for position = 1, math.min(#others, MAX_ENTRIES - #keys) do
    keys[#keys + 1] = others[position]
  end
  return keys, length, length + #others
end

---@param parts string[]
---@param is_list boolean
---@param depth integer
---@return string
local function laid_out(parts, is_list, depth)
  local line, width = table.concat(parts, ", "), WIDTH - 2 * depth
  if #line <= width and not line:find("\n") then
    return #parts == 0 and "{}" or "{ " .. line .. " }"
  end
  local rows, fills_rows = {}, is_list and not line:find("[\n{]")
  for _, part in ipairs(parts) do
    if fills_rows and #rows > 0 and #rows[#rows] + #part < width then
      rows[#rows] = rows[#rows] .. ", " .. part
    else
      rows[#rows + 1] = part
    end
  end
  return "{\n  " .. table.concat(rows, ",\n"):gsub("\n", "\n  ") .. "\n}"
end

---@param source table
---@param depth integer
---@param showing ddp.repl.Showing
---@return string
local function table_text(source, depth, showing)
  if showing.open[source] then
    return "<cycle>"
  elseif depth >= MAX_DEPTH and type(next(source)) ~= "nil" then
    return "{...}"
  end
  showing.open[source] = true
  local parts, keys, length, count = {}, keys_of(source)
  for position, key in ipairs(keys) do
    if showing.left <= 0 then
      break
    end
    local label = ""
    if position > length then
      local token = type(key) == "string" and #key <= MAX_STRING and tokenize(key)[1]
      local is_name = token and token.kind == "name" and token.text == key
      label = (is_name and key or "[" .. text_of(key, MAX_DEPTH, showing) .. "]") .. " = "
    end
    parts[position] = label .. text_of(rawget(source, key), depth + 1, showing)
  end
  parts[#parts + 1] = #parts < count and ("... (%d more)"):format(count - #parts) or nil
  showing.open[source] = nil
  return laid_out(parts, length == count, depth)
end

function text_of(value, depth, showing)
  local kind, metatable = type(value), debug.getmetatable(value)
  showing.left = showing.left - 1
  if kind == "string" then
    return depth == 0 and value or quoted(value)
  elseif kind == "table" and not (metatable and rawget(metatable, "__tostring")) then
    return table_text(value, depth, showing)
  elseif kind == "function" then
    local origin = debug.getinfo(value, "S")
    return origin.what == "C" and "<function>" or ("<function at %s:%d>"):format(origin.short_src, origin.linedefined)
  elseif kind == "thread" then
    return ("<%s coroutine>"):format(coroutine.status(value))
  end
  local text = tostring(value)
  showing.left = showing.left - select(2, text:gsub("\n", ""))
  return text
end

---@param ... any
---@return string
return function(...)
  local texts, values = {}, { ... }
  for position = 1, select("#", ...) do
    texts[position] = text_of(values[position], 0, { open = {}, left = MAX_VALUES })
  end
  return table.concat(texts, table.concat(texts):find("\n") and "\n" or "\t")
end
