--- What the models' files need of the file system, beyond Lua's own functions.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local unwind = require("ddp.internal.unwind")

ffi.cdef([[
  int disk_make_folder(const char *path, unsigned mode) __asm__("mkdir");
  int disk_descriptor(void *file) __asm__("fileno");
  int disk_lock(int descriptor, int operation) __asm__("flock");
  int disk_sync(int descriptor) __asm__("fsync");
  int disk_process_id(void) __asm__("getpid");
  int disk_host_name(char *name, size_t size) __asm__("gethostname");
  int disk_access(const char *path, int mode) __asm__("access");
  const char *disk_error_text(int code) __asm__("strerror");
]])

---@type table<string, any>
local C = ffi.C

local LOCK_EXCLUSIVE, INTERRUPTED, ALL_PERMISSIONS, HOST_NAME_BYTES = 2, 4, tonumber("777", 8), 256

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

--- Makes a folder, and those above it.
---@param path string
---@return string? problem
function disk.make_folder(path)
  for position in (path .. "/"):gmatch("[^/]()/") do
    local part = path:sub(1, position - 1)
    if C.disk_make_folder(part, ALL_PERMISSIONS) ~= 0 then
      local cause = ffi.string(C.disk_error_text(ffi.errno()))
      if not disk.is_folder(part) then
        return ("cannot make the folder %s: %s"):format(part, cause)
      end
    end
  end
  return nil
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

--- A name beside `path` that no other writer uses. A lock may not reach other hosts, so the name always has the host's.
--- Under a lock it is the same each time, so what a killed writer left is overwritten.
---@param path string
---@param is_locked boolean
---@return string
function disk.temporary(path, is_locked)
  local host = ffi.new("char[?]", HOST_NAME_BYTES + 1)
  C.disk_host_name(host, HOST_NAME_BYTES)
  return ("%s.%s-%d.incomplete"):format(path, ffi.string(host), is_locked and 0 or C.disk_process_id())
end

--- Gives a finished file its name, once its bytes are on the disk.
---@param temporary string
---@param path string
---@return string? problem
function disk.publish(temporary, path)
  local file, problem = io.open(temporary, "rb")
  if file then
    problem = C.disk_sync(C.disk_descriptor(file)) ~= 0 and ffi.string(C.disk_error_text(ffi.errno())) or nil
    file:close()
  end
  problem = problem or disk.make_folder(disk.parent(path)) or select(2, os.rename(temporary, path))
  if problem then
    os.remove(temporary)
  end
  return problem and ("cannot write %s: %s"):format(path, problem)
end

--- Replaces a file whole or not at all.
---@param path string
---@param text string
---@return string? problem
function disk.write(path, text)
  local temporary = disk.temporary(path, false)
  disk.make_folder(disk.parent(path))
  local file, problem = io.open(temporary, "wb")
  if file then
    local unwritten, unclosed = select(2, file:write(text)), select(2, file:close())
    problem = unwritten or unclosed
  end
  if problem then
    os.remove(temporary)
    return ("cannot write %s: %s"):format(path, problem)
  end
  return disk.publish(temporary, path)
end

--- Calls `fn(is_locked)` while no other process does for this path; or at once, where there are no locks.
---@param path string
---@param fn fun(is_locked: boolean): ...
---@return any ...
function disk.with_lock(path, fn)
  disk.make_folder(disk.parent(path))
  local file = io.open(path, "a")
  if not file then
    return fn(false)
  end
  local is_locked
  repeat
    is_locked = C.disk_lock(C.disk_descriptor(file), LOCK_EXCLUSIVE) == 0
  until is_locked or ffi.errno() ~= INTERRUPTED
  return unwind.finally(file.close, file, fn, is_locked)
end

return disk
