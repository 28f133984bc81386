--- Files of tensors: writes safetensors, and reads safetensors, npy, npz and IDX.
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local strings = require("ddp.internal.strings")

local C = native.C

local files = {}

local loaded_metadata = setmetatable({}, { __mode = "k" })

--- Whether a value is the second result of `load`. Lua passes that on in `f(ddp.load(path))`, where it would be taken
--- for keywords.
---@param value any
---@return boolean
function files.is_metadata(value)
  return type(value) == "table" and loaded_metadata[value] == true
end

---@param value any
---@return boolean
local function is_c_string(value)
  return type(value) == "string" and not value:find("\0", 1, true)
end

---@param check ddp.Checks
---@param path any
local function check_path(check, path)
  check:that("path", path, is_c_string(path) and path ~= "", "the name of a file")
end

---@param what string
---@param map table
---@return integer
local function count_names(what, map)
  local count = 0
  for name in pairs(map) do
    if not is_c_string(name) then
      errors.raise(
        "save: the keys of %s must be names (strings with no zero byte), not %s",
        what,
        errors.describe(name)
      )
    end
    count = count + 1
  end
  return count
end

--- save(path, named_tensors, metadata?, checksum = false): writes tensors to a safetensors file. The file is replaced
--- whole or not at all, even if the process is killed. `metadata` is a table of strings by name, and `checksum` adds
--- one that `load` verifies. If a tensor is split, as a sharded model's are, all ranks call it, and one writes.
---@param path string
---@param named_tensors table<string, ddp.Tensor> such as `model:state_dict()`
---@param ... any
function files.save(path, named_tensors, ...)
  local check = checks("save")
  check_path(check, path)
  local is_map = type(named_tensors) == "table" and type(named_tensors.state_dict) ~= "function"
  check:that("named_tensors", named_tensors, is_map, "tensors by name, such as { x = x } or model:state_dict()")
  local metadata, checksum = ..., nil
  if select("#", ...) > 1 or not files.is_metadata(metadata) then
    metadata, checksum = arguments.parse("save", { "metadata", "checksum" }, ...)
  end
  check:that("metadata", metadata, type(metadata) == "nil" or type(metadata) == "table", "a table of strings by name")
  files.write(path, named_tensors, metadata, check:boolean("checksum", checksum, false))
end

--- As `save`. A rank without a path only sends its shares of the split tensors.
---@param path string?
---@param named_tensors table<string, ddp.Tensor>
---@param metadata table<string, string>?
---@param checksum boolean
function files.write(path, named_tensors, metadata, checksum)
  local check = checks("save")
  local count, position = count_names("named_tensors", named_tensors) + count_names("metadata", metadata or {}), 0
  ---@type any
  local entries = ffi.new("ddp_file_entry[?]", count)
  for name, tensor in pairs(named_tensors) do
    if not handle.is_tensor(tensor) then
      errors.raise(
        'save: "%s" is %s, not a tensor; other values can go in ddp.checkpoint.save',
        name,
        errors.describe(tensor)
      )
    end
    entries[position].name, entries[position].tensor = name, handle.pointer(tensor)
    position = position + 1
  end
  for name, text in pairs(metadata or {}) do
    check:that("metadata." .. name, text, type(text) == "string", "a string")
    entries[position].name, entries[position].text, entries[position].text_bytes = name, text, #text
    position = position + 1
  end
  -- The entries only point into the tables, which the closure keeps from the collector.
  memory.call_retrying(function()
    return call_site.call_from(errors.call_site(), C.ddp_file_save, path, entries, count, checksum),
      named_tensors,
      metadata
  end)
end

---@param contents ffi.cdata*
---@return table<string, ddp.Tensor> tensors
---@return table<string, string> metadata
---@return string? repeated a name that several tensors have
local function take_entries(contents)
  local tensors, metadata, repeated = {}, {}, nil
  ---@type any
  local entry = ffi.new("ddp_file_entry")
  for position = 1, tonumber(C.ddp_file_entry_count(contents)) do
    C.ddp_file_take_entry(contents, position, entry)
    local name = ffi.string(entry.name)
    if entry.tensor == nil then
      metadata[name] = ffi.string(entry.text, entry.text_bytes)
    else
      repeated = tensors[name] and name or repeated
      tensors[name] = handle.wrap(entry.tensor)
    end
  end
  return tensors, metadata, repeated
end

--- Makes it an error to look up an array that is in the file but not in the table.
---@param tensors table<string, ddp.Tensor>
---@param unread string[] names, each followed by the reason
local function explain_unread(tensors, unread)
  local reasons = {}
  for position = 1, #unread, 2 do
    reasons[unread[position]] = unread[position + 1]
  end
  local function raise_if_unread(_, name)
    if reasons[name] then
      errors.raise("load: %s", reasons[name])
    end
  end
  setmetatable(tensors, next(reasons) and { __index = raise_if_unread } or nil)
end

---@param check ddp.Checks
---@param names any
---@return ffi.cdata* # points into `names`
local function c_names(check, names)
  local expected = 'a list of names, such as { "head.weight" }'
  check:that("names", names, type(names) == "table", expected)
  for key, name in pairs(names) do
    check:that("names", names, type(key) == "number" and key <= #names and is_c_string(name), expected)
  end
  return ffi.new("const char *[?]", #names + 1, names)
end

--- load(path, device?, mmap = false, names?): reads a file of tensors, whose format is told by its content. Safetensors
--- and npz give a table of tensors by name and a table of metadata; npy and IDX give one tensor. `names` lists the
--- tensors to read. With `mmap` they stay in the file until they are used, and copying them takes no other memory than
--- the copy's. Loading never runs code from the file.
---@param ... any
---@return any tensors
---@return table<string, string>? metadata
function files.load(...)
  local check = checks("load")
  local path, device, mmap, names = arguments.parse("load", { "path", "device", "mmap", "names" }, ...)
  check_path(check, path)
  check:that("device", device, type(device) == "nil" or is_c_string(device), 'a device such as "cpu"')
  mmap = check:boolean("mmap", mmap, false)
  device = device or mmap and "cpu" or nil
  local chosen = type(names) ~= "nil" and c_names(check, names) or nil
  local options = ffi.new("ddp_load_options", { device = device, mmap = mmap, names = chosen })
  options.name_count = chosen and #names or 0
  ---@type any
  local result = ffi.new("ddp_file_contents *[1]")
  -- The options only point to these, which the closure keeps from the collector.
  memory.call_retrying(function()
    return C.ddp_file_load(path, options, result), device, chosen
  end)
  local has_names = C.ddp_file_has_names(result[0])
  local tensors, metadata, repeated = take_entries(result[0])
  explain_unread(tensors, strings.take(C.ddp_file_unread_arrays(result[0])))
  C.ddp_file_release(result[0])
  for _, name in ipairs(names or {}) do
    if not tensors[name] then
      errors.raise('load: %s holds no tensor "%s"', path, name)
    end
  end
  if repeated then
    errors.raise('load: %s is ambiguous: it holds several arrays named "%s"', path, repeated)
  elseif has_names then
    loaded_metadata[metadata] = true
    return tensors, metadata
  end
  return tensors[""]
end

return files
