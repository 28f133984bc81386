--- The instance norms.
local BatchNorm = require("ddp.nn.layers.batch_norm")
local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")

--- InstanceNorm(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false, device, dtype):
--- it has the state of a batch norm, but is none, so SyncBatchNorm.convert leaves it alone.
---@class ddp.nn.InstanceNorm: ddp.nn.Module
---@field spatial_dims integer
local InstanceNorm = Module:extend("InstanceNorm")

InstanceNorm.argument_names = BatchNorm.argument_names
InstanceNorm.float32_buffers = BatchNorm.float32_buffers
InstanceNorm.reset_running_stats = BatchNorm.reset_running_stats
InstanceNorm.reset_parameters = BatchNorm.reset_parameters
InstanceNorm.extra_repr = BatchNorm.extra_repr

---@param ... any
function InstanceNorm:init(...)
  local given = keywords(self.class_name, self.argument_names, ...)
  given.affine, given.track_running_stats = given.affine or false, given.track_running_stats or false
  BatchNorm.init(self --[[@as any]], given)
end

---@param x ddp.Tensor shape (N, num_features, ...), with or without N
---@return ddp.Tensor
function InstanceNorm:forward(x)
  local check, sample_dims = checks(self.class_name), self.spatial_dims + 1
  local dims = check:tensor("input", x):dim()
  if dims ~= sample_dims and dims ~= sample_dims + 1 then
    check:that("the input's shape", x.shape, false, ("of %d or %d dimensions"):format(sample_dims, sample_dims + 1))
  end
  local mean, variance = self.running_mean, self.running_var
  local batch, uses_input = dims == sample_dims and x:unsqueeze(1) or x, self.training or not mean
  local y =
    operators.instance_norm(batch, mean, variance, self.weight, self.bias, uses_input, self.momentum or 0, self.eps)
  return dims == sample_dims and y:squeeze(1) or y
end

---@param name string
---@param dims integer
---@return any
local function instance_norm(name, dims)
  local made = InstanceNorm:extend(name)
  made.spatial_dims = dims
  return made
end

local classes = {}

--- InstanceNorm1d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false, device,
--- dtype): normalises each channel of each sample of signals (N, C, L).
---@class ddp.nn.InstanceNorm1d: ddp.nn.InstanceNorm
classes.InstanceNorm1d = instance_norm("InstanceNorm1d", 1)

--- InstanceNorm2d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false, device,
--- dtype): normalises each channel of each sample of images (N, C, H, W).
---@class ddp.nn.InstanceNorm2d: ddp.nn.InstanceNorm
classes.InstanceNorm2d = instance_norm("InstanceNorm2d", 2)

--- InstanceNorm3d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false, device,
--- dtype): normalises each channel of each sample of volumes (N, C, D, H, W).
---@class ddp.nn.InstanceNorm3d: ddp.nn.InstanceNorm
classes.InstanceNorm3d = instance_norm("InstanceNorm3d", 3)

return classes
