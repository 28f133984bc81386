--- Encodes fields of protocol buffers. A message is its fields joined, and is itself a value for `bytes`.
local ffi = require("ffi")

local VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

local protobuf = {}

---@param number integer a negative one takes ten bytes
---@return string
local function varint(number)
  if number >= 0 and number < 128 then
    return string.char(number)
  end
  ---@type any
  local rest = ffi.cast("uint64_t", ffi.cast("int64_t", number))
  local bytes = {}
  while rest >= 128 do
    bytes[#bytes + 1], rest = tonumber(rest % 128) + 128, rest / 128
  end
  bytes[#bytes + 1] = tonumber(rest)
  return string.char(unpack(bytes))
end

---@param field integer
---@param value integer
---@return string
function protobuf.integer(field, value)
  return varint(field * 8 + VARINT) .. varint(value)
end

---@param field integer
---@param value string
---@return string
function protobuf.bytes(field, value)
  return varint(field * 8 + DELIMITED) .. varint(#value) .. value
end

---@type any
local scratch = ffi.new("union { float float32; double float64; char bytes[8]; }")

---@param field integer
---@param value number
---@return string
function protobuf.float(field, value)
  scratch.float32 = value
  return varint(field * 8 + FIXED32) .. ffi.string(scratch.bytes, 4)
end

---@param field integer
---@param value number
---@return string
function protobuf.double(field, value)
  scratch.float64 = value
  return varint(field * 8 + FIXED64) .. ffi.string(scratch.bytes, 8)
end

---@param field integer
---@param values number[]
---@return string
function protobuf.doubles(field, values)
  return protobuf.bytes(field, ffi.string(ffi.new("double[?]", #values, values), 8 * #values))
end

--- The well-formed sequences of UTF-8 beyond ASCII.
local SEQUENCES = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

---@param bytes string one byte beyond ASCII, and the continuation bytes after it
---@return string
local function repair_sequence(bytes)
  local valid = ""
  for _, pattern in ipairs(SEQUENCES) do
    valid = bytes:match(pattern) or valid
  end
  return valid .. ("\239\191\189"):rep(#bytes - #valid)
end

--- Readers refuse a text that is not UTF-8, so each stray byte becomes U+FFFD.
---@param field integer
---@param value string
---@return string
function protobuf.text(field, value)
  return protobuf.bytes(field, (value:gsub("[\128-\255][\128-\191]*", repair_sequence)))
end

return protobuf
