local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")

local check = checks("Parameter")

--- Parameter(data, requires_grad = true): a new leaf on `data`'s memory, which a module registers when assigned it.
---@param ... any
---@return ddp.Tensor
local function Parameter(...)
  local data, requires_grad = arguments.parse("Parameter", { "data", "requires_grad" }, ...)
  local dtype = check:tensor("data", data).dtype
  requires_grad = check:boolean("requires_grad", requires_grad, true)
  check:that("the dtype", dtype, not requires_grad or dtype:find("float"), "floating point to be trained")
  registry.made = registry.made + 1
  return operators._make_parameter(data, requires_grad)
end

return Parameter
