--- Runs the code that the command line names, and words its failure.
local unwind = require("ddp.unwind")

local cli = {}

local OWN_FILE = debug.getinfo(1, "S").short_src
local LIBRARY = OWN_FILE:match("^(.*)cli%.lua$")
local MAX_FRAMES = 24

---@param value any what was raised
---@return string
local function error_text(value)
  local metatable = getmetatable(value)
  if type(value) == "table" and not (type(metatable) == "table" and metatable.__tostring) then
    return "error raised with a table" .. (type(value.message) == "string" and ": " .. value.message or "")
  end
  return tostring(value)
end

--- Adds the user's frames to a message. The library's are noise, unless the message itself points into it.
---@param value any
---@return string
local function with_traceback(value)
  local traceback = unwind.traceback()
  local message, frames = error_text(value), {}
  local show_library = message:sub(1, #LIBRARY) == LIBRARY
  for frame in traceback:gmatch("\n\t([^\n]+)") do
    if frame:sub(1, #OWN_FILE) == OWN_FILE then
      break
    elseif #frames == MAX_FRAMES then
      frames[#frames + 1] = "..."
      break
    elseif frame:match(":%d+: in ") and (show_library or frame:sub(1, #LIBRARY) ~= LIBRARY) then
      frames[#frames + 1] = frame
    end
  end
  return #frames > 0 and message .. "\nstack traceback:\n  " .. table.concat(frames, "\n  ") or message
end

---@param arguments string[]
---@param chunk function?
---@param problem string? why there is no chunk
local function run_chunk(arguments, chunk, problem)
  if not chunk then
    error(problem, 0)
  end
  local succeeded, failure = xpcall(chunk, with_traceback, unpack(arguments))
  if not succeeded then
    error(failure, 0)
  end
end

--- Raises the text to print if any of the code fails.
---@param chunks string[] the code of each -e
---@param script string? a path, or "-" for standard input
function cli.run(chunks, script)
  local folder = script and script:match("^(.*/)")
  if folder then
    package.path = folder .. "?.lua;" .. folder .. "?/init.lua;" .. package.path
  else
    package.path = "./?.lua;./?/init.lua;" .. package.path
  end
  for _, code in ipairs(chunks) do
    run_chunk({}, loadstring(code, "=(command line)"))
  end
  if script then
    run_chunk(arg[0] == script and arg or {}, loadfile(script ~= "-" and script or nil))
  end
end

return cli
