local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local recurrent = require("ddp.nn.layers.recurrent")

--- Long short-term memory. A call returns `output, { h, c }`.
---@class ddp.nn.LSTM: ddp.nn.Recurrent
local LSTM = recurrent.Base:extend("LSTM")
LSTM.mode, LSTM.gate_count = "LSTM", 4

local check = checks("LSTM")

local FORWARD_NAMES = { "input", "hx" }

--- (input, hx?): the input is (steps, batch, input_size), (steps, input_size) or a packed sequence; with batch_first,
--- the batch leads. `hx` is { h, c }, each (num_layers * directions, batch, hidden_size); zeros by default.
---@param ... any
---@return ddp.Tensor|ddp.nn.PackedSequence output as the input, with directions * hidden_size features
---@return ddp.Tensor[] state after the last step of each sequence
function LSTM:forward(...)
  local x, state = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  local hidden, cell
  if type(state) ~= "nil" then
    check:that("the state", state, type(state) == "table", "a list { h, c }")
    hidden, cell = check:tensor("h of the state { h, c }", state[1]), check:tensor("c of the state { h, c }", state[2])
  end
  local output, last_hidden, last_cell = recurrent.run(self, x, hidden, cell)
  return output, { last_hidden, last_cell }
end

return LSTM
