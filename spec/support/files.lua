--- Builds files of tensors as strings, and loads them.
local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local files = {}

function files.fixture(name)
  return assert(utils.readfile("spec/io/fixtures/" .. name, true))
end

function files.little_endian(number, width)
  local bytes = {}
  for position = 1, width do
    bytes[position] = math.floor(number / 256 ^ (position - 1)) % 256
  end
  return string.char(unpack(bytes))
end

function files.safetensors(header, data)
  return files.little_endian(#header, 8) .. header .. (data or "")
end

function files.npy(header, data)
  return "\147NUMPY\1\0" .. files.little_endian(#header, 2) .. header .. (data or "")
end

--- Overwrites bytes, from a position that counts from 1.
function files.patched(bytes, position, patch)
  return bytes:sub(1, position - 1) .. patch .. bytes:sub(position + #patch)
end

function files.flipped(bytes, position)
  return files.patched(bytes, position, string.char(bit.bxor(bytes:byte(position), 1)))
end

--- Calls `action` with a function that puts bytes in a file, whose name tells nothing, and returns its path.
function files.with_sample(action)
  return process.with_folder({}, function(folder)
    return action(function(bytes)
      -- Truncating a file makes some file systems wait for the disk.
      os.remove(folder .. "/sample")
      assert(utils.writefile(folder .. "/sample", bytes, true))
      return folder .. "/sample"
    end)
  end)
end

function files.load(bytes)
  return unpack(files.with_sample(function(write)
    return { ddp.load(write(bytes)) }
  end))
end

local function assert_path_refused(path, ...)
  tensors.assert_raises(function()
    ddp.load(path)
  end, path, ...)
end

--- Asserts that loading raises a message with the file's name and each of the texts.
function files.assert_refused(bytes, ...)
  local texts = { ... }
  files.with_sample(function(write)
    assert_path_refused(write(bytes), unpack(texts))
  end)
end

function files.assert_every_cut_refused(bytes)
  files.with_sample(function(write)
    for length = 0, #bytes - 1 do
      assert_path_refused(write(bytes:sub(1, length)), "cut short")
    end
  end)
end

--- What spec/io/fixtures/make.py stores for a type, and the dtype that it loads as.
function files.expected(name)
  local widened = { int8 = "int32", int16 = "int32", uint16 = "int32", uint32 = "int64", uint64 = "int64" }
  local values = name == "bool" and { { true, false, true }, { false, false, true } }
    or name:find("^uint") and { { 0, 1, 2 }, { 127, 128, 255 } }
    or name:find("^int") and { { -128, -2, 0 }, { 1, 100, 127 } }
    or { { -2.5, 0, 0.25 }, { 1, 3, 448 } }
  return { dtype = widened[name] or name, shape = { 2, 3 }, values = values }
end

--- A tensor, or a table of them, as plain values for assert.same.
function files.plain(loaded)
  if ddp.is_tensor(loaded) then
    return { dtype = loaded.dtype, shape = loaded.shape, values = loaded:tolist() }
  end
  local by_name = {}
  for name, tensor in pairs(loaded) do
    by_name[name] = files.plain(tensor)
  end
  return by_name
end

return files
