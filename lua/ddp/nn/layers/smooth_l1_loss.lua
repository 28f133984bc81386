local loss = require("ddp.nn.layers.loss")

--- SmoothL1Loss(reduction = "mean", beta = 1): the absolute error, rounded to a parabola within `beta` of 0, as
--- F.smooth_l1_loss.
---@class ddp.nn.SmoothL1Loss: ddp.nn.FunctionLayer
local SmoothL1Loss = loss.define("SmoothL1Loss", {
  call = "smooth_l1_loss",
  settings = { "reduction", "beta" },
  readers = { beta = loss.reader("number", 0, math.huge, 1) },
})

return SmoothL1Loss
