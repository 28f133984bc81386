--- Byte-level vocabularies spell each byte as a visible character. Those of Latin-1 stand for their own code, and those
--- from U+0100 on for the other bytes in order.
local byte_level = {}

local SPELLINGS, BYTES, hidden = {}, {}, 0
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or (byte >= 127 and byte <= 160) or byte == 173 then
    code, hidden = 256 + hidden, hidden + 1
  end
  local spelling = code < 128 and string.char(code) or string.char(0xC0 + math.floor(code / 64), 0x80 + code % 64)
  SPELLINGS[string.char(byte)], BYTES[spelling] = spelling, string.char(byte)
end

---@param bytes string
---@return string
function byte_level.spell(bytes)
  return (bytes:gsub("[^!-~]", SPELLINGS))
end

--- A token with any other character stands for itself.
---@param token string
---@return string
function byte_level.read(token)
  local is_spelt = true
  local bytes = token:gsub("[^!-~][\128-\191]*", function(character)
    is_spelt = is_spelt and BYTES[character] ~= nil
    return BYTES[character]
  end)
  return is_spelt and bytes or token
end

return byte_level
