--- Writes scalars, images, texts and histograms for TensorBoard, from rank 0.
---
--- Every rank checks the arguments, but only rank 0 reads a tensor's values, and only split tensors are sent. No check
--- depends on values or on the size of a share, so a call that is right on one rank is right on all.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local event_log = require("ddp.tools.logging.event_log")
local events = require("ddp.tools.logging.events")
local ffi = require("ffi")
local grid = require("ddp.tools.logging.grid")
local handle = require("ddp.internal.handle")
local histogram = require("ddp.tools.logging.histogram")
local keywords = require("ddp.internal.keywords")
local lists = require("ddp.tensor.lists")
local native = require("ddp.internal.native")
local png = require("ddp.internal.png")

ffi.cdef("int gethostname(char *name, size_t size);")

local IMAGES_PER_ROW = 8

local NAMES = {
  SummaryWriter = { "log_dir", "comment", "purge_step", "max_queue", "flush_secs", "filename_suffix" },
  add_scalar = { "tag", "scalar_value", "global_step", "walltime", "new_style", "double_precision" },
  add_scalars = { "main_tag", "tag_scalar_dict", "global_step", "walltime" },
  add_text = { "tag", "text_string", "global_step", "walltime" },
  add_image = { "tag", "img_tensor", "global_step", "walltime", "dataformats" },
  add_images = { "tag", "img_tensor", "global_step", "walltime", "dataformats" },
  add_histogram = { "tag", "values", "global_step", "bins", "walltime", "max_bins" },
}

---@class ddp.SummaryWriter
---@field log_dir string
---@field package settings ddp.logging.Settings
---@field package logs table<string, ddp.logging.EventLog> by folder
---@field package is_writing boolean
local SummaryWriter = {}
SummaryWriter.__index = SummaryWriter

--- The copy of a model that holds a writer writes to the same file.
---@return self
function SummaryWriter:__deepcopy()
  return self
end

---@param check ddp.Checks
---@param name string
---@param value any
---@return string
local function checked_name(check, name, value)
  return check:that(name, value, type(value) == "string" and value:find("^%Z+$"), "a string that is not empty")
end

---@param check ddp.Checks
---@param name string
---@param value any
local function check_scalar(check, name, value)
  if not handle.is_tensor(value) then
    local is_valid = type(value) == "number" or type(value) == "boolean"
    check:that(name, value, is_valid, "a number or a tensor of one element")
  elseif value:numel() ~= 1 then
    local message = "%s: %s must have one element, but is %s; take its mean, or use add_histogram"
    errors.raise(message, check.subject, name, grid.describe(value))
  end
end

---@param value any one that has passed check_scalar
---@return number
local function read_scalar(value)
  if handle.is_tensor(value) then
    value = value:item()
  end
  return value == true and 1 or value or 0
end

---@param check ddp.Checks
---@param name string
---@param step any
---@return integer
local function checked_step(check, name, step)
  if handle.is_tensor(step) and step:numel() == 1 then
    step = step:item()
  end
  local is_valid = type(step) == "number" and step % 1 == 0 and math.abs(step) < 2 ^ 63
  return check:that(name, step, is_valid, "a whole number")
end

---@param writer any
---@param method string
---@return ddp.Checks
local function checks_of(writer, method)
  if getmetatable(writer) ~= SummaryWriter then
    errors.raise("%s: call it with a colon, as writer:%s(...)", method, method)
  end
  return checks(method)
end

--- Parses a method's arguments, checks those that all have, and makes split tensors whole.
---@param writer any
---@param method string
---@param ... any
---@return ddp.Checks
---@return table<string, any>
local function parse(writer, method, ...)
  local check, names = checks_of(writer, method), NAMES[method]
  local given = keywords(method, names, ...)
  checked_name(check, names[1], given[names[1]])
  given.global_step = type(given.global_step) == "nil" and 0 or checked_step(check, "global_step", given.global_step)
  if type(given.walltime) ~= "nil" then
    check:number("walltime", given.walltime, 0, math.huge)
  end
  return check, lists.whole_values(given, method)
end

---@param writer ddp.SummaryWriter
---@param given table<string, any>
---@param content string
---@param folder string?
local function add(writer, given, content, folder)
  folder = folder or writer.log_dir
  writer.logs[folder] = writer.logs[folder] or event_log(folder, writer.settings)
  writer.logs[folder]:add(given.global_step, content, given.walltime)
