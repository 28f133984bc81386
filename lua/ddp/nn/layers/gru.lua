local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local recurrent = require("ddp.nn.layers.recurrent")

--- Gated recurrent units. A call returns `output, h`.
---@class ddp.nn.GRU: ddp.nn.Recurrent
local GRU = recurrent.Base:extend("GRU")
GRU.mode, GRU.gate_count = "GRU", 3

local check = checks("GRU")

local FORWARD_NAMES = { "input", "hx" }

--- (input, hx?): the input is (steps, batch, input_size) or (steps, input_size); with batch_first, the batch leads.
--- `hx` is (num_layers * directions, batch, hidden_size); zeros by default.
---@param ... any
---@return ddp.Tensor output as the input, with directions * hidden_size features
---@return ddp.Tensor hidden after the last step
function GRU:forward(...)
  local x, hidden = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  if type(hidden) ~= "nil" then
    check:tensor("the hidden state", hidden)
  end
  local output, last_hidden = recurrent.run(self, x, hidden)
  return output, last_hidden
end

return GRU
