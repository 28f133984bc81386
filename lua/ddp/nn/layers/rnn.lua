local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local printing = require("ddp.nn.printing")
local recurrent = require("ddp.nn.layers.recurrent")

--- RNN(input_size, hidden_size, num_layers = 1, nonlinearity = "tanh", bias = true, batch_first = false, dropout = 0,
--- bidirectional = false, device, dtype): Elman's recurrent layers, with "tanh" or "relu". A call returns `output, h`.
---@class ddp.nn.RNN: ddp.nn.Recurrent
local RNN = recurrent.Base:extend("RNN")
RNN.gate_count = 1

local NAMES = {
  "input_size",
  "hidden_size",
  "num_layers",
  "nonlinearity",
  "bias",
  "batch_first",
  "dropout",
  "bidirectional",
  "device",
  "dtype",
}

---@param ... any
function RNN:init(...)
  local given = keywords(self.class_name, NAMES, ...)
  self.nonlinearity = checks(self.class_name):choice("nonlinearity", given.nonlinearity, { "tanh", "relu" }, "tanh")
  self.mode = "RNN_" .. self.nonlinearity:upper()
  recurrent.build(self, given)
end

---@return string
function RNN:extra_repr()
  return recurrent.Base.extra_repr(self) .. ", " .. printing.settings(self, "nonlinearity")
end

return RNN
