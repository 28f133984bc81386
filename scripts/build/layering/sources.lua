--- Reads source files with their comments blanked, so that a pattern finds only code.
local dir = require("pl.dir")
local utils = require("pl.utils")

---@class layering.Source
---@field path string from the root
---@field text string without comments
---@field code string without comments and strings; positions are the same in both, and in the file

local sources = {}

---@param text string
---@return string
local function blank(text)
  return (text:gsub("[^\n]", " "))
end

---@param text string
---@param start integer the position of the opening quote
---@return integer # the position of the closing one
local function end_of_quoted(text, start)
  local quote, position = text:sub(start, start), start
  repeat
    position = text:find("[\\\n" .. quote .. "]", position + 1) or #text
    local is_escape = text:sub(position, position) == "\\"
    position = is_escape and position + 1 or position
  until not is_escape
  return position
end

-- Each returns the end of the comment or string that starts at a position, and whether it is a comment.
local SCANNERS = {
  c = function(text, start)
    if text:find("^/[/*]", start) then
      return select(2, text:find(text:find("^//", start) and "[^\n]*" or "%*/", start + 2)), true
    end
    return text:find("^[\"']", start) and end_of_quoted(text, start)
  end,
  lua = function(text, start)
    local dashes = text:match("^%-%-", start)
    local level = text:match("^%[(=*)%[", dashes and start + 2 or start)
    if level or dashes then
      return select(2, text:find(level and "]" .. level .. "]" or "[^\n]*", start)), dashes ~= nil
    end
    return text:find("^[\"']", start) and end_of_quoted(text, start)
  end,
}

---@param path string
---@param whole string
---@param language "c"|"lua"
---@return layering.Source
local function parse(path, whole, language)
  local text, code, done = {}, {}, 0
  local start = whole:find("[\"'/[-]")
  while start do
    local finish, is_comment = SCANNERS[language](whole, start)
    if finish then
      local before, token = whole:sub(done + 1, start - 1), whole:sub(start, finish)
      text[#text + 1] = before .. (is_comment and blank(token) or token)
      code[#code + 1] = before .. blank(token)
      done = finish
    end
    start = whole:find("[\"'/[-]", (finish or start) + 1)
  end
  local rest = whole:sub(done + 1)
  return { path = path, text = table.concat(text) .. rest, code = table.concat(code) .. rest }
end

local LANGUAGES = { c = "c", h = "c", cu = "c", cuh = "c", inc = "c", lua = "lua" }

---@param root string
---@param folders string[]
---@param language "c"|"lua"
---@return layering.Source[] # sorted by path
function sources.read(root, folders, language)
  local found = {}
  for _, folder in ipairs(folders) do
    local top = root .. "/" .. folder
    for file in dir.dirtree(top) do
      if LANGUAGES[file:match("%.(%w+)$")] == language then
        found[#found + 1] = parse(folder .. file:sub(#top + 1), assert(utils.readfile(file)), language)
      end
    end
  end
  table.sort(found, function(a, b)
    return a.path < b.path
  end)
  return found
end

---@param source layering.Source
---@param position integer
---@return integer
function sources.line_at(source, position)
  return select(2, source.text:sub(1, position):gsub("\n", "")) + 1
end

return sources
