--- Formats an error that the user's code did not catch.
local errors = require("ddp.internal.errors")
local unwind = require("ddp.internal.unwind")

local LIBRARY = errors.LIBRARY:sub(2) -- A traceback shows a chunk name without its "@".
local MAX_FRAMES = 24

local traceback = {}

---@param value any what was raised
---@return string
local function error_text(value)
  local metatable = getmetatable(value)
  if type(value) == "table" and not (type(metatable) == "table" and metatable.__tostring) then
    return "error raised with a table" .. (type(value.message) == "string" and ": " .. value.message or "")
  end
  return tostring(value)
end

--- Lua names a function after the variable that its caller read, and the library's variables mean nothing to the user.
---@param whole string
---@param runner string
---@return string[]
local function frames_of(whole, runner)
  local frames = {}
  for frame in whole:gmatch("\n\t([^\n]+)") do
    local callee = frames[#frames]
    local is_library_call = callee and frame:sub(1, #LIBRARY) == LIBRARY and frame:sub(1, #runner) ~= runner
    if is_library_call and callee:sub(1, #LIBRARY) ~= LIBRARY then
      frames[#frames] = callee:gsub("in function '.*'$", "in a function that ddp called")
    end
    frames[#frames + 1] = frame
  end
  return frames
end

--- Makes a message handler that adds the user's frames. The library's are noise, unless the message points into it.
---@param runner string the file that calls the user's code, at which the frames end
---@param reword? fun(frames: string[], message: string): string[]
---@return fun(value: any): string
function traceback.handler(runner, reword)
  return function(value)
    local whole = unwind.traceback()
    local message, frames = error_text(value), {}
    local show_library = message:sub(1, #LIBRARY) == LIBRARY
    for _, frame in ipairs(frames_of(whole, runner)) do
      if frame:sub(1, #runner) == runner then
        break
      elseif #frames == MAX_FRAMES then
        frames[#frames + 1] = "..."
        break
      elseif frame:match(":%d+: in ") and (show_library or frame:sub(1, #LIBRARY) ~= LIBRARY) then
        frames[#frames + 1] = frame
      end
    end
    frames = reword and reword(frames, message) or frames
    return #frames > 0 and message .. "\nstack traceback:\n  " .. table.concat(frames, "\n  ") or message
  end
end

return traceback
