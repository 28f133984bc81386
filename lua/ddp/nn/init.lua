--- Modules, layers and the data-parallel wrapper. Each is loaded on first use.
local errors = require("ddp.errors")
local registry = require("ddp.nn.registry")

local FILES = {
  Module = "module",
  Parameter = "parameter",
  Buffer = "buffer",
  DDP = "ddp",
  DistributedDataParallel = "ddp",
  init = "initializers",
  utils = "utils",

  ActNorm = "layers.act_norm",
  AdaptiveAvgPool2d = "layers.adaptive_avg_pool2d",
  AvgPool2d = "layers.avg_pool2d",
  BatchNorm1d = "layers.batch_norm1d",
  BatchNorm2d = "layers.batch_norm2d",
  Conv1d = "layers.conv1d",
  Conv2d = "layers.conv2d",
  ConvTranspose2d = "layers.conv_transpose2d",
  Dropout = "layers.dropout",
  Embedding = "layers.embedding",
  Flatten = "layers.flatten",
  GELU = "layers.gelu",
  GroupNorm = "layers.group_norm",
  GRU = "layers.gru",
  Identity = "layers.identity",
  LayerNorm = "layers.layer_norm",
  LazyLinear = "layers.lazy_linear",
  LeakyReLU = "layers.leaky_relu",
  Linear = "layers.linear",
  LSTM = "layers.lstm",
  MaxPool2d = "layers.max_pool2d",
  MinibatchStdDev = "layers.minibatch_std_dev",
  ModuleList = "layers.module_list",
  MultiheadAttention = "layers.multihead_attention",
  ReLU = "layers.relu",
  RMSNorm = "layers.rms_norm",
  Sequential = "layers.sequential",
  Sigmoid = "layers.sigmoid",
  SiLU = "layers.silu",
  Softplus = "layers.softplus",
  SyncBatchNorm = "layers.sync_batch_norm",
  Tanh = "layers.tanh",
  Upsample = "layers.upsample",
}

---@class ddp.nn
---@field [string] any
local nn = { functional = require("ddp.operators").functional }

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
  lazy = { FILES },
  __index = function(_, name)
    if FILES[name] then
      nn[name] = require("ddp.nn." .. FILES[name])
    end
    return rawget(nn, name)
  end,
})
