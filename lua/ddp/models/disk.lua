--- What the models' files need of the file system, beyond Lua's own functions.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local json = require("ddp.json")
local native = require("ddp.internal.native")
local unwind = require("ddp.internal.unwind")

ffi.cdef([[
  int disk_descriptor(void *file) __asm__("fileno");
  int disk_lock(int descriptor, int operation) __asm__("flock");
  int disk_access(const char *path, int mode) __asm__("access");
]])

local C = native.C

local LOCK_EXCLUSIVE, INTERRUPTED = 2, 4

local disk = {}

---@param path string
---@return boolean
function disk.is_folder(path)
  return C.disk_access(path .. "/.", 0) == 0
end

---@param path string
---@return boolean
function disk.is_file(path)
  return C.disk_access(path, 0) == 0 and not disk.is_folder(path)
end

---@param path string
---@return string
function disk.parent(path)
  return path:match("^(.+)/[^/]*$") or (path:sub(1, 1) == "/" and "/" or ".")
end

---@param status integer
---@return string?
local function problem_of(status)
  return status ~= C.DDP_OK and ffi.string(C.ddp_last_error()) or nil
end

--- Makes a folder, and those above it.
---@param path string
---@return string? problem
function disk.make_folder(path)
  return problem_of(C.ddp_folder_make(path))
end

---@param subject string
---@param path string
---@return string
function disk.read(subject, path)
  local file, problem = io.open(path, "rb")
  local text
  if file then
    text, problem = file:read("*a")
    file:close()
  end
  if not text then
    errors.raise("%s: cannot read %s", subject, file and ("%s: %s"):format(path, problem) or problem)
  end
  return text --[[@as string]]
end

--- The object or array that a JSON file holds. null is nil, and all numbers are Lua's.
---@param subject string
---@param path string
---@return table
function disk.read_json(subject, path)
  local options = { null_as_nil = true, integers_as_floats = true }
  local is_json, value = pcall(json.decode, disk.read(subject, path), options)
  if not is_json then
    errors.raise("%s: %s is not JSON: %s", subject, path, value:match("json%.decode: (.*)") or value)
  elseif type(value) ~= "table" then
    errors.raise("%s: %s holds no JSON object", subject, path)
  end
  return value
end

--- Replaces a file whole or not at all, and makes its folder.
---@param path string
---@param text string
---@return string? problem
function disk.write(path, text)
  return disk.make_folder(disk.parent(path)) or problem_of(C.ddp_file_write(path, text, #text))
end

---@param file file*?
---@param fn function
---@return any ...
local function while_locked(file, fn)
  if not file then
    return fn()
  end
  repeat
    local status = C.disk_lock(C.disk_descriptor(file), LOCK_EXCLUSIVE)
  until status == 0 or ffi.errno() ~= INTERRUPTED
  return unwind.finally(file.close, file, fn)
end

--- Calls `fn` while no other process does for this path; or at once, where there are no locks.
---@param path string
---@param fn function
---@return any ...
function disk.with_lock(path, fn)
  disk.make_folder(disk.parent(path))
  return while_locked(io.open(path, "a"), fn)
end

--- The same with a folder as the lock, which leaves no file behind.
---@param folder string
---@param fn function
---@return any ...
function disk.with_folder_lock(folder, fn)
  return while_locked(io.open(folder, "r"), fn)
end

return disk
