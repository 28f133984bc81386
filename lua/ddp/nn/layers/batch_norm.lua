local Buffer = require("ddp.nn.buffer")
local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local checks = require("ddp.internal.checks")
local conversion = require("ddp.nn.conversion")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- BatchNorm(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true, device, dtype): in
--- training it uses the statistics of its input, which for a global batch are those of all ranks' samples, and in eval
--- mode the running ones. `momentum = false` stands for PyTorch's None: the running statistics are then the plain mean
--- over all batches.
---@class ddp.nn.BatchNorm: ddp.nn.Module
---@field input_shapes { [integer]: true, text: string } the numbers of dimensions that it takes
local BatchNorm = Module:extend("BatchNorm")

BatchNorm.argument_names = { "num_features", "eps", "momentum", "affine", "track_running_stats", "device", "dtype" }

--- The buffers that stay float32 in a 16-bit layer, where their small updates would be rounded away.
BatchNorm.float32_buffers = { running_mean = true, running_var = true }

--- How a class normalises a training batch: it is given batch_norm's arguments, and also returns how many values each
--- channel had. It is kept in a table, because a method would run the hooks.
BatchNorm.training_step = {
  ---@param layer ddp.nn.BatchNorm
  ---@param x ddp.Tensor
  ---@param ... any
  ---@return ddp.Tensor
  ---@return number
  run = function(layer, x, ...)
    return operators.batch_norm(x, ...), x:numel() / layer.num_features
  end,
}

---@param ... any
function BatchNorm:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, self.argument_names, ...)
  self.num_features = check:integer("num_features", given.num_features, 1)
  self.eps = check:number("eps", given.eps, 0, math.huge, 1e-5)
  self.momentum = given.momentum ~= false and check:number("momentum", given.momentum, 0, 1, 0.1)
  self.affine = check:boolean("affine", given.affine, true)
  self.track_running_stats = check:boolean("track_running_stats", given.track_running_stats, true)

  local function vector(dtype)
    return ddp.empty({ self.num_features }, { device = given.device, dtype = dtype or "float32" })
  end
  if self.affine then
    self.weight = Parameter(vector(given.dtype))
    self.bias = Parameter(vector(given.dtype))
  end
  if self.track_running_stats then
    local dtype = conversion.at_least_float32(given.dtype)
    self.running_mean = Buffer(vector(dtype), "mean")
    self.running_var = Buffer(vector(dtype), "mean")
    self.num_batches_tracked = Buffer(ddp.tensor(0, { device = given.device, dtype = "int64" }), "broadcast")
  end
  self:reset_parameters()
end

--- Forgets the running statistics.
function BatchNorm:reset_running_stats()
  if self.running_mean then
    self.running_mean:zero_()
    self.running_var:fill_(1)
    self.num_batches_tracked:zero_()
  end
end

--- Forgets the running statistics, and sets the weight to ones and the bias to zeros.
function BatchNorm:reset_parameters()
  self:reset_running_stats()
  if self.affine then
    init.ones_(self.weight)
    init.zeros_(self.bias)
  end
end

---@param x ddp.Tensor shape (N, num_features, ...)
---@return ddp.Tensor
function BatchNorm:forward(x)
  if not (ddp.is_tensor(x) and self.input_shapes[x:dim()]) then
    local given = ddp.is_tensor(x) and "{" .. table.concat(x.shape, ", ") .. "}" or errors.describe(x)
    errors.raise("%s: the input must have shape %s, not %s", self.class_name, self.input_shapes.text, given)
  end
  local mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
  if not self.training then
    return operators.batch_norm(x, mean, variance, self.weight, self.bias, not mean, 0, self.eps)
  elseif not (self.track_running_stats and mean) then
    return (self.training_step.run(self, x, nil, nil, self.weight, self.bias, true, 0, self.eps))
  end
  local momentum = self.momentum or (1 / (count:item() + 1))
  local y, values = self.training_step.run(self, x, mean, variance, self.weight, self.bias, true, momentum, self.eps)
  -- A batch with fewer than two values a channel leaves the statistics alone.
  if values > 1 then
    count:add_(1)
  end
  return y
end

---@return string
function BatchNorm:extra_repr()
  return self.num_features .. ", " .. printing.settings(self, "eps", "momentum", "affine", "track_running_stats")
end

return BatchNorm