end

--- add_scalar(tag, scalar_value, global_step = 0, walltime?, new_style = false, double_precision = false)
--- Adds a point to the curve `tag`. The value is a number, or a tensor of one element.
---@param ... any
function SummaryWriter:add_scalar(...)
  local check, given = parse(self, "add_scalar", ...)
  check_scalar(check, "scalar_value", given.scalar_value)
  local is_double = check:boolean("double_precision", given.double_precision, false)
  local as_tensor = check:boolean("new_style", given.new_style, false) or is_double
  if self.is_writing then
    local encode = as_tensor and events.tensor_scalar or events.scalar
    add(self, given, encode(given.tag, read_scalar(given.scalar_value), is_double and "double" or "float"))
  end
end

--- add_scalars(global_step = 0, walltime): adds a point to each of several curves of one chart, from values by name.
--- Each curve is a run in a subfolder.
---@param main_tag any
---@param tag_scalar_dict any numbers, or tensors of one element, by name
---@param ... any
function SummaryWriter:add_scalars(main_tag, tag_scalar_dict, ...)
  -- A last {} keeps the values by name from being read as keywords.
  local is_last = type(tag_scalar_dict) == "table" and type((...)) == "nil" and select("#", ...) <= 1
  local is_named = is_last and arguments.is_keywords(tag_scalar_dict.tag_scalar_dict)
  local check, given
  if is_last and not is_named then
    check, given = parse(self, "add_scalars", main_tag, tag_scalar_dict, {})
  else
    check, given = parse(self, "add_scalars", main_tag, tag_scalar_dict, ...)
  end
  local values = given.tag_scalar_dict
  check:that("tag_scalar_dict", values, type(values) == "table", "values by name, such as { train = 0.3, test = 0.4 }")
  for name, value in pairs(values) do
    check_scalar(check, "tag_scalar_dict." .. checked_name(check, "a key of tag_scalar_dict", name), value)
  end
  values = lists.whole_values(values, "add_scalars")
  for name, value in pairs(self.is_writing and values or {}) do
    local folder = ("%s/%s_%s"):format(self.log_dir, given.main_tag:gsub("/", "_"), name)
    add(self, given, events.scalar(given.main_tag, read_scalar(value)), folder)
  end
end

--- add_text(tag, text_string, global_step = 0, walltime?)
--- Adds a text, which TensorBoard shows as Markdown.
---@param ... any
function SummaryWriter:add_text(...)
  local check, given = parse(self, "add_text", ...)
  check:that("text_string", given.text_string, type(given.text_string) == "string", "a string")
  if self.is_writing then
    add(self, given, events.text(given.tag, given.text_string))
  end
end

