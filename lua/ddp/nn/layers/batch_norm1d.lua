local BatchNorm = require("ddp.nn.layers.batch_norm")

--- Normalises each channel of (N, C) or (N, C, L) over the batch.
---@class ddp.nn.BatchNorm1d: ddp.nn.BatchNorm
local BatchNorm1d = BatchNorm:extend("BatchNorm1d")

BatchNorm1d.input_shapes = { [2] = true, [3] = true, text = "(N, C) or (N, C, L)" }

return BatchNorm1d
