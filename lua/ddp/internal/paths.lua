--- One name for a file, however it was reached.
local ffi = require("ffi")

ffi.cdef("char *realpath(const char *path, char *resolved);")

local PATH_MAX = 4096

local paths = {}

--- The absolute path without links, or nil if there is no such file.
---@param path string
---@return string?
function paths.real(path)
  local resolved = ffi.new("char[?]", PATH_MAX)
  return ffi.C.realpath(path, resolved) ~= nil and ffi.string(resolved) or nil
end

return paths
