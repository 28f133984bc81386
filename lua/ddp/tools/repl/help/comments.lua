--- Reads `---` comments: the library's, which the build keeps, and those of any file that can be opened.
---
--- A comment may open with a signature, as in `--- train(mode = true): sets ...`, for a function that takes `...` and
--- reads keywords. One that gives the whole public name, as in `--- optim.SGD(...)`, may stand anywhere.
local introspection = require("ddp.tools.repl.introspection")

local comments = {}

--- A parameter, a result or a field.
---@class ddp.help.Item
---@field name string?
---@field type string?
---@field text string?
---@field default string?
---@field is_optional boolean?
---@field is_spread boolean? a list that may be spelled out

---@class ddp.help.Comment
---@field text string
---@field code string the line below it
---@field parameters table<string, ddp.help.Item>
---@field returns ddp.help.Item[]
---@field fields ddp.help.Item[]
---@field operators string[]
---@field is_private boolean?
---@field options string? the class that describes its keywords
---@field class string?
---@field parent string?
---@field methods table<string, ddp.help.Comment>? of a class
---@field owner ddp.help.Comment? of a method: its class

--- Splits an annotation after its type, which may hold spaces inside brackets and after a colon.
---@param text string
---@return string type
---@return string rest
local function split_type(text)
  local depth = 0
  for position, character in text:gmatch("()(.)") do
    depth = depth + (character:find("[(<{[]") and 1 or character:find("[)>}%]]") and -1 or 0)
    if character == " " and depth == 0 and not text:find("^[:,]", position - 1) then
      return text:sub(1, position - 1), text:sub(position + 1)
    end
  end
  return text, ""
end

---@param text string such as "dim integer? which dimension"
---@return ddp.help.Item
local function named_item(text)
  local name, mark, rest = text:match("^([^%s?]*)(%??)%s*(.*)$")
  local kind, remark = split_type(rest)
  local is_optional = mark == "?" or (kind:find("%?$") and not kind:find("^fun%(")) or kind:find("|nil$") ~= nil
  return { name = name, type = kind, text = remark ~= "" and remark or nil, is_optional = is_optional }
end

---@param comment ddp.help.Comment
---@param tag string
---@param rest string
local function add_annotation(comment, tag, rest)
  if tag == "param" then
    local item = named_item(rest)
    comment.parameters[item.name] = item
  elseif tag == "return" then
    local kind, remark = split_type(rest)
    local name, text = remark:match("^([^%s#]*)[%s#]*(.*)$")
    table.insert(comment.returns, { type = kind, name = name ~= "" and name or nil, text = text ~= "" and text or nil })
  elseif tag == "field" and not rest:find("^private ") and not rest:find("^package ") then
    table.insert(comment.fields, named_item(rest))
  elseif tag == "class" then
    comment.class, comment.parent = rest:match("^[%w_.]+"), rest:match(":%s*([%w_.]+)")
  elseif tag == "operator" then
    table.insert(comment.operators, rest)
  elseif tag == "overload" then
    comment.options = rest:match("options: ([%w_.]+)")
  elseif tag == "private" or tag == "package" then
    comment.is_private = true
  end
end

---@return ddp.help.Comment
function comments.blank()
  return { text = "", code = "", parameters = {}, returns = {}, fields = {}, operators = {} }
end

---@class ddp.help.File
---@field at table<integer, ddp.help.Comment> by the line below each
---@field list ddp.help.Comment[]
---@field head string the text that opens the file

---@param source string
---@return ddp.help.File
local function parse(source)
  local file, classes = { at = {}, list = {}, head = "" }, {}
  local number, comment, first = 0, comments.blank(), nil
  for line in (source .. "\n"):gsub("\r", ""):gmatch("([^\n]*)\n") do
    number = number + 1
    local said = not line:find("^%s*%-%-%-%-") and line:match("^%s*%-%-%- ?(.*)$")
    local tag, rest = (said or ""):match("^@(%a+)%s*(.*)$")
    if tag then
      add_annotation(comment, tag, rest)
    elseif said and #comment.fields == 0 then
      comment.text = comment.text == "" and said or comment.text .. "\n" .. said
    elseif not said and (first or line:find("^function ")) then
      comment.code, file.at[number], file.list[#file.list + 1] = line, comment, comment
      file.head = first == 1 and not line:find("function") and comment.text or file.head
      if comment.class then
        comment.methods, classes[line:match("^local ([%w_]+)") or comment] = {}, comment
      end
      local variable, method = line:match("^function ([%w_]+):([%w_]+)")
      comment.owner = classes[variable]
      if comment.owner and not comment.is_private and not method:find("^_") then
        comment.owner.methods[method] = comment
      end
      comment = comments.blank()
    end
    first = said and (first or number) or nil
  end
  return file
end

--- Splits a comment's text after the signature that opens it.
---@param text string
---@return string? name
---@return string? parameters between the brackets
---@return string? rest
function comments.signature(text)
  local name, parameters, rest = text:match("^([%w_.]*)(%b())[:.]?%s*(.*)$")
  return name, parameters and parameters:sub(2, -2):gsub("%s+", " "), rest
end

---@type table<string, ddp.help.File>
comments.library = {}

--- The library's comments that declare a class, and those that open with a whole public name.
---@type table<string, ddp.help.Comment>, table<string, ddp.help.Comment>
comments.classes, comments.named = {}, {}

for path, source in pairs(require("ddp.tools.repl.help.library_comments")) do
  local file = parse(source)
  comments.library[path] = file
  for _, comment in ipairs(file.list) do
    local name = comments.signature(comment.text)
    if comment.class then
      comments.classes[comment.class] = comment
      comment.text = comment.text == "" and not comment.code:find("extend") and file.head or comment.text
    elseif name and name:find(".", 1, true) then
      comments.named[name] = comment
    end
  end
end

--- The last text of each file, and its comments.
local sources, files = {}, {}

--- Read anew each time, since it may have been edited and reloaded.
---@param path string
---@return ddp.help.File
function comments.of_path(path)
  local file = not path:find("^/dev/") and io.open(path, "rb")
  local source = file and file:read("*a") or ""
  if file then
    file:close()
  end
  if sources[path] ~= source then
    sources[path], files[path] = source, parse(source)
  end
  return files[path]
end

--- The comments of the file, or of the loaded text, that defines a function.
---@param fn function
---@return ddp.help.File
function comments.around(fn)
  local source, path = debug.getinfo(fn, "S").source, introspection.library_file(fn)
  if path then
    return comments.library[path] or parse("")
  end
  return source:find("^@") and comments.of_path(source:sub(2)) or parse(source)
end

---@param fn function
---@return ddp.help.Comment
function comments.above(fn)
  return comments.around(fn).at[debug.getinfo(fn, "S").linedefined] or comments.blank()
end

return comments
