--- Modules, layers and the data-parallel wrapper. Each is loaded on first use.
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")

local MODULES = {
  Module = "ddp.nn.module",
  Parameter = "ddp.nn.parameter",
  Buffer = "ddp.nn.buffer",
  init = "ddp.nn.initializers",
  utils = "ddp.nn.utils",

  ActNorm = "ddp.nn.layers.act_norm",
  AdaptiveAvgPool2d = "ddp.nn.layers.adaptive_avg_pool2d",
  AvgPool2d = "ddp.nn.layers.avg_pool2d",
  BatchNorm1d = "ddp.nn.layers.batch_norm1d",
  BatchNorm2d = "ddp.nn.layers.batch_norm2d",
  Conv1d = "ddp.nn.layers.conv1d",
  Conv2d = "ddp.nn.layers.conv2d",
  ConvTranspose2d = "ddp.nn.layers.conv_transpose2d",
  Dropout = "ddp.nn.layers.dropout",
  Embedding = "ddp.nn.layers.embedding",
  Flatten = "ddp.nn.layers.flatten",
  GELU = "ddp.nn.layers.gelu",
  GroupNorm = "ddp.nn.layers.group_norm",
  GRU = "ddp.nn.layers.gru",
  Identity = "ddp.nn.layers.identity",
  LayerNorm = "ddp.nn.layers.layer_norm",
  LazyLinear = "ddp.nn.layers.lazy_linear",
  LeakyReLU = "ddp.nn.layers.leaky_relu",
  Linear = "ddp.nn.layers.linear",
  LSTM = "ddp.nn.layers.lstm",
  MaxPool2d = "ddp.nn.layers.max_pool2d",
  MinibatchStdDev = "ddp.nn.layers.minibatch_std_dev",
  ModuleList = "ddp.nn.layers.module_list",
  MultiheadAttention = "ddp.nn.layers.multihead_attention",
  ReLU = "ddp.nn.layers.relu",
  RMSNorm = "ddp.nn.layers.rms_norm",
  Sequential = "ddp.nn.layers.sequential",
  Sigmoid = "ddp.nn.layers.sigmoid",
  SiLU = "ddp.nn.layers.silu",
  Softplus = "ddp.nn.layers.softplus",
  SyncBatchNorm = "ddp.nn.layers.sync_batch_norm",
  Tanh = "ddp.nn.layers.tanh",
  Upsample = "ddp.nn.layers.upsample",
}

--- The wrapper lies above this folder. Only its public names are here.
local WRAPPER_NAMES = { DDP = true, DistributedDataParallel = true }

---@class ddp.nn
---@field [string] any
local nn = { functional = require("ddp.internal.operators").functional }

nn.functional.interpolate = require("ddp.nn.interpolate")

--- Whether any value is a module, wrapped or not.
---@param value any
---@return boolean
function nn.is_module(value)
  return registry.record_of(value) ~= nil
end

--- Raises: use nn.DDP, with one process for each device.
function nn.DataParallel()
  errors.raise(
    "nn.DataParallel does not exist: wrap the model in nn.DDP, and start one process for each device "
      .. "with `ddp-lua -n RANKS` or mpirun"
  )
end

return setmetatable(nn, {
  lazy = { MODULES, WRAPPER_NAMES },
  __index = function(_, name)
    if MODULES[name] then
      nn[name] = require(MODULES[name])
    elseif WRAPPER_NAMES[name] then
      nn[name] = require("ddp.parallel")
    end
    return rawget(nn, name)
  end,
})
