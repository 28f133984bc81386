--- Where a class was defined, so that running its definition again can find it.
---
--- A class belongs to the chunk that was being loaded when it was made, even if a function of another file made it.
--- Several of one name in a chunk are told apart by their order.
local errors = require("ddp.internal.errors")
local paths = require("ddp.internal.paths")

local class_origin = {}

local PROMPT = "the prompt"

---@class ddp.nn.Origin
---@field place string a file's real path, or the prompt
---@field key string the same each time that this definition runs

--- By running chunk: its place, and how many classes of each name it has made.
---@type table<function, { place: string|false, counts: table<string, integer> }>
local chunks = setmetatable({}, { __mode = "k" })

--- The chunk that ddp.reload is running.
---@type function?
class_origin.reloaded_chunk = nil

local declared = setmetatable({}, { __mode = "k" })

--- Treats a function as a chunk. The prompt wraps its lines, and its script, in such functions.
---@param body function
---@return function body
function class_origin.declare_chunk(body)
  declared[body] = true
  return body
end

---@param source string
---@return string|false
local function place_of(source)
  if source:sub(1, 1) == "@" then
    return paths.real(source:sub(2)) or false
  end
  return source == "=prompt" and PROMPT or false
end

--- The innermost chunk on the stack, and whether no function of the user's lies between it and the library.
---@return debuginfo?
---@return boolean?
local function running_chunk()
  local is_direct = true
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sf")
    if not frame then
      break
    elseif frame.what == "main" or declared[frame.func] then
      return not errors.is_library(frame.source) and frame or nil, is_direct
    end
    is_direct = is_direct and errors.is_library(frame.source)
  end
  return nil
end

--- The origin of a class that is being defined now, if it has one, and whether it replaces an earlier definition.
---@param name string
---@return ddp.nn.Origin?
---@return boolean?
function class_origin.of_new_class(name)
  local frame, is_direct = running_chunk()
  if not frame then
    return nil
  end
  local chunk = chunks[frame.func] or { place = place_of(frame.source), counts = {} }
  chunks[frame.func] = chunk
  -- Each call of a function that makes classes is meant to make another, on whichever line of the prompt it stands.
  if not chunk.place or (chunk.place == PROMPT and not is_direct) then
    return nil
  end
  chunk.counts[name] = (chunk.counts[name] or 0) + 1
  local key = ("%s\0%s\0%d"):format(chunk.place, name, chunk.counts[name])
  return { place = chunk.place, key = key }, chunk.place == PROMPT or frame.func == class_origin.reloaded_chunk
end

return class_origin
