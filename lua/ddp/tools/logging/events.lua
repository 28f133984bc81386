--- TensorBoard's messages, as strings. The tables of field numbers are named after the messages of its .proto files.
local protobuf = require("ddp.tools.logging.protobuf")

local bytes, double, integer, text = protobuf.bytes, protobuf.double, protobuf.integer, protobuf.text

local EVENT = { wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7 }
local SESSION_LOG, SESSION_START = { status = 1 }, 1
local SUMMARY = { value = 1 }
local VALUE = { tag = 1, simple_value = 2, image = 4, histo = 5, tensor = 8, metadata = 9 }
local METADATA, PLUGIN_DATA = { plugin_data = 1 }, { plugin_name = 1 }
local IMAGE = { height = 1, width = 2, colorspace = 3, encoded_image_string = 4 }
local HISTOGRAM = { min = 1, max = 2, num = 3, sum = 4, sum_squares = 5, bucket_limit = 6, bucket = 7 }
local TENSOR = { dtype = 1, tensor_shape = 2, float_val = 5, double_val = 6, string_val = 8 }
local SHAPE, DIM = { dim = 2 }, { size = 1 }
local DATA_TYPE = { float = 1, double = 2, string = 7 }

local events = {}

--- An event of a file. `content` comes from one of the functions below.
---@param wall_time number
---@param step integer
---@param content string
---@return string
function events.event(wall_time, step, content)
  return double(EVENT.wall_time, wall_time) .. (step ~= 0 and integer(EVENT.step, step) or "") .. content
end

--- What a file starts with.
events.FILE_VERSION = text(EVENT.file_version, "brain.Event:2")

--- Makes readers drop what they have read from this event's step on.
events.RESTART = bytes(EVENT.session_log, integer(SESSION_LOG.status, SESSION_START))

---@param tag string
---@param value string
---@return string
local function summary(tag, value)
  return bytes(EVENT.summary, bytes(SUMMARY.value, text(VALUE.tag, tag) .. value))
end

---@param tag string
---@param plugin string
---@param tensor string
---@return string
local function tensor_summary(tag, plugin, tensor)
  local metadata = bytes(METADATA.plugin_data, text(PLUGIN_DATA.plugin_name, plugin))
  return summary(tag, bytes(VALUE.tensor, tensor) .. bytes(VALUE.metadata, metadata))
end

---@param tag string
---@param value number
---@return string
function events.scalar(tag, value)
  return summary(tag, protobuf.float(VALUE.simple_value, value))
end

---@param tag string
---@param value number
---@param data_type "float"|"double"
---@return string
function events.tensor_scalar(tag, value, data_type)
  local element = protobuf[data_type](TENSOR[data_type .. "_val"], value)
  return tensor_summary(tag, "scalars", integer(TENSOR.dtype, DATA_TYPE[data_type]) .. element)
end

---@param tag string
---@param value string
---@return string
function events.text(tag, value)
  local shape = bytes(TENSOR.tensor_shape, bytes(SHAPE.dim, integer(DIM.size, 1)))
  local tensor = integer(TENSOR.dtype, DATA_TYPE.string) .. shape .. text(TENSOR.string_val, value)
  return tensor_summary(tag .. "/text_summary", "text", tensor)
end

---@param tag string
---@param shape integer[] channels, height and width
---@param png string
---@return string
function events.image(tag, shape, png)
  local sizes = integer(IMAGE.height, shape[2]) .. integer(IMAGE.width, shape[3]) .. integer(IMAGE.colorspace, shape[1])
  return summary(tag, bytes(VALUE.image, sizes .. bytes(IMAGE.encoded_image_string, png)))
end

---@param tag string
---@param histogram ddp.logging.Histogram
---@return string
function events.histogram(tag, histogram)
  local fields = {}
  for position, name in ipairs({ "min", "max", "num", "sum", "sum_squares" }) do
    fields[position] = double(HISTOGRAM[name], histogram[name])
  end
  fields[#fields + 1] = protobuf.doubles(HISTOGRAM.bucket_limit, histogram.limits)
  fields[#fields + 1] = protobuf.doubles(HISTOGRAM.bucket, histogram.counts)
  return summary(tag, bytes(VALUE.histo, table.concat(fields)))
end

return events
