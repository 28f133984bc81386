local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local errors = require("ddp.internal.errors")
local interpolate = require("ddp.nn.interpolate")
local printing = require("ddp.nn.printing")

--- Upsample(size?, scale_factor?, mode = "nearest", align_corners, recompute_scale_factor): resizes its input, as
--- F.interpolate does.
---@class ddp.nn.Upsample: ddp.nn.Module
local Upsample = Module:extend("Upsample")

local NAMES = { "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor" }

---@param ... any
function Upsample:init(...)
  local size, scale_factor, mode, align_corners, recomputes = arguments.parse(self.class_name, NAMES, ...)
  if (size == nil) == (scale_factor == nil) then
    errors.raise("%s: give either size or scale_factor", self.class_name)
  end
  self.size, self.scale_factor, self.mode = size, scale_factor, mode or "nearest"
  self.align_corners, self.recompute_scale_factor = align_corners, recomputes
end

---@param x ddp.Tensor shape (N, C, ...)
---@return ddp.Tensor
function Upsample:forward(x)
  return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor)
end

---@return string
function Upsample:extra_repr()
  return printing.settings(self, self.size and "size" or "scale_factor", "mode")
end

return Upsample
