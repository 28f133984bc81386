--- Tensor functions, and the library's other modules, which load on first use.
local autocast = require("ddp.tensor.autocast")
local checks = require("ddp.internal.checks")
local combinations = require("ddp.tensor.combinations")
local dtypes = require("ddp.tensor.dtypes")
local ffi = require("ffi")
local files = require("ddp.internal.files")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")
local memory = require("ddp.internal.memory")
local methods = require("ddp.tensor")
local mode = require("ddp.autograd.mode")
local names = require("ddp.internal.names")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")
local random = require("ddp.internal.random")

local C = native.C

require("ddp.internal.sorted_pairs")
require("ddp.internal.trace_check")

---@type table<string, any>
local ddp = {
  version = ffi.string(C.ddp_version()),
  autograd = require("ddp.autograd"),
  tensor = lists.tensor,
  as_tensor = lists.as_tensor,
  block_diag = combinations.block_diag,
  broadcast_shapes = combinations.broadcast_shapes,
  broadcast_tensors = combinations.broadcast_tensors,
  cartesian_prod = combinations.cartesian_prod,
  meshgrid = combinations.meshgrid,
  finfo = dtypes.finfo,
  iinfo = dtypes.iinfo,
  get_default_dtype = dtypes.get_default,
  is_tensor = handle.is_tensor,
  no_grad = mode.no_grad,
  inference_mode = mode.no_grad,
  enable_grad = mode.enable_grad,
  is_grad_enabled = mode.is_grad_enabled,
  autocast = autocast.run,
  is_autocast_enabled = autocast.is_enabled,
  save = files.save,
  load = files.load,
  Generator = require("ddp.tensor.generator"),
  manual_seed = random.manual_seed,
  memory_stats = memory.stats,
  set_memory_limit = memory.set_limit,
  empty_cache = memory.empty_cache,
}

--- The dtype that autocast computes in: always "bfloat16".
---@return string
function ddp.get_autocast_dtype()
  return "bfloat16"
end

--- Seconds on a clock that never goes back; only differences mean anything.
---@return number
function ddp.time()
  return C.ddp_time()
end

--- Sets how many threads the CPU's kernels use.
---@param count integer
function ddp.set_num_threads(count)
  native.check(C.ddp_set_num_threads(math.min(checks("set_num_threads"):integer("count", count, 1), 2 ^ 30)))
end

--- Turns fusion on or off, to compare the two. It is on at the start, and changes no result.
---@param enabled boolean
function ddp.set_fusion_enabled(enabled)
  operators.set_fusion(checks("set_fusion_enabled"):boolean("enabled", enabled))
end

--- Whether pointwise operators and reductions are fused.
---@return boolean
function ddp.is_fusion_enabled()
  return operators.set_fusion()
end

--- How many threads the CPU's kernels use.
---@return integer
function ddp.get_num_threads()
  return C.ddp_get_num_threads()
end

require("ddp.internal.upcalls").check_steps = function()
  require("ddp.parallel.before_step")
end

local MODULES = {
  checkpoint = "ddp.checkpoint",
  cuda = "ddp.cuda",
  data = "ddp.data",
  dist = "ddp.dist",
  distributions = "ddp.distributions",
  func = "ddp.nn.func",
  json = "ddp.json",
  linalg = "ddp.linalg",
  masked = "ddp.tensor.masked",
  models = "ddp.models",
  nn = "ddp.nn",
  optim = "ddp.optim",
  options = "ddp.options",
  progress = "ddp.tools.progress",
  special = "ddp.tensor.special",
  testing = "ddp.testing",
}

--- Calls `fn`, and frees at once the tensors that it made and did not return or store in a module.
---@param fn function
---@param ... any its arguments
---@return any ...
function ddp.scope(fn, ...)
  return require("ddp.tensor.scope")(fn, ...)
end

--- A copy of a tensor, a module or a table of them, at any depth, that shares no memory with it. What is tied stays
--- tied within the copy. A wrapped model gives an unwrapped one.
---@generic T
---@param value T
---@return T
function ddp.deepcopy(value)
  return (require("ddp.nn.deepcopy")(value))
