local recurrent_cell = require("ddp.nn.layers.recurrent_cell")

--- One step of a GRU. A call returns the next `h`.
---@class ddp.nn.GRUCell: ddp.nn.RecurrentCell
local GRUCell = recurrent_cell.Base:extend("GRUCell")
GRUCell.mode, GRUCell.gate_count = "GRU", 3

return GRUCell
