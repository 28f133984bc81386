local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- GELU(approximate = "none"): the Gaussian error linear unit. "tanh" gives the form that GPT-2 uses.
---@class ddp.nn.GELU: ddp.nn.Module
local GELU = Module:extend("GELU")

---@param ... any
function GELU:init(...)
  local check = checks(self.class_name)
  local approximate = arguments.parse(self.class_name, { "approximate" }, ...)
  self.approximate = check:choice("approximate", approximate, { "none", "tanh" }, "none")
end

---@param x ddp.Tensor
---@return ddp.Tensor
function GELU:forward(x)
  return operators.gelu(x, self.approximate)
end

---@return string
function GELU:extra_repr()
  return printing.settings(self, "approximate")
end

return GELU
