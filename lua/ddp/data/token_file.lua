--- Files of token ids: whole numbers of one size, little-endian and counted from 0, as NumPy's `tofile` writes them.
local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local fingerprint = require("ddp.data.fingerprint")
local keywords = require("ddp.internal.keywords")
local native = require("ddp.internal.native")
local open_file = require("ddp.data.data_file")
local transfer = require("ddp.data.transfer")
local unwind = require("ddp.internal.unwind")

local C = native.C

local token_file = {}

local DTYPES = { "uint16", "uint32", "uint8", "int16", "int32", "int64" }
local LARGEST_IDS = { uint8 = 2 ^ 8, int16 = 2 ^ 15, uint16 = 2 ^ 16, int32 = 2 ^ 31, uint32 = 2 ^ 32, int64 = 2 ^ 53 }
local ARRAYS = {}
for _, dtype in ipairs(DTYPES) do
  ARRAYS[dtype] = ffi.typeof(dtype .. "_t[?]")
end
local IDS = ffi.typeof("int64_t *")

--- The first bytes of files that would give wrong ids. For such a file that is right, `offset = 0` passes this by.
local OTHER_FILES = {
  { "^\31\139\8[%z\8]", "is compressed with gzip; unpack it with gunzip" },
  { "^\40\181\47\253", "is compressed with zstd; unpack it with unzstd" },
  { "^PK\3\4", "is a zip archive, such as PyTorch or NumPy's savez writes; write the ids with NumPy's tofile" },
  {
    "^\147NUMPY",
    "is an npy file; write the ids with NumPy's tofile, or give its dtype and its header's size as offset",
  },
  { "^\136\216\52\1", "has llm.c's header; give offset = 1024" },
  { "^" .. ("[\t\n\r -~]"):rep(64), "is text; encode it, and write the ids with data.write_tokens" },
}

--- Windows of token ids.
---@class ddp.data.TokenFile: ddp.data.Dataset
---@field token_count integer
---@field length integer
---@field stride integer
---@field dtype string as stored
---@field package offset integer in bytes
---@field package file ddp.data.DataFile
---@field package window any room for one, as stored
local TokenFile = {}
TokenFile.__index = TokenFile

local check = checks("TokenFile")

fingerprint.define(TokenFile, function(self)
  local description = "%d tokens of %s from byte %d, length = %d, stride = %d"
  return self.file:fingerprint(description:format(self.token_count, self.dtype, self.offset, self.length, self.stride))
end)

--- The number of windows. Ids after the last whole one are left out.
---@return integer
function TokenFile:size()
  return math.floor((self.token_count - self.length) / self.stride) + 1
end

---@return string
function TokenFile:__tostring()
  return ("TokenFile(%s, %d windows of %d tokens)"):format(self.file.path, self:size(), self.length)
end

---@param self ddp.data.TokenFile
---@param indices integer[]
---@param shape integer[]
---@return ddp.Tensor
local function read_windows(self, indices, shape)
  local windows, length, window = ddp.empty(shape, { dtype = "int64", device = "cpu" }), self.length, self.window
  local width = ffi.sizeof(window) / length
  transfer.with_memory(windows, function(_, memory)
    local ids = ffi.cast(IDS, memory)
    for row, index in ipairs(indices) do
      self.file:read(self.offset + (index - 1) * self.stride * width, length * width, window)
      for position = 0, length - 1 do
        ids[(row - 1) * length + position] = window[position] + 1
      end
    end
  end)
  return windows
end

--- One window: an int64 tensor of `length` ids, each the stored one plus 1.
---@param index integer
---@return ddp.Tensor
function TokenFile:get(index)
  return (read_windows(self, { datasets.checked_index(check, index, self:size()) }, { self.length }))
end

