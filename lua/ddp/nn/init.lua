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

  BatchNorm1d = "layers.batch_norm1d",
  BatchNorm2d = "layers.batch_norm2d",
  Conv1d = "layers.conv1d",
  Conv2d = "layers.conv2d",
  ConvTranspose2d = "layers.conv_transpose2d",
  Dropout = "layers.dropout",
  Flatten = "layers.flatten",
  Identity = "layers.identity",
  Linear = "layers.linear",
  MaxPool2d = "layers.max_pool2d",
  ModuleList = "layers.module_list",
  ReLU = "layers.relu",
  Sequential = "layers.sequential",
}

---@class ddp.nn
---@field [string] any
local nn = { functional = require("ddp.operators").functional }

---@param value any
---@return boolean
function nn.is_module(value)
  return registry.record_of(value) ~= nil
end

function nn.DataParallel()
  errors.raise(
    "nn.DataParallel does not exist: wrap the model in nn.DDP, and start one process for each device "
      .. "with `ddp-lua -n RANKS` or mpirun"
  )
end

return setmetatable(nn, {
  __index = function(_, name)
    if FILES[name] then
      nn[name] = require("ddp.nn." .. FILES[name])
    end
    return rawget(nn, name)
  end,
})
