local BatchNorm = require("ddp.nn.layers.batch_norm")

--- Normalises each channel of (N, C, D, H, W) over the batch.
---@class ddp.nn.BatchNorm3d: ddp.nn.BatchNorm
local BatchNorm3d = BatchNorm:extend("BatchNorm3d")

BatchNorm3d.input_shapes = { [5] = true, text = "(N, C, D, H, W)" }

return BatchNorm3d