end

--- tensordot(a, b, dims = 2): sums products over the last `dims` dimensions of a and the first of b, or over those of
--- two lists, as in { { 1, 3 }, { 2, 1 } }.
---@param ... any
---@return ddp.Tensor
function ddp.tensordot(...)
  return (require("ddp.tensor.tensordot")(...))
end

--- load_image(path, resize?, center_crop?, grayscale = false, normalize?, apply_exif_orientation = false): reads a
--- JPEG, PNG or WebP file as float32 (C, H, W), from 0 to 1.
---@param ... any
---@return ddp.Tensor
function ddp.load_image(...)
  return require("ddp.data.load_image")(...)
end

--- help(value?): prints the signature and text of a function, layer, model, tensor or table, or of the name in a
--- string.
---@param ... any
function ddp.help(...)
  ddp.dist.print(require("ddp.tools.repl.help").text(...))
end

--- Calls `fn` on every rank, prints where the time went, and writes a trace of all ranks for Perfetto.
---@param path string|ddp.ProfileOptions|nil where the trace goes, nil for none; or { path, rows, max_events } by name
---@param fn function
---@param ... any its arguments
---@return any ...
function ddp.profile(path, fn, ...)
  return require("ddp.tools.profile").run(path, fn, ...)
end

--- Calls `fn`. Inside ddp.profile, the call shows under this name in the table and the trace.
---@param name string
---@param fn function
---@param ... any its arguments
---@return any ...
function ddp.profile_range(name, fn, ...)
  return require("ddp.tools.profile").range(name, fn, ...)
end

--- The statistics of the last ddp.profile that ended well, the same on every rank.
---@return ddp.Profile?
function ddp.last_profile()
  return require("ddp.tools.profile").last
end

--- make_grid(tensor, nrow = 8, padding = 2, normalize = false, value_range?, scale_each = false, pad_value = 0)
--- Lays images out as one picture (C, H, W): a tensor (N, C, H, W), a list of images, or one image.
---@param ... any
---@return ddp.Tensor
function ddp.make_grid(...)
  return require("ddp.tools.logging.grid").make_grid(...)
end

--- save_image(tensor, path, nrow = 8, padding = 2, normalize = false, value_range?, scale_each = false, pad_value = 0)
--- Writes an image, or a grid of them, as PNG: uint8, or values from 0 to 1. The file is replaced whole or not at all.
--- The options are those of make_grid.
---@param ... any
function ddp.save_image(...)
  require("ddp.tools.logging.grid").save_image(...)
end

--- SummaryWriter(log_dir?, comment = "", purge_step?, max_queue = 10, flush_secs = 120, filename_suffix = "")
--- Makes a writer of scalars, images, texts and histograms for TensorBoard. Only rank 0 writes.
---@param ... any
---@return ddp.SummaryWriter
function ddp.SummaryWriter(...)
  return require("ddp.tools.logging.summary_writer")(...)
end

--- Runs a file again, so that the classes in it, and their live instances, get its new methods. Weights stay.
---@param file string a path, or a module's name as given to require
---@return any # what the file returns
function ddp.reload(file)
  local result = require("ddp.tools.reload").run(file)
  if result ~= nil then -- The prompt would show a nil.
    return result
  end
end

--- Whether ddp.reload is running a file. A script can then return after its definitions.
---@return boolean
function ddp.is_reloading()
  return require("ddp.tools.reload").is_running()
end

--- Prints, from rank 0, a model's layers with their output shapes and parameter counts. The model is left as it was.
---@param model ddp.nn.Module
---@param ... any inputs to run through it; without any, there are no shapes
---@return ddp.Summary
function ddp.summary(model, ...)
  return (require("ddp.tools.summary")(model, ...))
end

for name, dtype in pairs(dtypes.NAMES) do
  ddp[name] = dtype
end

setmetatable(ddp, {
  lazy = { MODULES, operators.functions, methods },
  __index = function(_, name)
    local value = MODULES[name] and require(MODULES[name]) or operators.functions[name] or methods[name]
    ddp[name] = value
    return value
  end,
})

return names.strict("ddp", ddp)
