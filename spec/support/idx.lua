--- Builds IDX files as strings.
local process = require("spec.support.process")

local idx = {}

--- The header for a type code and a shape.
function idx.header(code, shape)
  local parts = { string.char(0, 0, code, #shape) }
  for _, size in ipairs(shape) do
    for shift = 3, 0, -1 do
      parts[#parts + 1] = string.char(math.floor(size / 256 ^ shift) % 256)
    end
  end
  return table.concat(parts)
end

function idx.gzip(bytes)
  return process.assert_succeeded(process.run_command({ "gzip", "-c" }, { stdin = bytes }))
end

--- The two files of an MNIST split ("train" or "t10k"), added to `files`. Labels count from 0, as in the files, and
--- `pixel(image, position)` gives each byte.
function idx.add_split(files, stem, labels, pixel)
  local bytes = {}
  for image = 1, #labels do
    for position = 1, 28 * 28 do
      bytes[#bytes + 1] = string.char(pixel(image, position))
    end
  end
  files[stem .. "-images-idx3-ubyte"] = idx.header(0x08, { #labels, 28, 28 }) .. table.concat(bytes)
  files[stem .. "-labels-idx1-ubyte"] = idx.header(0x08, { #labels }) .. string.char(unpack(labels))
  return files
end

return idx
