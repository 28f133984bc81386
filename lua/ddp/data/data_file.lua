--- A file that a data set keeps open, and reads a part of for each sample.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")

local C = require("ddp.internal.native").C

---@class ddp.data.DataFile
---@field subject string the data set's class, for messages
---@field path string
---@field bytes integer
---@field native any
local DataFile = {}
DataFile.__index = DataFile

--- Raises the engine's last error unless `status` is DDP_OK.
---@param status any
function DataFile:check(status)
  if status ~= C.DDP_OK then
    errors.raise("%s: %s", self.subject, ffi.string(C.ddp_last_error()))
  end
end

---@param offset integer
---@param bytes integer
---@param destination any
function DataFile:read(offset, bytes, destination)
  self:check(C.ddp_data_file_read(self.native, offset, bytes, destination))
end

--- The fingerprint of a data set whose samples depend on this file's bytes, and on nothing but its description.
---@param description string it must not hold the path, since ranks may keep their copies in different places
---@return ddp.data.Fingerprint
function DataFile:fingerprint(description)
  ---@type any
  local contents = ffi.new("int32_t[1]")
  self:check(C.ddp_data_file_digest(self.native, contents))
  return {
    digest = C.ddp_digest_bytes(contents[0], description, #description),
    summary = ("%s(%s, %s)"):format(self.subject, self.path, description),
    advice = "Give every rank the same file; the loader gives each its share.",
  }
end

---@param check ddp.Checks
---@param path any
---@return ddp.data.DataFile
return function(check, path)
  check:that("path", path, type(path) == "string" and path:find("^%Z+$"), "the path of a file")
  ---@type any, any
  local opened, bytes = ffi.new("ddp_data_file *[1]"), ffi.new("int64_t[1]")
  local file = setmetatable({ subject = check.subject, path = path }, DataFile)
  file:check(C.ddp_data_file_open(path, opened, bytes))
  file.native, file.bytes = ffi.gc(opened[0], C.ddp_data_file_release), tonumber(bytes[0]) --[[@as integer]]
  return file
end
