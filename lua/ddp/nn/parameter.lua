local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local operators = require("ddp.operators")
local registry = require("ddp.nn.registry")

local check = checks("Parameter")

--- Parameter(data, requires_grad = true): a new leaf on `data`'s memory, which a module registers when assigned it.
---@param ... any
---@return ddp.Tensor
local function Parameter(...)
  local data, requires_grad = arguments.parse("Parameter", { "data", "requires_grad" }, ...)
  registry.made = registry.made + 1
  return operators.make_parameter(check:tensor("data", data), check:boolean("requires_grad", requires_grad, true))
end

return Parameter
