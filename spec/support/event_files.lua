--- Reads TensorBoard's event files, with no code of the library's.
local dir = require("pl.dir")
local ffi = require("ffi")
local utils = require("pl.utils")

local event_files = {}

function event_files.crc32c(bytes)
  local sum = -1
  for position = 1, #bytes do
    sum = bit.bxor(sum, bytes:byte(position))
    for _ = 1, 8 do
      sum = bit.bxor(bit.rshift(sum, 1), bit.band(0x82F63B78, -bit.band(sum, 1)))
    end
  end
  return bit.bnot(sum) % 2 ^ 32
end

local function numbers(kind, bytes)
  local count, list = #bytes / ffi.sizeof(kind), {}
  local array = ffi.new(kind .. "[?]", count)
  ffi.copy(array, bytes, #bytes)
  for position = 1, count do
    list[position] = tonumber(array[position - 1])
  end
  return list
end

-- A field is its name, and a type of number or the fields of a message. Other fields are integers or strings.
local HISTOGRAM = {
  { "min", "double" },
  { "max", "double" },
  { "num", "double" },
  { "sum", "double" },
  { "sum_squares", "double" },
  { "limits", "double", is_list = true },
  { "counts", "double", is_list = true },
}
local VALUE = {
  [1] = { "tag" },
  [2] = { "scalar", "float" },
  [4] = { "image", { { "height" }, { "width" }, { "channels" }, { "png" } } },
  [5] = { "histogram", HISTOGRAM },
  [8] = {
    "tensor",
    { { "dtype" }, { "shape" }, [5] = { "float", "float" }, [6] = { "double", "double" }, [8] = { "text" } },
  },
  [9] = { "metadata" },
}
local EVENT = {
  [1] = { "wall_time", "double" },
  [2] = { "step" },
  [3] = { "version" },
  [5] = { "summary", { { "value", VALUE } } },
  [7] = { "session", { { "status" } } },
  [10] = { "source" },
}

local function decode(bytes, fields)
  local message, at = {}, 1
  local function varint()
    local value, shift = ffi.new("int64_t"), 0
    repeat
      local byte = bytes:byte(at)
      value, shift, at = value + bit.lshift(ffi.new("int64_t", byte % 128), shift), shift + 7, at + 1
    until byte < 128
    return tonumber(value)
  end
  while at <= #bytes do
    local key = varint()
    local field, wire = assert(fields[math.floor(key / 8)], "an unknown field"), key % 8
    local value = wire == 1 and 8 or wire == 5 and 4 or varint()
    if wire ~= 0 then
      value, at = bytes:sub(at, at + value - 1), at + value
    end
    if type(field[2]) == "table" then
      value = decode(value, field[2])
    elseif field[2] then
      value = field.is_list and numbers(field[2], value) or numbers(field[2], value)[1]
    end
    message[field[1]] = value
  end
  assert(at == #bytes + 1, "a field is cut short")
  return message
end

--- The events of a file, whose records must be whole and have the right checksums.
function event_files.read(path)
  local bytes, at, events = assert(utils.readfile(path, true)), 1, {}
  local function checked(count)
    assert(at + count + 3 <= #bytes, "a record is cut short")
    local data, stored = bytes:sub(at, at + count - 1), numbers("uint32_t", bytes:sub(at + count, at + count + 3))[1]
    assert(stored == (bit.ror(event_files.crc32c(data), 15) + 0xA282EAD8) % 2 ^ 32, "a checksum is wrong")
    at = at + count + 4
    return data
  end
  while at <= #bytes do
    events[#events + 1] = decode(checked(numbers("uint64_t", checked(8))[1]), EVENT)
  end
  assert(events[1].version == "brain.Event:2", "the file does not start with its version")
  return events
end

function event_files.paths(folder)
  local paths = dir.getfiles(folder, "*events.out.tfevents.*")
  table.sort(paths)
  return paths
end

--- The values in a folder's files, each with its step and time, but for those that a restart drops.
function event_files.values(folder)
  local values = {}
  for _, path in ipairs(event_files.paths(folder)) do
    for _, event in ipairs(event_files.read(path)) do
      if event.summary then
        local value = event.summary.value
        value.step, value.wall_time, values[#values + 1] = event.step or 0, event.wall_time, value
      elseif event.session and event.session.status == 1 then
        values = require("pl.tablex").filter(values, function(value)
          return value.step < (event.step or 0)
        end)
      end
    end
  end
  return values
end

--- A list of { step, scalar }.
function event_files.curve(folder, tag)
  local points = {}
  for _, value in ipairs(event_files.values(folder)) do
    points[#points + 1] = value.tag == tag and { value.step, value.scalar } or nil
  end
  return points
end

return event_files
