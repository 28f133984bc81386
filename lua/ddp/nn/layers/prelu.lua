local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")

--- PReLU(num_parameters = 1, init = 0.25, device, dtype): LeakyReLU with a learned slope, or one for each channel.
---@class ddp.nn.PReLU: ddp.nn.Module
local PReLU = Module:extend("PReLU")

---@param ... any
function PReLU:init(...)
  local check = checks(self.class_name)
  local given = keywords(self.class_name, { "num_parameters", "init", "device", "dtype" }, ...)
  self.num_slopes = check:integer("num_parameters", given.num_parameters, 1, 1)
  self.initial_slope = check:number("init", given.init, -math.huge, math.huge, 0.25)
  self.weight = Parameter(ddp.empty({ self.num_slopes }, { device = given.device, dtype = given.dtype or "float32" }))
  self:reset_parameters()
end

--- Gives every slope its initial value.
function PReLU:reset_parameters()
  init.constant_(self.weight, self.initial_slope)
end

---@param x ddp.Tensor shape (N, C, ...)
---@return ddp.Tensor
function PReLU:forward(x)
  return operators.prelu(x, self.weight)
end

---@return string
function PReLU:extra_repr()
  return "num_parameters = " .. self.num_slopes
end

return PReLU