---@param check ddp.Checks
---@param images ddp.Tensor
---@param order any the letters of its dimensions
---@return ddp.Tensor # shape (N, C, H, W)
local function in_standard_order(check, images, order)
  local letters = type(order) == "string" and order:upper() or ""
  local is_valid = letters:find("^[NCHW]+$") and letters:find("H") and letters:find("W") and not letters:find("(.).*%1")
  check:that("dataformats", order, is_valid, 'an order of H, W and perhaps N and C, such as "CHW", "HWC" or "NCHW"')
  local batch, dims = images:detach():to_dense(), {}
  is_valid = #letters == images:dim()
  for letter in (is_valid and "NCHW" or ""):gmatch(".") do
    if not letters:find(letter) then
      batch, letters = batch:unsqueeze(-1), letters .. letter
    end
    dims[#dims + 1] = letters:find(letter)
  end
  if not is_valid or (batch:size(dims[2]) ~= 1 and batch:size(dims[2]) ~= 3) then
    local message = '%s: img_tensor must be "%s" with 1 or 3 channels, but is %s; dataformats names another order'
    errors.raise(message, check.subject, order, grid.describe(images))
  end
  return batch:permute(dims)
end

---@param writer ddp.SummaryWriter
---@param method string
---@param default_order string
---@param ... any
local function add_picture(writer, method, default_order, ...)
  local check, given = parse(writer, method, ...)
  local batch =
    in_standard_order(check, check:tensor("img_tensor", given.img_tensor), given.dataformats or default_order)
  if writer.is_writing and batch:numel() > 0 then
    local picture = grid.quantize(grid.arrange(batch, IMAGES_PER_ROW, 0, 0))
    local file = png.encode(picture)
    local size = file:numel()
    ---@type any, any
    local numbers, bytes = lists.numbers(file), ffi.new("uint8_t[?]", size)
    for index = 0, size - 1 do
      bytes[index] = numbers[index]
    end
    add(writer, given, events.image(given.tag, picture.shape, ffi.string(bytes, size)))
  end
end

--- add_image(tag, img_tensor, global_step = 0, walltime?, dataformats = "CHW")
--- Adds a grey or RGB image: uint8, or values from 0 to 1.
---@param ... any
function SummaryWriter:add_image(...)
  add_picture(self, "add_image", "CHW", ...)
end

--- add_images(tag, img_tensor, global_step = 0, walltime?, dataformats = "NCHW")
--- Adds a batch of images as one picture, with eight in a row.
---@param ... any
function SummaryWriter:add_images(...)
  add_picture(self, "add_images", "NCHW", ...)
end

--- add_histogram(tag, values, global_step = 0, bins = "tensorflow", walltime?, max_bins?)
--- Adds a histogram of the finite values of a tensor or a list.
---@param ... any
function SummaryWriter:add_histogram(...)
  local check, given = parse(self, "add_histogram", ...)
  local values = given.values
  if type(values) == "table" then
    values = lists.tensor(values, "float64", "cpu")
  end
  check:that("values", values, handle.is_tensor(values), "a tensor or a list of numbers")
  local bins = histogram.checked_bins(check, handle.is_tensor(given.bins) and given.bins:tolist() or given.bins)
  local max_bins = type(given.max_bins) ~= "nil" and check:integer("max_bins", given.max_bins, 1) or nil
  if self.is_writing then
    add(self, given, events.histogram(given.tag, histogram.compute(values, bins, max_bins)))
  end
end

--- Waits until all that was added is on the disk. Readers on this host see it without that.
function SummaryWriter:flush()
  checks_of(self, "flush")
  for _, log in pairs(self.logs) do
    log:flush()
  end
end

--- Flushes, and closes the files. Adding more starts new ones.
function SummaryWriter:close()
  checks_of(self, "close")
  for _, log in pairs(self.logs) do
    log:close()
  end
end

--- The folder that it writes in.
---@return string
function SummaryWriter:get_logdir()
  checks_of(self, "get_logdir")
  return self.log_dir
end

---@return string
function SummaryWriter:__tostring()
  return ('SummaryWriter("%s")'):format(self.log_dir)
end

---@param comment string
---@return string
local function default_folder(comment)
  local host = ffi.new("char[256]")
  native.C.gethostname(host, 255)
  return ("runs/%s_%s%s"):format(os.date("%b%d_%H-%M-%S"), ffi.string(host), comment)
end

--- See ddp.SummaryWriter.
---@param ... any
---@return ddp.SummaryWriter
return function(...)
  local check, given = checks("SummaryWriter"), keywords("SummaryWriter", NAMES.SummaryWriter, ...)
  local comment, suffix = given.comment or "", given.filename_suffix or ""
  check:that("comment", comment, type(comment) == "string", "a string")
  check:that("filename_suffix", suffix, type(suffix) == "string" and suffix:find("^[^/%z]*$"), "a string with no slash")
  check:integer("max_queue", given.max_queue, 0, 10)
  local is_default = type(given.log_dir) == "nil" or given.log_dir == ""
  local folder = checked_name(check, "log_dir", is_default and default_folder(comment) or given.log_dir)
  local settings = {
    purge_step = type(given.purge_step) ~= "nil" and checked_step(check, "purge_step", given.purge_step) or nil,
    flush_secs = check:number("flush_secs", given.flush_secs, 0, math.huge, 120),
    filename_suffix = suffix,
  }
  local writer = { log_dir = folder, settings = settings, logs = {}, is_writing = native.C.ddp_job_rank() == 0 }
  if writer.is_writing then
    writer.logs[folder] = event_log(folder, settings)
    writer.logs[folder]:open()
  end
  return setmetatable(writer, SummaryWriter)
end
