--- Runs the code that the command line names, and words its failure.
local cli = {}

local OWN_SOURCE = debug.getinfo(1, "S").source
local LIBRARY = OWN_SOURCE:match("^(.*)cli%.lua$")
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

---@param frame debuginfo
---@return string
local function describe_frame(frame)
  local place = ("  %s:%d: in "):format(frame.short_src, frame.currentline)
  if frame.what == "main" then
    return place .. "main chunk"
  elseif frame.name then
    return place .. ("function '%s'"):format(frame.name)
  end
  return place .. ("the function at line %d"):format(frame.linedefined)
end

--- Adds the user's frames to a message. The library's are noise, unless the message itself points into it.
---@param value any
---@return string
local function with_traceback(value)
  local lines = { error_text(value), "stack traceback:" }
  local show_library = ("@" .. lines[1]):sub(1, #LIBRARY) == LIBRARY
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sln")
    if not frame or frame.source == OWN_SOURCE then
      break
    elseif #lines - 2 == MAX_FRAMES then
      lines[#lines + 1] = "  ..."
      break
    elseif frame.currentline > 0 and (show_library or frame.source:sub(1, #LIBRARY) ~= LIBRARY) then
      lines[#lines + 1] = describe_frame(frame)
    end
  end
  return #lines > 2 and table.concat(lines, "\n") or lines[1]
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
