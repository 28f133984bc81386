local BatchNorm = require("ddp.nn.layers.batch_norm")

--- Normalises each channel of (N, C, H, W) over the batch.
---@class ddp.nn.BatchNorm2d: ddp.nn.BatchNorm
local BatchNorm2d = BatchNorm:extend("BatchNorm2d")

BatchNorm2d.input_shapes = { [4] = true, text = "(N, C, H, W)" }

return BatchNorm2d
