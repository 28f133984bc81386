--- Raises errors at the user's line, however deep in the library they are found.
local errors = {}

--- Every file of the library has a chunk name that starts like this one's.
local LIBRARY = debug.getinfo(1, "S").source:match("^(.*)internal/errors%.lua$")
errors.LIBRARY = LIBRARY

--- A chunk name for generated code that belongs to the library.
---@param name string
---@return string
function errors.library_chunk(name)
  return LIBRARY .. name .. ".lua"
end

--- Whether a chunk name is that of a file of the library.
---@param source string
---@return boolean
function errors.is_library(source)
  return source:sub(1, #LIBRARY) == LIBRARY
end

--- Returns the innermost script line that is running, such as "train.lua:31".
---@type fun(): string?
errors.call_site = require("ddp.internal.script_line")(LIBRARY)

--- Raises a message, formatted as by string.format if there are values for it.
---@param message string
---@param ... any
function errors.raise(message, ...)
  if select("#", ...) > 0 then
    message = message:format(...)
  end
  local line = errors.call_site()
  error(line and line .. ": " .. message or message, 0)
end

--- ddp.internal.handle replaces it with one that knows tensors.
---@type fun(value: ffi.cdata*): string
errors.describe_cdata = tostring

--- Describes a value for a message.
---@param value any
---@return string
function errors.describe(value)
  local kind = type(value)
  if kind == "string" then
    return ('"%s"'):format(#value > 60 and value:sub(1, 57) .. "..." or value)
  elseif kind == "number" or kind == "boolean" or kind == "nil" then
    return tostring(value)
  elseif kind == "cdata" then
    return errors.describe_cdata(value)
  end
  return "a " .. kind
end

return errors
