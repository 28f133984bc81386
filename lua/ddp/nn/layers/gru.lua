local recurrent = require("ddp.nn.layers.recurrent")

--- Gated recurrent units. A call returns `output, h`.
---@class ddp.nn.GRU: ddp.nn.Recurrent
local GRU = recurrent.Base:extend("GRU")
GRU.mode, GRU.gate_count = "GRU", 3

return GRU