--- The windows at `indices`, stacked.
---@param indices ddp.Tensor
---@return ddp.Tensor
function TokenFile:get_batch(indices)
  local list = datasets.checked_indices(check, "indices", indices, self:size())
  return (read_windows(self, list, { #list, self.length }))
end

datasets.declare_samplewise(TokenFile.get_batch)

---@param file ddp.data.DataFile
---@param dtype string
local function refuse_other_files(file, dtype)
  local bytes = math.min(file.bytes, 64)
  local start = ffi.new("char[?]", bytes)
  file:read(0, bytes, start)
  for position, other in ipairs(OTHER_FILES) do
    if ffi.string(start, bytes):find(other[1]) and not (dtype == "uint8" and position == #OTHER_FILES) then
      errors.raise("TokenFile: %s %s", file.path, other[2])
    end
  end
end

--- TokenFile(path, length, dtype = "uint16", stride = length, offset = 0): a data set of windows of `length` token ids,
--- one every `stride` ids of a file, with 1 added to each. `offset` skips a header's bytes. The file is not held in
--- memory.
---@param ... any
---@return ddp.data.TokenFile
function token_file.TokenFile(...)
  local given = keywords("TokenFile", { "path", "length", "dtype", "stride", "offset" }, ...)
  local length, dtype = check:integer("length", given.length, 1), check:choice("dtype", given.dtype, DTYPES, "uint16")
  local stride, offset = check:integer("stride", given.stride, 1, length), check:integer("offset", given.offset, 0, 0)
  local file = open_file(check, given.path)
  if given.offset == nil then
    refuse_other_files(file, dtype)
  end
  local count = math.max(file.bytes - offset, 0) / ffi.sizeof(dtype .. "_t")
  if count % 1 ~= 0 then
    local message =
      "TokenFile: %s has %d bytes, which is no whole number of %s ids; it is cut short, or has another dtype"
    errors.raise(message, file.path, file.bytes - offset, dtype)
  elseif count < length then
    errors.raise("TokenFile: %s has %d tokens, fewer than one window of length = %d", file.path, count, length)
  end
  local fields = { file = file, token_count = count, length = length, stride = stride, dtype = dtype, offset = offset }
  fields.window = ARRAYS[dtype](length)
  return setmetatable(fields, TokenFile)
end

--- Some ids as the file holds them.
---@param ids any
---@param dtype string
---@param before integer how many ids the file has already
---@return any stored
---@return integer count
local function pack(ids, dtype, before)
  local list, largest = ddp.is_tensor(ids) and ids:flatten():tolist() or ids, LARGEST_IDS[dtype]
  local is_list = type(list) == "table" and (#list > 0 or not next(list))
  checks("write_tokens"):that("ids", ids, is_list, "a list, a tensor, or a function that gives one after another")
  local stored = ARRAYS[dtype](#list)
  for position = 1, #list do
    local id = list[position]
    if not (type(id) == "number" and id % 1 == 0 and id >= 1 and id <= largest) then
      local advice = type(id) == "number" and id > largest and largest < 2 ^ 32 and '; give dtype = "uint32"' or ""
      local message = "write_tokens: id %d is %s, but %s holds ids from 1 to %.0f%s"
      errors.raise(message, before + position, errors.describe(id), dtype, largest, advice)
    end
    stored[position - 1] = id - 1
  end
  return stored, #list
end

--- write_tokens(path, ids, dtype = "uint16"): writes a file for TokenFile, whole or not at all, and returns the number
--- of ids. They are a list, a tensor, or a function that gives one such after another and then nil.
---@param path string
---@param ids integer[]|ddp.Tensor|fun(): (integer[]|ddp.Tensor)?
---@param ... any
---@return integer
function token_file.write_tokens(path, ids, ...)
  local given = checks("write_tokens")
  local dtype = given:choice("dtype", keywords("write_tokens", { "dtype" }, ...).dtype, DTYPES, "uint16")
  given:that("path", path, type(path) == "string" and path:find("^%Z+$"), "the path of a file")
  ---@type any
  local opened = ffi.new("ddp_output *[1]")
  native.check(C.ddp_output_open(path, opened))
  local output, count = opened[0], 0
  local function add(part)
    local stored, length = pack(part, dtype, count)
    native.check(C.ddp_output_write(output, stored, ffi.sizeof(stored)))
    count = count + length
  end
  unwind.finally(C.ddp_output_release, output, function()
    if type(ids) == "function" then
      for part in ids do
        add(part)
      end
    else
      add(ids)
    end
    native.check(C.ddp_output_commit(output))
  end)
  return count
end

return token_file
