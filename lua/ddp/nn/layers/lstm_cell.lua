local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local recurrent_cell = require("ddp.nn.layers.recurrent_cell")

--- One step of an LSTM. A call returns the next `h, c`.
---@class ddp.nn.LSTMCell: ddp.nn.RecurrentCell
local LSTMCell = recurrent_cell.Base:extend("LSTMCell")
LSTMCell.mode, LSTMCell.gate_count = "LSTM", 4

local FORWARD_NAMES = { "input", "hx" }

--- (input, hx?): the input is (batch, input_size) or (input_size). `hx` is { h, c }, each with hidden_size in its
--- place; zeros by default.
---@param ... any
---@return ddp.Tensor h
---@return ddp.Tensor c
function LSTMCell:forward(...)
  local x, state = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  local check, hidden, cell = checks(self.class_name), nil, nil
  if type(state) ~= "nil" then
    check:that("the state", state, type(state) == "table", "a list { h, c }")
    hidden, cell = check:tensor("h of the state { h, c }", state[1]), check:tensor("c of the state { h, c }", state[2])
  end
  hidden, cell = recurrent_cell.step(self, x, hidden, cell)
  return hidden, cell --[[@as ddp.Tensor]]
end

return LSTMCell
