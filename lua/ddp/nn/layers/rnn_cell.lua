local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local printing = require("ddp.nn.printing")
local recurrent_cell = require("ddp.nn.layers.recurrent_cell")

--- RNNCell(input_size, hidden_size, bias = true, nonlinearity = "tanh", device, dtype): one step of an RNN, with "tanh"
--- or "relu". A call returns the next `h`.
---@class ddp.nn.RNNCell: ddp.nn.RecurrentCell
local RNNCell = recurrent_cell.Base:extend("RNNCell")
RNNCell.gate_count = 1

local NAMES = { "input_size", "hidden_size", "bias", "nonlinearity", "device", "dtype" }

---@param ... any
function RNNCell:init(...)
  local given = keywords(self.class_name, NAMES, ...)
  self.nonlinearity = checks(self.class_name):choice("nonlinearity", given.nonlinearity, { "tanh", "relu" }, "tanh")
  self.mode = "RNN_" .. self.nonlinearity:upper()
  recurrent_cell.build(self, given)
end

---@return string
function RNNCell:extra_repr()
  return recurrent_cell.Base.extra_repr(self) .. ", " .. printing.settings(self, "nonlinearity")
end

return RNNCell
