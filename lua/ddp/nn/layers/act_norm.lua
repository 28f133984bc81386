local Buffer = require("ddp.nn.buffer")
local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local autocast = require("ddp.tensor.autocast")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local groups = require("ddp.dist.groups")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")

--- ActNorm(num_features?, eps = 1e-6, group, device, dtype): (x + shift) * scale for each channel. The first training
--- batch sets the two so that each channel has mean 0 and variance 1 over all ranks' samples; then they are trained.
--- Without num_features, they are made at the first call.
---@class ddp.nn.ActNorm: ddp.nn.Module
local ActNorm = Module:extend("ActNorm")

---@param layer ddp.nn.ActNorm
---@param num_features integer
---@param options table device and dtype
local function make_parameters(layer, num_features, options)
  layer.num_features = num_features
  layer.shift = Parameter(ddp.zeros({ num_features }, options))
  layer.scale = Parameter(ddp.ones({ num_features }, options))
end

---@param ... any
function ActNorm:init(...)
  local check = checks(self.class_name)
  local given = keywords(self.class_name, { "num_features", "eps", "group", "device", "dtype" }, ...)
  self.eps = check:number("eps", given.eps, 0, math.huge, 1e-6)
  self.group = groups.checked(self.class_name, given.group)
  if given.num_features ~= nil then
    local options = { device = given.device, dtype = given.dtype or "float32" }
    make_parameters(self, check:integer("num_features", given.num_features, 1), options)
  end
  self.initialized = Buffer(ddp.tensor(0, { device = given.device, dtype = "int64" }))
end

--- The next training batch sets the parameters again.
function ActNorm:reset_parameters()
  self.initialized:zero_()
end

-- Reading the flag waits for its device, so it is read again only after it has changed.
local version_seen_set = setmetatable({}, { __mode = "k" })

---@param flag ddp.Tensor
---@return boolean
local function is_set(flag)
  local version = tonumber(handle.describe(flag).version)
  if version_seen_set[flag] ~= version then
    version_seen_set[flag] = flag:item() ~= 0 and version or nil
  end
  return version_seen_set[flag] == version
end

---@param layer ddp.nn.ActNorm
---@param x ddp.Tensor
local function initialize(layer, x)
  local others, group = { 1 }, layer.group
  for dim = 3, x:dim() do
    others[#others + 1] = dim
  end
  if dist.any(x:numel() > 0, { group = group }) then
    layer.shift:copy_(-dist.mean(x, { dim = others, group = group }))
    layer.scale:copy_((dist.var(x, { dim = others, correction = 0, group = group }) + layer.eps):rsqrt())
    layer.initialized:fill_(1)
  end
end

---@param x ddp.Tensor shape (N, num_features, ...)
---@return ddp.Tensor
function ActNorm:forward(x)
  local check = checks(self.class_name)
  local shape = check:tensor("the input", x).shape
  local channels = self.num_features or shape[2]
  check:that("the input's shape", shape, channels and shape[2] == channels, ("(N, %s, ...)"):format(channels or "C"))
  if not self.shift then
    make_parameters(self, channels, { device = x.device, dtype = autocast.parameter_dtype(x) })
  end
  if self.training and not is_set(self.initialized) then
    ddp.no_grad(function()
      initialize(self, x)
    end)
  end
  local over_channels = { channels }
  for dim = 3, #shape do
    over_channels[dim - 1] = 1
  end
  return (x + self.shift:view(over_channels)) * self.scale:view(over_channels)
end

---@return string
function ActNorm:extra_repr()
  return self.num_features and tostring(self.num_features) or ""
end

return ActNorm
